"""Random vectors, topic-structured text and gensim adapters that the embedding tests share."""

import numpy as np
import pytest

from asrlm.embeddings.vectors import Vectors
from tests.helpers import make_random_sentences

WORD2VEC_TEXT = "3 2\nthe 1 0\nżółw -0.5 2e-1\nnew\u00a0york 0 3\n"

# Three disjoint vocabularies. The first three letters of a word identify its topic.
TOPICS = [[f"{topic}{letter}" for letter in "abcdefghij"] for topic in ("cat", "sea", "law")]


def make_random_vectors(word_count=300, dimensions=12, seed=0):
    matrix = np.random.default_rng(seed).normal(size=(word_count, dimensions))
    return Vectors([f"w{index}" for index in range(word_count)], matrix)


def make_topic_sentences():
    """Return sentences that each use the words of one of TOPICS."""
    rng = np.random.default_rng(0)
    return [sentence for words in TOPICS for sentence in make_random_sentences(rng, words, 400)]


def require_gensim():
    """Return `gensim.models`, or skip the test."""
    return pytest.importorskip("gensim.models", reason="needs the embed extra")


def convert_to_gensim(vectors):
    """Return `vectors` as gensim's KeyedVectors, an independent reference implementation."""
    keyed_vectors = require_gensim().KeyedVectors(vectors.dimensions)
    keyed_vectors.add_vectors(vectors.words, vectors.matrix)
    return keyed_vectors
