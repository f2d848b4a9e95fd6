"""Domain adaptation of n-gram models."""

import numpy as np
import pytest

import asrlm
from tests.helpers import make_corpus, make_random_sentences
from tests.lm.ngram.helpers import WORDS, make_random_lm


@pytest.mark.parametrize("sentence_count", [1, 10, 500])
def test_adapt_ngram_improves_domain_score_and_bounds_general_perplexity(sentence_count):
    base = make_random_lm(0, sentence_count=2000)
    rng = np.random.default_rng(1)
    domain_sentences = make_random_sentences(rng, ["x", "w9", "y", "z", "w3"], sentence_count)
    general = make_corpus(make_random_sentences(rng, WORDS, 100))
    adapted = asrlm.adapt_ngram(make_corpus(domain_sentences), base)
    assert adapted.score(domain_sentences[0]) > base.score(domain_sentences[0]) + 2
    assert adapted.perplexity(general).perplexity < 2.5 * base.perplexity(general).perplexity
