"""The choice of device, and of the acoustic precision for a CPU."""

import pytest
import torch

from asrlm.runtime.device import select_acoustic_precision, select_device

CUDA_13_ARCHITECTURES = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
CUDA_12_ARCHITECTURES = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90a"


@pytest.mark.parametrize(
    ("architectures", "capability", "expected"),
    [
        (CUDA_13_ARCHITECTURES, (6, 1), "cpu"),
        (CUDA_13_ARCHITECTURES, (7, 0), "cpu"),
        (CUDA_13_ARCHITECTURES, (7, 5), "cuda"),
        (CUDA_13_ARCHITECTURES, (8, 9), "cuda"),
        (CUDA_13_ARCHITECTURES, (13, 0), "cuda"),
        (CUDA_12_ARCHITECTURES, (6, 1), "cuda"),
        (CUDA_12_ARCHITECTURES, (9, 0), "cuda"),
        (CUDA_12_ARCHITECTURES, (12, 0), "cpu"),
        ("gfx90a gfx1100", (11, 0), "cuda"),
    ],
)
def test_select_device_needs_code_for_gpu(monkeypatch, architectures, capability, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    assert select_device().type == expected


@pytest.mark.parametrize(
    ("cpu_features", "max_isa", "expected"),
    [
        ("avx2 avx512_f avx512_vnni", "DEFAULT", "int8"),
        ("avx2 avx512_f avx512_vnni", "AVX2", "float32"),
        ("avx2 avx512_f avx512_vnni", "avx512_core", "float32"),
        ("avx2 avx512_f", "DEFAULT", "float32"),
        ("avx2", "DEFAULT", "int8-avx2"),
        ("neon", "DEFAULT", "float32"),
    ],
)
def test_select_acoustic_precision_follows_cpu_features(
    monkeypatch, cpu_features, max_isa, expected
):
    capabilities = dict.fromkeys(cpu_features.split(), True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", max_isa)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert select_acoustic_precision(torch.device("cpu")) == expected


@pytest.mark.parametrize(("setting", "value"), [("CPU_FEATURES", ""), ("ENABLE_AVX", False)])
def test_select_acoustic_precision_needs_numba_to_target_avx2(monkeypatch, setting, value):
    monkeypatch.setattr(f"numba.config.{setting}", value)
    assert select_acoustic_precision(torch.device("cpu")) == "float32"
