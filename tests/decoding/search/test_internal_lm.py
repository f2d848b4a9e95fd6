"""Subtraction of the acoustic model's internal LM, which a letter trigram estimates."""

import numpy as np
import pytest
from hypothesis import given

import asrlm
from asrlm import Decoder
from tests.decoding.helpers import (
    AB_LABEL_SETS,
    WRITTEN_LABELS,
    get_path_scores,
    make_written_log_probs,
)
from tests.helpers import (
    BEAMS_OFF,
    LETTERS,
    SEEDS,
    make_ambiguous_log_probs,
    make_ctc_alignment,
    make_log_probs,
    make_ngram,
    make_random_log_probs,
)

AB_LM = make_ngram(["a ab b", "ab ab ba", "b a abba"], 2)


def score_letters(lm, text):
    """Return the letter-trigram score of text, one letter at a time."""
    oov_model = lm.word_index.oov_model
    total = 0
    for word in text.split():
        classes = [0, 0, *oov_model.letter_classes[list(word.encode())]]
        total += sum(oov_model.letter_trigrams[tuple(classes[i : i + 3])] for i in range(len(word)))
    return total


@given(SEEDS, AB_LABEL_SETS)
def test_every_path_loses_its_scaled_letter_score(seed, labels):
    log_probs = make_random_log_probs(np.random.default_rng(seed), 4, len(labels))
    options = {"lm_weight": 0.7, "word_bonus": 0.4, **BEAMS_OFF}
    plain_scores = get_path_scores(Decoder(labels, AB_LM, **options).lattice(log_probs))
    expected = {
        text: score - 0.7 * 0.5 * score_letters(AB_LM, text) for text, score in plain_scores.items()
    }
    decoder = Decoder(labels, AB_LM, internal_lm_scale=0.5, **options)
    assert get_path_scores(decoder.lattice(log_probs)) == pytest.approx(expected, abs=1e-4)
    assert decoder.decode(log_probs).text == max(expected, key=expected.get)


@pytest.mark.parametrize(("labels", "words"), [(["▁2", "4"], "twenty four"), (["▁Dr", "."], "dr")])
def test_number_has_its_spoken_letters_and_abbreviation_its_written_ones(labels, words):
    decoder = Decoder(WRITTEN_LABELS, "default")
    transcript = decoder.decode(make_written_log_probs(labels))
    expected = score_letters(decoder.lm, words)
    assert transcript.scores["internal_lm"] == pytest.approx(expected, abs=1e-4)


def test_subtraction_keeps_a_doubtful_word_that_the_lm_would_delete():
    labels = ["<pad>", "▁", "▁it", "▁is", "▁actually", "▁good", *LETTERS[2:]]
    rows = ["▁it", "▁is", {"▁actually": 0.6, "<pad>": 0.4}, "▁good"]
    log_probs = make_log_probs(rows, labels)
    assert Decoder(labels, "default", internal_lm_scale=0).decode(log_probs).text == "it is good"
    assert Decoder(labels, "default").decode(log_probs).text == "it is actually good"


@pytest.mark.parametrize("options", [{"word_bonus": 0}, {"vocabulary": "lm"}, {"lm": None}])
def test_nothing_is_subtracted_with_explicit_bonus_closed_vocabulary_or_no_lm(ngram, options):
    decoder = Decoder(LETTERS, **({"lm": ngram} | options))
    lattice = decoder.lattice(make_log_probs(make_ctc_alignment("a cat")))
    assert "internal_lm" not in lattice.weights


def test_rescoring_keeps_the_ratio_to_the_lm_weights(ngram, lstm):
    decoder = Decoder(LETTERS, ngram, lm_weight=0.4, internal_lm_scale=0.5)
    lattice = decoder.lattice(make_ambiguous_log_probs("a cot", "a cat"))
    rescored = asrlm.rescore(lattice, lstm, ngram, weight=0.8, ngram_weight=0.2)
    assert rescored.weights["internal_lm"] == pytest.approx(-0.5)


def test_scale_outside_unit_interval_is_refused(ngram):
    with pytest.raises(asrlm.InputError, match=r"`internal_lm_scale` must be in \[0, 1\], got 2"):
        Decoder(LETTERS, ngram, internal_lm_scale=2)
