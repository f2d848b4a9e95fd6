"""Combining a neural LM, which predicts a shortlist of words, with an n-gram for all other words.

Pnn is the network's distribution, Pb is the back-off n-gram's, and M(h) is the total of Pb(w|h)
over the shortlist. Both modes sum to one over the union of the vocabularies:

    mode      word in the shortlist                out-of-shortlist (OOS) word
    class     Pnn(w|h)                             Pnn(OOS|h) * Pb(w|h) / (1 - M(h))
    schwenk   Pnn(w|h) / (1 - Pnn(OOS|h)) * M(h)   Pb(w|h)
"""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from asrlm.lm.neural.architecture import EOS_CLASS, OOS_CLASS
from asrlm.lm.ngram.mass import WordSetMass
from asrlm.lm.ngram.model import NgramLM
from asrlm.text.normalisation import make_match_key
from asrlm.text.vocabulary import BOS, EOS, UNK
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

ShortlistMode = Literal["class", "schwenk"]

_PROB_FLOOR = 1e-12  # Added to Pb(<unk>|h), so that 1 - M(h) is never zero.


class Shortlist:
    """Maps words to network classes and to n-gram word ids, and combines the two models' scores.

    `words` are the words of the network's classes (softmax outputs) in order: </s>, then the
    shortlist by descending frequency. All other words share the OOS class.
    """

    def __init__(self, words: Sequence[str], backoff: NgramLM, mode: ShortlistMode) -> None:
        if mode not in get_args(ShortlistMode):
            raise InputError(f"`mode` must be 'class' or 'schwenk', got {mode!r}")
        self.backoff = backoff
        self.mode = mode

        word_ids, _ = backoff.word_index.look_up_words(words)
        self._class_by_word = {word: class_id for class_id, word in enumerate(words, EOS_CLASS)}
        # A match key is a word without its case and punctuation. The n-gram finds its own words by
        # key, unless that is empty. Of the words with one key, the most frequent is inserted last.
        self._class_by_match_key = {
            make_match_key(words[index]): EOS_CLASS + index
            for index, word_id in reversed(list(enumerate(word_ids.tolist())))
            if index > 0 and (word_id == UNK or not words[index][:1].isalnum())
        }

        unique_word_ids, first_indices = np.unique(word_ids, return_index=True)
        self._class_by_word_id = np.full(len(backoff.vocabulary), OOS_CLASS)
        self._class_by_word_id[unique_word_ids] = EOS_CLASS + first_indices
        self._class_by_word_id[[UNK, BOS]] = OOS_CLASS
        self._class_by_word_id[EOS] = EOS_CLASS

        is_oos = self._class_by_word_id == OOS_CLASS
        is_oos[BOS] = False  # <s> is never predicted.
        self._oos_mass = WordSetMass(backoff.store, is_oos)  # Maps n-gram states to 1 - M(h).

    def look_up_words(self, words: Sequence[str]) -> tuple[Array, Array]:
        """Return each word's class in the network, and its word id in the n-gram."""
        word_ids, _ = self.backoff.word_index.look_up_words(words)
        return self.get_classes(words, word_ids), word_ids

    def get_classes(self, words: Sequence[str], word_ids: Array) -> Array:
        """Return each word's class in the network, given its word id in the n-gram.

        An exact match in the shortlist takes precedence over the shortlist word with the same word
        id. A word that the n-gram lacks is matched ignoring case and punctuation instead, unless it
        is a tag such as <noise>.
        """
        classes = self._class_by_word_id[word_ids]
        for index, word in enumerate(words):
            if word in self._class_by_word:
                classes[index] = self._class_by_word[word]
            elif word_ids[index] == UNK and not word.startswith("<"):
                classes[index] = self._class_by_match_key.get(make_match_key(word), OOS_CLASS)
        return classes

    def combine_scores(
        self,
        classes: Array,
        word_ids: Array,
        ngram_states: Array,
        network_scores: Array,
        ngram_scores: Array,
    ) -> Array:
        """Return the log-probability of each word in its context under the combined model.

        Args:
            classes: Each word's class in the network.
            word_ids: Each word's id in the n-gram.
            ngram_states: The n-gram's state before each word.
            network_scores: [2, words]: log Pnn(class|h) and log Pnn(OOS|h).
            ngram_scores: log Pb(w|h).
        """
        class_scores, oos_scores = network_scores.astype(np.float64)
        is_oos = classes == OOS_CLASS
        if self.mode == "class" and not is_oos.any():
            return class_scores
        floored_scores = np.logaddexp(ngram_scores, math.log(_PROB_FLOOR))
        ngram_scores = np.where(word_ids == UNK, floored_scores, ngram_scores)
        if self.mode == "class":
            log_oos_mass = np.log(self._oos_mass(ngram_states[is_oos]) + _PROB_FLOOR)
            class_scores[is_oos] += ngram_scores[is_oos] - log_oos_mass
            return class_scores
        ngram_shortlist_mass = np.maximum(1 - self._oos_mass(ngram_states), _PROB_FLOOR)
        network_shortlist_mass = np.maximum(-np.expm1(oos_scores), _PROB_FLOOR)
        shortlist_scores = class_scores + np.log(ngram_shortlist_mass / network_shortlist_mass)
        return np.where(is_oos, ngram_scores, shortlist_scores)
