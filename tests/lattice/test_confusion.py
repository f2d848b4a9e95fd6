"""Confusion networks and minimum Bayes risk decoding."""

import numpy as np
import pytest
from hypothesis import given

import asrlm
from tests.helpers import SEEDS, make_random_lattice, score_all_paths
from tests.lattice.helpers import count_word_errors, make_long_lattice

WORDS = ["a", "b", "c"]


def make_disjoint_paths(probabilities):
    """Return a lattice with a separate path for each text, with the text's probability."""
    arcs = []
    next_node = 2
    for text, probability in probabilities.items():
        words = text.split()
        nodes = [0, *range(next_node, next_node + len(words) - 1), 1]
        for index, word in enumerate(words):
            score = np.log(probability) if index == 0 else 0.0
            arcs.append((nodes[index], nodes[index + 1], word, index, index + 1, score))
        next_node += len(words)
    return asrlm.Lattice.from_arcs(arcs, {"graph": 1}, end=1)


def compute_expected_errors(hypothesis, texts, probabilities):
    return probabilities @ [count_word_errors(hypothesis, text) for text in texts]


def test_mbr_finds_word_sequence_that_is_not_a_path():
    lattice = make_disjoint_paths({"a b c": 0.4, "a d x": 0.3, "a d y": 0.3})
    network = lattice.confusion_network()
    assert (lattice.best().text, lattice.mbr().text) == ("a b c", "a d c")
    assert network.risk == pytest.approx(1.0)
    assert network.slots[1] == (1, 2, pytest.approx({"d": 0.6, "b": 0.4}))
    assert [word.confidence for word in lattice.mbr().words] == pytest.approx([1, 0.6, 0.4])


def test_mbr_inserts_and_deletes_words_of_best_path():
    assert make_disjoint_paths({"a c": 0.4, "a b c": 0.3, "x b c": 0.3}).mbr().text == "a b c"
    assert make_disjoint_paths({"a b c": 0.4, "a c": 0.3, "a y": 0.3}).mbr().text in ("a c", "a b")


def test_confusion_network_of_epsilon_lattice_has_no_slots():
    lattice = asrlm.Lattice.from_arcs([(0, 1, "", 0, 1, 0)], {"graph": 1})
    assert (lattice.mbr().text, lattice.confusion_network().slots) == ("", [])


@given(SEEDS)
def test_confusion_network_bounds_expected_errors_and_has_ordered_normalised_slots(seed):
    lattice = make_random_lattice(np.random.default_rng(seed), WORDS)
    network = lattice.confusion_network()
    texts, scores = zip(*score_all_paths(lattice), strict=True)
    probabilities = np.exp(scores) / np.exp(scores).sum()
    assert compute_expected_errors(network.best().text, texts, probabilities) <= network.risk + 1e-6
    assert all(sum(slot.words.values()) == pytest.approx(1, abs=1e-4) for slot in network.slots)
    times = [time for slot in network.slots for time in (slot.start, slot.end)]
    assert times == sorted(times)


@given(SEEDS)
def test_risk_on_disjoint_paths_is_exact_and_at_most_that_of_best_path(seed):
    rng = np.random.default_rng(seed)
    texts = sorted({" ".join(rng.choice(WORDS, rng.integers(1, 6))) for _ in range(6)})
    probabilities = rng.dirichlet(np.ones(len(texts)))
    lattice = make_disjoint_paths(dict(zip(texts, probabilities, strict=True)))
    mbr_risk = compute_expected_errors(lattice.mbr().text, texts, probabilities)
    best_path_risk = compute_expected_errors(lattice.best().text, texts, probabilities)
    assert lattice.confusion_network().risk == pytest.approx(mbr_risk, abs=1e-3)
    assert mbr_risk <= best_path_risk + 1e-3


def test_mbr_rejects_lattice_over_cell_limit(monkeypatch):
    monkeypatch.setattr("asrlm.lattice.mbr.MAX_CELLS", 100)
    with pytest.raises(asrlm.InputError, match="prune the lattice first"):
        make_long_lattice(20).mbr()
