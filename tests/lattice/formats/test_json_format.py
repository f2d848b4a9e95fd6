"""asrlm's JSON lattice and N-best files."""

import json

import numpy as np
import pytest

import asrlm
from asrlm.lattice.formats.serialisation import serialise_lattice
from tests.helpers import make_random_lattice, rank_word_sequences


@pytest.fixture
def document():
    """Return the parsed JSON of a lattice whose score names are not in alphabetical order."""
    lattice = asrlm.Lattice.from_arcs([(0, 1, "a", 0, 1, -1, -5)], {"ngram": 0.5, "acoustic": 1})
    return json.loads(serialise_lattice(lattice))


def test_round_trip_preserves_words_and_scores_exactly(tmp_path):
    lattice = make_random_lattice(np.random.default_rng(1), ["żółw", '"quoted"', "a"])
    asrlm.save_lattice(lattice, tmp_path / "x")
    expected = [(path.words, path.score) for path in lattice.nbest(99)]
    actual = [(path.words, path.score) for path in asrlm.load_lattice(tmp_path / "x").nbest(99)]
    assert actual == expected


def test_read_accepts_sorted_keys_and_indentation(read_text, document):
    text = json.dumps(document, sort_keys=True, indent=2)
    actual = [rank_word_sequences(lattice) for lattice in read_text(f"{text}\n{text}")]
    assert actual == [{"a": -5.5}, {"a": -5.5}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": 7}, '"$.model"'),
        ({"before_rescoring": [1]}, '"$.before_rescoring[0]"'),
        ({"printing": {"space": "_"}}, '"$.printing.space"'),
        ({"columns": ["lstm", "ngram"]}, "no entry for the column 'lstm'"),
        ({"arcs": [7]}, 'in "arcs"'),
        ({"temperature": 0}, "`temperature` must be > 0"),
        ({"alignments": []}, '"alignments" does not match "arcs"'),
    ],
)
def test_read_names_invalid_key(read_text, document, change, message):
    (error,) = read_text(json.dumps(document | change))
    assert error.startswith("x, line 1: lattice: ")
    assert message in error


def test_read_ignores_unused_nbest_keys_of_any_type(read_text):
    hypothesis = {"text": "a", "score": -1, "scores": [-0.5, -0.5], "lm": "4-gram", "tokens": [3]}
    (lattice,) = read_text(json.dumps({"id": 1, "weights": "none", "hyps": [hypothesis]}))
    assert (lattice.id, rank_word_sequences(lattice)) == ("1", {"a": -1})
