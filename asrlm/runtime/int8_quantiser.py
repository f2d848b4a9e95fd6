"""Dynamic int8 quantisation of the rows of a matrix, which needs no calibration.

Quantisation is symmetric, with one scale for each row. A few channels of a Transformer are outliers
that would leave the others very few significant bits, so both operands of a product are first
rotated by a Hadamard matrix H. That spreads each channel over 64 channels, and changes the product
only by a constant factor: (xH)(wH)^T = 64 xw^T. The loss of accuracy is then negligible.
"""

import numpy as np

from asrlm.runtime.jit import cache_signature, inline, kernel
from asrlm.utils.arrays import Array

HADAMARD_SIZE = 64
BLOCK_COLUMNS = 64  # The columns that int8_avx2.py sums in two 16-bit lanes.

_INT8_MAX = np.float32(127)
# Rounding 32 values adds at most sqrt(32) / 2 to their norm, which must stay within sqrt(2**15).
_MAX_GROUP_NORM = np.float32(178)
_MIN_SCALE = np.float32(1e-30)  # That of an all-zero row.
_FLOAT32_MAGNITUDE_MASK = 0x7FFFFFFF  # All bits except the sign.


def quantise_rows(
    matrix: Array, *, is_for_avx2: bool, row_multiple: int = 1
) -> tuple[Array, Array]:
    """Rotate float32 [rows, columns], and return int8 values and the float32 scale of each row.

    columns must be a multiple of 64. A row is scaled so that its largest magnitude is 127, or with
    `is_for_avx2`, to the limits of int8_avx2.py. The values are padded with rows of zeros to a
    multiple of `row_multiple`.
    """
    row_count, column_count = matrix.shape
    values = np.empty((row_count + -row_count % row_multiple, column_count), np.int8)
    values[row_count:] = 0
    scales = np.empty(row_count, np.float32)
    scratch = np.empty((2, column_count), np.float32)
    source = np.ascontiguousarray(matrix, np.float32)
    _rotate_and_quantise(source, is_for_avx2, scratch, values, scales)
    return values, scales


@inline
def dequantise_sum(total: int, row_scale: float, feature_scale: float, bias: float) -> np.float32:
    """Return the output for an integer sum of products."""
    return np.float32(np.float32(total) * (row_scale * feature_scale) + bias)


@inline
def _apply_hadamard_stage(source: Array, target: Array, stride: int) -> None:
    """Write to `target` the 4-point Hadamard transform of each four values `stride` apart."""
    # Indices are unsigned, because Numba's check for a negative index prevents vectorisation.
    offset_b = np.uint64(stride)
    offset_c = np.uint64(2 * stride)
    offset_d = np.uint64(3 * stride)
    for block_start in range(0, len(source), 4 * stride):
        for lane in range(stride):
            index = np.uint64(block_start + lane)
            a = source[index]
            b = source[index + offset_b]
            c = source[index + offset_c]
            d = source[index + offset_d]
            target[index] = (a + b) + (c + d)
            target[index + offset_b] = (a - b) + (c - d)
            target[index + offset_c] = (a + b) - (c + d)
            target[index + offset_d] = (a - b) - (c - d)


@inline
def _find_max_magnitude(row: Array) -> np.float32:
    """Return `max(abs(row))`. Comparing the bit patterns as integers lets the loop vectorise."""
    max_bits = np.int32(0)
    for index in range(len(row)):
        bits = np.float32(row[index]).view(np.int32)
        max_bits = max(max_bits, np.int32(bits & _FLOAT32_MAGNITUDE_MASK))
    return np.int32(max_bits).view(np.float32)


@inline
def _find_max_pair_magnitude(row: Array, scratch: Array) -> np.float32:
    """Return the maximum over i of `abs(row[2 * i]) + abs(row[2 * i + 1])`."""
    pair_count = len(row) // 2
    for pair in range(pair_count):
        scratch[pair] = abs(row[2 * pair]) + abs(row[2 * pair + 1])
    return _find_max_magnitude(scratch[:pair_count])


@inline
def _find_max_group_norm(row: Array, factor: np.float32, scratch: Array) -> np.float32:
    """Return the largest norm of the even or the odd pairs in a block of `row * factor`."""
    for pair in range(len(row) // 2):
        first, second = row[2 * pair] * factor, row[2 * pair + 1] * factor
        scratch[pair] = first * first + second * second
    max_energy = np.float32(0)
    for block in range(len(row) // BLOCK_COLUMNS):
        even_energy = odd_energy = np.float32(0)
        for offset in range(0, BLOCK_COLUMNS // 2, 2):
            pair = block * (BLOCK_COLUMNS // 2) + offset
            even_energy += scratch[np.uint64(pair)]
            odd_energy += scratch[np.uint64(pair + 1)]
        max_energy = max(max_energy, even_energy, odd_energy)
    return np.sqrt(max_energy)


@inline
def _compute_scale(row: Array, is_for_avx2: bool, scratch: Array) -> np.float32:
    """Return the smallest scale with which `row / scale` is within the limits."""
    if not is_for_avx2:
        return max(_find_max_magnitude(row) / _INT8_MAX, _MIN_SCALE)
    scale = max(_find_max_pair_magnitude(row, scratch) / _INT8_MAX, _MIN_SCALE)
    # Squaring scaled values can neither overflow nor underflow.
    group_norm = _find_max_group_norm(row, np.float32(1) / scale, scratch)
    return scale * max(group_norm / _MAX_GROUP_NORM, np.float32(1))


@cache_signature
@kernel
def _rotate_and_quantise(
    source: Array, is_for_avx2: bool, scratch: Array, values: Array, scales: Array
) -> None:
    """Fill `values` and `scales` as `quantise_rows` describes. `scratch` holds two rows."""
    column_count = source.shape[1]
    rotated = scratch[0]
    temporary = scratch[1]
    for row in range(len(source)):
        # Three radix-4 stages make a 64-point fast Walsh-Hadamard transform.
        _apply_hadamard_stage(source[row], rotated, column_count // 4)
        _apply_hadamard_stage(rotated, temporary, column_count // 16)
        _apply_hadamard_stage(temporary, rotated, column_count // 64)
        scales[row] = _compute_scale(rotated, is_for_avx2, temporary)
        inverse_scale = np.float32(1) / scales[row]
        row_values = values[row]
        for column in range(column_count):
            row_values[column] = np.int32(np.rint(rotated[column] * inverse_scale))
