"""The compact encoder: three subsampling convolutions, then gated convolutional blocks.

A block is a Conformer block without self-attention (Gulati et al. 2020). The receptive field is
a few seconds by default, so a network trained on short clips generalises to long recordings.
Activations are channels-last throughout, which is several times faster on a CPU.

The names of the submodules are keys in saved models and checkpoints.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from asrlm.utils.arrays import Array

BLANK = 0  # The label id of the CTC blank.

_SUBSAMPLING_CHANNELS = (24, 48, 64)
_KERNEL_SIZE = 3  # Of the subsampling convolutions, in both time and frequency.
_CONVOLUTION_STRIDE = 4  # The combined stride of the second and third convolutions.
# oneDNN compiles the convolutions for each new input size, so lengths are padded to a multiple.
_FRAME_MULTIPLE = 16

DropoutFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class EncoderShape:
    """The dimensions of a CompactEncoder. The field names are keys in a model's config.json."""

    bands: int  # The number of mel bands in the input.
    classes: int  # The number of labels, including the blank.
    hidden: int  # The width of the blocks.
    layers: int  # The number of blocks.
    kernel: int  # The kernel size of a block's depthwise convolution; an odd number.
    subsampling: int  # The number of feature frames per output frame: 4 or 8.

    def count_output_frames(self, feature_frames: int) -> int:
        """Return the number of output frames for an input of that length."""
        return math.ceil(feature_frames / self.subsampling)


class CompactEncoder(nn.Module):
    """Converts log-mel features to CTC log-probabilities."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape = shape
        first_channels, second_channels, third_channels = _SUBSAMPLING_CHANNELS
        # The first convolution, as a linear layer on patches so that its output is channels-last.
        self.patches = nn.Linear(_KERNEL_SIZE * _KERNEL_SIZE, first_channels)
        self.convolutions = nn.ModuleList(
            [
                nn.Conv2d(first_channels, second_channels, _KERNEL_SIZE, stride=2, padding=1),
                nn.Conv2d(second_channels, third_channels, _KERNEL_SIZE, stride=2, padding=1),
            ]
        )
        subsampled_bands = math.ceil(shape.bands / _CONVOLUTION_STRIDE)
        self.projection = nn.Linear(third_channels * subsampled_bands, shape.hidden)
        self.first_norm = nn.LayerNorm(shape.hidden)
        self.last_norm = nn.LayerNorm(shape.hidden)
        self.blocks = nn.ModuleList(
            _ConvolutionBlock(shape.hidden, shape.kernel) for _ in range(shape.layers)
        )
        self.output = nn.Linear(shape.hidden, shape.classes)

    def forward(
        self, clip_features: Sequence[Array], dropout: DropoutFunction = lambda hidden: hidden
    ) -> tuple[Tensor, Tensor]:
        """Return log-probabilities [clips, frames, classes] from the last and the middle block.

        Each clip's features are [feature frames, bands]. Its first `shape.count_output_frames`
        output frames do not depend on the other clips, and the rest are padding. The middle block's
        result is for an auxiliary training loss (intermediate CTC).
        """
        hidden = self._subsample_features(
            _pad_features(clip_features).to(self.output.weight.device)
        )
        lengths = torch.tensor(
            [self.shape.count_output_frames(len(features)) for features in clip_features]
        )
        frame_mask = (torch.arange(hidden.shape[1]) < lengths[:, None]).unsqueeze(2).to(hidden)
        intermediate = hidden
        for depth, block in enumerate(self.blocks, 1):
            hidden = block(hidden, frame_mask, dropout)
            if depth == len(self.blocks) // 2:
                intermediate = hidden
        return self._compute_log_probs(hidden), self._compute_log_probs(intermediate)

    def _subsample_features(self, features: Tensor) -> Tensor:
        """Convert [clips, frames, bands] to [clips, frames / subsampling, hidden]."""
        time_stride = self.shape.subsampling // _CONVOLUTION_STRIDE
        padded = functional.pad(features, (1, 1, 1, 1))
        patches = padded.unfold(1, _KERNEL_SIZE, time_stride).unfold(2, _KERNEL_SIZE, 1)
        hidden = functional.silu(self.patches(patches.flatten(3)))
        for convolution in self.convolutions:
            hidden = functional.silu(_apply_channels_last(convolution, hidden))
        return self.first_norm(self.projection(hidden.flatten(2)))

    def _compute_log_probs(self, hidden: Tensor) -> Tensor:
        return self.output(self.last_norm(hidden)).float().log_softmax(dim=2)


class _ConvolutionBlock(nn.Module):
    """A Conformer's convolution module and feed-forward module, each with a residual connection."""

    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.gates = nn.Linear(width, 2 * width)  # The pointwise convolution before the GLU.
        self.mixing = nn.Linear(width, width)  # The pointwise convolution after the depthwise one.
        self.depthwise = nn.Conv2d(
            width, width, (kernel_size, 1), padding=(kernel_size // 2, 0), groups=width
        )
        self.widening = nn.Linear(width, 2 * width)  # The two feed-forward layers.
        self.narrowing = nn.Linear(2 * width, width)

    def forward(self, hidden: Tensor, frame_mask: Tensor, dropout: DropoutFunction) -> Tensor:
        """Transform [clips, frames, width]. frame_mask [clips, frames, 1] is 0 for padding."""
        input_norm, convolution_norm, feed_forward_norm = self.norms
        gated = functional.glu(self.gates(input_norm(hidden))) * frame_mask
        convolved = _apply_channels_last(self.depthwise, gated.unsqueeze(2)).squeeze(2)
        hidden = hidden + dropout(self.mixing(functional.silu(convolution_norm(convolved))))
        expanded = functional.silu(self.widening(feed_forward_norm(hidden)))
        return hidden + dropout(self.narrowing(expanded))


def _apply_channels_last(convolution: nn.Module, hidden: Tensor) -> Tensor:
    """Apply a Conv2d to [batch, time, frequency, channels], and return the same layout."""
    return convolution(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _pad_features(clip_features: Sequence[Array]) -> Tensor:
    """Return the clips as one zero-padded float32 tensor [clips, frames, bands]."""
    max_frames = max(map(len, clip_features))
    padded_frames = math.ceil(max_frames / _FRAME_MULTIPLE) * _FRAME_MULTIPLE
    band_count = clip_features[0].shape[1]
    batch = np.zeros((len(clip_features), padded_frames, band_count), np.float32)
    for row, features in zip(batch, clip_features, strict=True):
        row[: len(features)] = features
    return torch.from_numpy(batch)
