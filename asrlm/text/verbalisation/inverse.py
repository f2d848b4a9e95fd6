"""Inverse verbalisation: the written words that a sequence of spoken English words can stand for.

Candidates are guessed from the number words, and kept if `list_readings` gives those words back.
"""

from collections.abc import Iterator, Sequence

from asrlm.text.verbalisation.numbers import verbalise_cardinal, verbalise_ordinal
from asrlm.text.verbalisation.readings import list_readings
from asrlm.text.verbalisation.word_lists import CURRENCIES, TITLES

_MAX_SPAN_WORDS = 16
_HUNDRED = 100
_NUMBERS = [*range(20), *range(20, _HUNDRED, 10), _HUNDRED, 10**3, 10**6, 10**9]
_CARDINAL_VALUES = {verbalise_cardinal(value).split()[-1]: value for value in _NUMBERS} | {"oh": 0}
_ORDINAL_VALUES = {verbalise_ordinal(value).split()[-1]: value for value in _NUMBERS}
_VALUES = _CARDINAL_VALUES | _ORDINAL_VALUES
_SYMBOLS_BY_CURRENCY = {
    name: symbol
    for symbol, currency in CURRENCIES.items()
    for name in (currency.singular, currency.plural)
}
_OTHER_NUMBER_WORDS = {"and", "point", "percent", "cents", *_SYMBOLS_BY_CURRENCY}
_TITLE_ABBREVIATIONS = {title: abbreviation for abbreviation, title in TITLES.items()}


def iter_written_spans(words: Sequence[str], start: int) -> Iterator[tuple[int, str]]:
    """Yield (end, written word) for each way to write the lower-case `words[start:end]` as one.

    "twenty four percent" gives `20`, `24` and `24%`, in order of `end`.
    """
    if words[start] in _TITLE_ABBREVIATIONS:
        yield start + 1, _TITLE_ABBREVIATIONS[words[start]]
    if words[start] not in _VALUES:
        return
    for end in range(start + 1, min(start + _MAX_SPAN_WORDS, len(words)) + 1):
        if words[end - 1] not in _VALUES and words[end - 1] not in _OTHER_NUMBER_WORDS:
            return
        span = tuple(words[start:end])
        for candidate in dict.fromkeys(_list_candidates(span)):
            if span in list_readings(candidate):
                yield end, candidate


def _list_candidates(words: Sequence[str]) -> list[str]:
    """Return the written words that the number `words` may be, including impossible ones."""
    digits = _parse_digits(words)
    if words[-1] in _ORDINAL_VALUES:
        suffix = words[-1][-2:]
        return [digits + suffix]
    pointed_digits = f"{digits[:-2] or 0}.{digits[-2:]}"  # A price or a time.
    grouped_digits = f"{int(digits):,}" if digits.isdecimal() else digits
    candidates = [digits, grouped_digits, pointed_digits, pointed_digits.replace(".", ":")]
    if words[-1] == "percent":
        return [f"{candidate}%" for candidate in candidates]
    symbols = [_SYMBOLS_BY_CURRENCY[word] for word in words if word in _SYMBOLS_BY_CURRENCY]
    return [symbols[0] + candidate for candidate in candidates] if symbols else candidates


def _parse_digits(words: Sequence[str]) -> str:
    """Return the digits of consecutive numbers: "nineteen sixty four" is 19 and 64, so `1964`."""
    text = ""
    number = None  # The value of the number that is being read.
    for word in words:
        value = _VALUES.get(word)
        if word == "and":
            continue
        if number and value and value >= _HUNDRED:
            multiple = number % (1000 * value if value > _HUNDRED else _HUNDRED)
            number += multiple * (value - 1)
        elif number and value and number % (10 if value < 10 else _HUNDRED) == 0 and number != 10:
            number += value
        else:
            text += "" if number is None else str(number)
            text += "." if word == "point" else ""
            number = value
    return text if number is None else text + str(number)
