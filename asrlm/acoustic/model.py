"""The acoustic model: converts recordings of any length to emissions, with any AcousticNetwork.

Emissions are natural-log label probabilities, with one frame for every `network.stride` samples.
The stages are generators, so memory does not grow with the length of a recording:

1. Each recording is resampled and split into chunks of up to 30 seconds, each of which is either
   speech or a gap between speech (see chunking.py).
2. The chunks of all recordings pass through the network as one stream, so that a batch can span
   several recordings. A chunk that has no speech, is very short or is wholly before
   `Recording.start_frame` bypasses the network and becomes blanks.
3. The emissions of overlapping chunks are spliced.

The emissions of a model with thousands of labels are sparse frames (see data/sparse_matrix.py).
A transducer's frames (see data/transducer.py) pass through the same stages in place of emissions.
"""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from asrlm.acoustic.chunking import (
    AudioChunk,
    find_splice_frame,
    split_into_chunks,
    trim_digital_silence,
)
from asrlm.acoustic.compact.weights import MODEL_TYPE as COMPACT_MODEL_TYPE
from asrlm.acoustic.label_pruning import prune_labels
from asrlm.acoustic.loading import load_acoustic_network, load_adapter_network
from asrlm.acoustic.network import AcousticNetwork, TransducerNetwork, iter_log_probs
from asrlm.audio.reading import AudioBlock, iter_audio_blocks, resample_blocks
from asrlm.data.emissions import is_stored_sparse
from asrlm.data.labels import Labels
from asrlm.data.presets import MODEL_ALIASES
from asrlm.data.sparse_matrix import is_sparse, to_dense
from asrlm.runtime.parallel import map_in_threads
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike
from asrlm.utils.streams import RecordingEnd, mark_recording_end, split_recordings

_MIN_CHUNK_SECONDS = 0.1  # A shorter chunk bypasses the network.
_SILENT_PEAK_TO_PEAK = 1e-20  # So does a chunk with a smaller amplitude.
# Quieter audio is amplified to this, to stay above the energy floors of feature extractors.
_MIN_PEAK_TO_PEAK = 0.05
_SUPPRESSED_LOG_PROB = -30.0  # Of all labels but one, in a frame that bypasses the network.

# To supply a GPU, this many threads each read and chunk the start of one recording.
_READER_THREAD_COUNT = 8
_READ_AHEAD_CHUNKS = 10


class Recording(NamedTuple):
    """One input of `AcousticModel.emit_all`."""

    blocks: Iterable[AudioBlock]  # The audio, from its beginning.
    start_frame: int = 0  # The first frame to emit, which is above 0 when a run resumes.


class _PreparedChunk(NamedTuple):
    """A chunk that is waiting for the network's output."""

    frame_count: int  # The number of frames to emit.
    overlap_frames: int  # The number of final frames that the next chunk also covers.
    waveform: Array | None = None  # The network's input, or None if the chunk bypasses it.
    waveform_offset: int = 0  # The frames of digital silence trimmed from the start.


class _ChunkEmissions(NamedTuple):
    """The emissions of one chunk, before splicing."""

    log_probs: Array  # float16 [frames, labels], sparse frames, or a transducer's frames.
    overlap_frames: int  # The number of final frames that the next chunk also covers.


_StreamItem = _PreparedChunk | RecordingEnd


class AcousticModel:
    """A CTC or transducer model for audio of any length and sample rate.

    `name` is a preset such as "granite", the id of a model on huggingface.co, or a directory.
    With `vad`, only the audio in which speech is detected reaches the network. A compact model
    always receives all the audio, because it can be trained on sounds other than speech.
    `language` selects the adapter of a multilingual model such as MMS, by a code such as "fra".

    Attributes:
        transducer: A transducer's prediction and joint networks, or None for a CTC model.
    """

    def __init__(
        self,
        name: PathLike | AcousticNetwork = "default",
        *,
        vad: bool = True,
        language: str | None = None,
    ) -> None:
        if isinstance(name, str | os.PathLike):
            self.name = MODEL_ALIASES.get(os.fspath(name), os.fspath(name))
            if language is None:
                self.network = load_acoustic_network(self.name)
            else:
                self.network = load_adapter_network(self.name, language)
        else:
            self.name, self.network = name.labels.model or "", name
        self.rate = self.network.rate
        self.labels = self.network.labels
        self.use_vad = vad and self.labels.model != COMPACT_MODEL_TYPE
        self._blank = self.labels.blank or 0
        self.transducer = None
        if isinstance(self.network, TransducerNetwork):
            self.transducer = self.network.transducer
            self._blank_frame = self.transducer.blank_frame
        else:
            self._blank_frame = _make_one_hot_frame(self.labels, self._blank)
        # A network can omit the word separator at the end of a chunk, which would join the words
        # on either side of a gap. This is therefore the first frame of a gap.
        self._word_boundary_frame = self._blank_frame
        separator = self.labels.scheme.separator
        if separator and not self.transducer:
            separator_label = self.labels.names.index(separator)
            self._word_boundary_frame = _make_one_hot_frame(self.labels, separator_label)

    def check_has_emissions(self) -> None:
        """Raise InputError if the model is a transducer."""
        if self.transducer:
            raise InputError(
                f"{self.name}: a transducer's label probabilities depend on the preceding text, so "
                "it has no emissions to save, align or plot; transcribe with it, or use a CTC "
                "model such as `model='granite'`"
            )

    def emit(self, samples: ArrayLike, rate: int) -> Array:
        """Return the float16 log-probabilities [frames, labels] of samples at `rate` Hz."""
        self.check_has_emissions()
        recording = Recording(iter_audio_blocks(samples, rate))
        return to_dense(np.concatenate(list(next(self.emit_all([recording])))))

    def emit_all(
        self, recordings: Iterable[Recording], *, are_independent: bool = False
    ) -> Iterator[Iterator[Array]]:
        """Yield, for each recording, an iterator over its emissions: float16, or sparse frames.

        As with itertools.groupby, advancing to the next recording discards what is left of the
        current iterator. Invalid audio raises InputError from its own iterator only.
        `are_independent` states that the recordings can be read concurrently, which is done for a
        network on a GPU. It does not hold if, say, requesting one closes the previous one's file.
        """
        start_frames: deque[int] = deque()

        def start_recording(recording: Recording) -> Iterator[_StreamItem]:
            start_frames.append(recording.start_frame)
            return mark_recording_end(self._prepare_recording(recording))

        prepared: Iterator[Iterator[_StreamItem]] = map(start_recording, recordings)
        if are_independent and self.network.precision == "bfloat16":
            prepared = map_in_threads(_read_ahead, prepared, _READER_THREAD_COUNT)
        for chunks in split_recordings(self._run_network(chain.from_iterable(prepared))):
            emissions = _splice_chunks(chunks, self._blank)
            yield _skip_frames(emissions, start_frames.popleft())

    def emit_chunk(self, chunk: AudioChunk, overlap: Array | None = None) -> Array:
        """Return all of one chunk's emissions, spliced with the previous chunk's `overlap`."""
        (emissions,) = next(split_recordings(self._run_network([self._prepare_chunk(chunk, 0)])))
        if overlap is None:
            return emissions.log_probs
        pair = _ChunkEmissions(overlap, len(overlap)), _ChunkEmissions(emissions.log_probs, 0)
        _, spliced = _splice_chunks(pair, self._blank)
        return spliced

    def _prepare_recording(self, recording: Recording) -> Iterator[_PreparedChunk]:
        blocks = resample_blocks(recording.blocks, self.rate)
        for chunk in split_into_chunks(
            blocks, self.rate, self.network.stride, use_vad=self.use_vad
        ):
            yield self._prepare_chunk(chunk, recording.start_frame)

    def _prepare_chunk(self, chunk: AudioChunk, first_requested_frame: int) -> _PreparedChunk:
        """Trim and amplify a chunk, or mark it as bypassing the network."""
        frame_count = math.ceil(len(chunk.samples) / self.network.stride)
        is_requested = chunk.start_frame + frame_count > first_requested_frame
        is_too_short = len(chunk.samples) < _MIN_CHUNK_SECONDS * self.rate
        if not is_requested or not chunk.has_speech or is_too_short:
            return _PreparedChunk(frame_count, chunk.overlap_frames)
        peak_to_peak = float(np.ptp(chunk.samples))
        if peak_to_peak < _SILENT_PEAK_TO_PEAK:
            return _PreparedChunk(frame_count, chunk.overlap_frames)
        waveform, offset = trim_digital_silence(chunk.samples, self.rate, self.network.stride)
        if peak_to_peak < _MIN_PEAK_TO_PEAK:
            waveform = (waveform - waveform.mean()) * np.float32(_MIN_PEAK_TO_PEAK / peak_to_peak)
        return _PreparedChunk(frame_count, chunk.overlap_frames, waveform, offset)

    def _run_network(
        self, items: Iterable[_StreamItem]
    ) -> Iterator[_ChunkEmissions | RecordingEnd]:
        """Replace each chunk in the stream by its emissions, preserving the order."""
        # The network reads ahead. These are the items that it has consumed but not yet answered.
        pending: deque[_StreamItem] = deque()

        def iter_waveforms() -> Iterator[Array]:
            for item in items:
                pending.append(item)
                if isinstance(item, _PreparedChunk) and item.waveform is not None:
                    yield item.waveform

        def flush_pending(log_probs: Array | None) -> Iterator[_ChunkEmissions | RecordingEnd]:
            """Yield pending items. log_probs is for the first with a waveform; stop at the next."""
            while pending:
                item = pending[0]
                if isinstance(item, RecordingEnd):
                    yield item
                elif item.waveform is None:
                    yield self._finish_chunk(item, None)
                elif log_probs is not None:
                    yield self._finish_chunk(item, log_probs)
                    log_probs = None
                else:
                    return
                pending.popleft()

        for log_probs in iter_log_probs(self.network, iter_waveforms()):
            yield from flush_pending(log_probs)
        yield from flush_pending(None)

    def _finish_chunk(self, chunk: _PreparedChunk, log_probs: Array | None) -> _ChunkEmissions:
        """Pad the network's output with blanks or truncate it.

        There is exactly one frame per stride, so that times do not drift from chunk to chunk.
        """
        shape = (chunk.frame_count, *self._blank_frame.shape)
        emissions = np.empty(shape, self._blank_frame.dtype)
        start_frame = end_frame = chunk.waveform_offset
        if log_probs is not None:
            end_frame = min(start_frame + len(log_probs), chunk.frame_count)
            frames = _prune_if_many_labels(log_probs[: end_frame - start_frame], self.labels)
            emissions[start_frame:end_frame] = frames
        emissions[:start_frame] = emissions[end_frame:] = self._blank_frame
        if log_probs is None:
            emissions[:1] = self._word_boundary_frame
        return _ChunkEmissions(emissions, chunk.overlap_frames)


def _read_ahead(items: Iterator[_StreamItem]) -> Iterator[_StreamItem]:
    """Return an iterator over the same items, of which the first are already computed."""
    return chain(list(islice(items, _READ_AHEAD_CHUNKS)), items)


def _prune_if_many_labels(frames: Array, labels: Labels) -> Array:
    """Return `frames`, as sparse frames if they are a dense matrix with thousands of labels."""
    if frames.ndim == 2 and is_stored_sparse(labels):
        return prune_labels(torch.from_numpy(frames), labels.blank or 0)
    return frames


def _make_one_hot_frame(labels: Labels, label: int) -> Array:
    """Return the emissions of a frame in which `label` is certain."""
    frames = np.full((1, len(labels.names)), _SUPPRESSED_LOG_PROB, np.float16)
    frames[0, label] = 0
    return _prune_if_many_labels(frames, labels)[0, ...]


def _splice_chunks(chunks: Iterable[_ChunkEmissions], blank: int) -> Iterator[Array]:
    """Yield consecutive emissions, in which each overlap of two chunks appears once."""
    previous_overlap = None
    for log_probs, overlap_frames in chunks:
        if previous_overlap is not None:
            overlap = log_probs[: len(previous_overlap)]
            splice_frame = find_splice_frame(
                _find_label_frames(previous_overlap, blank), _find_label_frames(overlap, blank)
            )
            log_probs[:splice_frame] = previous_overlap[:splice_frame]
        previous_overlap = log_probs[-overlap_frames:] if overlap_frames else None
        yield log_probs[: len(log_probs) - overlap_frames]


def _find_label_frames(frames: Array, blank: int) -> Array:
    """Return whether the greedy path has a label other than the blank on each frame."""
    if is_sparse(frames):
        return frames["best_label"] != blank
    is_transducer = frames.dtype.names is not None
    labels = frames["greedy_labels"][:, 0] if is_transducer else frames.argmax(axis=1)
    return labels != blank


def _skip_frames(chunks: Iterable[Array], skip_count: int) -> Iterator[Array]:
    """Drop the first skip_count frames. An empty recording still yields its one empty chunk."""
    for chunk in chunks:
        if skip_count < len(chunk) or skip_count == len(chunk) == 0:
            yield chunk[skip_count:]
        skip_count = max(skip_count - len(chunk), 0)
