"""Endpointing: splitting live audio into utterances as soon as each one has ended.

The chunks are those of chunking.py, with a shorter gap between them. A file's chunker looks half a
minute ahead, and this one decides after every block.
"""

from collections.abc import Iterator

from asrlm.acoustic.chunking import PADDING_SECONDS, AudioChunk, Chunker
from asrlm.audio import vad
from asrlm.utils.arrays import Array

# A shorter pause would leave no gap after the padding, which is how an utterance's end is detected.
MIN_ENDPOINT_SECONDS = 0.4
# After this duration, the shortest pause ends an utterance. This limits the delay of its first
# words, and the cost of each partial result.
_LONG_UTTERANCE_SECONDS = 10


class Endpointer(Chunker):
    """A chunker for live audio, in which a pause of `endpoint_seconds` ends an utterance.

    Without `use_vad` there are no pauses, and only the maximum length ends a chunk.
    """

    def __init__(self, rate: int, stride: int, endpoint_seconds: float, *, use_vad: bool) -> None:
        super().__init__(rate, stride, vad.VoiceActivityDetector(rate) if use_vad else None)
        self._endpoint_seconds = endpoint_seconds

    def feed(self, block: Array) -> Iterator[AudioChunk]:
        """Append a short block of mono samples, and yield the chunks that it completes."""
        self.append_block(block)
        while self._has_complete_chunk():
            yield self.pop_chunk()

    def flush(self) -> Iterator[AudioChunk]:
        """Yield the remaining chunks, at the end of the audio."""
        while len(self.samples):
            yield self.pop_chunk()

    def peek_chunk(self) -> AudioChunk:
        """Return the incomplete chunk, which stays in the queue."""
        _, has_speech = self._find_first_region()
        return AudioChunk(self.samples, self._start_frame, has_speech)

    def _has_complete_chunk(self) -> bool:
        """Return whether the queue's first gap or utterance has ended, or has to be split."""
        is_long = len(self.samples) > _LONG_UTTERANCE_SECONDS * self._rate
        pause_seconds = MIN_ENDPOINT_SECONDS if is_long else self._endpoint_seconds
        self._min_gap_seconds = pause_seconds - PADDING_SECONDS
        frame_count, _ = self._find_first_region()
        return self.is_full or 0 < frame_count * self._stride < len(self.samples)
