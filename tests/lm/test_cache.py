"""The blocked cache models, against their definition."""

import numpy as np
import pytest

from asrlm.lm import cache


def compute_reference_probs(tokens, cache_size, compute_similarity, scales):
    """Return the cache probability of each token, [scales, tokens]. The first token's is 0."""
    probs = np.zeros((len(scales), len(tokens)))
    for row, scale in enumerate(scales):
        for current in range(1, len(tokens)):
            positions = range(max(current - cache_size, 0), current)
            weights = np.exp([scale * compute_similarity(current, cached) for cached in positions])
            is_same_token = tokens[positions] == tokens[current]
            probs[row, current] = weights[is_same_token].sum() / weights.sum()
    return probs


@pytest.mark.parametrize("cache_size", [1, 40])
def test_score_word_cache_matches_definition(cache_size):
    tokens = np.random.default_rng(0).integers(5, size=300)

    def has_same_context(current, cached, length):
        if cached < length:
            return False
        return (tokens[current - length : current] == tokens[cached - length : cached]).all()

    def compute_similarity(current, cached):
        return sum(has_same_context(current, cached, length) for length in (1, 2)) / 2

    scales = cache.WORD_CACHE_SCALES
    expected = compute_reference_probs(tokens, cache_size, compute_similarity, scales)
    actual = np.exp(cache.score_word_cache(tokens, cache_size))
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("cache_size", [1, 40])
def test_score_neural_cache_matches_definition(cache_size):
    rng = np.random.default_rng(0)
    tokens = rng.integers(5, size=300)
    states = rng.normal(size=(300, 6))
    unit_states = states / np.linalg.norm(states, axis=1, keepdims=True)

    def compute_cosine(current, cached):
        return unit_states[current] @ unit_states[cached]

    scales = cache.NEURAL_CACHE_SCALES
    expected = compute_reference_probs(tokens, cache_size, compute_cosine, scales)
    actual = np.exp(cache.score_neural_cache(tokens, cache_size, states))
    assert actual == pytest.approx(expected, abs=1e-4)
