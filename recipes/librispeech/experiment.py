"""The benchmark's procedure: tune on the dev sets, then run every stage on each test set."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from data_sets import DataSet, DataSetFinder
from download import OPENSLR_URL
from report import StageResults, build_set_notes, to_file_name, write_lines, write_set_report
from shards import Shard, ShardBuilder
from stage_cache import StageCache
from stages import StageRunner, TunedSystem

from asrlm.data.presets import MODEL_ALIASES, get_preset
from asrlm.evaluation.normalisation import TextNormaliser
from asrlm.evaluation.tables import format_percent
from asrlm.lm.loading import resolve_neural_lms, resolve_ngram
from asrlm.pipeline.tuning import resolve_model_name
from asrlm.utils.errors import InputError

log = logging.getLogger("librispeech")


@dataclass(frozen=True, kw_only=True)
class ExperimentOptions:
    """The options of benchmark.py, whose help texts describe them."""

    corpus_directory: str | None
    output_directory: Path
    dev_sets: Sequence[str]  # Names or paths. If empty, every set named dev*.
    test_sets: Sequence[str]  # Names or paths. If empty, every set named test*.
    model: str
    lm: str | None
    rescore: Sequence[str]
    nbest_size: int
    max_utterances: int | None  # For each set.
    normalise: str
    should_download: bool
    mirror_url: str | None


class LanguageModelNames(NamedTuple):
    """The LMs to evaluate, by names that are valid in any working directory."""

    ngram: str
    neural: list[str]


def run_experiment(options: ExperimentOptions) -> str:
    """Write the weights and the reports to the output directory, and return the reports' text."""
    TextNormaliser(options.normalise).apply("")  # Reports a missing package before any work.
    model = MODEL_ALIASES.get(options.model, options.model)
    dev_sets, test_sets = _find_data_sets(options, model)
    lm_names = _resolve_language_models(options, dev_sets[0].model)

    output_directory = options.output_directory
    cache = StageCache(output_directory / "cache")
    shard_builder = ShardBuilder(cache, model)
    dev_shards = [shard for dev_set in dev_sets for shard in shard_builder.build_shards(dev_set)]
    runner = StageRunner(cache, dev_shards, lm_names.ngram)
    systems = {}
    for title, neural_lm_names in _group_neural_lms(lm_names.neural).items():
        systems[title] = runner.tune_system(title, neural_lm_names)
        systems[title].weights.save(output_directory / f"weights-{to_file_name(title)}.json")
    tuning_notes = _build_tuning_notes(runner.labels.model, lm_names.ngram, dev_sets, systems)

    reports = []
    for test_set in test_sets:
        shards = shard_builder.build_shards(test_set)
        report = write_set_report(
            output_directory,
            test_set,
            _run_stages(runner, systems, test_set.name, shards, options.nbest_size),
            audio_minutes=runner.compute_audio_minutes(shards),
            notes=tuning_notes | build_set_notes(test_set, shards, dev_sets),
            normalise=options.normalise,
        )
        reports.append(report)
    text = "\n\n\n".join(report.text for report in reports)
    write_lines(output_directory / "results.txt", [text])
    json_lines = (line for report in reports for line in report.json_lines)
    write_lines(output_directory / "results.jsonl", json_lines)
    log.info(
        "Wrote %s: %d steps computed, %d reused",
        output_directory,
        cache.miss_count,
        cache.hit_count,
    )
    return text


def _find_data_sets(options: ExperimentOptions, model: str) -> tuple[list[DataSet], list[DataSet]]:
    """Return the dev sets and the test sets, which must all be for one acoustic model."""
    if options.should_download and not options.corpus_directory:
        raise InputError("--download needs CORPUS, the directory to download into")
    download_url = (options.mirror_url or OPENSLR_URL) if options.should_download else None
    finder = DataSetFinder(options.corpus_directory, model, download_url, options.max_utterances)
    dev_sets = finder.find_sets("dev", options.dev_sets)
    test_sets = finder.find_sets("test", options.test_sets)
    models = {data_set.model for data_set in dev_sets + test_sets}
    if len(models) > 1:
        raise InputError(f"the sets are from different models: {', '.join(map(str, models))}")
    return dev_sets, test_sets


def _resolve_language_models(options: ExperimentOptions, model: str | None) -> LanguageModelNames:
    """Return the LMs' names. The bundled LSTM is the default only with the bundled n-gram."""
    if options.lm == "none" or not (options.lm or get_preset(model).is_english):
        raise InputError("the benchmark needs an n-gram; pass --lm FILE or --lm default")
    ngram_name = options.lm or "default"
    neural_names = [name for name in options.rescore if name != "none"]
    if not options.rescore and ngram_name == "default":
        neural_names = ["default"]

    # A name that is not a local file is loaded now, so that a typo fails before hours of work.
    if ngram_name != "default" and not os.path.isfile(ngram_name):
        resolve_ngram(ngram_name)
    for name in neural_names:
        if name != "default" and not os.path.exists(name):
            resolve_neural_lms(name)
    unique_neural_names = list(dict.fromkeys(map(resolve_model_name, neural_names)))
    return LanguageModelNames(resolve_model_name(ngram_name), unique_neural_names)


def _group_neural_lms(names: list[str]) -> dict[str, list[str]]:
    """Return the neural LMs of each system by its title: none, each alone, and all together."""
    titles = ["LSTM" if name == "default" else Path(name).name for name in names]
    if len(set(titles)) < len(titles):
        titles = names
    groups: dict[str, list[str]] = {"n-gram": []}
    for title, name in zip(titles, names, strict=True):
        groups[title] = [name]
    if len(names) > 1:
        groups[" + ".join(titles)] = names
    return groups


def _build_tuning_notes(
    model: str | None, ngram_name: str, dev_sets: list[DataSet], systems: dict[str, TunedSystem]
) -> dict[str, str]:
    """Return the reports' notes, by heading, on the models, the dev sets and the tuned weights."""
    is_bundled = ngram_name == "default"
    ngram = "the bundled 4-gram" if is_bundled else f"the n-gram {Path(ngram_name).name}"
    dev_names = " and ".join(dev_set.name for dev_set in dev_sets)
    utterance_count = sum(len(dev_set.references) for dev_set in dev_sets)
    notes = {
        "Models": f"{model or 'an acoustic model'}, with {ngram}",
        "Tuned on": f"{dev_names}, {utterance_count:,} utterances",
    }
    for title, (weights, dev_wer) in systems.items():
        values = {**weights.weights, "word_bonus": weights.word_bonus}
        formatted_values = ", ".join(f"{name} {value:.2f}" for name, value in values.items())
        notes[f"Weights, {title}"] = (
            f"{formatted_values}; dev's WER {format_percent(dev_wer)}%, cross-validated"
        )
    return notes


def _run_stages(
    runner: StageRunner,
    systems: dict[str, TunedSystem],
    set_name: str,
    shards: list[Shard],
    nbest_size: int,
) -> StageResults:
    """Run every stage on one test set, and select the pairs of stages to test for significance."""
    outputs = {
        "greedy": runner.decode_greedy(f"{set_name}: greedy", shards),
        "n-gram": runner.decode_first_pass(
            f"{set_name}: n-gram", shards, systems["n-gram"].weights
        ),
    }
    pairs = [("greedy", "n-gram")]
    for title, (weights, _) in systems.items():
        if not weights.rescore:
            continue
        lattice_stage = f"{title} lattice"
        if len(weights.rescore) == 1:
            nbest_stage = f"{title} {nbest_size}-best"
            outputs[nbest_stage] = runner.rescore_shards(
                f"{set_name}: {nbest_stage}", shards, weights, nbest_size
            )
            pairs += [("n-gram", lattice_stage), (nbest_stage, lattice_stage)]
        else:
            pairs += [(stage, lattice_stage) for stage in outputs if stage.endswith(" lattice")]
        outputs[lattice_stage] = runner.rescore_shards(
            f"{set_name}: {lattice_stage}", shards, weights
        )
    return StageResults(outputs, runner.find_oracle_texts(f"{set_name}: oracle", shards), pairs)
