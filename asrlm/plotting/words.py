"""Figures of word vectors: a t-SNE map, and a projection onto an axis between two sets of words."""

from collections.abc import Sequence

import numpy as np

from asrlm.embeddings.vectors import Vectors, Words, WordSimilarity, to_word_list
from asrlm.plotting.figure import (
    BLUE,
    COLOURS,
    COLUMN_WIDTH,
    GREY,
    POINTS_PER_INCH,
    RED,
    check_figure_path,
    create_figure,
    format_label,
)
from asrlm.plotting.label_layout import arrange_labels_near_points, freeze_layout
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, require_extra
from asrlm.utils.files import PathLike

_DEFAULT_TSNE_WORDS = 150
_MIN_TSNE_WORDS = 4
_MAX_TSNE_WORDS = 1000
_MAX_TSNE_PERPLEXITY = 30
_TSNE_WIDTH_FACTOR = 0.21  # The width in inches is this times sqrt(characters in all the labels).
_MARKER_DIAMETER = 3.2  # In points.
_LABEL_BACKGROUND = {"facecolor": "white", "linewidth": 0, "pad": 0}  # Hides lines behind a label.

_MAX_PROJECTION_WORDS = 200
_PROJECTION_ROW_INCHES = 0.135
_PROJECTION_MARGIN_INCHES = 0.65  # For the titles and the x axis.
_MAX_TITLE_LENGTH = 16


def plot_tsne(
    vectors: Vectors,
    path: PathLike,
    words: Words | None = None,
    *,
    neighbours: int = 0,
    seed: int = 0,
) -> dict[str, tuple[float, float]]:
    """Save a t-SNE map of `words`, or of the most frequent words, and return their coordinates.

    With `neighbours`, that many nearest neighbours of each word are added, in the word's colour.
    """
    check_figure_path(path)
    query_rows = vectors.get_rows(vectors.words[:_DEFAULT_TSNE_WORDS] if words is None else words)
    group_by_row = _group_with_neighbours(vectors, query_rows, neighbours)
    names = [vectors.words[row] for row in group_by_row]
    points = _compute_tsne(vectors.get_unit_vectors(list(group_by_row)), seed)
    colours = [
        COLOURS[group % len(COLOURS)] if neighbours else BLUE for group in group_by_row.values()
    ]
    character_count = sum(len(format_label(name)) + 1 for name in names)
    width = max(COLUMN_WIDTH, _TSNE_WIDTH_FACTOR * character_count**0.5)

    with create_figure(path, width, 0.85 * width) as figure:
        axes = figure.subplots()
        marker_area = _MARKER_DIAMETER**2
        axes.scatter(points[:, 0], points[:, 1], s=marker_area, c=colours, linewidths=0, zorder=3)
        axes.margins(0.55 / width, 0.35 / width)
        axes.set(xticks=[], yticks=[], xlabel="t-SNE 1 (no unit)", ylabel="t-SNE 2 (no unit)")
        freeze_layout(figure)
        axes.set_autoscale_on(False)
        texts = [
            axes.text(
                x, y, format_label(name), size=7, ha="center", va="center", bbox=_LABEL_BACKGROUND
            )
            for name, (x, y) in zip(names, points.tolist(), strict=True)
        ]
        if neighbours:
            for query_text in texts[: len(set(query_rows))]:
                query_text.set_fontweight("bold")
        clearance = 0.6 * _MARKER_DIAMETER * figure.dpi / POINTS_PER_INCH
        for line in arrange_labels_near_points(axes, texts, clearance):
            axes.plot(line[:, 0], line[:, 1], color=GREY, linewidth=0.3, zorder=1)
    return {name: (x, y) for name, (x, y) in zip(names, points.tolist(), strict=True)}


def _group_with_neighbours(
    vectors: Vectors, query_rows: list[int], neighbours: int
) -> dict[int, int]:
    """Map the row of each word to draw to the index of its query word. Query words come first."""
    max_word_count = len(query_rows) * (neighbours + 1)
    if max_word_count > _MAX_TSNE_WORDS:
        raise InputError(
            f"a t-SNE map takes at most {_MAX_TSNE_WORDS:,} words, got {max_word_count:,}"
        )
    distinct_rows = list(dict.fromkeys(query_rows))
    group_by_row = {row: group for group, row in enumerate(distinct_rows)}
    if neighbours:
        for group, row in enumerate(distinct_rows):
            for neighbour in vectors.nearest([vectors.words[row]], neighbours):
                group_by_row.setdefault(vectors.get_rows([neighbour.word])[0], group)
    if len(group_by_row) < _MIN_TSNE_WORDS:
        raise InputError(
            f"a t-SNE map needs {_MIN_TSNE_WORDS} words or more, got {len(group_by_row)}; "
            "add words or `neighbours`"
        )
    return group_by_row


def _compute_tsne(unit_vectors: Array, seed: int) -> Array:
    """Return [words, 2]: the t-SNE embedding under the cosine distance."""
    with require_extra("embed"):
        from sklearn.manifold import TSNE

    if unit_vectors.shape[1] < 2 or not np.ptp(unit_vectors, axis=0).any():
        raise InputError("a t-SNE map needs vectors that differ, in two dimensions or more")
    # A lower perplexity packs the clusters too tightly to label.
    perplexity = min(_MAX_TSNE_PERPLEXITY, len(unit_vectors) / 2)
    tsne = TSNE(perplexity=perplexity, metric="cosine", random_state=seed)
    return tsne.fit_transform(unit_vectors)


def plot_projection(
    vectors: Vectors, path: PathLike, words: Words | None, start: Words, end: Words
) -> list[WordSimilarity]:
    """Plot and return each word's cosine with the axis from `start` to `end`, in ascending order.

    If `words` is None, `Vectors.project` selects the words that are furthest towards each end.
    """
    start_words, end_words = to_word_list(start), to_word_list(end)
    projections = vectors.project(words, start_words, end_words)
    word_count = len(projections)
    if word_count > _MAX_PROJECTION_WORDS:
        raise InputError(
            f"a projection figure takes at most {_MAX_PROJECTION_WORDS} words, got {word_count:,}"
        )
    cosines = np.array([projection.cosine for projection in projections])
    rows = np.arange(word_count)
    colours = np.where(cosines < 0, BLUE, RED).tolist()
    x_limit = 1.1 * max(abs(cosines).max(), 0.01)
    height = _PROJECTION_MARGIN_INCHES + _PROJECTION_ROW_INCHES * word_count

    with create_figure(path, COLUMN_WIDTH, height) as figure:
        axes = figure.subplots()
        axes.axvline(0, color=GREY, linewidth=0.6)
        axes.hlines(rows, 0, cosines, colours, linewidth=1)
        axes.scatter(cosines, rows, s=16, c=colours, linewidths=0, zorder=3)
        axes.set_yticks(rows, [format_label(projection.word) for projection in projections])
        axes.set(
            xlim=(-x_limit, x_limit), ylim=(-0.7, word_count - 0.3), xlabel="Cosine with the axis"
        )
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", linestyle=":")
        axes.set_axisbelow(True)
        axes.spines["left"].set_visible(False)
        axes.set_title(f"\u2190 {_format_title(start_words)}", loc="left", color=BLUE)
        axes.set_title(f"{_format_title(end_words)} \u2192", loc="right", color=RED)
    return projections


def _format_title(words: Sequence[str]) -> str:
    return format_label(", ".join(words), _MAX_TITLE_LENGTH)
