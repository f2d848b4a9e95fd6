"""Comparison of systems whose references and hypotheses are in transcript files."""

import os
from collections.abc import Sequence
from typing import Unpack

from asrlm.evaluation.comparison import Comparison
from asrlm.evaluation.references import References, ScoringOptions
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.evaluation.transcripts import read_evaluation_files
from asrlm.evaluation.wer import warn_missing_hypotheses, warn_number_mismatches
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike
from asrlm.utils.type_checks import to_list

# How the reports describe each format. A format that is absent here is shown by its name.
_FORMAT_DESCRIPTIONS = {
    "kaldi": "ID words",
    "ctm": "CTM",
    "stm": "STM",
    "srt": "SRT",
    "vtt": "WebVTT",
    "ass": "SubStation Alpha",
    "whisper": "Whisper's console output",
    "nlp": "NLP",
    "json": "JSON",
    "table": "a table",
    "lines": "plain lines",
    "whole": "one text",
}


def compare_files(
    references: PathLike,
    *hypotheses: PathLike,
    names: Sequence[str] | None = None,
    format: str | None = None,
    ref_format: str | None = None,
    ref_column: str | int | None = None,
    hyp_column: str | int | None = None,
    id_column: str | int | None = None,
    **options: Unpack[ScoringOptions],
) -> Comparison:
    """Score each file of `hypotheses` against `references`, and test their WER differences.

    The test is a paired, two-sided bootstrap, with Holm's correction across pairs of systems.

    Args:
        references: A transcript file or a directory, as for `read_transcripts`.
        hypotheses: The same for each system.
        names: The name of each system in the reports. The default is its path.
        format: The format of the input files whose suffix does not imply one: "kaldi"
            (`ID WORDS`), "trn", "ctm", "stm", "srt", "vtt", "ass", "whisper" (its console output),
            "nlp", "json", "table" (CSV or TSV), "lines" (one utterance on each line) or "whole"
            (the file is one utterance). The last two have no ids, and are paired by order. The
            default is to detect the format.
        ref_format: The format of `references`, regardless of its suffix.
        ref_column: The name, or number from 1, of the column or JSON key that has the references.
        hyp_column: The same for the hypotheses, in each system's file that is a table or JSON.
        id_column: The same for the utterance ids, in all such files.
        options: The keywords of `asrlm.wer`, for text normalisation (`normalise`, `drop_tags`,
            `optional_words`, `split_characters`) and resampling (`speakers`, `resample`, `seed`).
    """
    for name, path in [("references", references), *(("hypotheses", path) for path in hypotheses)]:
        if not isinstance(path, str | os.PathLike):
            raise InputError(
                f"`{name}` must be a path, got {type(path).__name__}; `compare` takes texts"
            )
    paths = list(map(os.fsdecode, hypotheses))
    names = paths if names is None else to_list(names, str, "names")
    if len(names) != len(paths):
        raise InputError(f"expected `names` for each of the {len(paths)} systems, got {len(names)}")
    reference_table, hypothesis_tables = read_evaluation_files(
        references,
        hypotheses,
        format=format,
        ref_format=ref_format,
        ref_column=ref_column,
        hyp_column=hyp_column,
        id_column=id_column,
    )
    systems: dict[str, TranscriptTable] = {}
    for name, table in zip(names, hypothesis_tables, strict=True):
        if name in systems:
            name = f"{name} ({len(systems) + 1})"
        systems[name] = table

    comparison = Comparison(References(reference_table, **options), systems)
    comparison.notes["Read"] = _describe_formats(reference_table, hypothesis_tables)
    for path, score in zip(paths, comparison.scores.values(), strict=True):
        warn_missing_hypotheses(score, path)
    warn_number_mismatches(comparison.count_number_mismatches())
    return comparison


def _describe_formats(references: TranscriptTable, systems: Sequence[TranscriptTable]) -> str:
    """Return the line of the report that states how the files were read."""
    reference_description, *descriptions = (
        _FORMAT_DESCRIPTIONS.get(table.format, table.format) for table in (references, *systems)
    )
    hypothesis_description = " and ".join(dict.fromkeys(descriptions))
    line = f"references as {reference_description}, hypotheses as {hypothesis_description}"
    if not all(table.has_ids for table in (references, *systems)):
        line += ", paired in order"
    elif references.is_split_by_time:
        line += ", paired by time with each segment"
    elif references.format == "stm":
        line += ", paired by channel"
    return line
