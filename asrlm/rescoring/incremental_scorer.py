"""Lattice scorers for the LMs that advance a state one word at a time.

These are n-grams and asrlm's own neural LMs (recurrent and feed-forward). They score each arc
while expansion.py expands the lattice, so their scores decide which word histories are merged.

A neural LM predicts only a *shortlist* of words, and its *backoff* n-gram scores the others. The
`spelling` score is that of an OOV word's letters. `old_lm` is the score of the n-gram inside
another recogniser's `graph` score, and has a negative weight. `context` is the score of an n-gram
that is adapted to a context, minus that of the general n-gram.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.context import get_general_lm
from asrlm.rescoring.chunking import rescore_in_chunks
from asrlm.rescoring.default_weights import CONTEXT_SCORE, OLD_LM_SCORE
from asrlm.rescoring.expansion import ExpandedArcs, ExpansionWeights, expand_lattices
from asrlm.rescoring.options import ExpansionOptions
from asrlm.rescoring.scorer import ScorerContext, ScoringRequest
from asrlm.rescoring.tokenisation import TokenisedLattice
from asrlm.utils.arrays import Array

if TYPE_CHECKING:
    from asrlm.lm.neural.model import NeuralLM  # Imports PyTorch.
    from asrlm.lm.neural.shortlist import ShortlistMode

_INCREMENTAL_KINDS = ("lstm", "char-lstm", "rnn", "ffnn")  # The values of `NeuralLM.kind`.

# An n-gram's state holds all of the history that it uses, so histories merge by state alone. The
# scores are exact unless more than `max_histories` states reach one node.
_NGRAM_EXPANSION = ExpansionOptions(merge_words=0, beam=math.inf, max_histories=1000)


def is_ngram_lm(model: object) -> bool:
    """Return whether model is an n-gram LM."""
    return isinstance(model, BackoffLM)


def is_incremental_lm(model: object) -> "TypeGuard[NeuralLM]":
    """Return whether model is a `NeuralLM`, without importing PyTorch."""
    return getattr(model, "kind", None) in _INCREMENTAL_KINDS


def find_attached_backoff(models: Iterable[object]) -> BackoffLM | None:
    """Return the first backoff n-gram that one of the neural LMs is already paired with."""
    for model in models:
        if is_incremental_lm(model) and model.backoff:
            return model.backoff
    return None


def find_unigram_backoff(
    models: Iterable[object], shortlist_mode: "ShortlistMode | None"
) -> BackoffLM | None:
    """Return the unigram LM that the first neural LM backs off to when it has no n-gram."""
    for model in models:
        if is_incremental_lm(model):
            return model.with_backoff(None, shortlist_mode).shortlist.backoff
    return None


class NgramScorer:
    """The `LatticeScorer` for an n-gram. It also computes `spelling`, `old_lm` and `context`."""

    is_open_vocabulary = False
    is_incremental = True
    max_batch_arcs: int | None = None

    def __init__(self, lm: BackoffLM, context: ScorerContext) -> None:
        self.name = "ngram"
        self._columns = _NgramColumns(lm, context.old_lm)

    def score_lattices(self, requests: Sequence[ScoringRequest]) -> list[TokenisedLattice]:
        """Return the lattices expanded by n-gram state, with the requested scores."""
        lattices = [request.tokenised for request in requests]
        weights = [self._columns.build_weights(request.new_weights) for request in requests]
        expansions = expand_lattices(lattices, weights, _NGRAM_EXPANSION, self._columns.ngrams)
        return [
            _build_scored_lattice(request, arcs, self._columns.extract_scores(arcs))
            for request, arcs in zip(requests, expansions, strict=True)
        ]


class IncrementalScorer:
    """The `LatticeScorer` for a `NeuralLM`. The same pass computes any requested n-gram scores."""

    is_incremental = True
    max_batch_arcs: int | None = None

    def __init__(self, lm: "NeuralLM", context: ScorerContext) -> None:
        assert context.vocabulary_lm, "a neural LM always has a backoff n-gram or its unigram"
        self.name: str = lm.kind
        self.is_open_vocabulary: bool = lm.is_open_vocabulary
        # The `context` score adapts every word, so the backoff must not be adapted as well.
        backoff = get_general_lm(context.backoff) or context.backoff
        self._lm = lm.with_backoff(backoff, context.shortlist_mode)
        self._options = context.expansion
        self._columns = _NgramColumns(
            context.vocabulary_lm, context.old_lm, shortlist_backoff=self._lm.shortlist.backoff
        )

    @property
    def uses_int8(self) -> bool:
        """Whether the network runs in int8."""
        return self._lm.uses_int8 and not self._options.is_exact

    def score_lattices(self, requests: Sequence[ScoringRequest]) -> list[TokenisedLattice]:
        """Return the lattices expanded by word history, with the requested scores."""
        if self._options.is_exact:  # Chunking truncates histories.
            return self._expand_and_score(requests)
        return rescore_in_chunks(self._expand_and_score, requests)

    def _expand_and_score(self, requests: Sequence[ScoringRequest]) -> list[TokenisedLattice]:
        columns = self._columns
        lattices = [request.tokenised for request in requests]
        weights = [
            columns.build_weights(request.new_weights, request.new_weights[self.name])
            for request in requests
        ]
        expansions = expand_lattices(lattices, weights, self._options, columns.ngrams, self._lm)
        scored_lattices = []
        for request, arcs in zip(requests, expansions, strict=True):
            scores = {self.name: arcs.neural_scores, **columns.extract_scores(arcs)}
            scored_lattices.append(_build_scored_lattice(request, arcs, scores))
        return scored_lattices


class _NgramColumns:
    """Translates between named scores and the expansion's arrays, which have a column per n-gram.

    The shortlist backoff, the new n-gram and the old n-gram are often the same model, which is
    then evaluated once.
    """

    def __init__(
        self,
        new_lm: BackoffLM,
        old_lm: BackoffLM | None,
        shortlist_backoff: BackoffLM | None = None,
    ) -> None:
        old_lm = old_lm or new_lm
        general_lm = get_general_lm(new_lm) or new_lm
        lms = [shortlist_backoff, new_lm, old_lm, general_lm]
        self.ngrams = [lm for lm in dict.fromkeys(lms) if lm]
        self._general_column = self.ngrams.index(general_lm)
        self._new_column = self.ngrams.index(new_lm)
        self._old_column = self.ngrams.index(old_lm)

    def build_weights(
        self, new_weights: Mapping[str, float], neural_weight: float = 0.0
    ) -> ExpansionWeights:
        """Return the named weights by column. A score that is not requested has the weight 0."""
        one_hot = np.eye(len(self.ngrams))
        new_lm_mask = one_hot[self._new_column]
        context_mask = new_lm_mask - one_hot[self._general_column]
        # These two scores include the spelling score.
        shared_weights = new_weights.get(OLD_LM_SCORE, 0.0) * one_hot[self._old_column]
        shared_weights += new_weights.get(CONTEXT_SCORE, 0.0) * context_mask
        return ExpansionWeights(
            neural=neural_weight,
            ngram=new_weights.get("ngram", 0.0) * new_lm_mask + shared_weights,
            spelling=new_weights.get("spelling", 0.0) * new_lm_mask + shared_weights,
        )

    def extract_scores(self, arcs: ExpandedArcs) -> dict[str, Array]:
        """Return the [arcs] scores by name. `old_lm` and `context` include spelling scores."""
        new_column = self._new_column
        totals = arcs.ngram_scores + arcs.spelling_scores
        return {
            "ngram": arcs.ngram_scores[:, new_column],
            "spelling": arcs.spelling_scores[:, new_column],
            OLD_LM_SCORE: totals[:, self._old_column],
            CONTEXT_SCORE: totals[:, new_column] - totals[:, self._general_column],
        }


def _build_scored_lattice(
    request: ScoringRequest, arcs: ExpandedArcs, scores: Mapping[str, Array]
) -> TokenisedLattice:
    """Return the request's lattice with the expanded arcs, and only the requested scores."""
    expanded = request.tokenised.with_topology(arcs.source, arcs.target, arcs.arc_map)
    return expanded.with_scores({name: scores[name] for name in request.new_weights})
