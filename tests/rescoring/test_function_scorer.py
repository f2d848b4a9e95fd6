"""Rescoring with a user's function from texts to scores."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np
import pytest
import torch

import asrlm
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from tests.beeps import synthesise_beeps
from tests.helpers import make_random_lattice, rank_word_sequences, score_all_paths
from tests.rescoring.helpers import list_path_scores


def hash_texts(texts):
    """Return scores that do not decompose over words."""
    return [-(zlib.crc32(text.encode()) % 100) / 10 for text in texts]


def score_cot_penalty(texts):
    return [-10.0 * text.split().count("cot") for text in texts]


def make_nbest_list(texts=("a cot", "a cat"), utterance_id="one"):
    hypotheses = [{"text": text, "score": -3.0 - rank} for rank, text in enumerate(texts)]
    return parse_nbest_entry({"id": utterance_id, "hyps": hypotheses})


@pytest.mark.parametrize("seed", range(10))
def test_lattice_scores_match_brute_force(seed):
    lattice = make_random_lattice(np.random.default_rng(seed), ["a", "b", "c"])
    expected = {}
    for text, score in score_all_paths(lattice):
        total = score + 0.7 * hash_texts([text])[0]
        expected[text] = max(total, expected.get(text, -math.inf))
    rescored = asrlm.rescore(lattice, hash_texts, weight=0.7, keep=1000)
    assert dict(score_all_paths(rescored)) == pytest.approx(expected)


def test_nbest_list_keeps_every_hypothesis_and_each_text_is_scored_once():
    texts = ["A cat.", "a cat", "a", "", "a cat", *(f"a cat {index}" for index in range(70))]
    calls = []
    rescored = asrlm.rescore(make_nbest_list(texts), lambda t: calls.append(t) or hash_texts(t))
    assert calls == [list(dict.fromkeys(texts))]
    assert rescored.is_nbest_list
    expected = sorted(zip(texts, hash_texts(texts), strict=True))
    assert list_path_scores(rescored, "scorer") == expected


def test_constant_function_changes_no_word_time_or_other_weight(lattice, lstm):
    def score_zero(texts):
        return [0] * len(texts)

    for lms in ([], [lstm]):
        expected = asrlm.rescore(lattice, lms) if lms else lattice
        actual = asrlm.rescore(lattice, [score_zero, *lms])
        assert actual.weights == pytest.approx({**expected.weights, "score_zero": 0.3})
        get_timed_text = attrgetter("text", "start", "end")
        expected_words = list(map(get_timed_text, expected.best().words))
        assert list(map(get_timed_text, actual.best().words)) == expected_words


def test_saved_function_score_is_not_taken_for_a_neural_lm(lattice, lstm, tmp_path):
    asrlm.save_lattice(asrlm.rescore(lattice, hash_texts), tmp_path / "one.json")
    actual = asrlm.rescore(asrlm.load_lattice(tmp_path / "one.json"), lstm)
    assert actual.weights == pytest.approx(asrlm.rescore(lattice, [lstm, hash_texts]).weights)


def test_prune_limits_the_scored_paths(lattice):
    assert len(rank_word_sequences(asrlm.rescore(lattice, hash_texts, prune=0))) == 1


def test_long_lattice_is_scored_in_chunks():
    arcs = []
    for node in range(0, 400, 2):
        arcs += [(node, node + 1, "a", node, node + 1, -1)]
        arcs += [(node + 1, node + 2, "cat", node + 1, node + 2, -1)]
        if node % 40 == 38:
            arcs += [(node + 1, node + 2, "cot", node + 1, node + 2, -0.5)]
    lattice = asrlm.Lattice.from_arcs(arcs, {"acoustic": 1.0})
    best = asrlm.rescore(lattice, score_cot_penalty).best()
    assert best.text == " ".join(["a cat"] * 200)
    assert [word.start for word in best.words] == list(range(400))


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        iter,
        np.array,
        lambda scores: np.array(scores, np.int32)[:, None],
        lambda scores: torch.tensor(scores, dtype=torch.bfloat16, requires_grad=True),
        lambda scores: list(torch.tensor(scores, requires_grad=True)),
    ],
)
def test_scores_can_be_in_any_sequence(convert):
    rescored = asrlm.rescore(make_nbest_list(), lambda texts: convert(score_cot_penalty(texts)))
    assert list_path_scores(rescored, "scorer") == [("a cat", 0), ("a cot", -10)]
    assert rescored.best().text == "a cat"


@pytest.mark.parametrize(
    ("scores", "expected"), [([-math.inf, -5e4], "a cat"), ([-math.inf, -math.inf], "a cot")]
)
def test_negative_infinity_rejects_a_text(scores, expected):
    best = asrlm.rescore(make_nbest_list(), lambda texts: scores).best()
    assert best.text == expected
    assert math.isfinite(best.score)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ([0.0], r"each of the 2 texts, got the shape \(1,\)"),
        (np.zeros((2, 3)), r"got the shape \(2, 3\)"),
        (-1.5, "got -1.5"),
        (None, "got None"),
        ({"a cot": 1}, "got {'a cot': 1}"),
        (["a", "b"], r"got \['a', 'b'\]"),
        ([0, math.nan], "got nan for 'a cat'"),
        ([math.inf, 0], "got inf for 'a cot'"),
    ],
)
def test_invalid_scores_raise_input_error(result, message):
    with pytest.raises(asrlm.InputError, match=f"^one: the function scorer: .*{message}$"):
        asrlm.rescore(make_nbest_list(), lambda texts: result)


def test_invalid_scores_skip_only_their_own_lattice():
    lists = [make_nbest_list(), make_nbest_list(["a"], "short"), make_nbest_list()]
    errors = []
    rescored = asrlm.Rescorer(lambda texts: [-10, 0]).rescore_all(lists, errors.append)
    assert [lattice.best().text for lattice in rescored] == ["a cat", "a", "a cat"]
    assert [str(error).split(":")[0] for error in errors] == ["short"]


def test_scores_are_named_after_their_functions():
    @dataclass
    class Unhashable:
        def __call__(self, texts):
            return hash_texts(texts)

    functions = [Unhashable(), partial(hash_texts), hash_texts, lambda texts: hash_texts(texts)]
    names = list(asrlm.rescore(make_nbest_list(), functions).weights)
    assert names == ["graph", "Unhashable", "hash_texts", "hash_texts-2", "scorer"]


def test_function_is_tuned_with_other_lms_and_its_weight_is_saved(lstm, ngram, tmp_path):
    def score_weakly(texts):
        return [-float(text.endswith("cat")) for text in texts]

    lists = [make_nbest_list(["the cat", "the mat"], str(index)) for index in range(40)]
    lists = [replace(lattice, reference="the mat") for lattice in lists]
    scored = list(asrlm.Rescorer([lstm, score_weakly], ngram).rescore_all(lists))
    tuning = asrlm.tune(scored)
    assert (tuning.before, tuning.cross_validated) == (0.5, 0)
    assert tuning.weights.weights["score_weakly"] > scored[0].weights["score_weakly"]

    tuning.weights.save(tmp_path / "weights.json")
    weights = asrlm.Weights.load(tmp_path / "weights.json")
    rescored = asrlm.rescore(lists[0], [lstm, score_weakly], ngram, weights=weights)
    assert rescored.weights == weights.apply(scored[0]).weights == tuning.weights.weights
    with pytest.raises(asrlm.InputError, match=r"the weights are for the scores .*score_weakly"):
        asrlm.rescore(lists[0], lstm, ngram, weights=weights)


def test_recognizer_rescores_with_a_function(beep_network, ngram):
    recognizer = asrlm.Recognizer("model", ngram, rescore=hash_texts, vad=False)
    transcript = recognizer.transcribe(synthesise_beeps("the cat"), 16000)
    assert transcript.scores["hash_texts"] == pytest.approx(hash_texts([transcript.text])[0])
