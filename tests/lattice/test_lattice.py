"""Lattice construction, path scores, reweighting, pruning and size measures."""

import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrlm
from tests.helpers import SEEDS, enumerate_paths, make_random_lattice, score_all_paths
from tests.lattice.helpers import make_long_lattice

WORDS = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("endpoints", "message"), [([(0, 1), (1, 0), (1, 2)], "cycle"), ([(0, 1), (2, 3)], "no path")]
)
def test_from_arcs_rejects_cyclic_and_disconnected_graphs(endpoints, message):
    arcs = [(source, target, "a", 0, 0, 0) for source, target in endpoints]
    with pytest.raises(asrlm.InputError, match=message):
        asrlm.Lattice.from_arcs(arcs, {"graph": 1})


@given(SEEDS)
def test_best_nbest_and_posteriors_match_path_enumeration(seed):
    lattice = make_random_lattice(np.random.default_rng(seed), [*WORDS, "b-c"])
    expected_scores = {}
    arc_probabilities = np.zeros(len(lattice))
    for text, arcs in enumerate_paths(lattice):
        score = lattice.arcs.scores[arcs].sum(axis=0) @ [1, 0.5] + 0.3 * len(text.split())
        expected_scores[text] = max(expected_scores.get(text, -np.inf), score)
        arc_probabilities[arcs] += np.exp(score)
    expected_texts = sorted(expected_scores, key=expected_scores.get, reverse=True)
    total_probability = arc_probabilities[lattice.arcs.source == 0].sum()

    assert lattice.best().text == expected_texts[0]
    assert [path.text for path in lattice.nbest(5)] == expected_texts[:5]
    actual_scores = {path.text: path.score for path in lattice.nbest(10**4)}
    assert actual_scores == pytest.approx(expected_scores)
    assert lattice.posteriors == pytest.approx(arc_probabilities / total_probability)


def test_reweighted_changes_best_path_and_rejects_unknown_score():
    arcs = [(0, 1, "a", 0, 1, -1, -5), (0, 1, "b", 0, 1, -2, -1)]
    lattice = asrlm.Lattice.from_arcs(arcs, {"acoustic": 1, "ngram": 1})
    assert lattice.best().text == "b"
    assert lattice.reweighted(ngram=0).best().text == "a"
    with pytest.raises(asrlm.InputError, match="no score is named lm"):
        lattice.reweighted(lm=1)


def test_reweighted_lm_weight_scales_only_lm_scores():
    weights = {"acoustic": 1, "ngram": 0.1, "lstm": 0.3, "spelling": 0.4, "bias": 1}
    lattice = asrlm.Lattice.from_arcs([(0, 1, "a", 0, 1, -1, -1, -1, -1, -1)], weights)
    expected = weights | {"ngram": 0.2, "lstm": 0.6, "spelling": 0.8}
    assert lattice.reweighted(lm_weight=0.8).weights == pytest.approx(expected)


@given(SEEDS, st.floats(0, 4), st.sampled_from([1, 3]))
def test_pruned_keeps_exactly_the_arcs_of_paths_within_beam(seed, beam, temperature):
    lattice = make_random_lattice(np.random.default_rng(seed), WORDS)
    lattice = lattice.reweighted(temperature=temperature)
    min_score = lattice.best().score - beam * temperature - 1e-9
    paths = [arcs for _, arcs in enumerate_paths(lattice)]
    paths_in_beam = [arcs for arcs in paths if lattice.weighted_scores[arcs].sum() >= min_score]
    # The acoustic scores are random, so they identify the arcs.
    expected = set(lattice.get_scores("acoustic")[np.concatenate(paths_in_beam)])
    assert set(lattice.pruned(beam).get_scores("acoustic")) == expected


@given(SEEDS, st.floats(0, 1))
def test_pruned_keeps_best_path_and_paths_of_arcs_above_posterior(seed, threshold):
    lattice = make_random_lattice(np.random.default_rng(seed), WORDS)
    allowed_arcs = {*np.flatnonzero(lattice.posteriors >= threshold), *lattice.find_best_arcs()}
    expected = [
        (text, lattice.weighted_scores[arcs].sum())
        for text, arcs in enumerate_paths(lattice)
        if allowed_arcs >= set(arcs)
    ]
    assert sorted(score_all_paths(lattice.pruned(posterior=threshold))) == sorted(expected)


def test_density_and_depth_count_arcs_per_word_and_per_instant():
    lattice = make_long_lattice(4)
    assert (lattice.density(), lattice.density("a b"), lattice.depth) == (4, 8, 3)


def test_ctm_writes_id_times_and_confidence():
    lattice = replace(make_long_lattice(4), id="a b")
    assert lattice.ctm().splitlines()[1] == "a_b 1 1.00 1.00 w1 0.844"


def test_mbr_nbest_and_pruned_scale_to_an_hour_of_speech():
    short_lattice = make_long_lattice(3)  # Compiles the kernels before the timing starts.
    short_lattice.mbr()
    short_lattice.nbest(2)
    lattice = make_long_lattice(10_000)
    start_time = time.process_time()
    assert lattice.mbr().text == lattice.best().text
    assert len({path.text for path in lattice.nbest(20)}) == 20
    assert len(lattice.pruned(2.5)) == 20_000
    assert time.process_time() - start_time < 10
