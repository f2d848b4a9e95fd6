"""Lattice expansion, compared with scoring every path as a sentence."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrlm
from tests.helpers import SEEDS, make_random_lattice
from tests.rescoring.helpers import NO_MERGING, list_path_scores

WORDS = ["the", "cat", "sat", "log", "zebra"]


@given(SEEDS, st.sampled_from(["class", "schwenk"]))
def test_expansion_without_merging_scores_every_path_as_a_sentence(lstm, ngram, seed, mode):
    rng = np.random.default_rng(seed)
    lattices = [make_random_lattice(rng, WORDS, node_count) for node_count in (7, 3, 5)]
    rescorer = asrlm.Rescorer(lstm, ngram, mode=mode, **NO_MERGING)
    lms = {"lstm": lstm.with_backoff(ngram, mode), "ngram": ngram}
    for original, rescored in zip(lattices, rescorer.rescore_all(lattices), strict=True):
        assert list_path_scores(rescored, "acoustic") == list_path_scores(original, "acoustic")
        for score_name, lm in lms.items():
            for text, score in dict(list_path_scores(rescored, score_name)).items():
                assert score == pytest.approx(lm.score(text), abs=1e-3)


@given(SEEDS, st.integers(0, 3), st.sampled_from([0, 1, math.inf]))
def test_merging_keeps_every_path_and_zero_weight_keeps_the_ranking(lstm, seed, merge_words, beam):
    original = make_random_lattice(np.random.default_rng(seed), WORDS, 8)
    rescored = asrlm.rescore(original, lstm, weight=0, merge_words=merge_words, beam=beam)
    assert list_path_scores(rescored, "graph") == list_path_scores(original, "graph")
    expected = [(path.text, pytest.approx(path.score)) for path in original.nbest(9)]
    assert [(path.text, path.score) for path in rescored.nbest(9)] == expected


@given(SEEDS)
def test_merging_keeps_the_history_of_the_best_path(lstm, seed):
    original = make_random_lattice(np.random.default_rng(seed), WORDS, 8)
    best = asrlm.rescore(original, lstm, weight=1, merge_words=1, beam=1).best()
    assert best.scores["lstm"] == pytest.approx(lstm.score(best.text), abs=0.2)
