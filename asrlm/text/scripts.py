"""Scripts that have no spaces between words, alone or mixed with words of a spaced script.

An *unspaced* script is Chinese, Japanese, Thai, Lao, Burmese or Khmer. Chinese and Japanese, whose
characters are called CJK here, have no spaces at all. The others have them between phrases.
"""

import re
from collections.abc import Iterable

_CJK_RANGES = "\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED_RANGES = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff{_CJK_RANGES}"
_WIDE_FORM_RANGES = "\u3001-\u303f\uff01-\uffef"  # CJK punctuation, and full-width forms.
# With Tibetan and Hangul, which a model without a word separator also outputs unspaced.
_STANDALONE_RANGES = f"{_UNSPACED_RANGES}{_WIDE_FORM_RANGES}\u0f00-\u0fff\uac00-\ud7a3"

UNSPACED_CHARACTER = f"[{_UNSPACED_RANGES}]"

_CJK_PATTERN = re.compile(f"[{_CJK_RANGES}]")
_CJK_OR_WIDE_PAIR_PATTERN = re.compile(f"[{_CJK_RANGES}{_WIDE_FORM_RANGES}]{{2}}")
_CJK_SPACE_PATTERN = re.compile(f"(?<=[{_CJK_RANGES}]) (?=[{_CJK_RANGES}])")
_STANDALONE_PATTERN = re.compile(f"[{_STANDALONE_RANGES}]")
_UNIT_PATTERN = re.compile(rf"[{_STANDALONE_RANGES}]|[^\s{_STANDALONE_RANGES}]+")
_MIN_CJK_FRACTION = 0.25  # Of a text's characters. Fewer are a name in another language.
# Text that is segmented into words has a space after every second character, and text that has
# spaces only at pauses far fewer.
_MIN_SEGMENTED_SPACE_FRACTION = 0.15


def has_cjk(text: str) -> bool:
    """Return whether `text` has a Chinese or Japanese character."""
    return bool(_CJK_PATTERN.search(text))


def has_standalone_character(text: str) -> bool:
    """Return whether `text` has a character that `split_unspaced_text` makes a unit of its own."""
    return bool(_STANDALONE_PATTERN.search(text))


def is_unsegmented_cjk(text: str) -> bool:
    """Return whether `text` is largely Chinese or Japanese that spaces do not divide."""
    cjk_count = len(_CJK_PATTERN.findall(text))
    if cjk_count < _MIN_CJK_FRACTION * len(text):
        return False
    return len(_CJK_SPACE_PATTERN.findall(text)) < _MIN_SEGMENTED_SPACE_FRACTION * cjk_count


def split_unspaced_text(text: str) -> list[str]:
    """Return each character of an unspaced script, and each word of another script, in order."""
    return _UNIT_PATTERN.findall(text)


def select_separator(left: str, right: str, separator: str) -> str:
    """Return the text between two consecutive words or segments, where `separator` is the default.

    Chinese and Japanese never get a space, and two words of spaced scripts always do.
    """
    junction = left[-1:] + right[:1]
    if junction.isascii() or not has_standalone_character(junction):
        return " "
    return "" if _CJK_OR_WIDE_PAIR_PATTERN.match(junction) else separator


def join_texts(texts: Iterable[str], separator: str) -> str:
    """Join the non-empty `texts`, with the result of `select_separator` between each two."""
    parts: list[str] = []
    for text in filter(None, texts):
        if parts:
            parts.append(select_separator(parts[-1], text, separator))
        parts.append(text)
    return "".join(parts)


def join_words(words: Iterable[str], separator: str) -> str:
    """Join a model's `words` with `separator`. If it is "", words of spaced scripts get a space."""
    return separator.join(words) if separator else join_texts(words, separator)
