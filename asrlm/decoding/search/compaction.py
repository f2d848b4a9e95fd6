"""Garbage collection and resizing of the search state, when the kernel runs out of capacity.

This is a mark-and-copy collector that also prunes the lattice, as Kaldi's PruneActiveTokens does.
A node is *active* if a hypothesis is in it, or can reach it along existing arcs. Active nodes keep
all of their arcs, so the search continues exactly as it would have. Other arcs are kept only if
they are within the lattice beam of a best path to an active node.
"""

import math
from typing import NamedTuple

import numpy as np

from asrlm.decoding.search.state import NONE, RawLattice, SearchState
from asrlm.decoding.search.traceback import select_arcs_within_beam
from asrlm.runtime.jit import kernel
from asrlm.utils.arrays import Array

# The lattice may keep _BASE_MAX_ARCS + _MAX_ARCS_PER_FRAME * frames arcs. Beyond that, as on hours
# of noise, the lattice beam is halved repeatedly, to bound the memory.
_BASE_MAX_ARCS = 300_000
_MAX_ARCS_PER_FRAME = 1
_MAX_BEAM_BEFORE_HALVING = 20.0  # The configured beam can be infinite.
_MIN_LATTICE_BEAM = 0.01


class _IndexMaps(NamedTuple):
    """The new index of each old element of a RawLattice, or NONE if it was dropped.

    Each int32 array has one extra element at its end, so that the index NONE (-1) maps to NONE.
    """

    nodes: Array
    arcs: Array
    backpointers: Array


def compact_and_resize(state: SearchState, lattice_beam: float) -> SearchState:
    """Return a compacted copy of `state` with capacity for the frame that was interrupted.

    The copy's LM cache is empty.
    """
    status = state.status[0]
    active = state.hypotheses[: status["active_count"]]
    lattice = RawLattice(
        nodes=state.lattice.nodes[: status["node_count"]],
        arcs=state.lattice.arcs[: status["arc_count"]],
        backpointers=state.lattice.backpointers[: status["backpointer_count"]],
    )

    max_arcs = _BASE_MAX_ARCS + _MAX_ARCS_PER_FRAME * status["frame"]
    kept_nodes, kept_arcs = _select_nodes_and_arcs(lattice, active, lattice_beam, max_arcs)
    word_ends = np.concatenate([lattice.arcs["backpointer"][kept_arcs], active["backpointer"]])
    is_backpointer_kept = np.zeros(len(lattice.backpointers), bool)
    _mark_backpointers(lattice.backpointers, word_ends, is_backpointer_kept)
    kept_backpointers = np.flatnonzero(is_backpointer_kept)

    next_power_of_two = 1 << int(status["required_capacity"]).bit_length()
    hypothesis_capacity = max(len(state.hypotheses), next_power_of_two)
    # Twice what is kept plus twice what one frame can add, so that the copying is amortised.
    kept_size = max(len(kept_nodes), len(kept_arcs), len(kept_backpointers))
    lattice_capacity = max(len(state.lattice.nodes), 2 * kept_size + 4 * hypothesis_capacity)
    resized = SearchState.allocate(
        label_count=len(state.candidates) - 1,
        has_external_lm=len(state.lm_cache) > 0,
        has_readings=len(state.readings) > 0,
        hypothesis_capacity=hypothesis_capacity,
        lattice_capacity=lattice_capacity,
        hypothesis_dtype=state.hypotheses.dtype,
    )

    resized.readings[:] = state.readings
    resized.status[:] = status
    resized.status["node_count"] = len(kept_nodes)
    resized.status["arc_count"] = len(kept_arcs)
    resized.status["backpointer_count"] = len(kept_backpointers)
    resized.status["lm_cache_count"] = 0
    resized.hypotheses[: len(active)] = active
    index_maps = _IndexMaps(
        nodes=_copy_elements(lattice.nodes, kept_nodes, resized.lattice.nodes),
        arcs=_copy_elements(lattice.arcs, kept_arcs, resized.lattice.arcs),
        backpointers=_copy_elements(
            lattice.backpointers, kept_backpointers, resized.lattice.backpointers
        ),
    )
    _remap_indices(resized, index_maps)
    return resized


def _select_nodes_and_arcs(
    lattice: RawLattice, active: Array, lattice_beam: float, max_arcs: int
) -> tuple[Array, Array]:
    """Return the indices of the nodes and arcs to keep, narrowing the beam to meet `max_arcs`."""
    while True:
        # By node: the log-score that the best path through it loses against the best path to the
        # same active node. It stays infinite for the nodes that are dropped.
        extra_costs = np.full(len(lattice.nodes), math.inf)
        _mark_active_nodes(lattice, active, extra_costs)
        arc_buffer = np.empty(len(lattice.arcs), np.int32)
        kept_start = select_arcs_within_beam(lattice, lattice_beam, extra_costs, arc_buffer)
        kept_arcs = arc_buffer[kept_start:]
        if len(kept_arcs) <= max_arcs or lattice_beam < _MIN_LATTICE_BEAM:
            return np.flatnonzero(extra_costs < math.inf), kept_arcs
        lattice_beam = min(lattice_beam, _MAX_BEAM_BEFORE_HALVING) / 2


def _copy_elements(source: Array, indices: Array, destination: Array) -> Array:
    """Copy `source[indices]` to the start of `destination`, and return the index map."""
    # With the default mode, NumPy would copy through a temporary buffer.
    source.take(indices, out=destination[: len(indices)], mode="clip")
    index_map = np.full(len(source) + 1, NONE, np.int32)
    index_map[indices] = np.arange(len(indices))
    return index_map


@kernel
def _mark_active_nodes(lattice: RawLattice, active: Array, extra_costs: Array) -> None:
    """Set `extra_costs` to 0 for the nodes of the hypotheses, and for all of their descendants."""
    for hypothesis in active:
        extra_costs[hypothesis.node] = 0.0
    for node in range(len(extra_costs)):
        arc_index = lattice.nodes[node].first_outgoing_arc if extra_costs[node] == 0 else NONE
        while arc_index != NONE:
            arc = lattice.arcs[arc_index]
            if arc.target != NONE:
                extra_costs[arc.target] = 0.0
            arc_index = arc.next_arc


@kernel
def _mark_backpointers(backpointers: Array, word_ends: Array, is_kept: Array) -> None:
    """Set `is_kept` for every backpointer on the chains that start at the indices `word_ends`."""
    for index in word_ends:
        while index != NONE and not is_kept[index]:
            is_kept[index] = True
            index = backpointers[index].previous


@kernel
def _remap_indices(state: SearchState, index_maps: _IndexMaps) -> None:
    """Update every stored index after compaction, and rebuild the lists of outgoing arcs."""
    status = state.status[0]
    lattice = state.lattice
    for node in lattice.nodes[: status.node_count]:
        node.best_incoming_arc = index_maps.arcs[node.best_incoming_arc]
        node.first_outgoing_arc = NONE
    for arc_index, arc in enumerate(lattice.arcs[: status.arc_count]):
        arc.source = index_maps.nodes[arc.source]
        arc.target = index_maps.nodes[arc.target]
        arc.backpointer = index_maps.backpointers[arc.backpointer]
        source = lattice.nodes[arc.source]
        arc.next_arc = source.first_outgoing_arc
        source.first_outgoing_arc = arc_index
    for backpointer in lattice.backpointers[: status.backpointer_count]:
        backpointer.previous = index_maps.backpointers[backpointer.previous]
    for hypothesis in state.hypotheses[: status.active_count]:
        hypothesis.node = index_maps.nodes[hypothesis.node]
        hypothesis.word_end_arc = index_maps.arcs[hypothesis.word_end_arc]
        hypothesis.backpointer = index_maps.backpointers[hypothesis.backpointer]
