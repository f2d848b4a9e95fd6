"""Verbalisation of an English sentence: addresses, abbreviations, Roman numerals and symbols."""

import re
from re import Match

from asrlm.text.verbalisation.numbers import parse_roman, verbalise_cardinal, verbalise_ordinal
from asrlm.text.verbalisation.quantities import verbalise_quantities
from asrlm.text.verbalisation.word_lists import (
    CURRENCIES,
    NAME_SUFFIXES,
    NUMBERED_NOUNS,
    PHRASE_ABBREVIATIONS,
    RANKS,
    REGNAL_NAMES,
    SENTENCE_STARTERS,
    SYMBOLS,
    TITLES,
)

_CONTEXT_CHARACTERS = 30  # How far from a match to search for the adjacent word.

_ABBREVIATIONS = sorted(
    {*TITLES, *RANKS, *NAME_SUFFIXES, *PHRASE_ABBREVIATIONS}, key=len, reverse=True
)
# The groups are the abbreviation and its optional full stop.
_ABBREVIATION_PATTERN = re.compile(
    rf"\b({'|'.join(map(re.escape, _ABBREVIATIONS))})(?![\w'-])( ?\.)?", re.IGNORECASE
)
# The letters before the first full stop. Those of `i.e` and `e.g` are too common to be a filter.
_ABBREVIATION_STEMS = {name.partition(".")[0] for name in _ABBREVIATIONS} - {"i", "e"}
_LETTERS_PATTERN = re.compile(r"[a-z]+")

_ROMAN_NUMERAL_PATTERN = re.compile(r" (?=[IVX])(X{0,3}(?:IX|IV|V?I{0,3}))(?![\w-])")
_URL_OR_EMAIL_PATTERN = re.compile(
    r"(?<!\S)[(<\[\"]?(?:https?://|www\.)\S+|(?<!\S)[\w.+-]+@[\w-]+\.[\w.]+"
)
# The space that tokenisers insert before a clitic: `do n't`, `it 's`.
_SPACE_BEFORE_CLITIC_PATTERN = re.compile(r" (?=n't\b|'(?:s|t|re|ve|ll|d|m)\b(?!'))")
# An apostrophe that is not between two alphanumeric characters.
_OUTER_APOSTROPHE_PATTERN = re.compile(r"'(?:(?![^\W_])|(?<![^\W_]'))")

_SYMBOL_WORDS = SYMBOLS | {symbol: currency.plural for symbol, currency in CURRENCIES.items()}
_SYMBOL_PATTERN = re.compile(f"[{''.join(_SYMBOL_WORDS)}]")


def verbalise_english(sentence: str) -> str:
    """Return `sentence` with its digits, abbreviations and symbols expanded to words.

    Case and other punctuation are kept, and the result may contain repeated spaces.
    """
    # The substring tests avoid running the slower patterns on most sentences.
    sentence = sentence.replace("\u2019", "'")
    if "'" in sentence:
        sentence = _SPACE_BEFORE_CLITIC_PATTERN.sub("", sentence)
    if "@" in sentence or "://" in sentence or "www." in sentence:
        sentence = _URL_OR_EMAIL_PATTERN.sub(_verbalise_address, sentence)
    if _can_contain_abbreviation(sentence.lower()):
        sentence = _ABBREVIATION_PATTERN.sub(_expand_abbreviation, sentence)
    sentence = _ROMAN_NUMERAL_PATTERN.sub(_verbalise_roman_numeral, sentence)
    sentence = verbalise_quantities(sentence)
    sentence = _SYMBOL_PATTERN.sub(_verbalise_symbol, sentence)
    if "'" in sentence:
        sentence = _OUTER_APOSTROPHE_PATTERN.sub(" ", sentence)
    return sentence


def _can_contain_abbreviation(lower_case_text: str) -> bool:
    if "e.g" in lower_case_text or "i.e" in lower_case_text:
        return True
    return not _ABBREVIATION_STEMS.isdisjoint(_LETTERS_PATTERN.findall(lower_case_text))


def _get_previous_word(match: Match[str]) -> str:
    context_start = max(match.start() - _CONTEXT_CHARACTERS, 0)
    context = match.string[context_start : match.start()]
    return context.rstrip().rpartition(" ")[2]


def _verbalise_symbol(match: Match[str]) -> str:
    return f" {_SYMBOL_WORDS[match[0]]} "


def _verbalise_address(match: Match[str]) -> str:
    """Verbalise an email address, or the host name of a URL: speakers omit the rest of a URL."""
    without_scheme = match[0].rpartition("://")[2]
    without_path = without_scheme.partition("/")[0]
    address = without_path.strip('(<[".,)>]')
    return address.replace("www.", "").replace(".", " dot ")


def _expand_abbreviation(match: Match[str]) -> str:
    """Expand an abbreviation, or return the match unchanged if it may be an ordinary word.

    The adjacent words resolve ambiguities: `St. Paul` has "saint" and `Baker St.` has "street".
    """
    abbreviation = match[1].lower()
    is_capitalised = match[1].istitle()
    has_full_stop = bool(match[2])
    if abbreviation in PHRASE_ABBREVIATIONS:
        is_unambiguous = has_full_stop or abbreviation in ("etc", "vs")
        return f"{PHRASE_ABBREVIATIONS[abbreviation]} " if is_unambiguous else match[0]

    previous_word = _get_previous_word(match)
    is_unit = previous_word[-1:].isdigit() and abbreviation in ("ms", "ft")
    if is_unit or not (has_full_stop or is_capitalised):
        return match[0]

    if abbreviation in NAME_SUFFIXES:
        next_text = match.string[match.end() : match.end() + _CONTEXT_CHARACTERS].strip()
        is_after_name = previous_word[:1].isdigit() or (
            previous_word.istitle() and previous_word.lower() not in SENTENCE_STARTERS
        )
        is_before_name = next_text[:1].isupper() or (next_text[:1].isalpha() and not is_capitalised)
        is_in_suffix_position = not next_text or (is_after_name and not is_before_name)
        if abbreviation not in TITLES or is_in_suffix_position:
            return f"{NAME_SUFFIXES[abbreviation]} " if has_full_stop or is_after_name else match[0]
    if abbreviation in TITLES:
        return f"{TITLES[abbreviation]} "
    if abbreviation in RANKS and has_full_stop and is_capitalised:
        return f"{RANKS[abbreviation]} "
    return match[0]


def _verbalise_roman_numeral(match: Match[str]) -> str:
    """Verbalise a Roman numeral that follows a name, or return the match unchanged.

    A single letter may be an initial or the pronoun, so it must follow a word that is often
    numbered: `Act V` is "act five" and `Henry V` is "henry the fifth".
    """
    numeral = match[1]
    previous_word = _get_previous_word(match).lstrip("\"'(")
    if not numeral or not previous_word.isalpha() or previous_word.isupper():
        return match[0]
    name = previous_word.lower()
    if name in NUMBERED_NOUNS and (previous_word.istitle() or numeral != "I"):
        return f" {verbalise_cardinal(parse_roman(numeral))}"
    if name in REGNAL_NAMES and numeral != "I" and not _is_middle_initial(match):
        return f" the {verbalise_ordinal(parse_roman(numeral))}"
    if previous_word.istitle() and len(numeral) > 1:
        return f" {verbalise_cardinal(parse_roman(numeral))}"
    return match[0]


def _is_middle_initial(match: Match[str]) -> bool:
    """Return whether a numeral is one letter followed by a full stop and text: `John V. Smith`."""
    has_text_after_stop = match.end() + len(". ") < len(match.string)
    return len(match[1]) == 1 and match.string.startswith(".", match.end()) and has_text_after_stop
