"""Sentence splitting, and the entry points that convert written text to spoken form.

There are two stages. `verbalise_text` or `verbalise_lines` applies the rules that need context and
returns one sentence per line. `to_spoken_words` then removes case and punctuation; it needs no
context, so the caller applies it once to each distinct token.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import partial

from asrlm.text.case import detect_case_language, get_primary_language, is_turkic, to_lower_case
from asrlm.text.normalisation import normalise_token
from asrlm.text.verbalisation.english import verbalise_english
from asrlm.text.verbalisation.language import is_english, is_english_sentence
from asrlm.text.verbalisation.layout import strip_markup, unwrap_paragraphs
from asrlm.text.verbalisation.tags import remove_tags
from asrlm.text.verbalisation.word_lists import (
    NON_FINAL_ABBREVIATIONS,
    NUMBER_PREFIXES,
    RARELY_FINAL_ABBREVIATIONS,
    SENTENCE_STARTERS,
)

_SPOKEN_FORM_BYTES = b"abcdefghijklmnopqrstuvwxyz' \n"
# Punctuation, a number or a capitalised word. Text without any is already in spoken form.
_WRITTEN_FORM_PATTERN = re.compile(r"[^\w\s'<>/|▁]|\b\d|[A-Z][a-z]|[¼½¾]")
_BOUNDARY_CANDIDATE_PATTERN = re.compile(
    r"(?P<punctuation>[.!?…](?<![.!?…]{2})[.!?…]*+)"
    r"(?: ?[\"'”’»)\]_*])* +"  # Closing quotes and brackets, and then spaces.
    r"(?=[\"'“‘«(\[¿¡_*—– -]*(?P<next_word>\S\w*))"
    r"|[。！？।؟]+"  # These always end a sentence, and need no space after them.
)
_INITIALS_PATTERN = re.compile(r"(?:\w\.)*[^\W\d]")  # `J` or `U.S`, without the last full stop.
_CONTEXT_CHARACTERS = 20  # How far before a full stop to search for the preceding words.
_MAX_ORDINAL_DIGITS = 2

# The first three are WikiText's escapes.
_REPLACEMENTS = {" @-@ ": "-", " @,@ ": ",", " @.@ ": ".", "℃": "°C", "℉": "°F"}
_ANSI_COLOUR_PATTERN = re.compile(r"\x1b\[[\d;]*m")
_LABEL_SYMBOLS = "<>|▁"  # These are kept, because text can consist of an acoustic model's labels.
_SYMBOL_CATEGORIES = ("Sm", "Sk", "So")  # Unicode's mathematical, modifier and other symbols.


def verbalise_text(text: str, language: str | None = None) -> str:
    """Return `text` with one sentence per line, and with its English sentences verbalised.

    Punctuation is kept, and so is case, except in a Turkic language. Transcribers' tags are
    removed. `language` is a code such as `en`, or None to detect English and Turkic text.
    """
    text = remove_tags(text)
    if _is_spoken_form(text):
        return _convert_turkic_case(text, language)
    is_english_document = _is_english_document(text, language)
    text = "\n".join(unwrap_paragraphs(_remove_escapes(text)))
    insert_line_break = partial(_insert_line_break, text.islower(), is_english_document)
    sentences = _BOUNDARY_CANDIDATE_PATTERN.sub(insert_line_break, text).split("\n")
    return _verbalise_sentences(sentences, is_english_document, language)


def verbalise_lines(text: str, language: str | None = None) -> str:
    """Verbalise `text` as `verbalise_text` does, but treat each line as exactly one sentence."""
    text = remove_tags(text)
    if _is_spoken_form(text):
        return _convert_turkic_case(text, language)
    lines = _remove_escapes(text).split("\n")
    sentences = (strip_markup(" ".join(line.split())) for line in lines)
    return _verbalise_sentences(sentences, _is_english_document(text, language), language)


def to_spoken_words(token: str) -> tuple[str, ...]:
    """Return `normalise_token(token)` without the symbols that are not pronounced."""
    words = normalise_token(token)
    if all(word.isalnum() or _is_special_token(word) for word in words):
        return words
    text = "".join(
        " " if _is_silent_symbol(character) else character for character in " ".join(words)
    )
    # Angle brackets are kept only around a special token.
    candidates = re.findall(r"<[^<>\s]+>|[^<>\s]+", text)
    return tuple(word for word in candidates if word.strip("'#@"))


def _is_special_token(word: str) -> bool:
    return word[0] == "<" and word[-1] == ">" and len(word) > 2 and word.count("<") == 1


def _is_silent_symbol(character: str) -> bool:
    return character not in _LABEL_SYMBOLS and unicodedata.category(character) in _SYMBOL_CATEGORIES


def _is_spoken_form(text: str) -> bool:
    # Deleting bytes is much faster than the pattern, and is sufficient for normalised English.
    other_bytes = text.encode().translate(None, _SPOKEN_FORM_BYTES)
    return not other_bytes or not _WRITTEN_FORM_PATTERN.search(text)


def _is_english_document(text: str, language: str | None) -> bool:
    if language is None:
        return is_english(text)
    return get_primary_language(language) in ("en", "eng", "english")


def _convert_turkic_case(text: str, language: str | None) -> str:
    """Return Turkic text in lower case, since its tokens alone do not show what an `I` is."""
    language = language or detect_case_language(text)
    return to_lower_case(text, language) if is_turkic(language) else text


def _remove_escapes(text: str) -> str:
    """Replace WikiText escapes and temperature signs, and delete ANSI colour codes."""
    for original, replacement in _REPLACEMENTS.items():
        text = text.replace(original, replacement)
    return _ANSI_COLOUR_PATTERN.sub("", text)


def _verbalise_sentences(
    sentences: Iterable[str], is_english_document: bool, language: str | None
) -> str:
    """Verbalise the English `sentences`, and join all of them with newlines."""

    def verbalise_sentence(sentence: str) -> str:
        if not _WRITTEN_FORM_PATTERN.search(sentence):
            return sentence
        sentence = sentence.replace("|", " ")  # In written text it is a table border, not a label.
        if language is not None:
            return verbalise_english(sentence) if is_english_document else sentence
        # The sentence's language is identified only if it affects the result.
        verbalised = verbalise_english(sentence)
        if verbalised == sentence or is_english_sentence(sentence, is_english_document):
            return verbalised
        return sentence

    return _convert_turkic_case("\n".join(map(verbalise_sentence, sentences)), language)


def _insert_line_break(
    is_lower_case_text: bool, is_english_text: bool, match: re.Match[str]
) -> str:
    """Return a boundary candidate's text, ending in a newline if it is a sentence boundary."""
    if _is_sentence_boundary(match, is_lower_case_text, is_english_text):
        return f"{match[0].rstrip()}\n"
    return match[0]


def _is_sentence_boundary(
    match: re.Match[str], is_lower_case_text: bool, is_english_text: bool
) -> bool:
    """Classify a match of _BOUNDARY_CANDIDATE_PATTERN by the words on each side of it."""
    punctuation, next_word = match.groups()
    if punctuation is None:
        return True
    if (next_word[0].islower() and not is_lower_case_text) or next_word[0] in ",;:)":
        return False
    if punctuation != ".":
        return True

    context_start = max(match.start() - _CONTEXT_CHARACTERS, 0)
    context = match.string[context_start : match.start()].rpartition("\n")[2]
    context_words = ["", "", *context.split()]  # Padded, so that there are at least two.
    previous_word = context_words[-2]
    word = context_words[-1].lstrip("\"'“‘([").lower()

    if word in NON_FINAL_ABBREVIATIONS or (word in NUMBER_PREFIXES and next_word[0].isdigit()):
        return False
    # Unless they follow a name or a number, these are titles instead of "street" and "drive".
    if word in ("st", "dr") and not (previous_word.istitle() or previous_word[:1].isdigit()):
        return False
    if word in RARELY_FINAL_ABBREVIATIONS or _INITIALS_PATTERN.fullmatch(word):
        is_capitalised_word = not next_word.islower() and next_word != "A"  # `A` may be an initial.
        return is_capitalised_word and next_word.lower() in SENTENCE_STARTERS
    # In other languages, `3.` is an ordinal.
    return is_english_text or not (word.isdecimal() and len(word) <= _MAX_ORDINAL_DIGITS)
