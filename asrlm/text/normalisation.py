"""Normalisation of case and punctuation, which defines when two spellings are the same word.

`normalise_token` is for LM training text, `normalise_for_scoring` for error rates,
`make_match_key` for matching an acoustic model's output to an LM's vocabulary, and
`make_variant_key` for deciding which written forms in that output are one word.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

from asrlm.text.case import TURKISH, fold_case, to_lower_case

# NIST sclite's alternatives in a reference, `{ a / b / @ }`. Group 1 is the first alternative.
ALTERNATIVES_PATTERN = re.compile(r"\{([^{}/]*)/[^{}]*\}")
NULL_WORD_PATTERN = re.compile(r"(?<!\S)@(?!\S)")  # Among alternatives, `@` is the empty word.

_APOSTROPHES = "'\u2019\u02bc"
_APOSTROPHE_TABLE = str.maketrans(dict.fromkeys(_APOSTROPHES, "'"))
_LEFT_SINGLE_QUOTE = "\u2018"
_COMBINING_ACCENT_PATTERN = re.compile("[\u0300-\u036f]")
# Punctuation that belongs to a number (1.5, 3:30, -5) or is pronounced (50%, AT&T).
_SIGNIFICANT_PUNCTUATION_PATTERN = re.compile(r"(?<=\d)[.,:/](?=\d)|^[-.](?=\d)|[%&@#]")
_PRONOUNCED_PUNCTUATION = "%&@#§"
_NUMBER_PREFIXES = ("-", ".")
_SPECIAL_TOKEN_PATTERN = re.compile(r"<[^<>\s]+>")  # Such as <unk>.
# The full stop before an abbreviation's suffix: `Jr.'s`, or the plural of letters, `C. D.s`.
_STOP_BEFORE_SUFFIX_PATTERN = re.compile(
    rf"\.(?:(?<=\w\.)(?=[{_APOSTROPHES}]s\b)|(?<=\b[a-z]\. [a-z]\.)(?=s\b(?!\.)))", re.IGNORECASE
)


@lru_cache(maxsize=1 << 12)
def _normalise_character(character: str) -> str:
    """Map an apostrophe to ', an invisible character to "", and other punctuation to a space."""
    if character in _APOSTROPHES:
        return "'"
    category = unicodedata.category(character)
    if category == "Cf":  # Format characters, such as the soft hyphen.
        return ""
    return " " if category[0] in "PZC" else character  # Punctuation, separators and controls.


@lru_cache(maxsize=1 << 16)
def normalise_token(token: str) -> tuple[str, ...]:
    """Return the words in a whitespace-free token, in lower case and without punctuation.

    `Well-known,` gives ("well", "known"). Apostrophes, special tokens such as <unk>, and
    punctuation that is pronounced or is part of a number are kept.
    """
    token = to_lower_case(token)
    if token.isalnum() or _SPECIAL_TOKEN_PATTERN.fullmatch(token):
        return (token,)
    kept_indices = {match.start() for match in _SIGNIFICANT_PUNCTUATION_PATTERN.finditer(token)}
    text = "".join(
        character if index in kept_indices else _normalise_character(character)
        for index, character in enumerate(token)
    ).strip()
    # An apostrophe at one end is spelling (boys', 'tis); at both ends it is a quotation mark.
    is_quoted = token.startswith(_LEFT_SINGLE_QUOTE) or text[:1] == text[-1:] == "'"
    return tuple(word.strip("'") if is_quoted else word for word in text.split() if word.strip("'"))


def normalise_for_scoring(text: str) -> list[str]:
    """Return the case-folded words of a transcript, taking the first of any alternatives."""
    tokens = split_scoring_tokens(select_first_alternatives(text))
    return [word for token in tokens for word in normalise_token(token.casefold())]


def select_first_alternatives(text: str) -> str:
    """Return `text` with each alternation, `{ a / b }`, replaced by its first branch."""
    while "{" in text and ALTERNATIVES_PATTERN.search(text):  # Alternatives can be nested.
        text = ALTERNATIVES_PATTERN.sub(_select_first_alternative, text)
    return text


def _select_first_alternative(match: re.Match[str]) -> str:
    return f" {NULL_WORD_PATTERN.sub('', match[1])} "


def split_scoring_tokens(text: str) -> list[str]:
    """Split `text` into tokens that `normalise_for_scoring` treats independently of context."""
    if "." in text:
        text = _STOP_BEFORE_SUFFIX_PATTERN.sub("", text)
    return text.split()


def iter_written_forms(text: str) -> Iterator[tuple[str, ...]]:
    """Yield the word sequences that an acoustic model may output for `text`, with duplicates.

    Hyphenated words are first split and then joined; both forms are then repeated without accents.
    """
    unaccented_text = _COMBINING_ACCENT_PATTERN.sub("", unicodedata.normalize("NFD", text))
    for variant in dict.fromkeys((text, unaccented_text)):
        words_by_token = list(filter(None, map(normalise_token, variant.split())))
        yield tuple(chain.from_iterable(words_by_token))
        yield tuple(map("".join, words_by_token))


def list_case_variants(text: str) -> list[str]:
    """Return `text` and, if it has an `I`, its Turkic lower case, in which that is a dotless `ı`.

    The language of a hotword or of a word to align is unknown, so both must match.
    """
    return [text, to_lower_case(text, TURKISH)] if "I" in text else [text]


def make_match_key(text: str) -> str:
    """Return the key by which a label or a lattice word is matched to an LM's words.

    The key is case-folded and decomposed (NFD), with no spaces and no punctuation but apostrophes.
    It is computed per character, so a word's key is the concatenation of its tokens' keys.
    """
    if text.isascii() and text.isalnum():
        return text.lower()
    return "".join(map(_normalise_character, fold_text(text))).replace(" ", "")


def is_silent_mark(character: str) -> bool:
    """Return whether `character` is a space, or punctuation that is neither spelling nor spoken."""
    is_mark = _normalise_character(character) in ("", " ")
    return is_mark and character not in _PRONOUNCED_PUNCTUATION


def is_numeral_character(character: str) -> bool:
    """Return whether `character` is a digit, or a symbol that is read as a word, such as $ or &."""
    return unicodedata.category(character)[0] in "NS" or character in _PRONOUNCED_PUNCTUATION


def has_numerals(text: str) -> bool:
    """Return whether `is_numeral_character` holds for any character of `text`."""
    return not text.isalpha() and any(map(is_numeral_character, text))


def fold_text(text: str) -> str:
    """Return `text` case-folded and decomposed (NFD), with every apostrophe as '."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFD", fold_case(text)).translate(_APOSTROPHE_TABLE)


@lru_cache(maxsize=1 << 16)
def make_variant_key(word: str) -> str:
    """Return the key that the written variants of a word share: `The`, `the,` and `"the`.

    It is `fold_text(word)` without its outer punctuation, and is empty for punctuation alone. Marks
    that change the spoken form remain: `3.5`, `-5`, `5%` and `well-known` are their own keys.
    """
    text = fold_text(word)
    if text.isalnum():
        return text
    indices = [index for index, character in enumerate(text) if not is_silent_mark(character)]
    if not indices:
        return ""
    start = indices[0]
    if "0" <= text[start] <= "9" and text.endswith(_NUMBER_PREFIXES, 0, start):
        start -= 1
    return text[start : indices[-1] + 1]


def to_field(text: str) -> str:
    """Replace whitespace in an id or a word with underscores, so that it is one field of a line."""
    return "_".join(text.split())
