"""The result of recognition: a text, with the times, confidences and scores of its words."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Unpack

from asrlm.data.subtitles.formats import format_subtitles
from asrlm.data.subtitles.options import SubtitleArguments, SubtitleOptions
from asrlm.data.utterance import SpanOrigin
from asrlm.text.scripts import join_texts


@dataclass(frozen=True)
class Word:
    """One word of a transcript. The field names are also the keys of the JSON output."""

    text: str  # As displayed.
    start: float  # In seconds from the start of the audio.
    end: float  # In seconds from the start of the audio.
    confidence: float  # P(correct): `posterior`, calibrated if the acoustic model has a preset.
    posterior: float  # Its posterior probability in the lattice.

    def shift_times(self, seconds: float) -> "Word":
        """Return the word with `seconds` added to its start and its end."""
        if not seconds:
            return self
        return replace(self, start=self.start + seconds, end=self.end + seconds)


class TranscriptDetails(NamedTuple):
    """The attributes of a Transcript that are computed lazily. Transcript documents them."""

    words: tuple[Word, ...]
    score: float
    scores: Mapping[str, float]


class Transcript:
    """A recognised word sequence.

    Only `text` is computed in advance. The function `details` is called on the first access to
    `words`, `score` or `scores`, because word posteriors need a pass over the whole lattice.
    """

    def __init__(self, text: str, details: Callable[[], TranscriptDetails]) -> None:
        self.text = text
        self._compute_details = details

    @classmethod
    def make_empty(cls) -> "Transcript":
        """Return a transcript with no words and no scores."""
        return cls("", lambda: TranscriptDetails((), 0.0, {}))

    @classmethod
    def concatenate(cls, transcripts: Iterable["Transcript"], separator: str = " ") -> "Transcript":
        """Join the transcripts of one or more consecutive segments, and sum their scores.

        Word times are not shifted. The texts are joined by `join_texts`, with `separator`.
        """
        segments = list(transcripts)
        first_segment = segments[0]
        if len(segments) == 1:
            return first_segment

        def compute_details() -> TranscriptDetails:
            scores = {
                name: sum(segment.scores[name] for segment in segments)
                for name in first_segment.scores
            }
            words = tuple(word for segment in segments for word in segment.words)
            return TranscriptDetails(words, sum(segment.score for segment in segments), scores)

        text = join_texts((segment.text for segment in segments), separator)
        return cls(text, compute_details)

    @cached_property
    def _details(self) -> TranscriptDetails:
        return self._compute_details()

    @property
    def words(self) -> tuple[Word, ...]:
        """The words, with their times and confidences."""
        return self._details.words

    @property
    def scores(self) -> Mapping[str, float]:
        """The path's unweighted natural-log total of each score, such as "acoustic" or "ngram"."""
        return self._details.scores

    @property
    def score(self) -> float:
        """The weighted sum of `scores`, plus the word bonus for each word. Higher is better."""
        return self._details.score

    @property
    def separator(self) -> str:
        """The text between words: a space, or "" if `text` has words of an unspaced script."""
        if " " not in self.text:
            return ""
        is_spaced = self.text.isascii() or self.text == " ".join(word.text for word in self.words)
        return " " if is_spaced else ""

    def srt(self, **options: Unpack[SubtitleArguments]) -> str:
        """Return the transcript as SubRip subtitles.

        Keyword Args:
            line_length: The most characters in a line; 42 by default.
            max_lines: The most lines in a cue; 2 by default.
            min_duration: The shortest display of a cue, in seconds; 1 by default.
            max_duration: The longest display of a cue, in seconds; 7 by default.
            reading_speed: The characters per second that a viewer reads; 20 by default.
        """
        return self._format_subtitles("srt", SubtitleOptions(**options))

    def vtt(self, **options: Unpack[SubtitleArguments]) -> str:
        """Return the transcript as WebVTT subtitles. `options` are those of `srt`."""
        return self._format_subtitles("vtt", SubtitleOptions(**options))

    def _format_subtitles(self, output_format: str, options: SubtitleOptions) -> str:
        return "".join(format_subtitles(self.words, output_format, options, self.separator))

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Transcript({self.text!r})"

    def __getstate__(self) -> dict[str, object]:
        """Pickle the computed details instead of their function, which may hold a lattice."""
        return {"text": self.text, "_details": self._details}


@dataclass(frozen=True)
class TranscriptStream:
    """An utterance's transcript as consecutive segments, which may be decoded on demand."""

    id: str
    segments: Iterable[Transcript]
    separator: str = " "  # Between words; empty for an unspaced script.
    origin: SpanOrigin | None = None  # Set if it is a span or a channel of a recording.
