"""Word alignment, against brute force and jiwer."""

import jiwer
import numpy as np
import pytest

import asrlm
from tests.evaluation.helpers import compute_min_errors, make_random_text


def add_random_errors(rng, text, error_rate):
    """Return `text` with equally likely deletions, substitutions and insertions."""
    probabilities = [1 - error_rate] + [error_rate / 3] * 3
    words = []
    for word in text.split():
        outcomes = [[word], [], ["x"], [word, "y"]]
        words += outcomes[rng.choice(len(outcomes), p=probabilities)]
    return " ".join(words)


def assert_alignment_is_consistent(score, index, reference, hypothesis):
    pairs = score.alignment(index)
    assert " ".join(pair.reference for pair in pairs).split() == reference.split()
    assert " ".join(pair.hypothesis for pair in pairs).split() == hypothesis.split()
    kinds = [pair.kind for pair in pairs]
    counts = [kinds.count(kind) for kind in ("substitution", "deletion", "insertion")]
    assert counts == score.counts[index, :3].tolist()


def test_alignment_minimises_errors_then_substitutions():
    rng = np.random.default_rng(0)
    references = [make_random_text(rng, rng.integers(12)) for _ in range(400)]
    hypotheses = [make_random_text(rng, rng.integers(12)) for _ in range(400)]
    text_pairs = list(zip(references, hypotheses, strict=True))
    score = asrlm.wer(references, hypotheses)
    for index, (reference, hypothesis) in enumerate(text_pairs):
        expected = compute_min_errors(reference.split(), hypothesis.split())
        assert (score.utterance_errors[index], score.counts[index, 0]) == expected
        assert_alignment_is_consistent(score, index, reference, hypothesis)
    assert score.wer == pytest.approx(jiwer.wer(references, hypotheses))
    assert score.cer == pytest.approx(jiwer.cer(references, hypotheses))
    assert score.ser == np.mean([reference != hypothesis for reference, hypothesis in text_pairs])


@pytest.mark.parametrize("error_rate", [0, 0.1, 0.99])
def test_segmented_alignment_of_long_text_preserves_error_total(error_rate):
    rng = np.random.default_rng(1)
    reference = make_random_text(rng, 3000, "abcdefghijx")
    hypothesis = add_random_errors(rng, reference, error_rate)
    score = asrlm.wer(reference, hypothesis)
    assert score.wer == pytest.approx(jiwer.wer(reference, hypothesis))
    assert score.cer == pytest.approx(jiwer.cer(reference, hypothesis))
    assert_alignment_is_consistent(score, 0, reference, hypothesis)
    assert score.interval.low <= score.wer <= score.interval.high
    assert "30 segments" in score.references.describe_resampling()
