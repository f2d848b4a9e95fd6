"""Domain adaptation: interpolating a general n-gram model with one trained on in-domain text."""

from dataclasses import replace

import numpy as np

from asrlm.lm.base import check_corpora
from asrlm.lm.mixture import fit_mixture_weights
from asrlm.lm.ngram.estimate import train_ngram
from asrlm.lm.ngram.mix import mix_ngrams, score_with_merged_vocabulary
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.sources import NgramSource, load_native_ngram
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import EOS
from asrlm.utils.errors import InputError

_MIN_ORDER = 3
_MAX_UNPRUNED_TOKENS = 5_000_000
_LARGE_CORPUS_THRESHOLDS = (0, 0, 1)  # Prunes the n-grams above order 2 that occur once.

_FOLD_COUNT = 5
_MAX_FOLD_SENTENCES = 5000
_MIN_HELD_OUT_TOKENS = 200  # Sufficient to fit one weight.

# A cross-validated weight is clamped: held-out text resembles the training text more closely than
# speech will, and an estimate from a few sentences is unreliable.
_MIN_WEIGHT = 0.1
_MAX_WEIGHT = 0.7


def adapt_ngram(
    corpus: Corpus,
    base: NgramSource = "default",
    *,
    weight: float | None = None,
    dev: Corpus | None = None,
) -> NgramLM:
    """Train a model on `corpus`, and return its interpolation with `base`.

    Args:
        corpus: In-domain text of any size.
        base: A model, the path of an ARPA or binary file, or "default" for the bundled model.
        weight: The mixture weight of the in-domain model, strictly between 0 and 1. By default it
            is fitted on `dev`, or without `dev` by cross-validation on `corpus`.
        dev: Held-out in-domain text.
    """
    check_corpora(corpus=corpus, dev=dev)
    if weight is not None and not 0 < weight < 1:
        raise InputError(f"`weight` must be strictly between 0 and 1, got {weight}")
    if weight is not None and dev is not None:
        raise InputError("pass either `weight` or `dev`, not both")
    base = load_native_ngram(base)
    if weight is None and dev is None:
        weight = _fit_weight_by_cross_validation(corpus, base)
    weights = None if weight is None else [1 - weight, weight]
    return mix_ngrams([base, train_domain_model(corpus, base.order)], weights, dev=dev)


def train_domain_model(corpus: Corpus, base_order: int = _MIN_ORDER) -> NgramLM:
    """Return the in-domain model to interpolate with one of `base_order`."""
    order = max(base_order, _MIN_ORDER)
    thresholds = _LARGE_CORPUS_THRESHOLDS if len(corpus.tokens) > _MAX_UNPRUNED_TOKENS else ()
    return train_ngram(corpus, order, thresholds, quiet=True)


def _fit_weight_by_cross_validation(corpus: Corpus, base: NgramLM) -> float:
    """Return the weight of the in-domain model that maximises the held-out likelihood, clamped.

    Each fold is a contiguous range of sentences, since adjacent sentences have the same topic.
    Folds are taken from the end of the corpus until _MIN_HELD_OUT_TOKENS tokens have been scored.
    """
    sentence_bounds = np.r_[0, np.flatnonzero(corpus.tokens == EOS) + 1]
    sentence_count = len(sentence_bounds) - 1
    if sentence_count <= 1:
        return _MIN_WEIGHT
    fold_size = min(max(sentence_count // _FOLD_COUNT, 1), _MAX_FOLD_SENTENCES)
    scores = np.zeros((2, 0))  # One row for `base`, and one for the in-domain model.
    for fold_end in range(sentence_count, fold_size - 1, -fold_size):
        is_held_out = np.zeros(len(corpus.tokens), bool)
        is_held_out[sentence_bounds[fold_end - fold_size] : sentence_bounds[fold_end]] = True
        training = replace(corpus, tokens=corpus.tokens[~is_held_out])
        held_out = replace(corpus, tokens=corpus.tokens[is_held_out])
        fold_scores = score_with_merged_vocabulary(
            [base, train_domain_model(training, base.order)], held_out
        )
        scores = np.c_[scores, fold_scores]
        if scores.shape[1] >= _MIN_HELD_OUT_TOKENS:
            break
    _, domain_weight = fit_mixture_weights(scores)
    return float(np.clip(domain_weight, _MIN_WEIGHT, _MAX_WEIGHT))
