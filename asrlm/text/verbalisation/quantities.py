"""English verbalisation of expressions with digits: dates, times, money, measures and numbers.

An ordered list of regular-expression rules is applied. A rule may leave digits for a later rule to
expand, and the last rule expands every number that remains.
"""

import re
import unicodedata
from collections.abc import Callable
from re import Match

from asrlm.text.verbalisation.numbers import (
    to_plural,
    verbalise_cardinal,
    verbalise_decimal,
    verbalise_digit_pair,
    verbalise_digits,
    verbalise_fraction,
    verbalise_number,
    verbalise_ordinal,
)
from asrlm.text.verbalisation.word_lists import (
    CURRENCIES,
    MONTHS,
    NUMBER_PREFIXES,
    SCALE_SUFFIXES,
    UNITS,
)

_VULGAR_FRACTIONS = "¼½¾⅓⅔⅛"
_CURRENCY_SYMBOLS = "".join(CURRENCIES)
_IRREGULAR_PLURALS = {"foot": "feet", "percent": "percent"}
# In lower case, "march" and "may" are usually verbs.
_LOWER_CASE_MONTHS = [month.lower() for month in MONTHS if month not in ("March", "May")]
_UNITS_LONGEST_FIRST = sorted(UNITS, key=len, reverse=True)

# Fragments of the rules' patterns.
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)*"
_MONTH = "|".join(MONTHS + _LOWER_CASE_MONTHS)
_DAY = r"(?:[12]\d|3[01]|0?[1-9])"
_UNIT = "|".join(re.escape(unit).replace("°", "° ?") for unit in _UNITS_LONGEST_FIRST)
_SCALE = rf" ((?:[mb]|tr)illion|thousand)\b|({'|'.join(SCALE_SUFFIXES)})\b"  # Two groups.
_TOKEN_START = r"(?<![\w.,:/-])"  # Not in the middle of a longer expression.

_CONTEXT_WORDS = 2  # How many words on each side of a number the rules can match.
# A span from a digit until _CONTEXT_WORDS consecutive words have had no digit.
_NUMERIC_SPAN_PATTERN = re.compile(
    rf"[\d{_VULGAR_FRACTIONS}]\S*(?:(?: +\S+)?? +[^\s\d]*\d\S*)*(?: +\S+){{0,{_CONTEXT_WORDS}}}"
)


class _RewriteRule:
    """A pattern, and a function that returns the replacement for a match.

    For speed, a rule with `trigger_characters` is skipped if the text contains none of them.
    """

    def __init__(
        self, pattern: str, rewrite: Callable[[Match[str]], str], trigger_characters: str = ""
    ) -> None:
        self.pattern = re.compile(pattern)
        self.trigger_characters = set(trigger_characters)
        self._rewrite = rewrite

    def make_replacement(self, match: Match[str]) -> str:
        """Return the replacement, spaced from adjacent letters but not from a possessive `'s`."""
        words = self._rewrite(match)
        if words == match[0]:
            return words
        return f" {words}" if match.string.startswith("'", match.end()) else f" {words} "


def _decompose_vulgar_fraction(match: Match[str]) -> str:
    """Rewrite `½` as `1/2`."""
    return unicodedata.normalize("NFKC", match[0]).replace("\N{FRACTION SLASH}", "/")


def _expand_number_prefix(match: Match[str]) -> str:
    """Rewrite `No.` or `Jan.` before a number as `Number` or `January`."""
    prefix = match[1].lower()
    return NUMBER_PREFIXES[prefix].title() if prefix in NUMBER_PREFIXES else match[0]


def _reorder_iso_date(match: Match[str]) -> str:
    """Rewrite `2021-01-05` as `January 5 2021`."""
    year, month, day = match.groups()
    return f"{MONTHS[int(month) - 1]} {int(day)} {year}"


def _verbalise_time(match: Match[str]) -> str:
    """Rewrite `3:05 p.m.` as `three oh five p m`, and `14:00` as `fourteen hundred`."""
    hour_digits, minute_digits, meridiem_letter = match.groups()
    if minute_digits is None and not meridiem_letter:
        return match[0]
    hour = int(hour_digits)
    minute = int(minute_digits or 0)
    if minute:
        minute_words = verbalise_digit_pair(minute)
    elif meridiem_letter:
        minute_words = ""
    else:
        minute_words = "hundred" if hour > 12 else "o'clock"
    meridiem_words = f"{meridiem_letter} m" if meridiem_letter else ""
    return f"{verbalise_cardinal(hour)} {minute_words} {meridiem_words}"


def _verbalise_money(match: Match[str]) -> str:
    """Rewrite `$2.50` as `two dollars fifty cents`, and `€5m` as `five million euros`."""
    symbol, amount, scale_word, scale_suffix = match.groups()
    currency = CURRENCIES[symbol]
    if scale := scale_word or SCALE_SUFFIXES.get(scale_suffix):
        return f"{verbalise_decimal(amount)} {scale} {currency.plural}"
    major_digits, _, minor_digits = amount.partition(".")
    if len(minor_digits) != 2:
        unit = currency.singular if amount == "1" else currency.plural
        return f"{verbalise_decimal(amount)} {unit}"
    major_unit = currency.singular if major_digits == "1" else currency.plural
    minor_unit = currency.minor_singular if minor_digits == "01" else currency.minor_plural
    major_words = f"{verbalise_decimal(major_digits)} {major_unit}"
    minor_words = f"{verbalise_cardinal(int(minor_digits))} {minor_unit}"
    if minor_digits == "00":
        return major_words
    return minor_words if major_digits == "0" else f"{major_words} {minor_words}"


def _verbalise_mixed_fraction(match: Match[str]) -> str:
    """Rewrite `3/4` as `three quarters`, and `2 1/2` as `2 and a half`."""
    integer_part = match[1]
    numerator = int(match[2])
    denominator = int(match[3])
    if not 0 < numerator < denominator:
        return match[0]
    words = verbalise_fraction(numerator, denominator)
    return f"{integer_part} and {re.sub('^one', 'a', words)}" if integer_part else words


def _verbalise_measure(match: Match[str]) -> str:
    """Rewrite `5 km` as `five kilometres`, and the adjective `5-km` as `five kilometre`."""
    amount, separator, unit = match.groups()
    unit_words = UNITS[unit.replace(" ", "")].split()
    noun_index = 1 if unit_words[0] == "square" else 0
    noun = unit_words[noun_index]
    if amount != "1" and separator != "-" and not noun.endswith("hertz"):
        unit_words[noun_index] = _IRREGULAR_PLURALS.get(noun, to_plural(noun))
    return " ".join([verbalise_decimal(amount), *unit_words])


# The rules are applied in this order.
_RULES = [
    # A citation, which is deleted: [2], [3-5].
    _RewriteRule(r"\[\d+(?:[,–-] ?\d+)*\]", lambda _: "", "["),
    _RewriteRule(f"[{_VULGAR_FRACTIONS}]", _decompose_vulgar_fraction, _VULGAR_FRACTIONS),
    _RewriteRule(r"\b([A-Za-z]{1,4}) ?\. ?(?=\d)", _expand_number_prefix, "."),
    _RewriteRule(r"# ?(?=\d)", lambda _: "number", "#"),
    _RewriteRule(r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b", _reorder_iso_date, "-"),
    # A North American telephone number: (212) 555-0142, 555-0142.
    _RewriteRule(
        r"(?:\(\d{3}\) ?|\b\d{3}-)\d{3}-\d{4}\b|\b\d{3}-\d{4}\b",
        lambda match: verbalise_digits(match[0]),
        "-",
    ),
    # The sign of a negative number: -5.
    _RewriteRule(r"(?<![^\s(])[-−](?=[$£€]?\.?\d)", lambda _: "minus", "-−"),
    # A range: 10-20.
    _RewriteRule(
        rf"{_TOKEN_START}([$£€]?{_DECIMAL}%?)(?:-| ?– ?)(?=[$£€]?\d+(?![\d-]))",
        lambda match: f"{match[1]} to",
        "-–",
    ),
    # A month and a day: January 5.
    _RewriteRule(
        rf"\b({_MONTH}) +({_DAY})\b(?![.,:]\d)",
        lambda match: f"{match[1]} {verbalise_ordinal(int(match[2]))}",
    ),
    # A day and a month: 3 March, the 3rd March.
    _RewriteRule(
        rf"{_TOKEN_START}(?:[Tt]he +)?({_DAY})(?:st|nd|rd|th)? +({_MONTH})\b",
        lambda match: f"the {verbalise_ordinal(int(match[1]))} of {match[2]}",
    ),
    _RewriteRule(
        r"(?<![\w.,:])([01]?\d|2[0-4])(?::([0-5]\d))?(?![\d:])(?: ?([apAP])\.?[mM]\b)?",
        _verbalise_time,
    ),
    _RewriteRule(
        rf"([{_CURRENCY_SYMBOLS}]) ?({_DECIMAL})(?:{_SCALE})?", _verbalise_money, _CURRENCY_SYMBOLS
    ),
    _RewriteRule(
        rf"{_TOKEN_START}(?:(\d+) +)?(\d)/(\d\d?)(?![\d/])", _verbalise_mixed_fraction, "/"
    ),
    # An ordinal: 22nd.
    _RewriteRule(
        r"(?<![\d,])(\d{1,3}(?:,\d{3}){1,3}|\d{1,9})(?:st|nd|rd|th|ST|ND|RD|TH)\b",
        lambda match: verbalise_ordinal(int(match[1].replace(",", ""))),
    ),
    # A decade: 1990s, 80's.
    _RewriteRule(r"\b(\d{1,3}0)'?s\b", lambda match: to_plural(verbalise_number(match[1])), "0"),
    _RewriteRule(rf"(?<![\w.,])({_DECIMAL})([ -]?)({_UNIT})(?![\w'])", _verbalise_measure),
    # Every remaining number.
    _RewriteRule(rf"{_DECIMAL}|(?<![\w.])\.\d+", lambda match: verbalise_number(match[0])),
]


def verbalise_quantities(sentence: str) -> str:
    """Return `sentence` with every expression that contains digits expanded to words.

    The rules are applied only to the words around each number, which saves most of their cost.
    """
    output_parts = []
    offset = 0  # `sentence[:offset]` has been processed.
    while match := _NUMERIC_SPAN_PATTERN.search(sentence, offset):
        # Extend the span back to the start of its word, and then over the context words.
        span_start = match.start()
        for _ in range(_CONTEXT_WORDS + 1):
            span_start = max(sentence.rfind(" ", offset, span_start), offset)
        output_parts.append(sentence[offset:span_start])
        output_parts.append(_apply_rules(sentence[span_start : match.end()]))
        offset = match.end()
    output_parts.append(sentence[offset:])
    return "".join(output_parts)


def _apply_rules(text: str) -> str:
    for rule in _RULES:
        if not rule.trigger_characters or not rule.trigger_characters.isdisjoint(text):
            text = rule.pattern.sub(rule.make_replacement, text)
    return text
