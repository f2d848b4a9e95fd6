"""Concatenation of lattices."""

from dataclasses import replace

import pytest

import asrlm
from asrlm.lattice.concatenation import concatenate_lattices
from tests.lattice_samples import KALDI


def test_concatenation_keeps_every_alignment_and_reference(read_text):
    first, second = read_text(KALDI.replace("0\t1\t3\n", "0\t1\t4\t0,0,6_6\n"))
    joined = concatenate_lattices([replace(first, reference="a"), replace(second, reference="b")])
    expected = first.alignments.to_pairs() + second.alignments.to_pairs()
    assert ("!SIL", "6_6") in expected
    assert (joined.alignments.to_pairs(), joined.reference) == (expected, "a b")
    assert concatenate_lattices([first, replace(second, alignments=None)]).alignments is None


def test_concatenation_matches_scores_by_name():
    first = asrlm.Lattice.from_arcs([(0, 1, "a", 0, 1, -1, -10)], {"acoustic": 1, "ngram": 1})
    second = asrlm.Lattice.from_arcs([(0, 1, "b", 1, 2, -20, -2)], {"ngram": 1, "acoustic": 1})
    assert concatenate_lattices([first, second]).best().scores == {"acoustic": -3, "ngram": -30}


def make_choice(lstm_weight):
    """Return a lattice in which "cat" wins if lstm_weight is above 0.5."""
    arcs = [(0, 1, "cot", 0, 1, -1, -3), (0, 1, "cat", 0, 1, -2, -1)]
    return asrlm.Lattice.from_arcs(arcs, {"acoustic": 1, "lstm": lstm_weight})


def test_concatenation_keeps_best_path_and_total_of_differently_weighted_parts():
    parts = [make_choice(weight) for weight in (0.0, 0.8, 0.9, 0.1, 0.7)]
    joined = concatenate_lattices([concatenate_lattices(parts[:3]), *parts[3:]])
    best = joined.best()
    assert best.text == "cot cat cat cot cat"
    assert best.score == pytest.approx(sum(part.best().score for part in parts))
    assert best.scores == {"acoustic": -8, "lstm": -9}
    assert joined.lm_weight == 0.7


def test_new_weights_replace_those_of_differently_weighted_parts(ngram):
    joined = concatenate_lattices([make_choice(0.0), make_choice(0.8)])
    assert asrlm.Weights({"acoustic": 1, "lstm": 0.6}).apply(joined).best().text == "cat cat"
    assert joined.rescored(ngram).weights["weight_correction"] == 0
    tuning = asrlm.tune([joined, make_choice(0.0)], ["cat cat", "cat"], quiet=True)
    assert "weight_correction" not in tuning.weights.weights
