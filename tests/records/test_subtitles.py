"""Reading of subtitles, as editors, YouTube and asrlm write them."""

import pytest

from asrlm import InputError
from asrlm.data.subtitles.formats import format_turn_subtitles
from asrlm.data.subtitles.options import SubtitleOptions
from asrlm.data.transcript import Word
from tests.records.helpers import parse_records, parse_texts

VTT = """WEBVTT - a title
Kind: captions

STYLE
::cue { color: red }

NOTE checked from 00:01.000 to 00:02.000
by hand

intro
00:01.000 --> 00:02.500 align:start
<v.loud Ann Lee><c.red>Fish</c> &amp; <i>chips</i>&nbsp;cost
1984

NOTE between cues

2
01:00:03.000 --> 01:00:04.000
<ruby>漢<rt>kan</rt></ruby> &lt;b&gt; <unk>
42"""

YOUTUBE = """WEBVTT

00:00:00.100 --> 00:00:02.000 align:start position:0%
\x20
we<00:00:00.500><c> said</c><00:00:00.900><c> no</c>

00:00:02.000 --> 00:00:02.010 align:start position:0%
we said no
\x20

00:00:02.010 --> 00:00:04.000 align:start position:0%
we said no
we<00:00:02.500><c> said</c><00:00:02.900><c> no</c>

00:00:04.000 --> 00:00:04.010 align:start position:0%
we said no
\x20

00:00:04.010 --> 00:00:06.000 align:start position:0%
we said no
twice
"""


def format_srt(*texts):
    return "".join(
        f"{number}\n00:00:{number:02},000 --> 00:00:{number + 1:02},000\n{text}\n\n"
        for number, text in enumerate(texts, 1)
    )


def test_vtt_keeps_words_times_and_voice_only():
    first, second = parse_records(VTT)
    assert (first.text, first.speaker) == ("Fish & chips cost 1984", "Ann Lee")
    assert (first.line_number, first.start, first.end) == (11, 1.0, 2.5)
    assert (second.text, second.start) == ("漢 <b> <unk> 42", 3603.0)


def test_rolling_lines_are_read_once():
    assert parse_texts(YOUTUBE) == ["we said no", "we said no", "twice"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (format_srt("No.", "No.", "No."), ["No.", "No.", "No."]),
        (format_srt("one", "one\ntwo", "two\nthree"), ["one", "two", "three"]),
        (format_srt('{\\an8}<font color="red">a</font>', "", "7"), ["a", "7"]),
        (format_srt("- Who?\n- Me.", ">> ♪ -5 R&notes"), ["Who? Me.", "-5 R&notes"]),
        (format_srt("Note: this", "and that"), ["Note: this", "and that"]),
        (format_srt("a --> b", "c").replace("\n\n", "\n"), ["a --> b", "c"]),
        (format_srt("a", "b").replace("\n", "\n\n").replace(",", "."), ["a", "b"]),
        ("00:00:01,000 --> 00:00:02,000\na\n00:00:00,000 --> 00:00:01,000\nb", ["b", "a"]),
        (
            "[Script Info]\n[Events]\nComment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,x\n"
            "Dialogue: 0,0:00:01.00,0:00:02.00,Default,Ann,0,0,0,,{\\i1}a, b\\Nc\n",
            ["a, b c"],
        ),
    ],
)
def test_cue_text(content, expected):
    assert parse_texts(content) == expected


@pytest.mark.parametrize("output_format", ["srt", "vtt"])
def test_own_conversation_round_trips(output_format):
    turns = [("Ann", [Word("<i>R&D", start, start + 1, 1, 1)]) for start in (0, 2)]
    content = "".join(format_turn_subtitles(turns, output_format, SubtitleOptions()))
    assert [(cue.speaker, cue.text) for cue in parse_records(content)] == [("Ann", "<i>R&D")] * 2


def test_invalid_timing_line_is_located():
    with pytest.raises(InputError, match="a.srt, line 6: expected START --> END"):
        parse_records(format_srt("a", "b").replace("00:00:03,000", "later"), "a.srt")
