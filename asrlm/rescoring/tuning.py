"""Tuning of score weights to minimise word errors, from the scores that lattices already have.

This is minimum-risk (expected WER) training on N-best lists. Each lattice's best paths become rows
of scores, each with its number of word errors. The expected number of errors under a softmax of the
path totals is smooth in the weights, so L-BFGS minimises it, with an L2 penalty on the distance
from the lattices' initial weights. As in minimum error rate training, the lists are then
regenerated under the new weights and merged with the previous ones.

A *weight vector* has one entry for each tuned score and then the word bonus. Only the ratios of the
weights affect the best path, so its first entry, usually `acoustic`, stays fixed. The hotword
score, `bias`, is not tuned.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrlm.evaluation.alternatives import select_alternatives
from asrlm.evaluation.normalisation import TextNormaliser
from asrlm.evaluation.references import check_hypothesis_ids
from asrlm.lattice.lattice import WEIGHT_CORRECTION_SCORE, Lattice
from asrlm.lattice.nbest import find_nbest_paths
from asrlm.lattice.paths import find_best_path
from asrlm.rescoring.weights import Weights
from asrlm.utils.arrays import Array, concatenate_ranges
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.type_checks import to_list

log = logging.getLogger(__name__)

FOLD_COUNT = 5  # For cross-validation.
WORD_BONUS_SWEEP = "word bonus"  # The word bonus's key in `Tuning.sweeps`.

_UNTUNED_SCORES = {"bias", WEIGHT_CORRECTION_SCORE}
_NBEST_SIZES = (50, 10)  # The paths generated for each utterance, in each round of optimisation.
_SOFTMAX_SCALE = 1.5  # The inverse temperature. A flatter softmax inflates the weights.
# The penalty, in word errors, is this times (change in a weight / the lattices' temperature) ** 2.
_L2_PENALTY = 12.0
_WORD_BONUS_L2_PENALTY = 0.5
_WEIGHT_DECIMALS = 4

_SWEEP_OFFSETS = np.arange(-12, 13) / 12  # In radii. The tuned weight is the middle point.
_MIN_SWEEP_RADIUS = 0.3  # The radii are in units of the lattices' temperature.
_WORD_BONUS_SWEEP_RADIUS = 3.0


class Sweep(NamedTuple):
    """The WER as one weight varies and the others keep their tuned values."""

    weights: Array  # [points]: the tuned value is in the middle.
    wers: Array  # [points]: fractions.


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. Word error rates are fractions."""

    weights: Weights
    before: float  # The WER under each lattice's initial weights.
    tuned: float  # The WER under `weights`. It is optimistic: they were fitted on these utterances.
    cross_validated: float  # The WER of each fold under weights fitted on the other folds.
    words: int  # The number of reference words.
    sweeps: Mapping[str, Sweep] = field(default_factory=dict)  # By score name, and "word bonus".
    # The utterances in which a number in digits counts as an error against its spelled form.
    number_mismatch_count: int = 0
    # Whether `weights` are the initial ones, because the fitted ones were no better.
    keeps_defaults: bool = False
    # Whether `weights` undo the rescoring, because neither the initial nor the fitted ones gain.
    keeps_first_pass: bool = False

    def warn_if_fit_is_rejected(self) -> None:
        """Log a notice if tuning found no better weights."""
        if self.keeps_defaults or self.keeps_first_pass:
            log.warning(
                "Keeping the %s weights: the fitted ones do not lower their WER of %.2f%% "
                "on these %s words",
                "default" if self.keeps_defaults else "first pass's",
                100 * self.tuned,
                f"{self.words:,}",
            )


class _NbestTable(NamedTuple):
    """The candidate paths of many utterances, concatenated."""

    features: Array  # [paths, scores + 1]: the unweighted scores, and then the number of words.
    error_counts: Array  # [paths]
    path_counts: Array  # [utterances]

    def select_utterances(self, indices: Array) -> "_NbestTable":
        """Return the table of the utterances at these indices."""
        first_rows = np.cumsum(self.path_counts) - self.path_counts
        rows = concatenate_ranges(first_rows[indices], self.path_counts[indices])
        return _NbestTable(self.features[rows], self.error_counts[rows], self.path_counts[indices])


class _TuningUtterance:
    """One lattice with its reference, and the candidate paths generated from it so far."""

    def __init__(
        self,
        lattice: Lattice,
        reference: str,
        score_names: Sequence[str],
        normaliser: TextNormaliser,
    ) -> None:
        if lattice.weights.keys() - _UNTUNED_SCORES != set(score_names):
            raise InputError(
                f"the lattice has the scores {', '.join(lattice.weights)}, "
                f"but the first lattice has {', '.join(score_names)}"
            )
        self._lattice = lattice
        self._normaliser = normaliser
        best_text = lattice.best().text
        self.initial_hypothesis = normaliser.apply(best_text)
        self.reference = normaliser.apply(
            select_alternatives(reference, best_text, normaliser.normalise)
        )
        self.reference_words = self._split_words(self.reference)
        self._error_counts: dict[bytes, int] = {}  # By the bytes of a path's arc indices.
        self._arcs = lattice.arcs
        self._arc_variants = lattice.arc_variants
        self._candidates: dict[tuple[float, ...], None] = {}  # An ordered set.

        score_columns = [lattice.get_scores(name) for name in score_names]
        self._arc_features = np.column_stack([*score_columns, lattice.word_counts])
        if "bias" in lattice.weights:  # It is not tuned, so it joins the score with a fixed weight.
            relative_weight = lattice.weights["bias"] / lattice.weights[score_names[0]]
            self._arc_features[:, 0] += relative_weight * lattice.get_scores("bias")

    def extend_candidates(self, weight_vector: Array, path_count: int) -> Array:
        """Add the best paths under weight_vector, and return all the distinct candidates.

        The result is [paths, scores + 2]: each path's features, and then its error count.
        """
        rows = np.column_stack(self._find_nbest(weight_vector, path_count))
        self._candidates.update(dict.fromkeys(map(tuple, rows.tolist())))
        return np.array(list(self._candidates))

    def count_errors(self, weight_vector: Array) -> int:
        """Return the word errors of the best path under weight_vector."""
        _, error_counts = self._find_nbest(weight_vector, 1)
        return int(error_counts[0])

    def matches_first_pass(self, weight_vector: Array) -> bool:
        """Return whether weight_vector makes as many errors as the best path before rescoring."""
        words = self._lattice.before_rescoring
        if words is None:
            return False
        text = self._lattice.display_forms.format_text(words)
        return self.count_errors(weight_vector) == self._count_text_errors(text)

    def count_sweep_errors(self, weight_vectors: Array) -> Array:
        """Return the word errors of the best path under each row of weight_vectors."""
        arcs = self._arcs
        best_paths = (
            find_best_path(arcs.source, arcs.target, arc_scores)
            for arc_scores in weight_vectors @ self._arc_features.T
        )
        return np.array(list(map(self._count_path_errors, best_paths)))

    def _find_nbest(self, weight_vector: Array, path_count: int) -> tuple[Array, Array]:
        """Return the features and the error counts of up to path_count best paths."""
        arcs = self._arcs
        path_arcs, path_starts = find_nbest_paths(
            arcs.source,
            arcs.target,
            self._arc_variants,
            self._arc_features @ weight_vector,
            path_count,
        )
        features = np.add.reduceat(self._arc_features[path_arcs], path_starts)
        bounds = pairwise([*path_starts.tolist(), len(path_arcs)])
        error_counts = [self._count_path_errors(path_arcs[start:end]) for start, end in bounds]
        return features, np.array(error_counts)

    def _count_path_errors(self, path: Array) -> int:
        key = path.tobytes()
        if key not in self._error_counts:
            self._error_counts[key] = self._count_text_errors(self._lattice.format_path(path))
        return self._error_counts[key]

    def _count_text_errors(self, text: str) -> int:
        """Return the word errors of the text as a whole, which is how `wer` counts them."""
        words = self._split_words(self._normaliser.apply(text))
        return Levenshtein.distance(self.reference_words, words, score_hint=0)

    def _split_words(self, normalised_text: str) -> list[str]:
        """Return the units of the error count: characters, in a script without word separators."""
        words = normalised_text.split()
        return words if self._lattice.display_forms.separator else list("".join(words))


def tune(
    lattices: Iterable[Lattice],
    references: Mapping[str, str] | Sequence[str] | None = None,
    *,
    normalise: str = "default",
    sweeps: bool = False,
    quiet: bool = False,
) -> Tuning:
    """Return the score weights and word bonus that minimise the lattices' word errors.

    `references` are by lattice id or in order, and default to each lattice's `reference`. Errors
    are counted as by `wer` with the same `normalise`. With `sweeps`, the WER is also measured
    around each tuned weight, for `plot_tuning`.

    The baseline is the initial weights or, if rescoring has raised the WER, those that undo it. It
    is returned unless the fitted weights have a lower WER, and a cross-validated WER that is no
    higher. That is logged, unless `quiet`.
    """
    lattices = to_list(lattices, Lattice, "lattices")
    if len(lattices) < 2:
        raise InputError(
            f"tuning needs at least two utterances, and ideally hundreds, got {len(lattices)}"
        )
    score_names = _list_tuned_scores(lattices[0])
    normaliser = TextNormaliser(normalise)
    utterances = []
    for lattice, reference in zip(lattices, _match_references(lattices, references), strict=True):
        with add_error_context(lattice.id or "lattice"):
            utterances.append(_TuningUtterance(lattice, reference, score_names, normaliser))
    word_count = sum(len(utterance.reference_words) for utterance in utterances)
    if word_count == 0:
        raise InputError("the references have no words, so the WER is undefined")

    lattice_vectors = np.array([_get_weight_vector(lattice, score_names) for lattice in lattices])
    initial_vector = np.median(lattice_vectors, axis=0)
    temperature = float(np.median([lattice.temperature for lattice in lattices]))
    tuned_vector = initial_vector
    for path_count in _NBEST_SIZES:
        table = _extend_nbest_table(utterances, tuned_vector, path_count)
        tuned_vector = _minimise_expected_errors(table, initial_vector, temperature)

    indices = np.arange(len(utterances))
    held_out_vectors = np.empty_like(lattice_vectors)
    for fold in np.array_split(indices, min(FOLD_COUNT, len(indices))):
        other_folds = table.select_utterances(np.delete(indices, fold))
        held_out_vectors[fold] = _minimise_expected_errors(other_folds, initial_vector, temperature)

    def compute_wer(weight_vectors: Array) -> float:
        """Return the WER with one vector for all utterances, or with a row for each."""
        pairs = zip(utterances, np.broadcast_to(weight_vectors, lattice_vectors.shape), strict=True)
        return sum(utterance.count_errors(vector) for utterance, vector in pairs) / word_count

    initial_wer = compute_wer(lattice_vectors)
    baseline_vector, baseline_wer = initial_vector, initial_wer
    first_pass_vector = _find_first_pass_vector(utterances, initial_vector)
    if first_pass_vector is not None and (wer := compute_wer(first_pass_vector)) < initial_wer:
        baseline_vector, baseline_wer = first_pass_vector, wer

    tuned_wer = compute_wer(tuned_vector)
    cross_validated_wer = compute_wer(held_out_vectors)
    is_rejected = tuned_wer >= baseline_wer or cross_validated_wer > baseline_wer
    if is_rejected:
        tuned_vector, tuned_wer = baseline_vector, baseline_wer
    keeps_defaults = tuned_vector is initial_vector
    *score_weights, word_bonus = tuned_vector.tolist()
    weights = dict(zip(score_names, score_weights, strict=True))
    if keeps_defaults and not np.allclose(lattice_vectors, initial_vector):
        weights = {}  # The defaults differ between utterances, so no one set reproduces them.

    sweeps_by_name = {}
    if sweeps:
        sweeps_by_name = _sweep_weights(
            utterances, word_count, score_names, tuned_vector, temperature
        )
    tuning = Tuning(
        weights=Weights(weights, word_bonus, model=_get_common_model(lattices)),
        before=initial_wer,
        tuned=tuned_wer,
        cross_validated=cross_validated_wer,
        words=word_count,
        sweeps=sweeps_by_name,
        number_mismatch_count=normaliser.count_number_mismatches(
            [utterance.reference for utterance in utterances],
            [utterance.initial_hypothesis for utterance in utterances],
        ),
        keeps_defaults=keeps_defaults,
        keeps_first_pass=tuned_vector is first_pass_vector,
    )
    if not quiet:
        tuning.warn_if_fit_is_rejected()
    return tuning


def _get_common_model(lattices: Sequence[Lattice]) -> str | None:
    """Return the acoustic model of all the lattices, or None if it is unknown or they differ."""
    models = {lattice.model for lattice in lattices}
    return models.pop() if len(models) == 1 else None


def _list_tuned_scores(lattice: Lattice) -> list[str]:
    """Return the score names in weight-vector order: the one whose weight is fixed comes first."""
    names = [name for name in lattice.weights if name not in _UNTUNED_SCORES]
    positive_names = [name for name in names if lattice.weights[name] > 0]
    if not positive_names:
        raise InputError(f"{lattice.id or 'lattice'}: no score has a weight above 0")
    fixed_name = "acoustic" if "acoustic" in positive_names else positive_names[0]
    names.remove(fixed_name)
    return [fixed_name, *names]


def _get_weight_vector(lattice: Lattice, score_names: Sequence[str]) -> list[float]:
    return [lattice.weights[name] for name in score_names] + [lattice.word_bonus]


def _match_references(
    lattices: Sequence[Lattice], references: Mapping[str, str] | Sequence[str] | None
) -> Sequence[str]:
    """Return each lattice's reference, in order, or raise InputError if one is missing."""
    lattice_ids = [lattice.id for lattice in lattices]
    if references is None:
        check_hypothesis_ids(
            {lattice.id for lattice in lattices if lattice.reference is not None}, lattice_ids
        )
        return [lattice.reference or "" for lattice in lattices]
    if isinstance(references, Mapping):
        check_hypothesis_ids(references, lattice_ids)
        return [references[lattice_id] for lattice_id in lattice_ids]
    references = to_list(references, str, "references")
    if len(references) != len(lattices):
        raise InputError(f"there are {len(references)} references but {len(lattices)} lattices")
    return references


def _find_first_pass_vector(
    utterances: Sequence[_TuningUtterance], initial_vector: Array
) -> Array | None:
    """Return a weight vector that undoes the last rescoring, or None if none is found.

    Rescoring appends its scores, so their weights are set to 0 from the last one back. That does
    not restore a first pass whose own weights were changed, such as that of asrlm's n-gram.
    """
    weight_vector = initial_vector.copy()
    for column in reversed(range(1, len(weight_vector) - 1)):
        weight_vector[column] = 0.0
        if all(utterance.matches_first_pass(weight_vector) for utterance in utterances):
            return weight_vector
    return None


def _extend_nbest_table(
    utterances: Sequence[_TuningUtterance], weight_vector: Array, path_count: int
) -> _NbestTable:
    """Add each utterance's best paths under weight_vector, and return all candidates so far."""
    candidates = [
        utterance.extend_candidates(weight_vector, path_count) for utterance in utterances
    ]
    rows = np.concatenate(candidates)
    return _NbestTable(
        features=rows[:, :-1],
        error_counts=rows[:, -1],
        path_counts=np.array([len(utterance_rows) for utterance_rows in candidates]),
    )


def _minimise_expected_errors(
    table: _NbestTable, initial_vector: Array, temperature: float
) -> Array:
    """Return the weight vector that minimises the expected errors plus the L2 penalty.

    The variable is delta = (weight vector - initial_vector) / temperature, without the first entry:

        P(path) = softmax over the utterance of _SOFTMAX_SCALE * path total / temperature
        loss = sum(P(path) * errors(path)) + sum(penalty * delta ** 2)
    """
    from scipy.optimize import minimize

    first_rows = np.cumsum(table.path_counts) - table.path_counts
    free_score_count = len(initial_vector) - 2  # Neither the fixed score nor the word bonus.
    penalties = np.r_[np.full(free_score_count, _L2_PENALTY), _WORD_BONUS_L2_PENALTY]

    def repeat_per_path(utterance_values: Array) -> Array:
        return np.repeat(utterance_values, table.path_counts, axis=0)

    initial_totals = table.features @ initial_vector / temperature
    free_features = table.features[:, 1:]
    # The softmax is invariant to a shift per utterance, and differences are better conditioned.
    free_features = free_features - repeat_per_path(free_features[first_rows])

    def compute_loss_and_gradient(delta: Array) -> tuple[float, Array]:
        logits = _SOFTMAX_SCALE * (initial_totals + free_features @ delta)
        posteriors = np.exp(logits - repeat_per_path(np.maximum.reduceat(logits, first_rows)))
        posteriors /= repeat_per_path(np.add.reduceat(posteriors, first_rows))
        expected_errors = np.add.reduceat(posteriors * table.error_counts, first_rows)
        excess_errors = table.error_counts - repeat_per_path(expected_errors)
        path_gradients = _SOFTMAX_SCALE * posteriors * excess_errors
        loss = expected_errors.sum() + penalties @ delta**2
        return loss, path_gradients @ free_features + 2 * penalties * delta

    result = minimize(
        compute_loss_and_gradient, np.zeros(len(penalties)), method="L-BFGS-B", jac=True
    )
    free_weights = np.round(initial_vector[1:] + temperature * result.x, _WEIGHT_DECIMALS)
    return np.r_[initial_vector[0], free_weights]


def _sweep_weights(
    utterances: Sequence[_TuningUtterance],
    word_count: int,
    score_names: Sequence[str],
    tuned_vector: Array,
    temperature: float,
) -> dict[str, Sweep]:
    """Return a sweep for each free weight.

    Whole lattices are searched, because the candidate paths cover only the weights nearby.
    """
    max_free_weight = float(abs(tuned_vector[1:-1]).max(initial=0))
    score_radius = max(_MIN_SWEEP_RADIUS * temperature, max_free_weight)
    sweeps = {}
    for column, name in enumerate([*score_names[1:], WORD_BONUS_SWEEP], 1):
        is_word_bonus = column == len(score_names)
        radius = _WORD_BONUS_SWEEP_RADIUS * temperature if is_word_bonus else score_radius
        weight_vectors = np.tile(tuned_vector, (len(_SWEEP_OFFSETS), 1))
        weight_vectors[:, column] += _SWEEP_OFFSETS * radius
        error_counts = [utterance.count_sweep_errors(weight_vectors) for utterance in utterances]
        sweeps[name] = Sweep(weight_vectors[:, column], np.sum(error_counts, axis=0) / word_count)
    return sweeps
