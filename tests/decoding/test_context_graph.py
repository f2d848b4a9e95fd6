"""The effect of hotwords on scores, on pruning and on the output text."""

import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrlm
from asrlm import Decoder, Hotword
from tests.decoding.helpers import (
    WRITTEN_LABELS,
    get_path_scores,
    make_text_log_probs,
    make_written_log_probs,
)
from tests.helpers import (
    BEAMS_OFF,
    LETTERS,
    SEEDS,
    compute_ctc_log_probs,
    make_ambiguous_log_probs,
    make_ctc_alignment,
    make_log_probs,
    make_random_log_probs,
)

PHRASES = st.lists(st.sampled_from(["a", "b", "ab", "ba"]), min_size=1, max_size=3).map(" ".join)


def add_unlikely_letter(text, index, letter, prob=2e-4):
    """Return emissions for `text` in which `letter` is an alternative to `text[index]`."""
    rows = make_ctc_alignment(text)
    rows[2 * index] = {rows[2 * index]: 1 - prob, letter: prob}
    return make_log_probs(rows)


@given(SEEDS, st.dictionaries(PHRASES, st.sampled_from([-3.0, 2.0, 5.0]), min_size=1, max_size=4))
def test_bias_is_sum_of_weights_of_complete_matches(seed, hotwords):
    labels = ["<pad>", "▁a", "▁b", "a", "b"]
    log_probs = make_random_log_probs(np.random.default_rng(seed), 4, len(labels))

    def compute_bias(words):
        spans = ((start, end) for end in range(len(words) + 1) for start in range(end))
        return sum(hotwords.get(" ".join(words[start:end]), 0) for start, end in spans)

    expected = {
        text: acoustic_score + compute_bias(text.split())
        for text, acoustic_score in compute_ctc_log_probs(log_probs, labels).items()
    }
    lattice = Decoder(labels, **BEAMS_OFF).lattice(log_probs, hotwords=hotwords)
    assert get_path_scores(lattice) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("lm", [None, "default"])
def test_decode_finds_hotword_whose_last_letter_is_outside_token_beam(lm):
    decoder = Decoder(LETTERS, lm)
    log_probs = add_unlikely_letter("see kilbrennam now", 13, "n")
    assert "kilbrennan" not in decoder.decode(log_probs).text
    assert decoder.decode(log_probs, hotwords="Kilbrennan").text == "see Kilbrennan now"
    assert "kilbrennan" not in decoder.decode(log_probs).text


@pytest.mark.parametrize("prob", [0.55, 0.99])
def test_partial_match_adds_no_bias(prob):
    decoder = Decoder(LETTERS, "default")
    log_probs = make_ambiguous_log_probs("tank of the nort", "bank of the nort", prob)
    expected = decoder.decode(log_probs)
    actual = decoder.decode(log_probs, hotwords={"bank of the west": 30})
    assert actual.text == expected.text
    assert actual.scores["bias"] == 0
    assert actual.score == pytest.approx(expected.score, abs=0.02)


def test_decode_finds_phrase_whose_first_word_is_unlikely():
    log_probs = make_ambiguous_log_probs("tank of the north", "bank of the north", 0.99)
    transcript = Decoder(LETTERS).decode(log_probs, hotwords=["bank of the north"])
    assert transcript.text == "bank of the north"


def test_negative_weight_suppresses_word():
    decoder = Decoder(LETTERS, "default")
    log_probs = add_unlikely_letter("the duck swam", 5, "o", 0.003)
    assert decoder.decode(log_probs).text == "the duck swam"
    assert "duck" not in decoder.decode(log_probs, hotwords={"duck": -20}).text.split()


def test_spoken_form_is_output_as_hotword_text(tmp_path, ngram, lstm):
    hotwords = [Hotword("AT&T", spoken=["a t and t"]), "New York", "José"]
    log_probs = make_text_log_probs("the a t and t in new york jose a t")
    decoder = Decoder(LETTERS, ngram, hotwords=hotwords)
    asrlm.save_lattice(decoder.lattice(log_probs), tmp_path / "a.lattice.json")
    loaded = asrlm.load_lattice(tmp_path / "a.lattice.json")
    rescored = asrlm.rescore(loaded, lstm, ngram)
    transcripts = [decoder.decode(log_probs), loaded.best(), rescored.nbest(2)[0], loaded.mbr()]
    for transcript in transcripts:
        words = transcript.words
        assert transcript.text == "the AT&T in New York José a t"
        assert [word.text for word in words] == transcript.text.split()
        assert (words[1].start, words[1].end) == pytest.approx((0.16, 0.5))


def test_nbest_merges_spoken_forms_of_one_hotword():
    log_probs = make_ambiguous_log_probs("cot b", "cat c")
    lattice = Decoder(LETTERS).lattice(log_probs, hotwords={"X": ["cat", "cot"]})
    assert [path.text for path in lattice.nbest(2)] == ["X b", "X c"]


def test_decode_keeps_punctuation_around_hotword():
    labels = [*LETTERS, "K", ","]
    log_probs = make_text_log_probs("Kilbrennan, a", labels)
    assert Decoder(labels, hotwords="kilBrennan").decode(log_probs).text == "kilBrennan, a"


def test_rescore_keeps_hotword_bias():
    decoder = Decoder(LETTERS, "default", lm_weight=0.6, hotwords="Wyndoughe")
    log_probs = make_ambiguous_log_probs("he opened the windowsss", "he opened the wyndoughe", 0.7)
    lattice = decoder.lattice(log_probs)
    assert lattice.best().text == "he opened the Wyndoughe"
    assert asrlm.rescore(lattice, backoff="default").best().text == "he opened the Wyndoughe"


def test_expand_hotwords_warns_about_unspellable_hotwords(caplog):
    with caplog.at_level(logging.WARNING):
        decoder = Decoder(LETTERS, hotwords=["Москва", "東京", "R2D2", "cat"])
    assert "'Москва', '東京'." in caplog.text
    assert decoder.decode(make_ambiguous_log_probs("cot", "cat", 0.8)).text == "cat"


@pytest.mark.parametrize(
    ("hotword", "tokens", "expected"),
    [
        ("Route 66", "▁route ▁sixty ▁six ,", "Route 66,"),
        ("Route 66", '▁" r o u t e ▁sixty - s i x . "', '"Route 66."'),
        ("Route sixty six", "▁route ▁6 6 ?", "Route sixty six?"),
        ("route sixty six", "▁route ▁6 6 .", "route 66."),
        ("the 24", "▁The ▁twenty ▁four", "The 24"),
        ("B2B", "▁B 2 B .", "B2B."),
        ("B2B", "▁B ▁ t w o ▁B ,", "B2B,"),
        ("Doctor Roth", "▁Dr . ▁Roth .", "Doctor Roth."),
        ("Roth & Well", "▁Roth ▁ & ▁Well", "Roth & Well"),
    ],
)
def test_hotword_matches_by_spoken_form(hotword, tokens, expected):
    decoder = Decoder(WRITTEN_LABELS, "default", hotwords={hotword: 3})
    transcript = decoder.decode(make_written_log_probs(tokens.split()))
    assert transcript.text == expected
    assert transcript.scores["bias"] >= 3


def test_hotword_with_digits_matches_labels_without_digits():
    log_probs = make_ambiguous_log_probs("route sixty sex", "route sixty six", 0.8)
    assert Decoder(LETTERS, hotwords="Route 66").decode(log_probs).text == "Route 66"


def test_hotword_does_not_rewrite_a_different_number():
    log_probs = make_written_log_probs(["▁2", "5", "▁5"])
    assert Decoder(WRITTEN_LABELS, hotwords={"2.5": 1, "5%": 1}).decode(log_probs).text == "25 5"
