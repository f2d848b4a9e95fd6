"""Synthetic text of spelt names, codes and digit strings, which written corpora lack."""

import string
from collections.abc import Sequence

import numpy as np

_LINE_COUNT = 40_000
_MAX_CODE_LENGTH = 10
_LETTERS = tuple(string.ascii_lowercase)
_DIGITS = ("oh", "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def generate_sequences(words: Sequence[str], rng: np.random.Generator) -> str:
    """Return lines that each spell one of words, or are random letters, digits or both."""
    plain_words = [word for word in words if word.isascii() and word.isalpha()]
    lines = []
    for _ in range(_LINE_COUNT // 4):
        letter_count, digit_count = rng.integers(2, _MAX_CODE_LENGTH + 1, size=2)
        letters = rng.choice(_LETTERS, letter_count).tolist()
        digits = rng.choice(_DIGITS, digit_count).tolist()
        code = letters[: letter_count // 2] + digits[: digit_count // 2]
        word = plain_words[rng.integers(len(plain_words))]
        lines += [" ".join(symbols) for symbols in (word, letters, digits, code)]
    return "".join(f"{line}\n" for line in lines)
