"""Similarity queries on word vectors, and the example of the manual."""

import re
from pathlib import Path

import numpy as np
import pytest

from asrlm.embeddings.vectors import Vectors
from tests.embeddings.helpers import convert_to_gensim, make_random_vectors, require_gensim
from tests.helpers import ROOT, make_random_sentences


def test_nearest_and_analogy_match_gensim():
    vectors = make_random_vectors()
    keyed_vectors = convert_to_gensim(vectors)
    for actual, expected in [
        (vectors.nearest("W3"), keyed_vectors.most_similar("w3")),
        (vectors.nearest("w3 w4", 5), keyed_vectors.most_similar(["w3", "w4"], topn=5)),
        (vectors.analogy("w1", "w2", "w3"), keyed_vectors.most_similar(["w2", "w3"], ["w1"])),
    ]:
        assert actual == [(word, pytest.approx(cosine, abs=1e-5)) for word, cosine in expected]


def test_project_sorts_words_by_cosine_with_axis():
    words = ["he", "she", "king", "it", "queen", "nothing"]
    vectors = Vectors(words, [[-1, 1], [5, 5], [-3, 4], [0, 2], [4, 3], [0, 0]])
    actual = vectors.project("queen it king nothing", "he", "she")
    assert dict(actual) == pytest.approx({"king": -0.6, "it": 0, "nothing": 0, "queen": 0.8})
    assert (actual[0].word, actual[-1].word) == ("king", "queen")


def test_project_without_words_returns_both_extremes():
    vectors = make_random_vectors()
    all_similarities = vectors.project(vectors.words, "w0", "w1")
    assert vectors.project(None, "w0", "w1") == all_similarities[:15] + all_similarities[-15:]


def test_documentation_example_runs(tmp_path, monkeypatch):
    require_gensim()
    monkeypatch.chdir(tmp_path)
    words = ["he", "she", "man", "woman", "king", "queen", "nurse", "soldier", "horse", "wine"]
    sentences = make_random_sentences(np.random.default_rng(0), words, 300)
    Path("books.txt").write_text("\n".join(sentences))
    page = (ROOT / "docs" / "word-vectors.md").read_text()
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    assert namespace["alignment"].pairs == len(words)
    assert {"map.pdf", "bias.pdf", "books.bin"} < {path.name for path in Path().iterdir()}
