"""An exact int8 matrix product for AVX2, which accumulates in 16 bits.

AVX2 multiplies 32 unsigned bytes by 32 signed bytes and adds adjacent products (vpmaddubsw).
Libraries widen every result to 32 bits, which takes a second multiplication. Here, the results of
16 steps are first summed in 16-bit lanes, which nearly halves the multiplications. That is exact:

- A row consists of blocks of 64 columns. One lane sums columns 4i and 4i + 1 of a block, and
  another its columns 4i + 2 and 4i + 3. In both operands, each of these groups has a norm of at
  most 181, so by the Cauchy-Schwarz inequality the magnitude of a lane's sum is below 2**15.
- The weights are stored plus 128, as unsigned bytes. That adds 128 times the sum of a group's
  inputs to its lane, which therefore starts at minus that value. The additions wrap around, so only
  the final sum must be in range.
- The instruction saturates, so the magnitudes of two adjacent inputs sum to at most 128.

int8_quantiser.py enforces these limits. The weights are packed once, in panels of 16 output
features, in the order in which they are read.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from asrlm.runtime.int8_quantiser import BLOCK_COLUMNS, dequantise_sum
from asrlm.runtime.jit import cache_signature, inline, kernel, prefetch
from asrlm.utils.arrays import Array

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Context, Signature

PANEL_FEATURES = 16
TILE_ROWS = 6  # A tile's 12 accumulators and their operands fill the 16 vector registers.

_STEP_COLUMNS = 4  # A step multiplies this many columns of a tile's rows by a panel.
_STEP_BYTES = _STEP_COLUMNS * PANEL_FEATURES  # Of the panel. This is one cache line.
_BLOCK_STEPS = BLOCK_COLUMNS // _STEP_COLUMNS
_UNROLLED_STEPS = 4  # With more, LLVM spills registers.
_WEIGHT_OFFSET = 128
_SIGN_BITS = 0x80808080  # Flipping them adds 128 to each of four signed bytes.
_EVEN_BYTES = 0x00FF00FF

# The views of one 256-bit register.
_BYTES = ir.VectorType(ir.IntType(8), 32)
_LANES = ir.VectorType(ir.IntType(16), 16)
_SUMS = ir.VectorType(ir.IntType(32), 8)
_PANEL_REGISTERS = PANEL_FEATURES // _SUMS.count


def pack_weights(values: Array) -> Array:
    """Return int8 weights [features, columns] as uint8 [panels, 16 * columns], padded with 0."""
    padded = np.pad(values, ((0, -len(values) % PANEL_FEATURES), (0, 0)))
    steps = padded.view(np.uint32) ^ np.uint32(_SIGN_BITS)
    panels = steps.reshape(-1, PANEL_FEATURES, steps.shape[1]).swapaxes(1, 2)
    return np.ascontiguousarray(panels).reshape(len(panels), -1).view(np.uint8)


def compute_initial_lanes(values: Array) -> Array:
    """Return the lanes' first values, int16 [rows, blocks, 2], for int8 inputs [rows, columns]."""
    initial_lanes = np.empty((len(values), values.shape[1] // BLOCK_COLUMNS, 2), np.int16)
    _fill_initial_lanes(values.view(np.uint32).reshape(-1, _BLOCK_STEPS), initial_lanes.ravel())
    return initial_lanes


@cache_signature
@kernel
def _fill_initial_lanes(blocks: Array, initial_lanes: Array) -> None:
    """Sum both groups of each block at once, in the two halves of an integer."""
    for block in range(len(blocks)):
        group_sums = 0
        for step in range(_BLOCK_STEPS):
            # This adds 32 * 128 to each sum, which vanishes below modulo 2**16.
            unsigned = blocks[block, step] ^ _SIGN_BITS
            group_sums += (unsigned & _EVEN_BYTES) + (unsigned >> 8 & _EVEN_BYTES)
        initial_lanes[2 * block] = -_WEIGHT_OFFSET * group_sums
        initial_lanes[2 * block + 1] = -_WEIGHT_OFFSET * (group_sums >> 16)


@cache_signature
@kernel
def multiply_panels(
    values: Array,
    initial_lanes: Array,
    row_scales: Array,
    panels: Array,
    feature_scales: Array,
    bias: Array,
    outputs: Array,
    start_panel: int,
    stop_panel: int,
    sums: Array,
) -> None:
    """Write these panels' columns of the dequantised product to float32 `outputs`.

    `values` is int8 [rows, columns], where rows is a multiple of TILE_ROWS. `outputs` can have
    fewer rows. `sums` is an int32 buffer [TILE_ROWS, PANEL_FEATURES] of zeros.
    """
    panel_bytes = panels.shape[1]
    tile_count = len(values) // TILE_ROWS
    prefetches_per_block = (_BLOCK_STEPS + tile_count - 1) // max(tile_count, 1)
    for panel_index in range(start_panel, stop_panel):
        panel = panels[panel_index]
        first_feature = panel_index * PANEL_FEATURES
        # The next panel is fetched from memory at an even pace while this one is multiplied.
        prefetch_offset = panel_bytes
        for first_row in range(0, len(values), TILE_ROWS):
            for row in range(first_row, first_row + TILE_ROWS):
                prefetch(outputs, row * outputs.shape[1] + first_feature)
            for block in range(initial_lanes.shape[1]):
                if prefetch_offset < 2 * panel_bytes:
                    for _ in range(prefetches_per_block):
                        prefetch(panel, prefetch_offset)
                        prefetch_offset += _STEP_BYTES
                _accumulate_block(values, initial_lanes, panel, sums, first_row, block)
            for row in range(first_row, min(first_row + TILE_ROWS, len(outputs))):
                _flush_sums(
                    sums[row - first_row],
                    row_scales[row],
                    feature_scales[first_feature:],
                    bias[first_feature:],
                    outputs[row, first_feature:],
                )


@inline
def _flush_sums(
    sums: Array, row_scale: float, feature_scales: Array, bias: Array, outputs: Array
) -> None:
    """Write one row of a tile's sums to `outputs`, and reset them."""
    for index in range(len(sums)):
        outputs[index] = dequantise_sum(sums[index], row_scale, feature_scales[index], bias[index])
        sums[index] = 0


@intrinsic
def _accumulate_block(
    _context: "Context",
    values: types.Array,
    initial_lanes: types.Array,
    panel: types.Array,
    sums: types.Array,
    first_row: types.Type,
    block: types.Type,
) -> tuple["Signature", Callable[..., None]]:
    """Add to `sums` the product of a panel with TILE_ROWS rows, over one block of columns."""
    signature = types.void(values, initial_lanes, panel, sums, types.int64, types.int64)
    return signature, _emit_accumulate_block


def _emit_accumulate_block(
    context: "BaseContext",
    builder: ir.IRBuilder,
    signature: "Signature",
    arguments: Sequence[ir.Value],
) -> None:
    values, initial_lanes, panel, sums = (
        _ArrayPointers(builder, context.make_array(array_type)(context, builder, argument))
        for array_type, argument in zip(signature.args[:4], arguments, strict=False)
    )
    first_row, block = arguments[4:]
    int64 = block.type
    rows = [builder.add(first_row, int64(index)) for index in range(TILE_ROWS)]
    registers = range(_PANEL_REGISTERS)

    accumulators = []  # [TILE_ROWS][_PANEL_REGISTERS]
    for row in rows:
        lanes = _emit_broadcast(
            builder, initial_lanes.emit_pointer(cgutils.int32_t, block, row), _LANES
        )
        accumulators.append([cgutils.alloca_once_value(builder, lanes) for _ in registers])

    def emit_step(step: ir.Value) -> None:
        first_register = builder.mul(step, int64(_PANEL_REGISTERS))
        weights = [
            builder.load(
                panel.emit_pointer(_BYTES, builder.add(first_register, int64(index))), align=1
            )
            for index in registers
        ]
        for row, row_accumulators in zip(rows, accumulators, strict=True):
            inputs = _emit_broadcast(
                builder, values.emit_pointer(cgutils.int32_t, step, row), _BYTES
            )
            for weight, accumulator in zip(weights, row_accumulators, strict=True):
                products = _emit_instruction(builder, "pmadd.ub.sw", _LANES, weight, inputs)
                total = builder.add(builder.load(accumulator), products)
                builder.store(_emit_optimisation_barrier(builder, total), accumulator)

    first_step = builder.mul(block, int64(_BLOCK_STEPS))
    with cgutils.for_range(builder, int64(_BLOCK_STEPS // _UNROLLED_STEPS)) as loop:
        loop_step = builder.add(first_step, builder.mul(loop.index, int64(_UNROLLED_STEPS)))
        for index in range(_UNROLLED_STEPS):
            emit_step(builder.add(loop_step, int64(index)))

    ones = _LANES([1] * _LANES.count)
    for index, accumulator in enumerate(sum(accumulators, [])):  # noqa: RUF017
        widened = _emit_instruction(builder, "pmadd.wd", _SUMS, builder.load(accumulator), ones)
        pointer = sums.emit_pointer(_SUMS, int64(index))
        builder.store(builder.add(builder.load(pointer, align=1), widened), pointer, align=1)


class _ArrayPointers:
    """Emits typed pointers into a C-contiguous array."""

    def __init__(self, builder: ir.IRBuilder, array: cgutils.Structure) -> None:
        self._builder = builder
        self._data = builder.bitcast(array.data, cgutils.voidptr_t)
        self._row_bytes = builder.extract_value(array.strides, 0)

    def emit_pointer(
        self, item_type: ir.Type, index: ir.Value, row: ir.Value | None = None
    ) -> ir.Value:
        """Return the pointer to item `index` of the array or of its `row`, viewed as item_type."""
        builder, start = self._builder, self._data
        if row is not None:
            start = builder.gep(start, [builder.mul(row, self._row_bytes)])
        return builder.gep(builder.bitcast(start, item_type.as_pointer()), [index])


def _emit_broadcast(builder: ir.IRBuilder, pointer: ir.Value, vector_type: ir.Type) -> ir.Value:
    """Emit a register that is filled with copies of the four bytes at `pointer`."""
    zeros = _SUMS(None)
    vector = builder.insert_element(zeros, builder.load(pointer, align=1), cgutils.int32_t(0))
    return builder.bitcast(builder.shuffle_vector(vector, vector, zeros), vector_type)


def _emit_instruction(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, *operands: ir.Value
) -> ir.Value:
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.x86.avx2.{name}"
    )
    return builder.call(function, operands)


def _emit_optimisation_barrier(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Emit no instruction, but keep LLVM from reordering the additions, which spills registers."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=x,0", [value], True)
