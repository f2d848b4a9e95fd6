"""The record that every reader yields, and the source of lines that it reads."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from asrlm.utils.errors import InputError
from asrlm.utils.files import JsonValue, PathLike, open_text, strip_compression_suffix

SAMPLE_SIZE = 200  # The lines or rows from which a format or a table's layout is detected.
REMOVED_LINE = ""  # Keeps the line numbers. Unlike a blank line, it has no terminator.

_MAX_SAMPLE_LINE_CHARACTERS = 200_000
_BYTE_ORDER_MARK = "\ufeff"
_CODE_FENCE_PATTERN = re.compile(r"```+ ?[\w-]*\s*")
_COLOUR_CODE_PATTERN = re.compile(r"\x1b\[[\d;]*[mK]")


class Record(NamedTuple):
    """An utterance, a segment, a cue or a word. A field that its format lacks is None."""

    line_number: int  # Counted from 1.
    text: str | None  # None only where `Purpose` makes the text optional.
    id: str | None = None  # Of the utterance or, in CTM and STM, of the recording.
    audio_path: str | None = None  # As in the file, so it may be relative.
    speaker: str | None = None
    channel: str | None = None  # As in the file, such as "A" or "1".
    start: float | None = None  # In seconds.
    end: float | None = None  # In seconds.
    confidence: float | None = None  # Of a CTM word, if it is a probability.
    # The words of each branch of a CTM alternation, for which `text` is `{ a / b }`.
    alternatives: tuple[tuple["Record", ...], ...] = ()
    is_excluded: bool = False  # An STM segment whose time span is not to be scored.


class LineSource(NamedTuple):
    """The unparsed lines of a file, which may end with white space."""

    path: str
    lines: Iterable[str]  # Includes blank lines. An iterator can be read only once.
    sample: Sequence[str]  # The first non-blank lines, stripped, for detection.

    @classmethod
    def from_lines(
        cls, path: PathLike, lines: Iterable[str], first_lines: Iterable[str]
    ) -> "LineSource":
        """Return a source of `lines` whose sample is taken from `first_lines`.

        Markdown's code fences and a terminal's colour codes are removed. The lines can be iterated
        repeatedly if `lines` is a list.
        """
        clean_lines = map(_remove_markup, lines)
        lines = list(clean_lines) if isinstance(lines, list) else clean_lines
        stripped_lines = map(_strip_line, map(_remove_markup, first_lines))
        sample = [
            line[:_MAX_SAMPLE_LINE_CHARACTERS]
            for line in islice(filter(None, stripped_lines), SAMPLE_SIZE)
        ]
        return cls(os.fspath(path), lines, sample)

    @classmethod
    def read(cls, path: PathLike) -> "LineSource":
        """Load a file, which may be compressed. Its lines can be iterated repeatedly."""
        with open_text(path) as file:
            lines = list(file)
        if lines and "\0" in lines[0]:  # UTF-16 text and binary data can be valid UTF-8.
            raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")
        return cls.from_lines(path, lines, lines)

    def iter_raw_lines(self) -> Iterator[str]:
        """Yield every line without its terminator."""
        # Concatenated files have byte order marks in the middle.
        return (line.replace(_BYTE_ORDER_MARK, "").rstrip("\n") for line in self.lines)

    def iter_lines(self, comment_prefix: str | tuple[str, ...] = ()) -> Iterator[tuple[int, str]]:
        """Yield (line number, stripped line) for each line that is neither blank nor a comment."""
        for line_number, raw_line in enumerate(self.lines, 1):
            line = raw_line.replace(_BYTE_ORDER_MARK, "").strip()
            if line and not line.startswith(comment_prefix):
                yield line_number, line

    def make_error(self, line_number: int, cause: object) -> InputError:
        """Return an error whose message begins with the path and the line number."""
        return InputError(f"{self.path}, line {line_number}: {cause}")


def _strip_line(line: str) -> str:
    """Return `line` without surrounding white space, except the tabs of a row's last cells."""
    line = line.lstrip(_BYTE_ORDER_MARK).lstrip()
    return line.rstrip(" \r\n") if "\t" in line.rstrip() else line.rstrip()


def _remove_markup(line: str) -> str:
    if "```" in line and _CODE_FENCE_PATTERN.fullmatch(line):
        return REMOVED_LINE
    return _COLOUR_CODE_PATTERN.sub("", line) if "\x1b" in line else line


def get_suffix(path: PathLike) -> str:
    """Return the suffix of `path` in lower case, ignoring that of a compression format."""
    return Path(strip_compression_suffix(path)).suffix.lower()


def is_majority(conditions: Iterable[object]) -> bool:
    """Return whether more than half of `conditions` are true."""
    flags = list(map(bool, conditions))
    return 2 * sum(flags) > len(flags)


def is_finite_number(field: str) -> bool:
    """Return whether `field` is a finite float. Python also parses ids such as 84_121123 as one."""
    try:
        return math.isfinite(float(field)) and "_" not in field
    except ValueError:
        return False


def parse_seconds(value: JsonValue, field_name: str) -> float:
    """Convert a number or a string to a finite time >= 0. An InputError names `field_name`."""
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{field_name} must be a number of seconds >= 0, got {value!r:.40}")
    return seconds
