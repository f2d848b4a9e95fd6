"""Initialisation of the embeddings from pretrained word vectors."""

import numpy as np

from asrlm.embeddings.vectors import Vectors, normalise_rows
from asrlm.lm.neural.architecture import EOS_CLASS
from asrlm.lm.neural.initialisation import initialise_embeddings, initialise_weights
from tests.helpers import make_corpus
from tests.lm.neural_models import make_hyperparameters


def test_initialise_embeddings_copies_directions_and_keeps_other_rows():
    words = [f"w{i}" for i in range(2100)]  # Enough for two clusters of the adaptive softmax.
    corpus = make_corpus(words * 2)
    matrix = np.random.default_rng(0).normal(size=(2101, 6))
    vector_words = [*map(str.upper, words[:-1]), "</s>", "other"]
    vectors = Vectors(vector_words, matrix * np.arange(1, 2102)[:, None])
    hyperparameters = make_hyperparameters(embedding=6, hidden=4)
    random_weights = initialise_weights(corpus, hyperparameters)
    weights = initialise_weights(corpus, hyperparameters)

    initialise_embeddings(weights, vectors)

    rows = [EOS_CLASS + weights.shortlist.index(word) for word in words[:-1]]
    embedding = weights.network.embedding.detach().numpy()
    cosines = (normalise_rows(embedding[rows]) * normalise_rows(matrix[:2099])).sum(axis=1)
    assert cosines.min() > 0.99
    assert np.ptp(np.linalg.norm(embedding[rows], axis=1)) < 1e-5
    other_rows = np.delete(np.arange(len(embedding)), rows)
    assert len(other_rows) == 4  # The OOS class, </s>, the last word, and the tail cluster.
    assert weights.network.embedding[other_rows].equal(random_weights.network.embedding[other_rows])
