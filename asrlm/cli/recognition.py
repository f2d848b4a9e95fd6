"""`asrlm transcribe`, `emit`, `decode` and `align`."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import click

from asrlm.cli import pipeline_options as options
from asrlm.cli.options import output_option, text_column_option
from asrlm.utils.errors import add_error_context

if TYPE_CHECKING:
    from asrlm.data.labels import Labels
    from asrlm.data.utterance import SpanOrigin
    from asrlm.output.options import OutputOptions
    from asrlm.pipeline.config import PipelineConfig
    from asrlm.utils.arrays import Array
    from asrlm.utils.errors import ErrorCollector

log = logging.getLogger(__name__)


@click.command()
@options.audio_options
@options.models_option
@options.collect_pipeline_config(
    options.language_option,
    options.vad_option,
    options.lm_options,
    options.first_pass_weight_options,
    options.internal_lm_option,
    options.rescoring_weight_options,
    options.search_options,
)
@options.verbose_option
@options.channel_result_options
def transcribe(
    audio: tuple[str, ...],
    channels: bool,
    track: int | None,
    ray: str | None,
    models: tuple[str, ...],
    config: "PipelineConfig",
    verbose: bool,
    output: "OutputOptions",
) -> None:
    """Transcribe audio or video, of any length.

    AUDIO is a file, a directory, a NeMo manifest, a wav.scp, or - for standard input. With -o, the
    same command resumes a run that was stopped.
    """
    from asrlm.batch.audio_source import AudioSource
    from asrlm.batch.transcription import (
        RetainedFields,
        build_transcription_worker,
        iter_combined_results,
    )
    from asrlm.output.results import write_results

    config = options.prepare_config(config, output)
    configs = {model: replace(config, model=model) for model in models}
    with AudioSource(audio, channels or output.turns, ray, track) as source:
        output.validate(source.input_paths)
        if not source.check_any_readable():
            sys.exit(source.errors.exit_status)
        utterances = {utterance.id: utterance for utterance in source.utterances}
        references = output.read_references(
            utterances, lambda name: source.is_readable(utterances[name])
        )
        count = output.count_outputs(utterances, source.origins)
        subtitle_directory = output.resolve_directory(count)
        output_file = None if subtitle_directory else output.output
        directories = [path for path in (subtitle_directory, output.lattices) if path]
        retained = RetainedFields(
            words=output.needs_words,
            lattice=output.needs_lattices or len(configs) > 1,
            stages=bool(output.ref) and len(configs) == 1,
        )
        build_worker = partial(
            build_transcription_worker, verbose=verbose, allow_live=output.is_stdout
        )
        builders = [partial(build_worker, item, retained) for item in configs.values()]
        with source.start_runs("Transcribing", builders, output_file, directories) as runs:
            for run in runs if verbose else ():
                log.info("%s", run.info.description)
            write_results(
                iter_combined_results(dict(zip(configs, runs, strict=True))),
                output,
                utterance_count=count,
                references=references,
                errors=source.errors,
                progress=runs[-1].progress,
            )
    _finish_recognition(config, all(run.info.has_lm for run in runs), source.errors)


@click.command()
@options.audio_options
@options.model_option
@options.language_option
@options.vad_option
@click.option("-o", "--output", required=True, metavar="X.npz", help="The file to write.")
def emit(
    audio: tuple[str, ...],
    channels: bool,
    track: int | None,
    ray: str | None,
    model: str,
    language: str | None,
    vad: bool,
    output: str,
) -> None:
    """Save the acoustic model's log-probabilities, for `decode`.

    AUDIO is as for `transcribe`. The same command resumes a run that was stopped.
    """
    from asrlm.batch.audio_source import AudioSource
    from asrlm.batch.emission import build_emission_worker, iter_emissions
    from asrlm.data.emissions import write_emissions
    from asrlm.output.protection import check_output_file

    with AudioSource(audio, channels, ray, track) as source:
        check_output_file(output, source.input_paths)
        if source.check_any_readable():
            build_worker = partial(build_emission_worker, model, vad, language)
            with source.start_runs("Emitting", [build_worker], output) as [run], run.progress:
                emissions = iter_emissions(run, source.errors)
                if first := next(emissions, None):  # With none, no file is written.
                    matrices = chain([first], emissions)
                    write_emissions(output, run.info.labels, matrices, source.origins)
    sys.exit(source.errors.exit_status)


@click.command()
@click.argument("emissions", metavar="X.npz")
@options.labels_option
@options.collect_pipeline_config(
    options.emissions_options,
    options.lm_options,
    options.first_pass_weight_options,
    options.internal_lm_option,
    options.rescoring_weight_options,
    options.search_options,
)
@options.verbose_option
@options.channel_result_options
def decode(
    emissions: str,
    labels: str | None,
    config: "PipelineConfig",
    verbose: bool,
    output: "OutputOptions",
) -> None:
    """Decode any CTC model's emissions: an .npz, or one .npy."""
    from asrlm.output.results import write_results
    from asrlm.pipeline.builder import build_pipeline
    from asrlm.pipeline.emissions_source import EmissionsSource

    config = options.prepare_config(config, output)
    output.validate([emissions, labels])
    source = EmissionsSource(emissions, labels, verbose=verbose)
    if output.needs_words and not config.search.frame_seconds:
        source.warn_if_frame_length_is_unknown()
    count = output.count_outputs(source.file.ids, source.file.origins)
    references = output.read_references(source.file.ids)
    pipeline = build_pipeline(config, source.labels)
    output.validate(pipeline.config.list_input_paths())  # It may now name a packaged LM.
    write_results(
        source.decode(pipeline, with_greedy=bool(output.ref)),
        output,
        utterance_count=count,
        references=references,
        errors=source.errors,
    )
    _finish_recognition(config, pipeline.decoder.lm is not None, source.errors)


def _finish_recognition(config: "PipelineConfig", has_lm: bool, errors: "ErrorCollector") -> None:
    """Exit with the run's status, after a notice if the defaults selected no LM."""
    from asrlm.pipeline.config import AUTO

    if not has_lm and config.lm == config.rescore == AUTO and not errors.error_count:
        log.info("No LM was used for this unknown model; if it is English, add --lm default")
    sys.exit(errors.exit_status)


@click.command()
@click.argument("path", metavar="AUDIO|X.npz")
@click.argument("text", metavar="TEXT")
@options.track_option
@options.labels_option
@options.collect_pipeline_config(
    options.model_option,
    options.language_option,
    options.emissions_options,
    click.option("--vocabulary", metavar="FILE", help="A lexicon, for a model of phonemes."),
)
@options.collect_output_options(
    click.option(
        "--format",
        "output_format",
        type=click.Choice(["ctm", "json", "srt", "vtt"]),
        help="By default, the suffix of -o selects it, or else it is ctm.",
    ),
    text_column_option,
    options.subtitle_options,
    output_option,
)
def align(
    path: str,
    text: str,
    track: int | None,
    labels: str | None,
    config: "PipelineConfig",
    output: "OutputOptions",
) -> None:
    """Find the times of a known transcript's words, by forced alignment.

    TEXT is the words, a file of them, or any transcript file that `wer` reads.
    """
    from asrlm.pipeline.alignment import read_candidate_texts
    from asrlm.pipeline.emissions_source import EmissionsSource, is_emissions_path

    output = replace(output, output_format=output.output_format or "ctm", is_verbatim=True)
    output.validate([path, text, labels, *config.list_input_paths()])
    write_alignments = partial(_write_alignments, path, config, output)

    if is_emissions_path(path):
        stored = EmissionsSource(path, labels)
        texts = read_candidate_texts(text, stored.file.ids, output.text_column)
        if not config.search.frame_seconds:
            stored.warn_if_frame_length_is_unknown()
        emissions = ((name, stored.file.read_matrix(name)) for name in texts)
        write_alignments(stored.labels, emissions, texts, stored.file.origins, stored.errors)
        sys.exit(stored.errors.exit_status)

    from asrlm.batch.audio_source import AudioSource
    from asrlm.batch.emission import build_emission_worker, iter_emissions

    source = AudioSource([path], track=track)
    output.validate(source.input_paths)
    if source.check_any_readable():
        texts = read_candidate_texts(
            text, [utterance.id for utterance in source.utterances], output.text_column
        )
        build_worker = partial(build_emission_worker, str(config.model), language=config.language)
        with source.start_runs("Emitting", [build_worker]) as [run], run.progress:
            chunked = iter_emissions(run, source.errors)
            emissions = ((name, matrix.to_array()) for name, matrix in chunked)
            write_alignments(run.info.labels, emissions, texts, source.origins, source.errors)
    sys.exit(source.errors.exit_status)


def _write_alignments(
    path: str,
    config: "PipelineConfig",
    output: "OutputOptions",
    labels: "Labels",
    emissions: Iterable[tuple[str, "Array"]],
    texts: Mapping[str, list[str]],
    origins: Mapping[str, "SpanOrigin"],
    errors: "ErrorCollector",
) -> None:
    """Align each utterance's emissions with its candidate texts, and write the best alignment."""
    from asrlm.output.writers import format_transcript
    from asrlm.pipeline.alignment import align_best_candidate
    from asrlm.pipeline.builder import build_pipeline

    decoder = build_pipeline(replace(config, lm=None, rescore=None), labels).decoder
    writer = output.build_writer(len(texts))

    def iter_output(utterance_id: str, matrix: "Array") -> Iterator[str]:
        with add_error_context(f"{path}, {utterance_id}" if len(texts) > 1 else path):
            alignment = align_best_candidate(decoder, matrix, texts[utterance_id])
        if output.output_format == "ctm" and len(texts) == 1:
            log.info("Score %.2f for %d words", alignment.score, len(alignment.words))
        yield format_transcript(utterance_id, alignment, writer, origins.get(utterance_id))

    with output.open_destination(len(texts), errors) as destination:
        for utterance_id, matrix in emissions:
            destination.write(utterance_id, iter_output(utterance_id, matrix))
