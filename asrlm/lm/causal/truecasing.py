"""Truecasing: converting recognised words to the written form that a causal LM was trained on.

Recognisers often output one case and no punctuation. `i met mister jones` becomes
`I met Mr. Jones.`, with a full stop in the role of </s>.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from asrlm.lm.ngram.sources import load_bundled_ngram
from asrlm.text.case import has_mixed_case, to_initial_capital, to_lower_case
from asrlm.text.verbalisation.language import is_english

_SENTENCE_TERMINATORS = (".", "?", "!", "\u3002", "\uff1f", "\uff01")
_CLOSING_PUNCTUATION = "\"')\u201d"
_FULL_STOP_BY_SEPARATOR = {" ": ".", "": "\u3002"}
_FIRST_PERSON_PRONOUN = re.compile(r"i(['\u2019](m|d|ll|ve))?[.,]?")
_TITLES = {"mister": "Mr.", "missus": "Mrs."}
_TITLE_ABBREVIATIONS = tuple(_TITLES.values())
_LANGUAGE_ID_CHARACTERS = 200  # The length of the preceding text that identifies the language.
_MAX_CACHED_WORDS = 1 << 16


class Capitaliser:
    """Predicts which English words are usually capitalised, from a model's subword tokenizer.

    A tokenizer splits the more frequent form of a word into fewer tokens. If both forms have the
    same number of tokens, and more than one, a word that the bundled n-gram lacks is most likely
    a proper noun.

    Attributes:
        get_written_form: Returns the usual written form of a lower-case word. It is memoised.
    """

    def __init__(self, tokenise_texts: Callable[[Sequence[str]], list[list[int]]]) -> None:
        self._tokenise_texts = tokenise_texts
        self.get_written_form = lru_cache(maxsize=_MAX_CACHED_WORDS)(self._predict_written_form)

    def _predict_written_form(self, word: str) -> str:
        if word in _TITLES:
            return _TITLES[word]
        if self._is_proper_noun(word) or _FIRST_PERSON_PRONOUN.fullmatch(word):
            return to_initial_capital(word)
        return word

    def _is_proper_noun(self, word: str) -> bool:
        stem = word.partition("'")[0]
        lower_tokens, capitalised_tokens = self._tokenise_texts(
            [f" {stem}", f" {to_initial_capital(stem)}"]
        )
        if len(capitalised_tokens) != len(lower_tokens):
            return len(capitalised_tokens) < len(lower_tokens)
        return len(lower_tokens) > 1 and word not in load_bundled_ngram()


class Truecaser:
    """Builds written text, a word at a time, from the words of one sentence or lattice.

    If `words` are all in one case, it predicts their capitalisation; otherwise it keeps their case.
    It always capitalises the start of a sentence. `separator` goes between words: a space, or an
    empty string for an unspaced script.
    """

    def __init__(
        self, capitaliser: Capitaliser, words: Sequence[str], separator: str = " "
    ) -> None:
        self._capitaliser = capitaliser
        self._separator = separator
        # Tags such as <unk> do not show the case of the text.
        letters = "".join(word for word in words if not word.startswith("<"))
        self._is_mixed_case = has_mixed_case(letters)

    def append_word(self, text: str, word: str) -> str:
        """Return text followed by the written form of word."""
        if not self._is_mixed_case:
            word = to_lower_case(word)
            written_form = self._capitaliser.get_written_form(word)
            if written_form != word:
                recent_text = f"{text[-_LANGUAGE_ID_CHARACTERS:]} {word}"
                if is_english(recent_text, is_running_text=False):
                    word = written_form
        if not text:
            return to_initial_capital(word)
        if text.endswith(_SENTENCE_TERMINATORS) and not text.endswith(_TITLE_ABBREVIATIONS):
            word = to_initial_capital(word)
        return f"{text}{self._separator}{word}"

    def finish_sentence(self, text: str) -> str:
        """Return text with a full stop appended, unless it already ends a sentence."""
        if text.rstrip(_CLOSING_PUNCTUATION).endswith(_SENTENCE_TERMINATORS):
            return text
        return text + _FULL_STOP_BY_SEPARATOR[self._separator]
