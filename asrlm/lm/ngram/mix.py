"""Static linear interpolation of n-gram models into one backoff model, as in SRILM's -mix-lm.

Every n-gram of any component gets exactly the mixture's probability. All other n-grams back off,
with weights that normalise each context, which approximates the mixture.

The vocabulary is the union of the components'. Each component divides its <unk> probability among
the words that it lacks, in proportion to their mean unigram probability in the other components.
"""

import logging
from collections.abc import Sequence
from itertools import chain
from numbers import Real
from typing import NamedTuple

import numpy as np

from asrlm.lm.base import LanguageModel, check_corpora
from asrlm.lm.mixture import fit_mixture_weights
from asrlm.lm.ngram.levels import (
    NgramLevel,
    build_normalised_store,
    check_model_size,
    dequantise_and_renormalise,
)
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.rows import NgramRows, build_levels, expand_word_ids
from asrlm.lm.ngram.sources import NgramSource, load_native_ngram
from asrlm.lm.ngram.store import ROOT, ZERO_LOG_PROB
from asrlm.text.case import to_lower_case
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import BOS, EOS, SPECIAL_TOKENS, UNK, Vocabulary
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.type_checks import PATH_TYPES, to_list

log = logging.getLogger(__name__)

_KEPT_UNK_FRACTION = 0.5  # Of the lowest <unk> probability among the components.


class _MixtureComponent(NamedTuple):
    """A model and its mapping from the merged vocabulary.

    Attributes:
        lm: The model.
        word_ids: [merged_size], the model's id for each word; UNK if it lacks the word.
        log_fractions: [merged_size], the log of the fraction of that id's probability that the
            word receives; 0 if the model has the word.
    """

    lm: NgramLM
    word_ids: Array
    log_fractions: Array


def mix_ngrams(
    sources: Sequence[NgramSource],
    weights: Sequence[float] | None = None,
    *,
    dev: Corpus | None = None,
) -> NgramLM:
    """Return one backoff model that approximates a linear interpolation of several.

    Args:
        sources: Models, paths of ARPA or binary files, or "default" for the bundled model.
        weights: A non-negative weight for each model. They are scaled to sum to one, and are equal
            by default. A model with weight 0 contributes no words or n-grams.
        dev: Held-out text on which to fit the weights, instead of passing `weights`.
    """
    check_corpora(dev=dev)
    sources = to_list(sources, (LanguageModel, *PATH_TYPES), "sources")
    if weights is not None:
        weights = to_list(weights, Real, "weights")
    models = [load_renormalised(source) for source in sources]
    if not models:
        raise InputError("`sources` must contain at least one model")
    mixture_weights = _resolve_weights(models, weights, dev)
    log.info("Mixing with weights %s", ", ".join(f"{weight:.3f}" for weight in mixture_weights))
    used_models = [lm for lm, weight in zip(models, mixture_weights, strict=True) if weight > 0]
    return interpolate_ngrams(used_models, mixture_weights[mixture_weights > 0])


def interpolate_ngrams(
    models: Sequence[NgramLM], weights: Array, *, is_bayesian: bool = False
) -> NgramLM:
    """Return the static interpolation of normalised models, with positive weights that sum to one.

    If `is_bayesian`, they are prior weights. The weights after a context are then the models'
    posteriors given that context (Allauzen and Riley 2011), so each model dominates in the phrases
    that it knows and has little effect on the others.
    """
    vocabulary, components = _merge_vocabularies(models)
    levels = _merge_ngrams(vocabulary, components)
    # For each component and each row of a level: the state after that n-gram, and the weight.
    states = np.full((len(components), 1), ROOT, np.int32)
    row_weights = weights[:, None]
    for level in levels:
        states = states[:, level.context]
        joint_probs = row_weights[:, level.context]
        for index, component in enumerate(components):
            word_ids = component.word_ids[level.word]
            log_probs, states[index] = component.lm.advance(states[index], word_ids)
            joint_probs[index] *= np.exp(log_probs + component.log_fractions[level.word])
        probs = joint_probs.sum(axis=0)
        row_weights = np.broadcast_to(weights[:, None], joint_probs.shape)
        if is_bayesian:
            # <s> is never predicted, so it is no evidence.
            has_evidence = (probs > 0) & (level.word != BOS)
            row_weights = np.divide(joint_probs, probs, out=row_weights.copy(), where=has_evidence)
        level.log_prob[:] = np.log(np.maximum(probs, np.exp(ZERO_LOG_PROB)))
    levels[0].log_prob[BOS] = ZERO_LOG_PROB
    return NgramLM(vocabulary, build_normalised_store(levels), len(levels))


def score_with_merged_vocabulary(models: Sequence[NgramLM], corpus: Corpus) -> Array:
    """Return comparable log-probabilities of `corpus`, as [model_count, token_count].

    Tokens that no model has in its vocabulary are omitted.
    """
    vocabulary, components = _merge_vocabularies(models)
    word_ids = vocabulary.get_ids(vocabulary.match_case(corpus.vocabulary.words))
    tokens = word_ids[corpus.tokens]
    scores = [
        component.lm.score_token_ids(component.word_ids[tokens]) + component.log_fractions[tokens]
        for component in components
    ]
    return np.array(scores)[:, tokens != UNK]


def load_renormalised(source: NgramSource) -> NgramLM:
    """Return `source` as an unquantised, normalised model, which `interpolate_ngrams` needs."""
    lm = load_native_ngram(source)
    return NgramLM(lm.vocabulary, dequantise_and_renormalise(lm.store), lm.order)


def _resolve_weights(
    models: Sequence[NgramLM], weights: Sequence[float] | None, dev: Corpus | None
) -> Array:
    """Return the explicit, fitted or uniform weights, scaled to sum to one."""
    if dev is not None and weights is not None:
        raise InputError("pass either `weights` or `dev`, not both")
    if dev is not None:
        values = fit_mixture_weights(score_with_merged_vocabulary(models, dev))
    elif weights is not None:
        values = np.array(weights, float)
    else:
        values = np.ones(len(models))
    if values.shape != (len(models),) or not (0 < values.sum() < np.inf and values.min() >= 0):
        raise InputError(
            f"`weights` must be {len(models)} finite values >= 0 with a positive sum, "
            f"got {values.tolist()}"
        )
    return values / values.sum()


def _merge_vocabularies(models: Sequence[NgramLM]) -> tuple[Vocabulary, list[_MixtureComponent]]:
    """Return the union of the vocabularies, and each model's mapping from it."""
    vocabularies = _normalise_case([lm.vocabulary for lm in models])
    words = list(dict.fromkeys(chain.from_iterable(vocab.words for vocab in vocabularies)))
    check_model_size(len(words))

    # These arrays are [model_count, len(words)].
    word_ids = np.array([vocabulary.get_ids(words) for vocabulary in vocabularies])
    is_known = word_ids != UNK
    probs = np.exp(
        [lm.unigrams[ids].astype(float) for lm, ids in zip(models, word_ids, strict=True)]
    )

    mean_probs = (probs * is_known).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)
    is_missing = ~is_known
    is_missing[:, UNK] = False
    missing_totals = is_missing @ mean_probs
    # The mixture's <unk> stands for one unseen word, so it stays near the components' lowest.
    unk_fractions = _KEPT_UNK_FRACTION * probs[:, UNK].min() / probs[:, UNK]
    unk_fractions[missing_totals == 0] = 1
    missing_scales = (1 - unk_fractions) / np.where(missing_totals > 0, missing_totals, 1)
    log_fractions = np.log(np.where(is_missing, np.outer(missing_scales, mean_probs), 1))
    log_fractions[:, UNK] = np.log(unk_fractions)

    # As in a trained model, the special tokens come first and then the most frequent words.
    special_count = len(SPECIAL_TOKENS)
    by_frequency = special_count + np.argsort(-mean_probs[special_count:], kind="stable")
    permutation = np.r_[UNK, BOS, EOS, by_frequency]
    components = [
        _MixtureComponent(lm, word_ids[index, permutation], log_fractions[index, permutation])
        for index, lm in enumerate(models)
    ]
    return Vocabulary([words[i] for i in permutation.tolist()]), components


def _normalise_case(vocabularies: list[Vocabulary]) -> list[Vocabulary]:
    """Convert the upper-case vocabularies to lower case, unless all of them are upper case."""
    if all(vocabulary.is_upper_case for vocabulary in vocabularies):
        return vocabularies
    return [
        Vocabulary([to_lower_case(word) for word in vocabulary.words])
        if vocabulary.is_upper_case
        else vocabulary
        for vocabulary in vocabularies
    ]


def _merge_ngrams(
    vocabulary: Vocabulary, components: Sequence[_MixtureComponent]
) -> list[NgramLevel]:
    """Return the union of the components' n-grams, a table per order, with NaN log-probabilities.

    A table's `context` is the row of each n-gram's first n - 1 words in the table below.
    """
    order = max(component.lm.order for component in components)
    blocks_by_order: list[list[NgramRows]] = [[] for _ in range(order)]
    for component in components:
        merged_ids = np.zeros(len(component.lm.vocabulary), np.int32)
        merged_ids[component.word_ids] = np.arange(len(vocabulary))
        merged_ids[UNK] = UNK  # Every word that the model lacks was written to this entry.
        for level, words in enumerate(expand_word_ids(component.lm.unpack_levels())):
            blocks_by_order[level].append(NgramRows.from_words(merged_ids[words]))
    return build_levels(list(map(NgramRows.from_blocks, blocks_by_order)), len(vocabulary))
