"""The implementations of `asrlm.lm.sampling.TextSampler` for word and character neural LMs.

A network predicts classes: </s>, one out-of-shortlist (OOS) class, and either the bytes or its
shortlist of frequent words. A history is a one-row tensor that holds the network's state.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from asrlm.lm.neural.architecture import EOS_CLASS, OOS_CLASS
from asrlm.lm.neural.byte_encoding import (
    BYTE_CLASS_COUNT,
    FIRST_BYTE_CLASS,
    SPACE_CLASS,
    ByteEncodedWords,
)
from asrlm.lm.neural.shortlist import Shortlist
from asrlm.lm.neural.stepper import ClassStepper
from asrlm.lm.sampling import CategoricalSampler, compute_prompt_state
from asrlm.text.vocabulary import EOS, SPECIAL_TOKENS
from asrlm.utils.arrays import Array

_MAX_WORD_BYTES = 100
_FIRST_ROW = np.zeros(1, int)


class WordTextSampler:
    """Samples from `words`, the union of the network's and the back-off n-gram's vocabularies."""

    def __init__(
        self,
        stepper: ClassStepper,
        shortlist: Shortlist,
        words: Sequence[str],
        prompt: Sequence[str],
    ) -> None:
        self._stepper = stepper
        self._shortlist = shortlist
        self._words = words
        self._classes, self._word_ids = shortlist.look_up_words(words)
        prompt_classes, _ = shortlist.look_up_words(prompt)
        start_history = stepper.make_start_history()
        self._prompt_history = _extend_history(stepper, start_history, prompt_classes.tolist())
        self._prompt_ngram_state = compute_prompt_state(shortlist.backoff, prompt)
        self.reset_history()

    def reset_history(self) -> None:
        """Set the histories of the network and the n-gram to <s> followed by the prompt."""
        self._history = self._prompt_history
        self._ngram_state = self._prompt_ngram_state

    def sample_word(self, sampler: CategoricalSampler, *, can_end: bool) -> str:
        """Score the whole vocabulary, sample a word from it, and advance both models by it."""
        ngram_states = np.full(len(self._word_ids), self._ngram_state)
        ngram_scores, next_states = self._shortlist.backoff.advance(ngram_states, self._word_ids)
        class_scores = _score_all_classes(self._stepper, self._history, self._classes.max() + 1)
        log_probs = self._shortlist.combine_scores(
            self._classes,
            self._word_ids,
            ngram_states,
            class_scores[:, self._classes],
            ngram_scores,
        )
        index = sampler.sample_word_id(log_probs, can_end=can_end)
        self._history = _extend_history(self._stepper, self._history, [self._classes[index]])
        self._ngram_state = int(next_states[index])
        return self._words[index]


class CharacterTextSampler:
    """Samples a byte at a time, so the temperature applies to bytes.

    It samples only the bytes of `alphabet`, the characters of the training text.
    """

    def __init__(self, stepper: ClassStepper, alphabet: set[str], prompt: Sequence[str]) -> None:
        self._stepper = stepper
        alphabet_classes = ByteEncodedWords.from_words(list(alphabet)).classes
        allowed_classes = [EOS_CLASS, SPACE_CLASS, *alphabet_classes]
        self._excluded_classes = np.setdiff1d(np.arange(BYTE_CLASS_COUNT), allowed_classes)
        prompt_classes = ByteEncodedWords.from_words(prompt).classes
        start_history = stepper.make_start_history()
        self._prompt_history = _extend_history(stepper, start_history, prompt_classes.tolist())
        self.reset_history()

    def reset_history(self) -> None:
        """Set the history to <s> followed by the prompt."""
        self._history = self._prompt_history

    def sample_word(self, sampler: CategoricalSampler, *, can_end: bool) -> str:
        """Sample bytes up to the next space, append them to the history, and return their word."""
        word_bytes = bytearray()
        while len(word_bytes) < _MAX_WORD_BYTES:
            log_probs = _score_all_classes(self._stepper, self._history, BYTE_CLASS_COUNT)[0]
            log_probs[self._excluded_classes] = -np.inf
            if word_bytes or not can_end:
                log_probs[EOS_CLASS] = -np.inf
            if not word_bytes:
                log_probs[SPACE_CLASS] = -np.inf
            class_id = sampler.sample_index(log_probs)
            # OOS_CLASS, which is index 0, is returned if every class is masked.
            if class_id in (EOS_CLASS, SPACE_CLASS, OOS_CLASS):
                break
            word_bytes.append(class_id - FIRST_BYTE_CLASS)
            self._history = _extend_history(self._stepper, self._history, [class_id])
        self._history = _extend_history(self._stepper, self._history, [SPACE_CLASS])
        return word_bytes.decode(errors="replace") or SPECIAL_TOKENS[EOS]


def _extend_history(stepper: ClassStepper, history: Tensor, classes: Iterable[int]) -> Tensor:
    """Return a single history followed by a sequence of classes."""
    for class_id in classes:
        history = stepper.append_classes(history, _FIRST_ROW, np.array([class_id]))
    return history


def _score_all_classes(stepper: ClassStepper, history: Tensor, class_count: int) -> Array:
    """Return the log-probabilities of each class and of the OOS class, [2, class_count]."""
    return stepper.score_classes(history, np.zeros(class_count, int), np.arange(class_count))
