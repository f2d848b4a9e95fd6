"""Recognition of live audio, an utterance at a time.

The acoustic models attend to the whole of their input, so they cannot extend an earlier output.
An utterance's final text is computed once, when it has ended, by the stages that transcribe a file.
Partial text is a first pass over the audio so far, which is discarded and so never affects it.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from numbers import Real
from time import perf_counter
from typing import NamedTuple

import numpy as np

from asrlm.acoustic.chunking import AudioChunk
from asrlm.acoustic.endpointing import MIN_ENDPOINT_SECONDS, Endpointer
from asrlm.audio.live import LiveSamples, SampleConverter
from asrlm.audio.reading import AudioBlock
from asrlm.data.transcript import Transcript, TranscriptDetails
from asrlm.decoding.hotwords import Hotwords
from asrlm.pipeline.builder import Pipeline
from asrlm.pipeline.config import DEFAULT_ENDPOINT_SECONDS
from asrlm.pipeline.long_form import Segment
from asrlm.pipeline.mismatch import MismatchReporter
from asrlm.runtime.resources import Resources
from asrlm.text.scripts import join_texts
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

_MAX_PARTIAL_LOAD = 0.4  # The fraction of real time that computing partial text can take.


class StreamResult(NamedTuple):
    """The state of a RecognizerStream after a block of audio."""

    text: str  # All the text so far: `stable`, and then `partial`.
    stable: str  # The text of all final utterances.
    partial: str  # The current utterance's first-pass text, which can still change.
    utterances: tuple[Transcript, ...]  # Those that this block made final.


class LiveDecoder:
    """Decodes live audio at `rate` Hz into a segment for each utterance."""

    def __init__(
        self,
        pipeline: Pipeline,
        rate: int,
        endpoint_seconds: float = DEFAULT_ENDPOINT_SECONDS,
        hotwords: Hotwords = None,
    ) -> None:
        self._acoustic = acoustic = pipeline.get_acoustic_model()
        self._long_form = pipeline.build_long_form_decoder(hotwords)
        self._converter = SampleConverter(rate, acoustic.rate)
        self._endpointer = Endpointer(
            acoustic.rate, acoustic.network.stride, endpoint_seconds, use_vad=acoustic.use_vad
        )
        self.audio_seconds = 0.0  # The duration that has been fed.
        self._chunks: deque[AudioChunk] = deque()  # Complete, and not yet decoded.
        # After a split within speech, the emissions that no segment covers yet. The next chunk
        # also covers the last `_overlap_frames` of them.
        self._pending_emissions: Array | None = None
        self._overlap_frames = 0
        self._has_segment = False

    def feed(self, samples: LiveSamples) -> Iterator[Segment]:
        """Yield the segments that `samples` complete."""
        for block in self._converter.feed(samples):
            self.audio_seconds += len(block) / self._acoustic.rate
            self._chunks.extend(self._endpointer.feed(block))
        return self._decode_chunks()

    def flush(self) -> Iterator[Segment]:
        """Yield the remaining segments. Audio without any speech has one empty segment."""
        self._endpointer.append_block(self._converter.flush())
        self._chunks.extend(self._endpointer.flush())
        yield from self._decode_chunks()
        if not self._has_segment:
            yield self._decode_chunk(self._endpointer.peek_chunk())

    def decode_partial(self) -> str:
        """Return the first-pass text of the speech after the last segment."""
        chunk = self._endpointer.peek_chunk()
        if not chunk.has_speech:
            return ""
        emissions, _ = self._extend_emissions(chunk)
        return self._long_form.decoder.decode(emissions, hotwords=self._long_form.hotwords).text

    def _decode_chunks(self) -> Iterator[Segment]:
        """A chunk leaves the queue once it is decoded, so a KeyboardInterrupt does not lose it."""
        while self._chunks:
            segment = self._decode_chunk(self._chunks[0]) if self._chunks[0].has_speech else None
            self._chunks.popleft()
            if segment:
                yield segment

    def _decode_chunk(self, chunk: AudioChunk) -> Segment:
        """Decode up to the chunk's end, or only up to a pause if the next chunk overlaps it."""
        emissions, start_frame = self._extend_emissions(chunk)
        window = emissions[: len(emissions) - chunk.overlap_frames]
        is_final = not chunk.overlap_frames
        segment = self._long_form.decode_window(window, start_frame, is_final=is_final)
        self._pending_emissions = None if is_final else emissions[len(segment.emissions) :]
        self._overlap_frames = chunk.overlap_frames
        self._has_segment = True
        return segment

    def _extend_emissions(self, chunk: AudioChunk) -> tuple[Array, int]:
        """Return the pending emissions spliced with the chunk's, and their first frame."""
        if self._pending_emissions is None:
            return self._acoustic.emit_chunk(chunk), chunk.start_frame
        earlier, overlap = np.split(self._pending_emissions, [-self._overlap_frames])
        emissions = np.concatenate([earlier, self._acoustic.emit_chunk(chunk, overlap)])
        return emissions, chunk.start_frame - len(earlier)


def decode_live_blocks(pipeline: Pipeline, blocks: Iterable[AudioBlock]) -> Iterator[Segment]:
    """Yield each utterance of a recording as soon as the blocks that end it have arrived."""
    decoder = None
    for samples, rate in blocks:
        decoder = decoder or LiveDecoder(pipeline, rate)
        yield from decoder.feed(samples)
    if decoder:
        yield from decoder.flush()


class RecognizerStream:
    """One recording that is transcribed as its audio arrives. See `Recognizer.stream`."""

    def __init__(
        self,
        pipeline: Pipeline,
        resources: Resources,
        rate: int,
        hotwords: Hotwords,
        endpoint_seconds: float,
        partial_seconds: float | None,
    ) -> None:
        _check_seconds("endpoint_seconds", endpoint_seconds, MIN_ENDPOINT_SECONDS)
        if partial_seconds is not None:
            _check_seconds("partial_seconds", partial_seconds, 0)
        self._resources = resources
        self._decoder = LiveDecoder(pipeline, rate, endpoint_seconds, hotwords)
        self._model_name = pipeline.decoder.labels.model
        self._separator = pipeline.decoder.word_separator
        self._partial_seconds = math.inf if partial_seconds is None else partial_seconds
        self._next_partial_time = self._partial_seconds  # In seconds of audio.
        self._utterances: list[Transcript] = []
        self._stable_text = self._partial_text = ""
        self._transcript: Transcript | None = None  # Set by `finish`.

    def feed(self, samples: LiveSamples) -> StreamResult:
        """Process the next block of audio, of any size, and return the text so far.

        `samples` is an array or a tensor of floats or integers, or the bytes of 16-bit
        little-endian mono PCM. An invalid block is refused whole, and the stream remains usable.
        """
        if self._transcript is not None:
            raise InputError("the stream has finished; start another with recognizer.stream()")
        earlier_count = len(self._utterances)
        with self._resources.activate():
            self._add_utterances(self._decoder.feed(samples))
            if self._decoder.audio_seconds >= self._next_partial_time:
                self._update_partial_text()
        text = join_texts([self._stable_text, self._partial_text], self._separator)
        utterances = tuple(self._utterances[earlier_count:])
        return StreamResult(text, self._stable_text, self._partial_text, utterances)

    def finish(self) -> Transcript:
        """End the audio, and return the whole transcript, with word times from its start."""
        if self._transcript is None:
            with self._resources.activate():
                self._add_utterances(self._decoder.flush())
            utterances = self._utterances or [Transcript.make_empty()]
            self._transcript = Transcript.concatenate(utterances, self._separator)
            MismatchReporter().check(self._model_name, self._transcript, "the stream")
        return self._transcript

    def _add_utterances(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            self._partial_text = ""
            self._next_partial_time = self._decoder.audio_seconds + self._partial_seconds
            best = segment.final.best()
            if best.text:
                self._utterances.append(_detach_from_lattice(best))
                self._stable_text = join_texts([self._stable_text, best.text], self._separator)

    def _update_partial_text(self) -> None:
        """Recompute the partial text, and delay the next update in proportion to its cost."""
        start_time = perf_counter()
        self._partial_text = self._decoder.decode_partial()
        min_interval = (perf_counter() - start_time) / _MAX_PARTIAL_LOAD
        interval = max(self._partial_seconds, min_interval)
        self._next_partial_time = self._decoder.audio_seconds + interval


def _check_seconds(name: str, seconds: object, min_seconds: float) -> None:
    if not (isinstance(seconds, Real) and min_seconds <= float(seconds) < math.inf):
        raise InputError(f"`{name}` must be a finite number >= {min_seconds}, got {seconds!r:.40}")


def _detach_from_lattice(transcript: Transcript) -> Transcript:
    """Return a copy with its details computed, which does not keep the lattice in memory."""
    details = TranscriptDetails(transcript.words, transcript.score, transcript.scores)
    return Transcript(transcript.text, lambda: details)
