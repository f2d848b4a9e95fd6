"""Live audio: blocks of samples from an application, and pipes that deliver audio slowly."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from queue import Empty, Queue
from threading import Thread

import numpy as np
import soxr
from numpy.typing import ArrayLike

from asrlm.audio.reading import AudioBlock
from asrlm.audio.samples import mix_down, to_channels, validate_rate
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

# An array or a tensor, or the bytes of 16-bit little-endian mono PCM.
LiveSamples = ArrayLike | bytes | bytearray | memoryview

_BLOCK_SECONDS = 0.1
_PCM_DTYPE = np.dtype("<i2")

# A pipe is live if it falls this far behind a writer of this many times real time...
_MAX_FILE_DELAY_SECONDS, _MIN_FILE_SPEED = 1.5, 20
_PROBE_SECONDS = 300  # ...within this duration of audio.
_MAX_QUEUED_BLOCKS = 256  # About a minute of a pipe's blocks.


class SampleConverter:
    """Converts blocks of any size and sample type at `rate` Hz to mono float32 at `target_rate`.

    The input is regrouped into blocks of one duration first, so nothing that follows, including
    rounding, depends on the caller's block sizes.
    """

    def __init__(self, rate: int, target_rate: int) -> None:
        rate = validate_rate(rate)
        self._block_size = round(_BLOCK_SECONDS * rate)
        self._resampler = None
        if rate != target_rate:
            self._resampler = soxr.ResampleStream(rate, target_rate, num_channels=1)
        self._buffer: Array | None = None  # [length, channels], shorter than a block.
        self._incomplete_sample = b""

    def feed(self, samples: LiveSamples) -> list[Array]:
        """Return the blocks that `samples` complete. Invalid samples change nothing."""
        channels = self._read_channels(samples)
        if not channels.size:
            return []
        buffer = channels.copy() if self._buffer is None else np.vstack([self._buffer, channels])
        *blocks, remainder = np.split(buffer, range(0, len(buffer) + 1, self._block_size)[1:])
        self._buffer = remainder.copy()
        return [self._convert_block(block, is_last=False) for block in blocks]

    def flush(self) -> Array:
        """Return the last block, at the end of the audio."""
        if self._buffer is None:
            return np.empty(0, np.float32)
        remainder, self._buffer = self._buffer, None
        return self._convert_block(remainder, is_last=True)

    def _read_channels(self, samples: LiveSamples) -> Array:
        """Return float32 samples [length, channels], with the channel count of earlier blocks."""
        if isinstance(samples, bytes | bytearray | memoryview):
            samples = self._read_pcm(memoryview(samples))
        try:
            channels = to_channels(samples)
        except InputError:
            raise InputError(
                "`samples` must be 16-bit PCM bytes, or an array of finite numbers with one or two "
                f"axes, got {' '.join(repr(samples).split()):.40}"
            ) from None
        if self._buffer is None or not channels.size:
            return channels
        channel_count = self._buffer.shape[1]
        if channel_count not in channels.shape:
            raise InputError(
                f"`samples` must have the first block's channel count, {channel_count}, "
                f"got {channels.shape[1]}"
            )
        # In a very short block, the channels are the longer axis.
        return channels if channels.shape[1] == channel_count else channels.T

    def _read_pcm(self, view: memoryview) -> Array:
        """Return the whole samples in bytes, and keep an odd byte for the next block."""
        if view.itemsize > 1:  # A view of an array has that array's sample type.
            return np.asarray(view)
        data = self._incomplete_sample + view.tobytes()
        samples = np.frombuffer(data, _PCM_DTYPE, len(data) // _PCM_DTYPE.itemsize)
        self._incomplete_sample = data[samples.nbytes :]
        return samples

    def _convert_block(self, block: Array, *, is_last: bool) -> Array:
        samples = mix_down(block)
        return self._resampler.resample_chunk(samples, is_last) if self._resampler else samples


class PipeReader:
    """An iterable of a pipe's blocks, which a thread reads ahead.

    A sound card's writer drops audio if the pipe is not read while an utterance is recognised.
    """

    def __init__(self, blocks: Iterable[AudioBlock]) -> None:
        # The last item is the error that ended the blocks, or None.
        self._queue: Queue[AudioBlock | Exception | None] = Queue(_MAX_QUEUED_BLOCKS)
        self._probed_items: deque[AudioBlock | Exception | None] = deque()
        Thread(target=self._read_blocks, args=(blocks,), daemon=True).start()

    def probe_is_live(self) -> bool:
        """Wait until the pipe ends, stalls or proves fast, and return whether it stalled."""
        item = self._queue.get()  # The writer's start-up time does not count.
        deadline = time.monotonic() + _MAX_FILE_DELAY_SECONDS
        audio_seconds = 0.0
        while True:
            self._probed_items.append(item)
            if not isinstance(item, tuple) or audio_seconds >= _PROBE_SECONDS:
                return False
            samples, rate = item
            audio_seconds += len(samples) / rate
            timeout = deadline + audio_seconds / _MIN_FILE_SPEED - time.monotonic()
            try:
                item = self._queue.get(timeout=max(timeout, 0))
            except Empty:
                return True

    def __iter__(self) -> Iterator[AudioBlock]:
        while item := self._probed_items.popleft() if self._probed_items else self._queue.get():
            if isinstance(item, Exception):
                raise item
            yield item

    def _read_blocks(self, blocks: Iterable[AudioBlock]) -> None:
        try:
            for block in blocks:
                self._queue.put(block)
        except Exception as error:  # It is raised again in the thread that iterates.
            self._queue.put(error)
        else:
            self._queue.put(None)
