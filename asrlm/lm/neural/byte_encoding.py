"""The classes of a character model: each word is its UTF-8 bytes followed by a space.

A class is one output of the softmax. The out-of-shortlist (OOS) class and </s> precede the bytes.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from asrlm.lm.neural.architecture import EOS_CLASS, OOS_CLASS
from asrlm.text.vocabulary import EOS, SPECIAL_TOKENS, UNK
from asrlm.utils.arrays import Array, concatenate_ranges

FIRST_BYTE_CLASS = EOS_CLASS + 1
BYTE_CLASS_COUNT = FIRST_BYTE_CLASS + 256
SPACE_CLASS = FIRST_BYTE_CLASS + ord(" ")

_MAX_CHUNK_WORDS = 1_000_000  # Bounds the memory of the temporary int64 indices.


class ByteEncodedWords(NamedTuple):
    """The class sequences of a list of words, as one flat array with offsets."""

    classes: Array  # int16: the classes of all the words, concatenated.
    offsets: Array  # The index in `classes` at which each word starts.
    lengths: Array  # The number of classes in each word.

    @classmethod
    def from_words(cls, words: Sequence[str]) -> "ByteEncodedWords":
        """Encode words. </s> is its class alone, and <unk> is the OOS class and a space."""
        encodings = [_encode_word(word) for word in words]
        lengths = np.array([len(encoding) for encoding in encodings], int)
        classes = np.array(list(chain.from_iterable(encodings)), np.int16)
        return cls(classes, np.cumsum(lengths) - lengths, lengths)

    def encode_tokens(self, word_indices: Array) -> Array:
        """Return the concatenated classes of the words at word_indices."""
        chunks = np.array_split(word_indices, len(word_indices) // _MAX_CHUNK_WORDS + 1)
        encoded_chunks = [
            self.classes[concatenate_ranges(self.offsets[chunk], self.lengths[chunk])]
            for chunk in chunks
        ]
        return np.concatenate(encoded_chunks)


def _encode_word(word: str) -> list[int]:
    if word == SPECIAL_TOKENS[EOS]:
        return [EOS_CLASS]
    if word == SPECIAL_TOKENS[UNK]:
        return [OOS_CLASS, SPACE_CLASS]
    byte_classes = [FIRST_BYTE_CLASS + byte for byte in word.encode(errors="replace")]
    return [*byte_classes, SPACE_CLASS]
