"""Export of a neural LM's input embeddings."""

import pytest

import asrlm
from asrlm.lm.word_vectors import lm_vectors
from tests.helpers import make_corpus


def test_lm_vectors_returns_input_embeddings_of_shortlist(lstm):
    vectors = lm_vectors(lstm)
    weights = lstm.weights
    assert len(vectors) == 8
    classes = weights.encode_corpus(make_corpus([" ".join(vectors.words)]))[:-1]
    assert (vectors.matrix == weights.network.embedding.cpu().numpy()[classes]).all()


def test_lm_vectors_rejects_ngram(ngram):
    with pytest.raises(asrlm.InputError, match="only word-level neural LMs"):
        lm_vectors(ngram)
