"""Rendering of a lattice as a self-contained SVG document. All lengths are in pixels.

svg_layout.py selects the arcs and places them along one line; this module wraps that line into rows
and writes the elements. A lane is a vertical position within a row: the best path is in lane 0, and
negative lanes are above it.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from asrlm.lattice.arcs import LatticeView
from asrlm.lattice.paths import EPSILON
from asrlm.lattice.svg_layout import (
    BEND_WIDTH,
    ROW_WIDTH,
    LatticeLayout,
    compute_layout,
    find_path_before_rescoring,
    select_chains,
)

# `max_arcs` defaults to the larger of these two.
_DEFAULT_MAX_ARCS = 60
_DEFAULT_ARCS_PER_BEST_ARC = 6

_MARGIN = 24
_MIN_CONTENT_WIDTH = 780  # Fits the legend.
_HEADER_HEIGHT = 58
_LANE_HEIGHT = 25
_ROW_GAP = 34
_MAX_LABEL_LENGTH = 40  # Characters.
_LABEL_CHARACTER_WIDTH = 7.9
_LABEL_EXTRA_WIDTH = 34  # The posterior and the padding.
_LEGEND_CHARACTER_WIDTH = 6.7

_BEST_COLOUR = "#c2410c"
_OTHER_COLOUR = "#475569"
_ANNOTATION_COLOUR = "#64748b"
# "Previous" is the path that was best before rescoring.
_BEST_LINE_STYLE = f'stroke="{_BEST_COLOUR}" stroke-width="3"'
_PREVIOUS_LINE_STYLE = 'stroke="#8ecbf0" stroke-width="11" stroke-linejoin="round"'
_BEST_BOX_STYLE = f'fill="#fff1e6" stroke="{_BEST_COLOUR}"'
_PREVIOUS_BOX_STYLE = 'fill="#e3f2fc" stroke="#0072b2"'
_OTHER_BOX_STYLE = 'fill="white" stroke="#cbd5e1"'

# Every user of Lattice imports this module, so it avoids importing `html` or compiling a pattern.
_INVALID_XML_PATTERN = "[\x00-\x1f\ud800-\udfff\ufffe\uffff]"
_XML_ENTITIES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#x27;"}
)


def render_svg(lattice: LatticeView, max_arcs: int | None = None) -> str:
    """Return an SVG drawing of up to `max_arcs` arcs of the lattice.

    The best path, and the path that was best before rescoring, are always drawn in full.
    """
    if max_arcs is None:
        best_path_length = len(lattice.find_best_arcs())
        max_arcs = max(_DEFAULT_MAX_ARCS, _DEFAULT_ARCS_PER_BEST_ARC * best_path_length)
    previous_path = find_path_before_rescoring(lattice)
    chains = select_chains(lattice, max_arcs, previous_path)
    layout = compute_layout(lattice, chains, lambda arc: _measure_label(_get_label(lattice, arc)))
    canvas = _Canvas(lattice, layout)

    best_path = chains[0]
    best_arcs = set(best_path)
    drawn_arcs = sorted(layout.arc_lane)
    caption = f"{len(lattice):,} arcs; numbers are posteriors, and seconds"
    if len(drawn_arcs) < len(lattice):
        caption = f"{len(drawn_arcs):,} of {caption}"
    content_width = min(max(layout.node_x.values()), ROW_WIDTH)
    width = max(content_width, _MIN_CONTENT_WIDTH) + 2 * _MARGIN

    # Later elements are painted over earlier ones.
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{canvas.height}" '
        f'viewBox="0 0 {width:.0f} {canvas.height}" font-size="13" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
        f"<title>{_escape_xml(lattice.id or 'lattice')}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_MARGIN}" y="26" font-weight="bold">{_escape_xml(lattice.id)}</text>',
    ]
    is_rescored = lattice.before_rescoring is not None
    elements += _render_legend(is_rescored, bool(previous_path), caption)
    elements += map(canvas.render_previous_arc, previous_path)
    elements += [canvas.render_other_arc(arc) for arc in drawn_arcs if arc not in best_arcs]
    elements += map(canvas.render_best_arc, best_path)
    elements += map(canvas.render_node, layout.node_lane)
    box_styles = dict.fromkeys(previous_path, _PREVIOUS_BOX_STYLE)
    box_styles |= dict.fromkeys(best_path, _BEST_BOX_STYLE)
    for arc in drawn_arcs:
        if lattice.arcs.word[arc] != EPSILON:
            elements.append(canvas.render_label(arc, box_styles.get(arc, _OTHER_BOX_STYLE)))
    if lattice.duration:
        elements += canvas.render_start_times(best_path)
    elements.append("</svg>\n")
    return "\n".join(elements)


def _render_legend(is_rescored: bool, has_previous_path: bool, caption: str) -> Iterator[str]:
    """Yield a line sample and its description for each highlighted path, then the caption."""
    entries = [(_BEST_LINE_STYLE, "best after rescoring" if is_rescored else "best path")]
    if is_rescored:
        description = "best before" if has_previous_path else "best before (pruned)"
        entries.append((_PREVIOUS_LINE_STYLE, description))
    x = _MARGIN
    for style, description in entries:
        yield f'<line x1="{x}" x2="{x + 24}" y1="42" y2="42" {style}/>'
        yield f'<text x="{x + 30}" y="46" font-size="11">{description}</text>'
        x += 46 + round(_LEGEND_CHARACTER_WIDTH * len(description))
    yield f'<text x="{x}" y="46" font-size="11" fill="{_ANNOTATION_COLOUR}">{caption}</text>'


def _escape_xml(text: str) -> str:
    """Escape markup, and replace control characters and non-characters with U+FFFD."""
    return re.sub(_INVALID_XML_PATTERN, "\ufffd", text).translate(_XML_ENTITIES)


def _get_label(lattice: LatticeView, arc: int) -> str:
    """Return the arc's word, truncated with an ellipsis if it is too long."""
    word = lattice.words[lattice.arcs.word[arc]]
    return word if len(word) <= _MAX_LABEL_LENGTH else word[: _MAX_LABEL_LENGTH - 1] + "\u2026"


def _measure_label(label: str) -> float:
    """Return the width of the label's box. The font is monospaced, so no metrics are needed."""
    if not label:
        return 0
    column_count = sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1 for character in label
    )
    return _LABEL_CHARACTER_WIDTH * column_count + _LABEL_EXTRA_WIDTH


def _format_bend(rise: float) -> str:
    """Return the path command for an S-shaped curve BEND_WIDTH to the right and `rise` upwards."""
    return f"c{BEND_WIDTH / 2:g} 0 {BEND_WIDTH / 2:g} {-rise:.0f} {BEND_WIDTH} {-rise:.0f}"


class _Canvas:
    """Wraps a layout into rows, each as tall as its lanes need, and renders elements on them."""

    def __init__(self, lattice: LatticeView, layout: LatticeLayout) -> None:
        self._lattice = lattice
        self._layout = layout
        lanes_by_row: dict[int, set[int]] = defaultdict(lambda: {0})
        for arc, lane in layout.arc_lane.items():
            for row in self._get_rows(arc):
                lanes_by_row[row].add(lane)
        row_lanes = [lanes_by_row[row] for row in range(max(lanes_by_row) + 1)]
        heights = [(max(lanes) - min(lanes) + 1) * _LANE_HEIGHT + _ROW_GAP for lanes in row_lanes]
        boundaries = list(accumulate(heights, initial=_HEADER_HEIGHT))
        self.height = boundaries[-1]
        self._row_tops = boundaries[:-1]
        # The y of lane 0 in each row. The top lane is 1.2 lanes down, below the start times.
        self._row_baselines = [
            top + (1.2 - min(lanes)) * _LANE_HEIGHT
            for top, lanes in zip(self._row_tops, row_lanes, strict=True)
        ]

    def render_best_arc(self, arc: int) -> str:
        """Return the line for an arc of the best path."""
        return self._render_arc(arc, f'class="best" {_BEST_LINE_STYLE}')

    def render_other_arc(self, arc: int) -> str:
        """Return a line whose width and opacity increase with the arc's posterior."""
        emphasis = float(self._lattice.posteriors[arc]) ** 0.5
        width = 0.7 + 1.8 * emphasis
        opacity = 0.45 + 0.55 * emphasis
        style = f'stroke="{_OTHER_COLOUR}" stroke-width="{width:.1f}"'
        return self._render_arc(arc, f'{style} stroke-opacity="{opacity:.2f}"')

    def render_previous_arc(self, arc: int) -> str:
        """Return the band under an arc of the path that was best before rescoring."""
        path_data = self._format_path_data(arc)
        return f'<path class="earlier" d="{path_data}" fill="none" {_PREVIOUS_LINE_STYLE}/>'

    def render_node(self, node: int) -> str:
        """Return the circle for a node."""
        x, y = self._locate_node(node)
        colour = _OTHER_COLOUR if self._layout.node_lane[node] else _BEST_COLOUR
        return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3.5" fill="{colour}"/>'

    def render_label(self, arc: int, box_style: str) -> str:
        """Return a box with the arc's word and posterior, and its times and scores as a tooltip."""
        lattice = self._lattice
        word = lattice.words[lattice.arcs.word[arc]]
        start, end = lattice.arcs.times[arc]
        posterior = float(lattice.posteriors[arc])
        tooltip = f"{word}: {start:g} to {end:g} s, posterior {posterior:.3g}"
        for name, score in zip(lattice.weights, lattice.arcs.scores[arc].tolist(), strict=True):
            tooltip += f", {name} {score:.2f}"
        short_posterior = f"{posterior:.2f}".removeprefix("0")[:3]  # ".87" or "1.0"

        label = _get_label(lattice, arc)
        width = _measure_label(label)
        x, y = self._locate_point(self._layout.label_x[arc], self._layout.arc_lane[arc])
        left = x - width / 2
        right = x + width / 2
        return (
            f"<g><title>{_escape_xml(tooltip)}</title>"
            f'<rect x="{left:.0f}" y="{y - 9.5:.1f}" width="{width:.0f}" height="19" '
            f'rx="5" {box_style}/>'
            f'<text x="{left + 5:.0f}" y="{y + 4.5:.1f}">{_escape_xml(label)}</text>'
            f'<text x="{right - 4:.0f}" y="{y + 4:.0f}" text-anchor="end" font-size="10" '
            f'fill="{_ANNOTATION_COLOUR}">{short_posterior}</text></g>'
        )

    def render_start_times(self, best_path: list[int]) -> Iterator[str]:
        """Yield the start time of each word of the best path, at the top of the word's row."""
        for arc in best_path:
            if label := _get_label(self._lattice, arc):
                label_left = self._layout.label_x[arc] - _measure_label(label) / 2
                x, _ = self._locate_point(label_left, 0)
                y = self._row_tops[int(label_left // ROW_WIDTH)] + 12
                yield (
                    f'<text x="{x:.0f}" y="{y}" font-size="10" fill="{_ANNOTATION_COLOUR}">'
                    f"{self._lattice.arcs.times[arc, 0]:.2f}</text>"
                )

    def _render_arc(self, arc: int, style: str) -> str:
        if self._lattice.arcs.word[arc] == EPSILON:
            style += ' stroke-dasharray="4 3"'
        return f'<path d="{self._format_path_data(arc)}" fill="none" {style}/>'

    def _format_path_data(self, arc: int) -> str:
        """Return the arc's `d` attribute: one subpath for each row that it crosses."""
        source, target = self._get_endpoints(arc)
        lane = self._layout.arc_lane[arc]
        rows = self._get_rows(arc)
        commands = []
        for row in rows:
            left, lane_y = self._locate_point(row * ROW_WIDTH - BEND_WIDTH, lane, row)
            if row == rows[0]:
                x, y = self._locate_node(source)
                commands.append(f"M{x:.0f} {y:.0f}{_format_bend(y - lane_y)}")
            else:
                commands.append(f"M{left:.0f} {lane_y:.0f}")
            if row == rows[-1]:
                x, y = self._locate_node(target)
                commands.append(f"H{x - BEND_WIDTH:.0f}{_format_bend(lane_y - y)}")
            else:
                commands.append(f"H{left + ROW_WIDTH + 2 * BEND_WIDTH:.0f}")
        return "".join(commands)

    def _get_endpoints(self, arc: int) -> tuple[int, int]:
        return int(self._lattice.arcs.source[arc]), int(self._lattice.arcs.target[arc])

    def _get_rows(self, arc: int) -> range:
        """Return the rows that the arc crosses."""
        source, target = self._get_endpoints(arc)
        node_x = self._layout.node_x
        return range(int(node_x[source] // ROW_WIDTH), int(node_x[target] // ROW_WIDTH) + 1)

    def _locate_node(self, node: int) -> tuple[float, float]:
        return self._locate_point(self._layout.node_x[node], self._layout.node_lane[node])

    def _locate_point(self, x: float, lane: int, row: int | None = None) -> tuple[float, float]:
        """Return the canvas (x, y) of a layout position. `row` defaults to the one containing x."""
        if row is None:
            row = int(x // ROW_WIDTH)
        return _MARGIN + x - row * ROW_WIDTH, self._row_baselines[row] + lane * _LANE_HEIGHT
