"""Selection and placement of the arcs in a lattice drawing.

The arcs to draw are grouped into chains of consecutive arcs. The first chain is the best path,
drawn on a straight line, lane 0. Every other chain is a detour: it leaves a drawn node, runs in a
parallel lane, and joins a drawn node. Coordinates are pixels along one long line, which svg.py
wraps into rows of ROW_WIDTH; no label crosses a row boundary.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from asrlm.lattice.arcs import LatticeView
from asrlm.lattice.paths import EPSILON, compute_forward_backward
from asrlm.utils.arrays import Array

ROW_WIDTH = 960  # Scaled to the width of a printed page, the words are then near 7 points.
BEND_WIDTH = 16  # The horizontal distance in which an arc changes lanes.

_CANDIDATES_PER_ARC = 200  # The number of arcs considered for each one that may be drawn.
_CELL_WIDTH = 8  # Lane occupancy is tracked in cells of this width.

# A path as a linked list, last arc first: (arc, the path before it). None is the empty path.
_LinkedPath = tuple[int, "_LinkedPath"] | None


class LatticeLayout(NamedTuple):
    """The positions of the drawn nodes and arcs, keyed by their indices in the lattice."""

    node_x: dict[int, float]  # Along the unwrapped line.
    node_lane: dict[int, int]
    arc_lane: dict[int, int]  # Lane 0 is the best path's; negative lanes are drawn above it.
    label_x: dict[int, float]  # The centre of each arc's label, along the unwrapped line.


def find_path_before_rescoring(lattice: LatticeView) -> list[int]:
    """Return the arcs of the best path with the words `lattice.before_rescoring`, or [] if none.

    This is a Viterbi search over (node, number of words matched) pairs.
    """
    words = lattice.before_rescoring
    if words is None:
        return []
    # For each node, by the number of words matched: the best score and its path.
    states: list[dict[int, tuple[float, _LinkedPath]]] = [{} for _ in range(lattice.node_count)]
    states[0][0] = (0.0, None)
    no_state = (-np.inf, None)
    arcs = lattice.arcs
    arc_rows = zip(
        arcs.source.tolist(),
        arcs.target.tolist(),
        arcs.word.tolist(),
        lattice.weighted_scores.tolist(),
        strict=True,
    )
    for arc, (source, target, word, arc_score) in enumerate(arc_rows):
        for position, (score, linked_path) in states[source].items():
            if word != EPSILON:
                if position == len(words) or words[position] != lattice.words[word]:
                    continue
                position += 1
            best_score, _ = states[target].get(position, no_state)
            if score + arc_score > best_score:
                states[target][position] = (score + arc_score, (arc, linked_path))

    _, linked_path = states[-1].get(len(words), no_state)
    path = []
    while linked_path:
        arc, linked_path = linked_path
        path.append(arc)
    return path[::-1]


def select_chains(lattice: LatticeView, max_arcs: int, previous_path: list[int]) -> list[list[int]]:
    """Return the chains to draw: the best path, the detours of `previous_path`, then other detours.

    `previous_path` is the arcs of the path that was best before rescoring, or [].

    Detours are added best first, up to `max_arcs` arcs in total. If the lattice has more arcs than
    that, detours that only repeat drawn words with other boundaries or LM histories are omitted.
    """
    arcs = lattice.arcs
    forward, backward = compute_forward_backward(arcs.source, arcs.target, lattice.weighted_scores)
    prefix_scores = forward[arcs.source] + lattice.weighted_scores
    suffix_scores = lattice.weighted_scores + backward[arcs.target]
    best_incoming = _find_best_arc_per_node(arcs.target, prefix_scores)  # From node 1 on.
    best_outgoing = _find_best_arc_per_node(arcs.source, suffix_scores)
    ranked_arcs = np.argsort(-(prefix_scores + backward[arcs.target]), kind="stable")
    source = arcs.source.tolist()
    target = arcs.target.tolist()

    best_path = lattice.find_best_arcs().tolist()
    chains = [best_path, *_find_detours(lattice, best_path, previous_path)]
    drawn_arcs = {*best_path, *previous_path}
    drawn_nodes = {0, *(target[arc] for arc in drawn_arcs)}
    drawn_words = _DrawnWords(lattice, list(drawn_arcs))
    visited_arcs = set(drawn_arcs)
    for arc in ranked_arcs[: _CANDIDATES_PER_ARC * max_arcs].tolist():
        if len(drawn_arcs) >= max_arcs:
            break
        if arc in visited_arcs:
            continue
        # Extend the arc along its best path, in both directions, until it meets drawn nodes.
        reversed_prefix = [arc]
        while source[reversed_prefix[-1]] not in drawn_nodes and len(reversed_prefix) <= max_arcs:
            reversed_prefix.append(best_incoming[source[reversed_prefix[-1]] - 1])
        suffix = [arc]
        while target[suffix[-1]] not in drawn_nodes and len(suffix) <= max_arcs:
            suffix.append(best_outgoing[target[suffix[-1]]])
        chain = reversed_prefix[::-1] + suffix[1:]
        visited_arcs.update(chain)
        if len(lattice) > max_arcs:
            exceeds_limit = len(drawn_arcs) + len(chain) > max_arcs
            if exceeds_limit or not drawn_words.add_if_new(chain):
                continue
        chains.append(chain)
        drawn_arcs.update(chain)
        drawn_nodes.update(target[chain_arc] for chain_arc in chain)
    return chains


def _find_detours(lattice: LatticeView, best_path: list[int], path: list[int]) -> list[list[int]]:
    """Return the chains in which `path` departs from `best_path`."""
    best_arcs = set(best_path)
    best_nodes = set(lattice.arcs.source[best_path].tolist())
    detours: list[list[int]] = []
    for arc in path:
        if arc not in best_arcs:
            if lattice.arcs.source[arc] in best_nodes:
                detours.append([])
            detours[-1].append(arc)
    return detours


def _find_best_arc_per_node(arc_nodes: Array, scores: Array) -> list[int]:
    """Return the highest-scoring arc of each node that occurs in `arc_nodes`, in node order."""
    order = np.lexsort((-scores, arc_nodes))
    is_first_of_node = np.diff(arc_nodes[order], prepend=-1) > 0
    return order[is_first_of_node].tolist()


class _DrawnWords:
    """The set of words drawn so far, each with its midpoint in quarter seconds."""

    def __init__(self, lattice: LatticeView, drawn_arcs: list[int]) -> None:
        self._arcs = lattice.arcs
        self._has_times = lattice.duration > 0
        self._timed_words: set[tuple[int, int]] = set()
        self.add_if_new(drawn_arcs)

    def add_if_new(self, chain: list[int]) -> bool:
        """Add the chain's words, unless all are drawn at about their times. Return True if added.

        In a lattice without times, every chain counts as new.
        """
        words = self._arcs.word[chain].tolist()
        midpoints = np.rint(self._arcs.times[chain].sum(axis=1) * 2).tolist()  # Quarter seconds.
        timed_arcs = list(zip(words, midpoints, strict=True))
        timed_words = [(word, midpoint) for word, midpoint in timed_arcs if word != EPSILON]
        if not timed_words:  # The chain is a deletion, which its epsilon arcs represent.
            timed_words = timed_arcs
        if self._has_times and self._timed_words.issuperset(timed_words):
            return False
        self._timed_words.update(
            (word, midpoint + offset) for word, midpoint in timed_words for offset in (-1, 0, 1)
        )
        return True


def compute_layout(
    lattice: LatticeView, chains: list[list[int]], measure_label: Callable[[int], float]
) -> LatticeLayout:
    """Return the positions of the chains. `measure_label(arc)` is the width of an arc's label.

    Each node is placed as far left as its incoming labels allow. Each chain then takes the first
    lane that is free over its whole width.
    """
    source = lattice.arcs.source.tolist()
    target = lattice.arcs.target.tolist()

    node_x: dict[int, float] = defaultdict(float)
    label_x = {}
    for arc in sorted(arc for chain in chains for arc in chain):
        start = node_x[source[arc]]
        width = min(measure_label(arc) + 2 * BEND_WIDTH, ROW_WIDTH - 1)
        row = start // ROW_WIDTH
        if (start + width) // ROW_WIDTH > row:
            start = (row + 1) * ROW_WIDTH
        label_x[arc] = start + width / 2
        node_x[target[arc]] = max(node_x[target[arc]], start + width)

    node_lane = {0: 0}
    arc_lane = {}
    occupied_cells: dict[int, set[int]] = defaultdict(set)  # By lane.
    for chain in chains:
        first_node = source[chain[0]]
        last_node = target[chain[-1]]
        first_cell = int(node_x[first_node] // _CELL_WIDTH) + 1
        cells = range(first_cell, int(node_x[last_node] // _CELL_WIDTH))
        parent_lane = node_lane[first_node] or node_lane.get(last_node, 0)
        candidate_lanes = _iter_candidate_lanes(parent_lane)
        lane = next(lane for lane in candidate_lanes if occupied_cells[lane].isdisjoint(cells))
        occupied_cells[lane].update(cells)
        for arc in chain:
            arc_lane[arc] = lane
            node_lane.setdefault(target[arc], lane)
    return LatticeLayout(node_x, node_lane, arc_lane, label_x)


def _iter_candidate_lanes(parent_lane: int) -> Iterator[int]:
    """Yield lanes outwards from the best path. A detour from a detour stays on the same side."""
    if parent_lane:
        direction = 1 if parent_lane > 0 else -1
        yield from count(direction, direction)
    else:
        yield 0
        for distance in count(1):
            yield from (-distance, distance)
