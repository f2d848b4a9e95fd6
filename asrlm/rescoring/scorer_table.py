"""The table that selects a lattice scorer for each model, and the order in which scorers run."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from asrlm.rescoring.causal_scorer import CausalScorer, is_causal_lm
from asrlm.rescoring.function_scorer import FunctionScorer
from asrlm.rescoring.incremental_scorer import (
    IncrementalScorer,
    NgramScorer,
    is_incremental_lm,
    is_ngram_lm,
)
from asrlm.rescoring.scorer import LatticeScorer, ScorerContext
from asrlm.utils.errors import InputError


class ScorerTableRow(NamedTuple):
    """One implementation of `LatticeScorer`."""

    accepts_model: Callable[[object], bool]  # Runs for every model, so it must not import PyTorch.
    scorer_class: Callable[[Any, ScorerContext], LatticeScorer]  # Takes an accepted model.


# Scorers run in the order of their rows. An IncrementalScorer computes the n-gram scores in the
# same pass as its own, so NgramScorer has work only if there is none. A causal LM costs the most
# per arc, so it runs on lattices that are pruned under those scores. A function keeps only the best
# paths, so it runs last.
SCORER_TABLE = (
    ScorerTableRow(is_incremental_lm, IncrementalScorer),
    ScorerTableRow(is_ngram_lm, NgramScorer),
    ScorerTableRow(is_causal_lm, CausalScorer),
    ScorerTableRow(callable, FunctionScorer),
)


def build_scorer(model: object, context: ScorerContext) -> LatticeScorer:
    """Return the scorer of the first row that accepts model."""
    for row in SCORER_TABLE:
        if row.accepts_model(model):
            return row.scorer_class(model, context)
    raise InputError(f"cannot rescore with an object of type {type(model).__name__}")


def sort_scorers(scorers: Iterable[LatticeScorer]) -> list[LatticeScorer]:
    """Return the scorers in the order of their rows. Those of one row keep their order."""
    scorer_classes: list[object] = [row.scorer_class for row in SCORER_TABLE]
    return sorted(scorers, key=lambda scorer: scorer_classes.index(type(scorer)))
