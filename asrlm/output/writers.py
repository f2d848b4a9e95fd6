"""Transcript writers: one class for each output format, and the table of them by name."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import starmap
from typing import Protocol

from asrlm.data.conversation import Conversation
from asrlm.data.ctm import format_ctm_words
from asrlm.data.subtitles.formats import format_subtitles
from asrlm.data.subtitles.options import SubtitleOptions
from asrlm.data.transcript import Transcript, TranscriptStream, Word
from asrlm.data.utterance import SpanOrigin
from asrlm.text.normalisation import to_field
from asrlm.utils.errors import InputError

_PROBABILITY_DECIMALS = 4


class TranscriptWriter(Protocol):
    """Formats one utterance's transcript."""

    @property
    def needs_words(self) -> bool:
        """Whether it reads the words' times and confidences, and not only the text."""

    @property
    def is_file_per_utterance(self) -> bool:
        """Whether a file holds only one utterance. The format's name is then the file suffix."""

    @property
    def header(self) -> str:
        """The text that precedes the first utterance of the output."""

    def format_stream(self, stream: TranscriptStream) -> Iterator[str]:
        """Yield the output in parts, each as soon as the segments that it depends on arrive."""

    def format_conversation(
        self, utterance_id: str, conversation: Conversation, origin: SpanOrigin
    ) -> str:
        """Return the turns of all channels of an utterance that starts at `origin`."""


@dataclass(frozen=True)
class LineWriter:
    """One line of words for each utterance, preceded by its id in Kaldi's `text` format."""

    with_id: bool
    needs_words = False
    is_file_per_utterance = False
    header = ""

    def format_stream(self, stream: TranscriptStream) -> Iterator[str]:
        """Yield the line a segment at a time. It is terminated even if a later segment fails."""
        prefix = to_field(stream.id) if self.with_id else ""
        has_started = False
        try:
            for segment in stream.segments:
                if not segment.text:
                    continue
                if has_started:
                    yield stream.separator + segment.text
                else:
                    yield f"{prefix} {segment.text}" if prefix else segment.text
                has_started = True
        except InputError:
            if has_started:
                yield "\n"
            raise
        yield "\n" if has_started else f"{prefix}\n"

    def format_conversation(
        self, utterance_id: str, conversation: Conversation, origin: SpanOrigin
    ) -> str:
        """Return a line for each turn, after its speaker or an id with its channel and times."""
        if not self.with_id:
            return f"{conversation.text}\n"
        turn_texts = _iter_turn_texts(utterance_id, conversation)
        return "".join(f"{turn_id} {text}\n" for turn_id, text in turn_texts)


@dataclass(frozen=True)
class RecordWriter:
    """One record of an id and a text for each utterance."""

    format_record: Callable[[str, str], str]  # Takes the id and the text.
    header: str = ""
    needs_words = False
    is_file_per_utterance = False

    def format_stream(self, stream: TranscriptStream) -> Iterator[str]:
        """Yield the utterance's record once all of its segments have arrived."""
        transcript = Transcript.concatenate(stream.segments, stream.separator)
        yield self.format_record(to_field(stream.id), transcript.text)

    def format_conversation(
        self, utterance_id: str, conversation: Conversation, origin: SpanOrigin
    ) -> str:
        """Return a record for each turn, whose id has its channel and times."""
        return "".join(starmap(self.format_record, _iter_turn_texts(utterance_id, conversation)))


def _format_trn_record(utterance_id: str, text: str) -> str:
    return f"{text} ({utterance_id})\n".lstrip()


def _format_tsv_record(utterance_id: str, text: str) -> str:
    return f"{utterance_id}\t{' '.join(text.split())}\n"


def _format_csv_record(utterance_id: str, text: str) -> str:
    record = io.StringIO()
    csv.writer(record, lineterminator="\n").writerow([utterance_id, text])
    return record.getvalue()


def _iter_turn_texts(utterance_id: str, conversation: Conversation) -> Iterator[tuple[str, str]]:
    """Yield each turn's id, ID-CHANNEL-START-END with times in centiseconds, and its text."""
    for turn in conversation.turns:
        times = f"{turn.start * 100:07.0f}-{turn.end * 100:07.0f}"
        yield f"{to_field(utterance_id)}-{turn.channel}-{times}", turn.text


class JsonWriter:
    """JSON Lines: one object for each utterance, with its scores and timed words.

    Times count from the start of the utterance. The object of a span has the fields of its origin.
    """

    needs_words = True
    is_file_per_utterance = False
    header = ""

    def format_stream(self, stream: TranscriptStream) -> Iterator[str]:
        """Yield the utterance's line once all of its segments have arrived."""
        transcript = Transcript.concatenate(stream.segments, stream.separator)
        yield format_json_line(serialise_transcript(stream.id, transcript, stream.origin))

    def format_conversation(
        self, utterance_id: str, conversation: Conversation, origin: SpanOrigin
    ) -> str:
        """Return the recording's line, which has the words inside its turns."""
        turns = [
            vars(turn) | {"words": list(map(_serialise_word, turn.words))}
            for turn in conversation.turns
        ]
        text = " ".join(turn.text for turn in conversation.turns)
        entry: dict[str, object] = {"id": utterance_id, "text": text, "turns": turns}
        if origin.offset or origin.recording_id != utterance_id:
            entry |= {"recording_id": origin.recording_id, "offset": origin.offset}
        return format_json_line(entry)


@dataclass(frozen=True)
class CtmWriter:
    """NIST CTM: one line for each word, with times from the start of the recording."""

    is_verbatim: bool = False  # Whether the words keep their punctuation.
    needs_words = True
    is_file_per_utterance = False
    header = ""

    def format_stream(self, stream: TranscriptStream) -> Iterator[str]:
        """Yield each segment's lines."""
        origin = stream.origin or SpanOrigin(stream.id)
        for segment in stream.segments:
            yield format_ctm_words(segment.words, origin, self.is_verbatim)

    def format_conversation(
        self, utterance_id: str, conversation: Conversation, origin: SpanOrigin
    ) -> str:
        """Return the lines of all channels, sorted by channel and then by time."""
        turns = sorted(conversation.turns, key=lambda turn: str(turn.channel))
        return "".join(
            format_ctm_words(turn.words, origin._replace(channel=turn.channel), self.is_verbatim)
            for turn in turns
        )


@dataclass(frozen=True)
class SubtitleWriter:
    """SubRip or WebVTT subtitles, with times from the start of the recording."""

    subtitle_format: str
    options: SubtitleOptions = SubtitleOptions()
    needs_words = True
    is_file_per_utterance = True
    header = ""

    def format_stream(self, stream: TranscriptStream) -> Iterator[str]:
        """Yield the file a cue at a time."""
        offset = stream.origin.offset if stream.origin else 0.0
        words = (word.shift_times(offset) for segment in stream.segments for word in segment.words)
        return format_subtitles(words, self.subtitle_format, self.options, stream.separator)

    def format_conversation(
        self, utterance_id: str, conversation: Conversation, origin: SpanOrigin
    ) -> str:
        """Return the file, in which each cue names its speaker."""
        return conversation.format_subtitles(self.subtitle_format, self.options, origin.offset)


TRANSCRIPT_WRITERS: Mapping[str, TranscriptWriter] = {
    "text": LineWriter(with_id=False),
    "kaldi": LineWriter(with_id=True),
    "trn": RecordWriter(_format_trn_record),
    "tsv": RecordWriter(_format_tsv_record, header="id\ttext\n"),
    "csv": RecordWriter(_format_csv_record, header="id,text\n"),
    "json": JsonWriter(),
    "ctm": CtmWriter(),
    "srt": SubtitleWriter("srt"),
    "vtt": SubtitleWriter("vtt"),
}


def build_writer(
    output_format: str, subtitle_options: SubtitleOptions, is_verbatim: bool = False
) -> TranscriptWriter:
    """Return the writer of a format in TRANSCRIPT_WRITERS, with the options that apply to it."""
    writer = TRANSCRIPT_WRITERS[output_format]
    if isinstance(writer, SubtitleWriter):
        return replace(writer, options=subtitle_options)
    if isinstance(writer, CtmWriter):
        return replace(writer, is_verbatim=is_verbatim)
    return writer


def format_transcript(
    utterance_id: str,
    transcript: Transcript,
    writer: TranscriptWriter,
    origin: SpanOrigin | None = None,
) -> str:
    """Return a complete transcript in the writer's format."""
    stream = TranscriptStream(utterance_id, [transcript], transcript.separator, origin)
    return "".join(writer.format_stream(stream))


def serialise_transcript(
    utterance_id: str, transcript: Transcript, origin: SpanOrigin | None = None
) -> dict[str, object]:
    """Return the transcript as the JSON object that the json format writes."""
    return {
        "id": utterance_id,
        **(origin._asdict() if origin else {}),
        "text": transcript.text,
        "score": transcript.score,
        "scores": transcript.scores,
        "words": list(map(_serialise_word, transcript.words)),
    }


def _serialise_word(word: Word) -> dict[str, object]:
    return asdict(word) | {
        "confidence": round(word.confidence, _PROBABILITY_DECIMALS),
        "posterior": round(word.posterior, _PROBABILITY_DECIMALS),
    }


def format_json_line(value: object) -> str:
    """Return value as one line of JSON, with non-ASCII characters unescaped."""
    return json.dumps(value, ensure_ascii=False) + "\n"
