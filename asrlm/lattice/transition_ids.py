"""Conversion of Kaldi's transition ids from integers to the notation of its text archives."""

import numpy as np

from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array

_MAX_ID_LENGTH = len("2147483647_")
_ZERO, _UNDERSCORE = b"0_"


def format_transition_ids(ids: Array, ranges: Array) -> tuple[bytes, Array]:
    """Return a text with each range of `ids` written like `7_7_8`, and each one's range in it.

    `ids` is int32, and not negative within `ranges` [arcs, 2], which has starts and ends.
    """
    text_ranges = np.array(ranges, np.int64, order="C")
    text = np.empty(_MAX_ID_LENGTH * int(np.diff(text_ranges).sum()), np.uint8)
    length = _write_ranges(ids, text_ranges, text)
    return text[:length].tobytes(), text_ranges


@kernel
def _write_ranges(ids: Array, ranges: Array, text: Array) -> int:
    """Fill `text`, replace each of `ranges` by its range in `text`, and return its length."""
    offset = 0
    for arc in range(len(ranges)):
        start = offset
        for transition_id in ids[ranges[arc, 0] : ranges[arc, 1]]:
            offset = _write_id(transition_id, text, offset)
        ranges[arc, 0] = start
        ranges[arc, 1] = max(offset - 1, start)  # Without the last underscore.
    return offset


@inline
def _write_id(transition_id: int, text: Array, offset: int) -> int:
    """Write the id's digits and an underscore at `offset`, and return the offset after them."""
    end = offset + 1
    power = 10
    while transition_id >= power:
        power *= 10
        end += 1
    # Unsigned values need no code for negative quotients and indices.
    value = np.uint32(transition_id)
    for index in range(end - 1, offset - 1, -1):
        quotient = np.uint32(value // np.uint32(10))
        text[np.uint64(index)] = _ZERO + value - 10 * quotient
        value = quotient
    text[np.uint64(end)] = _UNDERSCORE
    return end + 1
