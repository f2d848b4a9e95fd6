"""Delimited tables: CSV, TSV, pipe-separated lists such as LJSpeech's, and rev.com's NLP."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from more_itertools import locate, peekable, rstrip

from asrlm.records.columns import (
    AUDIO_PATH_PATTERN,
    ColumnRequest,
    is_known_name,
    is_text_name,
    normalise_name,
)
from asrlm.records.kaldi import has_id_syntax
from asrlm.records.record import LineSource, Record, get_suffix, is_finite_number, is_majority
from asrlm.records.rows import NumberedRow

TABLE_SUFFIXES = (".csv", ".tsv", ".psv")

_DELIMITERS = "\t|;,"  # In order of precedence, since text contains the later ones more often.
_UNQUOTED_DELIMITERS = "\t|"  # Files with these may leave quotation marks unescaped.
_MAX_TITLE_LINES = 10  # A spreadsheet can have title lines above its header.
_MAX_NAME_WORDS = 4
_MAX_FIELD_CHARACTERS = 1 << 30  # The csv module's default is too small for a long transcript.
_NLP_HEADER_PREFIX = "token|"
_LJSPEECH_NAMES = ("id", "raw_text", "text")

_SUMMARY_LABEL_PATTERN = re.compile(
    r"((grand |sub)?totals?|sum|average|avg|mean|median|overall|summe|gesamt|totale|totaal|итого"
    r"|合计|合計)( \(.*\))?:?",
    re.IGNORECASE,
)
_FIGURE_PATTERN = re.compile(r"[-\d\s.,:%]+")

_NumberedCells = tuple[int, list[str]]


class _Layout(NamedTuple):
    delimiter: str
    names: Sequence[str]  # Normalised. Without a header, they are "1", "2" and so on.
    skipped_line_count: int = 0  # The non-blank lines above the first row.


def is_table(source: LineSource) -> bool:
    """Return whether `source` is a table, by its suffix and first lines."""
    has_suffix = get_suffix(source.path) in TABLE_SUFFIXES
    if _find_header(source.sample, is_known_table=has_suffix):
        return True
    layout = _infer_layout(source.sample)
    if has_suffix or len(layout.names) == 1:
        return len(layout.names) > 1
    rows = [line.split(layout.delimiter) for line in _list_complete_lines(source.sample)]
    if not is_majority(len(row) == len(layout.names) for row in rows):
        return False
    if layout.delimiter == "|":
        return is_majority(" " not in row[0] and re.search(r"[\d_]", row[0]) for row in rows)
    # Two tab-separated columns are Kaldi text, and tabs can also separate the words of a line.
    if layout.delimiter != "\t" or len(layout.names) == 2:
        return False
    return any(" " in cell or is_finite_number(cell) for row in rows for cell in row[1:])


def read_table_rows(source: LineSource, request: ColumnRequest) -> Iterator[NumberedRow]:
    """Yield each row, except blank ones and totals at the end. Absent final cells are empty."""
    requested_names = [normalise_name(name) for name in (request.text, request.id) if name]
    layout = _find_header(source.sample, True, requested_names) or _infer_layout(source.sample)
    return rstrip(_read_rows(source, layout), _is_summary_row)


def is_nlp(sample: Sequence[str]) -> bool:
    """Return whether the first lines of a file have the header of rev.com's NLP format."""
    return bool(sample) and sample[0].lower().startswith(_NLP_HEADER_PREFIX)


def read_nlp(source: LineSource) -> Iterator[Record]:
    """Yield a record without an id for each token of rev.com's NLP format, with its punctuation."""
    if not is_nlp(source.sample):
        raise source.make_error(1, "expected the header token|speaker|ts|endTs|punctuation|...")
    names = list(map(normalise_name, source.sample[0].split("|")))
    for line_number, row in _read_rows(source, _Layout("|", names, skipped_line_count=1)):
        start, end = (
            float(row[name]) if is_finite_number(row.get(name, "")) else None
            for name in ("ts", "end_ts")
        )
        text = "".join(row.get(name, "") for name in ("prepunctuation", "token", "punctuation"))
        yield Record(line_number, text, speaker=row.get("speaker") or None, start=start, end=end)


def _read_rows(source: LineSource, layout: _Layout) -> Iterator[tuple[int, dict[str, str]]]:
    lines = peekable(enumerate(source.iter_raw_lines(), 1))
    non_blank_lines = (line for _, line in lines if line.strip())
    skipped_lines = list(islice(non_blank_lines, layout.skipped_line_count))
    header = _split_line(skipped_lines[-1], layout.delimiter) if skipped_lines else None
    column_count = len(layout.names)
    if layout.delimiter in _UNQUOTED_DELIMITERS:
        rows = _split_loosely_quoted_rows(lines, layout.delimiter, column_count)
    else:
        rows = _split_csv_rows(source, lines, layout.delimiter)

    for line_number, raw_cells in rows:
        cells = [cell.strip() for cell in raw_cells]
        if not any(cells) or cells == header:  # Concatenated files repeat the header.
            continue
        if any(cells[column_count:]):
            expected = "most lines have" if "1" in layout.names else "the header has"
            raise source.make_error(
                line_number,
                f"{len(cells)} fields, but {expected} {column_count}; "
                "enclose the text in quotation marks",
            )
        cells += [""] * (column_count - len(cells))
        yield line_number, dict(zip(layout.names, cells, strict=False))


def _is_summary_row(row: NumberedRow) -> bool:
    """Return whether a row has a label such as "Total", an empty cell, and else only figures."""
    cells = [str(cell) for cell in row[1].values()]
    label, *figures = filter(None, cells)
    has_only_figures = all(map(_FIGURE_PATTERN.fullmatch, figures))
    return bool(_SUMMARY_LABEL_PATTERN.fullmatch(label)) and has_only_figures and "" in cells


def _split_csv_rows(
    source: LineSource, lines: "peekable[tuple[int, str]]", delimiter: str
) -> Iterator[_NumberedCells]:
    """Yield the cells of each row of RFC 4180 CSV, with the number of the row's first line."""
    reader = _parse_csv((f"{line.rstrip()}\n" for _, line in lines), delimiter)
    while lines:
        line_number, _ = lines.peek()
        try:
            yield line_number, next(reader)
        except csv.Error as error:
            raise source.make_error(line_number, f"invalid quotation marks ({error})") from None


def _split_loosely_quoted_rows(
    lines: "peekable[tuple[int, str]]", delimiter: str, column_count: int
) -> Iterator[_NumberedCells]:
    """Yield the cells of each row, whether it is quoted as in CSV or has bare quotation marks.

    Common Voice does not escape a sentence's quotation marks, which need not even be paired. An
    open quotation therefore continues only on lines that have too few cells to be rows.
    """
    for line_number, line in lines:
        row_lines = [line]
        is_open = _has_open_quote(line) and f'{delimiter}"' in delimiter + line
        while is_open and lines and lines.peek()[1].count(delimiter) < column_count - 1:
            row_lines.append(next(lines)[1])
            is_open = not _has_open_quote(row_lines[-1])
        if not is_open:
            row_lines = ["\n".join(row_lines)]
        for offset, row_line in enumerate(row_lines):
            cells = _split_line(row_line, delimiter)
            is_split_by_quotes = len(cells) < column_count == row_line.count(delimiter) + 1
            yield line_number + offset, row_line.split(delimiter) if is_split_by_quotes else cells


def _has_open_quote(line: str) -> bool:
    """Return whether `line` may begin or end a quoted cell that has a line break."""
    return line.count('"') % 2 == 1


def _list_complete_lines(sample: Sequence[str]) -> Sequence[str]:
    """Return the lines without an open quotation, or all lines if there is none."""
    return [line for line in sample if not _has_open_quote(line)] or sample


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return the stripped cells of one row. Quotation marks are text unless they are valid CSV."""
    cells = line.split(delimiter)
    if '"' in line:
        with suppress(csv.Error):
            cells = next(_parse_csv([line.rstrip(" ")], delimiter))
    return [cell.strip() for cell in cells]


def _parse_csv(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    csv.field_size_limit(_MAX_FIELD_CHARACTERS)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _find_header(
    sample: Sequence[str], is_known_table: bool, requested_names: Sequence[str] = ()
) -> _Layout | None:
    """Return the layout if one of the first lines names the columns, with a known name among them.

    Unless `is_known_table`, the evidence must be strong enough to exclude ordinary text.
    """
    best_layout = None
    best_count = 0
    for index, line in enumerate(sample[: _MAX_TITLE_LINES + 1]):
        delimiter = max(_DELIMITERS, key=line.count)
        names = list(map(normalise_name, _split_line(line, delimiter)))
        known_count = sum(
            is_known_name(name) or (name in requested_names and not name.isdecimal())
            for name in names
        )
        rows = sample[index + 1 :]
        if known_count <= best_count:
            continue
        if known_count == 1:  # It may be a row of data whose text is a word such as "file".
            titles = [_split_line(title, delimiter) for title in sample[:index]]
            if _has_values(names) or any(sum(map(bool, title)) >= len(names) for title in titles):
                continue
        if not is_known_table and not _is_unmistakable_header(names, delimiter, known_count, rows):
            continue
        # The index column that pandas writes has no name, and the sample's lines are stripped.
        if delimiter == "\t" and _has_unnamed_first_column(names, rows):
            names.insert(0, "")
        best_layout = _Layout(delimiter, _make_unique(names), index + 1)
        best_count = known_count
    return best_layout


def _is_unmistakable_header(
    names: Sequence[str], delimiter: str, known_count: int, rows: Sequence[str]
) -> bool:
    min_known_count = 1 if delimiter in _UNQUOTED_DELIMITERS else 2
    return (
        len(names) > 1
        and known_count >= min_known_count
        and any(map(is_text_name, names))
        and not _has_values(names)
        and (not rows or is_majority(delimiter in row for row in rows))
    )


def _has_values(names: Sequence[str]) -> bool:
    """Return whether the normalised cells of a line include an id, a number or a sentence."""
    return any(name[-1:].isdigit() or name.count("_") >= _MAX_NAME_WORDS for name in names)


def _has_unnamed_first_column(names: Sequence[str], rows: Sequence[str]) -> bool:
    return is_majority(
        row.count("\t") == len(names) and row.partition("\t")[0].isdecimal() for row in rows
    )


def _make_unique(names: Sequence[str]) -> list[str]:
    """Return `names` with the column number for an empty one, and appended to a repeated one."""
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name or 'column'}_{number}"
        for number, name in enumerate(names, 1)
    ]


def _infer_layout(sample: Sequence[str]) -> _Layout:
    """Return the layout of a table that has no header, or one with only unknown names."""
    # The lines of a cell with a line break have too few cells, but must not be taken for titles.
    max_title_count = next(locate(sample, _has_open_quote), _MAX_TITLE_LINES)
    sample = _list_complete_lines(sample)
    for delimiter in _DELIMITERS:
        rows = [_split_line(line, delimiter) for line in sample]
        row_counts = Counter(len(row) for row in rows if any(row[1:]))
        if not row_counts or _is_punctuation(delimiter, sample):
            continue
        [(column_count, row_count)] = row_counts.most_common(1)
        title_count = 0
        # With two columns, a line with one cell is an id with an empty text instead of a title.
        if column_count > 2 and row_count > 1:
            is_full = [len(row) == column_count and any(row[1:]) for row in rows]
            title_count = min(is_full.index(True), max_title_count, _MAX_TITLE_LINES)
        rows = list(filter(any, rows[title_count:]))
        if 2 * row_count <= len(rows):
            continue
        if len(rows[0]) == column_count and _is_header(rows[0], rows[1:]):
            names = _make_unique(list(map(normalise_name, rows[0])))
            return _Layout(delimiter, names, title_count + 1)
        if delimiter == "|" and _has_ljspeech_rows(rows):
            return _Layout(delimiter, _LJSPEECH_NAMES, title_count)
        names = [str(number) for number in range(1, column_count + 1)]
        return _Layout(delimiter, names, title_count)
    return _Layout("\t", ["1"])


def _is_punctuation(delimiter: str, sample: Sequence[str]) -> bool:
    """Return whether `delimiter` mostly follows words and precedes a space, as in prose."""
    if delimiter in _UNQUOTED_DELIMITERS:
        return False
    parts = (line.partition(delimiter) for line in sample if delimiter in line)
    return is_majority(tail[:1] == " " and not has_id_syntax(head) for head, _, tail in parts)


def _is_header(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `cells` has only names, above a column that always has digits or paths."""

    def is_value(cell: str) -> bool:
        return bool(re.search(r"\d", cell) or AUDIO_PATH_PATTERN.fullmatch(cell))

    if any(map(is_value, cells)) or _has_values(list(map(normalise_name, cells))):
        return False
    columns = zip(*rows, strict=False)
    return any(all(is_value(cell) and " " not in cell for cell in column) for column in columns)


def _has_ljspeech_rows(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the rows are ID|TEXT|NORMALISED TEXT, whose texts mostly begin alike."""
    return is_majority(
        len(row) == len(_LJSPEECH_NAMES) and row[1].split()[:1] == row[2].split()[:1]
        for row in rows
    )
