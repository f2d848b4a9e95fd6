"""Lattice rescoring with a Hugging Face causal LM, against scoring one sentence at a time."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import asrlm
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.lm.causal.transformer import Transformer
from asrlm.rescoring import causal_scorer
from tests.causal_models import compute_reference_score, make_causal_model
from tests.helpers import SEEDS, enumerate_paths, make_random_lattice, rank_word_sequences

WORDS = ["the", "cat", "sat", "i", "zebra"]
EXACT_OPTIONS = {"merge_words": None, "beam": None}


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "tiny"
    make_causal_model(directory)
    return asrlm.load_lm(directory)


def make_single_path_lattice(text):
    return parse_nbest_entry({"id": "a", "hyps": [{"text": text}]})


@given(SEEDS)
@settings(max_examples=15)
def test_exact_rescoring_gives_each_path_its_sentence_score(lm, seed):
    rng = np.random.default_rng(seed)
    network = lm.get_transformer(exact=True).network
    lattices = [make_random_lattice(rng, WORDS, node_count) for node_count in (6, 3)]
    rescored_lattices = asrlm.Rescorer(lm, **EXACT_OPTIONS).rescore_all(lattices)
    for original, rescored in zip(lattices, rescored_lattices, strict=True):
        assert len(enumerate_paths(rescored)) == len(enumerate_paths(original))
        for text, arcs in dict(enumerate_paths(rescored)).items():
            expected = compute_reference_score(network, lm.tokenizer, lm.written(text))
            assert rescored.get_scores("tiny")[arcs].sum() == pytest.approx(expected, abs=1e-3)
        assert lm.score(text) == pytest.approx(expected, abs=1e-3)


@given(SEEDS)
@settings(max_examples=15)
def test_prune_keeps_paths_within_beam_and_best_only_keeps_best_path(lm, seed):
    lattice = make_random_lattice(np.random.default_rng(seed), WORDS, 8)
    min_score = lattice.best().score - 1
    expected = {
        text: score for text, score in rank_word_sequences(lattice).items() if score > min_score
    }
    actual = rank_word_sequences(asrlm.rescore(lattice, lm, weight=0, prune=1))
    assert {text: actual[text] for text in expected} == pytest.approx(expected)

    expected_scores = [path.score for path in lattice.nbest(10)]
    actual_scores = [path.score for path in asrlm.rescore(lattice, lm, weight=0).nbest(10)]
    assert actual_scores == pytest.approx(expected_scores)

    full = asrlm.rescore(lattice, lm, prune=3, best_only=False)
    best_text = asrlm.rescore(lattice, lm, prune=3, best_only=True).best().text
    assert rank_word_sequences(full)[best_text] == pytest.approx(full.best().score, abs=0.1)


def test_causal_lm_gets_less_weight_on_a_written_list(lm):
    for text, expected in (("The cat.", 0.01), ("the cat", 0.3)):
        lattice = parse_nbest_entry({"id": "a", "hyps": [{"text": text, "score": -1}]})
        *_, actual = asrlm.rescore(lattice, lm).weights.values()
        assert actual == pytest.approx(expected)


def test_best_only_does_not_run_network_on_single_path(lm, monkeypatch):
    monkeypatch.setattr(Transformer, "_compute_logits", None)
    lattice = make_single_path_lattice("the cat")
    assert asrlm.rescore(lattice, lm, best_only=True).best().text == "the cat"


@pytest.mark.parametrize(
    ("words", "expected_text"),
    [
        ("I THINK I'M <unk> THE_CAT [NOISE]", "I think I'm <unk> the cat."),
        ("we saw NASA. it was fine?", "We saw NASA. It was fine?"),
        ("", "."),
    ],
)
def test_rescore_scores_truecased_text(lm, words, expected_text):
    lattice = replace(make_single_path_lattice(words), imported=True)
    best = asrlm.rescore(lattice, lm, **EXACT_OPTIONS).best()
    assert best.text == words
    assert best.scores["tiny"] == pytest.approx(lm.text_scores([expected_text])[0])


def test_rescore_truncates_long_history(lm, monkeypatch):
    monkeypatch.setattr(causal_scorer, "_MAX_CHARACTERS", 20)
    lattice = make_single_path_lattice("the cat saw a rare bird on the log")
    first_window, second_window, overlap = lm.text_scores(
        ["The cat saw a rare bird", "a rare bird on the log", "a rare bird"]
    )
    arc_scores = asrlm.rescore(lattice, lm, **EXACT_OPTIONS).get_scores("tiny")
    assert arc_scores[:-1].sum() == pytest.approx(first_window + second_window - overlap, abs=1e-3)


@given(SEEDS)
@settings(max_examples=10)
def test_rescore_adds_one_score_per_model(lm, lstm, ngram, seed):
    lattice = make_random_lattice(np.random.default_rng(seed), WORDS, 5)
    lstm_with_backoff = lstm.with_backoff(ngram)
    rescored = asrlm.rescore(
        lattice, [lm, lstm, lstm_with_backoff], ngram, weight=[0.2, 0.3, 0.4], **EXACT_OPTIONS
    )
    models = {"tiny": lm, "lstm": lstm_with_backoff, "lstm-2": lstm_with_backoff, "ngram": ngram}
    assert [rescored.weights[name] for name in models][:3] == [0.2, 0.3, 0.4]
    for path in rescored.nbest(4):
        expected = [model.score(path.text) for model in models.values()]
        assert [path.scores[name] for name in models] == pytest.approx(expected, abs=1e-3)
