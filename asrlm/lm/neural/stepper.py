"""Incremental scoring: extending a batch of histories a word at a time, as lattice rescoring does.

A history is one row of a tensor: the softmax features that predict the next class, followed by the
network's state. Callers may therefore index and concatenate tensors of histories freely.

A class is one output of the softmax: </s>, a byte, a word of the shortlist of frequent words, or
the out-of-shortlist (OOS) class that all other words share.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from asrlm.lm.neural.architecture import EOS_CLASS
from asrlm.lm.neural.byte_encoding import BYTE_CLASS_COUNT, ByteEncodedWords
from asrlm.lm.neural.network import LMNetwork
from asrlm.lm.neural.shortlist import Shortlist
from asrlm.utils.arrays import Array, find_distinct

_NO_CLASS = -1  # Leaves a history unchanged.


class Stepper(Protocol):
    """Scores and appends words, which are indices into the word list that it was created for.

    The list may contain skipped tokens, which are invisible to the model: those with no text, such
    as the later parts of a compound that is scored whole.
    """

    # For each word, the first one that is the same input to the network, or -1 for a skipped token.
    canonical_words: Array

    def make_start_history(self) -> Tensor:
        """Return a tensor of one history: the start of a sentence."""

    def append_words(self, histories: Tensor, rows: Array, words: Array) -> Tensor:
        """Return histories[rows[i]] followed by words[i]. -1 or a skipped token appends nothing."""

    def score_words(
        self, histories: Tensor, rows: Array, words: Array, ngram_states: Array, ngram_scores: Array
    ) -> Array:
        """Return log P(words[i] | histories[rows[i]]). No word may be a skipped token.

        ngram_states and ngram_scores are the back-off n-gram's state before each word, and its
        log-probability of the word.
        """


class ClassStepper(Protocol):
    """Scores and appends single classes. The word and character steppers are built on it."""

    def specialise_for_classes(self, classes: Array) -> "ClassStepper":
        """Return a stepper that need only append these classes, which are sorted and distinct."""

    def make_start_history(self) -> Tensor:
        """Return a tensor of one history: the start of a sentence."""

    def append_classes(self, histories: Tensor, rows: Array, classes: Array) -> Tensor:
        """Return histories[rows[i]] followed by classes[i]. A negative class appends nothing."""

    def score_classes(self, histories: Tensor, rows: Array, classes: Array) -> Array:
        """Return the log-probabilities of classes and of the OOS class, [2, len(rows)]."""


class FloatClassStepper(NamedTuple):
    """The `ClassStepper` that runs a network of any architecture on any device."""

    network: LMNetwork  # Computes the histories, in its own dtype.
    float32_network: LMNetwork  # The same weights in float32, for the softmax.

    def specialise_for_classes(self, classes: Array) -> "FloatClassStepper":
        """Return this stepper, which precomputes nothing."""
        return self

    def make_start_history(self) -> Tensor:
        """Return a tensor of one history: the start of a sentence."""
        state = self.network.make_initial_state(1, self.network.embedding.dtype)
        return self._run_step(state, np.array([EOS_CLASS]))

    def append_classes(self, histories: Tensor, rows: Array, classes: Array) -> Tensor:
        """Return histories[rows[i]] followed by classes[i]. A negative class appends nothing."""
        extended = histories.index_select(0, self.network.to_index_tensor(rows))
        active = np.flatnonzero(classes >= 0)
        active_rows = self.network.to_index_tensor(active)
        states = extended[:, self.network.architecture.feature_size :].index_select(0, active_rows)
        return extended.index_copy_(0, active_rows, self._run_step(states, classes[active]))

    def score_classes(self, histories: Tensor, rows: Array, classes: Array) -> Array:
        """Return the log-probabilities of classes and of the OOS class, [2, len(rows)]."""
        distinct_rows, rows = find_distinct(rows)
        all_features = histories[:, : self.network.architecture.feature_size]
        features = all_features.index_select(0, self.network.to_index_tensor(distinct_rows)).float()
        return self.float32_network.score_classes_and_oos(features, rows, classes).cpu().numpy()

    def _run_step(self, states: Tensor, classes: Array) -> Tensor:
        """Return the histories that result from feeding one class to each state."""
        output = self.network(self.network.to_index_tensor(classes)[None], states)
        return torch.cat([output.features[0], output.state], dim=1)


class WordStepper:
    """The `Stepper` of a word model. word_ids are the n-gram's ids, or -1 for a skipped token."""

    def __init__(
        self,
        class_stepper: ClassStepper,
        shortlist: Shortlist,
        words: Sequence[str],
        word_ids: Array,
    ) -> None:
        self._shortlist = shortlist
        self._word_ids = word_ids
        classes = np.where(word_ids < 0, _NO_CLASS, shortlist.get_classes(words, word_ids))
        self._classes = np.append(classes, _NO_CLASS)  # The word index -1 selects the last element.
        distinct_classes, first_words, class_indices = np.unique(
            classes, return_index=True, return_inverse=True
        )
        self.canonical_words = np.where(word_ids < 0, -1, first_words[class_indices])
        self._class_stepper = class_stepper.specialise_for_classes(
            distinct_classes[distinct_classes >= 0]
        )

    def make_start_history(self) -> Tensor:
        """Return a tensor of one history: the start of a sentence."""
        return self._class_stepper.make_start_history()

    def append_words(self, histories: Tensor, rows: Array, words: Array) -> Tensor:
        """Return histories[rows[i]] followed by the class of words[i]."""
        return self._class_stepper.append_classes(histories, rows, self._classes[words])

    def score_words(
        self, histories: Tensor, rows: Array, words: Array, ngram_states: Array, ngram_scores: Array
    ) -> Array:
        """Return each word's log-probability under the network combined with the n-gram."""
        classes = self._classes[words]
        network_scores = self._class_stepper.score_classes(histories, rows, classes)
        return self._shortlist.combine_scores(
            classes, self._word_ids[words], ngram_states, network_scores, ngram_scores
        )


class _ByteStep(NamedTuple):
    """The byte at one offset in each queried word that is long enough to have one."""

    queries: Array  # Those words' indices in the caller's `words` array.
    histories: Tensor  # The distinct histories that precede the bytes.
    rows: Array  # Each byte's row in `histories`.
    classes: Array  # Each byte's class.


class CharacterStepper:
    """The `Stepper` of a character model. A negative element of word_ids marks a skipped token.

    Words that follow the same history share the computation of their common prefix.
    """

    def __init__(self, class_stepper: ClassStepper, words: Sequence[str], word_ids: Array) -> None:
        self._class_stepper = class_stepper
        self._encoded_words = ByteEncodedWords.from_words(words)
        lengths = np.where(word_ids < 0, 0, self._encoded_words.lengths)
        self._lengths = np.r_[lengths, 0]  # The word index -1 selects the last element.
        self.canonical_words = np.where(word_ids < 0, -1, np.arange(len(words)))

    def make_start_history(self) -> Tensor:
        """Return a tensor of one history: the start of a sentence."""
        return self._class_stepper.make_start_history()

    def append_words(self, histories: Tensor, rows: Array, words: Array) -> Tensor:
        """Return histories[rows[i]] followed by all the bytes of words[i]."""
        # Collect the history before each word's last class, then append those in one batch.
        before_last = histories[rows]
        last_classes = np.full(len(words), _NO_CLASS)
        for length, step in enumerate(self._iter_byte_steps(histories, rows, words), start=1):
            is_last = self._lengths[words[step.queries]] == length
            finished = step.queries[is_last]
            before_last[finished] = step.histories[step.rows[is_last]]
            last_classes[finished] = step.classes[is_last]
        return self._class_stepper.append_classes(before_last, np.arange(len(words)), last_classes)

    def score_words(
        self, histories: Tensor, rows: Array, words: Array, ngram_states: Array, ngram_scores: Array
    ) -> Array:
        """Return the total log-probability of each word's bytes. The n-gram is not used."""
        word_scores = np.zeros(len(words))
        for step in self._iter_byte_steps(histories, rows, words):
            scores = self._class_stepper.score_classes(step.histories, step.rows, step.classes)
            word_scores[step.queries] += scores[0]
        return word_scores

    def _iter_byte_steps(self, histories: Tensor, rows: Array, words: Array) -> Iterator[_ByteStep]:
        """Yield one step for each byte offset, advancing the network between steps."""
        encoded = self._encoded_words
        lengths = self._lengths[words]
        queries = np.flatnonzero(lengths)
        rows = rows[queries]
        for offset in range(lengths.max(initial=0)):
            classes = encoded.classes[encoded.offsets[words[queries]] + offset]
            yield _ByteStep(queries, histories, rows, classes)
            has_more = lengths[queries] > offset + 1
            queries = queries[has_more]
            # Each distinct (history, class) pair is computed once.
            pair_keys = (rows * BYTE_CLASS_COUNT + classes)[has_more]
            unique_keys, rows = np.unique(pair_keys, return_inverse=True)
            if len(queries):
                unique_rows, unique_classes = np.divmod(unique_keys, BYTE_CLASS_COUNT)
                histories = self._class_stepper.append_classes(
                    histories, unique_rows, unique_classes
                )
