"""Kaldi's text tables, such as `text`, `wav.scp` and `utt2spk`: one `KEY value` line per entry."""

from collections.abc import Iterable
from typing import NamedTuple

from asrlm.records.kaldi import split_table_line
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, read_lines


class KaldiTableRow(NamedTuple):
    """One line of a table."""

    line_number: int  # Counted from 1.
    key: str  # The first field, such as an utterance id or a recording id.
    value: str  # The rest of the line, which may be empty.


def parse_kaldi_table(
    numbered_lines: Iterable[tuple[int, str]], file_name: PathLike
) -> dict[str, KaldiTableRow]:
    """Return the rows by key, in file order. Raise InputError if a key is repeated.

    `numbered_lines` has the line number and the stripped text of each non-blank line.
    """
    table: dict[str, KaldiTableRow] = {}
    for line_number, line in numbered_lines:
        key, value = split_table_line(line)
        if key in table:
            raise InputError(f"{file_name}, line {line_number}: the id {key} occurs twice")
        table[key] = KaldiTableRow(line_number, key, value)
    return table


def read_kaldi_table(path: PathLike) -> dict[str, KaldiTableRow]:
    """Return the result of `parse_kaldi_table` for a file, which may be compressed."""
    return parse_kaldi_table(read_lines(path), path)
