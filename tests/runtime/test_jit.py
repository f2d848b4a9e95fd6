"""The kernel decorators, and the private Numba APIs that asrlm.runtime.jit uses.

A failure after upgrading Numba means that jit.py or the version bound in setup.cfg must change.
"""

import numba
import numpy as np

from asrlm.runtime import jit
from asrlm.runtime.jit import (
    count_set_bits,
    count_trailing_zeros,
    load_int64,
    multiply_add,
    prefetch,
)


def test_kernel_disables_numba_runtime():
    def get_length(array):
        return len(array)

    def has_reference_counting(dispatcher):
        dispatcher(np.zeros(1))
        (llvm_ir,) = dispatcher.inspect_llvm().values()
        return "NRT_" in llvm_ir

    options = jit.kernel(get_length).targetoptions
    assert has_reference_counting(numba.njit(get_length))
    assert not has_reference_counting(numba.jit(**options)(get_length)), "Numba ignores _nrt=False"


def test_inline_omits_python_and_c_wrappers():
    @jit.inline
    def double_value(value):
        return 2 * value

    double_value.compile("int64(int64)")
    (llvm_ir,) = double_value.inspect_llvm().values()
    definitions = [line for line in llvm_ir.splitlines() if line.startswith("define")]
    assert len(definitions) == 1, "Numba ignores no_cpython_wrapper or no_cfunc_wrapper"


def test_kernel_without_source_file_runs():
    function_without_source_file = eval("lambda value: value + 1")
    assert jit.kernel(function_without_source_file)(1) == 2


def test_closures_of_one_function_do_not_share_machine_code():
    def make_adder(addend):
        return jit.kernel(lambda value: value + addend)

    assert [make_adder(addend)(1) for addend in (1, 2)] == [2, 3]


def test_cache_signature_calls_compiled_entry_point():
    @jit.kernel
    def get_element(array, index):
        return array[index]

    call_kernel = jit.cache_signature(get_element)
    array = np.array([5, 7])
    actual = [call_kernel(array, 0), call_kernel(array, 1)]
    assert actual == [5, 7], "Dispatcher.compile no longer returns a callable entry point"
    assert len(get_element.signatures) == 1


def test_integer_intrinsics_match_python():
    @jit.kernel
    def apply_intrinsics(value):
        return count_set_bits(value), count_trailing_zeros(value), multiply_add(value, 4, 1)

    assert apply_intrinsics(0) == (0, 64, 1)
    assert apply_intrinsics(0b10100) == (2, 2, 81)
    assert apply_intrinsics(2**62) == (1, 62, 1)
    assert apply_intrinsics(-1) == (64, 0, -3)


def test_array_intrinsics_address_unaligned_elements():
    @jit.kernel
    def prefetch_and_load(array, index):
        prefetch(array, index)
        return load_int64(array, index)

    data = bytes(range(16))
    expected = int.from_bytes(data[3:11], "little")
    assert prefetch_and_load(np.frombuffer(data, np.uint8), 3) == expected
