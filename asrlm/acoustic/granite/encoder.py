"""Inference of the Granite Speech 5 encoder (Saon et al. 2025) on a batch of packed chunks.

The tensor names are explained in weights.py.
"""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from asrlm.acoustic.conformer.block import ConformerBlock, TensorModule, compute_relative_attention
from asrlm.acoustic.conformer.packing import Packing

SUBSAMPLING_STRIDE = 2


class GraniteEncoder(TensorModule):
    """A stack of Conformer blocks, some of which halve the frame rate, and the CTC output layer.

    The encoder is self-conditioned (Nozaki and Komatsu 2021): the output layer also runs after the
    first half of the blocks, and a projection of its probabilities is added to the hidden state.
    """

    def __init__(
        self, tensors: Mapping[str, Tensor], block_count: int, subsampling_blocks: Collection[int]
    ) -> None:
        super().__init__(tensors)
        self._blocks = [
            GraniteBlock(
                tensors, f"{index}.", SUBSAMPLING_STRIDE if index in subsampling_blocks else 1
            )
            for index in range(block_count)
        ]
        self._input_projection = self._build_linear("front.out")
        self._output_layer = self._build_linear("head.out")
        self._feedback_projection = self._build_linear("head.feedback")

    def __call__(self, features: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        """Return the logits [rows, labels] of packed features, and their packing."""
        # A float32 product is rounded according to its shape, so each chunk has its own.
        hidden = torch.cat([self._input_projection(part) for part in packing.split(features)])
        hidden = hidden.to(self._tensors["head.out.bias"].dtype)
        for block_number, block in enumerate(self._blocks, 1):
            hidden = block(hidden, packing)
            packing = packing.subsample(block.stride)
            if block_number == len(self._blocks) // 2:
                hidden += self._feedback_projection(self._output_layer(hidden).softmax(dim=1))
        return self._output_layer(hidden), packing


class GraniteBlock(ConformerBlock):
    """A Conformer block whose attention is within consecutive windows of `context_size` frames."""

    def __init__(self, tensors: Mapping[str, Tensor], prefix: str = "", stride: int = 1) -> None:
        super().__init__(tensors, prefix, stride)
        # The added row gives the unused last column of the distance scores.
        self._positions = functional.pad(self._tensors["positions"], (0, 0, 0, 1))

    @property
    def _max_window_length(self) -> int:
        return len(self._positions) // 2

    def _compute_attention(self, windows: Tensor, is_padding: Tensor | None) -> Tensor:
        """Return attention with learnt relative positions (Shaw et al. 2018) in each window."""
        length, head_size = windows.shape[1], self._positions.shape[1]
        queries, keys, values = windows.unflatten(2, (3, -1, head_size)).permute(2, 3, 0, 1, 4)
        queries = queries.contiguous()
        distances = slice(self._max_window_length - length, self._max_window_length + length)
        scores = queries.flatten(1, 2) @ self._positions[distances].T
        return compute_relative_attention(queries, keys, values, scores, is_padding)
