"""Transcribing many recordings, for `transcribe`.

Workers store results in the run's journal, an on-disk log from which a stopped run resumes. Here
each entry is the result of one segment, up to a minute of a recording, as JSON.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

from asrlm.audio.reading import AudioBlock
from asrlm.batch.runner import BatchRun
from asrlm.batch.worker import JournalEntry, Worker, WorkerInfo, get_model_fingerprint
from asrlm.data.transcript import Transcript, TranscriptDetails, TranscriptStream, Word
from asrlm.data.utterance import Utterance
from asrlm.lattice.formats.native import deserialise_lattice
from asrlm.lattice.formats.serialisation import serialise_lattice
from asrlm.pipeline.builder import Pipeline, build_pipeline
from asrlm.pipeline.combination import combine_pending_results
from asrlm.pipeline.config import PipelineConfig
from asrlm.pipeline.long_form import RecordingEmissions, Segment
from asrlm.pipeline.mismatch import MismatchReporter, is_mismatched
from asrlm.pipeline.results import PendingResult, UtteranceResult, concatenate_results
from asrlm.utils.files import get_file_fingerprints


@dataclass(frozen=True, kw_only=True)
class RetainedFields:
    """What is journalled besides each segment's text: only what the output will need."""

    words: bool  # Word times, confidences and the path's scores.
    lattice: bool  # The final lattice.
    stages: bool  # The greedy text and the first-pass lattice, for the WER table.


def build_transcription_worker(
    config: PipelineConfig,
    retained: RetainedFields,
    *,
    verbose: bool = False,
    allow_live: bool = False,
) -> Worker:
    """Build the pipeline, and return a worker that journals its segments.

    With `verbose`, the worker's info has the decoder's description. With `allow_live`, a live
    pipe has a segment for each utterance.
    """
    pipeline = build_pipeline(config)
    acoustic, decoder = pipeline.get_acoustic_model(), pipeline.decoder
    lm_files = [get_file_fingerprints(path) for path in pipeline.config.list_input_paths()]
    info = WorkerInfo(
        labels=acoustic.labels,
        precision=acoustic.network.precision,
        fingerprint=repr((get_model_fingerprint(acoustic), lm_files, pipeline.config, retained)),
        word_separator=decoder.word_separator,
        has_lm=decoder.lm is not None,
        description=decoder.describe() if verbose else "",
    )
    build_live_entries = partial(_build_live_entries, pipeline, retained) if allow_live else None
    return Worker(acoustic, info, partial(_build_entries, pipeline, retained), build_live_entries)


def iter_combined_results(runs: Mapping[str, BatchRun]) -> Iterator[PendingResult]:
    """Return the results of the only run, or the combination of several models' runs, by name."""
    results = {name: _iter_pending_results(run) for name, run in runs.items()}
    return combine_pending_results(results) if len(runs) > 1 else next(iter(results.values()))


def _iter_pending_results(run: BatchRun) -> Iterator[PendingResult]:
    """Yield each utterance's result, which must be read before the next is taken."""
    reporter = MismatchReporter()
    for utterance in run:
        read_transcript = partial(_read_transcript, partial(reporter.report, utterance.id))
        stream = TranscriptStream(
            id=utterance.id,
            segments=map(read_transcript, run.iter_entries(utterance)),
            separator=run.info.word_separator,
            origin=utterance.origin,
        )
        yield PendingResult(stream, cache(partial(_wait_for_result, run, utterance)))


def _build_entries(
    pipeline: Pipeline, retained: RetainedFields, recordings: Iterable[RecordingEmissions]
) -> Iterator[Iterator[JournalEntry]]:
    return map(partial(_iter_entries, pipeline, retained), pipeline.decode_recordings(recordings))


def _build_live_entries(
    pipeline: Pipeline, retained: RetainedFields, blocks: Iterable[AudioBlock]
) -> Iterator[JournalEntry]:
    from asrlm.pipeline.streaming import decode_live_blocks  # Imports PyTorch.

    return _iter_entries(pipeline, retained, decode_live_blocks(pipeline, blocks))


def _iter_entries(
    pipeline: Pipeline, retained: RetainedFields, segments: Iterable[Segment]
) -> Iterator[JournalEntry]:
    for segment in segments:
        yield JournalEntry(segment.end_frame, _serialise_segment(pipeline, retained, segment))


def _serialise_segment(pipeline: Pipeline, retained: RetainedFields, segment: Segment) -> bytes:
    best = segment.final.best()
    record: dict[str, object] = {"text": best.text}
    if is_mismatched(segment.final.model, best):
        record["is_mismatched"] = True
    if retained.words:
        words = [vars(word) for word in best.words]
        record |= {"words": words, "score": best.score, "scores": best.scores}
    if retained.lattice:
        record["final"] = serialise_lattice(segment.final)
    if retained.stages:
        record["greedy"] = pipeline.decoder.greedy(segment.emissions)
        if segment.first_pass is not segment.final:
            record["first_pass"] = serialise_lattice(segment.first_pass)
    return json.dumps(record).encode()


def _read_transcript(report_mismatch: Callable[[], None], entry: JournalEntry) -> Transcript:
    record = json.loads(entry.data)
    if record.get("is_mismatched"):
        report_mismatch()

    def read_details() -> TranscriptDetails:
        words = tuple(Word(**fields) for fields in record["words"])
        return TranscriptDetails(words, record["score"], record["scores"])

    return Transcript(record["text"], read_details)


def _read_result(entry: JournalEntry) -> UtteranceResult:
    record = json.loads(entry.data)
    first_pass = final = deserialise_lattice(json.loads(record["final"]))
    if "first_pass" in record:
        first_pass = deserialise_lattice(json.loads(record["first_pass"]))
    return UtteranceResult(first_pass, final, record.get("greedy"))


def _wait_for_result(run: BatchRun, utterance: Utterance) -> UtteranceResult:
    segments = [_read_result(entry) for entry in run.iter_entries(utterance)]
    return concatenate_results(utterance.id, segments, run.info.word_separator, utterance.origin)
