"""Int8 quantisation, and the private PyTorch API that asrlm.runtime.int8 uses.

A failure after upgrading PyTorch means that int8.py or the version bound in setup.cfg must change.
"""

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard

from asrlm.runtime import int8
from asrlm.runtime.inference_pool import limit_threads, map_on_inference_threads
from asrlm.runtime.int8_quantiser import quantise_rows

requires_avx2 = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx2"), reason="requires a CPU with AVX2"
)


@pytest.fixture(params=[True, False], ids=["vnni", "avx2"])
def int8_operator(request, monkeypatch):
    """Select each implementation of the int8 product, which any AVX2 CPU can run."""
    monkeypatch.setattr(int8, "has_vnni", lambda: request.param)


def test_private_int_mm_returns_exact_int32_product():
    assert hasattr(torch, "_int_mm"), "PyTorch has removed torch._int_mm"
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randint(-127, 128, (3, 256), dtype=torch.int8, generator=generator)
    weights = torch.randint(-63, 64, (5, 256), dtype=torch.int8, generator=generator)
    actual = torch._int_mm(inputs, weights.T)
    assert actual.dtype == torch.int32
    assert actual.is_contiguous()
    assert torch.equal(actual, inputs.int() @ weights.int().T)


def make_rotation(column_count):
    return np.kron(hadamard(64), np.eye(column_count // 64))


def compute_exact_product(inputs, matrix, bias, is_for_avx2):
    values, row_scales = quantise_rows(inputs.numpy(), is_for_avx2=is_for_avx2)
    weights, feature_scales = quantise_rows(matrix.numpy(), is_for_avx2=is_for_avx2)
    sums = values.astype(np.int64) @ weights.astype(np.int64).T
    return sums.astype(np.float32) * (row_scales[:, None] * (feature_scales / 64)) + bias.numpy()


@requires_avx2
@pytest.mark.parametrize(
    ("row_count", "column_count", "feature_count"),
    [(0, 256, 3), (1, 256, 1), (6, 320, 16), (13, 1024, 37), (103, 640, 50)],
)
def test_int8_linear_equals_integer_product(int8_operator, row_count, column_count, feature_count):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(row_count, column_count, generator=generator)
    matrix = torch.randn(feature_count, column_count, generator=generator)
    bias = torch.randn(feature_count, generator=generator)
    actual = int8.Int8Linear(int8.quantise_weights(matrix), bias)(inputs)
    expected = compute_exact_product(inputs, matrix, bias, not int8.has_vnni())
    np.testing.assert_array_equal(actual, expected)


@requires_avx2
@pytest.mark.parametrize("density", [0.01, 0.1, 0.5, 1])
def test_avx2_lanes_do_not_overflow_for_parallel_operands(density):
    """A row times itself, or its negation, is the equality case of Cauchy-Schwarz."""
    generator = np.random.default_rng(0)
    rotated = generator.choice([-1, 1], (40, 256)) * (generator.random((40, 256)) < density)
    rotated[:10] = abs(rotated[:10])
    rows = torch.from_numpy(np.r_[rotated, -rotated] @ make_rotation(256)).float()
    bias = torch.zeros(len(rows))
    actual = int8.Int8Linear(int8.quantise_weights(rows, has_few_rows=True), bias)(rows)
    np.testing.assert_array_equal(actual, compute_exact_product(rows, rows, bias, True))


@requires_avx2
def test_int8_linear_gives_same_result_on_idle_cores():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(100, 512, generator=generator)
    layer = int8.Int8Linear(int8.quantise_weights(torch.randn(999, 512, generator=generator)), None)
    with limit_threads(2):
        (actual,) = map_on_inference_threads(layer, [inputs])
    assert torch.equal(actual, layer(inputs))


def test_quantise_rows_applies_hadamard_rotation():
    rows = np.random.default_rng(0).standard_normal((5, 320), np.float32)
    rows[2] = 0
    values, scales = quantise_rows(rows, is_for_avx2=False)
    errors = values * scales[:, None] - rows @ make_rotation(320)
    assert (abs(errors) <= 0.501 * scales[:, None]).all()
    assert abs(values).max(axis=1).tolist() == [127, 127, 0, 127, 127]


@pytest.mark.parametrize("magnitude", [1e-25, 1, 1e25])
def test_quantise_rows_for_avx2_reaches_a_limit_and_exceeds_none(magnitude):
    rows = np.random.default_rng(0).standard_normal((50, 1024), np.float32) * magnitude
    values = quantise_rows(rows, is_for_avx2=True)[0].astype(float)
    pair_sums = abs(values).reshape(50, -1, 2).sum(axis=2).max(axis=1)
    group_norms = np.sqrt((values.reshape(50, -1, 16, 2, 2) ** 2).sum(axis=(2, 4))).max(axis=(1, 2))
    assert pair_sums.max() <= 128
    assert group_norms.max() <= 181
    assert ((pair_sums >= 126) | (group_norms >= 175)).all()


@requires_avx2
@torch.inference_mode()
def test_quantise_layers_is_accurate_with_an_outlier_channel(int8_operator):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv1d(256, 256, 3, 2), torch.nn.Linear(320, 7))
    network[0].weight[:, 0] = 0
    inputs = torch.randn(2, 256, 641)
    inputs[:, 0] = 50
    expected = network(inputs)
    int8.quantise_layers(network)
    assert [type(layer) for layer in network] == [int8.Int8Conv1d, int8.Int8Linear]
    assert (network(inputs) - expected).std() < 0.07 * expected.std()
