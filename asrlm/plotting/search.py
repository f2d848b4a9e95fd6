"""The figure of a hyperparameter search: its progress, and which settings mattered."""

from typing import TYPE_CHECKING

import numpy as np

from asrlm.plotting.figure import BLUE, GREY, PAGE_WIDTH, RED, create_figure
from asrlm.utils.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from asrlm.lm.neural.search_trials import SearchResult


def plot_search(result: "SearchResult", path: PathLike) -> None:
    """Save a figure of each finished trial's perplexity, and of each setting's importance."""
    with create_figure(path, PAGE_WIDTH) as figure:
        progress_axes, importance_axes = figure.subplots(1, 2)
        _draw_progress(progress_axes, result)
        _draw_importances(importance_axes, result.importances)


def _draw_progress(axes: "Axes", result: "SearchResult") -> None:
    end_minutes = np.cumsum([trial.seconds for trial in result.trials]) / 60
    perplexities = np.exp([np.nan if trial.loss is None else trial.loss for trial in result.trials])
    axes.axhline(perplexities[0], color=GREY, lw=0.8, ls="--", label="defaults")
    axes.step(end_minutes, np.fmin.accumulate(perplexities), where="post", color=RED, label="best")
    axes.plot(end_minutes, perplexities, "o", color=BLUE, label="trial")
    axes.set(xlabel="Minutes", ylabel="Held-out perplexity", xlim=(0, None))
    axes.grid(axis="y")
    axes.legend()


def _draw_importances(axes: "Axes", importances: dict[str, float]) -> None:
    if not importances:
        axes.text(0.5, 0.5, "Too few trials finished to rank the settings", ha="center")
        axes.set_axis_off()
        return
    labels = [name.replace("_", " ") for name in importances]
    axes.barh(labels, [100 * fraction for fraction in importances.values()], color=BLUE)
    axes.invert_yaxis()
    axes.set_xlabel("Importance (%)")
