"""Kernels that parse the states of binary Kaldi lattices, which follow OpenFst's file header.

The data is a sequence of little-endian 4-byte fields. Costs are floats, and the rest are integers:

    state    WEIGHT ARC_COUNT ARC...        WEIGHT is the final weight. ARC_COUNT takes two fields.
    arc      INPUT OUTPUT WEIGHT TARGET

                 INPUT    OUTPUT    WEIGHT
    compact      WORD     WORD      GRAPH ACOUSTIC ID_COUNT ID...
    non-compact  ID       WORD      GRAPH ACOUSTIC

Each count is checked against the remaining fields before it is used, and none sizes an allocation.
Transition ids are not copied: a row has their range in the lattice's fields.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrlm.lattice.formats.kaldi_block import (
    FINAL,
    BlockScratch,
    ParsedBlock,
    allocate_block,
    append_lattice,
    copy_used_part,
)
from asrlm.lattice.lattice import MAX_MAGNITUDE
from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array, Record, make_record_dtype

FIELD_SIZE = 4  # Bytes.

NO_ERROR = 0
_OVERRUN = 1
_BAD_COST = 2
_BAD_LABEL = 3
_BAD_TARGET = 4
STATE_ERRORS = {
    _OVERRUN: "the lattice is truncated, or a length in it is corrupt",
    _BAD_COST: f"a cost is NaN, or its magnitude exceeds {MAX_MAGNITUDE:g}",
    _BAD_LABEL: "a word id or a transition id is corrupt",
    _BAD_TARGET: "an arc leads to a state that does not exist",
}

# Sizes in fields.
_COSTS_SIZE = 2
_LABELS_SIZE = 2
_ARC_COUNT_SIZE = 2
_MIN_ROW_SIZE = _COSTS_SIZE + _ARC_COUNT_SIZE  # That of a non-compact final state.

_NO_ROW = -1
# The input, progress and outcome of parsing one lattice.
_CURSOR_DTYPE = make_record_dtype(
    is_compact=np.int64,
    start_state=np.int64,
    state_count=np.int64,
    field_count=np.int64,
    offset=np.int64,  # The next field, or after an error the start of the bad arc or state.
    row_count=np.int64,
    error=np.int64,  # NO_ERROR or a key of STATE_ERRORS.
)


class BinaryStates(NamedTuple):
    """The unparsed states of one lattice, and the values of its header that describe them."""

    is_compact: bool
    start_state: int
    state_count: int
    field_count: int  # The whole fields in `data`, which can continue after the last state.
    offset: int  # Of the first state in `data`.
    data: bytes


class ParsedStates(NamedTuple):
    """The outcome of parsing one `BinaryStates`."""

    error: int  # NO_ERROR or a key of STATE_ERRORS.
    offset: int  # In `data`: the end of the last state, or the start of the bad arc or state.
    fields: Array  # int32: the block's alignment rows have the ranges of transition ids in this.


class BinaryBlockParser:
    """Parses blocks of lattices, reusing its buffers: allocating them costs more than parsing."""

    def __init__(self, frame_shift: float) -> None:
        self._frame_rate = 1 / frame_shift
        self._block, self._scratch = allocate_block(1)

    def parse(self, lattices: Sequence[BinaryStates]) -> tuple[list[ParsedStates], ParsedBlock]:
        """Return the outcome for each lattice, and the arcs of all."""
        fields = np.concatenate(
            [np.frombuffer(item.data, "<i4", item.field_count, item.offset) for item in lattices]
        )
        cursors = np.zeros(len(lattices), _CURSOR_DTYPE)
        for name in ("is_compact", "start_state", "state_count", "field_count"):
            cursors[name] = [getattr(lattice, name) for lattice in lattices]
        capacity = len(fields) // _MIN_ROW_SIZE + len(lattices)
        if capacity > len(self._scratch.rows):
            self._block, self._scratch = allocate_block(capacity)
        _parse_lattices(fields, self._frame_rate, cursors, self._scratch, self._block)

        errors = cursors["error"].tolist()
        offsets = FIELD_SIZE * cursors["offset"] + [lattice.offset for lattice in lattices]
        bounds = pairwise([0, *cursors["field_count"].cumsum().tolist()])
        lattice_fields = [fields[start:end] for start, end in bounds]
        outcomes = list(map(ParsedStates, errors, offsets.tolist(), lattice_fields))
        return outcomes, copy_used_part(self._block, len(lattices))


@kernel
def _parse_lattices(
    fields: Array,
    frame_rate: float,
    cursors: Array,
    scratch: BlockScratch,
    block: ParsedBlock,
) -> None:
    """Advance each of `cursors` over its lattice, and fill `block`."""
    field_offset = 0
    for index, cursor in enumerate(cursors):
        lattice_fields = fields[field_offset : field_offset + cursor.field_count]
        start_row = _parse_states(lattice_fields, cursor, scratch.rows)
        row_count = 0 if cursor.error or start_row == _NO_ROW else cursor.row_count
        append_lattice(index, row_count, start_row, frame_rate, scratch, block)
        field_offset += cursor.field_count


@inline
def _parse_states(fields: Array, cursor: Record, rows: Array) -> int:
    """Fill `rows`, and return a row that leaves the initial state, or _NO_ROW if there is none."""
    start_row = _NO_ROW
    for state in range(cursor.state_count):
        first_row = cursor.row_count
        cursor.error = _parse_state(fields, state, cursor, rows)
        if cursor.error:
            break
        if state == cursor.start_state and cursor.row_count > first_row:
            start_row = first_row
    return start_row


@inline
def _parse_state(fields: Array, state: int, cursor: Record, rows: Array) -> int:
    """Append the state's arcs and then its final weight, as in the text form. Return any error."""
    state_start = cursor.offset
    weight_end = _find_weight_end(fields, state_start, cursor)
    if weight_end + _ARC_COUNT_SIZE > len(fields):
        return _OVERRUN
    arc_count = fields[weight_end]
    if fields[weight_end + 1] or not 0 <= arc_count < len(fields):
        return _OVERRUN
    cursor.offset = weight_end + _ARC_COUNT_SIZE
    for _ in range(arc_count):
        error = _parse_arc(fields, state, cursor, rows[cursor.row_count])
        if error:
            return error

    row = rows[cursor.row_count]
    row.source = state
    row.target = FINAL
    row.label = 0
    row.is_compact = True
    row.ids_start = min(state_start + _COSTS_SIZE + 1, weight_end)
    row.ids_end = weight_end
    error = _append_row(fields, state_start, cursor, row)
    if error:
        cursor.offset = state_start
    return error


@inline
def _parse_arc(fields: Array, state: int, cursor: Record, row: Record) -> int:
    """Parse the arc at the cursor into `row`, and return any error."""
    arc_start = cursor.offset
    weight_start = arc_start + _LABELS_SIZE
    weight_end = _find_weight_end(fields, weight_start, cursor)
    if weight_end >= len(fields):
        return _OVERRUN
    input_label = fields[arc_start]
    row.source = state
    row.target = fields[weight_end]
    row.label = fields[arc_start + 1]
    row.is_compact = cursor.is_compact
    if row.label < 0 or (cursor.is_compact and input_label != row.label):
        return _BAD_LABEL
    if not 0 <= row.target < cursor.state_count:
        return _BAD_TARGET
    if cursor.is_compact:
        row.ids_start = weight_start + _COSTS_SIZE + 1
        row.ids_end = weight_end
    else:  # Transition id 0 is epsilon, and takes no frame.
        row.ids_start = arc_start
        row.ids_end = arc_start + (input_label != 0)
    error = _append_row(fields, weight_start, cursor, row)
    if not error:
        cursor.offset = weight_end + 1
    return error


@inline
def _find_weight_end(fields: Array, offset: int, cursor: Record) -> int:
    """Return the end of the weight at `offset`, which is >= len(fields) if it is out of bounds."""
    costs_end = offset + _COSTS_SIZE
    if not cursor.is_compact or costs_end >= len(fields):
        return costs_end
    id_count = fields[costs_end]
    return costs_end + 1 + id_count if id_count >= 0 else len(fields)


@inline
def _append_row(fields: Array, costs_offset: int, cursor: Record, row: Record) -> int:
    """Complete `row` with its costs, check its transition ids, and return any error.

    The row is dropped if a cost is infinite, as it is for a state that is not final.
    """
    row.graph_cost = np.int32(fields[costs_offset]).view(np.float32)
    row.acoustic_cost = np.int32(fields[costs_offset + 1]).view(np.float32)
    if row.graph_cost + row.acoustic_cost == math.inf:
        return NO_ERROR
    if not (abs(row.graph_cost) <= MAX_MAGNITUDE and abs(row.acoustic_cost) <= MAX_MAGNITUDE):
        return _BAD_COST
    combined_bits = 0
    for transition_id in fields[row.ids_start : row.ids_end]:
        combined_bits |= transition_id
    if combined_bits < 0:
        return _BAD_LABEL
    row.frame_count = row.ids_end - row.ids_start
    row.word_start = row.word_end = 0  # A word is never text.
    cursor.row_count += 1
    return NO_ERROR
