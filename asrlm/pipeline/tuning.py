"""Tuning a pipeline's weights on a development set, and recording the models that they are for."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from asrlm.decoding.options import MAX_LM_WEIGHT, MAX_WORD_BONUS
from asrlm.lattice.lattice import Lattice
from asrlm.pipeline.builder import Pipeline, build_decoder
from asrlm.pipeline.emissions_source import EmissionsSource
from asrlm.pipeline.lattice_rescoring import LatticeRescoringPipeline
from asrlm.pipeline.results import UtteranceResult, complete_result
from asrlm.rescoring.default_weights import list_neural_scores
from asrlm.rescoring.tuning import Tuning, tune
from asrlm.utils.errors import InputError
from asrlm.utils.progress import ProgressBar

_MAX_REDECODING_ROUNDS = 2
# New first-pass weights are adopted if they reduce the errors to less than this fraction.
_MAX_ERROR_RATIO = 0.97


def tune_on_emissions(
    source: EmissionsSource,
    pipeline: Pipeline,
    references: Mapping[str, str] | None,
    *,
    normalise: str = "default",
    sweeps: bool,
) -> Tuning:
    """Tune the first pass, decoding again while its weights clearly improve, and then rescoring.

    `normalise` and `sweeps` are as for `tune`. The result's `before` is the WER of `pipeline`.
    """

    def tune_stages(stages: Pipeline, with_sweeps: bool) -> Tuning:
        results = map(complete_result, source.decode(stages))
        lattices = _collect_lattices(results, len(source.file.ids))
        return tune(lattices, references, normalise=normalise, sweeps=with_sweeps, quiet=True)

    has_first_pass_sweeps = sweeps and not pipeline.rescorer
    first_pass_tuning = tune_stages(replace(pipeline, rescorer=None), has_first_pass_sweeps)
    tuning = tune_stages(pipeline, sweeps) if pipeline.rescorer else first_pass_tuning

    candidate = pipeline
    for _ in range(_MAX_REDECODING_ROUNDS):
        better_weights = select_first_pass_weights(first_pass_tuning)
        if not better_weights:
            break
        candidate = rebuild_with_first_pass_weights(candidate, better_weights)
        first_pass_tuning = tune_stages(replace(candidate, rescorer=None), has_first_pass_sweeps)
    if candidate is not pipeline:
        # A better first pass need not be better after rescoring.
        new_tuning = tune_stages(candidate, sweeps) if pipeline.rescorer else first_pass_tuning
        if new_tuning.tuned < tuning.before and _estimate_wer(new_tuning) <= _estimate_wer(tuning):
            pipeline = candidate
            tuning = replace(new_tuning, before=tuning.before, keeps_defaults=False)
    tuning.warn_if_fit_is_rejected()

    # A packaged LM's own weights are recorded too, since the file names that LM by its path.
    weights = replace(
        tuning.weights,
        first_pass=pipeline.config.search.get_explicit_weights(),
        lm=resolve_model_name(str(pipeline.config.lm)),
        rescore=list(map(resolve_model_name, pipeline.config.rescore_names)),
    )
    return replace(tuning, weights=weights)


def tune_on_lattices(
    pipeline: LatticeRescoringPipeline,
    references: Mapping[str, str] | None,
    *,
    normalise: str = "default",
    sweeps: bool,
) -> Tuning:
    """Rescore stored lattices and tune their weights. Without `references`, theirs are used."""
    lattices = _collect_lattices(pipeline.rescore(), None)
    if references is None and any(lattice.reference is None for lattice in lattices):
        raise InputError("tuning needs the references; give them with `ref`")
    tuning = tune(lattices, references, normalise=normalise, sweeps=sweeps)
    weights = tuning.weights
    score_weights = lattices[0].weights
    # A score that came with the lattices is from an unknown model, which stays unnamed.
    if pipeline.ngram_name != "none" or "ngram" not in score_weights:
        weights = replace(weights, lm=resolve_model_name(pipeline.ngram_name))
    if pipeline.neural_lm_names or not list_neural_scores(score_weights):
        weights = replace(weights, rescore=list(map(resolve_model_name, pipeline.neural_lm_names)))
    if pipeline.options.old_lm:
        weights = replace(weights, old_lm=resolve_model_name(pipeline.options.old_lm))
    return replace(tuning, weights=weights)


def select_first_pass_weights(tuning: Tuning) -> dict[str, float]:
    """Return the Decoder's weights from tuning first-pass lattices, or {} if the gain is small."""
    if tuning.keeps_defaults or tuning.cross_validated >= _MAX_ERROR_RATIO * tuning.before:
        return {}
    weights = tuning.weights.weights
    lm_weight = min(max(weights.get("ngram", 0.0), 0.0), MAX_LM_WEIGHT)
    internal_lm_scale = -weights.get("internal_lm", 0.0) / (lm_weight or math.inf)
    return {
        "lm_weight": lm_weight,
        "internal_lm_scale": min(max(0.0, internal_lm_scale), 1.0),
        "word_bonus": min(max(tuning.weights.word_bonus, -MAX_WORD_BONUS), MAX_WORD_BONUS),
    }


def rebuild_with_first_pass_weights(pipeline: Pipeline, weights: Mapping[str, float]) -> Pipeline:
    """Return a pipeline for emissions with the same loaded LMs and other first-pass weights."""
    search = pipeline.config.search.with_weights(weights)
    decoder = build_decoder(search, pipeline.decoder.labels, pipeline.decoder.lm)
    return replace(pipeline, config=replace(pipeline.config, search=search), decoder=decoder)


def resolve_model_name(name: str) -> str:
    """Return a name for the model that is valid in any working directory."""
    is_path = name not in ("default", "none") and os.path.exists(name)
    return os.path.abspath(name) if is_path else name


def _estimate_wer(tuning: Tuning) -> float:
    """Return the WER to expect from the tuning's weights on other utterances."""
    return tuning.before if tuning.keeps_defaults else tuning.cross_validated


def _collect_lattices(
    results: Iterable[UtteranceResult], utterance_count: int | None
) -> list[Lattice]:
    with ProgressBar("Scoring", utterance_count) as bar:
        return [result.final for result in bar.track(results)]
