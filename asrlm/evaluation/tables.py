"""The evaluation report as plain text: tables of error rates, confusions and alignments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from asrlm.evaluation.alignment import ERROR_KINDS, WordPair
from asrlm.evaluation.formatting import (
    format_columns,
    format_interval,
    format_percent,
    measure_display_width,
)
from asrlm.evaluation.significance import ComparisonResults
from asrlm.evaluation.wer import SystemScore, WordErrors

# The cells of additional table columns: by column heading, then by row name.
ExtraColumns = Mapping[str, Mapping[str, str]]

SPLIT_CHARACTERS_HINT = "To align and test characters, add `split_characters=True`."

_MAX_ALIGNMENT_WIDTH = 94  # Terminal columns, excluding the row label.
_ALIGNMENT_ROW_LABELS = ("REF:", "HYP:", "    ")
_ALIGNMENT_MARKS = {"correct": " ", "substitution": "S", "deletion": "D", "insertion": "I"}


@dataclass(frozen=True)
class ReportDetails:
    """The optional sections that a text or JSON report has for each system."""

    has_speakers: bool = False  # The error rates of each speaker.
    max_confusions: int = 0  # The number of most frequent errors to list, of each kind.
    has_alignments: bool = False  # The alignment of each utterance that has errors.


def format_text_report(
    comparison: ComparisonResults, details: ReportDetails, split_hint: str = SPLIT_CHARACTERS_HINT
) -> str:
    """Return the report on a comparison of files: each system's details, then the summary.

    `split_hint` is as in `format_summary`.
    """
    sections: list[str] = []
    for name, score in comparison.scores.items():
        sections.extend(_iter_detail_sections(name, score, details))
    sections.append(format_summary(comparison, "file", split_hint=split_hint))
    return "\n\n".join(sections)


def format_summary(
    comparison: ComparisonResults,
    title: str = "system",
    columns: ExtraColumns | None = None,
    split_hint: str = SPLIT_CHARACTERS_HINT,
) -> str:
    """Return the table of error rates, the significance tests and the description of the method.

    `title` heads the column of system names, and `columns` are appended to the table. `split_hint`
    tells the reader how to score characters; it is shown for a script without word spacing.
    """
    scores = comparison.scores
    intervals = {name: format_interval(score.interval) for name, score in scores.items()}
    extra_columns = {"WER's interval": intervals, **(columns or {})}
    sections = [_format_extended_table(title, scores, extra_columns)]
    if comparison.references.needs_cer:
        sections.append(f"{format_cer_hint(scores)}\n{split_hint}")
    if comparison.differences:
        sections.append("\n".join(map(str, comparison.differences)))
    sections.append("\n".join(f"{term}: {line}." for term, line in comparison.methods.items()))
    return "\n\n".join(sections)


def format_cer_hint(scores: Mapping[str, SystemScore]) -> str:
    """Return the sentence that gives each system's CER, for a script without word spacing."""
    rates = ", ".join(f"{format_percent(score.cer)}% for {name}" for name, score in scores.items())
    return f"This script has no spaces between words, so go by CER: {rates}."


def format_error_table(title: str, rows: Mapping[str, WordErrors]) -> str:
    """Return a table of WER and error counts. `title` heads the column of the keys of `rows`."""
    name_width = max(map(len, [title, *rows]))
    lines = [f"{title:{name_width}}    WER %     sub     del     ins    words"]
    for name, errors in rows.items():
        counts = f"{errors.substitutions:8}{errors.deletions:8}{errors.insertions:8}"
        lines.append(f"{name:{name_width}}{format_percent(errors.wer):>9}{counts}{errors.words:9}")
    return "\n".join(lines)


def _format_extended_table(
    title: str, rows: Mapping[str, WordErrors], extra_columns: ExtraColumns
) -> str:
    """Return the table of `format_error_table`, extended with CER, SER and `extra_columns`."""
    extension_rows = [["CER %", "SER %", *extra_columns]]
    for name, errors in rows.items():
        extra_cells = [column.get(name, "") for column in extra_columns.values()]
        extension_rows.append(
            [format_percent(errors.cer), format_percent(errors.ser), *extra_cells]
        )
    left_lines = format_error_table(title, rows).split("\n")
    right_lines = format_columns(extension_rows, left_aligned_count=0).split("\n")
    return "\n".join(
        f"{left}   {right}" for left, right in zip(left_lines, right_lines, strict=False)
    )


def _iter_detail_sections(name: str, score: SystemScore, details: ReportDetails) -> Iterator[str]:
    if details.has_speakers:
        yield f"{name}, by speaker:\n{_format_speaker_table(score)}"
    if details.max_confusions:
        table = _format_confusion_table(score, details.max_confusions)
        yield f"{name}, commonest errors:\n{table}"
    if details.has_alignments:
        for utterance_id, errors in score.iter_utterances_with_errors():
            heading = f"{name}, {utterance_id}: {errors.errors} of {errors.words} words wrong"
            yield f"{heading}\n{_format_alignment(score.alignment(utterance_id))}"


def _format_speaker_table(score: SystemScore) -> str:
    counts = {speaker: str(errors.utterances) for speaker, errors in score.by_speaker.items()}
    return _format_extended_table("speaker", score.by_speaker, {"utterances": counts})


def _format_confusion_table(score: SystemScore, max_confusions: int) -> str:
    """Return the most frequent errors with their counts, in one column for each kind of error."""
    columns = []
    for kind in ERROR_KINDS:
        confusions = score.confusions(max_confusions, kind)
        count_width = max((len(str(count)) for _, count in confusions), default=0)
        column = [f"{kind}s"]
        for pair, count in confusions:
            words = " -> ".join(word for word in pair if word)
            column.append(f"{count:{count_width}} {words}")
        columns.append(column)
    rows = list(zip_longest(*columns, fillvalue=""))
    return format_columns(rows, left_aligned_count=len(columns))


def _format_alignment(pairs: Sequence[WordPair]) -> str:
    """Return the reference above the hypothesis, with S, D or I below each error.

    Asterisks stand for a missing word. A long alignment wraps into several groups of three rows.
    """
    lines: list[str] = []
    rows = list(_ALIGNMENT_ROW_LABELS)
    row_width = 0
    for pair in pairs:
        column_width = max(map(measure_display_width, pair))
        if row_width and row_width + column_width > _MAX_ALIGNMENT_WIDTH:
            lines += rows
            rows = list(_ALIGNMENT_ROW_LABELS)
            row_width = 0
        gap = "*" * column_width
        cells = (pair.reference or gap, pair.hypothesis or gap, _ALIGNMENT_MARKS[pair.kind])
        for index, cell in enumerate(cells):
            padding = " " * (column_width - measure_display_width(cell))
            rows[index] += f" {cell}{padding}"
        row_width += column_width + 1
    return "\n".join(line.rstrip() for line in lines + rows)
