"""The excerpt of a recording that a figure shows, and its recognition result."""

import logging
from dataclasses import replace
from typing import NamedTuple

from asrlm.audio.reading import is_encoded_audio, read_audio, unpack_audio
from asrlm.audio.samples import mix_down, to_channels, validate_rate
from asrlm.data.labels import Labels
from asrlm.data.transcript import Word
from asrlm.pipeline.builder import Pipeline
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

log = logging.getLogger(__name__)

_MIN_SECONDS = 0.1
_MAX_SECONDS = 60
_MAX_START_SECONDS = 1e9
_MAX_REMAINDER_SECONDS = 20  # With no `end`, a remainder up to this long is drawn in full,
_DEFAULT_SECONDS = 10  # and a longer one is cut to this length.
_CONTEXT_SECONDS = 5  # Also recognised on each side, so that no word is cut at an edge.


class ExcerptRecognition(NamedTuple):
    """A pipeline's output for an excerpt."""

    labels: Labels  # One for each column of `log_probs`.
    # [frames, labels], for all of the excerpt's samples, context included. Frame 0 starts at
    # `Excerpt.offset`, and the frame shift is `labels.frame_seconds`, or 0.02 s if that is None.
    log_probs: Array
    words: list[Word]  # Those that overlap the excerpt, with times from the recording's start.


class Excerpt(NamedTuple):
    """A time range of a recording. Times are in seconds from the start of the recording."""

    samples: Array  # [samples], mono: the range, and up to _CONTEXT_SECONDS on each side.
    rate: int  # In Hz.
    offset: float  # The time of the first sample.
    start: float
    end: float

    @classmethod
    def from_audio(
        cls,
        audio: object,
        rate: int | None,
        start: float,
        end: float | None,
        track: int | None = None,
    ) -> "Excerpt":
        """Return the excerpt of a file, or of samples at `rate` Hz.

        An array is 1-D, or 2-D with the channels on its shorter axis.

        `end` is clipped to the end of the recording. None selects that end if it is within
        _MAX_REMAINDER_SECONDS of `start`, and otherwise `start` + _DEFAULT_SECONDS.
        """
        if not 0 <= start < _MAX_START_SECONDS:
            raise InputError(f"`start` must be >= 0 and < {_MAX_START_SECONDS:g}, got {start:g}")
        if end is not None and not end > start:
            raise InputError(f"`end` must be greater than `start` ({start:g}), got {end:g}")
        offset = max(start - _CONTEXT_SECONDS, 0)
        read_end = start + _MAX_SECONDS + _CONTEXT_SECONDS
        audio, unchecked_rate = unpack_audio(audio, rate)
        if is_encoded_audio(audio):
            samples, rate = read_audio(audio, offset, read_end, track=track)
        else:
            samples, rate = mix_down(to_channels(audio)), validate_rate(unchecked_rate)
            samples = samples[round(offset * rate) : round(read_end * rate)]
        end = _resolve_end(start, end, audio_end=offset + len(samples) / rate)
        sample_count = round((end + _CONTEXT_SECONDS - offset) * rate)
        return cls(samples[:sample_count], rate, offset, start, end)

    @property
    def visible_samples(self) -> Array:
        """The samples from `start` to `end`, without the context."""
        start_index = round((self.start - self.offset) * self.rate)
        end_index = round((self.end - self.offset) * self.rate)
        return self.samples[start_index:end_index]

    def recognise(self, pipeline: Pipeline) -> ExcerptRecognition:
        """Run the pipeline on the samples and their context, and return the result."""
        log_probs = pipeline.get_acoustic_model().emit(self.samples, self.rate)
        transcript = pipeline.transcribe_emissions([log_probs])
        words = [
            replace(word, start=word.start + self.offset, end=word.end + self.offset)
            for word in transcript.words
        ]
        visible_words = [word for word in words if word.end > self.start and word.start < self.end]
        # This adds a label for the blank's column if there is none, and sets `labels.blank`.
        labels = pipeline.decoder.labels.resolve_columns(log_probs.shape[1])
        return ExcerptRecognition(labels, log_probs, visible_words)


def _resolve_end(start: float, end: float | None, audio_end: float) -> float:
    """Return the validated end time. `audio_end` is the end of the samples that were read."""
    if end is None and audio_end - start > _MAX_REMAINDER_SECONDS:
        end = start + _DEFAULT_SECONDS
        log.info("Drawing %g to %g s; select another excerpt with `start` and `end`", start, end)
    requested_end = audio_end if end is None else end
    end = min(requested_end, audio_end)
    if start >= audio_end:
        raise InputError(
            f"`start` is {start:g} s, but the recording has ended by {audio_end:.2f} s"
        )
    if not _MIN_SECONDS <= round(end - start, 6) <= _MAX_SECONDS:
        raise InputError(
            f"`start` and `end` must be {_MIN_SECONDS} to {_MAX_SECONDS} s apart, "
            f"got {start:g} and {requested_end:g}"
        )
    return end
