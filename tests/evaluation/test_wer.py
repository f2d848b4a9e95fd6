"""Error counts and confusions of one system."""

import pytest

import asrlm


@pytest.mark.parametrize(
    ("references", "hypotheses"), [(["", "a b"], ["x", "a b"]), (["a b", ""], ["a b", "x"])]
)
def test_wer_counts_insertions_for_empty_reference(references, hypotheses):
    assert asrlm.wer(references, hypotheses).wer == 0.5


def test_wer_rejects_utterance_over_length_limit():
    with pytest.raises(asrlm.InputError, match="limit for one utterance"):
        asrlm.wer("a", "x" * 2_000_001)


def test_confusions_ranks_by_count_and_filters_by_kind():
    score = asrlm.wer(["a b c", "a b", "d"], ["x b", "x b", "d d"])
    assert score.confusions() == [(("a", "x"), 2), (("", "d"), 1), (("c", ""), 1)]
    assert score.confusions(1, "deletion") == [(("c", ""), 1)]
