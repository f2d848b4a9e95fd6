"""Selection of the PyTorch device and numeric precision, and allocator tuning for training.

Two environment variables restrict the precision. ASRLM_FLOAT32=1 forces float32, and
ONEDNN_MAX_CPU_ISA limits the instruction sets that oneDNN, PyTorch's CPU backend, may use.
"""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numba
import torch

from asrlm.utils.errors import InputError, WarnOnce

# Parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_TRIM_THRESHOLD_BYTES = 1 << 30

# Substrings of the values of ONEDNN_MAX_CPU_ISA that leave an instruction set enabled.
_BFLOAT16_ISA_LIMITS = ("DEFAULT", "ALL", "AVX10", "BF16", "FP16", "AMX")
_VNNI_ISA_LIMITS = (*_BFLOAT16_ISA_LIMITS, "CORE_VNNI")

# An entry of `torch.cuda.get_arch_list`: machine code (sm_86) or PTX (compute_120).
_CUDA_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)[a-z]?")

_DEVICE_NAME = re.compile(r"cpu|mps|cuda(?::(?P<index>[1-9]?[0-9]))?")

_warn_once = WarnOnce()
_requested_device: ContextVar[torch.device | None] = ContextVar("device", default=None)


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device of this name, or raise InputError if networks cannot run on it."""
    name = str(device).lower()
    match = _DEVICE_NAME.fullmatch(name)
    if not match:
        raise InputError(f"`device` must be cpu, cuda, cuda:N or mps, got {device!r:.40}")
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("`device='mps'` is unavailable: PyTorch finds no Apple GPU")
    index = int(match["index"]) if match["index"] else None
    if name.startswith("cuda") and (cause := _describe_cuda_failure(index)):
        raise InputError(f"`device={name!r}` is unavailable: {cause}")
    return torch.device(name)


@contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Return a context in which `select_device` returns `device`."""
    token = _requested_device.set(device)
    try:
        yield
    finally:
        _requested_device.reset(token)


def select_device() -> torch.device:
    """Return the device of `use_device`, or else a CUDA device that is usable, or else the CPU."""
    if requested_device := _requested_device.get():
        return requested_device
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if cause := _describe_cuda_failure(None):
        _warn_once(f"Using the CPU: {cause}")
        return torch.device("cpu")
    return torch.device("cuda")


def _describe_cuda_failure(index: int | None) -> str | None:
    """Return why the GPU `index` cannot be used, or None if it can. None is the current GPU."""
    if not torch.cuda.is_available():
        is_built = torch.backends.cuda.is_built()
        return "PyTorch finds no CUDA GPU" if is_built else "this build of PyTorch has no CUDA"
    if index is not None and index >= torch.cuda.device_count():
        return f"the highest GPU index is {torch.cuda.device_count() - 1}"
    major, minor = torch.cuda.get_device_capability(index)
    if _has_cuda_code(major, minor):
        return None
    return (
        f"this build of PyTorch has no code for the GPU's compute capability {major}.{minor}; "
        "install a build for another CUDA version from pytorch.org"
    )


def _has_cuda_code(major: int, minor: int) -> bool:
    """Return whether PyTorch can run on a GPU of compute capability `major`.`minor`.

    PyTorch reports any GPU as available, although its CUDA 13 builds have no code below 7.5.
    Machine code runs on later GPUs of the same major version, and PTX on all later GPUs.
    """
    matches = map(_CUDA_ARCHITECTURE.fullmatch, torch.cuda.get_arch_list())
    targets = [(match[1], int(match[2]), int(match[3])) for match in matches if match]
    if not targets:  # A ROCm build names its architectures differently.
        return True
    return any(
        (code_major, code_minor) <= (major, minor) and (kind == "compute" or code_major == major)
        for kind, code_major, code_minor in targets
    )


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, otherwise float32."""
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32


def select_acoustic_precision(device: torch.device) -> str:
    """Return the fastest of `bfloat16`, `int8`, `int8-avx2` and `float32` for acoustic models."""
    if device.type == "cuda" and has_fast_bfloat16(device):
        return "bfloat16"
    if device.type != "cpu" or _is_float32_forced() or not _can_compile_for_avx2():
        return "float32"
    if has_vnni() and torch.backends.mkldnn.is_available():
        return "int8"
    # With AVX-512 but no VNNI, int8 gains too little over float32.
    return "float32" if torch.cpu.get_capabilities().get("avx512_f") else "int8-avx2"


def _can_compile_for_avx2() -> bool:
    """Return whether the CPU has AVX2 and Numba may use it, unlike with NUMBA_CPU_NAME=generic."""
    features = numba.config.CPU_FEATURES
    is_enabled = numba.config.ENABLE_AVX if features is None else "+avx2" in features
    return bool(is_enabled and torch.cpu.get_capabilities().get("avx2"))


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False) and not _is_float32_forced()
    return device.type == "cpu" and _can_use_cpu_feature("avx512_bf16", _BFLOAT16_ISA_LIMITS)


def has_vnni() -> bool:
    """Return whether the CPU's AVX-512 VNNI (int8 dot product) instructions can be used."""
    return _can_use_cpu_feature("avx512_vnni", _VNNI_ISA_LIMITS)


def _can_use_cpu_feature(feature: str, enabling_isa_limits: tuple[str, ...]) -> bool:
    """Return whether the CPU has `feature` and neither environment variable disables it."""
    isa_limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    if not any(name in isa_limit for name in enabling_isa_limits):
        return False
    return bool(torch.cpu.get_capabilities().get(feature)) and not _is_float32_forced()


def _is_float32_forced() -> bool:
    return os.environ.get("ASRLM_FLOAT32", "0") not in ("", "0")


def disable_malloc_trimming() -> None:
    """Make glibc keep up to 1 GB of freed memory for reuse, for the rest of the process.

    Otherwise it returns each large tensor to the operating system, and every training step pays
    to have the same pages mapped and zeroed again.
    """
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
