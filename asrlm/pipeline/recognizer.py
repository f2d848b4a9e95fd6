"""The Python interface from audio to text."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from numbers import Real
from typing import IO, TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike

from asrlm.data.conversation import Conversation
from asrlm.data.sparse_matrix import to_dense
from asrlm.data.transcript import Transcript
from asrlm.data.utterance import Utterance
from asrlm.decoding.hotwords import Hotwords
from asrlm.lattice.concatenation import concatenate_lattices
from asrlm.lattice.lattice import Lattice
from asrlm.lm.loading import RescoringLMSources
from asrlm.lm.ngram.base import BackoffLM
from asrlm.pipeline.builder import Pipeline, build_pipeline
from asrlm.pipeline.config import (
    AUTO,
    DEFAULT_ENDPOINT_SECONDS,
    AcousticModelSource,
    ContextFiles,
    PipelineConfig,
    RecognizerArguments,
    StageArguments,
)
from asrlm.pipeline.long_form import Segment
from asrlm.pipeline.mismatch import MismatchReporter
from asrlm.rescoring.weights import Weights
from asrlm.runtime.resources import Resources
from asrlm.utils.arrays import Array
from asrlm.utils.errors import ErrorHandler, InputError, raise_error
from asrlm.utils.files import PathLike, get_file_fingerprints

if TYPE_CHECKING:
    import torch

    from asrlm.audio.reading import AudioBlock
    from asrlm.pipeline.streaming import RecognizerStream

# A file, a span of a file, a file's contents, samples, or samples together with their rate.
Audio = (
    PathLike
    | Utterance
    | bytes
    | IO[bytes]
    | ArrayLike
    | tuple[ArrayLike, int]
    | tuple[int, ArrayLike]
    | Mapping[str, object]
)
# Called with the seconds of audio that are done, and their total or None if it is unknown.
ProgressCallback = Callable[[float, float | None], object] | None

_DEFAULT_PARTIAL_SECONDS = 0.5


class Recognizer:
    """Transcribes audio, keeping its acoustic model and language models loaded.

    `model` is a preset such as "granite" or "small", a Hugging Face model or a directory. It
    can also be loaded: an AcousticModel, the result of `train_acoustic_model`, or a tuple of a
    transformers CTC model and its processor. `lm` (the n-gram) and `rescore` (neural LMs) each take
    a loaded model, a path, "default" (bundled), "auto" or None; `rescore` also takes a Hugging Face
    causal LM's name, or a list. `weights` come from `tune`. `context` is a file of text about the
    recordings, or a list of files. `options` are the keyword arguments of `Decoder`, and the
    rescoring options under their command-line names, such as `merge_words` and `rescore_weight`.

    With `vad=False`, all the audio reaches the acoustic model, not only the detected speech.
    `language` selects the adapter of a multilingual model such as MMS, by a code such as "fra".
    `device` is "cpu", "cuda", "cuda:N" or "mps"; by default, it is CUDA if that is available.
    `threads` is the most CPU cores that a call uses; by default, it uses all.

    In every method, `audio` is a path, an Utterance, the bytes of a file, a binary file object, or
    an array or tensor of samples at `rate` Hz. `track` is the 1-based number of a file's audio
    track, and `hotwords` replace the recognizer's own for that call. `progress` is called with
    the seconds of audio that are done, and their total or None if it is unknown.
    """

    def __init__(
        self,
        model: AcousticModelSource = "default",
        lm: BackoffLM | PathLike | None = AUTO,
        rescore: RescoringLMSources = AUTO,
        weights: Weights | PathLike | None = None,
        *,
        context: ContextFiles = None,
        vad: bool = True,
        language: str | None = None,
        device: "str | torch.device | None" = None,
        threads: int | None = None,
        **options: Unpack[StageArguments],
    ) -> None:
        config = PipelineConfig.from_arguments(
            lm=lm,
            rescore=rescore,
            weights=weights,
            context=context,
            vad=vad,
            language=language,
            **options,
        )
        self._resources = Resources(device, threads)
        with self._resources.activate():
            self._built_pipeline = _build_pipeline_for_model(config, model)
        self.acoustic = self._built_pipeline.get_acoustic_model()
        self.decoder = self._built_pipeline.decoder
        self.rescorer = self._built_pipeline.rescorer

    @property
    def pipeline(self) -> Pipeline:
        """The stages in use, including any that was assigned after construction."""
        return replace(
            self._built_pipeline,
            acoustic=self.acoustic,
            decoder=self.decoder,
            rescorer=self.rescorer,
        )

    def emit(
        self,
        audio: Audio,
        rate: int | None = None,
        *,
        track: int | None = None,
        progress: ProgressCallback = None,
    ) -> Array:
        """Return the acoustic model's log-probabilities, [frames, labels] in float16."""
        return to_dense(self._emit_whole(audio, rate, track, progress))

    def lattice(
        self,
        audio: Audio,
        rate: int | None = None,
        *,
        hotwords: Hotwords = None,
        track: int | None = None,
        progress: ProgressCallback = None,
    ) -> Lattice:
        """Return the rescored word lattice of the whole recording."""
        emissions = self._iter_emissions(audio, rate, track, progress)
        with self._resources.activate():
            segments = self.pipeline.decode_segments(emissions, hotwords=hotwords)
            return concatenate_lattices([segment.final for segment in segments])

    def transcribe(
        self,
        audio: Audio,
        rate: int | None = None,
        *,
        hotwords: Hotwords = None,
        track: int | None = None,
        progress: ProgressCallback = None,
    ) -> Transcript:
        """Return the best transcript of a recording of any length."""
        return next(
            self.transcribe_all([audio], rate, hotwords=hotwords, track=track, progress=progress)
        )

    def transcribe_all(
        self,
        audio: Iterable[Audio] | Audio,
        rate: int | None = None,
        *,
        hotwords: Hotwords = None,
        track: int | None = None,
        progress: ProgressCallback = None,
        on_error: ErrorHandler = raise_error,
    ) -> Iterator[Transcript]:
        """Yield what `transcribe` returns for each recording, reading ahead to use every core.

        With `on_error`, the error of a bad recording is passed to it and the transcript is empty.
        """
        from asrlm.audio.reading import iter_audio_blocks, iter_recordings  # Loads FFmpeg.

        recordings = (
            iter_audio_blocks(source, rate, track=track) for source in iter_recordings(audio)
        )
        # A generator can reuse its buffer, and two file objects can share a position.
        are_independent = isinstance(audio, list | tuple) and not any(
            hasattr(source, "read") for source in audio
        )
        durations = _iter_durations(audio, rate)
        emissions = self._emit_recordings(recordings, progress, durations, are_independent)
        return self._resources.iterate(self._transcribe_recordings(emissions, hotwords, on_error))

    def transcribe_turns(
        self,
        audio: Audio,
        rate: int | None = None,
        *,
        channel_names: Sequence[str] = (),
        hotwords: Hotwords = None,
        track: int | None = None,
        progress: ProgressCallback = None,
    ) -> Conversation:
        """Transcribe each channel alone, and return their turns in time order.

        `channel_names` are the speakers, from the first channel.
        """
        from asrlm.audio.reading import split_channels  # Loads FFmpeg.

        channels = split_channels(audio, rate, track=track)
        durations = _iter_durations([audio] * len(channels), rate)
        with self._resources.activate():
            emissions = self._emit_recordings(channels, progress, durations)
            transcripts = list(self._transcribe_recordings(emissions, hotwords, raise_error))
        return Conversation.from_channels(transcripts, channel_names)

    def stretches(
        self,
        audio: Audio,
        rate: int | None = None,
        *,
        hotwords: Hotwords = None,
        track: int | None = None,
        progress: ProgressCallback = None,
    ) -> Iterator[Transcript]:
        """Yield a recording's transcript as it is decoded, in segments of up to a minute."""
        emissions = self._iter_emissions(audio, rate, track, progress)
        segments = self.pipeline.decode_segments(emissions, hotwords=hotwords)
        transcripts = self._iter_transcripts(segments, MismatchReporter(), 0)
        return self._resources.iterate(transcripts)

    def stream(
        self,
        rate: int,
        *,
        hotwords: Hotwords = None,
        endpoint_seconds: float = DEFAULT_ENDPOINT_SECONDS,
        partial_seconds: float | None = _DEFAULT_PARTIAL_SECONDS,
    ) -> "RecognizerStream":
        """Return a stream that transcribes live audio at `rate` Hz, through `feed` and `finish`.

        A pause of `endpoint_seconds` ends an utterance. Partial text is recomputed after every
        `partial_seconds` of audio, or less often if it would not keep up; None turns it off.
        """
        from asrlm.pipeline.streaming import RecognizerStream  # Loads FFmpeg.

        return RecognizerStream(
            self.pipeline, self._resources, rate, hotwords, endpoint_seconds, partial_seconds
        )

    def align(
        self,
        audio: Audio,
        text: str,
        rate: int | None = None,
        *,
        track: int | None = None,
        progress: ProgressCallback = None,
    ) -> Transcript:
        """Return the words of a known text with their times, by forced alignment."""
        if isinstance(text, Real | os.PathLike | bytes | None):
            raise InputError(f"`text` must be the words as a string, got {text!r:.40}")
        return self.decoder.align(self._emit_whole(audio, rate, track, progress), text)

    def _emit_whole(
        self, audio: Audio, rate: int | None, track: int | None, progress: ProgressCallback
    ) -> Array:
        """Return one recording's emissions, as sparse frames if it has thousands of labels."""
        self.acoustic.check_has_emissions()
        with self._resources.activate():
            return np.concatenate(list(self._iter_emissions(audio, rate, track, progress)))

    def _emit_recordings(
        self,
        recordings: Iterable[Iterable["AudioBlock"]],
        progress: ProgressCallback,
        durations: Iterable[float | None],
        are_independent: bool = False,
    ) -> Iterator[Iterator[Array]]:
        """Yield each recording's chunks of emissions. `durations` is read only for `progress`."""
        from asrlm.acoustic.model import Recording  # Imports PyTorch.
        from asrlm.pipeline.progress import ProgressCounter  # Loads FFmpeg.

        emissions = self.acoustic.emit_all(
            map(Recording, recordings), are_independent=are_independent
        )
        if progress is None:
            return emissions
        frame_seconds = self.acoustic.network.stride / self.acoustic.rate
        return map(ProgressCounter(progress, durations, frame_seconds).track, emissions)

    def _iter_emissions(
        self, audio: Audio, rate: int | None, track: int | None, progress: ProgressCallback
    ) -> Iterator[Array]:
        """Yield one recording's emissions in [frames, labels] chunks."""
        from asrlm.audio.reading import iter_audio_blocks  # Loads FFmpeg.

        blocks = iter_audio_blocks(audio, rate, track=track)
        yield from next(self._emit_recordings([blocks], progress, _iter_durations([audio], rate)))

    def _iter_transcripts(
        self, segments: Iterable[Segment], reporter: MismatchReporter, index: int
    ) -> Iterator[Transcript]:
        """Yield the best transcript of each segment of the recording with this `index`."""
        for segment in segments:
            transcript = segment.final.best()
            reporter.check(self.decoder.labels.model, transcript, f"recording {index}")
            yield transcript

    def _transcribe_recordings(
        self, recordings: Iterable[Iterable[Array]], hotwords: Hotwords, on_error: ErrorHandler
    ) -> Iterator[Transcript]:
        """Yield the transcript of each recording's chunks of emissions."""
        all_segments = self.pipeline.decode_recordings(zip(recordings, repeat(0)), hotwords)
        reporter = MismatchReporter()
        for index, segments in enumerate(all_segments):
            try:
                transcripts = self._iter_transcripts(segments, reporter, index)
                transcript = Transcript.concatenate(transcripts, self.decoder.word_separator)
            except InputError as error:
                on_error(error)
                transcript = Transcript.make_empty()
            yield transcript


def _build_pipeline_for_model(config: PipelineConfig, model: AcousticModelSource) -> Pipeline:
    """Return config's pipeline with `model`, which is a name, a directory or a loaded model."""
    if isinstance(model, str | os.PathLike):
        return build_pipeline(replace(config, model=model))
    from asrlm.acoustic.in_memory import wrap_loaded_model  # Imports PyTorch.

    acoustic = wrap_loaded_model(model, vad=config.vad, language=config.language)
    return build_pipeline(replace(config, model=acoustic.name), acoustic=acoustic)


def _iter_durations(sources: object, rate: int | None) -> Iterator[float | None]:
    """Yield the duration of each recording, or None where it is not known in advance."""
    from asrlm.audio.reading import iter_recordings  # Loads FFmpeg.
    from asrlm.pipeline.progress import read_duration

    if isinstance(sources, Iterator):  # It can be read only once.
        yield None
    else:
        yield from (read_duration(source, rate) for source in iter_recordings(sources))


def transcribe(
    audio: Audio,
    rate: int | None = None,
    *,
    track: int | None = None,
    progress: ProgressCallback = None,
    **options: Unpack[RecognizerArguments],
) -> Transcript:
    """Return the transcript of a file, or of samples at `rate` Hz. `options` are Recognizer's.

    The models stay loaded between calls whose options, other than `hotwords`, are equal, unless a
    file that the options name has changed.
    """
    hotwords = options.pop("hotwords", None)
    key = {name: tuple(v) if isinstance(v, list) else v for name, v in options.items()}
    # A loaded model can be trained between two calls, so its copy is not kept.
    is_named = isinstance(options.get("model", ""), str | os.PathLike)
    if is_named and all(isinstance(value, Hashable) for value in key.values()):
        paths = PipelineConfig.from_arguments(**options).list_input_paths()
        recognizer = _get_cached_recognizer(repr(list(map(get_file_fingerprints, paths))), **key)
    else:
        recognizer = Recognizer(**options)
    return recognizer.transcribe(audio, rate, hotwords=hotwords, track=track, progress=progress)


@lru_cache(maxsize=1)
def _get_cached_recognizer(
    file_fingerprints: str, **options: Unpack[RecognizerArguments]
) -> Recognizer:
    """`file_fingerprints` is only part of the cache's key."""
    return Recognizer(**options)
