"""Lattices in which one word has several written forms."""

from dataclasses import replace
from math import log

import pytest

from asrlm import Lattice, read_lattices, write_lattices
from asrlm.lattice.formats.nbest_json import parse_nbest_entry


def make_nbest_list(probs_by_text):
    hypotheses = [{"text": text, "score": log(prob)} for text, prob in probs_by_text.items()]
    return parse_nbest_entry({"id": "list", "hyps": hypotheses})


@pytest.fixture
def lattice():
    arcs = [
        (0, 1, "The", 0, 1, log(0.35)),
        (0, 1, "the", 0, 1, log(0.25)),
        (0, 1, "A", 0, 1, log(0.4)),
        (1, 2, "24.", 1, 2, log(0.5)),
        (1, 2, "24,", 1, 2, log(0.3)),
        (1, 2, "2.4", 1, 2, log(0.2)),
    ]
    return Lattice.from_arcs(arcs, {"acoustic": 1.0})


def test_nbest_lists_each_word_sequence_once(lattice):
    assert [path.text for path in lattice.nbest(9)] == ["A 24.", "The 24.", "A 2.4", "The 2.4"]


def test_word_posterior_sums_variants(lattice):
    assert [word.posterior for word in lattice.nbest(2)[1].words] == pytest.approx([0.6, 0.8])


def test_confusion_network_sums_variants(lattice):
    first_slot, second_slot = lattice.confusion_network().slots
    assert first_slot.words == pytest.approx({"The": 0.6, "A": 0.4})
    assert second_slot.words == pytest.approx({"24.": 0.8, "2.4": 0.2})
    assert lattice.mbr().text == "The 24."


def test_nbest_list_sums_the_posteriors_of_variants():
    nbest_list = make_nbest_list({"The cat.": 0.5, "the cat": 0.3, "The hat.": 0.2})
    assert [path.text for path in nbest_list.nbest(3)] == ["The cat.", "The hat."]
    assert [word.posterior for word in nbest_list.best().words] == pytest.approx([1, 0.8])


def test_mbr_that_is_no_path_has_no_stray_case():
    probs_by_text = {"Well, the cat sat.": 0.4, "A cat sat.": 0.3, "My cat sat.": 0.3}
    assert make_nbest_list(probs_by_text).mbr().text == "The cat sat."


@pytest.mark.parametrize("name", ["a.lattice.json", "a.slf"])
def test_bonus_of_spoken_words_survives_a_file(lattice, tmp_path, name):
    lattice = replace(lattice, word_bonus=1.0, counts_spoken_words=True)
    write_lattices([lattice], tmp_path / name)
    (restored,) = read_lattices(tmp_path / name)
    assert restored.best().score == pytest.approx(log(0.4 * 0.2) + 4)  # "a two point four"
