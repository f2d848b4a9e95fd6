"""The decorators that compile kernels with Numba, and the LLVM intrinsics that kernels call.

Kernels never allocate: their callers pass in every array. They can therefore be compiled without
the Numba runtime (NRT), whose reference counting costs more than the computation itself when named
tuples of arrays are passed between functions.

This module isolates the following private Numba APIs. tests/runtime/test_jit.py checks each:

- the `_nrt=False` option, which disables the runtime;
- the `no_cpython_wrapper` and `no_cfunc_wrapper` options, which skip unused entry points;
- the `Dispatcher._cache` attribute, which holds the disk cache of kernel_cache.py;
- the entry point that `Dispatcher.compile` returns, which is called without type dispatch;
- `numba.core.cgutils` and `context.make_array`, in the intrinsics.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import FunctionType
from typing import TYPE_CHECKING, TypeVar, cast

from llvmlite import ir
from numba import njit, typeof, types
from numba.core import cgutils, event
from numba.extending import intrinsic

from asrlm.runtime.kernel_cache import KernelCache

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.dispatcher import Dispatcher
    from numba.core.typing import Context, Signature

log = logging.getLogger(__name__)

_Function = TypeVar("_Function", bound=Callable[..., object])
# What an intrinsic returns: its signature, and a function that emits its LLVM instructions.
_IntrinsicDefinition = tuple["Signature", Callable[..., object]]

# NumPy's error model omits the check for division by zero.
_COMMON_OPTIONS = {"error_model": "numpy", "_nrt": False}

# Arguments of llvm.prefetch.
_PREFETCH_FOR_READ = 0
_PREFETCH_MAX_LOCALITY = 3
_PREFETCH_DATA_CACHE = 1


def kernel(function: _Function, *, nogil: bool = True) -> _Function:
    """Compile, on first call, a function that Python calls. Its machine code is cached on disk."""
    dispatcher = njit(nogil=nogil, **_COMMON_OPTIONS)(function)
    source_function = cast(FunctionType, function)
    # The cache's key is source code, which a function may lack and which omits a closure's values.
    if source_function.__closure__ is None:
        with suppress(OSError):
            dispatcher._cache = KernelCache(source_function)
    return cast(_Function, dispatcher)


def cache_signature(function: _Function) -> _Function:
    """Wrap a kernel so that its argument types are inferred on the first call only.

    Inferring the types of nested tuples takes longer than decoding a short utterance does. Later
    calls are not checked, so they must pass exactly the same types and array layouts.
    """
    dispatcher = cast("Dispatcher", function)
    entry_point = None

    def call_kernel(*arguments: object) -> object:
        nonlocal entry_point
        if entry_point is None:
            entry_point = dispatcher.compile(tuple(map(typeof, arguments)))
        return entry_point(*arguments)

    return cast(_Function, call_kernel)


def kernel_with_gil(function: _Function) -> _Function:
    """Compile a kernel that holds the GIL, and apply `cache_signature` to it.

    This is for kernels that finish in less time than reacquiring the GIL would take.
    """
    return cache_signature(kernel(function, nogil=False))


def inline(function: _Function) -> _Function:
    """Compile a function that is inlined into the kernels that call it. Python cannot call it."""
    decorator = njit(
        nogil=True,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        **_COMMON_OPTIONS,
    )
    return cast(_Function, decorator(function))


class _CompilationListener(event.Listener):
    """Logs a notice when the first kernel compiles, to explain the delay after an installation."""

    has_logged_notice = False

    def on_start(self, compile_event: event.Event) -> None:
        """Log the notice once, ignoring the functions that other libraries compile."""
        module_name = compile_event.data["dispatcher"].__module__
        if not self.has_logged_notice and module_name.startswith("asrlm."):
            self.has_logged_notice = True
            log.info("Compiling for this processor, once...")

    def on_end(self, compile_event: event.Event) -> None:
        """Do nothing. The base class requires this method."""


event.register("numba:compile", _CompilationListener())


# Numba calls an intrinsic at compile time, with a typing context and the types of the arguments.
# Each docstring describes the call as a kernel sees it: without the context, and with values.


@intrinsic
def count_set_bits(_context: "Context", value: types.Type) -> _IntrinsicDefinition:
    """Return the number of set bits in the int64 `value` (population count)."""
    return types.int64(types.int64), _emit_count_bits


def _emit_count_bits(
    _context: "BaseContext", builder: ir.IRBuilder, _: "Signature", arguments: Sequence[ir.Value]
) -> ir.Value:
    return builder.ctpop(arguments[0])


@intrinsic
def count_trailing_zeros(_context: "Context", value: types.Type) -> _IntrinsicDefinition:
    """Return the index of the lowest set bit in the int64 `value`, or 64 if it is 0."""
    return types.int64(types.int64), _emit_count_trailing_zeros


def _emit_count_trailing_zeros(
    _context: "BaseContext", builder: ir.IRBuilder, _: "Signature", arguments: Sequence[ir.Value]
) -> ir.Value:
    is_zero_undefined = cgutils.false_bit
    return builder.cttz(arguments[0], is_zero_undefined)


@intrinsic
def multiply_add(
    _context: "Context", value: types.Type, multiplier: types.Type, addend: types.Type
) -> _IntrinsicDefinition:
    """Return `value * multiplier + addend` modulo 2**64, as an int64.

    Hashing needs this because the compiler assumes that a plain `*` or `+` never overflows.
    """
    return types.int64(types.int64, types.int64, types.int64), _emit_multiply_add


def _emit_multiply_add(
    _context: "BaseContext", builder: ir.IRBuilder, _: "Signature", arguments: Sequence[ir.Value]
) -> ir.Value:
    value, multiplier, addend = arguments
    return builder.add(builder.mul(value, multiplier), addend)


@intrinsic
def load_int64(_context: "Context", array: types.Type, index: types.Type) -> _IntrinsicDefinition:
    """Return the 8 bytes that start at `array[index]` as a little-endian int64.

    The address need not be aligned. There is no bounds check.
    """
    return types.int64(array, types.int64), _emit_load_int64


def _emit_load_int64(
    context: "BaseContext",
    builder: ir.IRBuilder,
    signature: "Signature",
    arguments: Sequence[ir.Value],
) -> ir.Value:
    address = _emit_element_address(context, builder, signature, arguments)
    return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)


@intrinsic
def prefetch(_context: "Context", array: types.Type, index: types.Type) -> _IntrinsicDefinition:
    """Start loading `array[index]` into the CPU cache. An index that is out of bounds is safe."""
    return types.void(array, types.int64), _emit_prefetch


def _emit_prefetch(
    context: "BaseContext",
    builder: ir.IRBuilder,
    signature: "Signature",
    arguments: Sequence[ir.Value],
) -> None:
    address = _emit_element_address(context, builder, signature, arguments)
    int32 = cgutils.int32_t
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    hints = [int32(_PREFETCH_FOR_READ), int32(_PREFETCH_MAX_LOCALITY), int32(_PREFETCH_DATA_CACHE)]
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *hints])


def _emit_element_address(
    context: "BaseContext",
    builder: ir.IRBuilder,
    signature: "Signature",
    arguments: Sequence[ir.Value],
) -> ir.Value:
    """Emit the address of `array[index]`, for an intrinsic with arguments (array, index)."""
    array, index = arguments
    array_type = signature.args[0]
    array_struct = context.make_array(array_type)(context, builder, array)
    return builder.gep(array_struct.data, [index])
