"""Conversion of decoded words to display text, which restores the spelling of hotwords.

A hotword is a phrase that the user supplies to bias decoding. Words are compared by
`make_display_key`: case-folded, and without punctuation other than apostrophes and that of numbers.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from asrlm.text.case import TURKISH
from asrlm.text.normalisation import fold_text, make_match_key, normalise_token
from asrlm.text.punctuation import capitalise_word, is_capitalised
from asrlm.text.scripts import join_words

_KEY_CACHE_SIZE = 1 << 16  # Words.
# Matches any word. The groups are its leading and its trailing punctuation.
_OUTER_PUNCTUATION_PATTERN = re.compile(
    r"([\"(\[“„«¿¡]*).*?([.,;:!?…\")\]”»]*(?: [-–—]+)?)", re.DOTALL
)


@lru_cache(maxsize=_KEY_CACHE_SIZE)
def make_display_key(word: str) -> str:
    """Return the match key of `word`, except that `3.5` and `5%` stay distinct from 35 and 5."""
    if word.isalpha() or not any(map(str.isdecimal, word)):
        return make_match_key(word)
    return fold_text("".join(normalise_token(word)))


@dataclass(frozen=True)
class DisplayForms:
    """The rules for displaying a sequence of spoken words, such as a lattice path."""

    separator: str = " "  # If it is empty, only two words of spaced scripts have a space.
    # Maps the spoken form of a hotword (the `make_display_key` of each word, joined by spaces) to
    # the text that the user supplied, such as {"see plus plus": "C++"}.
    forms: Mapping[str, str] = field(default_factory=dict)

    def format_text(self, words: Sequence[str]) -> str:
        """Return the display text for the spoken `words`."""
        if self.forms:
            words = [text for text, _, _ in self.group_words(words)]
        return join_words(words, self.separator)

    def group_words(self, words: Sequence[str]) -> Iterator[tuple[str, int, int]]:
        """Yield (display word, start, end), where the display word represents `words[start:end]`.

        Spoken forms are matched from left to right, longest first.
        """
        keys = [make_display_key(word) for word in words] if self.forms else []
        start = 0
        while start < len(words):
            max_length = self._max_length_by_first_key.get(keys[start], 0) if keys else 0
            for end in range(min(start + max_length, len(words)), start, -1):
                if form := self.forms.get(" ".join(keys[start:end])):
                    text = _copy_outer_punctuation(form, words[start], words[end - 1])
                    yield from _align_display_words(text, start, end)
                    break
            else:
                end = start + 1
                yield words[start], start, end
            start = end

    def restrict_to_words(self, words: Sequence[str]) -> "DisplayForms":
        """Return a copy that has only the forms whose spoken words are all in `words`."""
        keys = set(map(make_display_key, words)) if self.forms else set()
        forms = {
            spoken_form: self.forms[spoken_form]
            for key in sorted(keys)
            for spoken_form in self._spoken_forms_by_first_key.get(key, ())
            if keys.issuperset(spoken_form.split())
        }
        return replace(self, forms=forms)

    @cached_property
    def _spoken_forms_by_first_key(self) -> dict[str, list[str]]:
        """The keys of `forms` by their first word, since a lattice has few of a long list."""
        spoken_forms: dict[str, list[str]] = {}
        for spoken_form in self.forms:
            spoken_forms.setdefault(spoken_form.partition(" ")[0], []).append(spoken_form)
        return spoken_forms

    @cached_property
    def _max_length_by_first_key(self) -> dict[str, int]:
        """The length in words of the longest spoken form that starts with each key."""
        shortest_first = sorted(map(str.split, self.forms), key=len)
        return {keys[0]: len(keys) for keys in shortest_first}


def _copy_outer_punctuation(form: str, first_word: str, last_word: str) -> str:
    """Surround `form` with the punctuation that the model output around its spoken words.

    A form in lower case also takes the model's initial capital, which may start a sentence.
    """
    if first_word != first_word.lower() and is_capitalised(first_word) and form.islower():
        form = capitalise_word(form, TURKISH if "İ" in first_word else None)
    first_match = _OUTER_PUNCTUATION_PATTERN.fullmatch(first_word)
    last_match = _OUTER_PUNCTUATION_PATTERN.fullmatch(last_word)
    assert first_match and last_match
    leading_punctuation = first_match[1]
    trailing_punctuation = last_match[2].removeprefix(form[-1])  # Avoids "Inc..".
    return leading_punctuation + form + trailing_punctuation


def _align_display_words(text: str, start: int, end: int) -> Iterator[tuple[str, int, int]]:
    """Divide the spoken words [start, end) evenly among the words of `text`, at least one each.

    If `text` has more words than that, several of them share a spoken word.
    """
    display_words = text.split()
    spoken_count = end - start
    for index, display_word in enumerate(display_words):
        word_start = start + index * spoken_count // len(display_words)
        word_end = start + (index + 1) * spoken_count // len(display_words)
        yield display_word, word_start, max(word_start + 1, word_end)
