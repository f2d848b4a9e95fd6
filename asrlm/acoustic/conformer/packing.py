"""The arrangement of a batch of chunks in the rows of one matrix.

Attention and convolutions must not cross from one chunk to the next. On a CPU the chunks are
adjacent and those operations take one at a time, so that rounding does not depend on the batch.
A GPU would spend its time launching their kernels. There a gap of rows follows each chunk: with
zeros in the gaps, one convolution serves all chunks, and attention takes batches of padded windows.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from more_itertools import map_reduce
from torch import Tensor

from asrlm.utils.arrays import Array

# Maps windows [windows, frames, channels] to [windows, frames, any size]. Its second argument
# [windows, frames] is True for padding, or is None if there is none.
WindowFunction = Callable[[Tensor, Tensor | None], Tensor]

_WINDOW_MULTIPLE = 128  # A window is padded to a multiple of this, unless that exceeds its maximum.
# A matrix with gaps has a multiple of this many rows after subsampling. cuDNN plans anew for each
# shape, so there should be few.
_OUTPUT_ROW_MULTIPLE = 1024


class Packing:
    """Adjacent chunks with `lengths` rows."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = list(lengths)

    def pack(self, chunks: Sequence[Tensor]) -> Tensor:
        """Return the matrix that holds the chunks [frames, channels]."""
        return torch.cat(list(chunks))

    def subsample(self, stride: int, *, keeps_remainder: bool = False) -> "Packing":
        """Return the packing after each `stride` frames of a chunk have become one."""
        return Packing(self._divide_lengths(stride, keeps_remainder))

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        """Return the parts of `rows` that a convolution takes separately."""
        return rows.split(self.lengths)

    def zero_gaps(self, rows: Tensor, stride: int = 1) -> Tensor:
        """Set the gaps of a part from `split` to 0 in place, after its subsampling by `stride`."""
        return rows

    def remove_gaps(self, rows: Tensor) -> Tensor:
        """Return the chunks' rows alone."""
        return rows

    def map_windows(self, function: WindowFunction, rows: Tensor, max_length: int) -> Tensor:
        """Return the packed results of `function` on each `max_length` frames of each chunk."""
        windows = [window for chunk in self.split(rows) for window in chunk.split(max_length)]
        return torch.cat([function(window[None], None)[0] for window in windows])

    def _divide_lengths(self, stride: int, keeps_remainder: bool) -> list[int]:
        round_length = math.ceil if keeps_remainder else math.floor
        return [round_length(length / stride) for length in self.lengths]


class _WindowBatch(NamedTuple):
    """Windows with the same padded length."""

    row_indices: Tensor  # [windows, frames]. Padding repeats a window's last row.
    is_padding: Tensor  # [windows, frames]


class GappedPacking(Packing):
    """Chunks that begin at the rows `starts` of a matrix with `row_count` rows on `device`."""

    def __init__(
        self, lengths: Sequence[int], starts: Sequence[int], row_count: int, device: torch.device
    ) -> None:
        super().__init__(lengths)
        self._starts = starts
        self._row_count = row_count
        self._device = device
        self._window_plans: dict[int, tuple[list[_WindowBatch], Tensor]] = {}  # By maximum length.

    @classmethod
    def from_chunks(cls, chunks: Sequence[Tensor], stride: int, min_gap: int) -> "GappedPacking":
        """Return a packing with gaps of `min_gap` rows or more after subsampling by `stride`."""
        lengths = [len(chunk) for chunk in chunks]
        extents = [_round_up(length, stride) + min_gap * stride for length in lengths]
        *starts, end = accumulate(extents, initial=0)
        return cls(lengths, starts, _round_up(end, _OUTPUT_ROW_MULTIPLE * stride), chunks[0].device)

    def pack(self, chunks: Sequence[Tensor]) -> Tensor:
        """Return the matrix that holds the chunks [frames, channels], with zeros in its gaps."""
        rows = chunks[0].new_zeros(self._row_count, chunks[0].shape[1])
        return rows.index_copy_(0, self._chunk_rows, super().pack(chunks))

    def subsample(self, stride: int, *, keeps_remainder: bool = False) -> "GappedPacking":
        """Return the packing after each `stride` rows have become one."""
        if stride == 1:
            return self
        lengths = self._divide_lengths(stride, keeps_remainder)
        starts = [start // stride for start in self._starts]
        return GappedPacking(lengths, starts, self._row_count // stride, self._device)

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        """Return `rows` as one part, after setting its gaps to 0 in place."""
        return [self.zero_gaps(rows)]

    def zero_gaps(self, rows: Tensor, stride: int = 1) -> Tensor:
        """Set the gaps of `rows` to 0 in place, after its subsampling by `stride`."""
        is_gap = self._is_gap[::stride]
        return rows.masked_fill_(is_gap.view(-1, *[1] * (rows.ndim - 1)), 0)

    def remove_gaps(self, rows: Tensor) -> Tensor:
        """Return the chunks' rows alone."""
        return rows.index_select(0, self._chunk_rows)

    def map_windows(self, function: WindowFunction, rows: Tensor, max_length: int) -> Tensor:
        """Return the packed results of `function` on each `max_length` frames of each chunk."""
        if max_length not in self._window_plans:
            self._window_plans[max_length] = self._plan_windows(max_length)
        batches, output_indices = self._window_plans[max_length]
        outputs = [
            function(rows[row_indices], is_padding).flatten(0, 1)
            for row_indices, is_padding in batches
        ]
        return torch.cat(outputs).index_select(0, output_indices)

    def _plan_windows(self, max_length: int) -> tuple[list[_WindowBatch], Tensor]:
        """Return the batches of windows, and the index in their joined outputs of each row."""
        windows = [
            (start + offset, min(length - offset, max_length))
            for start, length in zip(self._starts, self.lengths, strict=True)
            for offset in range(0, length, max_length)
        ]
        windows_by_length = map_reduce(
            windows, lambda window: min(_round_up(window[1], _WINDOW_MULTIPLE), max_length)
        )
        batches = []
        output_indices = np.zeros(self._row_count, np.int64)  # A gap can take any output.
        output_count = 0
        for padded_length, batch_windows in windows_by_length.items():
            starts, lengths = np.array(batch_windows).T[:, :, None]
            offsets = np.arange(padded_length)
            row_indices, is_frame = starts + np.minimum(offsets, lengths - 1), offsets < lengths
            output_indices[row_indices[is_frame]] = output_count + np.flatnonzero(is_frame)
            output_count += is_frame.size
            batches.append(
                _WindowBatch(self._upload_array(row_indices), self._upload_array(~is_frame))
            )
        return batches, self._upload_array(output_indices)

    @cached_property
    def _chunk_rows(self) -> Tensor:
        """The indices of the rows that are not in a gap."""
        shifts = np.add(self._starts, self.lengths) - np.cumsum(self.lengths)
        return self._upload_array(np.arange(sum(self.lengths)) + np.repeat(shifts, self.lengths))

    @cached_property
    def _is_gap(self) -> Tensor:
        is_gap = torch.ones(self._row_count, dtype=torch.bool, device=self._device)
        return is_gap.index_fill_(0, self._chunk_rows, False)

    def _upload_array(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True)


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
