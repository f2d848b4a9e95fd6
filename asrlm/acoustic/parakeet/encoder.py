"""FastConformer inference (Rekesh et al. 2023) on a batch of chunks, without padding.

The tensor names are explained in weights.py, which also folds the content bias u into the queries.
"""

import math
import sys
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from asrlm.acoustic.conformer.block import ConformerBlock, TensorModule, compute_relative_attention
from asrlm.acoustic.conformer.packing import Packing

# Without padding, attention is computed for blocks of at most this many queries. A block needs only
# some of the relative positions, and its scores fit in the CPU cache.
_MAX_QUERY_BLOCK = 96
_MIN_POSITION_RANGE = 128  # Relative positions are cached for powers of two from this one up.
_POSITION_ENCODING_BASE = 10000
_SUBSAMPLING_STRIDE = 2
_SUBSAMPLING_FACTOR = 8
_DEPTHWISE_LAYERS = (2, 5)  # Indices in `front.layers`. A pointwise convolution follows each.


class FastConformer(TensorModule):
    """Convolutional subsampling by 8, a stack of Conformer blocks, and a linear output layer."""

    def __init__(self, tensors: Mapping[str, Tensor], block_count: int) -> None:
        super().__init__(tensors)
        self._blocks = [ParakeetBlock(tensors, f"{index}.") for index in range(block_count)]
        self._input_projection = self._build_linear("front.out")
        self._output_layer = self._build_linear("head.out")

    def __call__(self, features: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        """Return the float32 outputs [rows / 8, size] of packed features, and their packing."""
        parts = packing.split(features.to(self._tensors["front.layers.0.bias"].dtype))
        subsampled = torch.cat([self._subsample_features(part, packing) for part in parts])
        packing = packing.subsample(_SUBSAMPLING_FACTOR, keeps_remainder=True)
        hidden = self._input_projection(subsampled)
        for block in self._blocks:
            hidden = block(hidden, packing)
        outputs = [self._output_layer(part.clone()) for part in packing.split(hidden.float())]
        return torch.cat(outputs), packing

    def _subsample_features(self, features: Tensor, packing: Packing) -> Tensor:
        """Convert features [frames, bands] to [frames / 8, bands / 8 * channels].

        The activations stay channels-last in memory. For that, the first convolution is computed
        as a product with unfolded patches (im2col), and the pointwise ones as linear layers.
        """
        weight, bias = self._get_weight_and_bias("front.layers.0")
        kernel_size = weight.shape[-1]
        padding, stride = kernel_size // 2, _SUBSAMPLING_STRIDE
        padded = functional.pad(features, (padding, padding, padding, padding))
        patches = padded.unfold(0, kernel_size, stride).unfold(1, kernel_size, stride)
        hidden = functional.linear(patches.flatten(2), weight.flatten(1), bias).relu_()
        for depth, index in enumerate(_DEPTHWISE_LAYERS, 1):
            weight, bias = self._get_weight_and_bias(f"front.layers.{index}")
            image = packing.zero_gaps(hidden, stride**depth)[None].permute(0, 3, 1, 2)
            image = functional.conv2d(image, weight, bias, stride, padding, groups=len(weight))
            weight, bias = self._get_weight_and_bias(f"front.layers.{index + 1}")
            hidden = functional.linear(image[0].permute(1, 2, 0), weight.flatten(1), bias).relu_()
        return hidden.flatten(1)


class ParakeetBlock(ConformerBlock):
    """A Conformer block whose attention spans the whole chunk, with sinusoidal positions."""

    def __init__(self, tensors: Mapping[str, Tensor], prefix: str = "") -> None:
        super().__init__(tensors, prefix)
        self._position_cache: dict[int, tuple[Tensor, Tensor]] = {}  # By maximum distance.

    @property
    def _max_window_length(self) -> int:
        return sys.maxsize

    def _compute_attention(self, windows: Tensor, is_padding: Tensor | None) -> Tensor:
        """Return Transformer-XL's relative-position attention (Dai et al. 2019) in each chunk."""
        length = windows.shape[1]
        head_count = len(self._tensors["offset"])
        queries, keys, values = windows.unflatten(2, (3, head_count, -1)).permute(2, 3, 0, 1, 4)
        max_distance = max(_MIN_POSITION_RANGE, 1 << length.bit_length())
        if max_distance not in self._position_cache:
            self._position_cache[max_distance] = self._project_positions(max_distance)
        position_keys, position_biases = self._position_cache[max_distance]
        outputs = []
        first_query = 0
        block_count = math.ceil(length / _MAX_QUERY_BLOCK) if is_padding is None else 1
        for block in queries.tensor_split(block_count, dim=2):
            query_count = block.shape[2]
            last_query = first_query + query_count - 1
            # The distances (query index - key index) from last_query down to beyond the last key.
            distances = slice(max_distance - last_query, max_distance - first_query + length + 1)
            scores = torch.baddbmm(
                position_biases[:, :, distances],
                block.flatten(1, 2),
                position_keys[:, distances].mT,
            )
            outputs.append(compute_relative_attention(block, keys, values, scores, is_padding))
            first_query += query_count
        return torch.cat(outputs, dim=1)

    def _project_positions(self, max_distance: int) -> tuple[Tensor, Tensor]:
        """Project the sinusoidal encodings of the distances from max_distance to -max_distance.

        Return the position keys [heads, distances, head_size], and their scores against `offset`,
        [heads, 1, distances], which are the same for every query. `offset` [heads, 1, head_size] is
        the position bias v minus the content bias u, which the queries already include.
        """
        offset = self._tensors["offset"]
        hidden_size, device = offset.numel(), offset.device
        exponents = torch.arange(0, hidden_size, 2, device=device) / hidden_size
        frequencies = _POSITION_ENCODING_BASE**-exponents
        distances = torch.arange(max_distance, -max_distance - 1, -1, device=device)
        angles = distances[:, None] * frequencies
        encodings = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        keys = self._linears["positions"](encodings.to(offset.dtype))
        keys = keys.view(len(keys), len(offset), -1).transpose(0, 1).contiguous()
        return keys, offset @ keys.mT
