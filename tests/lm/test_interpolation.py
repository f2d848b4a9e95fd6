"""Linear interpolation of models with different vocabularies."""

import numpy as np
import pytest

import asrlm
from tests.helpers import SENTENCES, make_corpus, make_ngram, make_random_sentences

OTHER_SENTENCES = ["the zebra sat", "a zebra saw the gnu", "the bird sat"]


@pytest.mark.parametrize("cache_size", [0, 20])
@pytest.mark.parametrize("has_backoff", [False, True])
def test_probabilities_sum_to_one_over_union_of_vocabularies(lstm, cache_size, has_backoff):
    other_ngram = make_ngram(OTHER_SENTENCES)
    neural_lm = lstm.with_backoff(other_ngram) if has_backoff else lstm
    mixture = asrlm.Interpolated([neural_lm, other_ngram], cache_size)
    mixture.fit(make_corpus(SENTENCES + OTHER_SENTENCES))
    words = {*neural_lm.words, *other_ngram.vocabulary.words} - {"<s>"}
    scores = [mixture.word_scores(f"the cat saw the {word}")[4] for word in words]
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-4)


def test_fit_is_at_least_as_good_as_grid_search(lstm):
    other_ngram = make_ngram(OTHER_SENTENCES)
    dev = make_corpus(SENTENCES + OTHER_SENTENCES * 2)
    mixture = asrlm.Interpolated([lstm.with_backoff(other_ngram), other_ngram])
    fitted_perplexity = mixture.fit(dev).perplexity(dev).perplexity
    grid_perplexities = []
    for weight in np.linspace(0, 1, 21):
        mixture.weights = np.array([weight, 1 - weight])
        grid_perplexities.append(mixture.perplexity(dev).perplexity)
    best_single_model = min(grid_perplexities[0], grid_perplexities[-1])
    assert fitted_perplexity <= min(grid_perplexities) + 1e-6 < best_single_model


def test_small_vocabulary_does_not_lower_mixture_perplexity():
    words = [f"w{i}" for i in range(300)]
    lines = make_random_sentences(np.random.default_rng(0), words, 600, 20)
    tiny_lm = make_ngram(["<unk> <unk> <unk> x"])
    full_lm = make_ngram(lines[:500])
    dev = make_corpus(lines[500:])
    assert tiny_lm.score_tokens(dev).mean() > full_lm.score_tokens(dev).mean()
    mixture = asrlm.Interpolated([full_lm, tiny_lm]).fit(dev)
    assert mixture.perplexity(dev).perplexity > 0.8 * full_lm.perplexity(dev).perplexity


def test_word_model_oov_score_includes_character_model_spelling_score(ngram):
    options = asrlm.NetworkOptions(kind="char-lstm", embedding=4, hidden=4, epochs=1)
    character_lm = asrlm.train_network(make_corpus(SENTENCES), options)
    mixture = asrlm.Interpolated([character_lm, ngram])
    assert mixture.word_scores("the zebra")[1] < character_lm.word_scores("the zebra")[1]
    assert mixture.word_scores("the cat")[1] > character_lm.word_scores("the cat")[1]


def test_online_weights_depend_only_on_preceding_text(lstm, ngram):
    mixture = asrlm.Interpolated([lstm, ngram], cache=50)
    lines = ["mat a log the saw"] * 60
    scores = mixture.score_tokens(make_corpus(lines))
    scores_with_other_suffix = mixture.score_tokens(make_corpus(lines[:30] + SENTENCES * 9))
    assert scores_with_other_suffix[:180] == pytest.approx(scores[:180], abs=1e-4)
    assert scores[:6].mean() < -2
    assert scores[-6:].mean() > -0.5
