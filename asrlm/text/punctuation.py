"""The repair of punctuation and case around a word that was deleted, inserted or replaced."""

import re
from collections.abc import Container, Sequence
from functools import lru_cache

from asrlm.text.case import to_initial_capital, to_lower_case
from asrlm.text.normalisation import make_variant_key
from asrlm.text.verbalisation.readings import ABBREVIATIONS, MERIDIEMS
from asrlm.text.verbalisation.word_lists import (
    COMMON_ENGLISH_WORDS,
    MONTHS,
    NON_FINAL_ABBREVIATIONS,
    SENTENCE_STARTERS,
)

_MAX_CACHED_WORDS = 1 << 16
_TERMINATORS = ".?!…。？！؟"
_CLAUSE_MARKS = ",;:、，،"
_OPENING_MARKS = '"“„«([¿¡「『《〈'
_CLOSING_MARKS = "\"'”’»)]」』》〉"
_DASHES = "-–—"
_STOP_RUN_PATTERN = re.compile(f"[{_TERMINATORS}{_CLAUSE_MARKS}]{{2,}}")
_CONVENTIONAL_RUNS = ("...", "?!", "!?")
_INITIALS_PATTERN = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]")  # The key of `U.S.` or `Ph.D.`.
_COMMON_WORDS = (COMMON_ENGLISH_WORDS | SENTENCE_STARTERS) - {month.lower() for month in MONTHS}


def _is_abbreviation(word: str) -> bool:
    key = make_variant_key(word)
    has_full_stop = key in ABBREVIATIONS and key not in MERIDIEMS
    return has_full_stop or bool(_INITIALS_PATTERN.fullmatch(key))


@lru_cache(maxsize=_MAX_CACHED_WORDS)
def ends_sentence(word: str) -> bool:
    """Return whether a sentence starts after `word`. One starts after "", the start of the text.

    The full stop of an abbreviation is not taken to end a sentence.
    """
    text = word.rstrip(_CLOSING_MARKS)
    if text.endswith("."):
        is_title = make_variant_key(text) in NON_FINAL_ABBREVIATIONS
        return not (is_title or _is_abbreviation(text) or text.endswith("..."))
    return not word or text.endswith(tuple(_TERMINATORS))


def split_final_marks(word: str) -> tuple[str, str]:
    """Return `word` without the stops, commas and dashes at its end, and those marks.

    The full stop of an abbreviation stays with the word.
    """
    stem = word.rstrip(f"{_TERMINATORS}{_CLAUSE_MARKS}{_DASHES} ") or word
    if word.startswith(".", len(stem)) and _is_abbreviation(stem):
        stem += "."
    return stem, word[len(stem) :]


def attach_marks(previous_word: str, marks: Sequence[str]) -> tuple[str, str]:
    """Divide the punctuation tokens that stand alone between two words among those words.

    Return `previous_word` with its marks, and the prefix of the next word. A dash keeps the space
    before it. If `previous_word` is "", at the start of the text, only opening marks are kept.
    """
    prefix = ""
    for mark in marks:
        if not mark.strip(_OPENING_MARKS):
            prefix += mark
        elif previous_word and not mark.strip(_DASHES):
            previous_word += f" {mark}"
        elif previous_word:
            previous_word += mark
    return remove_stray_marks(previous_word), prefix


@lru_cache(maxsize=_MAX_CACHED_WORDS)
def remove_stray_marks(word: str) -> str:
    """Return `word` without a leading stop or comma, and with one mark in place of several.

    Of `community.,` the full stop is kept. `etc.,`, `.5` and an ellipsis are unchanged.
    """
    stripped_word = word.lstrip(_TERMINATORS + _CLAUSE_MARKS)
    if not (word.startswith(".") and stripped_word[:1].isdecimal()):
        word = stripped_word

    def select_mark(match: re.Match[str]) -> str:
        run = match[0]
        if run in _CONVENTIONAL_RUNS:
            return run
        if run[0] == "." and _is_abbreviation(word[: match.start()]):
            return run[:2].replace("..", ".")
        return next((mark for mark in run if mark in _TERMINATORS), run[0])

    return _STOP_RUN_PATTERN.sub(select_mark, word)


def _find_initial(word: str) -> int:
    """Return the index of the first letter or digit of `word`, or its length."""
    return next((index for index, character in enumerate(word) if character.isalnum()), len(word))


def is_capitalised(word: str) -> bool:
    """Return whether the first letter or digit of `word` is not a lower-case letter."""
    return not word[_find_initial(word) :][:1].islower()


def capitalise_word(word: str, language: str | None = None) -> str:
    """Return `word` as it is written at the start of a sentence. `iPhone` is unchanged."""
    index = _find_initial(word)
    if not word.islower():
        return word
    return word[:index] + to_initial_capital(word[index:], language)


def decapitalise_word(
    word: str, lower_case_words: Container[str], language: str | None = None
) -> str:
    """Return a sentence's first word as it is written inside a sentence.

    It may be a name, so it keeps its capital unless it is a common English word or is among
    `lower_case_words`. `I` and a word with further capitals keep it too.
    """
    lower_case_word = to_lower_case(word, language)
    stem = make_variant_key(lower_case_word).partition("'")[0]
    has_other_capitals = any(map(str.isupper, word[_find_initial(word) + 1 :]))
    if stem == "i" or has_other_capitals:
        return word
    return lower_case_word if stem in _COMMON_WORDS or stem in lower_case_words else word
