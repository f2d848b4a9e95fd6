import pytest

from tests.helpers import make_ngram


@pytest.fixture(scope="session")
def ab_bigram():
    """A bigram over words of the letters a and b, for inputs small enough to enumerate."""
    return make_ngram(["a b ab", "ab ab a", "b a", "ba a b", "a a"], 2)
