"""Significance tests between systems."""

import numpy as np
import pytest
from scipy import stats

from asrlm.evaluation.comparison import compare

UTTERANCE_WORDS = 20


def make_test_set(error_counts, speaker_count=None):
    """Return references and systems A, B, ... with the `error_counts` [systems, utterances]."""
    ids = [
        f"s{index % speaker_count}-{index}" if speaker_count else f"u{index}"
        for index in range(len(error_counts[0]))
    ]
    systems = {}
    for name, row in zip("ABCDEFG", error_counts, strict=False):
        hypotheses = ["x " * count + "a " * (UTTERANCE_WORDS - count) for count in row]
        systems[name] = dict(zip(ids, hypotheses, strict=True))
    return dict.fromkeys(ids, "a " * UTTERANCE_WORDS), systems


@pytest.mark.parametrize("seed", range(6))
def test_p_value_matches_permutation_test_and_agrees_with_interval(seed):
    error_counts = np.random.default_rng(seed).binomial(UTTERANCE_WORDS, [[0.3], [0.22]], (2, 11))
    expected = stats.permutation_test(
        error_counts,
        lambda baseline, system, axis: (system - baseline).sum(axis),
        permutation_type="samples",
        vectorized=True,
    ).pvalue
    [difference] = compare(*make_test_set(error_counts)).differences
    assert difference.p_value == pytest.approx(expected, abs=0.005 + 0.06 * expected)
    contains_zero = difference.interval.low <= 0 <= difference.interval.high
    assert difference.significant == (not contains_zero)


def test_gain_for_one_speaker_is_significant_only_when_resampling_utterances():
    baseline_errors = np.full(400, 3)
    system_errors = baseline_errors.copy()
    system_errors[::10] -= 1
    references, systems = make_test_set([baseline_errors, system_errors], speaker_count=10)

    by_speaker = compare(references, systems)
    assert by_speaker.differences[0].verdict == "The difference between A and B could be chance."
    assert "resamples of 10 speakers." in str(by_speaker)
    by_utterance = compare(references, systems, resample="utterance")
    assert by_utterance.differences[0].verdict.startswith("B is better than A")
    assert "400 utterances. They hold for these 10 speakers" in str(by_utterance)


def test_compare_depends_on_seed_but_not_on_utterance_order():
    error_counts = np.random.default_rng(5).binomial(UTTERANCE_WORDS, 0.2, (2, 2500))
    references, systems = make_test_set(error_counts)
    reversed_references = dict(reversed(references.items()))
    assert str(compare(references, systems)) == str(compare(reversed_references, systems))
    assert str(compare(references, systems)) != str(compare(references, systems, seed=1))


def test_compare_tests_all_pairs_of_few_systems_and_many_against_first():
    error_counts = np.random.default_rng(6).binomial(UTTERANCE_WORDS, 0.2, (7, 30))
    assert len(compare(*make_test_set(error_counts[:4])).differences) == 6
    differences = compare(*make_test_set(error_counts)).differences
    assert {difference.baseline for difference in differences} == {"A"}


def test_compare_has_no_interval_for_five_utterances():
    comparison = compare(*make_test_set([[5] * 5, [0] * 5]))
    assert comparison.scores["A"].interval is None
    assert "too little speech" in comparison.differences[0].verdict
