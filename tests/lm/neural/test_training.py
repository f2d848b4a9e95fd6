"""train_network: validation, early stopping, checkpoints, divergence and fine-tuning."""

import math
import re
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import asrlm
from asrlm.lm.neural.architecture import NEURAL_LM_KINDS
from asrlm.lm.neural.learner import LMLearner
from asrlm.lm.neural.network import LMNetwork
from asrlm.training import loop
from tests.helpers import SENTENCES, make_corpus, make_random_sentences

CORPUS = make_corpus(SENTENCES * 10)
ORIGINAL_TRAIN_STEP = LMLearner.train_step


def train_tiny_lm(corpus=CORPUS, dev=None, base=None, checkpoint=None, **options):
    if base is None:
        options = {"embedding": 8, "hidden": 8} | options
    return asrlm.train_network(
        corpus, asrlm.NetworkOptions(**options), dev=dev, base=base, checkpoint=checkpoint
    )


def parse_validation_perplexities(caplog):
    return [float(value) for value in re.findall(r": held-out perplexity ([\d.]+)", caplog.text)]


@pytest.mark.parametrize("options", [{"rate": 0.03}, {"optimiser": "sgd", "rate": 3}], ids=str)
def test_overfitting_stops_early_and_keeps_best_weights(caplog, options):
    lines = make_random_sentences(np.random.default_rng(0), list("abcdefgh"), 60, 12)
    corpus = make_corpus(lines[:15])
    dev = make_corpus(lines[15:])
    with caplog.at_level("INFO"):
        lm = train_tiny_lm(
            corpus, dev, epochs=500, patience=15, hidden=32, dropout=0, weight_decay=0, **options
        )
    assert "Stopping early" in caplog.text
    is_sgd = options.get("optimiser") == "sgd"
    assert ("Averaging" in caplog.text) == is_sgd
    perplexities = parse_validation_perplexities(caplog)
    assert lm.perplexity(dev).perplexity < min(perplexities) + 0.1 < perplexities[-1]


def test_validation_text_is_held_out_unless_corpus_is_too_small(caplog):
    with caplog.at_level("INFO"):
        train_tiny_lm(epochs=1)
        assert not parse_validation_perplexities(caplog)
        train_tiny_lm(make_corpus(SENTENCES * 300), epochs=1, batch=64)
    assert parse_validation_perplexities(caplog)


def test_dropout_follows_schedule(monkeypatch):
    rates = []
    original_forward = LMNetwork.forward

    def record_dropout_rate(network, inputs, state, dropout):
        rates.append(dropout.output_rate)
        return original_forward(network, inputs, state, dropout)

    monkeypatch.setattr(LMNetwork, "forward", record_dropout_rate)
    train_tiny_lm(epochs=2, dropout=0.4, dropout_schedule="0, 1@0.5, 0.5")
    progress = np.arange(len(rates)) / len(rates)
    assert rates == pytest.approx(np.minimum(0.8 * progress, 0.6 - 0.4 * progress))


@pytest.mark.parametrize(
    "schedule", ["", "1", "0,1,0", "0,2", "0,nan", "0@0,1", "0,1@0.6,1@0.5,0", "0,1@1.5,0", 0.5]
)
def test_invalid_dropout_schedule_is_rejected(schedule):
    with pytest.raises(asrlm.InputError, match="`dropout_schedule` must be"):
        asrlm.NetworkOptions(dropout_schedule=schedule)


def test_learning_rate_schedule_fits_time_budget(monkeypatch):
    seconds = count()
    rate_factors = []

    def record_rate_factor(learner, window, rate_factor):
        rate_factors.append(rate_factor)
        return ORIGINAL_TRAIN_STEP(learner, window, rate_factor)

    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    monkeypatch.setattr(LMLearner, "train_step", record_rate_factor)
    train_tiny_lm(epochs=10_000, minutes=1)
    assert 50 < len(rate_factors) <= 60
    assert max(rate_factors) == 1
    assert rate_factors[-1] < 0.05


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimiser": "sgd", "carry": True},
        {"frage": 1, "softmaxes": 2},
        {"optimiser": "muon", "dropout_schedule": "0,1"},
    ],
    ids=str,
)
def test_resumed_training_matches_uninterrupted_training(tmp_path, monkeypatch, caplog, options):
    options = {"epochs": 3, "dropout": 0.2, "dev": make_corpus(SENTENCES), **options}
    checkpoint = tmp_path / "checkpoint"
    uninterrupted_lm = train_tiny_lm(**options)

    def raise_interrupt_at_step_15(learner, window, rate_factor):
        if learner.step_count == 15:
            raise KeyboardInterrupt
        return ORIGINAL_TRAIN_STEP(learner, window, rate_factor)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(LMLearner, "train_step", raise_interrupt_at_step_15)
        train_tiny_lm(checkpoint=checkpoint, **options)
    with pytest.raises(asrlm.InputError, match="different text"):
        train_tiny_lm(make_corpus(SENTENCES * 11), checkpoint=checkpoint, **options)
    with caplog.at_level("INFO"):
        resumed_lm = train_tiny_lm(checkpoint=checkpoint, **options)
    assert "Resuming" in caplog.text
    tolerance = 1e-3 if torch.cuda.is_available() else 0  # A GPU's summation order varies.
    assert abs(resumed_lm.score(SENTENCES[0]) - uninterrupted_lm.score(SENTENCES[0])) <= tolerance

    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    with pytest.raises(asrlm.InputError, match="not a checkpoint"):
        train_tiny_lm(checkpoint=checkpoint, **options)


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_early_divergence_raises_input_error_and_leaves_no_checkpoint(tmp_path, optimiser):
    with pytest.raises(asrlm.InputError, match=r"diverged at step \d+; try a `rate` below 100000"):
        train_tiny_lm(optimiser=optimiser, rate=1e5, checkpoint=tmp_path / "checkpoint")
    assert not list(tmp_path.iterdir())


def test_late_divergence_keeps_best_weights(monkeypatch, caplog):
    def simulate_divergence_at_step_40(learner, window, rate_factor):
        if learner.step_count >= 40:
            return math.nan
        return ORIGINAL_TRAIN_STEP(learner, window, rate_factor)

    monkeypatch.setattr(LMLearner, "train_step", simulate_divergence_at_step_40)
    lm = train_tiny_lm(dev=CORPUS, epochs=9, rate=0.03)
    assert "the best earlier weights are kept" in caplog.text
    assert lm.perplexity(CORPUS).perplexity < 9


def test_fine_tuning_adds_new_words_and_does_not_modify_base(lstm):
    original_score = lstm.score(SENTENCES[0])
    new_sentence = "the gnu sat on the okapi"
    tuned_lm = train_tiny_lm(make_corpus([new_sentence] * 100 + ["a yak"]), base=lstm, rate=0.01)
    assert tuned_lm.score(new_sentence) > -3 > lstm.score(new_sentence)
    assert {"gnu", "okapi", "cat"} <= set(tuned_lm.weights.shortlist)
    assert all(word in tuned_lm for word in ("yak", "bird"))
    assert lstm.score(SENTENCES[0]) == original_score


def test_fine_tuning_can_add_softmax_cluster(lstm):
    words = [f"w{i}" for i in range(2100)]
    tuned_lm = train_tiny_lm(make_corpus(words * 5), base=lstm, epochs=1, batch=256, patience=0)
    assert len(tuned_lm.weights.network.architecture.cluster_ends) == 2
    one_word_sentences = make_corpus(tuned_lm.words[3:])  # Without the special tokens.
    first_word_scores = tuned_lm.score_tokens(one_word_sentences)[::2]
    eos_score = tuned_lm.score("")
    unk_score = tuned_lm.word_scores("?")[0]
    assert np.exp([*first_word_scores, eos_score, unk_score]).sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("kind", NEURAL_LM_KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"sort_batches": True, "layers": 2, "plain": True}], ids=str
)
def test_train_network_accepts_one_word_corpus(kind, options):
    lm = train_tiny_lm(make_corpus(["hello"]), kind=kind, epochs=2, **options)
    assert -40 < lm.score("hello") < 0
