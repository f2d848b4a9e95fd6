"""Linear interpolation of n-gram models, neural LMs and cache models.

A cache model predicts the recent tokens whose context resembles the current one, judged by the last
two words (word cache) or by a neural LM's hidden state (neural cache). Its scale sets how strongly
that resemblance counts. The mixture's components are the models, then, with a cache, one word cache
per scale and, if a model is neural, one neural cache per scale. Their weights are fitted by
expectation maximisation.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from asrlm.lm.base import LanguageModel, check_corpora
from asrlm.lm.cache import score_neural_cache, score_word_cache
from asrlm.lm.mixture import fit_mixture_weights
from asrlm.lm.ngram.base import BackoffLM
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import SPECIAL_TOKENS, UNK
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.type_checks import to_list

if TYPE_CHECKING:  # Interpolating n-grams does not import PyTorch.
    from asrlm.lm.neural.model import NeuralLM

ComponentLM: TypeAlias = "BackoffLM | NeuralLM"

_PRIOR_CACHE_WEIGHT = 0.05  # Of each cache component, relative to 1 for each model.
# The prior weights score this many tokens, and count as this many in every later estimate.
_PRIOR_TOKEN_COUNT = 64


class Interpolated(LanguageModel):
    """A weighted mean of the probabilities of `models`, and of a cache of the last `cache` words.

    Until `fit` is called, the weights are estimated online: each block of a text is scored with
    weights fitted on the text before it. A model's <unk> probability is divided among the words
    that only the other models have, so a model gains nothing from a small vocabulary.
    """

    def __init__(self, models: Sequence[ComponentLM], cache: int = 0) -> None:
        models = to_list(models, LanguageModel, "models")
        if not models:
            raise InputError("`models` must contain at least one language model, got none")
        if cache < 0:
            raise InputError(f"`cache` must be >= 0, got {cache}")
        self.models = models
        self.cache = cache
        self.is_open_vocabulary = any(model.is_open_vocabulary for model in models)
        self.weights: Array | None = None  # One for each model, then for each cache component.

    def fit(self, dev: Corpus) -> "Interpolated":
        """Set the weights to those that maximise the likelihood of dev, and return self."""
        check_corpora(dev=dev)
        self.weights = fit_mixture_weights(self._score_components(dev))
        return self

    @property
    def mixture_weights(self) -> list[float]:
        """The fitted weight of each model, then the total weight of the cache, if there is one."""
        if self.weights is None:
            raise InputError("mixture_weights is not available until fit() is called")
        group_count = len(self.models) + 1 if self.cache else len(self.models)
        return np.add.reduceat(self.weights, range(group_count)).tolist()

    def __contains__(self, word: str) -> bool:
        return any(word in model for model in self.models)

    def score_tokens(self, corpus: Corpus) -> Array:
        """Return the log of the weighted mean of the components' probabilities of each token."""
        log_probs = self._score_components(corpus)
        if self.weights is None:
            weights = self._fit_online_weights(log_probs)
        else:
            weights = self.weights[:, None]
        with np.errstate(divide="ignore"):
            return np.logaddexp.reduce(log_probs + np.log(weights), axis=0)

    def _fit_online_weights(self, log_probs: Array) -> Array:
        """Return weights, [components, tokens], refitted each time that the scored text doubles."""
        component_count, token_count = log_probs.shape
        prior = np.full(component_count, _PRIOR_CACHE_WEIGHT)
        prior[: len(self.models)] = 1
        prior /= prior.sum()
        weights = np.repeat(prior[:, None], token_count, axis=1)
        prefix_length = _PRIOR_TOKEN_COUNT
        while prefix_length < token_count:
            fitted = fit_mixture_weights(log_probs[:, :prefix_length])
            counts = prefix_length * fitted + _PRIOR_TOKEN_COUNT * prior
            weights[:, prefix_length:] = (counts / counts.sum())[:, None]
            prefix_length *= 2
        return weights

    def _score_components(self, corpus: Corpus) -> Array:
        """Return the log-probability of each token under each component, [components, tokens]."""
        model_scores = []
        hidden_states = None  # Of the first neural LM, for the neural cache.
        for model in self.models:
            if isinstance(model, BackoffLM):
                scores = _score_ignoring_case(model, corpus)
            elif self.cache and hidden_states is None:
                scores, hidden_states = model.score_with_hidden_states(corpus)
            else:
                scores = model.score_tokens(corpus)
            model_scores.append(scores)
        component_scores = self._apply_oov_penalties(model_scores, corpus)
        if self.cache:
            component_scores.extend(score_word_cache(corpus.tokens, self.cache))
        if hidden_states is not None:
            component_scores.extend(score_neural_cache(corpus.tokens, self.cache, hidden_states))
        return np.array(component_scores)

    def _apply_oov_penalties(self, model_scores: list[Array], corpus: Corpus) -> list[Array]:
        """Return model_scores with log P(word | <unk>) added at each model's OOV tokens.

        P(word | <unk>) is the word's probability under the first open-vocabulary model. If there
        is none, it is uniform over <unk> itself and the words that only the other models have.
        """
        scored_models = list(zip(self.models, model_scores, strict=True))
        spelling_scores = next(
            (scores for model, scores in scored_models if model.is_open_vocabulary), None
        )
        penalised_scores = []
        for (model, scores), oov_count in zip(scored_models, self._oov_type_counts, strict=True):
            if not model.is_open_vocabulary:
                oov_score = -np.log1p(oov_count) if spelling_scores is None else spelling_scores
                is_known = _get_in_vocabulary_mask(model, corpus.vocabulary.words)[corpus.tokens]
                scores = np.where(is_known, scores, scores + oov_score)
            penalised_scores.append(scores)
        return penalised_scores

    @cached_property
    def _oov_type_counts(self) -> list[int]:
        """For each model, the number of words that only the other models have."""
        all_words = set(chain.from_iterable(map(_get_words, self.models)))
        words = list(all_words.difference(SPECIAL_TOKENS))
        return [
            len(words) - int(_get_in_vocabulary_mask(model, words).sum()) for model in self.models
        ]


def _get_words(model: ComponentLM) -> Sequence[str]:
    return model.vocabulary.words if isinstance(model, BackoffLM) else model.words


def _get_in_vocabulary_mask(model: ComponentLM, words: Sequence[str]) -> Array:
    if isinstance(model, BackoffLM):
        word_ids, _ = model.word_index.look_up_words(words)
        return word_ids != UNK
    return model.get_in_vocabulary_mask(words)


def _score_ignoring_case(model: BackoffLM, corpus: Corpus) -> Array:
    """Return the n-gram's token scores, with words matched in any case, as a neural LM does."""
    word_ids, _ = model.word_index.look_up_words(corpus.vocabulary.words)
    return model.score_token_ids(word_ids[corpus.tokens])
