"""Traceback: from the raw lattice to the best path's text, or to the arcs of a pruned lattice.

Text is assembled as UTF-8 bytes with a space after each word. No token's text contains a space.
A word is stored as a chain of backpointers, one for each token, from its last token to its first.
Under written forms, asrlm/decoding/written_forms.py assembles the words from these chains.
"""

import math

import numpy as np

from asrlm.decoding.search.context import CONTEXT_ROOT, TokenTable
from asrlm.decoding.search.state import (
    NONE,
    START_NODE,
    RawLattice,
    get_first_slot,
    get_next_slot,
    get_previous_in_word,
)
from asrlm.lattice.arcs import Arcs
from asrlm.lattice.paths import EPSILON
from asrlm.runtime.hashing import compute_table_size
from asrlm.runtime.jit import inline, kernel, kernel_with_gil
from asrlm.utils.arrays import Array

# The score columns of `extract_arcs`, as unweighted natural logs. `spelling` is the score of an OOV
# word's letters, `internal_lm` that of any word's letters, and `bias` that of the hotwords.
SCORE_NAMES = ("acoustic", "ngram", "spelling", "internal_lm", "bias")

_SPACE = ord(" ")
_MICROSECONDS_PER_SECOND = 1e6


def trace_best_text(lattice: RawLattice, token_table: TokenTable, node: int, size: int) -> str:
    """Return the last words on the best path to `node`, separated by spaces.

    `size` is their size in bytes: the `text_size` of `node`, minus that of the node they follow.
    """
    buffer = np.empty(size, np.uint8)
    _write_best_path(lattice, token_table, node, buffer)
    return str(buffer.data[:-1], "utf-8", "replace")


@kernel_with_gil
def _write_best_path(
    lattice: RawLattice, token_table: TokenTable, node: int, buffer: Array
) -> None:
    """Fill `buffer` from its end with the words on the best incoming arcs, back from `node`."""
    offset = len(buffer)
    while offset > 0:
        arc = lattice.arcs[lattice.nodes[node].best_incoming_arc]
        if arc.backpointer != NONE:
            offset -= lattice.backpointers[arc.backpointer].word_size + 1
            _write_word(lattice.backpointers, token_table, arc.backpointer, buffer[offset:])
        node = arc.source


@inline
def _write_word(backpointers: Array, token_table: TokenTable, index: int, buffer: Array) -> None:
    """Write the word that ends at backpointer `index`, and a space, to the start of `buffer`."""
    buffer[backpointers[index].word_size] = _SPACE
    while index != NONE:
        token = token_table.tokens[backpointers[index].token]
        shift = backpointers[index].word_size - token.text_end  # From `text` to `buffer` offsets.
        for offset in range(token.text_start, token.text_end):
            buffer[shift + offset] = token_table.text[offset]
        index = get_previous_in_word(backpointers, index)


def trace_best_arcs(lattice: RawLattice, node: int, size: int) -> Array:
    """Return the indices of the arcs whose words `trace_best_text` returns, in order."""
    arc_buffer = np.empty(size, np.int32)
    return arc_buffer[_write_best_arcs(lattice, node, arc_buffer) :]


@kernel_with_gil
def _write_best_arcs(lattice: RawLattice, node: int, arc_buffer: Array) -> int:
    """Write the arcs to the end of `arc_buffer`, whose length is `size`. Return their offset."""
    offset = len(arc_buffer)
    start_size = lattice.nodes[node].text_size - len(arc_buffer)
    while lattice.nodes[node].text_size > start_size:
        offset -= 1
        arc_buffer[offset] = lattice.nodes[node].best_incoming_arc
        node = _get_predecessor(lattice, node)
    return offset


@inline
def find_previous_word_end(backpointers: Array, index: int) -> int:
    """Return the backpointer before the word that ends at backpointer `index`, or NONE."""
    while index != NONE and not backpointers[index].starts_word:
        index = backpointers[index].previous
    return NONE if index == NONE else backpointers[index].previous


def find_previous_word_ends(backpointers: Array, word_ends: Array) -> Array:
    """Return `find_previous_word_end` of each index in `word_ends` (contiguous int32)."""
    previous_ends = word_ends.copy()
    _move_to_previous_word_ends(backpointers, previous_ends)
    return previous_ends


@kernel_with_gil
def _move_to_previous_word_ends(backpointers: Array, word_ends: Array) -> None:
    for row in range(len(word_ends)):
        word_ends[row] = find_previous_word_end(backpointers, word_ends[row])


def trace_words(lattice: RawLattice, token_table: TokenTable, word_ends: Array) -> list[str]:
    """Return the word that ends at each backpointer index in `word_ends` (contiguous int32)."""
    buffer = np.empty(_compute_text_size(lattice.backpointers, word_ends), np.uint8)
    _write_words(lattice.backpointers, token_table, word_ends, buffer)
    return str(buffer.data, "utf-8", "replace").split(" ")[:-1]


@kernel_with_gil
def _compute_text_size(backpointers: Array, word_ends: Array) -> int:
    """Return the total size of the words, with a space after each."""
    size = len(word_ends)
    for index in word_ends:
        size += backpointers[index].word_size
    return size


@kernel_with_gil
def _write_words(
    backpointers: Array, token_table: TokenTable, word_ends: Array, buffer: Array
) -> None:
    """Write the words to `buffer` in order, with a space after each."""
    offset = 0
    for index in word_ends:
        _write_word(backpointers, token_table, index, buffer[offset:])
        offset += backpointers[index].word_size + 1


@kernel
def find_common_ancestor(lattice: RawLattice, hypotheses: Array, has_written_forms: bool) -> int:
    """Return the last node that is on the best path of every hypothesis and outside any hotword.

    No later frame can change the text up to that node. Inside a hotword it still could, because a
    complete match is replaced by the hotword's display form. Under written forms, the result is at
    least one word earlier, because a word's punctuation is read from the arc after it.
    """
    ancestor = hypotheses[0].node
    for hypothesis in hypotheses:
        node = hypothesis.node
        while node != ancestor:
            # Indices are in topological order, so the higher one cannot be the common ancestor.
            later_node = max(node, ancestor)
            ancestor = min(node, ancestor)
            node = _get_predecessor(lattice, later_node)
    if has_written_forms and ancestor != START_NODE:
        ancestor = _get_predecessor(lattice, ancestor)
    while lattice.nodes[ancestor].context_state != CONTEXT_ROOT:
        ancestor = _get_predecessor(lattice, ancestor)
    return ancestor


@inline
def _get_predecessor(lattice: RawLattice, node: int) -> int:
    """Return the node before `node` on its best path."""
    return lattice.arcs[lattice.nodes[node].best_incoming_arc].source


def extract_arcs(
    lattice: RawLattice, lattice_beam: float, frame_seconds: float
) -> tuple[Arcs, Array]:
    """Return the arcs of all paths within `lattice_beam` of the best, and their raw indices.

    `lattice.nodes` must end with the final node. The arcs are sorted by source, and have the score
    columns SCORE_NAMES. Their words are not set.
    """
    extra_costs = np.full(len(lattice.nodes), math.inf)
    extra_costs[-1] = 0.0
    arc_buffer = np.empty(len(lattice.arcs), np.int32)
    kept_start = select_arcs_within_beam(lattice, lattice_beam, extra_costs, arc_buffer)
    kept_arcs = arc_buffer[kept_start:]

    arc_count = len(kept_arcs)
    sources, targets, word_ids = np.empty((3, arc_count), np.int32)
    times = np.empty((arc_count, 2))
    scores = np.empty((arc_count, len(SCORE_NAMES)))
    arcs = Arcs(sources, targets, word_ids, times, scores)
    _write_arcs(lattice, kept_arcs, extra_costs, frame_seconds, arcs)
    return arcs, kept_arcs


def label_arcs(
    lattice: RawLattice, token_table: TokenTable, arcs: Arcs, raw_indices: Array
) -> list[str]:
    """Set `arcs.word` in the result of `extract_arcs`, and return the word list.

    Word 0 is EPSILON, the empty string. This is for labels without written forms.
    """
    word_ends = np.empty(len(raw_indices), np.int32)
    hash_table = np.full(compute_table_size(len(raw_indices)), NONE, np.int32)
    word_count = _assign_word_ids(lattice.arcs, raw_indices, hash_table, arcs.word, word_ends)
    return ["", *trace_words(lattice, token_table, word_ends[:word_count])]


@kernel_with_gil
def select_arcs_within_beam(
    lattice: RawLattice, lattice_beam: float, extra_costs: Array, arc_buffer: Array
) -> int:
    """Prune the lattice in one backward pass, as Kaldi's PruneForwardLinks does.

    A node's extra cost is how far the best path through it is below the best path overall. On
    entry `extra_costs` is 0 for the nodes in which paths end, which keep all of their arcs, and
    infinite for the others. On return it is finite exactly for the nodes that are kept. No forward
    pass is needed, because every node is reached at no extra cost by its best incoming arcs.

    The indices of the kept arcs are written to the end of `arc_buffer`, sorted by source. Return
    the offset at which they start.
    """
    offset = len(arc_buffer)
    for node in range(len(lattice.nodes) - 1, -1, -1):
        is_path_end = extra_costs[node] == 0
        arc_index = lattice.nodes[node].first_outgoing_arc
        while arc_index != NONE:
            arc = lattice.arcs[arc_index]
            extra_cost = extra_costs[arc.target] - arc.relative_score
            if is_path_end or (extra_cost <= lattice_beam and extra_cost < math.inf):
                extra_costs[node] = min(extra_costs[node], extra_cost)
                offset -= 1
                arc_buffer[offset] = arc_index
            arc_index = arc.next_arc
    return offset


@kernel_with_gil
def _write_arcs(
    lattice: RawLattice, kept_arcs: Array, extra_costs: Array, frame_seconds: float, output: Arcs
) -> None:
    """Write the nodes, times and scores of `kept_arcs` to `output`, renumbering the kept nodes.

    `extra_costs` is overwritten with the new node indices, which saves an allocation.
    """
    new_node_indices = extra_costs
    node_count = 0
    for node in range(len(extra_costs)):
        is_kept = extra_costs[node] < math.inf
        new_node_indices[node] = node_count
        node_count += is_kept
    for row, arc_index in enumerate(kept_arcs):
        arc = lattice.arcs[arc_index]
        source = lattice.nodes[arc.source]
        target = lattice.nodes[arc.target]
        output.source[row] = new_node_indices[arc.source]
        output.target[row] = new_node_indices[arc.target]
        output.times[row, 0] = _round_to_microseconds(target.start_frame * frame_seconds)
        output.times[row, 1] = _round_to_microseconds(target.end_frame * frame_seconds)
        # The search keeps only totals, so the acoustic score is what the others leave over.
        total_score = target.forward_score + arc.relative_score - source.forward_score
        output.scores[row, 0] = total_score - arc.non_acoustic_score
        output.scores[row, 1] = arc.ngram_score
        output.scores[row, 2] = arc.spelling_score
        output.scores[row, 3] = arc.internal_lm_score
        output.scores[row, 4] = arc.bias_score


@inline
def _round_to_microseconds(seconds: float) -> float:
    return round(seconds * _MICROSECONDS_PER_SECOND) / _MICROSECONDS_PER_SECOND


@kernel_with_gil
def _assign_word_ids(
    arcs: Array, kept_arcs: Array, hash_table: Array, word_ids: Array, word_ends: Array
) -> int:
    """Number the distinct words of `kept_arcs` from 1, and return how many there are.

    `word_ids[i]` receives the id for `kept_arcs[i]`, and `word_ends[id - 1]` the last backpointer
    of that word. `hash_table` is scratch, and must be all NONE.
    """
    word_count = 0
    for row, arc_index in enumerate(kept_arcs):
        arc = arcs[arc_index]
        slot = get_first_slot(hash_table, arc.word_hash, 0, 0)
        # A slot holds the first row with its word.
        while hash_table[slot] != NONE:
            if arcs[kept_arcs[hash_table[slot]]].word_hash == arc.word_hash:
                break
            slot = get_next_slot(hash_table, slot)
        if arc.backpointer == NONE:
            word_ids[row] = EPSILON
        elif hash_table[slot] != NONE:
            word_ids[row] = word_ids[hash_table[slot]]
        else:
            hash_table[slot] = row
            word_ends[word_count] = arc.backpointer
            word_count += 1
            word_ids[row] = word_count
    return word_count
