"""The panel of a CTC model's posteriors: a stacked bar for each frame, with its label above it."""

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from asrlm.data.labels import DEFAULT_FRAME_SECONDS
from asrlm.data.tokens import SEPARATOR_TOKEN
from asrlm.plotting.excerpt import Excerpt, ExcerptRecognition
from asrlm.plotting.figure import BLUE, GREY, ORANGE, format_label
from asrlm.utils.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

_MIN_ANNOTATED_POSTERIOR = 0.3  # A frame whose best label is less probable has no annotation.
_MIN_SEPARATOR_POSTERIOR = 0.02  # The separator's layer is drawn only if some frame exceeds this.
_ROW_HEIGHT = 0.22  # Of a row of annotations, in the units of the posterior axis.
_CHARACTER_INCHES = 0.055  # The approximate width of a character in an annotation.
_SEPARATOR_SYMBOL = "\u00b7"
_SEPARATOR_COLOUR = "#c4c4c4"

# In an array of label ids: a frame with no annotation, and a frame of the word separator.
_NO_LABEL = -1
_SEPARATOR_LABEL = -2


class _FramePosteriors(NamedTuple):
    """Each frame's probability mass, in [frames] arrays. The remainder is the blank's."""

    best_label_ids: Array  # The most probable label that is neither blank nor a word separator.
    best: Array  # That label's posterior.
    others: Array  # The total posterior of the other such labels.
    separator: Array  # The total posterior of the word separators.


class _Annotation(NamedTuple):
    """The text above one run of frames with the same label."""

    time: float  # The centre of the run, in seconds.
    text: str


def draw_posteriors(
    axes: "Axes", excerpt: Excerpt, recognition: ExcerptRecognition
) -> list[list["Text"]]:
    """Draw the panel, and return its rows of annotations, which may still overlap."""
    labels = recognition.labels
    frame_seconds = labels.frame_seconds or DEFAULT_FRAME_SECONDS
    frame_edges = excerpt.offset + frame_seconds * np.arange(len(recognition.log_probs) + 1)
    posteriors = _split_posteriors(recognition)
    _draw_stacked_bars(axes, frame_edges, posteriors)

    label_ids = _select_annotated_labels(posteriors)
    run_boundaries = np.flatnonzero(np.diff(label_ids, prepend=_NO_LABEL, append=_NO_LABEL))
    # A white line separates two annotated runs that have no gap between them.
    shared_boundaries = [
        frame
        for frame in run_boundaries
        if 0 < frame < len(label_ids) and _NO_LABEL not in label_ids[frame - 1 : frame + 1]
    ]
    axes.vlines(frame_edges[shared_boundaries], 0, 1, color="white", linewidth=0.3)

    names = [name.lower() for name in labels.names] if labels.scheme.is_upper_case else labels.names
    annotations = []
    for start_frame, end_frame in pairwise(run_boundaries):
        label_id = label_ids[start_frame]
        time = frame_edges[[start_frame, end_frame]].mean()
        if label_id != _NO_LABEL and excerpt.start <= time <= excerpt.end:
            is_separator = label_id == _SEPARATOR_LABEL
            text = _SEPARATOR_SYMBOL if is_separator else format_label(names[label_id])
            annotations.append(_Annotation(time, text))

    if labels.scheme.name == "characters":
        rows = [annotations]
    else:
        axes_inches = axes.bbox.width / axes.figure.dpi
        character_seconds = _CHARACTER_INCHES * (excerpt.end - excerpt.start) / axes_inches
        rows = _stagger_annotations(annotations, character_seconds)
    top = 1.04 + len(rows) * _ROW_HEIGHT
    axes.set(ylabel="Frame\nposterior", ylim=(0, top), yticks=[0, 0.5, 1])
    axes.spines["left"].set_bounds(0, 1)
    text_rows = []
    for row_index, row in enumerate(rows):
        y = 1.07 + row_index * _ROW_HEIGHT
        text_rows.append(
            [axes.text(time, y, text, size=7, ha="center", in_layout=False) for time, text in row]
        )
    return text_rows


def _split_posteriors(recognition: ExcerptRecognition) -> _FramePosteriors:
    labels = recognition.labels
    probs = np.exp(recognition.log_probs.astype(np.float32))
    is_separator = np.array([token == SEPARATOR_TOKEN for token in labels.build_tokens()])
    separator = probs[:, is_separator].sum(axis=1)
    probs[:, is_separator] = 0
    probs[:, labels.blank] = 0
    best = probs.max(axis=1)
    return _FramePosteriors(probs.argmax(axis=1), best, probs.sum(axis=1) - best, separator)


def _select_annotated_labels(posteriors: _FramePosteriors) -> Array:
    """Return [frames]: the id of the label to annotate, _SEPARATOR_LABEL or _NO_LABEL."""
    is_improbable = np.maximum(posteriors.best, posteriors.separator) < _MIN_ANNOTATED_POSTERIOR
    label_ids = np.where(is_improbable, _NO_LABEL, posteriors.best_label_ids)
    is_separator = posteriors.separator > np.maximum(posteriors.best, _MIN_ANNOTATED_POSTERIOR)
    label_ids[is_separator] = _SEPARATOR_LABEL
    return label_ids


def _stagger_annotations(
    annotations: list[_Annotation], character_seconds: float
) -> list[list[_Annotation]]:
    """Return one or two rows. An annotation moves up if that keeps it nearer to its frames.

    `character_seconds` is the width of one character on the time axis.
    """
    rows: list[list[_Annotation]] = [[], []]
    row_ends = [-np.inf, -np.inf]
    for annotation in annotations:
        half_width = character_seconds * (len(annotation.text) + 0.5) / 2
        left_edge = annotation.time - half_width
        row_index = 1 if row_ends[0] > max(left_edge, row_ends[1]) else 0
        rows[row_index].append(annotation)
        row_ends[row_index] = annotation.time + half_width
    return rows if rows[1] else rows[:1]


def _draw_stacked_bars(axes: "Axes", frame_edges: Array, posteriors: _FramePosteriors) -> None:
    """Draw the bars and their legend. The white space above a bar is the blank's posterior."""
    layers = [("best label", posteriors.best, BLUE), ("others", posteriors.others, ORANGE)]
    if posteriors.separator.max() > _MIN_SEPARATOR_POSTERIOR:
        layers.append(("space", posteriors.separator, _SEPARATOR_COLOUR))
    bottom = np.zeros(len(posteriors.best))
    for name, heights, colour in layers:
        top = bottom + heights
        axes.stairs(top, frame_edges, baseline=bottom, fill=True, color=colour, lw=0, label=name)
        bottom = top
    axes.fill([], [], facecolor="white", edgecolor=GREY, linewidth=0.4, label="blank")
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        borderaxespad=0,
        handlelength=0.8,
        handletextpad=0.4,
        columnspacing=1,
        borderpad=0,
    )
