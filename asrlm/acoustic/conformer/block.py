"""Conformer inference (Gulati et al. 2020) on a batch of chunks, without padding.

The frames of all chunks are packed into the rows of one matrix, so each linear layer is a single
large product. Only self-attention and the convolutions process the chunks separately. The tensor
names are explained in weights.py, which also folds the constants into the weights: the softmax
scale, the batch norm, and the feed-forward modules' residual weight of 0.5.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from asrlm.acoustic.conformer.packing import Packing
from asrlm.runtime import int8


class TensorModule:
    """A module whose parameters are the tensors with a common prefix in their names."""

    def __init__(self, tensors: Mapping[str, Tensor], prefix: str = "") -> None:
        self._tensors = {
            name.removeprefix(prefix): tensor
            for name, tensor in tensors.items()
            if name.startswith(prefix)
        }

    def _build_linear(self, name: str) -> Callable[[Tensor], Tensor]:
        """Return an int8 or float32 linear layer, according to the dtype of its matrix."""
        matrix, bias = self._tensors[f"{name}.matrix"], self._tensors[f"{name}.bias"]
        if not matrix.is_floating_point():
            weight = int8.QuantisedMatrix(matrix, self._tensors[f"{name}.scales"])
            return int8.Int8Linear(weight, bias)
        return partial(functional.linear, weight=matrix, bias=bias)

    def _get_weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"]


class ConformerBlock(TensorModule, ABC):
    """Feed-forward, self-attention, convolution and feed-forward modules.

    A subclass defines the attention pattern and the positional encoding.
    """

    def __init__(self, tensors: Mapping[str, Tensor], prefix: str = "", stride: int = 1) -> None:
        """The convolution module divides the frame rate by stride, and drops any remainder."""
        super().__init__(tensors, prefix)
        names = [name.removesuffix(".matrix") for name in self._tensors if name.endswith(".matrix")]
        self._linears = {name: self._build_linear(name) for name in names}
        self.stride = stride

    def __call__(self, hidden: Tensor, packing: Packing, *, should_centre: bool = False) -> Tensor:
        """Return the output for packed frames [rows, hidden_size], overwriting them.

        Each chunk has `length // stride` frames in the output. should_centre prepares a float32
        block for quantisation, as `_centre_feed_forward_input` describes.
        """
        hidden += self._apply_feed_forward(hidden, 1, should_centre)
        hidden += self._apply_self_attention(hidden, packing)
        convolved = self._apply_convolution(hidden, packing)
        if self.stride > 1:
            hidden = torch.cat([self._pool_frames(chunk) for chunk in packing.split(hidden)])
        hidden += convolved
        hidden += self._apply_feed_forward(hidden, 2, should_centre)
        return self._apply_layer_norm("norm_out", hidden)

    @abstractmethod
    def _compute_attention(self, windows: Tensor, is_padding: Tensor | None) -> Tensor:
        """Return the self-attention [windows, frames, hidden_size] within each window.

        windows is [windows, frames, 3 * hidden_size]: the queries, keys and values.
        """

    @property
    @abstractmethod
    def _max_window_length(self) -> int:
        """The number of frames after which a chunk's next attention window starts."""

    def _apply_layer_norm(self, name: str, hidden: Tensor) -> Tensor:
        weight, bias = self._get_weight_and_bias(name)
        return functional.layer_norm(hidden, hidden.shape[1:], weight, bias)

    def _apply_feed_forward(self, hidden: Tensor, number: int, should_centre: bool) -> Tensor:
        """Return the output of the block's feed-forward module 1 or 2."""
        if should_centre:
            self._centre_feed_forward_input(hidden, number)
        expand, project = self._linears[f"widen{number}"], self._linears[f"narrow{number}"]
        expanded = expand(self._apply_layer_norm(f"norm_feed_forward{number}", hidden))
        return project(functional.silu(expanded, inplace=True))

    def _centre_feed_forward_input(self, hidden: Tensor, number: int) -> None:
        """Move the mean of a feed-forward module's normalised input into the module's bias.

        That input is dominated by a constant vector, the same for noise as for speech, which would
        waste several of the eight bits. The tensors change in place; the function is unchanged.
        """
        tensors = self._tensors
        mean = self._apply_layer_norm(f"norm_feed_forward{number}", hidden).mean(dim=0)
        tensors[f"norm_feed_forward{number}.bias"] -= mean
        tensors[f"widen{number}.bias"] += tensors[f"widen{number}.matrix"] @ mean

    def _apply_convolution(self, hidden: Tensor, packing: Packing) -> Tensor:
        gated = functional.glu(self._linears["gate"](self._apply_layer_norm("norm_conv", hidden)))
        convolved = torch.cat([self._apply_depthwise(chunk) for chunk in packing.split(gated)])
        return self._linears["mix"](functional.silu(convolved, inplace=True))

    def _apply_depthwise(self, chunk: Tensor) -> Tensor:
        """Convolve [frames, channels] over time, as a channels-last image of height 1."""
        weight, bias = self._get_weight_and_bias("filter")
        image = chunk[None, None].permute(0, 3, 1, 2)
        stride, padding = (1, self.stride), (0, weight.shape[-1] // 2)
        image = functional.conv2d(image, weight, bias, stride, padding, groups=len(weight))
        return image[0, :, 0].T[: len(chunk) // self.stride]

    def _pool_frames(self, chunk: Tensor) -> Tensor:
        """Return the mean of each `stride` consecutive frames of [frames, channels]."""
        pooled_count = len(chunk) // self.stride
        return chunk[: pooled_count * self.stride].unflatten(0, (pooled_count, self.stride)).mean(1)

    def _apply_self_attention(self, hidden: Tensor, packing: Packing) -> Tensor:
        projected = self._linears["qkv"](self._apply_layer_norm("norm_self_att", hidden))
        attended = packing.map_windows(self._compute_attention, projected, self._max_window_length)
        return self._linears["merge"](attended)


def compute_relative_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    distance_scores: Tensor,
    is_padding: Tensor | None,
) -> Tensor:
    """Return the output [windows, queries, heads * head_size] of relative-position attention.

    queries, keys and values are [heads, windows, frames, head_size], and is_padding is
    [windows, keys]. distance_scores is contiguous [heads, windows * queries, queries + keys], with
    a column for each distance (query index - key index) in descending order. The last column is
    unused: it keeps the rows aligned, as a GPU's fast kernels require.
    """
    head_count, window_count, query_count, _ = queries.shape
    # The relative shift, as a view: each row's keys start one column before the last row's.
    shape = (head_count * window_count, query_count, keys.shape[2])
    column_count = distance_scores.shape[2]
    strides = (query_count * column_count, column_count - 1, 1)
    position_scores = distance_scores.as_strided(shape, strides, query_count - 1)
    scores = torch.baddbmm(position_scores, queries.flatten(0, 1), keys.flatten(0, 1).mT)
    if is_padding is not None:
        scores.unflatten(0, (head_count, -1)).masked_fill_(is_padding[:, None], -torch.inf)
    attended = scores.softmax(dim=2) @ values.flatten(0, 1)
    return attended.unflatten(0, (head_count, -1)).permute(1, 2, 0, 3).flatten(2)
