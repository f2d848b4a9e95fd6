"""Placement of text labels without overlaps: along a row, or around the points of a scatter plot.

Lengths are in display pixels. A box is (left, bottom, right, top). Costs are in units of `radius`,
the clearance around each point.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from asrlm.plotting.figure import POINTS_PER_INCH
from asrlm.utils.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text

# The directions from a point to its label, in order of preference: horizontal, vertical, oblique.
_ANGLES = np.array([0, 8, 4, 12, 1, 15, 7, 9, 2, 14, 6, 10, 3, 13, 5, 11]) * np.pi / 8
_DIRECTIONS = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]

_MAX_ROUNDS = 20
_MAX_PLACEMENTS = 800  # Over all rounds, so a figure with many labels gets fewer rounds.
_MAX_RETRIES = 20  # The positions tried after the nearest, to find an unobstructed leader line.
_CROSSING_COST = 20  # A leader line across a marker or a label costs as much as this many radii.
_LEADER_LINE_SAMPLES = 16


def freeze_layout(figure: "Figure") -> None:
    """Compute the figure's layout and fix it, so that the axes do not move under placed labels."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")


def spread_labels_in_row(axes: "Axes", texts: Sequence["Text"], gap: float) -> None:
    """Shift centred texts, ordered from left to right, until they are `gap` ems apart.

    The sum of squared shifts is minimal: after subtracting each label's position in a tightly
    packed row, the labels are disjoint if the remainders do not decrease, which is an isotonic
    regression. If the axes are too narrow for all the labels, the font shrinks.
    """
    from scipy.optimize import isotonic_regression

    if not texts:
        return
    axes_width = axes.bbox.width
    em = float(texts[0].get_fontsize()) * axes.figure.dpi / POINTS_PER_INCH
    widths = _measure_texts(texts)[:, 0] + gap * em
    scale = axes_width / widths.sum()
    if scale < 1:
        widths *= scale
        for text in texts:
            text.set_fontsize(0.9 * scale * float(text.get_fontsize()))

    left, right = axes.get_xlim()
    pixels_per_unit = axes_width / (right - left)
    ideal_centres = (np.array([text.get_position()[0] for text in texts]) - left) * pixels_per_unit
    packed_centres = np.cumsum(widths) - widths / 2
    free_width = max(axes_width - widths.sum(), 0)
    offsets = isotonic_regression(ideal_centres - packed_centres).x.clip(0, free_width)
    for text, x in zip(texts, left + (packed_centres + offsets) / pixels_per_unit, strict=True):
        text.set_x(x)


def arrange_labels_near_points(axes: "Axes", texts: Sequence["Text"], radius: float) -> Array:
    """Move each centred text from its point to the nearest free position around it.

    `radius` is the clearance around each point. Return [lines, 2, 2], in data coordinates: the
    leader line from the point to the label, for each label that is not adjacent to its point.
    """
    points = axes.transData.transform([text.get_position() for text in texts])
    half_sizes = _measure_texts(texts) / 2 + radius / 3
    layouts = _generate_layouts(points, half_sizes, radius, np.array(axes.bbox.extents))
    _, boxes = min(layouts, key=lambda layout: layout[0])
    lower_left, upper_right = boxes[:, :2], boxes[:, 2:]

    to_data = axes.transData.inverted().transform
    for text, centre in zip(texts, to_data((lower_left + upper_right) / 2), strict=True):
        text.set_position(centre)
    line_ends = points.clip(lower_left, upper_right)
    needs_line = _compute_lengths(line_ends - points) > 1.5 * radius
    return np.stack([to_data(points), to_data(line_ends)], axis=1)[needs_line]


def _generate_layouts(
    points: Array, half_sizes: Array, radius: float, bounds: Array
) -> Iterator[tuple[float, Array]]:
    """Yield (total cost, [labels, 4] boxes) for each round of greedy placement.

    Each round places the labels in order of their accumulated cost, highest first, which is
    squeaky wheel optimisation.
    """
    label_count = len(points)
    accumulated_costs = np.zeros(label_count)
    round_count = min(max(_MAX_PLACEMENTS // label_count, 1), _MAX_ROUNDS)
    for _ in range(round_count):
        placer = _GreedyLabelPlacer(points, radius, bounds)
        boxes = np.empty((label_count, 4))
        costs = np.empty(label_count)
        for index in np.argsort(-accumulated_costs, kind="stable"):
            boxes[index], costs[index] = placer.reserve_box(points[index], half_sizes[index])
        yield costs.sum(), boxes
        accumulated_costs += costs


class _GreedyLabelPlacer:
    """Places labels one at a time, clear of the markers and of earlier labels and leader lines."""

    def __init__(self, points: Array, radius: float, bounds: Array) -> None:
        self._radius = radius
        self._bounds = bounds
        self._label_obstacles = np.c_[points - radius, points + radius]
        self._line_obstacles = np.c_[points - radius / 2, points + radius / 2]

    def reserve_box(self, point: Array, half_size: Array) -> tuple[Array, float]:
        """Reserve a box for point's label, and return it with its cost in radii.

        A more distant box is preferred to the nearest if its leader line crosses nothing.
        """
        candidates = self._generate_free_boxes(point, half_size)
        box = next(candidates)
        crossing_cost = 0
        if self._is_line_obstructed(point, box):
            for candidate in islice(candidates, _MAX_RETRIES):
                if not self._is_line_obstructed(point, candidate):
                    box = candidate
                    break
            else:
                crossing_cost = _CROSSING_COST

        line = self._sample_leader_line(point, box)
        self._label_obstacles = np.concatenate([self._label_obstacles, [box], line])
        self._line_obstacles = np.concatenate([self._line_obstacles, [box]])
        line_length = _compute_lengths(point.clip(box[:2], box[2:]) - point)
        return box, float(line_length / self._radius + crossing_cost)

    def _is_line_obstructed(self, point: Array, box: Array) -> bool:
        line = self._sample_leader_line(point, box)
        return bool(_find_overlaps(line, self._line_obstacles).any())

    def _sample_leader_line(self, point: Array, box: Array) -> Array:
        """Return the line from the edge of point's clearance to box, as boxes of zero size."""
        line_end = point.clip(box[:2], box[2:])
        samples = np.linspace(point, line_end, _LEADER_LINE_SAMPLES, endpoint=False)
        return np.tile(samples[_compute_lengths(samples - point) > self._radius], 2)

    def _generate_free_boxes(self, point: Array, half_size: Array) -> Iterator[Array]:
        """Yield unobstructed boxes without end, nearest first, and within the bounds if any fit."""
        bounds = self._bounds
        distance = 1.1 * self._radius
        while True:
            # The last term puts the box's near edge, instead of its centre, at that distance.
            centres = point + _DIRECTIONS * distance + (2 * _DIRECTIONS).clip(-1, 1) * half_size
            boxes = np.c_[centres - half_size, centres + half_size]
            is_free = ~_find_overlaps(boxes, self._label_obstacles)
            # Beyond the x of the right edge, the bounds are ignored, so that some box is free.
            if distance < bounds[2]:
                is_free &= ((boxes[:, :2] >= bounds[:2]) & (boxes[:, 2:] <= bounds[2:])).all(axis=1)
            yield from boxes[is_free]
            distance += max(0.8 * self._radius, 0.1 * distance)


def _find_overlaps(boxes: Array, obstacles: Array) -> Array:
    """Return, for each box, whether it overlaps any of the obstacles."""
    left, bottom, right, top = boxes.T[:, :, None]
    obstacle_left, obstacle_bottom, obstacle_right, obstacle_top = obstacles.T
    overlaps_in_x = (left < obstacle_right) & (right > obstacle_left)
    overlaps_in_y = (bottom < obstacle_top) & (top > obstacle_bottom)
    return (overlaps_in_x & overlaps_in_y).any(axis=1)


def _compute_lengths(vectors: Array) -> Array:
    """Return the Euclidean lengths of [..., 2] vectors."""
    return np.hypot(vectors[..., 0], vectors[..., 1])


def _measure_texts(texts: Sequence["Text"]) -> Array:
    """Return [texts, 2]: the width and height of each text."""
    return np.array([text.get_window_extent().size for text in texts])
