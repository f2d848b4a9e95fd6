"""Splitting a recording into chunks for an acoustic network, and splicing their emissions.

Voice activity detection first separates speech, with some padding, from the long gaps around it.
A network would waste time on those gaps, hallucinate words for their noise or music, and miss
short utterances between them. Short pauses stay inside a chunk, which gives the network context.

Networks are trained on at most about 30 seconds, and the cost of attention is quadratic in the
length. Longer speech is therefore split at its quietest frames. Where that frame is in a pause, the
chunks are adjacent. Otherwise they overlap, and their emissions are spliced in a run of blanks.

A frame is one output frame of the network, which covers `stride` samples.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from asrlm.audio import vad
from asrlm.utils.arrays import Array

PADDING_SECONDS = 0.3  # This much audio is kept before and after speech.
_MIN_GAP_SECONDS = 0.8  # A shorter gap, between two paddings or at a recording's end, is kept too.
_BLOCK_SECONDS = 10  # The detector receives blocks of one size, which fixes its rounding.
# A chunk is chosen once this much audio follows its latest possible end. It covers a gap, the
# padding of the next speech and the audio that `vad.is_sustained_sound` reads.
_LOOKAHEAD_SECONDS = 3

_MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS = 5, 30  # The minimum applies to splits within speech.
_PAUSE_SECONDS = 0.4  # The energy is smoothed over this duration.
_CONTEXT_SECONDS = 2  # The energy of speech is measured over this duration on each side of a split.
_MAX_PAUSE_ENERGY_RATIO = 10**-2.5  # Relative to the speech on the quieter side: -25 dB.
_EXTENSION_SECONDS = 1.5  # Both chunks extend this far beyond a split that is not in a pause.

_DIGITAL_SILENCE_RATIO = 1e-5  # Relative to the peak amplitude.
_SILENCE_MARGIN_SECONDS = 0.2  # This much digital silence is kept at each end.


class AudioChunk(NamedTuple):
    """A part of a recording that is short enough for an acoustic network."""

    samples: Array  # Mono float32.
    start_frame: int  # The index in the recording of the chunk's first frame.
    has_speech: bool
    overlap_frames: int = 0  # The number of final frames that the next chunk also covers.


def split_into_chunks(
    blocks: Iterable[Array], rate: int, stride: int, *, use_vad: bool
) -> Iterator[AudioChunk]:
    """Yield chunks that cover a recording, which arrives as consecutive blocks of mono samples.

    Each chunk starts at a multiple of stride, and an empty recording has one empty chunk. Without
    `use_vad`, all audio counts as speech. The result does not depend on the block sizes.
    """
    chunker = Chunker(rate, stride, vad.VoiceActivityDetector(rate) if use_vad else None)
    for block in _resize_blocks(blocks, _BLOCK_SECONDS * rate):
        chunker.append_block(block)
        while chunker.is_full:
            yield chunker.pop_chunk()
    yield chunker.pop_chunk()
    while len(chunker.samples):
        yield chunker.pop_chunk()


def _resize_blocks(blocks: Iterable[Array], block_size: int) -> Iterator[Array]:
    """Yield the same samples in blocks of block_size, and then the remainder."""
    buffer = np.empty(0, np.float32)
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while len(buffer) >= block_size:
            yield buffer[:block_size]
            buffer = buffer[block_size:]
    yield buffer


class Chunker:
    """A queue of samples and their voice activity, from whose front chunks are removed."""

    def __init__(self, rate: int, stride: int, detector: vad.VoiceActivityDetector | None) -> None:
        self.samples = np.empty(0, np.float32)
        self._rate = rate
        self._stride = stride
        self._frame_rate = rate / stride
        self._max_frames = _MAX_CHUNK_SECONDS * rate // stride
        self._min_gap_seconds = _MIN_GAP_SECONDS
        self._detector = detector
        self._start_frame = 0  # The index in the recording of the queue's first frame.
        self._overlap_frames = 0  # The number of initial frames that the previous chunk covered.
        self._classified_count = 0  # The number of decisions that the detector has made.
        self._detections = np.empty(0, int)  # The queued VAD frames with speech, as indices.

    @property
    def is_full(self) -> bool:
        """Whether no later audio can change the first chunk."""
        return len(self.samples) > (_MAX_CHUNK_SECONDS + _LOOKAHEAD_SECONDS) * self._rate

    def append_block(self, block: Array) -> None:
        """Add the next samples of the recording."""
        self.samples = np.concatenate([self.samples, block])
        if self._detector:
            is_speech = self._detector.feed(block)
            detections = self._classified_count + np.flatnonzero(is_speech)
            self._detections = np.concatenate([self._detections, detections])
            self._classified_count += len(is_speech)

    def pop_chunk(self) -> AudioChunk:
        """Remove and return the first gap or region of speech, or its start if it is too long."""
        frame_count, has_speech = self._find_first_region()
        extension = 0
        if has_speech and frame_count > self._max_frames:
            frames = self.samples[: self._max_frames * self._stride].reshape(-1, self._stride)
            frame_count, extension = _find_split(frames.var(axis=1), self._frame_rate)
        frame_count = min(frame_count, self._max_frames)
        self._overlap_frames = 2 * extension
        samples = self.samples[: (frame_count + extension) * self._stride]
        chunk = AudioChunk(samples, self._start_frame, has_speech, self._overlap_frames)

        consumed_frames = frame_count - extension
        self.samples = self.samples[consumed_frames * self._stride :]
        self._start_frame += consumed_frames
        self._detections = self._detections[self._get_sample_offsets(self._detections) >= 0]
        return chunk

    def _find_first_region(self) -> tuple[int, bool]:
        """Return the frame count of the queue's first gap or speech, and whether it is speech."""
        queued_frames = math.ceil(len(self.samples) / self._stride)
        if not self._detector:
            return queued_frames, True
        # An overlap counts as speech, so that one chunk covers it for splicing.
        speech_frames = np.union1d(self._find_speech_frames(), np.arange(self._overlap_frames))
        if not len(speech_frames):
            return queued_frames, False
        padding = round(PADDING_SECONDS * self._frame_rate)
        min_gap = round(self._min_gap_seconds * self._frame_rate)
        starts, ends = speech_frames - padding, speech_frames + 1 + padding
        if starts[0] >= min_gap:
            return int(starts[0]), False
        gaps = np.append(starts[1:], queued_frames) - ends
        region_ends = ends[gaps >= min_gap]
        return int(region_ends[0]) if len(region_ends) else queued_frames, True

    def _find_speech_frames(self) -> Array:
        """Return the frame in the queue at which each VAD frame with speech starts."""
        run_starts = np.flatnonzero(np.diff(self._detections) > 1) + 1
        speech_offsets = [np.empty(0, int)]
        for offsets in np.split(self._get_sample_offsets(self._detections), run_starts):
            if not len(offsets):
                continue
            samples, run_seconds = self.samples[offsets[0] :], len(offsets) * vad.FRAME_SECONDS
            if not vad.is_sustained_sound(samples, self._rate, run_seconds):
                speech_offsets.append(offsets)
        return np.concatenate(speech_offsets) // self._stride

    def _get_sample_offsets(self, vad_frames: Array) -> Array:
        """Return the index in the queue of each VAD frame's first sample."""
        first_samples = np.round(vad_frames * vad.FRAME_SECONDS * self._rate).astype(int)
        return first_samples - self._start_frame * self._stride


def _find_split(energies: Array, frame_rate: float) -> tuple[int, int]:
    """Return the frame at which to split, and the frames by which both chunks extend beyond it."""

    def count_frames(seconds: float) -> int:
        return max(round(seconds * frame_rate), 1)

    min_frames = count_frames(_MIN_CHUNK_SECONDS)
    context = count_frames(_CONTEXT_SECONDS)
    window = np.hanning(count_frames(_PAUSE_SECONDS) + 2)  # Its first and last values are 0.
    smoothed = np.convolve(energies, window / window.sum(), "same")
    split_frame = min_frames + int(smoothed[min_frames:-context].argmin())
    left_peak = energies[split_frame - context : split_frame].max()
    right_peak = energies[split_frame : split_frame + context].max()
    if smoothed[split_frame] <= _MAX_PAUSE_ENERGY_RATIO * min(left_peak, right_peak):
        return split_frame, 0
    # An overlap is computed twice, so overlapping chunks have at least half the maximum length.
    middle_frame = len(energies) // 2
    split_frame = middle_frame + int(smoothed[middle_frame:-context].argmin())
    return split_frame, count_frames(_EXTENSION_SECONDS)


def trim_digital_silence(samples: Array, rate: int, stride: int) -> tuple[Array, int]:
    """Return the samples without leading and trailing digital silence, and their frame offset.

    Feature extractors normalise over a whole chunk, where the log-energy of digital silence would
    dominate the statistics. At least one sample must be non-zero.
    """
    amplitudes = np.abs(samples)
    is_audible = amplitudes > _DIGITAL_SILENCE_RATIO * amplitudes.max()
    first_sample = int(is_audible.argmax())
    last_sample = len(samples) - 1 - int(is_audible[::-1].argmax())
    margin_samples = round(_SILENCE_MARGIN_SECONDS * rate)
    start_frame = max(first_sample - margin_samples, 0) // stride
    end_frame = (last_sample + margin_samples) // stride + 1
    return samples[start_frame * stride : end_frame * stride], start_frame


def find_splice_frame(earlier: Array, later: Array) -> int:
    """Return the frame of an overlap at which to switch from the earlier chunk to the later one.

    Each boolean array [frames] marks where one chunk's greedy path has a label. The result is the
    middle of their longest common run of blanks, so that a label that they emit one frame apart is
    neither lost nor duplicated. The outer quarters are excluded, because there one of the chunks
    may contain only part of a word.
    """
    margin = len(earlier) // 4
    has_label = earlier | later
    run_boundaries = np.flatnonzero(np.r_[True, has_label[margin : len(earlier) - margin], True])
    longest_run = np.diff(run_boundaries).argmax()
    return margin + int(run_boundaries[longest_run] + run_boundaries[longest_run + 1]) // 2
