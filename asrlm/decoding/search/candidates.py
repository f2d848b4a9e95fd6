"""Token pruning: the selection of the few labels in each frame that the search will try.

A row of emissions can have thousands of labels, of which one or two are usually within the token
beam. It is scanned twice with vectorised integer comparisons, for its maximum and for the labels
near that. Only those labels are converted to probabilities.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from asrlm.data.sparse_matrix import is_sparse, to_dense
from asrlm.decoding.search.float_bits import (
    LANE_COUNT,
    compare_lanes,
    decode_float,
    encode_lower_bound,
    to_sort_key,
)
from asrlm.runtime.jit import count_set_bits, inline, kernel
from asrlm.utils.arrays import Array, make_record_dtype
from asrlm.utils.errors import InputError

MAX_CANDIDATES = 24  # In one frame, however wide the token beam is.
INVALID_ROW = -1  # The result for a row that contains NaN or +inf, or only -inf.

CANDIDATE_DTYPE = make_record_dtype(
    # The label's probability, renormalised to sum to 1 over the frame's candidates, so that logits
    # work as well as log-probabilities. During selection it holds the value from the emissions.
    prob=np.float64,
    # A column of the emissions.
    label=np.int64,
)

_BLOCK_FRAMES = 4096  # Bounds the size of the copy when emissions need conversion.
_SPARSE_BLOCK_FRAMES = 32  # With 16,384 labels, a dense block is 1 MB and stays in the CPU cache.
_MIN_LOG_PROB_RATIO = -700.0  # Below this, exp() is about to underflow in float64.

# NumPy takes dtype instances faster than scalar types, and these are used for every utterance.
_FLOAT16 = np.dtype(np.float16)
_FLOAT32 = np.dtype(np.float32)
_INT16 = np.dtype(np.int16)
_INT32 = np.dtype(np.int32)
_NO_FLOAT16_ROWS = np.empty((0, 0), _INT16)
_NO_FLOAT32_ROWS = np.empty((0, 0), _INT32)


class EmissionBits(NamedTuple):
    """A C-contiguous block of emissions, [frames, labels], viewed as integers.

    One of the two arrays has no rows. That gives both precisions one Numba type, and so one kernel.
    """

    float16: Array  # int16
    float32: Array  # int32


def split_into_blocks(matrix: Array) -> Iterable[tuple[int, bool, EmissionBits]]:
    """Return (start frame, is last block, bits) for each block of a [frames, labels] matrix.

    There is at least one block. A matrix that needs conversion is copied one block at a time.
    """
    block_frames = _SPARSE_BLOCK_FRAMES if is_sparse(matrix) else _BLOCK_FRAMES
    if len(matrix) <= block_frames:
        return [(0, True, view_as_bits(to_dense(matrix)))]
    starts = range(0, len(matrix), block_frames)
    return (
        (start, start == starts[-1], view_as_bits(to_dense(matrix[start : start + block_frames])))
        for start in starts
    )


def view_as_bits(block: Array) -> EmissionBits:
    """Return the bits of a [frames, labels] matrix, which is copied if it needs conversion."""
    if block.itemsize == 2 and block.dtype.kind == "f":  # float16, in either byte order.
        return EmissionBits(np.ascontiguousarray(block, _FLOAT16).view(_INT16), _NO_FLOAT32_ROWS)
    return EmissionBits(_NO_FLOAT16_ROWS, np.ascontiguousarray(block, _FLOAT32).view(_INT32))


def make_invalid_frame_error(row: Array, frame: int) -> InputError:
    """Return the error for a row of emissions that was found to be an INVALID_ROW."""
    if np.isnan(row).any():
        cause = "NaN"
    elif row.max() > 0:
        cause = "+inf"
    else:
        cause = "only -inf"
    return InputError(f"frame {frame} of the emissions has {cause}")


def find_argmax_labels(matrix: Array, frame_offset: int = 0) -> Array:
    """Return the most likely label of each frame of a [frames, labels] matrix, as int32.

    Raise InputError for the first invalid dense frame, whose index is reported plus `frame_offset`.
    """
    if is_sparse(matrix):
        return matrix["best_label"]
    labels = np.empty(len(matrix), np.int32)
    candidates = np.empty(2, CANDIDATE_DTYPE)
    for start, _, emissions in split_into_blocks(matrix):
        _write_argmax_labels(emissions, candidates, labels[start:])
    invalid_frames = np.flatnonzero(labels == INVALID_ROW)
    if len(invalid_frames):
        frame = int(invalid_frames[0])
        raise make_invalid_frame_error(matrix[frame], frame_offset + frame)
    return labels


@kernel
def _write_argmax_labels(emissions: EmissionBits, candidates: Array, labels: Array) -> None:
    """Write each row's most likely label, or INVALID_ROW, to `labels`. `candidates` is scratch."""
    for row in range(count_rows(emissions)):
        count = select_candidates(emissions, row, 0.0, 1, candidates)
        labels[row] = candidates[0].label if count > 0 else INVALID_ROW


@inline
def count_rows(emissions: EmissionBits) -> int:
    """Return the number of frames in the block."""
    return len(emissions.float16) + len(emissions.float32)


@inline
def select_candidates(
    emissions: EmissionBits, row: int, token_beam: float, max_count: int, candidates: Array
) -> int:
    """Write the labels within `token_beam` of the row's best to `candidates`, most likely first.

    Return their number, from 1 to `max_count`, or INVALID_ROW. Ties are in label order.
    `candidates` must have at least `max_count` + 1 elements.
    """
    if len(emissions.float16):
        count = _gather_top_labels(emissions.float16[row], token_beam, max_count, candidates)
    else:
        count = _gather_top_labels(emissions.float32[row], token_beam, max_count, candidates)
    if count == INVALID_ROW:
        return count

    # A softmax over the candidates. It also applies the token beam exactly.
    best_score = candidates[0].prob
    candidates[0].prob = 1.0
    total_prob = 1.0
    for index in range(1, count):
        log_prob_ratio = candidates[index].prob - best_score
        if log_prob_ratio < max(-token_beam, _MIN_LOG_PROB_RATIO):
            count = index
            break
        candidates[index].prob = math.exp(log_prob_ratio)
        total_prob += candidates[index].prob
    if count > 1:
        for index in range(count):
            candidates[index].prob /= total_prob
    return count


@inline
def _gather_top_labels(
    row_bits: Array, token_beam: float, max_count: int, candidates: Array
) -> int:
    """Write the best labels and their unnormalised scores to `candidates`, in descending order.

    Return their number, or INVALID_ROW. The threshold is rounded to the precision of the row, so a
    label just outside `token_beam` may be included.
    """
    min_key, max_key = _find_key_range(row_bits)
    best_score = decode_float(to_sort_key(max_key))
    worst_score = decode_float(to_sort_key(min_key))
    # A NaN has the highest or the lowest key, depending on its sign bit.
    if not (math.isfinite(best_score) and worst_score <= best_score):
        return INVALID_ROW
    threshold_key = to_sort_key(encode_lower_bound(best_score - token_beam, max_key))
    count = 0
    for start in range(0, len(row_bits), LANE_COUNT):
        mask = _compare_with_threshold(row_bits, start, threshold_key)
        while mask:
            lowest_bit = mask & -mask
            label = start + count_set_bits(lowest_bit - 1)
            score = decode_float(row_bits[label])
            count = _insert_candidate(candidates, count, max_count, label, score)
            mask &= mask - 1  # Clear the lowest bit.
    return count


@inline
def _find_key_range(row_bits: Array) -> tuple[int, int]:
    """Return the row's lowest and highest sort key: integers that order as the floats do."""
    min_key = max_key = to_sort_key(row_bits[0])
    for label in range(len(row_bits)):
        key = to_sort_key(row_bits[label])
        min_key = min(min_key, key)
        max_key = max(max_key, key)
    return min_key, max_key


@inline
def _compare_with_threshold(row_bits: Array, start: int, threshold_key: int) -> int:
    """Return a mask whose bit i < LANE_COUNT is set if label `start` + i reaches the threshold."""
    if start + LANE_COUNT <= len(row_bits):
        return compare_lanes(row_bits, start, threshold_key)
    mask = 0
    for lane in range(len(row_bits) - start):
        mask |= (to_sort_key(row_bits[start + lane]) >= threshold_key) << lane
    return mask


@inline
def _insert_candidate(
    candidates: Array, count: int, max_count: int, label: int, score: float
) -> int:
    """Insert a label into the sorted `candidates[:count]`. Return the new, capped, count."""
    index = count
    while index > 0 and candidates[index - 1].prob < score:
        candidates[index] = candidates[index - 1]
        index -= 1
    candidates[index].prob = score
    candidates[index].label = label
    return min(count + 1, max_count)
