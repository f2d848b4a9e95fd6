"""Readers for word lists and bilingual dictionaries, as plain text or exported spreadsheets."""

import re

from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, read_lines

# A tab, a semicolon, or a comma that is not between digits, as the one in "1,000" is.
_DELIMITER_PATTERN = re.compile(r"\t|;|(?<!\d),|,(?!\d)")


def split_fields(line: str) -> list[str]:
    """Return the non-empty fields of `line`, without surrounding quotation marks.

    Fields are delimited by tabs, commas and semicolons or, if that gives one field, by spaces.
    """
    cells = [cell.strip().strip('"').strip() for cell in _DELIMITER_PATTERN.split(line)]
    fields = [cell for cell in cells if cell]
    return fields[0].split() if len(fields) == 1 else fields


def read_words(path: PathLike) -> list[str]:
    """Return the fields of all lines of a file, in order."""
    words = [word for _, line in read_lines(path) for word in split_fields(line)]
    if not words:
        raise InputError(f"{path}: contains no words")
    return words


def read_word_pairs(path: PathLike) -> list[tuple[str, str]]:
    """Return the (word, translation) pair on each line of a file."""
    pairs = []
    for line_number, line in read_lines(path):
        fields = split_fields(line)
        if len(fields) == 2:
            pairs.append((fields[0], fields[1]))
        elif fields:
            raise InputError(
                f"{path}, line {line_number}: expected a word and one translation, "
                f"got {len(fields)} fields"
            )
    if not pairs:
        raise InputError(f"{path}: contains no word pairs")
    return pairs
