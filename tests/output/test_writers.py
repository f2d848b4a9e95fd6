"""Each transcript writer on streams of several segments."""

import json

import pytest

from asrlm.data.transcript import Transcript, TranscriptDetails, TranscriptStream, Word
from asrlm.data.utterance import SpanOrigin
from asrlm.output.writers import TRANSCRIPT_WRITERS, format_transcript
from asrlm.utils.errors import InputError


def make_segment(texts, start_seconds, separator=" "):
    """Return a transcript of consecutive half-second words, each with a score of -1."""
    words = tuple(
        Word(text, start_seconds + index / 2, start_seconds + (index + 1) / 2, 0.87654, 0.5)
        for index, text in enumerate(texts)
    )
    score = -float(len(words))
    details = TranscriptDetails(words, score, {"acoustic": 2 * score})
    return Transcript(separator.join(texts), lambda: details)


def format_segments(output_format, segments, **stream_fields):
    stream = TranscriptStream("my talk", iter(segments), **stream_fields)
    return "".join(TRANSCRIPT_WRITERS[output_format].format_stream(stream))


def format_until_error(output_format, segments):
    """Return the output for a stream that raises InputError after segments."""

    def iter_segments():
        yield from segments
        raise InputError("the audio is truncated")

    parts = []
    stream = TranscriptStream("my talk", iter_segments())
    with pytest.raises(InputError, match="the audio is truncated"):
        for part in TRANSCRIPT_WRITERS[output_format].format_stream(stream):
            parts.append(part)
    return "".join(parts)


SEGMENTS = [
    make_segment([], 0),
    make_segment(["a", "café"], 1),
    make_segment([], 2),
    make_segment(["opens"], 5),
]
CTM_LINES = (
    "my_talk 1 1.00 0.50 a 0.877\nmy_talk 1 1.50 0.50 café 0.877\nmy_talk 1 5.00 0.50 opens 0.877\n"
)
FIRST_SRT_CUE = "1\n00:00:01,000 --> 00:00:02,500\na café\n\n"
FIRST_VTT_CUE = "00:00:01.000 --> 00:00:02.500\na café\n\n"

COMPLETE_OUTPUTS = {
    "text": "a café opens\n",
    "kaldi": "my_talk a café opens\n",
    "trn": "a café opens (my_talk)\n",
    "tsv": "my_talk\ta café opens\n",
    "csv": "my_talk,a café opens\n",
    "json": (
        '{"id": "my talk", "text": "a café opens", "score": -3.0, "scores": {"acoustic": -6.0}, '
        '"words": ['
        '{"text": "a", "start": 1.0, "end": 1.5, "confidence": 0.8765, "posterior": 0.5}, '
        '{"text": "café", "start": 1.5, "end": 2.0, "confidence": 0.8765, "posterior": 0.5}, '
        '{"text": "opens", "start": 5.0, "end": 5.5, "confidence": 0.8765, "posterior": 0.5}]}\n'
    ),
    "ctm": CTM_LINES,
    "srt": f"{FIRST_SRT_CUE}2\n00:00:05,000 --> 00:00:06,000\nopens\n\n",
    "vtt": f"WEBVTT\n\n{FIRST_VTT_CUE}00:00:05.000 --> 00:00:06.000\nopens\n\n",
}
# If the segment after SEGMENTS fails. A cue's end depends on the next cue, so none is written.
PARTIAL_OUTPUTS = {
    "text": "a café opens\n",
    "kaldi": "my_talk a café opens\n",
    "trn": "",
    "tsv": "",
    "csv": "",
    "json": "",
    "ctm": CTM_LINES,
    "srt": "",
    "vtt": "WEBVTT\n\n",
}


@pytest.mark.parametrize("output_format", TRANSCRIPT_WRITERS)
def test_format_stream_joins_segments(output_format):
    assert format_segments(output_format, SEGMENTS) == COMPLETE_OUTPUTS[output_format]


@pytest.mark.parametrize("output_format", TRANSCRIPT_WRITERS)
def test_format_transcript_matches_stream_of_its_segments(output_format):
    writer = TRANSCRIPT_WRITERS[output_format]
    actual = format_transcript("my talk", Transcript.concatenate(SEGMENTS), writer)
    assert actual == COMPLETE_OUTPUTS[output_format]


@pytest.mark.parametrize("output_format", TRANSCRIPT_WRITERS)
def test_format_stream_yields_only_complete_records_before_error(output_format):
    assert format_until_error(output_format, SEGMENTS) == PARTIAL_OUTPUTS[output_format]


@pytest.mark.parametrize("output_format", TRANSCRIPT_WRITERS)
def test_format_stream_yields_no_record_if_error_precedes_first_word(output_format):
    expected = "WEBVTT\n\n" if output_format == "vtt" else ""
    assert format_until_error(output_format, [make_segment([], 0)]) == expected


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [("text", "\n"), ("kaldi", "my_talk\n"), ("ctm", ""), ("srt", ""), ("vtt", "WEBVTT\n\n")],
)
def test_format_stream_handles_recording_without_words(output_format, expected):
    assert format_segments(output_format, [make_segment([], 0), make_segment([], 9)]) == expected


def test_json_writer_handles_recording_without_words():
    entry = json.loads(format_segments("json", [make_segment([], 0), make_segment([], 9)]))
    assert (entry["text"], entry["words"]) == ("", [])


@pytest.mark.parametrize("output_format", ["text", "kaldi", "json", "srt", "vtt"])
def test_format_stream_inserts_no_space_in_unspaced_script(output_format):
    segments = [make_segment("你好", 1, separator=""), make_segment("世界", 2, separator="")]
    assert "你好世界" in format_segments(output_format, segments, separator="")


def test_ctm_writer_uses_recording_id_channel_and_offset():
    actual = format_segments("ctm", SEGMENTS[:2], origin=SpanOrigin("call", 2, 60.25))
    assert actual == "call 2 61.25 0.50 a 0.877\ncall 2 61.75 0.50 café 0.877\n"


def test_subtitle_times_count_from_start_of_recording():
    actual = format_segments("srt", SEGMENTS[:2], origin=SpanOrigin("call", offset=60))
    assert actual == FIRST_SRT_CUE.replace("00:00:", "00:01:")


def test_json_writer_keeps_span_times_and_adds_origin():
    entry = json.loads(format_segments("json", SEGMENTS, origin=SpanOrigin("call", 2, 60)))
    assert (entry["recording_id"], entry["channel"], entry["offset"]) == ("call", 2, 60)
    assert entry["words"][0]["start"] == 1
