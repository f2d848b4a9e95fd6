"""Confidence calibration: a logistic model maps a word's posterior to P(the word is correct)."""

import numpy as np

from asrlm.data.presets import get_preset
from asrlm.utils.arrays import Array

# Bounds the log-odds: a word with no competitor inside the beam can still be wrong.
_POSTERIOR_SMOOTHING = 3e-4
_NEIGHBOUR_COUNT = 3  # On each side.
_DEFAULT_NGRAM_SCORE = -6.0  # A typical value, for lattices with no `ngram` column.
_MIN_NGRAM_SCORE = -16.0


def build_confidence_features(posteriors: Array, ngram_scores: Array | None) -> Array:
    """Return [words, 4] features, in the order of the fields of `Calibration`.

    `posteriors` and `ngram_scores` (natural logs) have one value for each word of a path.
    """
    odds = (posteriors + _POSTERIOR_SMOOTHING) / (1 - posteriors + _POSTERIOR_SMOOTHING)
    log_odds = np.log(odds)
    word_count = len(posteriors)
    # Errors come in runs, so a word among doubtful ones is doubtful too.
    starts = np.maximum(np.arange(word_count) - _NEIGHBOUR_COUNT, 0)
    ends = np.minimum(np.arange(word_count) + _NEIGHBOUR_COUNT + 1, word_count)
    running_totals = np.r_[0, log_odds.cumsum()]
    local_means = (running_totals[ends] - running_totals[starts]) / (ends - starts)
    if ngram_scores is None:
        ngram_feature = np.full(word_count, _DEFAULT_NGRAM_SCORE)
    else:
        ngram_feature = ngram_scores.clip(_MIN_NGRAM_SCORE, 0)
    return np.stack([log_odds, local_means, ngram_feature, np.ones(word_count)], axis=1)


def compute_confidences(model: str | None, posteriors: Array, ngram_scores: Array | None) -> Array:
    """Return each word's confidence, or its posterior if the acoustic model has no calibration.

    `model` is the acoustic model's Hugging Face id or alias. Its calibration is the
    coefficients of the features from `build_confidence_features`.
    """
    calibration = get_preset(model).calibration
    if calibration is None:
        return posteriors
    features = build_confidence_features(posteriors, ngram_scores)
    return 1 / (1 + np.exp(-features @ calibration))
