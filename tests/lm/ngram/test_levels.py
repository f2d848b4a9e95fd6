"""Renormalising a model before it is mixed or pruned."""

import numpy as np
import pytest

import asrlm
from tests.helpers import make_ngram, make_random_sentences
from tests.lm.ngram.helpers import WORDS


def test_dequantise_and_renormalise_preserves_backoff_mass(tmp_path):
    sentences = make_random_sentences(np.random.default_rng(0), WORDS, 2000)
    # A context with one frequent successor has less backoff mass than the quantisation error.
    sentences += [f"x{i} y{i}" for i in range(20) for _ in range(60 + 9 * i)]
    lm = make_ngram(sentences)
    lm.quantised().save(tmp_path / "lm.arpa")
    unseen_bigrams = [f"x{i} w0" for i in range(20)]
    expected = lm.scores(unseen_bigrams)
    for source in (lm.quantised(), tmp_path / "lm.arpa"):
        assert asrlm.mix_ngrams([source]).scores(unseen_bigrams) == pytest.approx(expected, abs=2)
        assert asrlm.prune_ngram(source).scores(unseen_bigrams) == pytest.approx(expected, abs=4)
