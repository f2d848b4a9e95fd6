"""Figures of word vectors."""

from xml.etree import ElementTree

import numpy as np
import pytest

from asrlm.embeddings.vectors import Vectors
from asrlm.plotting.words import plot_projection, plot_tsne

MARKUP_WORDS = ["$x^$", "<script>", "a&b"]


def test_plot_tsne_separates_clusters_and_stores_labels_as_svg_text(saved_axes):
    pytest.importorskip("sklearn", reason="needs the embed extra")
    plain_words = [f"word{index}" for index in range(40)]
    words = [*MARKUP_WORDS, "\x01", "w" * 99, *plain_words]
    matrix = np.repeat(np.eye(3), 15, axis=0) + np.random.default_rng(0).normal(0, 0.01, (45, 3))
    coordinates = plot_tsne(Vectors(words, matrix), "p.svg", words[::15], neighbours=14)

    points = np.array([coordinates[word] for word in words])
    distances = np.linalg.norm(points - points[:, None], axis=2) + np.diag([np.inf] * 45)
    clusters = np.arange(45) // 15
    assert (clusters[distances.argmin(axis=1)] == clusters).all()
    svg_texts = set(ElementTree.parse("p.svg").getroot().itertext())
    assert {*MARKUP_WORDS, "\ufffd", *plain_words} < svg_texts


def test_plot_projection_draws_each_word_at_its_cosine(saved_axes, caplog):
    vectors = Vectors(["he", "she", "$x^$", "\u4f60"], [[-1, 0], [1, 0], [4, 3], [-3, 4]])
    plot_projection(vectors, "p.png", "$x^$ \u4f60", "he", "she")
    axes = saved_axes[0]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["\u4f60", "$x^$"]
    assert axes.collections[1].get_offsets()[:, 0].tolist() == pytest.approx([-0.6, 0.8])
    assert caplog.text.count("the font lacks some glyphs") == 1
