"""Looking up an LM's words by spelling, regardless of case and punctuation."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from asrlm.lm.ngram.oov_model import (
    EnglishPrior,
    OovModel,
    WordList,
    build_oov_model,
    score_oov_word,
    sum_letter_scores,
)
from asrlm.lm.ngram.store import decode_log_probs, read_bundled_store_file
from asrlm.lm.trie import (
    NO_WORD,
    TRIE_ROOT,
    WORD_BOUNDARY,
    add_look_ahead,
    encode_words,
    find_child,
    get_node_word,
)
from asrlm.runtime.jit import kernel
from asrlm.text.normalisation import has_numerals, make_match_key, make_variant_key
from asrlm.text.verbalisation.readings import ABBREVIATIONS, Reading, list_readings
from asrlm.text.vocabulary import SPECIAL_TOKENS, UNK, Vocabulary
from asrlm.utils.arrays import Array

# An LM is given English readings if it has most of these words.
_ENGLISH_NUMBER_WORDS = ("one", "two", "three", "four", "five", "twenty", "hundred")


class ReadingLookup(NamedTuple):
    """One reading of a written word, as `WordIndex.look_up_words` scores it."""

    words: Reading
    word_ids: Array  # int32 [words]
    spelling_scores: Array  # float64 [words]


class WordIndex:
    """An LM's words by match key: a trie of its vocabulary and a model of all other words.

    A word's match key is its case-folded text without punctuation other than apostrophes, and its
    letters are the UTF-8 bytes of that key. Everything is built on first use.

    Attributes:
        unigrams: The unigram log-probability of each word, by word id.
    """

    def __init__(self, vocabulary: Vocabulary, unigrams: Array) -> None:
        self._vocabulary = vocabulary
        self.unigrams = unigrams

    @cached_property
    def ids(self) -> Array:
        """The ids of the words other than the special tokens, most probable first."""
        special_count = len(SPECIAL_TOKENS)
        return special_count + np.argsort(-self.unigrams[special_count:], kind="stable")

    @cached_property
    def keys(self) -> list[str]:
        """The match key of each word in `ids`."""
        words = self._vocabulary.words
        return [make_match_key(words[word_id]) for word_id in self.ids.tolist()]

    @cached_property
    def word_list(self) -> WordList:
        """The keys and ids together with their unigram log-probabilities."""
        return WordList(self.keys, self.ids, self.unigrams[self.ids], float(self.unigrams[UNK]))

    @cached_property
    def oov_model(self) -> OovModel:
        """The trie of the keys, and the scores of out-of-vocabulary words."""
        return build_oov_model(self.word_list, _load_english_prior)

    @cached_property
    def written_oov_model(self) -> OovModel:
        """`oov_model`, in which an abbreviation has the look-ahead of its best reading."""
        keys = sorted(filter(str.isalpha, ABBREVIATIONS))
        scores = [max(map(self.score_without_context, self.look_up_readings(key))) for key in keys]
        trie = add_look_ahead(self.oov_model.trie, encode_words(keys), np.array(scores))
        return self.oov_model._replace(trie=trie)

    @cached_property
    def has_english_numbers(self) -> bool:
        """Whether the LM can score the English readings of numbers."""
        word_ids, _ = self.look_up_words(_ENGLISH_NUMBER_WORDS)
        return bool(2 * np.count_nonzero(word_ids != UNK) > len(word_ids))

    def look_up_readings(self, word: str) -> list[ReadingLookup]:
        """Return the readings under which the LM may score a written word. The best one counts.

        They are the word itself if the LM has it, and its English readings whose words the LM has.
        Failing those, it is the most usual reading, with OOV words, except that an LM of another
        language scores a number as one <unk>: digits have no meaningful spelling score.
        """
        key = make_variant_key(word)
        lookups = [self._look_up_reading(reading) for reading in list_readings(key)]
        known_lookups = [lookup for lookup in lookups if UNK not in lookup.word_ids]
        if self.has_written_word(key):
            known_lookups.append(self._look_up_reading((key,)))
        if known_lookups:
            return known_lookups
        if has_numerals(key) and not self.has_english_numbers:
            return [self._look_up_reading((SPECIAL_TOKENS[UNK],))]
        return lookups[:1]

    def has_written_word(self, word: str) -> bool:
        """Return whether the LM has a variant of `word`, or has `e-mail` as `email`.

        A match key alone would also find `3.5` as `35`, and `U.S.` as `us`.
        """
        key = make_variant_key(word)
        (word_id,), _ = self.look_up_words([key])
        lm_key = make_variant_key(self._vocabulary.words[word_id])
        return lm_key == key or (not has_numerals(key) and lm_key == key.replace("-", ""))

    def _look_up_reading(self, reading: Reading) -> ReadingLookup:
        return ReadingLookup(reading, *self.look_up_words(reading))

    def score_without_context(self, reading: ReadingLookup) -> float:
        """Return the sum of a reading's unigram log-probabilities and spelling scores."""
        return float(self.unigrams[reading.word_ids].sum() + reading.spelling_scores.sum())

    def score_letters(self, words: Sequence[str]) -> float:
        """Return the total letter-trigram score of words. That of <unk> is 0."""
        keys = [make_match_key(word) for word in words if word != SPECIAL_TOKENS[UNK]]
        return sum_letter_scores(self.oov_model, encode_words(keys))

    def look_up_words(self, words: Sequence[str]) -> tuple[Array, Array]:
        """Return the int32 id and the float64 spelling score of each word.

        An exact match takes precedence over the most probable word with the same key. An
        out-of-vocabulary word has the id UNK, and its spelling score is the natural-log term to add
        to the score of <unk>. That is 0 for a word in the vocabulary, for one with an empty key,
        and for <unk> itself.
        """
        ids = self._vocabulary.get_ids(words)
        scores = np.zeros(len(words))
        unmatched_indices = np.flatnonzero(ids == UNK)
        is_word = [words[index] != SPECIAL_TOKENS[UNK] for index in unmatched_indices.tolist()]
        unmatched_indices = unmatched_indices[np.array(is_word, bool)]
        letters = encode_words([make_match_key(words[i]) for i in unmatched_indices.tolist()])
        _look_up_keys(self.oov_model, letters, unmatched_indices, ids, scores)
        return ids, scores


@cache
def load_bundled_word_index() -> WordIndex:
    """Return the word index of the bundled English model; the same object on every call."""
    file = read_bundled_store_file()
    file.verify_checksum()
    return WordIndex(file.vocabulary, decode_log_probs(file.store, slice(len(file.vocabulary))))


@cache
def _load_english_prior() -> EnglishPrior:
    return EnglishPrior.from_word_list(load_bundled_word_index().word_list)


@kernel
def _look_up_keys(
    oov_model: OovModel, letters: Array, indices: Array, ids: Array, scores: Array
) -> None:
    """For the k-th key in `letters`, set `ids[indices[k]]`, and `scores[indices[k]]` if OOV."""
    offset = 0
    for index in indices:
        node = TRIE_ROOT
        first, second = WORD_BOUNDARY, WORD_BOUNDARY  # The letter classes of the last two letters.
        letter_score = 0.0
        while letters[offset] != WORD_BOUNDARY:
            third = oov_model.letter_classes[letters[offset]]
            letter_score += oov_model.letter_trigrams[first, second, third]
            node = find_child(oov_model.trie, node, letters[offset])
            first, second = second, third
            offset += 1
        offset += 1
        word = get_node_word(oov_model.trie, node)
        ids[index] = UNK if word == NO_WORD else word
        if word == NO_WORD and node != TRIE_ROOT:
            scores[index] = score_oov_word(oov_model, node, letter_score)
