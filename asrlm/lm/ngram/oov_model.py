"""The `spelling` score of an out-of-vocabulary (OOV) word, which is added to the score of <unk>.

An OOV word is scored by a letter trigram model that is estimated from the LM's vocabulary. It has a
cost per letter but none per word; otherwise two OOV words would score higher when concatenated into
one. The spelling score therefore cancels the unigram cost of <unk>, which leaves only the effect of
the context, and the end of a word is free. The letter scores are scaled up to compensate.

Most words that a small English LM lacks are ordinary words. For such an LM the vocabulary of the
bundled model serves as a prior, and the letter model is the bundled model's too.

A word's letters are the UTF-8 bytes of its match key: its case-folded text without punctuation
other than apostrophes. Scores are in natural-log units, and a spelling score can be positive.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from asrlm.lm.trie import (
    NO_WORD,
    OFF_TRIE,
    WORD_BOUNDARY,
    build_trie,
    build_trie_with_end_nodes,
    encode_words,
)
from asrlm.runtime.jit import inline
from asrlm.text.verbalisation.language import is_english
from asrlm.utils.arrays import Array

_BYTE_VALUE_COUNT = 256

_LETTER_WEIGHT = 1.6
_INITIAL_LETTER_WEIGHT = 1.25  # For the first two letters of a word.
# Excludes very short non-words. A lower cap acts as a cost per word, which concatenates OOV words.
_MAX_SPELLING_SCORE = 2.0
# With this cap, an LM that gives <unk> zero probability keeps an almost closed vocabulary.
_MAX_BASE_SCORE = 25.0

_MIN_LARGE_VOCABULARY_SIZE = 100_000  # An LM with fewer words lacks some that occur in speech.
_LANGUAGE_SAMPLE_SIZE = 500  # The number of most probable words that determine the language.
_MIN_RESERVED_MASS = 0.03  # As in the bundled model.

# The scale of the letter scores is interpolated between _MIN_LETTER_SCALE and 1 over these ranges.
_MIN_LETTER_SCALE = 0.25
_VOCABULARY_SIZE_RANGE = (300, 30_000)
_RESERVED_MASS_RANGE = (0.1, 0.3)


class OovModel(NamedTuple):
    """A trie of an LM's vocabulary, and the tables that score any other word.

    Attributes:
        trie: The prefix trie of the vocabulary, and of the English prior's words if it is used.
        letter_classes: int16 [letter_count], each letter's index on an axis of `letter_trigrams`.
        letter_trigrams: float32 [first, second, third], the weighted log P(third | first, second).
        base_score: The spelling score of an OOV word before its letter scores are added.
        max_score: The cap on a spelling score that is computed from letters.
        unk_log_prob: The unigram log-probability of <unk>.
        prior_scores: float32 [len(trie)], the spelling score of the English prior's word that ends
            at each node, or -inf. Empty if the prior is not used.
    """

    trie: Array
    letter_classes: Array
    letter_trigrams: Array
    base_score: float
    max_score: float
    unk_log_prob: float
    prior_scores: Array

    @classmethod
    def from_trie_without_penalty(
        cls, trie: Array, letter_count: int = _BYTE_VALUE_COUNT
    ) -> "OovModel":
        """Return a model in which every word that is not in `trie` has a spelling score of 0."""
        return cls(
            trie=trie,
            letter_classes=np.zeros(letter_count, np.int16),
            letter_trigrams=np.zeros((1, 1, 1), np.float32),
            base_score=0.0,
            max_score=_MAX_SPELLING_SCORE,
            unk_log_prob=0.0,
            prior_scores=np.zeros(0, np.float32),
        )


class WordList(NamedTuple):
    """An LM's words without the special tokens, most probable first.

    Attributes:
        keys: The match key of each word.
        ids: The id of each word.
        log_probs: The unigram log-probability of each word.
        unk_log_prob: The unigram log-probability of <unk>.
    """

    keys: list[str]
    ids: Array
    log_probs: Array
    unk_log_prob: float

    @property
    def reserved_mass(self) -> float:
        """The unigram mass that smoothing spread uniformly, which estimates the OOV rate.

        <unk> receives only its uniform part, so the mass is P(<unk>) times the number of words.
        """
        uniform_mass = math.exp(self.unk_log_prob) * len(self.keys)
        return min(max(uniform_mass, _MIN_RESERVED_MASS), 1.0)


class EnglishPrior(NamedTuple):
    """The vocabulary and the letter model of a large English LM.

    Attributes:
        keys: The match keys of its words.
        letters: Those keys from `encode_words`, most probable first.
        log_probs: The unigram log-probability of each word in `letters`.
        unk_log_prob: The unigram log-probability of <unk>.
        letter_classes: As in `OovModel`.
        letter_trigrams: As in `OovModel`.
    """

    keys: frozenset[str]
    letters: Array
    log_probs: Array
    unk_log_prob: float
    letter_classes: Array
    letter_trigrams: Array

    @classmethod
    def from_word_list(cls, words: WordList) -> "EnglishPrior":
        """Return the prior for the words of a large English LM."""
        letters = encode_words(words.keys)
        classes, trigrams = _estimate_letter_model(letters)
        keys = frozenset(words.keys)
        return cls(keys, letters, words.log_probs, words.unk_log_prob, classes, trigrams)


@inline
def compute_spelling_score(oov_model: OovModel, letter_score: float) -> float:
    """Return the spelling score of an OOV word or prefix, given the sum of its trigram scores."""
    return min(oov_model.base_score + letter_score, oov_model.max_score)


@inline
def score_oov_word(oov_model: OovModel, node: int, letter_score: float) -> float:
    """Return the spelling score of a complete OOV word that ends at the trie node `node`.

    This is the higher of its score from letters and its score in the English prior.
    """
    has_prior_entry = len(oov_model.prior_scores) > 0 and node != OFF_TRIE
    prior_score = oov_model.prior_scores[node] if has_prior_entry else -np.inf
    return max(compute_spelling_score(oov_model, letter_score), prior_score)


def sum_letter_scores(oov_model: OovModel, letters: Array) -> float:
    """Return the total trigram score of the letters in a result of `encode_words`."""
    first, second, third = _list_trigrams(oov_model.letter_classes[letters])
    return float(oov_model.letter_trigrams[first, second, third][letters != WORD_BOUNDARY].sum())


def _list_trigrams(third: Array) -> tuple[Array, Array, Array]:
    """Return the trigram that ends at each letter class. No trigram spans two words."""
    second = np.roll(third, 1)
    first = np.where(second == WORD_BOUNDARY, WORD_BOUNDARY, np.roll(third, 2))
    return first, second, third


def build_oov_model(words: WordList, load_english_prior: Callable[[], EnglishPrior]) -> OovModel:
    """Return the OOV model of an LM. The prior is loaded only if the LM is small and English."""
    letters = encode_words(words.keys)
    sample = words.keys[:_LANGUAGE_SAMPLE_SIZE]
    is_small = 0 < len(words.keys) < _MIN_LARGE_VOCABULARY_SIZE
    if is_small and is_english(" ".join(sample), is_running_text=False):
        prior = load_english_prior()
        english_count = sum(key in prior.keys for key in sample)
        if 2 * english_count > len(sample):
            return _build_with_prior(words, letters, prior)
    trie = build_trie(letters, words.ids, words.log_probs)
    if not words.keys:
        return OovModel.from_trie_without_penalty(trie)
    classes, trigrams = _estimate_letter_model(letters)
    trigrams *= _compute_letter_scale(words)
    return OovModel.from_trie_without_penalty(trie)._replace(
        letter_classes=classes,
        letter_trigrams=trigrams,
        base_score=min(-words.unk_log_prob, _MAX_BASE_SCORE),
        unk_log_prob=words.unk_log_prob,
    )


def _build_with_prior(words: WordList, letters: Array, prior: EnglishPrior) -> OovModel:
    """Return a model that divides the LM's reserved mass among the words of `prior`.

    The letters of a word that is in neither vocabulary score as they do in the prior's LM.
    """
    base_score = min(math.log(words.reserved_mass) - words.unk_log_prob, _MAX_BASE_SCORE)
    trie, end_nodes = build_trie_with_end_nodes(
        letters=np.r_[letters, prior.letters],
        words=np.r_[words.ids, np.full(len(prior.log_probs), NO_WORD)],
        scores=np.r_[words.log_probs, words.unk_log_prob + base_score + prior.log_probs],
    )
    prior_nodes = end_nodes[len(words.keys) :]
    prior_scores = np.full(len(trie), -np.inf, np.float32)
    np.maximum.at(prior_scores, prior_nodes, (base_score + prior.log_probs).astype(np.float32))
    return OovModel(
        trie=trie,
        letter_classes=prior.letter_classes,
        letter_trigrams=prior.letter_trigrams,
        base_score=base_score,
        max_score=base_score + prior.unk_log_prob + _MAX_SPELLING_SCORE,
        unk_log_prob=words.unk_log_prob,
        prior_scores=prior_scores,
    )


def _compute_letter_scale(words: WordList) -> float:
    """Return the scale of the letter scores, from _MIN_LETTER_SCALE to 1.

    It is 1 if OOV words should be rare: the vocabulary is large, or its words were so frequent in
    training that smoothing reserved little mass for others.
    """
    log_size = math.log(len(words.keys))
    scale_by_size = np.interp(log_size, np.log(_VOCABULARY_SIZE_RANGE), [_MIN_LETTER_SCALE, 1])
    scale_by_mass = np.interp(words.reserved_mass, _RESERVED_MASS_RANGE, [1, _MIN_LETTER_SCALE])
    return max(scale_by_size, scale_by_mass)


def _estimate_letter_model(letters: Array) -> tuple[Array, Array]:
    """Return `letter_classes` and `letter_trigrams` for the result of `encode_words`.

    Each byte value that occurs has a class, and all the others are in one last class. The class of
    WORD_BOUNDARY, the byte 0, is also 0.
    """
    is_used = np.bincount(letters, minlength=_BYTE_VALUE_COUNT) > 0
    unused_class = int(is_used.sum())
    classes = np.where(is_used, np.cumsum(is_used) - 1, unused_class).astype(np.int16)
    return classes, _estimate_letter_trigrams(classes[letters].astype(np.int32), unused_class + 1)


def _estimate_letter_trigrams(classes: Array, class_count: int) -> Array:
    """Return the weighted trigram log-probabilities of a sequence of letter classes.

    Each order is smoothed by a Dirichlet prior of `class_count` pseudo-counts on the order below.
    """
    first, second, third = _list_trigrams(classes)
    flat_indices = (first * class_count + second) * class_count + third
    trigram_counts = np.bincount(flat_indices, minlength=class_count**3)
    trigram_counts = trigram_counts.reshape(class_count, class_count, class_count)
    probs = np.full(class_count, 1 / class_count)
    for counts in (trigram_counts.sum(axis=(0, 1)), trigram_counts.sum(axis=0), trigram_counts):
        probs = (counts + class_count * probs) / (counts.sum(axis=-1, keepdims=True) + class_count)
    weights = np.where(
        np.arange(class_count) == WORD_BOUNDARY, _INITIAL_LETTER_WEIGHT, _LETTER_WEIGHT
    )
    return (weights[:, None, None] * np.log(probs)).astype(np.float32)
