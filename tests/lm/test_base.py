"""`LanguageModel.perplexity`, with an n-gram model."""

import math

import pytest

from tests.helpers import make_corpus


def test_perplexity_includes_eos_and_oov_tokens(ngram):
    actual = ngram.perplexity(make_corpus(["the zebra sat"]))
    assert (actual.tokens, actual.oovs) == (4, 1)
    assert actual.perplexity == pytest.approx(math.exp(-ngram.score("the zebra sat") / 4))


def test_perplexity_without_oovs_excludes_oov_tokens(ngram):
    scores = ngram.word_scores("the zebra sat")
    actual = ngram.perplexity(make_corpus(["the zebra sat"]))
    assert actual.without_oovs == pytest.approx(math.exp(-scores[[0, 2, 3]].mean()))
