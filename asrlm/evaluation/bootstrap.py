"""Confidence intervals and p-values for error rates, from a double-or-nothing block bootstrap.

A block is the unit of resampling: a speaker, an utterance or a segment. Each resample includes
each block twice or not at all, with probability 1/2. With many blocks this agrees with sampling
with replacement; with about a dozen, sampling with replacement gives too narrow an interval and
this method does not. For a difference between two systems it equals the permutation test that
swaps the systems within blocks, so the interval excludes zero exactly when p < 0.05.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrlm.utils.arrays import Array

RESAMPLE_COUNT = 10_000
SIGNIFICANCE_LEVEL = 0.05
MIN_BLOCKS = 6  # With 5, one resample in 32 is empty, which exceeds the 2.5% of one tail.

_MAX_BLOCKS = 2_000  # More are merged at random, which changes an interval's width by about 2%.
_RESAMPLES_PER_BATCH = 500


class Interval(NamedTuple):
    """The bounds of a 95% confidence interval."""

    low: float
    high: float


def resample_error_rates(error_counts: Array, word_counts: Array, seed: int) -> Array:
    """Return the error rate of each resample, as float64 [RESAMPLE_COUNT]; NaN if it has no words.

    `error_counts` and `word_counts` have shape [blocks]. Equal seeds select the same blocks, so
    the results for two systems are paired.
    """
    rng = np.random.default_rng(seed)
    counts = np.column_stack([error_counts, word_counts]).astype(float)
    if len(counts) > _MAX_BLOCKS:
        groups = rng.permutation(len(counts)) % _MAX_BLOCKS
        counts = np.column_stack([np.bincount(groups, column) for column in counts.T])

    batch_totals = []
    for _ in range(RESAMPLE_COUNT // _RESAMPLES_PER_BATCH):
        # Doubling the included blocks would cancel in the ratio, so each is counted once.
        is_included = rng.integers(2, size=(_RESAMPLES_PER_BATCH, len(counts)), dtype=bool)
        batch_totals.append(is_included @ counts)
    error_totals, word_totals = np.concatenate(batch_totals).T
    return error_totals / np.where(word_totals > 0, word_totals, np.nan)


def compute_interval(rates: Array) -> Interval | None:
    """Return the percentile interval of the resampled `rates`, or None if too many are NaN.

    An empty resample could have had any rate, so each NaN counts in both tails.
    """
    sorted_rates = np.sort(rates[~np.isnan(rates)])
    nan_count = len(rates) - len(sorted_rates)
    tail_size = int(SIGNIFICANCE_LEVEL / 2 * (len(rates) + 1)) - 1
    trim_count = tail_size - nan_count
    if trim_count < 0:
        return None
    return Interval(float(sorted_rates[trim_count]), float(sorted_rates[-1 - trim_count]))


def compute_p_value(differences: Array) -> float:
    """Return the two-sided p-value of the resampled `differences`, for a true difference of 0.

    Zeros and NaNs count as evidence against the majority sign.
    """
    majority_count = int(max((differences > 0).sum(), (differences < 0).sum()))
    tail_count = len(differences) - majority_count
    return min(1.0, 2 * (tail_count + 1) / (len(differences) + 1))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return the Holm-Bonferroni adjusted p-values, which bound the family-wise error rate."""
    multipliers = np.arange(len(p_values), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[np.argsort(p_values)] = np.maximum.accumulate(np.sort(p_values) * multipliers)
    return np.minimum(adjusted, 1).tolist()
