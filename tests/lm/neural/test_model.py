"""NeuralLM's scores, for every architecture."""

import numpy as np
import pytest
import torch

import asrlm
from tests.helpers import SENTENCES, make_corpus, make_random_sentences
from tests.lm.neural_models import get_trained_lm


def test_trained_model_fits_training_text(neural_lm):
    assert neural_lm.perplexity(make_corpus(SENTENCES)).perplexity < 3
    shuffled_score = neural_lm.score("mat the on sat cat the")
    assert neural_lm.score("the cat sat on the mat") > shuffled_score + 10


def test_score_tokens_matches_per_sentence_scores(neural_lm):
    sentences = make_random_sentences(np.random.default_rng(0), ["the", "cat", "log", "x"], 200, 50)
    expected = np.concatenate([neural_lm.word_scores(sentence) for sentence in sentences[:8]])
    actual = neural_lm.score_tokens(make_corpus(sentences))[: len(expected)]
    assert actual == pytest.approx(expected, abs=1e-3)


def test_feed_forward_model_conditions_on_only_order_minus_one_words():
    trigram_lm = get_trained_lm("ffnn")
    after_a_on = trigram_lm.word_scores("a on the mat")
    after_cat_on = trigram_lm.word_scores("cat on the mat")
    after_a = trigram_lm.word_scores("a the mat")
    assert after_a_on[3] == pytest.approx(after_cat_on[3])  # P(mat | on the)
    assert after_a[2] != pytest.approx(after_cat_on[3])  # P(mat | a the)
    assert after_a_on[2] != pytest.approx(after_cat_on[2])  # P(the | a on), P(the | cat on)


def test_character_model_scores_oov_words_by_spelling():
    lm = get_trained_lm("char-lstm")
    assert lm.score("the sat") > lm.score("the cog") > lm.score("the xqzj")
    assert lm.score("THE Cat.") == lm.score("the cat")
    actual = lm.perplexity(make_corpus(["the cog"]))
    assert (actual.tokens, actual.oovs) == (3, 1)
    assert actual.perplexity == actual.comparable == pytest.approx(np.exp(-lm.score("the cog") / 3))


def test_carry_conditions_on_previous_sentence():
    corpus = make_corpus(["one", "two", "three"] * 300)

    def compute_perplexity(carry):
        options = asrlm.NetworkOptions(
            carry=carry, embedding=8, hidden=16, epochs=6, dropout=0, window=8, rate=0.03
        )
        return asrlm.train_network(corpus, options).perplexity(corpus).perplexity

    assert compute_perplexity(carry=True) < 1.1
    # Without context, the word has probability 1/3 and </s> has probability 1.
    assert compute_perplexity(carry=False) > 3**0.5 - 0.01


def test_dynamic_evaluation_adapts_to_preceding_text_and_keeps_original_weights(neural_lm):
    network = neural_lm.weights.network
    original_parameters = [parameter.clone() for parameter in network.parameters()]
    lines = ["mat the on sat a dog"] * 30
    dynamic_lm = neural_lm.with_dynamic_evaluation(0.005)
    static_scores = neural_lm.score_tokens(make_corpus(lines))
    dynamic_scores = dynamic_lm.score_tokens(make_corpus(lines))
    assert dynamic_scores[:20] == pytest.approx(static_scores[:20], abs=1e-3)
    assert dynamic_scores[-7:].sum() > static_scores[-7:].sum() + 3
    prefix_scores = dynamic_lm.score_tokens(make_corpus(lines[:9]))
    assert prefix_scores == pytest.approx(dynamic_scores[:63], abs=1e-3)
    torch.testing.assert_close(list(network.parameters()), original_parameters, rtol=0, atol=0)
