"""`asrlm rescore` and `tune`."""

import logging
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from asrlm.cli import pipeline_options as options
from asrlm.cli.options import normalise_option, ref_column_option
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from asrlm.output.options import OutputOptions
    from asrlm.pipeline.config import LatticeInputOptions, PipelineConfig
    from asrlm.pipeline.lattice_rescoring import LatticeRescoringPipeline, StoredScoreOptions

log = logging.getLogger(__name__)

# The options of `tune` that apply to only one kind of input.
_SEARCH_OPTIONS = ("hotwords", "vocabulary", "lm_unit", "beam", "token_beam", "lattice_beam")
_EMISSIONS_ONLY_OPTIONS = ("labels", "blank", "verbose", *_SEARCH_OPTIONS)
_LATTICE_ONLY_OPTIONS = ("old_lm", "words", "lm_costs", "acoustic_costs", "list_size")


@click.command()
@click.argument("inputs", metavar="LATTICES|NBEST...", nargs=-1, required=True)
@options.collect_pipeline_config(options.lm_options, options.rescoring_weight_options)
@click.option(
    "--lm-weight",
    type=float,
    help="For Kaldi's lattices and lists, and other toolkits' SLF: the weight of their own LM "
    "scores, 1 / acoustic scale. For asrlm's own JSON and SLF, and all other N-best lists: the "
    "weight of the n-gram after rescoring.",
)
@options.word_bonus_option
@options.old_lm_option
@click.option("--old-lm-weight", type=float, help="Its weight inside them (default: 1).")
@options.collect_lattice_input_options(options.lattice_file_options, options.kaldi_frame_option)
@options.result_options
def rescore(
    inputs: tuple[str, ...],
    config: "PipelineConfig",
    lm_weight: float | None,
    word_bonus: float | None,
    old_lm: str | None,
    old_lm_weight: float | None,
    input_options: "LatticeInputOptions",
    output: "OutputOptions",
) -> None:
    """Rescore lattices or N-best lists with neural LMs or another n-gram.

    Lattices can be in asrlm's format, HTK SLF or Kaldi's. Lists can be JSON, ESPnet's
    directories, Kaldi's nbest-to-linear files or NeMo's TSV. For an n-gram alone, give --lm LM
    --rescore none.
    """
    from asrlm.output.results import write_results
    from asrlm.pipeline.lattice_rescoring import StoredScoreOptions

    options.check_weights_are_not_overridden(config, lm_weight, word_bonus)
    score_options = StoredScoreOptions(
        old_lm=old_lm, old_lm_weight=old_lm_weight, lm_weight=lm_weight, word_bonus=word_bonus
    )
    pipeline = _build_lattice_pipeline(inputs, input_options, config, score_options, output)
    source = pipeline.source
    references = source.set_references(output.read_references())
    source.shows_times = output.needs_words and not output.nbest
    write_results(
        pipeline.rescore(),
        output,
        utterance_count=source.peek_count(),
        references=references,
        errors=source.errors,
    )
    sys.exit(source.errors.exit_status)


@click.command()
@click.argument("inputs", metavar="X.npz|LATTICES|NBEST...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="weights.json", help="The file to write.")
@click.option("--ref", metavar="REFS", help="The references, unless the lists have them.")
@ref_column_option
@normalise_option
@click.option("--plot", metavar="FILE", help="Plot WER against each weight: .png, .svg or .pdf.")
@options.labels_option
@options.collect_pipeline_config(
    options.emissions_options, options.lm_options, options.search_options
)
@options.verbose_option
@options.old_lm_option
@options.collect_lattice_input_options(options.lattice_file_options)
def tune(
    inputs: tuple[str, ...],
    output: str,
    ref: str | None,
    text_column: str | None,
    normalise: str,
    plot: str | None,
    labels: str | None,
    config: "PipelineConfig",
    verbose: bool,
    old_lm: str | None,
    input_options: "LatticeInputOptions",
) -> None:
    """Find the weights that give the lowest WER on a development set, for --weights.

    For lattices or lists that have their scores already, give --rescore none.
    """
    from asrlm.evaluation.wer import warn_number_mismatches
    from asrlm.output.options import OutputOptions
    from asrlm.output.tables import format_tuning_report
    from asrlm.pipeline.builder import build_pipeline
    from asrlm.pipeline.emissions_source import EmissionsSource, is_emissions_path
    from asrlm.pipeline.lattice_rescoring import StoredScoreOptions
    from asrlm.pipeline.tuning import tune_on_emissions, tune_on_lattices
    from asrlm.plotting.figure import check_figure_path
    from asrlm.plotting.tuning import plot_tuning
    from asrlm.rescoring.tuning import FOLD_COUNT

    if plot:
        check_figure_path(plot, inputs=[*inputs, ref or inputs[0]])
        if os.path.realpath(plot) == os.path.realpath(output):
            raise InputError(f"{plot}: is also -o; choose another name for --plot")
    output_options = OutputOptions(
        output=output, ref=ref, text_column=text_column, normalise=normalise
    )

    if is_emissions_path(inputs[0]):
        if len(inputs) > 1:
            raise InputError(f"{inputs[1]}: give one file of emissions, or any number of lattices")
        _reject_options(_LATTICE_ONLY_OPTIONS, inputs[0])
        if not ref:
            raise InputError(f"{inputs[0]}: tuning needs the references; give them with --ref")
        config = options.prepare_config(config, output_options)
        output_options.validate([inputs[0], labels])
        source = EmissionsSource(inputs[0], labels, verbose=verbose)
        references = output_options.read_references(source.file.ids)
        decoding_pipeline = build_pipeline(config, source.labels)
        output_options.validate(decoding_pipeline.config.list_input_paths())
        tuning = tune_on_emissions(
            source, decoding_pipeline, references, normalise=normalise, sweeps=bool(plot)
        )
        errors = source.errors
    else:
        _reject_options(_EMISSIONS_ONLY_OPTIONS, inputs[0])
        # For lattices, --frame-shift is the duration of a Kaldi transition id.
        input_options = replace(input_options, frame_shift=config.search.frame_seconds)
        score_options = StoredScoreOptions(old_lm=old_lm)
        pipeline = _build_lattice_pipeline(
            inputs, input_options, config, score_options, output_options
        )
        references = output_options.read_references()
        pipeline.source.set_references(references)
        tuning = tune_on_lattices(pipeline, references, normalise=normalise, sweeps=bool(plot))
        errors = pipeline.source.errors

    tuning.weights.save(output)
    log.info("Wrote %s, for --weights", output)
    if plot:
        plot_tuning(tuning, plot)
        log.info("Wrote %s", plot)
    warn_number_mismatches(tuning.number_mismatch_count)
    print(format_tuning_report(tuning, FOLD_COUNT))
    sys.exit(errors.exit_status)


def _build_lattice_pipeline(
    inputs: tuple[str, ...],
    input_options: "LatticeInputOptions",
    config: "PipelineConfig",
    score_options: "StoredScoreOptions",
    output: "OutputOptions",
) -> "LatticeRescoringPipeline":
    """Return the pipeline for stored lattices, after checking that output replaces no input."""
    from asrlm.pipeline.lattice_rescoring import LatticeRescoringPipeline
    from asrlm.pipeline.lattice_source import LatticeSource

    config = options.prepare_config(config, output)
    pipeline = LatticeRescoringPipeline(LatticeSource(inputs, input_options), config, score_options)
    output.validate([*pipeline.source.input_paths, pipeline.options.old_lm])
    return pipeline


def _reject_options(names: Iterable[str], input_path: str) -> None:
    """Raise InputError if the running command was given any of the named options."""
    values = click.get_current_context().params
    for name in names:
        if values[name] is not None and values[name] is not False:
            raise InputError(f"`{name}` does not apply to {input_path}")
