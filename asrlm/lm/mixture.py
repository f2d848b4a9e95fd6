"""Fitting the weights of a linear mixture of language models by expectation maximisation (EM)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_ITERATIONS = 500
_TOLERANCE = 1e-6  # EM has converged when every weight changes by less than this.


def fit_mixture_weights(log_probs: ArrayLike) -> NDArray[np.float64]:
    """Return the weights, which sum to one, that maximise the likelihood of validation text.

    log_probs is [models, tokens]: each model's natural log-probability of each token. Tokens with
    zero probability under every model do not depend on the weights, and are ignored.
    """
    scores = np.asarray(log_probs, np.float64)
    max_scores = scores.max(axis=0)
    is_possible = np.isfinite(max_scores)
    # Scaling a token's probabilities avoids underflow and does not change its posteriors.
    probs = np.exp(scores[:, is_possible] - max_scores[is_possible])
    model_count, token_count = probs.shape
    weights = np.full(model_count, 1 / model_count)
    if token_count == 0:
        return weights
    for _ in range(_MAX_ITERATIONS):
        previous_weights = weights
        mixture_probs = previous_weights @ probs
        # Each new weight is the model's posterior probability, averaged over the tokens.
        weights = previous_weights * (probs @ (1 / mixture_probs)) / token_count
        if np.abs(weights - previous_weights).max() < _TOLERANCE:
            break
    return weights
