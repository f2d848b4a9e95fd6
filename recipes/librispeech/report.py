"""One test set's report: its table, HTML page, transcripts and JSON, beside published results."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from data_sets import DataSet
from shards import Shard
from stages import StageOutput

from asrlm.data.presets import SMALL_MODEL
from asrlm.evaluation.comparison import Comparison
from asrlm.evaluation.json_report import serialise_system
from asrlm.evaluation.references import References
from asrlm.evaluation.tables import format_summary
from asrlm.utils.files import open_text_writer

# The published WERs of SMALL_MODEL in percent, by set and stage.
_PUBLISHED_WERS = {
    "test-clean": {"greedy": "3.4", "n-gram": "2.59"},
    "test-other": {"greedy": "8.6", "n-gram": "6.46"},
}


class StageResults(NamedTuple):
    """The hypotheses of every stage for one test set."""

    outputs: dict[str, StageOutput]  # By stage name, in the table's order, without the oracle.
    oracle_texts: dict[str, str]  # By utterance id.
    compared_pairs: list[tuple[str, str]]  # The stages whose difference is tested.


class SetReport(NamedTuple):
    """One test set's part of results.txt and of results.jsonl."""

    text: str
    json_lines: list[str]  # One for each stage.


def write_set_report(
    directory: Path,
    test_set: DataSet,
    results: StageResults,
    *,
    audio_minutes: float,
    notes: Mapping[str, str],
    normalise: str,
) -> SetReport:
    """Score the results, write SET.html and each SET.STAGE.txt, and return the remaining reports.

    `notes` are lines for the report, by heading. `normalise` is the scoring's text normalisation.
    """
    texts_by_stage = {stage: output.texts for stage, output in results.outputs.items()}
    texts_by_stage["oracle"] = results.oracle_texts
    references = References(test_set.references, speakers=test_set.speakers, normalise=normalise)
    comparison = Comparison(references, texts_by_stage, results.compared_pairs)
    comparison.notes.update(notes)

    timings = {stage: output.timing for stage, output in results.outputs.items()}
    columns = {
        "Seconds": {stage: f"{timing.seconds:.2f}" for stage, timing in timings.items()},
        "CPU s": {stage: f"{timing.cpu_seconds:.2f}" for stage, timing in timings.items()},
    }
    if published_set := _find_published_set(test_set):
        columns["Published"] = _PUBLISHED_WERS[published_set]
        comparison.notes["Published"] = (
            f"for {SMALL_MODEL} on the whole of {published_set}; the n-gram there is the official "
            "4-gram, trained on far more text than the bundled one"
        )

    title = f"{test_set.name}, {audio_minutes:.1f} minutes"
    final_stage = list(results.outputs)[-1]
    baseline_stage = "greedy" if final_stage == "n-gram" else "n-gram"
    comparison.write_html(
        directory / f"{test_set.name}.html",
        title=title,
        noun="Stage",
        columns=columns,
        focus=(baseline_stage, final_stage),
    )
    json_lines = []
    for stage, texts in texts_by_stage.items():
        lines = (f"{utterance_id} {text}".rstrip() for utterance_id, text in texts.items())
        write_lines(directory / f"{test_set.name}.{to_file_name(stage)}.txt", lines)
        entry = {"set": test_set.name, "stage": stage, **serialise_system(comparison, stage)}
        if timing := timings.get(stage):
            entry |= {"seconds": timing.seconds, "cpu_seconds": timing.cpu_seconds}
        json_lines.append(json.dumps(entry))
    return SetReport(f"{title}\n\n{format_summary(comparison, 'stage', columns)}", json_lines)


def build_set_notes(
    test_set: DataSet, shards: Sequence[Shard], dev_sets: Sequence[DataSet]
) -> dict[str, str]:
    """Return notes, by heading, on the acoustic model's time and on overlap with the dev sets."""
    acoustic_note = "the emissions were stored"
    if timings := [shard.acoustic_timing for shard in shards if shard.acoustic_timing]:
        seconds = sum(timing.seconds for timing in timings)
        cpu_seconds = sum(timing.cpu_seconds for timing in timings)
        acoustic_note = (
            f"the acoustic model took {seconds:.1f} s ({cpu_seconds:.1f} CPU s) before them"
        )
    notes = {"Times": f"of each stage alone, without loading; {acoustic_note}"}
    dev_utterances = {item for dev_set in dev_sets for item in dev_set.references.items()}
    if overlap_count := len(dev_utterances & test_set.references.items()):
        notes["Not a fair test"] = f"{overlap_count:,} of these utterances were also tuned on"
    return notes


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write the lines to path atomically, each with a newline."""
    with open_text_writer(path) as write:
        write("".join(f"{line}\n" for line in lines))


def to_file_name(title: str) -> str:
    """Return title with each run of characters other than letters, digits, _ and . as a hyphen."""
    return re.sub(r"[^\w.]+", "-", title).strip("-")


def _find_published_set(test_set: DataSet) -> str | None:
    """Return the set with published WERs that test_set is, or, going by its name, a subset of."""
    if test_set.model != SMALL_MODEL:
        return None
    return next((name for name in _PUBLISHED_WERS if test_set.name.startswith(name)), None)
