"""Arranging decoded blocks on the recording's timeline, at one sample rate and channel count.

Silence is inserted where a track starts late or audio is missing, so that later words keep their
times and subtitles remain synchronised with the video.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from asrlm.audio.defects import Defect
from asrlm.audio.ffmpeg import MAX_JITTER_SECONDS, TimedBlock
from asrlm.audio.samples import BLOCK_SAMPLES, mix_down
from asrlm.utils.arrays import Array

# All the inserted silence is limited to this duration, plus this multiple of the decoded audio's.
_MAX_SILENCE_SECONDS, _MAX_SILENCE_RATIO = 3600, 10
# Timestamps that jump, and return within this duration of audio, were corrupt.
_MAX_OUTLIER_SECONDS = 10


class Timeline:
    """Converts the blocks of successive parts into consecutive float32 [length, channels] arrays.

    `defects` receives the damage that is found.
    """

    def __init__(self, rate: int, channel_count: int, defects: list[Defect]) -> None:
        self._rate = rate
        self._channel_count = channel_count
        self._defects = defects
        self._resampler: soxr.ResampleStream | None = None
        self._input_rate = rate
        self._silence_budget_seconds: float = _MAX_SILENCE_SECONDS
        self.seconds = 0.0  # The end of the output so far.

    def append_part(self, blocks: Iterable[TimedBlock], origin: float) -> Iterator[Array]:
        """Yield the samples of a part whose timestamp 0 is at `origin` seconds."""
        for block in _correct_outliers(blocks):
            start = self.seconds
            gap_seconds = origin + block.timestamp - start
            if gap_seconds > self._silence_budget_seconds:
                description = (
                    f"ignored a jump of {gap_seconds:.0f} s in the timestamps at {start:.2f} s"
                )
                self._defects.append(Defect(start, start, description))
                origin -= gap_seconds
            else:
                if gap_seconds < -MAX_JITTER_SECONDS:  # The clock was reset.
                    origin -= gap_seconds
                elif gap_seconds > (0 if block.follows_damage else MAX_JITTER_SECONDS):
                    yield from self._append_silence(gap_seconds)
                if block.follows_damage:
                    self._defects.append(Defect(start, self.seconds))
            self._silence_budget_seconds += _MAX_SILENCE_RATIO * len(block.samples) / block.rate
            yield from self._append_samples(self._clean_samples(block), block.rate)
        yield from self._flush_resampler()

    def _append_silence(self, seconds: float) -> Iterator[Array]:
        self._silence_budget_seconds -= seconds
        sample_count = round(seconds * self._rate)
        for offset in range(0, sample_count, BLOCK_SAMPLES):
            shape = min(BLOCK_SAMPLES, sample_count - offset), self._channel_count
            yield from self._append_samples(np.zeros(shape, np.float32), self._rate)

    def _clean_samples(self, block: TimedBlock) -> Array:
        """Return finite samples with the recording's number of channels."""
        samples = block.samples
        if not np.isfinite(samples).all():
            is_finite = np.isfinite(samples)
            times = self.seconds + np.flatnonzero(~is_finite.all(axis=1)) / block.rate
            self._defects.append(Defect(float(times[0]), float(times[-1])))
            samples = np.where(is_finite, samples, np.float32(0))
        if samples.shape[1] != self._channel_count:  # Each channel then has all of the speech.
            samples = np.repeat(mix_down(samples)[:, None], self._channel_count, axis=1)
        return samples

    def _append_samples(self, samples: Array, rate: int) -> Iterator[Array]:
        self.seconds += len(samples) / rate
        if rate != self._input_rate:
            yield from self._flush_resampler()
            if rate != self._rate:
                self._resampler = soxr.ResampleStream(rate, self._rate, self._channel_count)
            self._input_rate = rate
        if self._resampler:
            samples = self._resampler.resample_chunk(np.ascontiguousarray(samples))
        yield samples

    def _flush_resampler(self) -> Iterator[Array]:
        if resampler := self._resampler:
            self._resampler, self._input_rate = None, self._rate
            yield resampler.resample_chunk(np.empty((0, self._channel_count), np.float32), True)


def _correct_outliers(blocks: Iterable[TimedBlock]) -> Iterator[TimedBlock]:
    """Undo a jump in the timestamps if a jump in the opposite direction soon follows it."""
    held: list[TimedBlock] = []  # The blocks since a jump, which can still prove to be corrupt.
    held_seconds = first_jump = 0.0
    previous_end = None
    for block in blocks:
        jump = 0 if previous_end is None else block.timestamp - previous_end
        previous_end = block.end_timestamp
        is_jump = abs(jump) > MAX_JITTER_SECONDS
        if is_jump and held and abs(first_jump + jump) < abs(first_jump) / 2:
            held = [item._replace(timestamp=item.timestamp - first_jump) for item in held]
            is_jump, held_seconds = False, _MAX_OUTLIER_SECONDS
        if is_jump or held_seconds >= _MAX_OUTLIER_SECONDS:
            yield from held
            held, held_seconds, first_jump = [], 0.0, jump
        if is_jump or held:
            held.append(block)
            held_seconds += block.end_timestamp - block.timestamp
        else:
            yield block
    yield from held
