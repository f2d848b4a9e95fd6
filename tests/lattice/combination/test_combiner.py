from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import asrlm
from asrlm.data.transcript import TranscriptDetails
from tests.helpers import SEEDS, make_random_lattice


def make_sausage(*slots):
    """Return a lattice with one second for each slot: a word, or posteriors by word."""
    arcs = [
        (index, index + 1, word, index, index + 1, np.log(posterior))
        for index, slot in enumerate(slots)
        for word, posterior in ({slot: 1} if isinstance(slot, str) else slot).items()
    ]
    return asrlm.Lattice.from_arcs(arcs, {"acoustic": 1.0})


def make_transcript(**confidences):
    words = tuple(
        asrlm.Word(text, index, index + 1, confidence, confidence)
        for index, (text, confidence) in enumerate(confidences.items())
    )
    return asrlm.Transcript(" ".join(confidences), lambda: TranscriptDetails(words, 0, {}))


def test_majority_corrects_an_error_of_each_system():
    texts = ["a cat sat on mat", "the cot sat on the mat", "the cat sat on on the mat"]
    assert asrlm.combine(texts).best().text == "the cat sat on the mat"


def test_word_that_is_second_in_both_lattices_wins():
    first = replace(make_sausage("the", {"cot": 0.6, "cat": 0.4}), id="u1")
    combined = asrlm.combine([first, make_sausage("the", {"cut": 0.6, "cat": 0.4})])
    word = combined.best().words[1]
    assert (combined.id, word.text, word.start, word.end) == ("u1", "cat", 1, 2)
    assert word.posterior == pytest.approx(0.4, abs=1e-3)


def test_scale_of_a_lattices_scores_has_no_effect():
    lattice = make_sausage("the", {"cot": 0.1, "cat": 0.9})
    shifted = replace(lattice, arcs=lattice.arcs._replace(scores=lattice.arcs.scores - 500))
    other = make_sausage("the", {"cot": 0.6, "cat": 0.4})
    assert asrlm.combine([other, shifted]).best().text == "the cat"


def test_confidence_decides_between_two_transcripts():
    systems = [make_transcript(the=0.9, cot=0.5), make_transcript(a=0.6, cat=0.8)]
    assert asrlm.combine(systems).best().text == "the cat"


def test_tie_goes_to_first_system_unless_weights_differ():
    assert asrlm.combine(["b", "a"]).best().text == "b"
    assert asrlm.combine(["b", "a"], weights=[1, 2]).best().text == "a"


def test_words_that_one_of_two_systems_omits_are_kept():
    assert asrlm.combine(["", "so we start"]).best().text == "so we start"
    assert asrlm.combine(["", ""]).best().text == ""


def test_times_come_from_system_that_has_them():
    words = asrlm.combine(["the cat", make_sausage("the", "cat")]).best().words
    assert [(word.start, word.end) for word in words] == [(0, 1), (1, 2)]


@given(SEEDS)
def test_copy_of_a_lattice_does_not_change_result(seed):
    lattice = make_random_lattice(np.random.default_rng(seed), ["a", "b", "c"])
    single, double = asrlm.combine([lattice]), asrlm.combine([lattice, lattice])
    assert double.best().text == single.best().text


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["mister li is twenty four", "Mr. Li is 24."], "Mr. Li is 24."),
        (["It is 24.", "It is twenty five.", "it is twenty five"], "It is twenty five."),
        (["It is twenty four.", "It is 24."], "It is twenty four."),
        (["Seven seven nine three two.", "77,932."], "Seven seven nine three two."),
        (["At four o'clock.", "at four p.m.", "at four p.m."], "At four p.m."),
        (["Es sind 124.", "Es sind 225."], "Es sind 124."),
        (["A well-known man.", "a well known man"], "A well-known man."),
        (["Go, um. Then stop.", "go then stop", "go then stop"], "Go. Then stop."),
        (["So, the cat sat.", "the cat sat", "the cat sat"], "The cat sat."),
        (["The cat sat.", "so the cat sat down", "so the cat sat down"], "So the cat sat down."),
        (["Is it a cot? Yes.", "is it a cat yes", "is it a cat yes"], "Is it a cat? Yes."),
    ],
)
def test_written_forms_are_restored(texts, expected):
    assert asrlm.combine(texts).best().text == expected


def test_alternative_to_a_number_is_a_whole_phrase():
    combined = asrlm.combine(["24", "twenty four", "twenty five"])
    assert [path.text for path in combined.nbest(5)] == ["24", "twenty five"]


@pytest.mark.parametrize(
    ("systems", "weights", "parameter"),
    [([], None, "systems"), ("a b", None, "systems"), (["a", "b"], [1], "weights")],
)
def test_invalid_arguments_are_named(systems, weights, parameter):
    with pytest.raises(asrlm.InputError, match=f"`{parameter}`"):
        asrlm.combine(systems, weights)
