"""Learning curves of neural LMs and acoustic models."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from asrlm.plotting.figure import (
    BLACK,
    BLUE,
    COLUMN_WIDTH,
    PAGE_WIDTH,
    RED,
    TICK_STEPS,
    check_figure_path,
    create_figure,
)
from asrlm.training.history import History
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WARMUP_FRACTION = 0.04  # Losses this early in a run are so high that the y limit ignores them.
_MAX_LOSS = 99  # In nats. A loss is clipped to it, so that its perplexity does not overflow.
_MAX_MARKER_COUNT = 24  # A curve with more validations than this has no markers.


def check_curves_path(path: PathLike, model_path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise InputError if path is unusable for a figure, or is `model_path` or in `inputs`."""
    if Path(path).resolve() == Path(model_path).resolve():
        raise InputError(f"{path}: is also the model's name; choose another for `plot`")
    check_figure_path(path, inputs=inputs)


def plot_curves(history: History, path: PathLike) -> None:
    """Save a figure of an LM's perplexity, or an acoustic model's loss and error rate, by epoch."""
    has_error_rates = any(result.error_rate is not None for result in history.validations)
    panel_count = 2 if has_error_rates else 1
    with create_figure(path, PAGE_WIDTH if has_error_rates else COLUMN_WIDTH) as figure:
        panels = figure.subplots(1, panel_count, squeeze=False, sharex=True)[0]
        if history.error_name:  # "WER" or "CER" for an acoustic model, and None for an LM.
            _draw_losses(panels[0], history, "CTC loss (nats a label)", np.asarray)
        else:
            _draw_losses(panels[0], history, "Perplexity", _convert_to_perplexity)
        if has_error_rates:
            _draw_error_rates(panels[1], history)
        for axes in panels:
            axes.set_xlabel("Epochs")
            axes.set_xlim(left=0)
            axes.locator_params("x", steps=TICK_STEPS)
            axes.grid(axis="y")
            axes.legend(loc="best")


def _convert_to_perplexity(losses: ArrayLike) -> Array:
    return np.exp(np.minimum(losses, _MAX_LOSS))


def _draw_losses(
    axes: "Axes", history: History, y_label: str, transform: Callable[[ArrayLike], Array]
) -> None:
    """Draw the training and validation losses, converted to y values by transform."""
    # Both are [points, 2]: epochs and loss. The first validation precedes training, and is omitted.
    training = np.reshape(history.training, (-1, 2))
    validation_rows = [(result.epochs, result.loss) for result in history.validations[1:]]
    validation = np.reshape(validation_rows, (-1, 2))

    axes.plot(training[:, 0], transform(training[:, 1]), color=BLUE, label="Training")
    if len(validation):
        _draw_validation_curve(axes, validation[:, 0], transform(validation[:, 1]))
    if history.has_improved:
        best_value = float(transform(history.best.loss))
        text = f"{best_value:.2f}" if best_value < 10 else f"{best_value:.1f}"
        _mark_best_checkpoint(axes, history.best.epochs, best_value, text)
    epochs, losses = np.r_[training, validation].T
    if len(epochs):
        losses_after_warmup = losses[epochs >= _WARMUP_FRACTION * epochs.max()]
        axes.set_ylim(0, 1.08 * transform(losses_after_warmup).max())
    axes.set_ylabel(y_label)


def _draw_error_rates(axes: "Axes", history: History) -> None:
    rows = [(result.epochs, result.error_rate) for result in history.validations[1:]]
    epochs, error_rates = np.array(rows, float).reshape(-1, 2).T
    _draw_validation_curve(axes, epochs, 100 * error_rates)
    if history.has_improved:
        best_percent = 100 * (history.best.error_rate or 0)
        _mark_best_checkpoint(axes, history.best.epochs, best_percent, f"{best_percent:.1f}%")
    axes.set_ylim(0, 108 * error_rates.max(initial=0.01))  # In percent, with 8% of headroom.
    axes.set_ylabel(f"Greedy {history.error_name} (%)")


def _draw_validation_curve(axes: "Axes", epochs: Array, values: Array) -> None:
    marker = "o" if len(epochs) <= _MAX_MARKER_COUNT else ""
    axes.plot(epochs, values, color=RED, marker=marker, label="Held out")


def _mark_best_checkpoint(axes: "Axes", epochs: float, value: float, text: str) -> None:
    axes.plot(
        epochs,
        value,
        "o",
        color=BLACK,
        label=f"Weights kept: {text}",
        markersize=7,
        markerfacecolor="none",
        markeredgewidth=0.8,
        clip_on=False,
    )
