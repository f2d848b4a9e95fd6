"""Bootstrap intervals, against SciPy and simulation."""

import numpy as np
import pytest
from scipy import stats

from asrlm.evaluation.bootstrap import apply_holm_correction, compute_interval, resample_error_rates


@pytest.mark.parametrize("block_count", [300, 3000])
def test_interval_matches_percentile_bootstrap_for_many_blocks(block_count):
    rng = np.random.default_rng(3)
    word_counts = rng.integers(1, 30, block_count)
    error_counts = rng.binomial(word_counts, rng.beta(2, 18, block_count))
    expected = stats.bootstrap(
        (error_counts, word_counts),
        lambda errors, words, axis: errors.sum(axis) / words.sum(axis),
        paired=True,
        n_resamples=2000,
        method="percentile",
        random_state=rng,
    ).confidence_interval
    actual = compute_interval(resample_error_rates(error_counts, word_counts, seed=0))
    assert actual == pytest.approx(tuple(expected), abs=0.06 * (expected.high - expected.low))


def test_interval_has_nominal_coverage_for_ten_blocks():
    rng = np.random.default_rng(4)
    true_rate = 0.1  # The mean of Beta(8, 72).
    is_covered = []
    for _ in range(400):
        word_counts = rng.integers(500, 2000, 10)
        error_counts = rng.binomial(word_counts, rng.beta(8, 72, 10))
        low, high = compute_interval(resample_error_rates(error_counts, word_counts, seed=0))
        is_covered.append(low <= true_rate <= high)
    assert 0.92 <= np.mean(is_covered) <= 0.98


def test_apply_holm_correction_scales_by_rank_and_stays_monotonic():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
