"""Long-form decoding: a recording is decoded and rescored in segments of up to a minute.

Memory is then independent of the recording's length, and a stopped run can resume at a segment
boundary. A segment ends in a pause between words, and is split at its longer pauses into sentences,
each of which the language models score from their start state.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise, starmap
from typing import NamedTuple

import numpy as np

from asrlm.data.labels import DEFAULT_FRAME_SECONDS
from asrlm.decoding.decoder import Decoder
from asrlm.decoding.hotwords import Hotwords
from asrlm.lattice.concatenation import concatenate_lattices, shift_times
from asrlm.lattice.lattice import Lattice
from asrlm.rescoring.rescorer import Rescorer
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.streams import RecordingEnd, iter_batches, mark_recording_end, split_recordings

_MAX_SEGMENT_SECONDS = 60
_MIN_SENTENCE_PAUSE_SECONDS = 0.6


class Segment(NamedTuple):
    """The result for consecutive frames of a recording. Lattice times are the recording's."""

    end_frame: int  # The first frame of the next segment.
    emissions: Array  # [frames, labels], sparse frames, or a transducer's frames.
    first_pass: Lattice
    final: Lattice  # The same object as first_pass if there is no rescorer.


# A recording's chunks of emissions, and the frame at which the first one starts.
RecordingEmissions = tuple[Iterable[Array], int]


@dataclass
class _SearchedSegment:
    """A segment after the first pass, as the lattices of its sentences."""

    end_frame: int
    emissions: Array
    sentences: list[Lattice]
    offset_seconds: list[float]  # The start of each sentence in the recording.
    rescored_sentences: list[Lattice] | None = None


def get_max_segment_frames(decoder: Decoder) -> int:
    """Return the length of the longest emissions that are decoded without segmentation."""
    return round(_MAX_SEGMENT_SECONDS / _get_frame_seconds(decoder))


@dataclass(frozen=True)
class LongFormDecoder:
    """Decodes a stream of emissions into segments. Each depends on its own frames alone."""

    decoder: Decoder
    rescorer: Rescorer | None
    hotwords: Hotwords = None

    def decode(self, emissions: Iterable[Array], start_frame: int = 0) -> Iterator[Segment]:
        """Yield the segments of emissions, which arrive in [frames, labels] chunks of any size.

        `start_frame` is the position of the first chunk: 0, or the end of an earlier segment.
        """
        return map(self._finish_segment, self._search_segments(emissions, start_frame))

    def decode_all(self, recordings: Iterable[RecordingEmissions]) -> Iterator[Iterator[Segment]]:
        """Yield what `decode` returns for each recording, to be read in order.

        Each step of a neural LM reads all its weights, so short recordings are rescored together,
        unless the rounding, and so the results, would depend on the batch.
        """
        rescorer = self.rescorer
        if not (rescorer and rescorer.has_neural_lm and rescorer.is_batch_invariant):
            return starmap(self.decode, recordings)
        searched = map(mark_recording_end, starmap(self._search_segments, recordings))
        # No segment that another one follows is shorter, so none of those waits for a batch.
        min_frames = get_max_segment_frames(self.decoder) // 2
        batches = iter_batches(chain.from_iterable(searched), min_frames, _count_frames)
        stream = chain.from_iterable(_rescore_batch(rescorer, batch) for batch in batches)
        return (map(self._finish_segment, segments) for segments in split_recordings(stream))

    def _search_segments(
        self, emissions: Iterable[Array], start_frame: int
    ) -> Iterator[_SearchedSegment]:
        max_frames = get_max_segment_frames(self.decoder)
        buffer = None
        for chunk in emissions:
            buffer = chunk if buffer is None else np.concatenate([buffer, chunk])
            while len(buffer) > max_frames:
                sentence_ends = self._find_sentence_ends(buffer[:max_frames], is_final=False)
                yield self._search_segment(buffer, start_frame, sentence_ends)
                buffer = buffer[sentence_ends[-1] :]
                start_frame += sentence_ends[-1]
        if buffer is None:
            return
        if start_frame:
            sentence_ends = self._find_sentence_ends(buffer, is_final=True)
        else:  # A recording that fits in one segment is decoded as one utterance.
            sentence_ends = [len(buffer)]
        yield self._search_segment(buffer, start_frame, sentence_ends)

    def decode_window(self, window: Array, start_frame: int, *, is_final: bool) -> Segment:
        """Return the segment that ends with `window` if is_final, and else in one of its pauses."""
        sentence_ends = self._find_sentence_ends(window, is_final=is_final)
        return self._finish_segment(self._search_segment(window, start_frame, sentence_ends))

    def _find_sentence_ends(self, window: Array, *, is_final: bool) -> list[int]:
        """Return the frames of window at which sentences end; the last one ends the segment.

        That is the window's end if is_final, and else the middle of its second half's longest
        pause. Pauses are the gaps between the words of `Decoder.find_word_spans`.
        """
        frame_seconds = _get_frame_seconds(self.decoder)
        word_spans = self.decoder.find_word_spans(window, self.hotwords)
        edge_frames = np.r_[0, word_spans.ravel(), len(window)]
        pauses = edge_frames.reshape(-1, 2)  # [words + 1, 2]: start and end frame.

        # A model can emit a full stop late in a pause, and it belongs to the word before.
        text_frames = np.append(-1, self.decoder.find_text_frames(window))
        last_text_frames = text_frames[np.searchsorted(text_frames, pauses[:, 1]) - 1]
        split_frames = np.maximum(pauses.sum(axis=1) // 2, last_text_frames + 1)

        if is_final:
            segment_end, inner = len(window), slice(1, -1)
        else:
            second_half_pauses = pauses.clip(len(window) // 2, None)
            longest = int(np.diff(second_half_pauses).argmax())
            midpoint = int(second_half_pauses[longest].mean())
            segment_end, inner = max(midpoint, int(split_frames[longest])), slice(1, longest)
        is_sentence_end = np.diff(pauses).ravel() * frame_seconds >= _MIN_SENTENCE_PAUSE_SECONDS
        return [*split_frames[inner][is_sentence_end[inner]].tolist(), segment_end]

    def _search_segment(
        self, buffer: Array, start_frame: int, sentence_ends: list[int]
    ) -> _SearchedSegment:
        frame_seconds = _get_frame_seconds(self.decoder)
        spans = list(pairwise([0, *sentence_ends]))
        offsets = [(start_frame + start) * frame_seconds for start, _ in spans]
        sentences = [
            self.decoder.lattice(buffer[start:end], hotwords=self.hotwords) for start, end in spans
        ]
        frame_count = sentence_ends[-1]
        return _SearchedSegment(start_frame + frame_count, buffer[:frame_count], sentences, offsets)

    def _finish_segment(self, segment: _SearchedSegment) -> Segment:
        """Rescore the sentences unless a batch has done so, and join their lattices."""
        first_pass = final = _join_sentences(segment.sentences, segment.offset_seconds)
        if self.rescorer:
            rescored = segment.rescored_sentences or _rescore_on_one_core(
                self.rescorer, segment.sentences
            )
            final = _join_sentences(rescored, segment.offset_seconds)
        return Segment(segment.end_frame, segment.emissions, first_pass, final)


def _count_frames(item: _SearchedSegment | RecordingEnd) -> int:
    return 0 if isinstance(item, RecordingEnd) else len(item.emissions)


def _rescore_batch(
    rescorer: Rescorer, batch: list[_SearchedSegment | RecordingEnd]
) -> list[_SearchedSegment | RecordingEnd]:
    """Set the `rescored_sentences` of the segments in `batch`, and return it."""
    segments = [item for item in batch if isinstance(item, _SearchedSegment)]
    sentences = [sentence for segment in segments for sentence in segment.sentences]
    with suppress(InputError):  # `_finish_segment` raises it again, for its own recording only.
        rescored = iter(_rescore_on_one_core(rescorer, sentences))
        for segment in segments:
            segment.rescored_sentences = list(islice(rescored, len(segment.sentences)))
    return batch


def _get_frame_seconds(decoder: Decoder) -> float:
    return decoder.labels.frame_seconds or DEFAULT_FRAME_SECONDS


def _join_sentences(lattices: Sequence[Lattice], offset_seconds: Sequence[float]) -> Lattice:
    return concatenate_lattices(list(map(shift_times, lattices, offset_seconds)))


def _rescore_on_one_core(rescorer: Rescorer, lattices: list[Lattice]) -> list[Lattice]:
    """The other cores run the acoustic model, and their number would change the rounding."""
    if not rescorer.has_neural_lm:
        return list(rescorer.rescore_all(lattices))
    from asrlm.runtime.inference_pool import map_on_inference_threads  # Imports PyTorch.

    return next(map_on_inference_threads(list, [rescorer.rescore_all(lattices)]))
