"""Generating random sentences from a language model by ancestral sampling.

`generate` drives a `TextSampler`. The one for n-grams is here, and a neural LM provides its own.
"""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Protocol

import numpy as np

from asrlm.lm.base import LanguageModel
from asrlm.lm.ngram.base import BackoffLM
from asrlm.text.vocabulary import EOS, SPECIAL_TOKENS, split_words
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.type_checks import check_text, check_type


class CategoricalSampler:
    """A seeded sampler of categorical distributions, which uses the Gumbel-max trick."""

    def __init__(self, seed: int | None, temperature: float) -> None:
        if not 0 <= temperature < math.inf:
            raise InputError(f"`temperature` must be a finite number >= 0, got {temperature}")
        self._rng = np.random.default_rng(seed)
        self._temperature = temperature

    def sample_index(self, log_probs: Array) -> int:
        """Return index i with probability proportional to exp(log_probs[i] / temperature)."""
        noise = self._rng.gumbel(size=len(log_probs))
        return int(np.argmax(log_probs + self._temperature * noise))

    def sample_word_id(self, log_probs: Array, *, can_end: bool) -> int:
        """Return an index into a vocabulary that starts with the special tokens.

        <unk> and <s> are never sampled. </s> is sampled only if can_end is True or the vocabulary
        has no other word.
        """
        has_words = len(log_probs) != len(SPECIAL_TOKENS)
        first_id = EOS if can_end or not has_words else len(SPECIAL_TOKENS)
        return first_id + self.sample_index(log_probs[first_id:])


class TextSampler(Protocol):
    """Samples continuations of one prompt from one model, a word at a time."""

    def reset_history(self) -> None:
        """Set the history to <s> followed by the prompt."""

    def sample_word(self, sampler: CategoricalSampler, *, can_end: bool) -> str:
        """Return a word other than <unk>, or </s> if can_end, and append it to the history."""


class SupportsSampling(Protocol):
    """A model that provides its own `TextSampler`, such as a `NeuralLM`."""

    def make_text_sampler(self, prompt: Sequence[str]) -> TextSampler:
        """Return a sampler of the sentences that start with the words of prompt."""


def generate(
    lm: BackoffLM | SupportsSampling,
    count: int = 1,
    *,
    prompt: str = "",
    seed: int | None = None,
    temperature: float = 1.0,
    max_words: int = 100,
) -> list[str]:
    """Return count random sentences from an n-gram model or a `NeuralLM`.

    Each sentence is prompt followed by at most max_words words, none of them <unk>. Probabilities
    are raised to the power 1 / temperature, and a temperature of 0 selects the most probable word.
    The same seed gives the same sentences.
    """
    check_type(lm, LanguageModel, "lm", "use asrlm.load_lm")
    check_type(count, Integral, "count", "a prompt is passed as `prompt`")
    sampler = CategoricalSampler(seed, temperature)
    prompt_words = split_words(check_text(prompt, "prompt"))
    text_sampler: TextSampler
    if isinstance(lm, BackoffLM):
        text_sampler = NgramTextSampler(lm, prompt_words)
    else:
        text_sampler = lm.make_text_sampler(prompt_words)

    sentences = []
    for _ in range(count):
        text_sampler.reset_history()
        words = list(prompt_words)
        for _ in range(max_words):
            word = text_sampler.sample_word(sampler, can_end=len(words) > 0)
            if word == SPECIAL_TOKENS[EOS]:
                break
            words.append(word)
        sentences.append(" ".join(words))
    return sentences


class NgramTextSampler:
    """The `TextSampler` of an n-gram model, whose history is one n-gram state."""

    def __init__(self, lm: BackoffLM, prompt: Sequence[str]) -> None:
        self._lm = lm
        self._word_ids = np.arange(len(lm.vocabulary))
        self._prompt_state = compute_prompt_state(lm, prompt)
        self.reset_history()

    def reset_history(self) -> None:
        """Set the history to <s> followed by the prompt."""
        self._state = self._prompt_state

    def sample_word(self, sampler: CategoricalSampler, *, can_end: bool) -> str:
        """Score the whole vocabulary, sample a word from it, and advance the state by that word."""
        states = np.full(len(self._word_ids), self._state)
        log_probs, next_states = self._lm.advance(states, self._word_ids)
        word_id = sampler.sample_word_id(log_probs, can_end=can_end)
        self._state = int(next_states[word_id])
        return self._lm.vocabulary.words[word_id]


def compute_prompt_state(lm: BackoffLM, prompt: Sequence[str]) -> int:
    """Return the n-gram state after <s> and the words of prompt."""
    word_ids, _ = lm.word_index.look_up_words(prompt)
    states = np.array([lm.start_state])
    for word_id in word_ids:
        _, states = lm.advance(states, np.array([word_id]))
    return int(states[0])
