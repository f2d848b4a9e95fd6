"""Relative-entropy pruning, against dense computations on small models."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import asrlm
from asrlm.lm.ngram.prune import _build_arc_links, _compute_occupancy, _compute_removal_costs
from asrlm.lm.ngram.store import CODE_BITS, ROOT
from asrlm.text.vocabulary import EOS
from tests.helpers import SEEDS, make_corpus, make_random_sentences
from tests.lm.ngram.helpers import (
    WORDS,
    compute_prob_table,
    compute_transition_tables,
    get_ngram_log_probs,
    make_random_lm,
)


def compute_stationary_distribution(lm):
    """Return the probability of each state after the model has generated 256 tokens."""
    probs, next_states = compute_transition_tables(lm)
    next_states[:, EOS] = lm.start_state
    state_count = len(probs)
    transitions = np.zeros((state_count, state_count))
    np.add.at(transitions, (np.arange(state_count)[:, None], next_states), probs)
    transitions /= transitions.sum(axis=1, keepdims=True)
    return np.linalg.matrix_power(transitions, 256)[ROOT]


@settings(max_examples=10)
@given(SEEDS)
def test_compute_removal_costs_matches_relative_entropy(seed):
    lm = make_random_lm(seed, WORDS[:8], sentence_count=40)
    store, probs = lm.store, compute_prob_table(lm)
    links = _build_arc_links(store)
    expected_occupancy = compute_stationary_distribution(lm)
    actual_occupancy, _ = _compute_occupancy(store, links)
    assert actual_occupancy == pytest.approx(expected_occupancy, abs=2e-3)

    costs = _compute_removal_costs(store, links, expected_occupancy)
    for arc in range(len(lm) - lm.counts[-1], len(lm)):
        state = np.searchsorted(store.first_arc, arc, "right") - 1
        successors = range(store.first_arc[state], store.first_arc[state + 1])
        remaining_words = store.arcs[[other for other in successors if other != arc]] >> CODE_BITS
        is_backed_off = ~np.isin(np.arange(len(lm.vocabulary)), remaining_words)
        old_probs = probs[state, is_backed_off]
        lower_probs = probs[store.shorter[state], is_backed_off]
        new_probs = lower_probs * old_probs.sum() / lower_probs.sum()
        divergence = old_probs @ np.log(old_probs / new_probs)
        assert costs[arc] == pytest.approx(expected_occupancy[state] * divergence, abs=1e-6)


@given(SEEDS, st.floats(0, 1), st.sampled_from(["kn", "ml"]))
@example(1, 0.75, "ml")  # These two have a backoff weight that amplifies rounding errors.
@example(118, 0.75, "ml")
def test_prune_ngram_returns_normalised_subset(seed, fraction, smoothing):
    sentences = make_random_sentences(np.random.default_rng(seed), WORDS, 80)
    lm = asrlm.train_ngram(make_corpus(sentences), 4, smoothing=smoothing)
    ngram_count = len(lm.vocabulary) + int(fraction * (len(lm) - len(lm.vocabulary)))
    pruned = asrlm.prune_ngram(lm, ngrams=ngram_count)
    ngrams = get_ngram_log_probs(pruned).keys()
    assert len(ngrams) == ngram_count
    assert ngrams <= get_ngram_log_probs(lm).keys()
    assert all(ngram[1:] in ngrams for ngram in ngrams if len(ngram) > 1)
    assert compute_prob_table(pruned).sum(axis=1) == pytest.approx(1, abs=1e-4)


def test_prune_ngram_to_unigrams_gives_marginal_word_distribution():
    lm = make_random_lm(0)
    pruned = asrlm.prune_ngram(lm, threshold=1)
    assert pruned.order == 1
    expected = compute_stationary_distribution(lm) @ compute_prob_table(lm)
    assert np.exp(pruned.unigrams) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("quantise", [False, True])
def test_prune_ngram_fits_requested_file_size(tmp_path, quantise):
    lm = make_random_lm(0, order=4, sentence_count=4000)
    asrlm.prune_ngram(lm, megabytes=0.03, quantise=quantise).save(tmp_path / "lm")
    assert 29_000 < (tmp_path / "lm").stat().st_size <= 30_000
    assert asrlm.prune_ngram(lm, megabytes=9).fingerprint == lm.fingerprint
