"""The state of one lattice as it passes through a rescorer's scorers.

The lattice has two sets of weights. The *final weights* are those of the result: they are tuned,
or come from the formulas in default_weights.py. The *search weights* are those under which one
scorer prunes and expands the lattice, while some scores do not exist yet. Dropping those scores
would leave the LMs underweighted against the acoustic model, so a proxy takes their weight:

    search[proxy] = final[proxy] + sum(final[name] for each neural score that is unavailable)
    search[name] = final[name] for every other available score

A score is available if it has been computed, or if an incremental scorer is computing it now. The
proxy is the last available neural LM with a non-zero weight, or else the n-gram, or else `old_lm`.
A user's function need not be an LM, so it has no proxy.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from asrlm.data.presets import get_preset
from asrlm.lattice.lattice import Lattice
from asrlm.lm.loading import is_bundled_fingerprint
from asrlm.lm.ngram.base import BackoffLM
from asrlm.rescoring.default_weights import (
    CONTEXT_SCORE,
    OLD_LM_SCORE,
    DefaultWeightPolicy,
    estimate_context_relevance,
    estimate_weight_scale,
)
from asrlm.rescoring.scorer import LatticeScorer, ScoringRequest
from asrlm.rescoring.tokenisation import TokenisedLattice, tokenise_lattice
from asrlm.rescoring.weights import Weights
from asrlm.text.verbalisation.language import is_foreign_utterance
from asrlm.utils.errors import add_error_context


class RescoringState:
    """One lattice, its final weights, and the scores that it still needs.

    `tuned_weights` override `policy` and `word_bonus`. A `word_bonus` of None keeps the lattice's.
    `backoff_fingerprint` identifies the rescorer's n-gram, if it has one. `vocabulary_lm` chooses
    among the readings of a written word.
    """

    def __init__(
        self,
        lattice: Lattice,
        policy: DefaultWeightPolicy,
        tuned_weights: Weights | None,
        word_bonus: float | None,
        backoff_fingerprint: str | None,
        vocabulary_lm: BackoffLM | None,
    ) -> None:
        self._input_lattice = lattice
        # Stored as words, because the scores that select them may be replaced.
        self._previous_best = lattice.get_path_words(lattice.find_best_arcs())
        self._policy = policy
        if tuned_weights:
            tuned_weights.warn_of_other_model(lattice.model)
        is_only_reweighted = bool(tuned_weights and lattice.ngram)
        if tuned_weights and not tuned_weights.weights:  # Tuning kept the defaults.
            tuned_weights = None
        self._tuned_weights = tuned_weights
        if tuned_weights:
            word_bonus = tuned_weights.word_bonus
        self._word_bonus = lattice.word_bonus if word_bonus is None else word_bonus

        # The lattice's `ngram` scores are reused unless they are missing or another model's
        # (`lattice.ngram` is a fingerprint), `old_lm` is subtracted, there is a context, or the
        # n-gram is the only LM and the call does more than apply tuned weights.
        is_ngram_stale = "ngram" not in lattice.weights
        is_ngram_stale |= lattice.ngram not in (None, backoff_fingerprint)
        should_subtract_old_lm = policy.old_lm_weight is not None and bool(
            lattice.weights.get("graph")
        )
        is_ngram_requested = not policy.neural_weights and not is_only_reweighted
        self._has_new_ngram = bool(backoff_fingerprint) and (
            is_ngram_stale or should_subtract_old_lm or is_ngram_requested or policy.has_context
        )
        if policy.keeps_ngram and "ngram" in lattice.weights:
            self._has_new_ngram = False
        self._ngram_fingerprint = backoff_fingerprint if self._has_new_ngram else lattice.ngram

        self._pending_ngram_scores = [OLD_LM_SCORE] if should_subtract_old_lm else []
        if self._has_new_ngram:
            self._pending_ngram_scores += ["ngram", "spelling"]
        if policy.has_context:
            self._pending_ngram_scores.append(CONTEXT_SCORE)
        self._pending_neural_scores = list(policy.neural_weights)
        self._weight_scales: dict[str, float] = {}
        self._final_weights = self._compute_final_weights()
        self._tokenised = tokenise_lattice(lattice, vocabulary_lm)

    def skip_if_foreign(self, english_scores: Collection[str]) -> None:
        """Set the scores of English-only LMs to 0 if the best path is in another language.

        The lattice gets the same columns as any other, so it can be joined and tuned with them.
        """
        if get_preset(self._input_lattice.model).is_english_only:
            return
        if not is_foreign_utterance(" ".join(self._previous_best)):
            return
        skipped_scores = [name for name in self._pending_neural_scores if name in english_scores]
        for name in skipped_scores:
            self._pending_neural_scores.remove(name)
        if "ngram" in english_scores:
            skipped_scores = self._pending_ngram_scores + skipped_scores
            self._pending_ngram_scores = []
        zeros = np.zeros(len(self._tokenised.lattice))
        self._tokenised = self._tokenised.with_scores(dict.fromkeys(skipped_scores, zeros))

    def needs_score(self, name: str) -> bool:
        """Return whether the named score has yet to be computed. `ngram` covers every n-gram."""
        if name == "ngram":
            return bool(self._pending_ngram_scores)
        return name in self._pending_neural_scores

    def build_request(self, scorer: LatticeScorer) -> ScoringRequest:
        """Return the lattice under its search weights, with the scores that scorer must add."""
        if scorer.is_incremental:
            new_scores = list(self._pending_ngram_scores)
            if scorer.name in self._pending_neural_scores:
                new_scores.append(scorer.name)
            search_weights = self._compute_search_weights(new_scores)
            # The scorer applies these weights itself, and stale columns must not count as well.
            new_weights = {name: search_weights.pop(name) for name in new_scores}
        else:
            search_weights = self._compute_search_weights([])
            new_weights = {scorer.name: self._final_weights[scorer.name]}
        return ScoringRequest(
            self._tokenised.with_weights(search_weights, self._word_bonus),
            new_weights,
            needs_path_totals=self._should_estimate_scale(scorer.name),
        )

    def record_scores(self, scorer: LatticeScorer, scored: TokenisedLattice) -> None:
        """Store scorer's result, and update the final weights if they depend on its scores."""
        self._tokenised = scored
        if CONTEXT_SCORE in self._pending_ngram_scores:
            relevance = estimate_context_relevance(self._apply_final_weights())
            context_scores = relevance * scored.lattice.get_scores(CONTEXT_SCORE)
            self._tokenised = scored.with_scores({CONTEXT_SCORE: context_scores})
        self._pending_ngram_scores = []  # The first scorer to run is the one that computes them.
        if scorer.name in self._pending_neural_scores:
            self._pending_neural_scores.remove(scorer.name)
        if self._should_estimate_scale(scorer.name):
            self._weight_scales[scorer.name] = estimate_weight_scale(
                self._apply_final_weights(),
                scorer.name,
                self._final_weights,
                self._policy.neural_lm_weights,
                is_open_vocabulary=scorer.is_open_vocabulary,
            )
            self._final_weights = self._compute_final_weights()

    def build_result(self) -> Lattice:
        """Return the rescored lattice under its final weights."""
        return replace(
            self._apply_final_weights(),
            ngram=self._ngram_fingerprint,
            before_rescoring=self._previous_best,
        )

    def _apply_final_weights(self) -> Lattice:
        return self._tokenised.with_weights(self._final_weights, self._word_bonus).lattice

    def _compute_final_weights(self) -> dict[str, float]:
        lattice = self._input_lattice
        weights = self._policy.compute_weights(lattice, self._has_new_ngram, self._weight_scales)
        if self._tuned_weights is None:
            return weights
        with add_error_context(lattice.id or "lattice"):
            previous_weights = dict(lattice.weights)
            if CONTEXT_SCORE in weights:
                previous_weights[CONTEXT_SCORE] = weights[CONTEXT_SCORE]
            return self._tuned_weights.select_weights(list(weights), previous_weights)

    def _compute_search_weights(self, new_scores: list[str]) -> dict[str, float]:
        """Return the search weights of the existing scores and of `new_scores`."""
        final_weights = self._final_weights
        unavailable = [name for name in self._pending_neural_scores if name not in new_scores]
        weights = {
            name: weight for name, weight in final_weights.items() if name not in unavailable
        }
        neural_scores = self._policy.neural_lm_weights
        weighted_neural_scores = [name for name in neural_scores if weights.get(name)]
        ngram_proxy = "ngram" if "ngram" in weights else OLD_LM_SCORE
        proxy = weighted_neural_scores[-1] if weighted_neural_scores else ngram_proxy
        if proxy in weights:
            weights[proxy] += sum(
                final_weights[name] for name in unavailable if name in neural_scores
            )
        return weights

    def _should_estimate_scale(self, name: str) -> bool:
        """Return whether the score has a default neural weight, and competes with a user's n-gram.

        A user's n-gram may be in-domain, whereas the formulas were chosen with the bundled one.
        """
        policy = self._policy
        has_default_weight = policy.neural_lm_weights.get(name, 0.0) is None
        if self._tuned_weights or not has_default_weight or policy.ngram_weight == 0:
            return False
        if policy.has_context:  # It adapts the neural LMs too.
            return False
        fingerprint = self._ngram_fingerprint
        return bool(fingerprint and not is_bundled_fingerprint(fingerprint))
