"""The units that subtitle lines are made of: words, or characters where a script has no spaces."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from asrlm.text.scripts import UNSPACED_CHARACTER, select_separator
from asrlm.utils.errors import InputError

_UNSPACED_PATTERN = re.compile(f"({UNSPACED_CHARACTER})")
_ZERO_WIDTH_CATEGORIES = ("Mn", "Me", "Cf")  # Combining marks and format characters.

# The terms of the duration of a word in slow speech.
_MIN_WORD_SECONDS = 0.2
_MAX_SECONDS_PER_COLUMN = 0.08
_MAX_SECONDS_PER_DIGIT = 0.5


class TimedWord(Protocol):
    """A word with its start and end times in seconds, such as `asrlm.Word`."""

    @property
    def text(self) -> str:
        """The printed word."""

    @property
    def start(self) -> float:
        """Its start, in seconds."""

    @property
    def end(self) -> float:
        """Its end, in seconds."""


class Token(NamedTuple):
    """A text that is never divided between lines."""

    text: str
    start: float  # In seconds.
    end: float  # In seconds.
    separator: str  # Precedes the text, except at the start of a line.


def iter_tokens(words: Iterable[TimedWord], separator: str, line_length: int) -> Iterator[Token]:
    """Yield a token for each word, or for each character of a long word in an unspaced script.

    A multilingual model outputs a whole Japanese or Chinese clause as one word. Its characters
    share its duration equally.
    """
    previous_text = ""
    for word in words:
        if not word.end:
            raise InputError("the words have no times, so they cannot be subtitles")
        is_long = 2 * compute_width(word.text) > line_length
        parts = _UNSPACED_PATTERN.split(word.text) if is_long else [word.text]
        parts = [part for part in parts if part]
        word_separator = select_separator(previous_text, word.text, separator)
        previous_text = word.text
        for index, part in enumerate(parts):
            part_seconds = (estimate_speech_end(word) - word.start) / len(parts)
            start = word.start + index * part_seconds
            yield Token(part, start, start + part_seconds, "" if index else word_separator)


def estimate_speech_end(word: TimedWord) -> float:
    """Return when `word` ends, in seconds, without a pause that its punctuation spans.

    A CTC model often outputs a full stop just before the next word, however much later that is.
    """
    if word.text[-1:].isalnum():
        return word.end
    digit_count = sum(map(str.isdigit, word.text))
    letter_seconds = _MAX_SECONDS_PER_COLUMN * compute_width(word.text)
    max_seconds = _MIN_WORD_SECONDS + letter_seconds + _MAX_SECONDS_PER_DIGIT * digit_count
    return min(word.end, word.start + max_seconds)


def compute_width(text: str) -> int:
    """Return the width of `text` in columns: two for a wide character, and none for an accent."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) not in _ZERO_WIDTH_CATEGORIES
    )
