"""The readings of one written word: the sequences of English words that it can stand for.

A word is identified by its variant key (`make_variant_key`), so it has no case, no outer
punctuation and no context. Where those would decide between readings, all are listed: `dr` is
"doctor" or "drive", and `205` is "two hundred and five" or "two oh five".
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from asrlm.text.normalisation import (
    has_numerals,
    is_numeral_character,
    is_silent_mark,
    make_variant_key,
)
from asrlm.text.verbalisation.english import verbalise_english
from asrlm.text.verbalisation.numbers import (
    verbalise_decimal,
    verbalise_digit_pair,
    verbalise_digits,
    verbalise_ordinal,
)
from asrlm.text.verbalisation.sentences import to_spoken_words
from asrlm.text.verbalisation.word_lists import (
    CURRENCIES,
    NAME_SUFFIXES,
    PHRASE_ABBREVIATIONS,
    RANKS,
    TITLES,
)

Reading = tuple[str, ...]  # Lower-case words, as `asrlm lm text` writes them.

_ABBREVIATION_TABLES = (TITLES, NAME_SUFFIXES, PHRASE_ABBREVIATIONS, RANKS)
MERIDIEMS = ("am", "pm")  # Each can be read as two letters, and takes no full stop of its own.
ABBREVIATIONS = frozenset(MERIDIEMS).union(*_ABBREVIATION_TABLES)

_MAX_CACHED_WORDS = 1 << 16
_MAX_WORD_CHARACTERS = 100  # A longer word is not verbalised.
_DAYS_OF_MONTH = range(1, 32)
_PAIRED_NUMBER_PATTERN = re.compile(r"([1-9]\d?)(\d\d)")  # Such as 205 or 1964.
_POINTED_PAIR_PATTERN = re.compile(r"(\d+)\.(\d\d)([ap]\.?m)?")  # A time or a price, such as 9.30.
_DIGIT_GROUPS_PATTERN = re.compile(r"\+?\d+(?:[-.)/]+\d+)*")  # Such as a telephone number.
_PRICE_PATTERN = re.compile(rf"([{''.join(CURRENCIES)}])([\d,]+)\.(\d\d)")
_AMOUNT_PATTERN = re.compile(rf"([{''.join(CURRENCIES)}])([\d,.]+)")
_DOMAIN_SUFFIXES = (".com", ".org", ".net", ".gov", ".edu", ".io", ".uk")
_SCALE_WORDS = ("thousand", "million", "billion", "trillion")
# Each rewrite is optional, and applies to every reading of a number so far.
_COLLOQUIAL_REWRITES = [
    (re.compile(r"\b(hundred|thousand|illion) and\b"), r"\1"),
    (re.compile(r"^one (?=hundred|thousand|[mb]illion)"), "a "),
    (re.compile(r"\bzero\b"), "oh"),
    (re.compile(r" o'clock$"), ""),
    (re.compile(r"\b(dollar|euro|pound)s$"), r"\1"),  # Before a noun: "a $5 fee".
]


def needs_readings(key: str) -> bool:
    """Return whether the word with the variant key `key` may not be spoken as it is spelt."""
    if key.isalpha():
        return key in ABBREVIATIONS
    return any(is_numeral_character(character) or is_silent_mark(character) for character in key)


@lru_cache(maxsize=_MAX_CACHED_WORDS)
def list_readings(word: str) -> tuple[Reading, ...]:
    """Return the distinct readings of a written word, the most usual one first.

    There is at least one. It is empty for a word that is not pronounced, such as punctuation.
    """
    key = make_variant_key(word)
    if not needs_readings(key) or len(key) > _MAX_WORD_CHARACTERS:
        return ((key,) if key else (),)
    if key in MERIDIEMS:
        texts = [key, " ".join(key)]
    elif key in ABBREVIATIONS:
        texts = [table[key] for table in _ABBREVIATION_TABLES if key in table] + [key]
    elif has_numerals(key):
        texts = _list_numeral_texts(key)
    elif key.endswith(_DOMAIN_SUFFIXES):
        texts = [key.replace(".", " dot ")]
    else:
        texts = [key]
    return tuple(dict.fromkeys(map(_split_spoken_words, texts)))


def count_spoken_words(word: str) -> int:
    """Return the number of words in the shortest reading of a written word.

    An LM usually prefers that reading, and `430` then counts the same as `4:30`.
    """
    return min(map(len, list_readings(word)))


def reorder_currency(previous_word: str, word: str, next_word: str) -> tuple[str, ...]:
    """Return the written words that are read in the position of `word`, given its neighbours.

    `$5 million` is read as `5 million dollars`. Any other word is returned alone.
    """
    key = make_variant_key(word)
    if (amount := _AMOUNT_PATTERN.fullmatch(key)) and make_variant_key(next_word) in _SCALE_WORDS:
        return (amount[2],)
    if key in _SCALE_WORDS and (
        amount := _AMOUNT_PATTERN.fullmatch(make_variant_key(previous_word))
    ):
        return (key, CURRENCIES[amount[1]].plural)
    return (word,)


def depends_on_context(word: str) -> bool:
    """Return whether the reading of `word` can depend on the words next to it."""
    key = make_variant_key(word)
    return key in _SCALE_WORDS or key in ABBREVIATIONS or has_numerals(key)


def _split_spoken_words(text: str) -> Reading:
    return tuple(word for token in text.split() for word in to_spoken_words(token))


def _list_numeral_texts(key: str) -> list[str]:
    """Return the spoken texts of a key that has digits or symbols, with duplicates."""
    # Some units are recognised only in upper case, such as that of 5GB.
    texts = [verbalise_english(key), verbalise_english(key.upper()), *_iter_number_texts(key)]
    texts = [" ".join(text.lower().split()) for text in texts]
    for pattern, replacement in _COLLOQUIAL_REWRITES:
        texts += [pattern.sub(replacement, text) for text in texts if pattern.search(text)]
    return texts


def _iter_number_texts(key: str) -> Iterator[str]:
    """Yield the readings of a number, time or price that `verbalise_english` does not choose."""
    if key.isdecimal():
        yield verbalise_decimal(key)
        if len(key) <= 2 and int(key) in _DAYS_OF_MONTH:
            yield verbalise_ordinal(int(key))
    if match := _PAIRED_NUMBER_PATTERN.fullmatch(key):
        last_pair = verbalise_digit_pair(int(match[2])) if int(match[2]) else "hundred"
        yield f"{verbalise_decimal(match[1])} {last_pair}"
    if match := _POINTED_PAIR_PATTERN.fullmatch(key):
        last_pair = verbalise_digit_pair(int(match[2])) if int(match[2]) else ""
        meridiem = f"{match[3][0]} m" if match[3] else ""
        yield f"{verbalise_decimal(match[1])} {last_pair} {meridiem}"
    is_decimal_fraction = key.replace(".", "", 1).isdecimal() and "." in key
    if _DIGIT_GROUPS_PATTERN.fullmatch(key) and not is_decimal_fraction:
        yield verbalise_digits(key)
    if (match := _PRICE_PATTERN.fullmatch(key)) and int(match[3]):
        symbol, major_digits, minor_digits = match.groups()
        major_amount = verbalise_english(symbol + major_digits)
        minor_number = verbalise_digit_pair(int(minor_digits))
        yield f"{verbalise_decimal(major_digits)} {minor_number}"
        yield f"{major_amount} and {verbalise_english(f'{symbol}0.{minor_digits}')}"
