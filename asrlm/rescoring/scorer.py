"""The interface between `Rescorer` and the language models that it applies to lattices.

To support another kind of model, implement `LatticeScorer` and add a row to `SCORER_TABLE` in
scorer_table.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from asrlm.lm.ngram.base import BackoffLM
from asrlm.rescoring.options import ExpansionOptions
from asrlm.rescoring.tokenisation import TokenisedLattice

if TYPE_CHECKING:
    from asrlm.lm.neural.shortlist import ShortlistMode  # Imports PyTorch.


@dataclass(frozen=True)
class ScorerContext:
    """The n-grams and options that a scorer's constructor receives with its model."""

    # Scores the words outside a neural LM's shortlist, the words that its network predicts.
    backoff: BackoffLM | None
    # Computes the `ngram` score, and `spelling`, the score of an OOV word's letters. It is
    # `backoff`, or else the unigram LM that a neural LM backs off to.
    vocabulary_lm: BackoffLM | None
    old_lm: BackoffLM | None  # Computes the `old_lm` score, to subtract from a Kaldi-style `graph`.
    shortlist_mode: "ShortlistMode | None"  # None keeps each neural LM's mode.
    expansion: ExpansionOptions
    prune_beam: float | None  # The beam to prune to before a causal LM. None: from its weight.
    min_path_count: int  # The default pruning retains this many best word sequences.
    is_best_only: bool  # Whether arcs that cannot change the best path may stay unscored.


class ScoringRequest(NamedTuple):
    """One lattice for a scorer to score."""

    # Weighted for pruning and expansion. A score that has not been computed has no weight in it.
    tokenised: TokenisedLattice
    new_weights: Mapping[str, float]  # The score columns to compute, each with its weight.
    needs_path_totals: bool  # If true, arcs that all paths share must be scored too.


class LatticeScorer(Protocol):
    """Adds one language model's score column to batches of lattices."""

    # The name of the score column. `Rescorer` appends a number if the name is already in use.
    name: str
    # Whether the model scores the spelling of an unknown word itself. If it does not, its weight
    # is added to that of the `spelling` score.
    is_open_vocabulary: bool
    # Whether it scores arcs while it expands the lattice. If so, its requests also include the
    # n-gram scores that are still missing. If not, it is asked for `name` alone, and its weight is
    # added to that of an existing LM score, which approximates it during pruning and expansion.
    is_incremental: bool
    # The limit that it sets on the total number of arcs in a batch, if any.
    max_batch_arcs: int | None

    def score_lattices(self, requests: Sequence[ScoringRequest]) -> list[TokenisedLattice]:
        """Return each request's lattice with the columns in `new_weights`, as natural logs.

        The result may be pruned or expanded. The caller sets its weights.
        """
