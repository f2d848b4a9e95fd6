"""The vocabulary of a language model: a mapping between words and integer ids."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

SPECIAL_TOKENS = ("<unk>", "<s>", "</s>")  # The first words of every vocabulary.
UNK, BOS, EOS = range(len(SPECIAL_TOKENS))  # Their ids.

# Splits text into an LM's words at ASCII whitespace only: a no-break space can be part of a word.
split_words = re.compile(r"[^ \t\n\r\f\v]+").findall


class Vocabulary:
    """A list of distinct words, in which a word's id is its index. SPECIAL_TOKENS come first."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self._ids_by_word

    @cached_property
    def _ids_by_word(self) -> dict[str, int]:
        return dict(zip(self.words, range(len(self.words)), strict=True))

    @cached_property
    def is_upper_case(self) -> bool:
        """Whether the words are in upper case, as in LibriSpeech's and Sphinx's LMs.

        Bracketed tokens such as <unk> and [noise] are ignored.
        """
        return "".join(word for word in self.words if word[:1] not in "<[").isupper()

    def match_case(self, words: Sequence[str]) -> Sequence[str]:
        """If the vocabulary is in upper case, upper-case those `words` that it does not contain."""
        if not self.is_upper_case:
            return words
        return [word if word in SPECIAL_TOKENS or word in self else word.upper() for word in words]

    def get_ids(self, words: Iterable[str]) -> NDArray[np.int32]:
        """Return the id of each word by exact match, or UNK if it is not in the vocabulary."""
        get_id = self._ids_by_word.get
        return np.array([get_id(word, UNK) for word in words], np.int32)

    @cached_property
    def _utf8_array(self) -> NDArray[np.uint8]:
        return np.frombuffer("\n".join(self.words).encode(), np.uint8)

    def to_array(self) -> NDArray[np.uint8]:
        """Return the form that model files store: the words in UTF-8, separated by newlines."""
        return self._utf8_array

    @classmethod
    def from_array(cls, utf8_array: NDArray[np.uint8]) -> "Vocabulary":
        """Return the vocabulary that `to_array` serialised. The array is copied."""
        utf8_bytes = utf8_array.tobytes()
        vocabulary = cls(utf8_bytes.decode().split("\n"))
        vocabulary._utf8_array = np.frombuffer(utf8_bytes, np.uint8)
        return vocabulary
