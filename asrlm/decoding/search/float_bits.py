"""Operations on the bit patterns of floats, for use inside kernels.

The bits of an IEEE 754 float can be mapped to an integer *sort key* that orders as the float does.
Integer comparisons vectorise well, and they also serve float16, a type that Numba lacks. In this
module an int16 holds the bits of a float16, and an int32 those of a float32.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Signature

LANE_COUNT = 32  # The number of elements that `compare_lanes` compares at once.

_FLOAT16_SIGN_MASK = 0x8000
_FLOAT16_MAGNITUDE_MASK = 0x7FFF
_FLOAT16_EXPONENT_MASK = 0x7C00  # All of these bits are set in infinity and NaN.
_FLOAT16_MAX = 65504.0
_FLOAT32_MAGNITUDE_MASK = 0x7FFFFFFF
_FLOAT32_EXPONENT_MASK = 0x7F800000
_MANTISSA_SHIFT = 13  # float32 has 23 mantissa bits, and float16 has 10.
_EXPONENT_BIAS_FACTOR = np.float32(2.0**112)  # float32's exponent bias is 127, and float16's is 15.


def to_sort_key(bits: int) -> int:
    """Return an integer that orders as the float with these bits does.

    The function is its own inverse. NaNs order beyond the infinity of the same sign.
    """
    raise NotImplementedError("to_sort_key can be called only from a kernel")


def decode_float(bits: int) -> float:
    """Return the value of the float with these bits, as a float32."""
    raise NotImplementedError("decode_float can be called only from a kernel")


def encode_lower_bound(value: float, example_bits: int) -> int:
    """Return the bits of a threshold near `value`, in the float type of `example_bits`.

    Every float of that type that is >= `value` is also >= the threshold.
    """
    raise NotImplementedError("encode_lower_bound can be called only from a kernel")


# `strict=False` lets the annotations of an implementation differ from those of its selector.
@overload(to_sort_key, strict=False)
def _select_to_sort_key(bits: types.Integer) -> Callable[[int], np.integer]:
    # Inverting the magnitude of a negative float turns sign-magnitude order into two's complement.
    def convert_float16(bits: int) -> np.int16:
        return np.int16(bits ^ ((bits >> 15) & _FLOAT16_MAGNITUDE_MASK))

    def convert_float32(bits: int) -> np.int32:
        return np.int32(bits ^ ((bits >> 31) & _FLOAT32_MAGNITUDE_MASK))

    return convert_float16 if bits == types.int16 else convert_float32


@overload(decode_float, strict=False)
def _select_decode_float(bits: types.Integer) -> Callable[[int], np.float32]:
    def decode_float16(bits: int) -> np.float32:
        magnitude = bits & _FLOAT16_MAGNITUDE_MASK
        non_finite_exponent = _FLOAT32_EXPONENT_MASK if magnitude >= _FLOAT16_EXPONENT_MASK else 0
        float32_bits = np.int32(magnitude << _MANTISSA_SHIFT | non_finite_exponent)
        value = float32_bits.view(np.float32) * _EXPONENT_BIAS_FACTOR
        return -value if bits < 0 else value

    def decode_float32(bits: int) -> np.float32:
        return np.int32(bits).view(np.float32)

    return decode_float16 if bits == types.int16 else decode_float32


@overload(encode_lower_bound, strict=False)
def _select_encode_lower_bound(
    value: types.Float, example_bits: types.Integer
) -> Callable[[float, int], np.integer]:
    def encode_float16(value: float, example_bits: int) -> np.int16:
        rebiased = np.float32(min(abs(value), _FLOAT16_MAX) / _EXPONENT_BIAS_FACTOR)
        magnitude = rebiased.view(np.int32) >> _MANTISSA_SHIFT
        # The shift rounds towards zero, so a negative value needs the next larger magnitude.
        return np.int16((magnitude + 1) | _FLOAT16_SIGN_MASK if value <= 0 else magnitude)

    def encode_float32(value: float, example_bits: int) -> np.int32:
        return np.float32(value).view(np.int32)

    return encode_float16 if example_bits == types.int16 else encode_float32


@intrinsic
def compare_lanes(
    _typing_context: object, row: types.Array, _start: types.Integer, _min_key: types.Integer
) -> tuple["Signature", Callable[..., ir.Value]]:
    """Return a mask whose bit i is set if to_sort_key(row[start + i]) >= min_key.

    All LANE_COUNT elements from `start` must be inside the row. The vector instructions are written
    out because LLVM does not derive them from a loop.
    """

    def generate_code(
        context: "BaseContext",
        builder: ir.IRBuilder,
        _signature: "Signature",
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        array, start, min_key = arguments
        bit_width = row.dtype.bitwidth
        vector_type = ir.VectorType(ir.IntType(bit_width), LANE_COUNT)
        data = context.make_array(row)(context, builder, array).data
        address = builder.bitcast(builder.gep(data, [start]), vector_type.as_pointer())
        bits = builder.load(address, align=1)

        sign_masks = builder.ashr(bits, vector_type([bit_width - 1] * LANE_COUNT))
        magnitude_masks = builder.lshr(sign_masks, vector_type([1] * LANE_COUNT))
        keys = builder.xor(bits, magnitude_masks)

        # Broadcast `min_key`: put it in lane 0, then shuffle with indices that are all 0.
        min_keys = builder.insert_element(vector_type(None), min_key, ir.IntType(32)(0))
        zero_indices = ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
        min_keys = builder.shuffle_vector(min_keys, min_keys, zero_indices)

        mask = builder.bitcast(builder.icmp_signed(">=", keys, min_keys), ir.IntType(LANE_COUNT))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(row, types.int64, row.dtype), generate_code
