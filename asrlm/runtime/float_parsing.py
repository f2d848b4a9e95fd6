"""Parsing of decimal floating-point numbers inside Numba kernels, which cannot call `float`."""

import math

import numpy as np

from asrlm.runtime.jit import inline
from asrlm.utils.arrays import Array

LOWER_CASE_BIT = 0x20  # Setting it converts an ASCII letter to lower case.

_PLUS, _MINUS, _POINT, _ZERO, _LETTER_E = b"+-.0e"
_MAX_MANTISSA = 10**17  # Further digits are ignored, so that the mantissa fits in int64.
_MAX_WRITTEN_EXPONENT = 2**31  # Larger exponents saturate, so that they do not overflow.
_MAX_POWER = 308  # That of the largest power of ten in float64.
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_POWER + 1)


@inline
def parse_float(text: Array, offset: int) -> tuple[float, int]:
    """Return the decimal number at `offset`, or NaN if it is malformed, and the offset reached.

    `text` is a uint8 array that ends in a byte that no number contains, such as a newline: there
    is no bounds check. The syntax is that of `float`, without inf, nan and underscores. The caller
    must check the byte that follows the number.

    The number is an integer mantissa times a power of ten. The result equals that of `float` if
    both are exact in float64: for up to 15 digits and a power between -22 and 22. Otherwise it
    can differ by a few units in the last place. Powers are clamped to the range -308 to 308.
    """
    offset = max(offset, 0)  # The compiler can then omit the handling of negative indices.
    sign, offset = _parse_sign(text, offset)
    mantissa = 0
    exponent = 0
    integer_start = offset
    while _is_digit(text[offset]):
        if mantissa < _MAX_MANTISSA:
            mantissa = 10 * mantissa + text[offset] - _ZERO
        else:
            exponent += 1
        offset += 1
    is_valid = offset > integer_start

    if text[offset] == _POINT:
        offset += 1
        is_valid |= _is_digit(text[offset])
        while _is_digit(text[offset]):
            if mantissa < _MAX_MANTISSA:
                mantissa = 10 * mantissa + text[offset] - _ZERO
                exponent -= 1
            offset += 1

    if text[offset] | LOWER_CASE_BIT == _LETTER_E:
        exponent_sign, offset = _parse_sign(text, offset + 1)
        is_valid &= _is_digit(text[offset])
        written_exponent, offset = parse_digits(text, offset, _MAX_WRITTEN_EXPONENT)
        exponent += exponent_sign * written_exponent

    # Negative powers of ten are not exact in float64, so this divides by a positive one.
    scale = _POWERS_OF_TEN[min(abs(exponent), _MAX_POWER)]
    magnitude = mantissa * scale if exponent > 0 else mantissa / scale
    return (sign * magnitude if is_valid else math.nan), offset


@inline
def parse_digits(text: Array, offset: int, max_value: int) -> tuple[int, int]:
    """Return the unsigned integer at `offset`, clamped to `max_value`, and the offset after it.

    The integer is 0 if there are no digits.
    """
    value = 0
    while _is_digit(text[offset]):
        value = min(10 * value + text[offset] - _ZERO, max_value)
        offset += 1
    return value, offset


@inline
def _parse_sign(text: Array, offset: int) -> tuple[int, int]:
    """Return -1 or 1, and the offset after the optional sign."""
    sign = -1 if text[offset] == _MINUS else 1
    has_sign = text[offset] == _MINUS or text[offset] == _PLUS
    return sign, offset + has_sign


@inline
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9
