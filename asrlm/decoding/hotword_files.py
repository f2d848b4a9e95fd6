"""Hotword files: a list that a person typed, or a table that a spreadsheet exported.

A table has a header row that names its columns. Each line of a list has one hotword in the syntax
of `Hotword.parse`, or several between commas or semicolons. A line that has two plausible meanings
is refused, because a name that is taken for a spoken form would be printed as another name.
"""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from asrlm.decoding.hotword import (
    MAX_HOTWORD_CHARACTERS,
    MAX_HOTWORDS,
    Hotword,
    is_weight,
    parse_weight,
)
from asrlm.runtime.garbage_collection import pause_garbage_collection
from asrlm.utils.errors import InputError, add_error_context

log = logging.getLogger(__name__)

_MAX_TITLE_LINES = 5  # Above the header row.
_MAX_ROWS = _MAX_TITLE_LINES + 1 + MAX_HOTWORDS
_MAX_CELL_CHARACTERS = 100_000  # Below the csv module's limit, which is a global setting.
_DELIMITERS = "\t;,"  # In order of precedence.
_CSV_SYNTAX_PATTERN = re.compile(f'[{_DELIMITERS}"]')
_ASCII_DELIMITERS = {"，": ",", "、": ",", "；": ";"}
_QUOTED_TEXT_PATTERN = re.compile(r'"[^"]*"')
_OPEN_QUOTE_PATTERN = re.compile(f'(?:^|[{_DELIMITERS}]) *"')
_WIDE_DELIMITER_PATTERN = re.compile(f"{_QUOTED_TEXT_PATTERN.pattern}|[，、；]")
_COMMENT_PATTERN = re.compile(r"#(\s|$)|sep=.$")  # The latter is Excel's delimiter declaration.
_DECIMAL_COMMA_PATTERN = re.compile(r"(:\s*[-+\u2212]?\d+),(?=\d)")
# A comma that is part of a hotword, as in `1,000` and `Acme, Inc.`.
_INNER_COMMA_PATTERN = re.compile(r"(?<=\d),(?=\d{3}\b)|,(?= (?:Inc|Ltd|LLC|Jr|Sr)\b)")
_COMMA_PLACEHOLDER = "\ue000"  # From the private use area.

# The titles of each kind of column, in lower case and without spaces or punctuation.
_TITLE_PATTERNS = {
    "text": re.compile(r"(hotword|keyword|word|phrase|term|text|name|fullname)s?"),
    "first": re.compile(r"(first|given|fore)(names?)?"),
    "middle": re.compile(r"middle(names?)?"),
    "last": re.compile(r"(last|family)(names?)?|surnames?"),
    "weight": re.compile(r"(weight|boost|score|bias)s?"),
    "spoken": re.compile(r"spoken(forms?)?\d*|pronunciations?|soundslike"),
}
_NAME_COLUMNS = ("first", "middle", "last")


class _Row(NamedTuple):
    """A line that is neither empty nor a comment."""

    location: str  # The file and the line number, for messages.
    line: str

    @property
    def delimiter(self) -> str:
        """The first of _DELIMITERS that the line has outside quotes, or else a tab."""
        text = _QUOTED_TEXT_PATTERN.sub("", self.line.strip())
        return next((delimiter for delimiter in _DELIMITERS if delimiter in text), "\t")

    def split_cells(self, delimiter: str | None = None) -> list[str]:
        """Return the cells without quotes or outer spaces. None selects the line's delimiter."""
        line = self.line
        if not _CSV_SYNTAX_PATTERN.search(line):
            return [" ".join(line.split())]
        delimiter = delimiter or self.delimiter
        if delimiter == ",":
            line = _DECIMAL_COMMA_PATTERN.sub(r"\1.", line)
            line = _INNER_COMMA_PATTERN.sub(_COMMA_PLACEHOLDER, line)
        if '"' in line and _OPEN_QUOTE_PATTERN.search(_QUOTED_TEXT_PATTERN.sub("_", line)):
            raise InputError(f"{self.location}: a quotation mark is not closed on this line")
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:  # A cell is too long for the csv module.
            cells = [line]
        if max(map(len, cells)) > _MAX_CELL_CHARACTERS:
            raise InputError(
                f"{self.location}: a hotword must have at most {MAX_HOTWORD_CHARACTERS:,} "
                f"characters, got a cell of over {_MAX_CELL_CHARACTERS:,}"
            )
        return [" ".join(cell.replace(_COMMA_PLACEHOLDER, ",").split()) for cell in cells]


@pause_garbage_collection()
def parse_hotword_lines(lines: Iterable[str], source: str) -> list[Hotword]:
    """Return the hotwords in the lines of a file. `source` names the file in messages."""
    rows = list(islice(_iter_rows(lines, source), _MAX_ROWS + 1))
    _check_count(len(rows), _MAX_ROWS, source)
    for row in rows:
        if len(row.line) > MAX_HOTWORDS:  # One line can hold a whole list.
            _check_count(sum(map(row.line.count, _DELIMITERS)), MAX_HOTWORDS, source)

    header_index, columns = _find_header(rows)
    delimiter = rows[header_index].delimiter if columns else None
    hotwords: list[Hotword] = []
    for row in rows[header_index + 1 :]:
        cells = row.split_cells(delimiter)
        with add_error_context(row.location):
            hotwords += _parse_table_row(cells, columns) if columns else _parse_list_row(cells, row)
        _check_count(len(hotwords), MAX_HOTWORDS, source)
    if columns and not hotwords:
        raise InputError(f"{rows[header_index].location}: there are no hotwords under this header")
    return hotwords


def _check_count(count: int, max_count: int, source: str) -> None:
    if count > max_count:
        raise InputError(f"{source}: there are more than {MAX_HOTWORDS:,} hotwords")


def _iter_rows(lines: Iterable[str], source: str) -> Iterator[_Row]:
    """Yield the lines that have text, with East Asian delimiters outside quotes as ASCII ones."""
    for line_number, line in enumerate(lines, 1):
        if line.strip(f'{_DELIMITERS}" \r\n') and not _COMMENT_PATTERN.match(line.strip()):
            if not line.isascii():
                line = _WIDE_DELIMITER_PATTERN.sub(_convert_wide_delimiter, line)
            yield _Row(f"{source}, line {line_number}", line.rstrip("\r\n"))


def _convert_wide_delimiter(match: re.Match[str]) -> str:
    return _ASCII_DELIMITERS.get(match[0], match[0])


def _find_header(rows: Sequence[_Row]) -> tuple[int, list[str | None]]:
    """Return the header's index in `rows`, and the kind of each column, or None if it is unknown.

    For a list there are no columns, and the index is -1, or 0 if its first row is a title.
    """
    for index, (row, next_row) in enumerate(islice(pairwise(rows), _MAX_TITLE_LINES + 1)):
        titles = row.split_cells()
        if sum(map(bool, titles)) < 2:
            continue
        columns = list(map(_identify_column, titles))
        if "last" in columns and "first" not in columns:  # As in `Name, Surname`.
            columns = ["first" if column == "text" else column for column in columns]
        if "text" in columns or {"first", "last"} <= set(columns):
            if ignored := [title for title in titles if title and not _identify_column(title)]:
                log.warning("%s: ignoring the columns %s", row.location, ", ".join(ignored))
            if index:
                log.warning("%s: ignoring the text above this header row", row.location)
            return index, columns
        next_cells = next_row.split_cells()
        has_weights = len(titles) == len(next_cells) == 2 and is_weight(next_cells[1])
        if index == 0 and has_weights and titles[1].isalpha() and titles[1].istitle():
            log.warning("%s: taking %r as the title of the weights", row.location, titles[1])
            return index, ["text", "weight"]
        break
    if len(rows) > 1 and _identify_column(rows[0].line) == "text":
        log.warning("%s: taking %r as a title", rows[0].location, rows[0].line.strip())
        return 0, []
    return -1, []


def _identify_column(title: str) -> str | None:
    key = re.sub(r"[\W_]", "", title.lower())
    return next((kind for kind, pattern in _TITLE_PATTERNS.items() if pattern.fullmatch(key)), None)


def _parse_table_row(cells: Sequence[str], columns: Sequence[str | None]) -> Iterator[Hotword]:
    """Yield the hotword of a row under a header, unless its text is empty."""
    if any(cells[len(columns) :]):
        raise InputError(
            f"there are {len(cells)} cells under {len(columns)} column titles; "
            "put quotes around a value that contains the delimiter"
        )

    def get_cells(kind: str) -> list[str]:
        pairs = zip(columns, cells, strict=False)
        return [cell for column, cell in pairs if column == kind and cell]

    full_name = " ".join(cell for kind in _NAME_COLUMNS for cell in get_cells(kind))
    weight = next(map(parse_weight, get_cells("weight")), None)
    spoken_forms = [form.strip() for cell in get_cells("spoken") for form in cell.split("|")]
    for text in get_cells("text") or filter(None, [full_name]):
        yield Hotword(text, weight, list(filter(None, spoken_forms)))


def _parse_list_row(cells: Sequence[str], row: _Row) -> list[Hotword]:
    """Return the hotwords on a line of a file that has no header."""
    cells = list(filter(None, cells))
    if not cells:
        return []
    if len(cells) == 1:
        return [Hotword.parse(cells[0])]
    if len(cells) == 2 and is_weight(cells[1]):
        return [Hotword.parse("\t".join(cells))]
    if row.delimiter == "\t":
        _check_spoken_cells(cells)
        return [Hotword.parse("\t".join(cells))]

    hotwords = list(map(Hotword.parse, cells))
    # A weight or a spoken form that only some cells have could be meant for the whole line.
    has_settings = {hotword.weight is not None or bool(hotword.spoken) for hotword in hotwords}
    if any(map(is_weight, cells)) or len(has_settings) > 1:
        raise InputError(
            f"cannot tell whether {row.line.strip()!r:.60} is one hotword or several; "
            f"put one on each line, in quotes if it contains {row.delimiter!r}, "
            "or add a header row such as text,spoken,weight"
        )
    return hotwords


def _check_spoken_cells(cells: Sequence[str]) -> None:
    """Raise InputError if a cell that would be a spoken form of the first looks like a name."""
    if is_weight(cells[0]):
        raise InputError(f"expected a hotword in the first column, got the number {cells[0]}")
    for cell in cells[1:]:
        if any(len(word) > 1 and word[0].isupper() for word in cell.split()):
            raise InputError(
                f"{cell!r} after a tab could be a last name, another hotword or a spoken form of "
                f"{cells[0]!r}; add a header row such as First, Last or Text, Spoken"
            )
