"""Tiny neural LMs and training inputs that several test modules share."""

from functools import cache

import numpy as np

import asrlm
from asrlm.lm.neural.architecture import EOS_CLASS
from asrlm.lm.neural.defaults import resolve_architecture, resolve_hyperparameters
from tests.helpers import SENTENCES, make_corpus

_COMMON_OPTIONS = {
    "embedding": 16,
    "hidden": 32,
    "epochs": 8,
    "dropout": 0,
    "rate": 0.02,
    "batch": 8,
}
_OPTIONS_BY_KIND = {
    "ffnn": {"shortlist": 8, "window": 8, "order": 3},
    "rnn": {"shortlist": 8, "window": 8, "layers": 2},
    "lstm": {"shortlist": 8, "window": 8},
    "char-lstm": {"window": 16},
    "mixture": {"kind": "lstm", "shortlist": 8, "window": 8, "softmaxes": 3, "frage": 0.1},
}


@cache
def get_trained_lm(kind):
    """Return a model of SENTENCES. Each kind is trained once per test session."""
    options = asrlm.NetworkOptions(**{"kind": kind} | _COMMON_OPTIONS | _OPTIONS_BY_KIND[kind])
    return asrlm.train_network(make_corpus(SENTENCES * 20), options)


def make_hyperparameters(word_count=1000, **options):
    explicit = resolve_architecture(asrlm.NetworkOptions(**options), None)
    return resolve_hyperparameters(explicit, word_count, word_count, fine_tuning=False)


def make_random_text(sentence_count=60):
    """Return the class ids, all below 30, of random sentences."""
    rng = np.random.default_rng(0)
    sentences = [
        [*rng.integers(2, 30, rng.integers(1, 25)), EOS_CLASS] for _ in range(sentence_count)
    ]
    return np.concatenate(sentences).astype(np.int32)
