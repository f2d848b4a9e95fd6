"""Writing ARPA files. A kernel formats blocks of n-grams on several threads.

In a `Store`, every n-gram is an arc that leaves the state of its context (its first n - 1 words).
Arcs are sorted by order, then context, then word id. `first_arc` holds CSR offsets: the successors
of state s, which are the arcs that leave it, are `range(first_arc[s], first_arc[s + 1])`. An n-gram
with successors or a backoff weight is also a state, and ROOT is the state of the empty context.
"""

import gzip
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrlm.lm.ngram.levels import ARPA_DECIMALS, find_state_arcs
from asrlm.lm.ngram.store import (
    LN10,
    MAX_ABS_LOG10,
    ROOT,
    Store,
    compute_order_bounds,
    get_arc_log_prob,
    get_arc_state,
    get_arc_word,
    get_backoff_weight,
)
from asrlm.runtime.jit import inline, kernel
from asrlm.runtime.parallel import map_in_threads
from asrlm.text.vocabulary import Vocabulary
from asrlm.utils.arrays import Array
from asrlm.utils.files import PathLike, write_atomically

_BLOCK_ROWS = 1 << 16
_MAX_NUMBER_BYTES = 24  # A bound on one number with its separators.
_TYPICAL_LINE_BYTES = 64  # Determines the buffer size; longer lines take more kernel calls.
# From this magnitude on, a value is written as exactly MAX_ABS_LOG10, which is 99. ARPA uses -99
# for a probability of zero, and a float32 natural logarithm only approximates it.
_MIN_SATURATED_LOG10 = 98.9999
_TAB, _NEWLINE, _SPACE, _MINUS, _POINT, _ZERO = b"\t\n -.0"


class _NgramTextIndex(NamedTuple):
    """The arrays that map a state to its words, and a word to its text.

    Attributes:
        text: uint8, the UTF-8 words of the vocabulary, separated by newlines.
        word_starts: [vocabulary_size + 1]. Word w is `text[word_starts[w]:word_starts[w + 1] - 1]`.
        state_arcs: int32 [state_count], the arc that is the same n-gram as the state: for the
            context "a b", the bigram "a b". It gives the context's last word.
        prefix_states: int32 [state_count], the state of the context without its last word.
    """

    text: Array
    word_starts: Array
    state_arcs: Array
    prefix_states: Array


def is_arpa_path(path: PathLike) -> bool:
    """Return whether `path` ends in .arpa or .arpa.gz, in any letter case."""
    return str(path).lower().endswith((".arpa", ".arpa.gz"))


def write_arpa(path: PathLike, vocabulary: Vocabulary, store: Store, order: int) -> None:
    """Write a model atomically as an ARPA file, compressed with gzip if `path` ends in .gz."""
    blocks = _iter_blocks(vocabulary, store, order)
    if str(path).lower().endswith(".gz"):
        # A concatenation of gzip members is a valid gzip file, so the blocks are independent.
        blocks = map_in_threads(partial(gzip.compress, compresslevel=3, mtime=0), blocks)
    with write_atomically(path) as file:
        file.writelines(blocks)


def _iter_blocks(vocabulary: Vocabulary, store: Store, order: int) -> Iterator[bytes]:
    """Yield the contents of the ARPA file, up to _BLOCK_ROWS n-grams at a time."""
    index = _build_text_index(vocabulary, store)
    max_word_bytes = int(np.diff(index.word_starts).max())  # With its separator.
    bounds = compute_order_bounds(store, order)
    header = "".join(f"ngram {n}={count}\n" for n, count in enumerate(np.diff(bounds), 1))
    yield f"\\data\\\n{header}".encode()
    for n, (start, end) in enumerate(pairwise(bounds), 1):
        yield f"\n\\{n}-grams:\n".encode()
        max_line_bytes = n * max_word_bytes + 2 * _MAX_NUMBER_BYTES
        format_block = partial(_format_block, store, index, n, max_line_bytes)
        yield from map_in_threads(format_block, pairwise([*range(start, end, _BLOCK_ROWS), end]))
    yield b"\n\\end\\\n"


def _build_text_index(vocabulary: Vocabulary, store: Store) -> _NgramTextIndex:
    text = vocabulary.to_array()
    word_starts = np.r_[0, np.flatnonzero(text == _NEWLINE) + 1, len(text) + 1]
    state_arcs = find_state_arcs(store)
    prefix_states = np.empty_like(state_arcs)
    for start in range(0, len(state_arcs), _BLOCK_ROWS):  # Limits the size of int64 temporaries.
        states = slice(start, start + _BLOCK_ROWS)
        prefix_states[states] = np.searchsorted(store.first_arc, state_arcs[states], "right") - 1
    return _NgramTextIndex(text, word_starts, state_arcs, prefix_states)


def _format_block(
    store: Store,
    index: _NgramTextIndex,
    order: int,
    max_line_bytes: int,
    arc_range: tuple[int, int],
) -> bytes:
    """Return the lines for a half-open range of arcs, which are all n-grams of this `order`."""
    arc, end_arc = arc_range
    words = np.empty(order, np.int32)
    chunks = []
    while arc < end_arc:
        buffer = np.empty(_TYPICAL_LINE_BYTES * (end_arc - arc) + 2 * max_line_bytes, np.uint8)
        max_offset = len(buffer) - max_line_bytes
        state = int(np.searchsorted(store.first_arc, np.int32(arc), "right")) - 1
        arc, size = _format_lines(store, index, state, arc, end_arc, words, buffer, max_offset)
        chunks.append(buffer[:size].data)
    return b"".join(chunks)


@kernel
def _format_lines(
    store: Store,
    index: _NgramTextIndex,
    state: int,
    arc: int,
    end_arc: int,
    words: Array,
    buffer: Array,
    max_offset: int,
) -> tuple[int, int]:
    """Write lines from `arc`, a successor of `state`, until `end_arc` or `max_offset` is reached.

    `words` is scratch space for one n-gram; `words[:-1]` always holds the context of
    `expanded_state`. Return the first arc that was not written, and the number of bytes.
    """
    offset = 0
    expanded_state = ROOT
    while arc < end_arc and offset < max_offset:
        while arc >= store.first_arc[state + 1]:
            state += 1
        if state != expanded_state:
            expanded_state = state
            prefix_state = state
            for column in range(len(words) - 2, -1, -1):
                words[column] = get_arc_word(store, index.state_arcs[prefix_state])
                prefix_state = index.prefix_states[prefix_state]
        words[-1] = get_arc_word(store, arc)
        offset = _write_log10(get_arc_log_prob(store, arc), buffer, offset)
        for column, word in enumerate(words):
            offset = _write_byte(_SPACE if column else _TAB, buffer, offset)
            for i in range(index.word_starts[word], index.word_starts[word + 1] - 1):
                offset = _write_byte(index.text[i], buffer, offset)
        arc_state = get_arc_state(store, arc)  # This n-gram as a context; ROOT if it is not one.
        if arc_state != ROOT and get_backoff_weight(store, arc_state) != 0:
            offset = _write_byte(_TAB, buffer, offset)
            offset = _write_log10(get_backoff_weight(store, arc_state), buffer, offset)
        offset = _write_byte(_NEWLINE, buffer, offset)
        arc += 1
    return arc, offset


@inline
def _write_byte(byte: int, buffer: Array, offset: int) -> int:
    buffer[offset] = byte
    return offset + 1


@inline
def _write_log10(natural_log: float, buffer: Array, offset: int) -> int:
    """Write the base-10 value with ARPA_DECIMALS decimals, and return the offset after it."""
    log10 = abs(natural_log) / LN10
    magnitude = log10 if log10 < _MIN_SATURATED_LOG10 else MAX_ABS_LOG10
    fixed_point = np.uint32(magnitude * 10**ARPA_DECIMALS + 0.5)
    if natural_log < 0:
        offset = _write_byte(_MINUS, buffer, offset)
    integer_digits = 2 if fixed_point >= 10 ** (ARPA_DECIMALS + 1) else 1
    point_offset = offset + integer_digits
    ten = np.uint32(10)  # Keeps the divisions unsigned.
    for i in range(ARPA_DECIMALS, 0, -1):
        buffer[point_offset + i] = _ZERO + fixed_point % ten
        fixed_point = fixed_point // ten
    buffer[offset] = _ZERO + fixed_point // ten  # Overwritten next if there is one integer digit.
    buffer[point_offset - 1] = _ZERO + fixed_point % ten
    buffer[point_offset] = _POINT
    return point_offset + ARPA_DECIMALS + 1
