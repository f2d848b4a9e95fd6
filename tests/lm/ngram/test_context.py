"""Adaptation to a context text: the n-gram, its terms, its cache and the commands."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import asrlm
from asrlm.data.emissions import write_emissions
from asrlm.lm.ngram import context
from asrlm.lm.ngram.context import adapt_to_context
from asrlm.lm.ngram.mix import interpolate_ngrams
from asrlm.lm.ngram.terms import find_terms
from tests.helpers import LETTERS, make_ambiguous_log_probs
from tests.lm.ngram.helpers import (
    compute_ngram_prob,
    compute_prob_table,
    get_ngram_log_probs,
    make_random_lm,
)

AGENDA = "Agenda\n- Update from Kilbrennan on the cot\n- The cot sat idle.\n"


@pytest.fixture(autouse=True)
def cache_directory(run, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "cache")
    Path("agenda.txt").write_text(AGENDA)
    return tmp_path / "cache" / "asrlm" / "contexts"


@pytest.mark.parametrize("seed", range(3))
def test_bayesian_interpolation_weights_each_model_by_its_posterior(seed):
    models = [make_random_lm(seed + offset, list("abcd"), 3, 30) for offset in (0, 10)]
    priors = np.array([0.8, 0.2])
    mixed = interpolate_ngrams(models, priors, is_bayesian=True)

    def compute_joint_prob(ngram):
        ends = [end + 1 for end, word in enumerate(ngram) if word != "<s>"]
        return priors @ [
            math.prod(compute_ngram_prob(model, ngram[:end]) for end in ends) for model in models
        ]

    for ngram, log_prob in get_ngram_log_probs(mixed).items():
        if ngram != ("<s>",):
            expected = compute_joint_prob(ngram) / compute_joint_prob(ngram[:-1])
            assert math.exp(log_prob) == pytest.approx(expected, rel=1e-4)
    assert compute_prob_table(mixed).sum(axis=1) == pytest.approx(1, abs=1e-4)


def test_find_terms_keeps_the_capitals_of_names_only():
    text = "Amortisation of the Xylotek deal.\nWe asked Hitachi about amortisation.\nNu\u0308va"
    expected = ["amortisation", "Xylotek", "Hitachi", "Nüva"]
    assert find_terms(text, asrlm.load_lm()) == expected


def test_second_adaptation_is_read_from_the_cache(ngram, monkeypatch):
    first = adapt_to_context(["agenda.txt"], ngram)
    monkeypatch.delattr(context, "interpolate_ngrams")
    second = adapt_to_context(["agenda.txt"], ngram)
    assert (second.fingerprint, second.terms) == (first.fingerprint, first.terms)
    assert pickle.loads(pickle.dumps(second)).general.fingerprint == ngram.fingerprint


def test_damaged_cache_is_rebuilt_and_old_models_are_evicted(ngram, cache_directory):
    expected = adapt_to_context(["agenda.txt"], ngram).fingerprint
    (path,) = cache_directory.iterdir()
    path.write_bytes(path.read_bytes()[:-40])
    assert adapt_to_context(["agenda.txt"], ngram).fingerprint == expected
    for index in range(10):
        Path("agenda.txt").write_text(f"item {index}")
        assert adapt_to_context(["agenda.txt"], ngram).fingerprint != expected
    assert len(list(cache_directory.iterdir())) == 8


@pytest.mark.parametrize(
    ("texts", "relevance"),
    [(("kilbrennan on the cot", "kilbrennan on the cat"), 1), (("a dog saw", "a dog sat"), 0)],
)
def test_context_score_is_the_log_ratio_where_the_context_is_relevant(
    ngram, lstm, texts, relevance
):
    def score_text(lm, text):
        _, spelling_scores = lm.word_index.look_up_words(text.split())
        return lm.score(text) + spelling_scores.sum()

    adapted = adapt_to_context(["agenda.txt"], ngram)
    lattice = asrlm.Decoder(LETTERS, adapted).lattice(make_ambiguous_log_probs(*texts))
    for path in asrlm.rescore(lattice, lstm, adapted).nbest(2):
        text = path.text.lower()
        expected = relevance * (score_text(adapted, text) - score_text(ngram, text))
        assert path.scores["context"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("lm_options", [("--lm", "lm.arpa"), ("--lm", "none")])
def test_decode_with_context_writes_its_names_and_phrases(run, ngram, lm_options):
    ngram.save("lm.arpa")
    log_probs = make_ambiguous_log_probs("kilbrennon on the cat", "kilbrennan on the cot", 0.6)
    write_emissions("x.npz", asrlm.Labels(tuple(LETTERS), 0, 0.02), [("a", log_probs)])
    assert run("decode", "x.npz", *lm_options).out.startswith("kilbrennon on the cat")
    result = run("decode", "x.npz", *lm_options, "--context", "agenda.txt")
    assert result.out == "Kilbrennan on the cot\n"


def test_rescore_with_context_reorders_another_recognisers_list(run, ngram):
    ngram.save("lm.arpa")
    hypotheses = [
        {"text": "the cat sat idly", "score": -1},
        {"text": "the cot sat idle", "score": -2},
    ]
    Path("list.jsonl").write_text(json.dumps({"id": "a", "hyps": hypotheses}))
    arguments = "rescore", "list.jsonl", "--lm", "lm.arpa", "--rescore", "none"
    assert run(*arguments).out.endswith("the cat sat idly\n")
    assert run(*arguments, "--context", "agenda.txt").out.endswith("the cot sat idle\n")


@pytest.mark.parametrize(
    ("contents", "message"), [(b"\n--\n", "there are no words"), (b"a\0b", "not UTF-8 text")]
)
def test_invalid_context_is_refused_by_name(ngram, contents, message):
    Path("bad.txt").write_bytes(contents)
    with pytest.raises(asrlm.InputError, match=f"bad.txt: {message}"):
        adapt_to_context(["bad.txt"], ngram)
