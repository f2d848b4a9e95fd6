"""Unspaced scripts, alone and mixed with English, from the search to the subtitles."""

import itertools
import string

import pytest

from asrlm import Decoder
from tests.helpers import make_ctc_alignment, make_log_probs, make_ngram

JAPANESE = "今日は天気がいいですね"
CHARACTER_LABELS = ["<pad>", "|", *dict.fromkeys(f"{JAPANESE}電"), *string.ascii_lowercase]
SUBWORD_LABELS = ["<pad>", *"▁天気は", "今日", "は天", "は電", "気が", "▁good", "▁we", "ather"]


def make_text_log_probs(text, labels=CHARACTER_LABELS):
    return make_log_probs(make_ctc_alignment(text), labels)


def make_homophone_log_probs(text, error, correction, labels=CHARACTER_LABELS):
    choice = {error: 0.6, correction: 0.4}
    rows = [choice if row == error else row for row in make_ctc_alignment(text)]
    return make_log_probs(rows, labels)


@pytest.mark.parametrize(
    ("output", "text", "words"),
    [
        (JAPANESE, JAPANESE, list(JAPANESE)),
        ("今日は good dayです", "今日はgood dayです", [*"今日は", "good", "day", *"です"]),
        ("今日 は 天気 が", "今日 は 天気 が", ["今日", "は", "天気", "が"]),
        ("good day", "good day", ["good", "day"]),
    ],
)
def test_words_follow_what_the_model_writes(output, text, words):
    decoder = Decoder(CHARACTER_LABELS)
    log_probs = make_text_log_probs(output)
    assert decoder.greedy(log_probs) == text
    alignment = decoder.align(log_probs, text)
    assert alignment.score == pytest.approx(0, abs=0.01)
    for transcript in (decoder.decode(log_probs), decoder.lattice(log_probs).best(), alignment):
        assert transcript.text == text
        assert [word.text for word in transcript.words] == words


def test_english_word_stays_whole_without_a_separator_label():
    labels = ["<pad>", *"今日は天気", "o", "k"]
    transcript = Decoder(labels).decode(make_text_log_probs("今日ok天", labels))
    assert [word.text for word in transcript.words] == ["今", "日", "ok", "天"]


def test_korean_keeps_its_spaces():
    labels = ["<pad>", "|", *"오늘날씨"]
    assert Decoder(labels).decode(make_text_log_probs("오늘 날씨", labels)).text == "오늘 날씨"


@pytest.mark.parametrize("output", ["今日は電気がいい", "今日 は 電気 が", "は 電 気", "ok電気ok"])
def test_hotword_matches_inside_utterance(output):
    log_probs = make_homophone_log_probs(output, "電", "天")
    transcript = Decoder(CHARACTER_LABELS).decode(log_probs, hotwords={"天気": 3})
    assert transcript.text.replace(" ", "") == output.replace("電", "天").replace(" ", "")
    assert transcript.scores["bias"] == pytest.approx(3)


def test_hotword_matches_across_subwords():
    rows = ["▁", "今日", {"は電": 0.6, "は天": 0.4}, "気が", "▁good", "▁we", "ather"]
    log_probs = make_log_probs(rows, SUBWORD_LABELS)
    transcript = Decoder(SUBWORD_LABELS).decode(log_probs, hotwords="天気")
    assert transcript.text == "今日は天気がgood weather"


def test_hotword_matches_inside_thai_phrase_and_spaces_stay():
    labels = ["<pad>", "|", *dict.fromkeys("ไปตลาดมครับ")]
    log_probs = make_homophone_log_probs("ไปดลามา ครับ", "ด", "ต", labels)
    transcript = Decoder(labels).decode(log_probs, hotwords="ตลา")
    assert transcript.text == "ไปตลามา ครับ"


def test_bias_counts_each_occurrence_of_each_hotword():
    weights = {"天気": 1, "天気が": 2, "日": 4, "ok": 8}
    decoder = Decoder(CHARACTER_LABELS, hotwords=weights, token_beam=1)
    for parts in itertools.product(["天", "気", "が", "日", " ok "], repeat=4):
        transcript = decoder.decode(make_text_log_probs("ね" + "".join(parts)))
        expected = sum(weight * transcript.text.count(text) for text, weight in weights.items())
        assert transcript.scores["bias"] == pytest.approx(expected), transcript.text


def test_word_lm_segments_labels_with_a_separator():
    lm = make_ngram(["今日 は 天気 が いい"] * 2)
    log_probs = make_homophone_log_probs("今日は電気がいい", "電", "天")
    words = Decoder(CHARACTER_LABELS, lm).decode(log_probs).words
    assert [word.text for word in words] == ["今日", "は", "天気", "が", "いい"]


def test_stream_applies_hotwords_and_keeps_spaces():
    stream = Decoder(CHARACTER_LABELS).stream(hotwords="天気")
    for frame in make_homophone_log_probs("は電気が good day", "電", "天"):
        stream.feed(frame[None])
    assert stream.finish().text == "は天気が good day"


def test_subtitles_break_between_characters_but_not_inside_english_words():
    text = f"{JAPANESE}wonderful weather" * 8
    transcript = Decoder(CHARACTER_LABELS, frame_seconds=0.06).decode(make_text_log_probs(text))
    cues = [cue.splitlines()[2:] for cue in transcript.srt().strip().split("\n\n")]
    lines = "\n".join(itertools.chain.from_iterable(cues))
    assert len(cues) >= 4
    assert lines.count("wonderful") == lines.count("weather") == 8
    assert lines.replace("l\nw", "l w").replace("\n", "") == text
