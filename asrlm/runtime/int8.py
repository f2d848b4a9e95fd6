"""Linear and convolution layers in int8, for inference on a CPU.

int8_quantiser.py quantises the weights once, and the inputs in each call. Accumulation is in exact
integers, so a row's result depends neither on the other rows nor on the number of threads.

With AVX-512 VNNI, the product is `torch._int_mm` (int8 x int8 -> int32), a private PyTorch API that
this module isolates and tests/runtime/test_int8.py checks. Otherwise it is that of int8_avx2.py.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asrlm.runtime.device import has_vnni
from asrlm.runtime.inference_pool import split_across_idle_cores, use_idle_cores
from asrlm.runtime.int8_avx2 import (
    PANEL_FEATURES,
    TILE_ROWS,
    compute_initial_lanes,
    multiply_panels,
    pack_weights,
)
from asrlm.runtime.int8_quantiser import HADAMARD_SIZE, dequantise_sum, quantise_rows
from asrlm.runtime.jit import cache_signature, kernel
from asrlm.utils.arrays import Array

_MIN_INPUT_FEATURES = 256  # Smaller products take negligible time in float32.
_MIN_PRODUCTS_PER_THREAD = 1 << 23  # Fewer take less time than waking a thread does.


class QuantisedMatrix(NamedTuple):
    """A Hadamard-rotated weight matrix, as integers and a scale for each output feature."""

    values: Tensor  # int8 [output features, input features], or uint8 panels for int8_avx2.py.
    scales: Tensor  # float32 [output features].


def can_quantise(input_features: int) -> bool:
    """Return whether a layer with this many inputs can be quantised, and is faster for it."""
    return input_features >= _MIN_INPUT_FEATURES and input_features % HADAMARD_SIZE == 0


def quantise_weights(matrix: Tensor, *, has_few_rows: bool = False) -> QuantisedMatrix:
    """Quantise an [output features, input features] weight matrix for this CPU.

    Set `has_few_rows` for a layer whose inputs are a few rows, as in a step of a search. It then
    uses the AVX2 product even with VNNI, since that reads the weights once and needs no set-up.
    """
    is_for_avx2 = has_few_rows or not has_vnni()
    values, scales = quantise_rows(matrix.detach().float().numpy(), is_for_avx2=is_for_avx2)
    if is_for_avx2:
        values = pack_weights(values)
    return QuantisedMatrix(torch.from_numpy(values), torch.from_numpy(scales))


class Int8Linear(torch.nn.Module):
    """A CPU inference replacement for `torch.nn.Linear`. `weight` is from `quantise_weights`."""

    def __init__(self, weight: QuantisedMatrix, bias: Tensor | None) -> None:
        super().__init__()
        self._weight_values = weight.values.numpy()
        self._feature_count = len(weight.scales)
        padded_count = self._feature_count + -self._feature_count % PANEL_FEATURES
        self._scales, self._bias = np.zeros((2, padded_count), np.float32)
        # The division cancels the gain of the rotations.
        self._scales[: self._feature_count] = weight.scales.numpy() / HADAMARD_SIZE
        if bias is not None:
            self._bias[: self._feature_count] = bias.detach().float().numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [..., input features] to float32 [..., output features]."""
        outputs = self.transform_rows(inputs.detach().numpy().reshape(-1, inputs.shape[-1]))
        return torch.from_numpy(outputs.reshape(*inputs.shape[:-1], self._feature_count))

    def transform_rows(self, rows: Array) -> Array:
        """Map a NumPy array [rows, input features] to float32 [rows, output features]."""
        if self._weight_values.dtype == np.int8:
            return self._multiply_vnni(rows)
        return np.ascontiguousarray(self._multiply_avx2(rows)[:, : self._feature_count])

    def _multiply_vnni(self, rows: Array) -> Array:
        values, row_scales = quantise_rows(rows, is_for_avx2=False)
        with use_idle_cores():
            weights = torch.from_numpy(self._weight_values)
            sums = torch._int_mm(torch.from_numpy(values), weights.T).numpy()
        _dequantise_sums(sums, row_scales, self._scales, self._bias)
        return sums.view(np.float32)

    def _multiply_avx2(self, rows: Array) -> Array:
        values, row_scales = quantise_rows(rows, is_for_avx2=True, row_multiple=TILE_ROWS)
        panels = self._weight_values
        outputs = torch.empty(len(rows), len(self._bias), dtype=torch.float32).numpy()  # Aligned.
        inputs = values, compute_initial_lanes(values), row_scales

        def multiply_range(start_panel: int, stop_panel: int) -> None:
            sums = np.zeros((TILE_ROWS, PANEL_FEATURES), np.int32)
            multiply_panels(
                *inputs, panels, self._scales, self._bias, outputs, start_panel, stop_panel, sums
            )

        max_threads = len(values) * panels.size // _MIN_PRODUCTS_PER_THREAD
        split_across_idle_cores(multiply_range, len(panels), max_threads)
        return outputs


class Int8Conv1d(torch.nn.Module):
    """A Conv1d without groups, padding or dilation, computed as Int8Linear on windows (im2col)."""

    def __init__(self, layer: torch.nn.Conv1d) -> None:
        super().__init__()
        self._kernel_size = layer.kernel_size[0]
        self._stride = layer.stride[0]
        weight = layer.weight.mT.flatten(1)  # [output channels, kernel size * input channels]
        self._linear = Int8Linear(quantise_weights(weight), layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [batch, input channels, time] to float32 [batch, output channels, windows]."""
        frames = inputs.mT.contiguous()  # [batch, time, channels]
        windows = frames.unfold(1, self._kernel_size, self._stride)
        rows = windows.mT.flatten(2)  # [batch, windows, kernel size * channels]
        return self._linear(rows).mT


def quantise_layers(network: torch.nn.Module, excluded: torch.nn.Module | None = None) -> None:
    """Replace the eligible Linear and Conv1d layers of `network` with int8 layers, recursively.

    The layers inside the submodule `excluded` are left unchanged. The network must only call its
    layers, because the replacements have no `weight` attribute.
    """
    for name, layer in network.named_children():
        if type(layer) is torch.nn.Linear and can_quantise(layer.in_features):
            setattr(network, name, Int8Linear(quantise_weights(layer.weight), layer.bias))
        elif type(layer) is torch.nn.Conv1d and _can_quantise_convolution(layer):
            setattr(network, name, Int8Conv1d(layer))
        elif layer is not excluded:
            quantise_layers(layer, excluded)


def _can_quantise_convolution(layer: torch.nn.Conv1d) -> bool:
    is_plain = layer.groups == 1 and layer.padding == (0,) and layer.dilation == (1,)
    return is_plain and can_quantise(layer.in_channels)


@cache_signature
@kernel
def _dequantise_sums(sums: Array, row_scales: Array, feature_scales: Array, bias: Array) -> None:
    """Overwrite each int32 sum with the bits of its float32 output."""
    for row in range(len(sums)):
        row_sums = sums[row]
        row_scale = row_scales[row]
        for index in range(len(row_sums)):
            output = dequantise_sum(row_sums[index], row_scale, feature_scales[index], bias[index])
            row_sums[index] = np.float32(output).view(np.int32)
