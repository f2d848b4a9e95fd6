"""Case conversion that follows the language.

Unicode's default mapping is right for all but the Turkic languages, in which `I` is the capital of
the dotless `ı`, and `İ` that of `i`. In every language `İ` becomes a plain `i` here, where
`str.lower` leaves a combining dot (U+0307) after it.
"""

import re
import unicodedata

TURKISH = "tr"
COMBINING_DOT = "\u0307"

# Turkish, Azerbaijani, Crimean Tatar and Gagauz.
_TURKIC_LANGUAGES = frozenset(
    ("tr", "tur", "turkish", "az", "aze", "azj", "azerbaijani", "crh", "gag")
)
_SAMPLE_CHARACTERS = 20_000
_MIN_TURKIC_WORD_FRACTION = 0.05  # About a quarter of the words of Turkish text have an `ı`.


def get_primary_language(language: str) -> str:
    """Return the first part of a language code, in lower case: `tr` for `tr-TR` or `TR_tr`."""
    return re.split("[-_]", language.lower())[0]


def is_turkic(language: str | None) -> bool:
    """Return whether the language with this code has a dotted and a dotless I."""
    return language is not None and get_primary_language(language) in _TURKIC_LANGUAGES


def has_mixed_case(text: str) -> bool:
    """Return whether `text` has both upper-case and lower-case letters."""
    return text not in (text.lower(), text.upper())


def detect_case_language(text: str) -> str | None:
    """Return TURKISH if the start of `text` needs the Turkic mapping, and otherwise None.

    Capitalised words are no evidence, since a text in any language can mention Diyarbakır.
    """
    sample = text[:_SAMPLE_CHARACTERS]
    if sample.isascii():
        return None
    words = unicodedata.normalize("NFC", sample).split()
    turkic_count = sum(
        ("ı" in word and word.islower()) or ("İ" in word and word.isupper()) for word in words
    )
    return TURKISH if turkic_count > _MIN_TURKIC_WORD_FRACTION * len(words) else None


def to_lower_case(text: str, language: str | None = None) -> str:
    """Return `text` in lower case and composed (NFC). A Greek word keeps its final sigma."""
    if language is None and text.isascii():
        return text.lower()
    if is_turkic(language):
        text = unicodedata.normalize("NFC", text).replace("I", "ı")
    return unicodedata.normalize("NFC", text.lower().replace(f"i{COMBINING_DOT}", "i"))


def fold_case(text: str) -> str:
    """Return `text` for comparison without case: `ß` is `ss`, and both sigmas are `σ`."""
    return to_lower_case(text.casefold())


def to_initial_capital(text: str, language: str | None = None) -> str:
    """Return `text` with its first character as a capital, and the others unchanged."""
    initial = "İ" if text[:1] == "i" and is_turkic(language) else text[:1].title()
    return initial + text[1:]
