"""Cache language models, which raise the probability of recently used words.

The cache holds the last `cache_size` tokens. Each cached position i adds probability to its token
in proportion to exp(scale * similarity(t, i)), where the similarity compares its context with the
context of the current position t. Several scales are scored at once, as separate mixture
components, and the interpolation weights select the useful ones.
"""

from collections.abc import Callable, Sequence

import numpy as np

from asrlm.utils.arrays import Array

# 0 gives a unigram cache. With 14, the longest matching context takes nearly all the probability.
WORD_CACHE_SCALES = (0, 14)
NEURAL_CACHE_SCALES = (8, 16)

_BLOCK_SIZE = 256  # Positions that are scored in one matrix operation.
_NO_TOKEN = -1  # The context before the start of the text.
_NORM_EPSILON = 1e-12
_MIN_TOTAL_WEIGHT = 1e-30  # Avoids 0 / 0 at the first token, where the cache is empty.

# Maps (current positions, cached positions) to their similarities, [current, cached].
_SimilarityFunction = Callable[[slice, slice], Array]


def score_word_cache(tokens: Array, cache_size: int) -> Array:
    """Return each token's log-probability under a word cache, [scales, tokens].

    The similarity of two contexts is 1 if their last two words match, 0.5 if only their last
    word matches, and 0 otherwise.
    """
    last_word = np.r_[_NO_TOKEN, tokens][:-1]
    second_last_word = np.r_[_NO_TOKEN, _NO_TOKEN, tokens][:-2]

    def compute_similarity(current: slice, cached: slice) -> Array:
        has_same_last = last_word[current, None] == last_word[cached]
        has_same_second_last = second_last_word[current, None] == second_last_word[cached]
        return np.where(has_same_second_last, np.float32(1), np.float32(0.5)) * has_same_last

    return _score_cache(tokens, cache_size, compute_similarity, WORD_CACHE_SCALES)


def score_neural_cache(tokens: Array, cache_size: int, hidden_states: Array) -> Array:
    """Return each token's log-probability under a neural cache, [scales, tokens].

    This is the continuous cache of Grave et al. (2017). hidden_states is [tokens, size], a neural
    LM's output before each token, and the similarity of two contexts is the cosine of their rows.
    """

    def normalise_states(positions: slice) -> Array:
        vectors = hidden_states[positions].astype(np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        return vectors / (norms[:, None] + _NORM_EPSILON)

    def compute_similarity(current: slice, cached: slice) -> Array:
        return normalise_states(current) @ normalise_states(cached).T

    return _score_cache(tokens, cache_size, compute_similarity, NEURAL_CACHE_SCALES)


def _score_cache(
    tokens: Array, cache_size: int, compute_similarity: _SimilarityFunction, scales: Sequence[int]
) -> Array:
    """Return log-probabilities, [scales, tokens]. A token that is not in the cache gets -inf."""
    positions = np.arange(len(tokens))
    probs = np.empty((len(scales), len(tokens)))
    for start in range(0, len(tokens), _BLOCK_SIZE):
        current = slice(start, start + _BLOCK_SIZE)
        cached = slice(max(start - cache_size, 0), start + _BLOCK_SIZE)
        is_earlier = positions[cached] < positions[current, None]
        is_in_cache = is_earlier & (positions[cached] >= positions[current, None] - cache_size)
        is_same_token = tokens[current, None] == tokens[cached]
        similarity = compute_similarity(current, cached)
        for row, scale in enumerate(scales):
            weights = np.exp(scale * similarity) * is_in_cache
            total_weight = np.maximum(weights.sum(axis=1), _MIN_TOTAL_WEIGHT)
            probs[row, current] = (weights * is_same_token).sum(axis=1) / total_weight
    with np.errstate(divide="ignore"):
        return np.log(probs)
