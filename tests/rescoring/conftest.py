import pytest

import asrlm
from tests.helpers import LETTERS, make_ambiguous_log_probs, make_ngram


@pytest.fixture
def lattice():
    """A lattice whose best path ends in "cat", where a better LM prefers "mat"."""
    unigram = make_ngram(["the cat sat on the mat", "a dog saw the cat cat"], 1)
    log_probs = make_ambiguous_log_probs("the cat sat on the cat", "the cat sat on the mat")
    return asrlm.Decoder(LETTERS, unigram).lattice(log_probs)
