"""The figure of the WER as a function of each tuned weight."""

import math
from typing import TYPE_CHECKING

from asrlm.plotting.figure import (
    BLUE,
    COLUMN_WIDTH,
    GREY,
    RED,
    TICK_STEPS,
    create_figure,
    format_label,
)
from asrlm.rescoring.tuning import WORD_BONUS_SWEEP, Sweep, Tuning
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_COLUMNS = 2
_ROW_INCHES = 1.4
_LEGEND_INCHES = 0.3
_MAX_NAME_LENGTH = 18
_HEADROOM_FRACTION = 0.15  # The minimum y range above the marked WERs, relative to the lowest WER.
_MIN_HEADROOM_ERRORS = 5  # The same, in word errors.


def plot_tuning(tuning: Tuning, path: PathLike) -> None:
    """Save a figure with a panel for each weight. `tuning` is from `tune(..., sweeps=True)`."""
    sweeps = tuning.sweeps
    if not sweeps:
        raise InputError("`tuning` has no sweeps to draw; call tune with `sweeps=True`")
    column_count = min(len(sweeps), _MAX_COLUMNS)
    row_count = math.ceil(len(sweeps) / column_count)
    with create_figure(path, COLUMN_WIDTH, _LEGEND_INCHES + row_count * _ROW_INCHES) as figure:
        panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
        for axes, (name, sweep) in zip(panels.flat, sweeps.items(), strict=False):
            _draw_sweep(axes, name, sweep, tuning.before)
        for axes in panels[:, 0]:
            axes.set(ylabel="WER (%)", ylim=_compute_y_limits(tuning))
        for unused_axes in panels.flat[len(sweeps) :]:
            unused_axes.remove()
        handles, labels = panels[0, 0].get_legend_handles_labels()
        figure.legend(
            handles, labels, loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.4
        )


def _draw_sweep(axes: "Axes", name: str, sweep: Sweep, initial_wer: float) -> None:
    percents = 100 * sweep.wers
    tuned_index = len(sweep.weights) // 2  # A sweep is centred on the tuned weight.
    axes.plot(sweep.weights, percents, color=BLUE, label="one weight moved")
    axes.plot(sweep.weights[tuned_index], percents[tuned_index], "o", color=RED, label="tuned")
    axes.axhline(100 * initial_wer, color=GREY, lw=0.8, ls="--", label="before tuning")
    is_word_bonus = name == WORD_BONUS_SWEEP
    axes.set_xlabel(name if is_word_bonus else f"{format_label(name, _MAX_NAME_LENGTH)} weight")
    axes.locator_params(nbins=5, steps=TICK_STEPS)
    axes.grid(axis="y")


def _compute_y_limits(tuning: Tuning) -> tuple[float, float]:
    """Return limits in percent that clip the curves' steep ends, so that the minima are legible."""
    wers = [tuning.before]  # WERs are fractions of `tuning.words`, the reference word count.
    for sweep in tuning.sweeps.values():
        wers.extend(sweep.wers)
    bottom = min(wers)
    max_marked_wer = max(tuning.before, tuning.tuned)
    headroom = max(
        _HEADROOM_FRACTION * bottom,
        (max_marked_wer - bottom) / 2,
        _MIN_HEADROOM_ERRORS / tuning.words,
    )
    top = min(max(wers), max_marked_wer + headroom)
    margin = max(0.06 * (top - bottom), 0.5 / tuning.words)
    return 100 * (bottom - margin), 100 * (top + margin)
