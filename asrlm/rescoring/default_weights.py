"""The score weights that rescoring uses when none have been tuned.

A path's score is the sum of w[name] * score[name] over the lattice's named scores. Rescoring adds
scores, so it must choose their weights and adjust the existing ones. Every default derives from the
first pass's LM weight. The same rule suits every acoustic model tried, so that weight is the only
setting that a model needs. An explicit weight overrides its formula.

`graph` is another recogniser's combined LM, lexicon and transition score, as in Kaldi. A lattice's
temperature divides its path scores for posteriors and beams.

A *foreign* score is another recogniser's of any other name, or a user's function's. It keeps its
weight, and the formulas ignore it. Files do not say which scores are foreign, so the order of the
columns does: those of neural LMs follow those of the n-gram, and foreign ones precede them.

1. The first-pass LM weight F is the first of these that is not 0, or else 0:

       old_lm_weight * w[graph]                   if the LM inside `graph` is subtracted
       w[ngram] + 0.75 * sum(existing w[neural])  if there is an `ngram`. It inverts step 3, so that
                                                  rescoring a second time gives the same weights
       temperature                                if the lattice is imported and has no LM score

   F = 0 means that the new LMs replace nothing. The base weight B is F, or else the acoustic
   model's preset `lm_weight` times the temperature. Subtraction sets
   w[old_lm] = -old_lm_weight * w[graph].

   A recogniser that writes case and punctuation, such as Whisper, knows spoken language better than
   the bundled LMs or a causal LM do. If only those rescore its N-best list, 0.01 replaces the
   preset's weight, so that they decide only near ties.

2. Each of N neural LMs gets

       w[neural] = scale * B * min(2 / N, 1)

   where scale is 1 unless `estimate_weight_scale` has lowered it in favour of a user's n-gram.
   A user's function gets F, or the preset's weight times the temperature if that is more. It need
   not be an LM, so it changes no other weight.

3. The neural LMs displace most of the n-gram, whose information they share:

       w[ngram] = max(F - 0.75 * sum(w[neural]), floor)

   The floor is 0 for one neural LM. It is -0.5 * F for several, because each of them repeats what
   the n-gram models. If F is 0, a default neural weight or the largest w[neural] replaces it here.
   An n-gram that rescores alone gets B, or keeps its weight if the lattice has a weighted neural
   score.

4. `spelling`, the log-probability of an unknown word's letters, completes the n-gram and every
   closed-vocabulary neural LM, so its weight follows theirs:

       w[spelling] = max(previous w[spelling] + the change in those LMs' weights, 0)

5. `bias`, the hotword score, and the subtracted `internal_lm` both offset LM penalties, so they
   follow L = w[ngram] + sum(w[neural]):

       w[bias] = previous w[bias] * max(L / previous L, 1)
       w[internal_lm] = previous w[internal_lm] * L / previous L

6. `context` adapts the neural LMs as the n-gram is already adapted, and then all of them further,
   because the acoustic model's internal LM knows nothing of the context either:

       w[context] = sum(w[neural]) + 0.5 * temperature

   If the lattice keeps another n-gram's scores, which are not adapted, w[ngram] is added.
   The score itself is scaled by `estimate_context_relevance`, so that lattices share one weight.

For example, one LSTM on a lattice with w[ngram] = w[spelling] = 0.4 gives w[lstm] = 0.4,
w[ngram] = 0.1 and w[spelling] = 0.5.
"""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

import numpy as np

from asrlm.data.presets import get_preset
from asrlm.lattice.lattice import WEIGHT_CORRECTION_SCORE, Lattice

OLD_LM_SCORE = "old_lm"  # The score of the LM inside `graph`. Its weight is negative.
CONTEXT_SCORE = "context"  # The log ratio of a context-adapted n-gram to the general one.
# A score with any other name is a neural LM's.
NON_NEURAL_SCORES = (
    "acoustic",
    "pronunciation",
    "bias",
    "spelling",
    "internal_lm",
    "ngram",
    "graph",
    OLD_LM_SCORE,
    CONTEXT_SCORE,
    WEIGHT_CORRECTION_SCORE,
)

_WRITTEN_TEXT = re.compile(r"\b[A-Z][a-z]|[a-z]{2}[.,?!]$")  # Step 1: case or punctuation.
_WRITTEN_LIST_LM_WEIGHT = 0.01  # Step 1.
_MAX_FULL_WEIGHT_LMS = 2  # Step 2: more neural LMs than this divide the same total weight.
_NGRAM_DISPLACEMENT = 0.75  # Step 3: the n-gram weight removed per unit of neural weight.
_MIN_NGRAM_WEIGHT_RATIO = -0.5  # Step 3: the floor with several neural LMs, relative to F.
_EXTRA_CONTEXT_WEIGHT = 0.5  # Step 6.
_RELEVANCE_RANGE = (0.3, 1.3)  # In nats per token: from an unrelated context to a relevant one.
_FULL_SCALE_MARGIN = 4.0  # In nats. A neural LM this far ahead of the n-gram has the scale 1.


def list_neural_scores(weights: Mapping[str, float]) -> list[str]:
    """Return the names in weights that are neural LMs' scores."""
    return [name for name in weights if name not in NON_NEURAL_SCORES]


@dataclass(frozen=True)
class DefaultWeightPolicy:
    """The user's explicit weights, and the module docstring's formulas for the others."""

    # By score name, for each neural LM that rescoring adds. None selects the default.
    neural_weights: Mapping[str, float | None]
    closed_vocabulary_scores: tuple[str, ...]  # The neural LMs that rely on `spelling` for OOVs.
    ngram_weight: float | None  # None selects the default.
    old_lm_weight: float | None  # The old LM's weight inside `graph`. None: nothing is subtracted.
    has_context: bool = False  # Whether the n-gram is adapted to a context.
    keeps_ngram: bool = False  # Whether a lattice's `ngram` scores stay, whatever their model.
    function_scores: tuple[str, ...] = ()  # The names in `neural_weights` that are not neural LMs.
    has_only_general_lms: bool = False  # Each is bundled or causal. Functions do not count.

    @property
    def neural_lm_weights(self) -> dict[str, float | None]:
        """`neural_weights` without the functions."""
        items = self.neural_weights.items()
        return {name: weight for name, weight in items if name not in self.function_scores}

    def compute_weights(
        self, lattice: Lattice, has_new_ngram: bool, weight_scales: Mapping[str, float]
    ) -> dict[str, float]:
        """Return the weight of every score that the lattice will have after rescoring.

        `has_new_ngram` says whether `ngram` and `spelling` are being computed. `weight_scales` has
        the results of `estimate_weight_scale` so far, by score name.
        """
        neural_lm_weights = self.neural_lm_weights
        foreign_weights = _select_foreign_weights(lattice, neural_lm_weights)
        previous_weights = {
            name: weight for name, weight in lattice.weights.items() if name not in foreign_weights
        }
        weights = dict(previous_weights)
        if WEIGHT_CORRECTION_SCORE in weights:  # It belongs to the weights that are being replaced.
            weights[WEIGHT_CORRECTION_SCORE] = 0.0
        if self.old_lm_weight is not None and previous_weights.get("graph"):
            weights[OLD_LM_SCORE] = -self.old_lm_weight * previous_weights["graph"]
        first_pass_weight = _infer_first_pass_weight(lattice, weights)
        preset_weight = get_preset(lattice.model).lm_weight * lattice.temperature
        base_weight = first_pass_weight or preset_weight
        if self.has_only_general_lms and _is_written_list(lattice):
            base_weight = first_pass_weight or _WRITTEN_LIST_LM_WEIGHT * lattice.temperature

        lm_count = max(len(neural_lm_weights), 1)
        default_neural_weight = base_weight * min(_MAX_FULL_WEIGHT_LMS / lm_count, 1)
        neural_weights = {
            name: default_neural_weight * weight_scales.get(name, 1.0) if weight is None else weight
            for name, weight in neural_lm_weights.items()
        }
        function_weights = {
            name: max(first_pass_weight, preset_weight) if weight is None else weight
            for name, weight in self.neural_weights.items()
            if name in self.function_scores
        }

        if has_new_ngram or "ngram" in weights:
            undisplaced_weight = first_pass_weight
            if not first_pass_weight and weight_scales:
                # The weight that a scaled-down neural LM loses must still go to the n-gram.
                undisplaced_weight = default_neural_weight
            weights["ngram"] = self._compute_ngram_weight(
                weights | neural_weights, undisplaced_weight, base_weight
            )
        if has_new_ngram or "spelling" in weights:
            weights["spelling"] = self._compute_spelling_weight(
                weights | neural_weights, previous_weights
            )
        weights |= neural_weights
        if self.has_context:
            total_neural_weight = sum(weights[name] for name in list_neural_scores(weights))
            extra_weight = _EXTRA_CONTEXT_WEIGHT * lattice.temperature
            if not has_new_ngram:
                extra_weight += weights.get("ngram", 0.0)
            weights[CONTEXT_SCORE] = total_neural_weight + extra_weight
        if "internal_lm" in weights:
            weights["internal_lm"] *= _compute_lm_weight_ratio(weights, previous_weights)
        return {
            **lattice.weights,
            **scale_bias_weight(weights, previous_weights),
            **function_weights,
        }

    def _compute_ngram_weight(
        self, weights: Mapping[str, float], undisplaced_weight: float, base_weight: float
    ) -> float:
        """Return step 3's w[ngram]. `undisplaced_weight` is its value without any neural LM."""
        if self.ngram_weight is not None:
            return self.ngram_weight
        neural_weights = [weights[name] for name in list_neural_scores(weights)]
        if not self.neural_lm_weights:
            # Neural scores from an earlier rescoring have displaced the n-gram already.
            is_unchanged = any(neural_weights) or (self.function_scores and "ngram" in weights)
            return weights.get("ngram", 0.0) if is_unchanged else base_weight
        undisplaced_weight = undisplaced_weight or max(neural_weights)
        active_lm_count = sum(weight != 0 for weight in neural_weights)
        min_weight = _MIN_NGRAM_WEIGHT_RATIO * undisplaced_weight if active_lm_count > 1 else 0.0
        return max(undisplaced_weight - _NGRAM_DISPLACEMENT * sum(neural_weights), min_weight)

    def _compute_spelling_weight(
        self, weights: Mapping[str, float], previous_weights: Mapping[str, float]
    ) -> float:
        """Return step 4's w[spelling]. A lattice without one starts from its n-gram weight."""
        change = sum(
            weights.get(name, 0.0) - previous_weights.get(name, 0.0)
            for name in ["ngram", *self.closed_vocabulary_scores]
        )
        previous_weight = previous_weights.get("spelling", previous_weights.get("ngram", 0.0))
        return max(previous_weight + change, 0.0)


def _is_written_list(lattice: Lattice) -> bool:
    """Return whether the lattice is another recogniser's N-best list with case or punctuation."""
    if lattice.model or lattice.imported or not lattice.is_nbest_list:
        return False
    return any(map(_WRITTEN_TEXT.search, lattice.words))


def _select_foreign_weights(lattice: Lattice, new_scores: Container[str]) -> dict[str, float]:
    """Return the weights of the foreign scores, except any that a neural LM is about to replace."""
    leading_weights = dict(list(lattice.weights.items())[: _find_ngram_boundary(lattice)])
    names = list_neural_scores(leading_weights)
    return {name: lattice.weights[name] for name in names if name not in new_scores}


def _find_ngram_boundary(lattice: Lattice) -> int:
    """Return the index of the last column from asrlm's n-gram, or else the number of columns."""
    names = list(lattice.weights)
    if "spelling" in names:  # Unlike `ngram`, it is not a name that other recognisers use.
        return names.index("spelling")
    return names.index("ngram") if lattice.ngram and "ngram" in names else len(names)


def mark_as_foreign(lattice: Lattice, score_name: str) -> Lattice:
    """Return the lattice with the named column among the foreign ones, before the neural LMs'."""
    names = list(lattice.weights)
    columns = list(range(len(names)))
    column = columns.pop(names.index(score_name))
    columns.insert(min(column, _find_ngram_boundary(lattice)), column)
    weights = {names[column]: lattice.weights[names[column]] for column in columns}
    arcs = lattice.arcs._replace(scores=lattice.arcs.scores.take(columns, axis=1))
    return replace(lattice, arcs=arcs, weights=weights)


def _infer_first_pass_weight(lattice: Lattice, weights: Mapping[str, float]) -> float:
    """Return step 1's F: the weight of the LM that the new LMs replace, or 0 if there is none."""
    if weights.get(OLD_LM_SCORE):
        return -weights[OLD_LM_SCORE]
    total_neural_weight = sum(weights[name] for name in list_neural_scores(weights))
    undisplaced_weight = weights.get("ngram", 0.0) + _NGRAM_DISPLACEMENT * total_neural_weight
    if undisplaced_weight and "ngram" in weights:
        return undisplaced_weight
    return lattice.temperature if lattice.imported and not weights.get("graph") else 0.0


def scale_bias_weight(
    weights: Mapping[str, float], previous_weights: Mapping[str, float]
) -> dict[str, float]:
    """Return weights with step 5's w[bias], if the lattice has hotword scores."""
    if "bias" not in previous_weights:
        return dict(weights)
    lm_weight_ratio = _compute_lm_weight_ratio(weights, previous_weights)
    return {**weights, "bias": previous_weights["bias"] * max(lm_weight_ratio, 1)}


def _compute_lm_weight_ratio(
    weights: Mapping[str, float], previous_weights: Mapping[str, float]
) -> float:
    """Return step 5's L / previous L, or 1 if there was no LM."""
    previous_total = _sum_lm_weights(previous_weights)
    return _sum_lm_weights(weights) / previous_total if previous_total else 1.0


def _sum_lm_weights(weights: Mapping[str, float]) -> float:
    """Return step 5's L, which excludes the LM inside another recogniser's `graph`."""
    return sum(weights.get(name, 0.0) for name in ("ngram", *list_neural_scores(weights)))


def estimate_context_relevance(lattice: Lattice) -> float:
    """Return the factor, from 0 to 1, for the `context` scores of one lattice.

    It follows how much better the adapted n-gram predicts the best path than the general one does.
    In an utterance on another subject, the scores would only add noise.
    """
    mean_score = lattice.get_scores(CONTEXT_SCORE)[lattice.find_best_arcs()].mean()
    return float(np.interp(mean_score, _RELEVANCE_RANGE, (0, 1)))


def estimate_weight_scale(
    lattice: Lattice,
    score_name: str,
    weights: Mapping[str, float],
    new_scores: Container[str],
    *,
    is_open_vocabulary: bool,
) -> float:
    """Return the factor, from 0 to 1, for a neural LM's default weight on one scored lattice.

    An in-domain n-gram can be far better than a neural LM that was trained on other text, which
    would then undo its gains. The two are compared without a reference. With best(lm) as the
    Viterbi score when only that LM is used, at the first-pass weight F,

        margin = (best(neural LM) - best(n-gram)) / F
        scale = clip(margin / 4, 0, 1)

    `lattice` has the column `score_name`, and `weights` are the current final weights.
    `new_scores` are those of all the neural LMs that this rescoring adds.
    """
    foreign_weights = _select_foreign_weights(lattice, new_scores)
    own_weights = {name: weight for name, weight in weights.items() if name not in foreign_weights}
    first_pass_weight = _infer_first_pass_weight(lattice, own_weights)
    if first_pass_weight <= 0 or "ngram" not in lattice.weights:
        return 1.0
    neural_scores = set(list_neural_scores(lattice.weights)) - foreign_weights.keys()
    zero_weights = dict.fromkeys(["ngram", *neural_scores], 0.0)

    def compute_viterbi_score(lm_name: str, spelling_weight: float) -> float:
        lm_weights = zero_weights | {lm_name: first_pass_weight}
        if "spelling" in lattice.weights:
            lm_weights["spelling"] = spelling_weight
        reweighted = lattice.reweighted(**lm_weights)
        return float(reweighted.weighted_scores[reweighted.find_best_arcs()].sum())

    neural_score = compute_viterbi_score(
        score_name, 0.0 if is_open_vocabulary else first_pass_weight
    )
    ngram_score = compute_viterbi_score("ngram", first_pass_weight)
    margin = (neural_score - ngram_score) / first_pass_weight
    return min(max(margin / _FULL_SCALE_MARGIN, 0.0), 1.0)
