"""Cue segmentation, and the SubRip and WebVTT formats."""

import shutil
import subprocess
from itertools import combinations, count, islice, pairwise

import numpy as np
import pytest

import asrlm
from asrlm.data.subtitles.options import SubtitleOptions
from asrlm.data.subtitles.segmentation import _Segmenter, segment_words
from asrlm.data.subtitles.timing import schedule_cues
from asrlm.data.subtitles.tokens import compute_width, iter_tokens
from asrlm.data.transcript import Transcript, TranscriptDetails, Word
from tests.data.helpers import make_transcript

WORDS = (Word("<b>", 0.5, 0.9, 1.0, 1.0), Word("R&D", 3661.0, 3662.25, 1.0, 1.0))
TRANSCRIPT = Transcript("<b> R&D", lambda: TranscriptDetails(WORDS, 0.0, {}))
MEAN_PAUSE_SECONDS = 0.15


def make_timed_words(texts, rng):
    """Return consecutive words with random durations and random pauses between them."""
    pauses = rng.exponential(MEAN_PAUSE_SECONDS, len(texts))
    durations = rng.uniform(0.1, 0.4, len(texts))
    spans = np.cumsum(np.column_stack([pauses, durations])).reshape(-1, 2)
    return [Word(text, start, end, 1, 1) for text, (start, end) in zip(texts, spans, strict=True)]


def test_srt_numbers_cues_and_neutralises_markup():
    assert TRANSCRIPT.srt() == (
        "1\n00:00:00,500 --> 00:00:01,500\n<\u2060b>\n\n2\n01:01:01,000 --> 01:01:02,750\nR&D\n\n"
    )


def test_vtt_writes_header_and_escapes_html():
    assert TRANSCRIPT.vtt() == (
        "WEBVTT\n\n"
        "00:00:00.500 --> 00:00:01.500\n&lt;b&gt;\n\n"
        "01:01:01.000 --> 01:01:02.750\nR&amp;D\n\n"
    )


def build_cues(words, separator=" ", **arguments):
    options = SubtitleOptions(**arguments)
    return list(schedule_cues(segment_words(words, options, separator), options))


def get_lines(text, **arguments):
    return [cue.lines for cue in build_cues(make_transcript(text).words, **arguments)]


@pytest.mark.parametrize(
    "arguments",
    [{}, {"line_length": 32, "max_lines": 3}, {"max_lines": 1, "max_duration": 3.0}],
    ids=str,
)
def test_cues_keep_every_word_and_every_limit(arguments):
    rng = np.random.default_rng(0)
    marks = rng.choice(["", ",", "."], 700, p=[0.8, 0.1, 0.1])
    texts = ["x" * rng.integers(2, 10) + mark for mark in marks]
    cues = build_cues(make_timed_words(texts, rng), **arguments)
    options = SubtitleOptions(**arguments)
    assert " ".join(line for cue in cues for line in cue.lines).split() == texts
    for cue in cues:
        assert len(cue.lines) <= options.max_lines
        assert max(map(len, cue.lines)) <= options.line_length
        assert options.min_duration - 1e-6 < cue.end - cue.start < options.max_duration + 1e-6
    assert min(next_cue.start - cue.end for cue, next_cue in pairwise(cues)) > 0.079


@pytest.mark.parametrize("seed", range(5))
def test_segmentation_has_the_lowest_cost_of_all(seed):
    rng = np.random.default_rng(seed)
    texts = rng.choice(["the", "and", "cat", "sat.", "mats,", "remarkable"], 11).tolist()
    options = SubtitleOptions(line_length=16)
    tokens = list(iter_tokens(make_timed_words(texts, rng), " ", options.line_length))
    segmenter = _Segmenter(tokens, np.inf, options, indent=0)
    costs = [
        sum(segmenter.find_cue_layout(*span).cost for span in pairwise([0, *breaks, len(tokens)]))
        for break_count in range(len(tokens))
        for breaks in combinations(range(1, len(tokens)), break_count)
    ]
    assert segmenter.find_best_layouts()[-1].cost == pytest.approx(min(costs))


def test_cues_end_at_sentences_and_lines_at_clauses():
    text = (
        "We met Dr. Roth at the old station, and she drove us to the coast. "
        "Nobody had told her that the road was closed for the winter."
    )
    assert get_lines(text) == [
        ("We met Dr. Roth at the old station,", "and she drove us to the coast."),
        ("Nobody had told her that the road", "was closed for the winter."),
    ]


@pytest.mark.parametrize("line_length", range(24, 44, 3))
def test_unpunctuated_lines_do_not_end_in_a_function_word(line_length):
    text = (
        "THE LETTER FROM MISTER BROWN LAY ON THE TABLE IN THE HALL AND NOBODY IN THE HOUSE "
        "WANTED TO OPEN A MESSAGE FROM THE MAN WHO HAD SOLD THE FARM TO A STRANGER"
    )
    lines = [line for cue in get_lines(text, line_length=line_length) for line in cue]
    last_words = {line.split()[-1] for line in lines}
    assert last_words.isdisjoint(["THE", "A", "MISTER", "FROM", "ON", "IN", "TO", "AND"])
    assert min(len(line.split()) for line in lines) > 1


@pytest.mark.parametrize("is_one_word", [False, True])
def test_unspaced_text_breaks_after_punctuation(is_one_word):
    text = "今日は朝から雨が降っていたので、駅まで歩くのをやめました。バスはとても混んでいました。"
    words = [Word(character, i / 6, (i + 1) / 6, 1, 1) for i, character in enumerate(text)]
    if is_one_word:
        words = [Word(text, 0, words[-1].end, 1, 1)]
    assert [cue.lines for cue in build_cues(words, " " if is_one_word else "")] == [
        ("今日は朝から雨が降っていたので、", "駅まで歩くのをやめました。"),
        ("バスはとても混んでいました。",),
    ]


def test_width_counts_wide_characters_twice_and_accents_not_at_all():
    assert list(map(compute_width, ["cafe\u0301", "日本", "ab"])) == [4, 4, 2]


def test_cue_does_not_stay_for_a_pause_that_a_full_stop_spans():
    first, second = build_cues([Word("Okay.", 1, 11, 1, 1), Word("Next", 11, 11.3, 1, 1)])
    assert first.end < 2.5
    assert second.start == 11


def test_cue_stays_for_its_reading_time():
    words = make_transcript("Extraordinarily uncharacteristic misunderstandings").words
    assert build_cues(words, reading_speed=10)[0].end == pytest.approx(5.0)


def test_segmentation_streams_an_endless_recording():
    words = (Word("word", index / 3, (index + 1) / 3, 1, 1) for index in count())
    assert len(list(islice(segment_words(words, SubtitleOptions()), 50))) == 50


@pytest.mark.parametrize(
    "arguments",
    [{"line_length": 0}, {"max_lines": 1.5}, {"max_duration": np.nan}, {"min_duration": 9}],
)
def test_invalid_options_are_named(arguments):
    with pytest.raises(asrlm.InputError, match=f"`{next(iter(arguments))}` must be"):
        TRANSCRIPT.srt(**arguments)


def test_markup_in_words_is_displayed_literally(tmp_path):
    texts = ["<b>AT&T</b>", "-->", r"{\an8}"]
    details = TranscriptDetails(tuple(make_timed_words(texts, np.random.default_rng(0))), 0, {})
    transcript = Transcript(" ".join(texts), lambda: details)
    assert "\n&lt;b&gt;AT&amp;T&lt;/b&gt; --&gt; {" in transcript.vtt()
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    path = tmp_path / "x.srt"
    path.write_text(transcript.srt())
    command = ["ffmpeg", "-v", "error", "-i", path, "-c:s", "text", "-f", "srt", "-"]
    plain_text = subprocess.check_output(command).decode()
    assert "<b>AT&T</b> -->" in plain_text.replace("\N{WORD JOINER}", "")
