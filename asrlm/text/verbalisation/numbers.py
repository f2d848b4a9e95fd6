"""British English words for cardinals, ordinals, years, fractions and decimals."""

from functools import lru_cache
from itertools import pairwise

from asrlm.text.vocabulary import split_words

_BELOW_TWENTY = split_words(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
)
_TENS_FROM_TWENTY = split_words("twenty thirty forty fifty sixty seventy eighty ninety")
_SCALES = {10**12: "trillion", 10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_IRREGULAR_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
}
_IRREGULAR_DENOMINATORS = {2: ("half", "halves"), 4: ("quarter", "quarters")}  # Singular, plural.
_ROMAN_DIGITS = {"I": 1, "V": 5, "X": 10}
_YEARS = range(1010, 2100)
# A longer number is an identifier instead of an amount, and is read digit by digit.
_MAX_DIGITS_WITHOUT_COMMAS = 7
_MAX_DIGITS_WITH_COMMAS = 15


def verbalise_cardinal(value: int) -> str:
    """Return the words for a non-negative integer: 104 is "one hundred and four"."""
    if value < 20:
        return _BELOW_TWENTY[value]
    if value < 100:
        tens, units = divmod(value, 10)
        tens_word = _TENS_FROM_TWENTY[tens - 2]
        return f"{tens_word} {_BELOW_TWENTY[units]}" if units else tens_word
    scale = next(scale for scale in _SCALES if scale <= value)
    multiple, remainder = divmod(value, scale)
    words = f"{verbalise_cardinal(multiple)} {_SCALES[scale]}"
    if not remainder:
        return words
    separator = " and " if remainder < 100 else " "
    return words + separator + verbalise_cardinal(remainder)


def verbalise_ordinal(value: int) -> str:
    """Return the ordinal of a non-negative integer: 22 is "twenty second"."""
    words = verbalise_cardinal(value).split()
    last_word = words[-1]
    if last_word in _IRREGULAR_ORDINALS:
        words[-1] = _IRREGULAR_ORDINALS[last_word]
    elif last_word.endswith("y"):
        words[-1] = f"{last_word[:-1]}ieth"
    else:
        words[-1] = f"{last_word}th"
    return " ".join(words)


def verbalise_digits(text: str) -> str:
    """Return one word for each digit of `text`, ignoring other characters."""
    return " ".join(_BELOW_TWENTY[int(character)] for character in text if character.isdecimal())


def verbalise_digit_pair(value: int) -> str:
    """Return the words for the last two digits of a year or a time: 5 is "oh five"."""
    return f"oh {_BELOW_TWENTY[value]}" if value < 10 else verbalise_cardinal(value)


def verbalise_year(year: int) -> str:
    """Return the words for a year: "nineteen oh five", but "two thousand and five"."""
    century, year_of_century = divmod(year, 100)
    if century % 10 == 0 and year_of_century < 10:
        return verbalise_cardinal(year)
    suffix = verbalise_digit_pair(year_of_century) if year_of_century else "hundred"
    return f"{verbalise_cardinal(century)} {suffix}"


def verbalise_fraction(numerator: int, denominator: int) -> str:
    """Return the words for a fraction: 3/4 is "three quarters"."""
    ordinal = verbalise_ordinal(denominator)
    singular, plural = _IRREGULAR_DENOMINATORS.get(denominator, (ordinal, f"{ordinal}s"))
    return f"{verbalise_cardinal(numerator)} {singular if numerator == 1 else plural}"


@lru_cache(maxsize=1 << 14)
def verbalise_decimal(text: str) -> str:
    """Return the words for digits with commas and points: `1,250.05`, `.5`, `007` or `1.2.3`."""
    integer_part, *fractional_parts = text.split(".")
    digits = integer_part.replace(",", "")
    max_digits = _MAX_DIGITS_WITH_COMMAS if "," in integer_part else _MAX_DIGITS_WITHOUT_COMMAS
    is_identifier = len(digits) > max_digits or digits.startswith("0")
    if is_identifier or not digits:
        integer_words = verbalise_digits(digits)
    else:
        integer_words = verbalise_cardinal(int(digits))
    is_version_number = len(fractional_parts) > 1
    verbalise_part = verbalise_decimal if is_version_number else verbalise_digits
    return " point ".join([integer_words, *map(verbalise_part, fractional_parts)]).strip()


def verbalise_number(text: str) -> str:
    """Return the words for a number without context. Four digits are a year if that is likely."""
    is_year = len(text) == 4 and text.isdecimal() and int(text) in _YEARS
    return verbalise_year(int(text)) if is_year else verbalise_decimal(text)


def to_plural(words: str) -> str:
    """Return `words` with the regular plural suffix on the last word."""
    if words.endswith("y"):
        return f"{words[:-1]}ies"
    return f"{words}es" if words.endswith(("x", "ch")) else f"{words}s"


def parse_roman(numeral: str) -> int:
    """Return the value of a Roman numeral made of the letters I, V and X."""
    values = [_ROMAN_DIGITS[letter] for letter in numeral]
    return sum(
        -value if value < next_value else value for value, next_value in pairwise([*values, 0])
    )
