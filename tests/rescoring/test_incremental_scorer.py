"""Rescoring with n-grams, and replacing the LM inside another recogniser's lattices."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import asrlm
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.lm.ngram.base import BackoffLM
from tests.helpers import (
    LETTERS,
    SEEDS,
    enumerate_paths,
    make_ambiguous_log_probs,
    make_ngram,
    make_random_lattice,
    rank_word_sequences,
)
from tests.rescoring.helpers import NO_MERGING

WORDS = ["the", "cat", "sat", "dog", "The_Cat", "[noise]"]


@pytest.fixture(scope="module")
def old_lm():
    return make_ngram(["the dog sat", "dog the cat", "sat sat the dog"], 2)


def score_path_text(lm, text):
    """Return lm's sentence score for a path's text, with compounds split and noise removed."""
    return lm.score(text.lower().replace("_", " ").replace("[noise]", ""))


def make_imported_lattice(seed):
    lattice = make_random_lattice(np.random.default_rng(seed), WORDS, 7)
    return replace(lattice, imported=True).reweighted(lm_weight=12)


@given(SEEDS)
def test_new_ngram_replaces_old_lm_on_every_path(ngram, old_lm, seed):
    lattice = make_imported_lattice(seed)
    expected = {
        text: score + 12 * (score_path_text(ngram, text) - score_path_text(old_lm, text))
        for text, score in rank_word_sequences(lattice).items()
    }
    once = lattice.rescored(ngram, old_lm=old_lm)
    assert rank_word_sequences(once) == pytest.approx(expected, abs=1e-3)
    assert len(enumerate_paths(once)) == len(enumerate_paths(lattice))
    twice = once.rescored(ngram, old_lm=old_lm)
    assert rank_word_sequences(twice) == pytest.approx(expected, abs=1e-3)


@given(SEEDS)
def test_rescore_subtracts_nothing_without_old_lm(ngram, seed):
    lattice = make_imported_lattice(seed)
    expected = {
        text: score + 2 * score_path_text(ngram, text)
        for text, score in rank_word_sequences(lattice).items()
    }
    actual = rank_word_sequences(asrlm.rescore(lattice, ngram, weight=2))
    assert actual == pytest.approx(expected, abs=1e-3)


@given(SEEDS)
def test_lstm_displaces_three_quarters_of_old_lm(lstm, old_lm, seed):
    lattice = make_imported_lattice(seed)
    paired_lstm = lstm.with_backoff(old_lm)
    expected = {
        text: score + 12 * score_path_text(paired_lstm, text) - 9 * score_path_text(old_lm, text)
        for text, score in rank_word_sequences(lattice).items()
    }
    rescored = asrlm.rescore(lattice, lstm, old_lm=old_lm, weight=12, **NO_MERGING)
    assert rank_word_sequences(rescored) == pytest.approx(expected, abs=0.01)
    unchanged = asrlm.rescore(lattice, lstm, old_lm=old_lm, weight=0)
    assert rank_word_sequences(unchanged) == pytest.approx(rank_word_sequences(lattice), abs=1e-3)


def test_lattice_without_lm_scores_gets_its_temperature_as_ngram_weight(ngram, old_lm):
    lattice = asrlm.Lattice.from_arcs([(0, 1, "cat", 0, 1, -3)], {"acoustic": 1})
    rescored = replace(lattice, imported=True, temperature=9.5).rescored(ngram, old_lm=old_lm)
    assert rescored.best().score == pytest.approx(-3 + 9.5 * ngram.score("cat"))


def test_compound_is_scored_whole_only_by_an_lm_that_contains_it(ngram):
    old_lm = make_ngram(["the_cat sat"], 2)
    lattice = parse_nbest_entry({"id": "a", "hyps": [{"text": "THE_CAT sat", "score": -1}]})
    best = lattice.rescored(ngram, old_lm=old_lm, old_lm_weight=0.5).best()
    change = ngram.score("the cat sat") - old_lm.score("the_cat sat")
    assert (best.text, best.score) == ("THE_CAT sat", pytest.approx(-1 + 0.5 * change))


def test_rescoring_with_an_ngram_matches_decoding_with_it(ngram, old_lm):
    log_probs = make_ambiguous_log_probs("the dog sat", "the cat sat")
    expected = asrlm.Decoder(LETTERS, ngram, beam=30).lattice(log_probs)
    actual = asrlm.Decoder(LETTERS, old_lm, beam=30).lattice(log_probs).rescored(ngram)
    assert (actual.ngram, actual.weights) == (expected.ngram, expected.weights)
    assert actual.best().scores == pytest.approx(expected.best().scores, abs=0.01)


def make_opaque_ngram(lm):
    """Return a BackoffLM that has only lm's public attributes, as a KenLM binary does."""
    names = ("advance", "start_state", "word_index", "vocabulary", "order", "fingerprint")
    attributes = dict.fromkeys(BackoffLM.__abstractmethods__)
    attributes.update({name: getattr(lm, name) for name in names})
    return type("OpaqueNgram", (BackoffLM,), attributes)()


def test_rescore_uses_only_the_public_interface_of_an_ngram(lstm, ngram, old_lm):
    lattice = make_imported_lattice(1)
    opaque_lms = {"backoff": make_opaque_ngram(ngram), "old_lm": make_opaque_ngram(old_lm)}
    expected = rank_word_sequences(lattice.rescored(ngram, old_lm=old_lm))
    assert rank_word_sequences(asrlm.rescore(lattice, None, **opaque_lms)) == expected
    for path in asrlm.rescore(lattice, lstm, **opaque_lms, **NO_MERGING).nbest(3):
        actual_scores = [path.scores[name] for name in ("lstm", "ngram", "old_lm")]
        expected_scores = [score_path_text(lm, path.text) for lm in (lstm, ngram, old_lm)]
        assert actual_scores == pytest.approx(expected_scores, abs=1e-3)
