"""Writing a run's results: transcripts or N-best lists, lattices, and the WER of each stage."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby

from asrlm.data.conversation import Conversation
from asrlm.data.transcript import Transcript
from asrlm.data.utterance import SpanOrigin
from asrlm.lattice.formats.serialisation import LATTICE_SUFFIX, build_nbest_entry, serialise_lattice
from asrlm.output.destination import UtteranceDirectory
from asrlm.output.options import OutputOptions
from asrlm.output.stage_report import StageReport
from asrlm.output.writers import (
    JsonWriter,
    TranscriptWriter,
    format_json_line,
    format_transcript,
    serialise_transcript,
)
from asrlm.pipeline.results import PendingResult, UtteranceResult, complete_result
from asrlm.utils.errors import ErrorCollector, add_error_context
from asrlm.utils.progress import ProgressBar

log = logging.getLogger(__name__)

_Result = UtteranceResult | PendingResult


def write_results(
    results: Iterable[_Result],
    options: OutputOptions,
    *,
    utterance_count: int | None,
    references: Mapping[str, str] | None,
    errors: ErrorCollector,
    progress: ProgressBar | None = None,
) -> None:
    """Write each result as it arrives, and then the WER table if all have references.

    `utterance_count` None is an unknown number above 1. `progress` is a bar that producing the
    results advances; by default, one counts the utterances. With no results, no file is touched.
    """
    report = StageReport(references, options.normalise)
    writer = options.build_writer(utterance_count)
    if progress is None:
        progress = ProgressBar("Working", utterance_count, should_show=utterance_count != 1)
        results = progress.track(results)
    lattice_directory = UtteranceDirectory(options.lattices or "", LATTICE_SUFFIX)
    has_written = False
    with progress, options.open_destination(utterance_count, errors) as destination:
        for output_id, group in _group_results(results, options):
            completed: list[UtteranceResult] = []
            group = _collect_completed(group, completed, options.needs_lattices)
            if options.turns:
                parts = _iter_conversation(output_id, group, writer, options.channel_names)
            else:
                reference = references.get(output_id) if references else None
                parts = chain.from_iterable(
                    _iter_output(result, writer, options.nbest, reference) for result in group
                )
            if not destination.write(output_id, parts):
                continue
            has_written = True
            for result in completed:
                if options.lattices:
                    lattice_directory.write(result.id, serialise_lattice(result.final))
                report.add_result(result)
    if has_written and report.has_all_references:
        # The table must not be mixed with transcripts on standard output.
        print(report.format_table(), file=sys.stderr if options.is_stdout else sys.stdout)
        if options.html:
            report.write_html(options.html)
    elif has_written and options.normalise != "default":
        log.warning("`normalise` changes only how WER is counted; give references with `ref`")


def _group_results(
    results: Iterable[_Result], options: OutputOptions
) -> Iterator[tuple[str, Iterable[_Result]]]:
    """Return the id and the results of each output: a recording's channels, or one utterance."""
    if options.turns:
        return groupby(results, lambda result: options.derive_output_id(result.id, result.origin))
    return ((result.id, [result]) for result in results)


def _collect_completed(
    results: Iterable[_Result], completed: list[UtteranceResult], has_retained_lattices: bool
) -> Iterator[_Result]:
    """Yield each result, and once it has been read, append it to `completed` if it has lattices.

    A pending result is no longer available when the next one has been taken.
    """
    for result in results:
        yield result
        if has_retained_lattices or not isinstance(result, PendingResult):
            completed.append(complete_result(result))


def _read_best_transcript(result: _Result) -> Transcript:
    if isinstance(result, PendingResult):
        return Transcript.concatenate(result.transcript.segments, result.transcript.separator)
    return result.final.best()


def _iter_conversation(
    utterance_id: str,
    results: Iterable[_Result],
    writer: TranscriptWriter,
    channel_names: Sequence[str],
) -> Iterator[str]:
    """Yield the recording's output lazily, so that the destination receives any InputError."""
    transcripts = {}
    for result in results:
        origin = result.origin or SpanOrigin(utterance_id)  # The channels share its other fields.
        transcripts[int(origin.channel)] = _read_best_transcript(result)
    conversation = Conversation.from_channels(transcripts, channel_names)
    yield writer.format_conversation(utterance_id, conversation, origin)


def _iter_output(
    result: _Result,
    writer: TranscriptWriter,
    nbest: int | None,
    reference: str | None,
) -> Iterator[str]:
    """Yield the utterance's output lazily, so that the destination receives any InputError."""
    if isinstance(result, PendingResult) and not nbest:
        yield from writer.format_stream(result.transcript)
        return
    result = complete_result(result)
    with add_error_context(result.id):
        if nbest:
            text = _format_nbest(result, writer, nbest, reference)
        else:
            text = _format_best(result, writer, reference)
    yield text


def _format_nbest(
    result: UtteranceResult, writer: TranscriptWriter, nbest: int, reference: str | None
) -> str:
    if isinstance(writer, JsonWriter):
        return format_json_line(build_nbest_entry(result.final, nbest, reference))
    return "".join(
        format_transcript(f"{result.id}-{rank}", transcript, writer)
        for rank, transcript in enumerate(result.final.nbest(nbest), 1)
    )


def _format_best(result: UtteranceResult, writer: TranscriptWriter, reference: str | None) -> str:
    lattice = result.final
    transcript = result.selection.transcript if result.selection else lattice.best()
    if isinstance(writer, JsonWriter) and result.is_rescored and lattice.is_nbest_list:
        # A rescored N-best list keeps every hypothesis, with each of its scores.
        whole_list = build_nbest_entry(lattice, len(lattice), reference)
        return format_json_line(serialise_transcript(result.id, transcript) | whole_list)
    return format_transcript(result.id, transcript, writer, lattice.origin)
