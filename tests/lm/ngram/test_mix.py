"""Static interpolation of n-gram models."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asrlm
from asrlm.text.vocabulary import BOS
from tests.helpers import SEEDS, SENTENCES, make_corpus, make_ngram, make_random_sentences
from tests.lm.ngram.helpers import (
    WORDS,
    compute_ngram_prob,
    compute_prob_table,
    get_ngram_log_probs,
    make_random_lm,
)


def compute_component_prob(lm, other_lm, ngram):
    """Return the probability in `lm`, with <unk> divided among the words only `other_lm` has."""
    prob = compute_ngram_prob(lm, ngram)
    if ngram[-1] in lm and ngram[-1] != "<unk>":
        return prob
    oov_words = [word for word in other_lm.vocabulary.words if word not in lm]
    oov_probs = {word: compute_ngram_prob(other_lm, [word]) for word in oov_words}
    unk_probs = [compute_ngram_prob(model, ["<unk>"]) for model in (lm, other_lm)]
    unk_fraction = 0.5 * min(unk_probs) / unk_probs[0] if oov_words else 1
    if ngram[-1] == "<unk>":
        return prob * unk_fraction
    return prob * (1 - unk_fraction) * oov_probs[ngram[-1]] / sum(oov_probs.values())


@settings(max_examples=15)
@given(SEEDS, st.floats(0.05, 0.95), st.integers(1, 4))
def test_mix_ngrams_gives_each_ngram_weighted_sum_of_probabilities(seed, weight, order):
    first = make_random_lm(seed, WORDS[:9], order=3, sentence_count=25)
    second = make_random_lm(seed + 1, WORDS[4:14], order=order, sentence_count=25)
    mixed = asrlm.mix_ngrams([first, second], [weight, 1 - weight])
    log_probs = get_ngram_log_probs(mixed)
    expected_ngrams = get_ngram_log_probs(first).keys() | get_ngram_log_probs(second).keys()
    assert log_probs.keys() == expected_ngrams
    for ngram, log_prob in log_probs.items():
        expected = weight * compute_component_prob(first, second, ngram)
        expected += (1 - weight) * compute_component_prob(second, first, ngram)
        assert math.exp(log_prob) == pytest.approx(expected, rel=1e-4)
    assert compute_prob_table(mixed).sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert mixed.unigrams[BOS] < -200


def test_mix_ngrams_with_upper_case_copy_equals_original(ngram):
    mixed = asrlm.mix_ngrams([make_ngram(map(str.upper, SENTENCES)), ngram])
    assert compute_prob_table(mixed).shape == compute_prob_table(ngram).shape
    assert mixed.score("a bird sat today") == pytest.approx(ngram.score("a bird sat today"), 1e-5)


def test_mix_ngrams_fitted_weights_do_not_favour_small_vocabulary():
    words = [f"w{i}" for i in range(500)]
    small_lm = make_ngram(["x y", "w0 x"])
    large_lm = make_random_lm(0, words, sentence_count=1500)
    dev = make_corpus(make_random_sentences(np.random.default_rng(1), words, 200))
    small_result, large_result = small_lm.perplexity(dev), large_lm.perplexity(dev)
    # The small model has the lower perplexity only because it scores almost every word as <unk>.
    assert small_result.perplexity < large_result.perplexity
    assert small_result.comparable > 100 * large_result.comparable
    mixed = asrlm.mix_ngrams([small_lm, large_lm], dev=dev)
    assert mixed.perplexity(dev).without_oovs <= 1.01 * large_result.without_oovs
