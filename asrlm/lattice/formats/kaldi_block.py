"""Conversion of a block of a Kaldi archive, text or binary, to the arc arrays of its lattices.

A block usually has many lattices. One Numba kernel parses, sorts and trims them all, because most
lattices are so small that a few NumPy calls for each would cost more than parsing them. The parser
of each form fills rows, one for each arc or final state, and passes them to `append_lattice`.
"""

from typing import NamedTuple

import numpy as np

from asrlm.lattice.topology import WORKSPACE_PER_NODE, sort_and_connect_into
from asrlm.runtime.hashing import compute_table_size, find_slot
from asrlm.runtime.jit import inline
from asrlm.utils.arrays import Array, Record

# Error codes in `LatticeExtent.arc_count`, in addition to the keys of TOPOLOGY_ERRORS.
EMPTY_LATTICE = -2
NO_FINAL_STATE = -3

FINAL = -1  # The target in the row of a final state.
# One arc or final state. Ranges are in the lattice's body: its bytes of text or its int32 fields.
ROW_DTYPE = np.dtype(
    [
        ("source", np.int32),
        ("target", np.int32),
        ("label", np.int64),  # The word id or, if negative, the hash of a word written as text.
        ("graph_cost", np.float64),
        ("acoustic_cost", np.float64),
        ("word_start", np.int64),  # The byte range of the WORD field.
        ("word_end", np.int64),
        ("ids_start", np.int64),  # The range of the transition ids.
        ("ids_end", np.int64),
        ("frame_count", np.int32),  # The number of transition ids.
        ("is_compact", np.int32),
    ]
)


class LatticeExtent(NamedTuple):
    """The location of one lattice in a `ParsedBlock`."""

    first_arc: int  # An index into the arc arrays.
    arc_count: int  # The number of arcs after trimming, or an error code, which is <= 0.
    first_label: int  # An index into `labels`.
    label_count: int


_EXTENT_DTYPE = np.dtype([(name, np.int64) for name in LatticeExtent._fields])


class ParsedBlock(NamedTuple):
    """The concatenated arcs and distinct labels of all lattices in a block."""

    extents: Array  # [lattices]: records with the fields of LatticeExtent.
    source: Array  # int32 [arcs]
    target: Array  # int32 [arcs]
    word: Array  # int32 [arcs]: 0 for epsilon, or 1 + an index into the lattice's labels.
    times: Array  # [arcs, 2]: start and end, in seconds.
    scores: Array  # [arcs, 2]: the negated acoustic and graph costs.
    alignment_rows: Array  # [arcs, 3]: `word`, and the transition ids' range in the body.
    labels: Array  # [labels]: a word id or, if negative, the hash of a word written as text.
    label_spans: Array  # [labels, 2]: the byte range of each label in the lattice's body.


class BlockScratch(NamedTuple):
    """Buffers that are reused for each lattice."""

    rows: Array  # ROW_DTYPE: the parser's output.
    source: Array  # Each row's states, renumbered.
    target: Array
    arc_map: Array  # The row of each arc that remains after trimming.
    workspace: Array  # For `sort_and_connect_into`, and then for each node's frame index.
    hash_table: Array


def allocate_block(capacity: int) -> tuple[ParsedBlock, BlockScratch]:
    """Return uninitialised arrays for a block with up to `capacity` lattices and rows."""
    source, target, word = np.empty((3, capacity), np.int32)
    times, scores = np.empty((2, capacity, 2))
    block = ParsedBlock(
        extents=np.empty(capacity, _EXTENT_DTYPE),
        source=source,
        target=target,
        word=word,
        times=times,
        scores=scores,
        alignment_rows=np.empty((capacity, 3), np.int64),
        labels=np.empty(capacity, np.int64),
        label_spans=np.empty((capacity, 2), np.int64),
    )
    # Each row has up to two states, and the hash table stores both keys and values.
    scratch = BlockScratch(
        rows=np.empty(capacity, ROW_DTYPE),
        source=np.empty(capacity, np.int64),
        target=np.empty(capacity, np.int64),
        arc_map=np.empty(capacity, np.int64),
        workspace=np.empty(2 * WORKSPACE_PER_NODE * (capacity + 1) + capacity, np.int64),
        hash_table=np.empty(2 * compute_table_size(2 * capacity), np.int64),
    )
    return block, scratch


def copy_used_part(block: ParsedBlock, lattice_count: int) -> ParsedBlock:
    """Return a copy of the first `lattice_count` lattices, so that `block` can be reused."""
    last = LatticeExtent._make(block.extents.item(lattice_count - 1))
    label_count = last.first_label + last.label_count
    arc_count = last.first_arc + max(last.arc_count, 0)
    sizes = {"extents": lattice_count, "labels": label_count, "label_spans": label_count}
    return ParsedBlock._make(
        column[: sizes.get(name, arc_count)].copy() for name, column in block._asdict().items()
    )


@inline
def append_lattice(
    index: int,
    row_count: int,
    start_row: int,
    frame_rate: float,
    scratch: BlockScratch,
    block: ParsedBlock,
) -> None:
    """Store the first `row_count` of `scratch.rows` as lattice `index` of `block`.

    The source of row `start_row` is the initial state. `frame_rate` is in frames per second.
    """
    extent = block.extents[index]
    extent.first_arc = extent.first_label = extent.label_count = 0
    extent.arc_count = EMPTY_LATTICE
    if index:
        previous = block.extents[index - 1]
        extent.first_arc = previous.first_arc + max(previous.arc_count, 0)
        extent.first_label = previous.first_label + previous.label_count
    if row_count:
        _build_arcs(extent, scratch.rows[:row_count], start_row, frame_rate, scratch, block)


@inline
def _build_arcs(
    extent: Record,
    rows: Array,
    start_row: int,
    frame_rate: float,
    scratch: BlockScratch,
    block: ParsedBlock,
) -> None:
    """Write the arcs of `rows` to `block`, and set the arc and label counts of `extent`."""
    source = scratch.source[: len(rows)]
    target = scratch.target[: len(rows)]
    end_node = _renumber_states(rows, scratch.hash_table, source, target)
    if not end_node:
        extent.arc_count = NO_FINAL_STATE
        return
    start_node = source[start_row]
    node_count = end_node + 1
    first_arc = extent.first_arc
    extent.arc_count = sort_and_connect_into(
        source,
        target,
        start_node,
        end_node,
        node_count,
        scratch.workspace,
        scratch.arc_map,
        block.source[first_arc:],
        block.target[first_arc:],
    )
    if extent.arc_count > 0:
        arc_map = scratch.arc_map[: extent.arc_count]
        extent.label_count = _fill_words(
            rows, arc_map, scratch.hash_table, block, first_arc, extent.first_label
        )
        node_frames = scratch.workspace[:node_count]
        _fill_times_and_scores(rows, arc_map, frame_rate, node_frames, block, first_arc)


@inline
def _clear_hash_table(memory: Array, max_entries: int) -> tuple[Array, Array]:
    """Return the zeroed keys and values of a hash table that will be at most half full."""
    size = 2
    while size < 2 * max_entries:
        size *= 2
    memory[: 2 * size] = 0
    return memory[:size], memory[size : 2 * size]


@inline
def _renumber_states(rows: Array, hash_table: Array, source: Array, target: Array) -> int:
    """Fill `source` and `target`, turning each final state into an arc to a new end node.

    Return the end node, which is the highest, or 0 if no state is final.
    """
    end_node = final_count = 0
    for arc, row in enumerate(rows):
        source[arc] = row.source
        target[arc] = row.target
        end_node = max(end_node, row.source + 1, row.target + 1)
        final_count += row.target == FINAL
    if end_node > 2 * len(rows):  # The state ids are too sparse to index arrays with.
        keys, dense_ids = _clear_hash_table(hash_table, 2 * len(rows))
        end_node = 0
        for states in (source, target):
            for arc, state in enumerate(states):
                key = state + 2  # Keys must be non-zero, and FINAL is -1.
                slot = find_slot(keys, key)
                if not keys[slot] and state != FINAL:
                    keys[slot] = key
                    dense_ids[slot] = end_node
                    end_node += 1
                states[arc] = dense_ids[slot]
    for arc, row in enumerate(rows):
        if row.target == FINAL:
            target[arc] = end_node
    return end_node if final_count else 0


@inline
def _fill_words(
    rows: Array,
    arc_map: Array,
    hash_table: Array,
    block: ParsedBlock,
    first_arc: int,
    first_label: int,
) -> int:
    """Write the arcs' words and alignment rows, and return the number of distinct labels.

    Labels are numbered from 1 in order of appearance. Epsilon finds an empty slot, so it gets 0.
    """
    keys, word_ids = _clear_hash_table(hash_table, len(arc_map))
    label_count = 0
    arc = first_arc
    for row_index in arc_map:
        row = rows[row_index]
        slot = find_slot(keys, row.label)
        if row.label and not keys[slot]:
            label_index = first_label + label_count
            label_count += 1
            keys[slot] = row.label
            word_ids[slot] = label_count
            block.labels[label_index] = row.label
            block.label_spans[label_index, 0] = row.word_start
            block.label_spans[label_index, 1] = row.word_end
        block.word[arc] = block.alignment_rows[arc, 0] = word_ids[slot]
        block.alignment_rows[arc, 1] = row.ids_start
        block.alignment_rows[arc, 2] = row.ids_end
        arc += 1
    return label_count


@inline
def _fill_times_and_scores(
    rows: Array,
    arc_map: Array,
    frame_rate: float,
    node_frames: Array,
    block: ParsedBlock,
    first_arc: int,
) -> None:
    """Write the arcs' times and scores. A node's time is the most frames on any path to it."""
    node_frames[:] = 0
    is_compact = True
    for arc in range(first_arc, first_arc + len(arc_map)):
        row = rows[arc_map[arc - first_arc]]
        start_frame = node_frames[block.source[arc]]
        end_frame = start_frame + row.frame_count
        block.times[arc, 0] = start_frame / frame_rate
        block.times[arc, 1] = end_frame / frame_rate
        node_frames[block.target[arc]] = max(node_frames[block.target[arc]], end_frame)
        # Subtraction from 0.0, unlike negation, does not produce -0.0.
        block.scores[arc, 0] = 0.0 - row.acoustic_cost
        block.scores[arc, 1] = 0.0 - row.graph_cost
        is_compact &= bool(row.is_compact)
    if not is_compact:
        _extend_word_times(frame_rate, node_frames, block, first_arc, first_arc + len(arc_map) - 1)


@inline
def _extend_word_times(
    frame_rate: float, node_frames: Array, block: ParsedBlock, first_arc: int, last_arc: int
) -> None:
    """Extend each arc over the unbranched chain of epsilon arcs that follows it.

    A non-compact arc has at most one frame, and the rest of a word's frames are on that chain. The
    pass runs backwards: an epsilon arc that is the only one to leave its source moves that node's
    time to its own end, and so has zero duration.
    """
    for arc in range(last_arc, first_arc - 1, -1):
        source = block.source[arc]
        end_frame = node_frames[block.target[arc]]
        has_previous_sibling = arc > first_arc and block.source[arc - 1] == source
        has_next_sibling = arc < last_arc and block.source[arc + 1] == source
        if not (block.word[arc] or has_previous_sibling or has_next_sibling):
            node_frames[source] = end_frame
            block.times[arc, 0] = end_frame / frame_rate
        block.times[arc, 1] = end_frame / frame_rate
