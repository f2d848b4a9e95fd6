"""The expected edit distance between a lattice and a word sequence, with its alignment statistics.

This is the recursion of Xu, Povey, Mangu and Zhu, "Minimum Bayes Risk decoding and system
combination based on a recursion for edit distance" (2011). Its distance is an upper bound, since
paths that meet in a node share one alignment from there on.

The word sequence is an array of slots. Each holds a word id or epsilon; lattice words that the
sequence lacks align to the epsilon slots.
"""

from typing import NamedTuple

import numpy as np

from asrlm.lattice.paths import EPSILON, count_nodes
from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

MAX_CELLS = 50_000_000  # (Nodes + words) times slots; about 20 bytes each.

# The statistics of each slot and word: its posterior, and posterior-weighted sums of its times.
POSTERIOR, START_TIME, END_TIME = range(3)

# Slightly above 1, so that a word aligns to an epsilon slot, where its posterior is recorded,
# instead of being inserted between slots.
_INSERTION_COST = 1.00001


class LatticeSegment(NamedTuple):
    """The arcs between two nodes that lie on every path. Nodes and words are numbered from 0."""

    source: Array  # [arcs], sorted.
    target: Array  # [arcs]
    word: Array  # [arcs]: 0 is epsilon.
    times: Array  # [arcs, 2]: start and end, in seconds.
    forward_fraction: Array  # [arcs]: the arc's fraction of its target's forward probability.


def align_to_slots(segment: LatticeSegment, slots: Array) -> tuple[float, Array, Array]:
    """Return the expected number of errors of `slots`, the statistics, and each arc's slot.

    The statistics are [slots, words, 3], and the last axis is indexed by POSTERIOR, START_TIME and
    END_TIME. Epsilon has the posterior that the words leave in each slot, and no times. An arc's
    slot is the one that receives most of its posterior, or -1 if none receives any.
    """
    node_count = count_nodes(segment.source)
    word_count = int(segment.word.max()) + 1
    if (node_count + word_count) * len(slots) > MAX_CELLS:
        raise InputError(
            f"{node_count:,} nodes and {word_count:,} words times {len(slots):,} slots exceeds the "
            f"limit of {MAX_CELLS:,} for a confusion network; prune the lattice first"
        )
    distances, occupancies = np.zeros((2, node_count, len(slots) + 1))
    distances[0, 1:] = np.cumsum(slots != EPSILON)
    occupancies[-1, -1] = 1
    statistics = np.zeros((len(slots), word_count, 3))
    row = np.empty(len(slots) + 1)
    _compute_distances(segment, slots, distances, row)
    arc_slots = np.full(len(segment.word), -1)
    _accumulate_statistics(segment, slots, distances, occupancies, row, statistics, arc_slots)
    word_posterior_sums = statistics[:, :, POSTERIOR].sum(axis=1)
    statistics[:, EPSILON, POSTERIOR] = np.maximum(1 - word_posterior_sums, 0)
    return float(distances[-1, -1]), statistics, arc_slots


@inline
def _advance_row(source_row: Array, word: int, slots: Array, row: Array) -> None:
    """Fill `row` with the distance to each prefix of `slots` after an arc with `word`.

    `source_row` has those distances before the arc.
    """
    if word == EPSILON:
        for column in range(len(row)):
            row[column] = source_row[column]
        return
    row[0] = source_row[0] + _INSERTION_COST
    for column in range(1, len(row)):
        slot_word = slots[column - 1]
        substitution = source_row[column - 1] + (word != slot_word)
        insertion = source_row[column] + _INSERTION_COST
        deletion = row[column - 1] + (slot_word != EPSILON)
        row[column] = min(substitution, insertion, deletion)


@kernel
def _compute_distances(segment: LatticeSegment, slots: Array, distances: Array, row: Array) -> None:
    """Run the forward pass, filling all rows of `distances` after the first.

    `distances[n, k]` is the expected edit distance between the paths to node n and `slots[:k]`.
    `row` is scratch space.
    """
    for arc in range(len(segment.word)):
        _advance_row(distances[segment.source[arc]], segment.word[arc], slots, row)
        for column in range(len(row)):
            distances[segment.target[arc], column] += segment.forward_fraction[arc] * row[column]


@kernel
def _accumulate_statistics(
    segment: LatticeSegment,
    slots: Array,
    distances: Array,
    occupancies: Array,
    row: Array,
    statistics: Array,
    arc_slots: Array,
) -> None:
    """Run the backward pass, propagating probability along the edits that the forward pass chose.

    `occupancies[n, k]` is the probability that the alignment passes node n with k slots consumed.
    Probability that passes through a match or substitution is added to that slot's `statistics`.
    """
    for arc in range(len(segment.word) - 1, -1, -1):
        source = segment.source[arc]
        word = segment.word[arc]
        source_row = distances[source]
        _advance_row(source_row, word, slots, row)
        probability = max_probability = 0.0
        for column in range(len(row) - 1, -1, -1):
            probability += segment.forward_fraction[arc] * occupancies[segment.target[arc], column]
            if not probability:
                continue
            slot = column - 1
            if (
                word != EPSILON
                and column > 0
                and row[column] == source_row[slot] + (word != slots[slot])
            ):  # A match or substitution.
                statistics[slot, word, POSTERIOR] += probability
                statistics[slot, word, START_TIME] += probability * segment.times[arc, 0]
                statistics[slot, word, END_TIME] += probability * segment.times[arc, 1]
                occupancies[source, slot] += probability
                if probability > max_probability:
                    max_probability = probability
                    arc_slots[arc] = slot
                probability = 0.0
            elif word == EPSILON or row[column] == source_row[column] + _INSERTION_COST:
                occupancies[source, column] += probability
                probability = 0.0
            # Otherwise the slot was deleted, and the probability moves on to the previous column.
