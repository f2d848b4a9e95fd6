"""Kernels that parse the lines of a Kaldi text archive.

A lattice is a line with its utterance id (the key), then arcs and final states, then a blank line:

                 arc                                              final state
    compact      SOURCE TARGET WORD [GRAPH,ACOUSTIC,ID_ID_...]    STATE [GRAPH,ACOUSTIC,ID_ID_...]
    non-compact  SOURCE TARGET ID WORD [GRAPH,ACOUSTIC]           STATE [GRAPH,ACOUSTIC]

GRAPH and ACOUSTIC are costs (negated logs), and each ID is the transition id of one frame.

`text` is a uint8 array that always ends in a newline, which stops every scan without a bounds
check. A function that parses at `offset` also returns the offset after what it consumed.
"""

import math
from typing import NamedTuple

import numpy as np

from asrlm.lattice.formats.kaldi_block import (
    FINAL,
    BlockScratch,
    ParsedBlock,
    allocate_block,
    append_lattice,
)
from asrlm.lattice.formats.symbols import MAX_SYMBOL_ID
from asrlm.lattice.lattice import MAX_MAGNITUDE
from asrlm.runtime.float_parsing import LOWER_CASE_BIT, parse_digits, parse_float
from asrlm.runtime.hashing import combine_hash
from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array, Record

NO_LINE = -1

# Kinds of line.
_BLANK = 0
_ARC = 1
_WEIGHTED_STATE = 2  # A final state with a weight.
_BARE_NUMBER = 3  # A final state without a weight, or a numeric key.
_BARE_WORD = 4  # A single field that is not a number.
_OTHER = 5  # A malformed line, or a key that contains spaces.

_NEWLINE, _SPACE, _TAB = b"\n \t"
_COMMA, _UNDERSCORE = b",_"
_SIGN_BIT = -1 << 63
_NOT_INTEGER = -1
_INFINITY = np.frombuffer(b"infinity", np.uint8)
_SHORT_INFINITY_LENGTH = len("inf")


class TextEntry(NamedTuple):
    """The location of one lattice in a block's text."""

    key_line: int  # The line of the utterance id, counted from 0 at the start of the block.
    key_start: int  # The byte offset of the utterance id.
    body_start: int  # The byte offset of the line after it.
    body_end: int  # The byte offset of the next lattice's key line, or of the end of the text.
    bad_line: int  # The first malformed line, counted from 0 at `body_start`, or NO_LINE.
    row_count: int  # The number of arcs and final states, before trimming.


_ENTRY_DTYPE = np.dtype([(name, np.int64) for name in TextEntry._fields])


def parse_text_block(
    text: bytes, frame_shift: float, is_last: bool
) -> tuple[list[TextEntry], ParsedBlock, int, int]:
    """Return the lattices' entries and arcs, and the number of bytes and lines that they occupy.

    `text` ends in a newline. Unless `is_last`, its last lattice may be incomplete and is not
    consumed. `frame_shift` is in seconds.
    """
    text_array = np.frombuffer(text, np.uint8)
    # There is at most one lattice and one row for each line.
    capacity = int(np.count_nonzero(text_array == _NEWLINE)) + 1
    block, scratch = allocate_block(capacity)
    entries = np.empty(capacity, _ENTRY_DTYPE)
    lattice_count, byte_count, line_count = _parse_lattices(
        text_array, 1 / frame_shift, is_last, entries, scratch, block
    )
    entry_list = list(map(TextEntry._make, entries[:lattice_count].tolist()))
    return entry_list, block._replace(extents=block.extents[:lattice_count]), byte_count, line_count


@kernel
def _parse_lattices(
    text: Array,
    frame_rate: float,
    is_last: bool,
    entries: Array,
    scratch: BlockScratch,
    block: ParsedBlock,
) -> tuple[int, int, int]:
    """Fill `entries` and `block`, and return the number of lattices, bytes and lines consumed."""
    lattice_count = offset = line_count = 0
    while True:
        entry = entries[lattice_count]
        entry.key_start, entry.body_start, blank_line_count = _find_key_line(text, offset)
        entry.row_count, body_length, body_line_count, entry.bad_line = _parse_lattice_body(
            text[entry.body_start :], scratch.rows
        )
        entry.key_line = line_count + blank_line_count
        entry.body_end = entry.body_start + body_length
        if entry.key_start == len(text) or (entry.body_end == len(text) and not is_last):
            return lattice_count, offset, line_count

        row_count = entry.row_count if entry.bad_line == NO_LINE else 0
        start_row = 0  # OpenFst's text format starts with the initial state.
        append_lattice(lattice_count, row_count, start_row, frame_rate, scratch, block)
        lattice_count += 1
        offset = entry.body_end
        line_count = entry.key_line + 1 + body_line_count


@inline
def _find_key_line(text: Array, offset: int) -> tuple[int, int, int]:
    """Return the start and end of the next non-blank line, and the number of lines skipped."""
    blank_line_count = 0
    while offset < len(text) and _is_whitespace(text[offset]):
        blank_line_count += text[offset] == _NEWLINE
        offset += 1
    end = offset
    while end < len(text) and text[end] != _NEWLINE:
        end += 1
    return offset, min(end + 1, len(text)), blank_line_count


@inline
def _parse_lattice_body(text: Array, rows: Array) -> tuple[int, int, int, int]:
    """Parse the lines after a key into `rows`, up to the next key or the end of `text`.

    Return the number of rows, of bytes and of lines consumed, and the index of the first malformed
    line or NO_LINE. Arcs and states with an infinite cost are dropped.
    """
    offset = row_count = line_count = 0
    bad_line = NO_LINE
    previous_kind = _OTHER
    has_final_state = False
    while offset < len(text):
        kind, next_offset = _parse_line(text, offset, rows[row_count])
        # After a single blank line, the lattice is empty.
        can_end = has_final_state or line_count == 1 or bad_line != NO_LINE
        if _is_key_line(text, next_offset, kind, previous_kind, can_end):
            break
        if kind in (_ARC, _WEIGHTED_STATE, _BARE_NUMBER):
            has_final_state |= kind != _ARC
            if math.isfinite(rows[row_count].graph_cost + rows[row_count].acoustic_cost):
                row_count += 1
        elif kind != _BLANK and bad_line == NO_LINE:
            bad_line = line_count
        offset = next_offset
        line_count += 1
        previous_kind = kind
    return row_count, offset, line_count, bad_line


@inline
def _is_key_line(
    text: Array, next_offset: int, kind: int, previous_kind: int, can_end: bool
) -> bool:
    """Return whether the line that ends at `next_offset` is the key of the next lattice.

    A key follows a blank line, but an edited file can have too few or too many of those.
    `can_end` is whether the current lattice could be complete before this line.
    """
    is_after_blank = previous_kind == _BLANK
    if next_offset == len(text):
        return is_after_blank and kind in (_BARE_WORD, _OTHER)
    if kind == _BARE_NUMBER:
        # Kaldi writes a space after a key and none after a state, and no blank line after a key.
        is_like_key = (
            text[next_offset - 2] == _SPACE or text[_skip_spaces(text, next_offset)] != _NEWLINE
        )
        return is_after_blank and can_end and is_like_key
    if kind == _BARE_WORD and previous_kind in (_WEIGHTED_STATE, _BARE_NUMBER):
        # The blank line is missing. It is a key if the next line starts with state 0.
        next_state, _ = _parse_integer(text, _skip_spaces(text, next_offset))
        return next_state == 0
    return is_after_blank and kind in (_BARE_WORD, _OTHER)


@inline
def _parse_line(text: Array, offset: int, row: Record) -> tuple[int, int]:
    """Parse one line into `row`. Return its kind and the offset of the next line."""
    offset = _skip_spaces(text, offset)
    kind = _BLANK
    if text[offset] != _NEWLINE:
        kind, offset = _parse_fields(text, offset, row)
        offset = _skip_spaces(text, offset)
    if text[offset] != _NEWLINE:
        kind = _OTHER
    while text[offset] != _NEWLINE:
        offset += 1
    return kind, offset + 1


@inline
def _parse_fields(text: Array, offset: int, row: Record) -> tuple[int, int]:
    """Parse the fields of a non-blank line into `row`, and return its kind."""
    row.target = FINAL
    row.label = row.frame_count = 0
    row.graph_cost = row.acoustic_cost = 0.0
    row.is_compact = True
    row.word_start = row.word_end = row.ids_start = row.ids_end = offset

    row.source, offset = _parse_integer_field(text, offset)
    if row.source < 0:
        return _BARE_WORD, offset
    second_field = _skip_spaces(text, offset)
    if text[second_field] == _NEWLINE:
        return _BARE_NUMBER, offset
    target, offset = _parse_integer_field(text, second_field)
    if target == _NOT_INTEGER:
        is_valid, offset = _parse_weight(text, second_field, row)
        return (_WEIGHTED_STATE if is_valid else _OTHER), offset
    row.target = target

    offset = _skip_spaces(text, offset)
    if text[offset] == _NEWLINE:
        return _OTHER, offset
    offset = _skip_spaces(text, _parse_word(text, offset, row))
    if text[offset] != _NEWLINE and not _has_comma(text, offset):
        # The fourth field is not a weight, so the third was a non-compact arc's transition id.
        if row.label < 0:
            return _OTHER, offset
        row.is_compact = False
        row.frame_count = row.label > 0  # Transition id 0 is epsilon, and takes no frame.
        row.ids_start = row.word_start
        row.ids_end = row.word_end if row.frame_count else row.word_start
        offset = _skip_spaces(text, _parse_word(text, offset, row))
    if text[offset] == _NEWLINE:
        return _ARC, offset
    is_valid, offset = _parse_weight(text, offset, row)
    return (_ARC if is_valid else _OTHER), offset


@inline
def _parse_word(text: Array, offset: int, row: Record) -> int:
    """Set the row's label and word range from the field at `offset`."""
    row.word_start = offset
    row.label, row.word_end = _parse_integer_field(text, offset)
    if row.label < 0:
        for index in range(offset, row.word_end):
            row.label = combine_hash(row.label, text[index]) | _SIGN_BIT
    return row.word_end


@inline
def _parse_weight(text: Array, offset: int, row: Record) -> tuple[bool, int]:
    """Parse `GRAPH,ACOUSTIC[,ID_ID_...]` into `row`, and return whether it is valid."""
    row.graph_cost, offset = _parse_cost(text, offset)
    if text[offset] != _COMMA:
        return False, offset
    row.acoustic_cost, offset = _parse_cost(text, offset + 1)
    is_valid = not math.isnan(row.graph_cost + row.acoustic_cost)
    if text[offset] == _COMMA and row.is_compact:
        offset += 1
        row.ids_start = offset
        while not _is_whitespace(text[offset]):
            if row.frame_count > 0 and text[offset] == _UNDERSCORE:
                offset += 1
            transition_id, offset = _parse_integer(text, offset)
            if transition_id < 0:
                return False, offset
            row.frame_count += 1
        row.ids_end = offset
    return is_valid, offset


@inline
def _parse_cost(text: Array, offset: int) -> tuple[float, int]:
    """Parse a cost: a number, or `inf` or `infinity` in any case for an impossible arc.

    The result is NaN if the text is not a number or its magnitude exceeds MAX_MAGNITUDE.
    """
    length = 0
    while length < len(_INFINITY) and text[offset + length] | LOWER_CASE_BIT == _INFINITY[length]:
        length += 1
    if length in (_SHORT_INFINITY_LENGTH, len(_INFINITY)):
        return math.inf, offset + length
    cost, offset = parse_float(text, offset)
    return (cost if abs(cost) <= MAX_MAGNITUDE else math.nan), offset


@inline
def _parse_integer(text: Array, offset: int) -> tuple[int, int]:
    """Parse digits. The result is _NOT_INTEGER if there are none or it exceeds MAX_SYMBOL_ID."""
    value, end = parse_digits(text, offset, MAX_SYMBOL_ID + 1)
    return (value if end > offset and value <= MAX_SYMBOL_ID else _NOT_INTEGER), end


@inline
def _parse_integer_field(text: Array, offset: int) -> tuple[int, int]:
    """Consume a whole field. The result is _NOT_INTEGER unless all of it is an integer."""
    value, offset = _parse_integer(text, offset)
    while not _is_whitespace(text[offset]):
        value = _NOT_INTEGER
        offset += 1
    return value, offset


@inline
def _has_comma(text: Array, offset: int) -> bool:
    """Return whether the field at `offset` contains a comma."""
    while not _is_whitespace(text[offset]) and text[offset] != _COMMA:
        offset += 1
    return text[offset] == _COMMA


@inline
def _skip_spaces(text: Array, offset: int) -> int:
    """Return the offset of the next byte that is not a space or a tab."""
    while text[offset] == _SPACE or text[offset] == _TAB:
        offset += 1
    return offset


@inline
def _is_whitespace(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _NEWLINE)
