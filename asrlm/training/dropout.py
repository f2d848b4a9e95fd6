"""Dropout with an explicit random generator, so that a resumed run samples the same masks."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# Masks are thresholded from random bytes, which are many times faster to sample than floats.
_BYTE_VALUES = 256
_BYTES_PER_INT64 = 8


@dataclass(frozen=True, kw_only=True)
class SeededDropout:
    """Inverted dropout, with rates rounded to multiples of 1/256."""

    generator: torch.Generator | None = None  # None selects PyTorch's default generator.

    def sample_mask(self, shape: tuple[int, ...], rate: float, like: Tensor) -> Tensor:
        """Return a mask with the dtype and device of `like`, and an expected value of 1.

        Each element is 0 with probability rate, and otherwise 1 / (1 - rate).
        """
        element_count = math.prod(shape)
        keep_threshold = max(round((1 - rate) * _BYTE_VALUES), 1)
        word_count = math.ceil(element_count / _BYTES_PER_INT64)
        words = torch.empty(word_count, dtype=torch.int64, device=like.device)
        words.random_(-(2**63), None, generator=self.generator)  # The full range of int64.
        random_bytes = words.view(torch.uint8)[:element_count].view(shape).to(like.dtype)
        return random_bytes.lt_(keep_threshold).mul_(_BYTE_VALUES / keep_threshold)

    def drop_elements(self, values: Tensor, rate: float) -> Tensor:
        """Return values with independent dropout applied to each element."""
        return values * self.sample_mask(values.shape, rate, values) if rate else values
