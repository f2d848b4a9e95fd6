"""The NIST CTM format for time-aligned words."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from asrlm.data.transcript import Word
from asrlm.data.utterance import SpanOrigin
from asrlm.text.normalisation import to_field
from asrlm.utils.errors import InputError

# sclite would count "garden." as a substitution for "garden". Apostrophes, hyphens, brackets and
# symbols are not stripped, since they belong to tokens such as "boys'", "th-", "<unk>" and "C++".
_OPENING_PUNCTUATION = '"“„«¿¡「『'
_CLOSING_PUNCTUATION = '.,;:!?…"“”»、。，；：！？」』،؛؟।'  # noqa: RUF001
_INITIALISM = re.compile(r"([^\W\d]\.)+[^\W\d]")  # Such as "U.S", without its last full stop.

_BLOCK_LINES = 10_000


def format_ctm_words(words: Iterable[Word], origin: SpanOrigin, is_verbatim: bool = False) -> str:
    """Return a line `recording_id channel start duration word confidence` for each word.

    Times are in seconds from the start of the recording. Whitespace inside an id or a word becomes
    underscores. Sentence punctuation is stripped from the words, unless `is_verbatim`.
    """
    prefix = f"{to_field(origin.recording_id)} {origin.channel}"
    lines = []
    for word in words:
        start, duration = origin.offset + word.start, word.end - word.start
        if token := to_field(word.text if is_verbatim else _strip_punctuation(word.text)):
            lines.append(f"{prefix} {start:.2f} {duration:.2f} {token} {word.confidence:.3f}\n")
    return "".join(lines)


def _strip_punctuation(text: str) -> str:
    """Return the word without the punctuation around it. An initialism keeps its full stops."""
    token = text.lstrip(_OPENING_PUNCTUATION).rstrip(_CLOSING_PUNCTUATION)
    is_initialism = _INITIALISM.fullmatch(token) and f"{token}." in text
    return f"{token}." if is_initialism else token


class CtmSorter:
    """Sorts CTM lines by recording, channel and start time, as sclite requires.

    The order is that of `LC_ALL=C sort -s -k1,1 -k2,2 -k3,3n`. The lines are held in a temporary
    database, which spills to disk, so memory does not grow with their number.
    """

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.execute("create table lines (recording, channel, start, line)")

    def add_lines(self, text: str) -> None:
        """Store whole lines of `format_ctm_words`."""
        rows = []
        for line in text.encode(errors="surrogateescape").splitlines(keepends=True):
            recording_id, channel, start, _ = line.split(maxsplit=3)
            rows.append((recording_id, channel, float(start), line))
        with _convert_database_errors():
            self._connection.executemany("insert into lines values (?, ?, ?, ?)", rows)

    def iter_sorted_text(self) -> Iterator[str]:
        """Yield the sorted lines, many at a time."""
        query = "select line from lines order by recording, channel, start, rowid"
        with _convert_database_errors():
            cursor = self._connection.execute(query)
            while rows := cursor.fetchmany(_BLOCK_LINES):
                yield b"".join(line for (line,) in rows).decode(errors="surrogateescape")

    def close(self) -> None:
        """Delete the temporary database."""
        self._connection.close()


@contextmanager
def _convert_database_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise InputError(f"the temporary file for sorting CTM: {error}") from None
