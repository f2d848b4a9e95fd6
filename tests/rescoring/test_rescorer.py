"""Rescoring lattices and N-best lists with a neural LM."""

import subprocess
import sys
from importlib import import_module

import pytest

import asrlm
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from tests.helpers import LETTERS, ROOT, make_ambiguous_log_probs
from tests.rescoring.helpers import list_path_scores


def test_rescore_corrects_the_ngram(lattice, lstm):
    rescored = asrlm.rescore(lattice, lstm)
    original_word = lattice.best().words[-1]
    rescored_word = rescored.best().words[-1]
    assert (original_word.text, rescored_word.text) == ("cat", "mat")
    assert rescored_word.start == original_word.start
    assert list_path_scores(rescored, "ngram") == list_path_scores(lattice, "ngram")


def test_rescore_with_zero_ngram_weight_keeps_the_spelling_score(lstm, ngram):
    decoder = asrlm.Decoder(LETTERS, ngram, internal_lm_scale=0)
    lattice = decoder.lattice(make_ambiguous_log_probs("a zzz", "a zzq"))
    best = asrlm.rescore(lattice, lstm, ngram, weight=0.5, ngram_weight=0).best()
    assert best.scores["spelling"] < 0
    lm_score = best.scores["lstm"] + best.scores["spelling"]
    assert best.score == pytest.approx(best.scores["acoustic"] + 0.5 * lm_score)


def test_rescore_is_idempotent(lattice, lstm):
    once = asrlm.rescore(lattice, lstm)
    twice = asrlm.rescore(once, lstm)
    assert twice.weights == pytest.approx(once.weights)
    assert twice.best().score == pytest.approx(once.best().score, abs=0.01)


def test_rescore_function_is_not_shadowed_by_importing_its_package():
    import_module("asrlm.rescoring.tokenisation")
    assert callable(asrlm.rescore)


def test_rescore_with_an_ngram_does_not_import_torch():
    program = (
        "import sys, asrlm\n"
        "lattice = asrlm.Lattice.from_arcs([(0, 1, 'cat', 0, 1, -3)], {'acoustic': 1})\n"
        "assert 'ngram' in asrlm.rescore(lattice, None, 'default').weights\n"
        "assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "scores",
    [
        ({"score": -1}, {"score": -1.2}),
        ({"acoustic": -1, "lm": -2}, {"acoustic": -2, "lm": -1.2}),
        ({}, {}),
    ],
)
def test_rescore_reranks_another_recognisers_nbest_list(lstm, ngram, scores):
    wrong_text, correct_text = "The cat sat on THE saw.", "The cat sat on THE mat."
    wrong = {"text": wrong_text, **scores[0]}
    correct = {"text": correct_text, **scores[1]}
    lattice = parse_nbest_entry({"id": 1, "hyps": [wrong, correct, correct | {"text": ""}, wrong]})
    assert lattice.best().text == wrong_text

    paths = asrlm.rescore(lattice, lstm, ngram, word_bonus=1).nbest(9)
    assert paths[0].text == correct_text
    assert len({path.text for path in paths}) == 3
    expected = lstm.with_backoff(ngram).score("the cat sat on the mat")
    assert paths[0].scores["lstm"] == pytest.approx(expected, abs=0.1)
