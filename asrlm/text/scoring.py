"""The modes of `normalise`: the rules by which texts become the words that WER compares.

N-best lists and lattices repeat the same few tokens, so a mode caches its result for each token.
Whisper's rules also look at a token's neighbours ("twenty four" is "24"), so they are applied to
each run of such context-dependent tokens as a whole.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from itertools import groupby
from typing import Protocol

from asrlm.text.case import fold_case
from asrlm.text.normalisation import normalise_for_scoring, split_scoring_tokens
from asrlm.utils.errors import InputError, require_extra

_CACHE_SIZE = 1 << 18  # Tokens, or runs of tokens.

# Whisper's rules delete what brackets enclose, and join an apostrophe to the token before it.
_NON_LOCAL_RULE_PATTERN = re.compile(r"[(\[<]|\s'")
_PLAIN_TOKEN_PATTERN = re.compile(r"([A-Za-z]+)[.,;:?!]?")
# Besides number words: fillers, whose removal joins two numbers; "and a half"; "it's been".
_CONTEXT_WORDS = frozenset(
    ("hmm", "mm", "mhm", "mmm", "uh", "um", "a", "half", "been", "gone", "done", "got")
)
_NEUTRAL_WORD = "x"  # No rule applies to it.


class ScoringRules(Protocol):
    """One mode of `normalise`."""

    @property
    def description(self) -> str:
        """The mode as the reports describe it."""

    def normalise_text(self, text: str) -> str:
        """Return the normalised words of `text`, separated by single spaces."""

    def is_context_free(self, token: str) -> bool:
        """Return whether `token` and the texts on either side can be normalised separately."""


class _DefaultRules:
    """`normalise_for_scoring`, with a cache of tokens."""

    description = "case and punctuation are ignored"

    def __init__(self) -> None:
        self._normalise_token = lru_cache(_CACHE_SIZE)(
            lambda token: " ".join(normalise_for_scoring(token))
        )

    def normalise_text(self, text: str) -> str:
        return " ".join(filter(None, map(self._normalise_token, split_scoring_tokens(text))))

    def is_context_free(self, token: str) -> bool:
        return True


class _VerbatimRules:
    """Tokens are compared as they are written, after `convert_case`."""

    def __init__(self, description: str, convert_case: Callable[[str], str]) -> None:
        self.description = description
        self._convert_case = convert_case

    def normalise_text(self, text: str) -> str:
        return " ".join(self._convert_case(text).split())

    def is_context_free(self, token: str) -> bool:
        return True


class _WhisperRules:
    """Whisper's English normaliser, with a cache of tokens and of context-dependent runs."""

    description = "Whisper's English rules"

    def __init__(self) -> None:
        with require_extra("whisper"):
            from whisper_normalizer.english import EnglishTextNormalizer

        # compat="whisper" disables the rules that the package adds to OpenAI's.
        normaliser = EnglishTextNormalizer(compat="whisper")
        self._context_words = _CONTEXT_WORDS | normaliser.standardize_numbers.words
        self._split_words = lru_cache(_CACHE_SIZE)(lambda text: normaliser(text).split())
        self._is_context_free = lru_cache(_CACHE_SIZE)(self.is_context_free)

    def normalise_text(self, text: str) -> str:
        if _NON_LOCAL_RULE_PATTERN.search(text):
            return " ".join(self._split_words(text))
        tokens = text.split()
        words: list[str] = []
        end = 0
        for is_context_free, group in groupby(tokens, self._is_context_free):
            run = list(group)
            start, end = end, end + len(run)
            if is_context_free:
                for token in run:
                    words += self._split_words(token)
                continue
            # Some rules differ at the ends of a text, so a neutral word stands for each neighbour.
            left = [_NEUTRAL_WORD] if start else []
            right = [_NEUTRAL_WORD] if end < len(tokens) else []
            padded_words = self._split_words(" ".join(left + run + right))
            words += padded_words[len(left) : len(padded_words) - len(right)]
        return " ".join(words)

    def is_context_free(self, token: str) -> bool:
        match = _PLAIN_TOKEN_PATTERN.fullmatch(token)
        return match is not None and match[1].lower() not in self._context_words


SCORING_MODES: Mapping[str, Callable[[], ScoringRules]] = {
    "default": _DefaultRules,
    "case": lambda: _VerbatimRules("case is ignored, and punctuation counts", fold_case),
    "none": lambda: _VerbatimRules("none, so case and punctuation count", str),
    "whisper": _WhisperRules,
}


@cache
def load_scoring_rules(normalise: str) -> ScoringRules:
    """Return the rules of a mode. Raise InputError if it is unknown or its package is missing."""
    if normalise not in SCORING_MODES:
        modes = ", ".join(SCORING_MODES)
        raise InputError(f"`normalise` must be one of {modes}, got {normalise!r}")
    return SCORING_MODES[normalise]()
