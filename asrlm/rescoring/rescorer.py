"""Second-pass rescoring of lattices with neural LMs or with another n-gram.

`Rescorer` selects a `LatticeScorer` for each model (scorer_table.py) and passes batches of lattices
through the scorers in turn. A `RescoringState` holds each lattice's weights and pending scores.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Real
from types import NoneType
from typing import TYPE_CHECKING, TypedDict, Unpack

from asrlm.lattice.lattice import Lattice, check_weights
from asrlm.lm.loading import RescoringLMSources, is_bundled_lm, resolve_neural_lms, resolve_ngram
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.context import get_general_lm
from asrlm.rescoring.causal_scorer import is_causal_lm
from asrlm.rescoring.default_weights import NON_NEURAL_SCORES, DefaultWeightPolicy
from asrlm.rescoring.function_scorer import FunctionScorer
from asrlm.rescoring.incremental_scorer import (
    IncrementalScorer,
    NgramScorer,
    find_attached_backoff,
    find_unigram_backoff,
)
from asrlm.rescoring.options import DEFAULT_KEEP, ExpansionOptions, check_non_negative
from asrlm.rescoring.scorer import LatticeScorer, ScorerContext
from asrlm.rescoring.scorer_table import build_scorer, sort_scorers
from asrlm.rescoring.state import RescoringState
from asrlm.rescoring.weights import Weights, resolve_weights
from asrlm.utils.errors import InputError, add_error_context, raise_error
from asrlm.utils.files import PathLike
from asrlm.utils.type_checks import check_type, iter_checked

if TYPE_CHECKING:
    from asrlm.lm.neural.shortlist import ShortlistMode  # Imports PyTorch.

BackoffSource = BackoffLM | PathLike  # An n-gram, its path, "default" or "none".

_MAX_BATCH_ARCS = 40_000  # The arcs in a batch, unless a scorer sets a lower limit.


class RescorerArguments(TypedDict, total=False):
    """The keyword-only arguments of `Rescorer`."""

    old_lm: BackoffSource | None
    old_lm_weight: float
    weight: float | Sequence[float] | None
    ngram_weight: float | None
    word_bonus: float | None
    weights: Weights | PathLike | None
    mode: "ShortlistMode | None"
    merge_words: int | None
    beam: float | None
    prune: float | None
    keep: int
    best_only: bool
    keep_ngram: bool


class Rescorer:
    """Adds a score to lattices for each neural LM, and weights those scores against `ngram`.

    Args:
        lm: A neural LM, its path or Hugging Face name, a function from a list of texts to their
            natural-log scores, a list of those, or None. Below, a function counts as a neural LM.
        backoff: The n-gram that scores the words outside a neural LM's shortlist (its output
            vocabulary). It also computes the `ngram` scores of a lattice that has none, or has
            another model's. With no neural LM, that is all that is done. With one, None selects
            the n-gram that it is paired with, or else `old_lm`.
        old_lm: The n-gram inside another recogniser's `graph` scores. It is subtracted from them,
            and the new models take its weight.
        old_lm_weight: The weight that `old_lm` has inside `graph`.
        weight: One weight for all neural LMs or one for each. With no neural LM, the n-gram's.
        ngram_weight: The n-gram's weight after rescoring; 0 replaces it by the neural LMs.
        word_bonus: The score added for each word. None keeps the lattice's.
        weights: The result of `tune`, or its file, instead of the three arguments above.
        mode: How shortlist and backoff probabilities combine. None keeps each neural LM's mode.
        merge_words: Histories that share this many last words merge. None: never.
        beam: Histories this far below a node's best merge into it. None: never.
        prune: A causal LM or a function scores only the paths within this beam of the best path.
            None selects a beam from a causal LM's weight.
        keep: If `prune` is None, a causal LM also scores this many best word sequences. A function
            scores this many, or 50 if that is more.
        best_only: Whether a causal LM may skip the arcs that cannot change the best path.
        keep_ngram: Whether to keep a lattice's `ngram` scores although they are not `backoff`'s.

    Weights that are None get the defaults that default_weights.py describes. `beam` and `prune`
    apply to natural-log path scores divided by the lattice's temperature.
    """

    def __init__(
        self,
        lm: RescoringLMSources = "default",
        backoff: BackoffSource | None = None,
        *,
        old_lm: BackoffSource | None = None,
        old_lm_weight: float = 1.0,
        weight: float | Sequence[float] | None = None,
        ngram_weight: float | None = None,
        word_bonus: float | None = None,
        weights: Weights | PathLike | None = None,
        mode: "ShortlistMode | None" = None,
        merge_words: int | None = ExpansionOptions.merge_words,
        beam: float | None = ExpansionOptions.beam,
        prune: float | None = None,
        keep: int = DEFAULT_KEEP,
        best_only: bool = False,
        keep_ngram: bool = False,
    ) -> None:
        check_non_negative(merge_words=merge_words, beam=beam, prune=prune)
        self._tuned_weights = resolve_weights(weights)
        self._word_bonus = word_bonus
        if self._tuned_weights and (weight, ngram_weight, word_bonus) != (None, None, None):
            raise InputError(
                "`weights` cannot be combined with an explicit LM weight or `word_bonus`"
            )
        neural_lms = resolve_neural_lms(lm)
        self.has_neural_lm = bool(neural_lms)
        lm_weights = _broadcast_weight(weight, len(neural_lms) or 1)
        check_weights(*lm_weights, ngram_weight, word_bonus, old_lm_weight)
        if not neural_lms and ngram_weight is None:
            ngram_weight = lm_weights[0]

        self.backoff = resolve_ngram(backoff)
        self.old_lm = resolve_ngram(old_lm)
        if backoff is None and (neural_lms or self._tuned_weights):
            self.backoff = find_attached_backoff(neural_lms) or self.old_lm
        if not (neural_lms or self.backoff or self._tuned_weights):
            raise InputError("rescoring needs a neural LM or an n-gram")
        # The n-gram that computes the `ngram` and `spelling` scores.
        self.vocabulary_lm = self.backoff or find_unigram_backoff(neural_lms, mode)

        context = ScorerContext(
            backoff=self.backoff,
            vocabulary_lm=self.vocabulary_lm,
            old_lm=self.old_lm,
            shortlist_mode=mode,
            expansion=ExpansionOptions(merge_words, beam),
            prune_beam=prune,
            min_path_count=keep,
            is_best_only=best_only,
        )
        neural_scorers = [build_scorer(neural_lm, context) for neural_lm in neural_lms]
        _assign_unique_names(neural_scorers)
        ngram = self.backoff or self.old_lm  # Without a new n-gram, its scorer only subtracts.
        ngram_scorers = [build_scorer(ngram, context)] if ngram else []
        self._scorers = sort_scorers([*neural_scorers, *ngram_scorers])

        score_names = [scorer.name for scorer in neural_scorers]
        function_scores = tuple(
            scorer.name for scorer in neural_scorers if isinstance(scorer, FunctionScorer)
        )
        names = ["ngram", *score_names]
        models = zip(names, [self.vocabulary_lm, *neural_lms], strict=True)
        self._english_scores = [name for name, lm in models if getattr(lm, "is_english", False)]
        self._policy = DefaultWeightPolicy(
            neural_weights=dict(zip(score_names, lm_weights, strict=False)),
            closed_vocabulary_scores=tuple(
                scorer.name for scorer in neural_scorers if not scorer.is_open_vocabulary
            ),
            ngram_weight=ngram_weight,
            old_lm_weight=old_lm_weight if self.old_lm else None,
            has_context=get_general_lm(self.backoff) is not None,
            keeps_ngram=keep_ngram,
            function_scores=function_scores,
            has_only_general_lms=all(
                lm is None or is_bundled_lm(lm) or is_causal_lm(lm)
                for name, lm in zip(names, [self.backoff, *neural_lms], strict=True)
                if name not in function_scores
            ),
        )

    @property
    def is_batch_invariant(self) -> bool:
        """Whether each lattice's result is the same, bit for bit, in any batch.

        Floating-point networks round differently for different batch sizes.
        """
        return all(
            isinstance(scorer, NgramScorer)
            or (isinstance(scorer, IncrementalScorer) and scorer.uses_int8)
            for scorer in self._scorers
        )

    def __call__(self, lattice: Lattice) -> Lattice:
        """Return the rescored lattice."""
        check_type(
            lattice, Lattice, "lattice", "use asrlm.load_lattice, or rescore_all for several"
        )
        return next(self.rescore_all([lattice]))

    def rescore_all(
        self, lattices: Iterable[Lattice], on_error: Callable[[InputError], object] | None = None
    ) -> Iterator[Lattice]:
        """Yield the rescored lattices in order, in batches, several times faster than a loop.

        With `on_error`, a lattice that is too large to expand, or that a function returns invalid
        scores for, is reported to it and is yielded unchanged.
        """
        from more_itertools import constrained_batches  # Not needed at start-up.

        scorer_limits = [scorer.max_batch_arcs for scorer in self._scorers if scorer.max_batch_arcs]
        max_batch_arcs = min([_MAX_BATCH_ARCS, *scorer_limits])
        lattices = iter_checked(lattices, Lattice, "lattices")
        for batch in constrained_batches(lattices, max_batch_arcs, strict=False):
            yield from self._rescore_batch(batch, on_error)

    def _rescore_batch(
        self, batch: Sequence[Lattice], on_error: Callable[[InputError], object] | None
    ) -> list[Lattice]:
        """Return the rescored batch. If that fails, its lattices are rescored one at a time."""
        fingerprint = self.backoff.fingerprint if self.backoff else None
        states = [
            RescoringState(
                lattice,
                self._policy,
                self._tuned_weights,
                self._word_bonus,
                fingerprint,
                self.vocabulary_lm,
            )
            for lattice in batch
        ]
        try:
            with add_error_context(batch[0].id or "lattice"):
                return self._run_scorers(states)
        except InputError as error:
            if len(batch) == 1:
                (on_error or raise_error)(error)
                return list(batch)
        return [self._rescore_batch([lattice], on_error)[0] for lattice in batch]

    def _run_scorers(self, states: Sequence[RescoringState]) -> list[Lattice]:
        if self._english_scores:
            for state in states:
                state.skip_if_foreign(self._english_scores)
        for scorer in self._scorers:
            pending_states = [state for state in states if state.needs_score(scorer.name)]
            if not pending_states:
                continue
            requests = [state.build_request(scorer) for state in pending_states]
            for state, scored in zip(pending_states, scorer.score_lattices(requests), strict=True):
                state.record_scores(scorer, scored)
        return [state.build_result() for state in states]


def _assign_unique_names(scorers: Sequence[LatticeScorer]) -> None:
    """Append a number to each score name that is already in use: `lstm`, `lstm-2`, `lstm-3`."""
    used_names = set(NON_NEURAL_SCORES)
    for scorer in scorers:
        base_name = scorer.name
        suffix = 2
        while scorer.name in used_names:
            scorer.name = f"{base_name}-{suffix}"
            suffix += 1
        used_names.add(scorer.name)


def _broadcast_weight(weight: float | Sequence[float] | None, lm_count: int) -> list[float | None]:
    """Return one weight for each LM."""
    if not isinstance(weight, Iterable):
        return [weight] * lm_count
    weights: list[float | None] = list(iter_checked(weight, (Real, NoneType), "weight"))
    if len(weights) != lm_count:
        raise InputError(f"there are {len(weights)} weights for {lm_count} neural LMs")
    return weights


def rescore(
    lattice: Lattice,
    lm: "RescoringLMSources | BackoffLM" = "default",
    backoff: BackoffSource | None = None,
    **settings: Unpack[RescorerArguments],
) -> Lattice:
    """Return the lattice rescored with lm, which may also be an n-gram. See `Rescorer`."""
    if isinstance(lm, BackoffLM):
        return Rescorer(None, lm, **settings)(lattice)
    return Rescorer(lm, backoff, **settings)(lattice)
