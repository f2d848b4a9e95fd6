"""The interface that asrlm's n-gram models and KenLM binaries have in common."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from asrlm.lm.base import LanguageModel
from asrlm.lm.ngram.store import ROOT
from asrlm.lm.ngram.word_index import WordIndex
from asrlm.text.corpus import Corpus, split_sentence
from asrlm.text.verbalisation.language import is_english_vocabulary
from asrlm.text.vocabulary import BOS, Vocabulary
from asrlm.utils.arrays import Array
from asrlm.utils.type_checks import check_text


class BackoffLM(LanguageModel):
    """A backoff n-gram model that is queried through integer states and word ids.

    A state identifies the part of the context that can still affect a score, as in KenLM. State 0
    is the empty context. All scores are natural logarithms.

    Attributes:
        vocabulary: The words by id. Every other word is scored as <unk>.
        order: The length of the longest n-gram.
    """

    vocabulary: Vocabulary
    order: int

    @abstractmethod
    def advance(self, states: Array, words: Array) -> tuple[Array, Array]:
        """Return log P(words[i] | states[i]) as float64, and the next states as int32."""

    @abstractmethod
    def score_token_ids(self, tokens: Array) -> Array:
        """Return the log-probability of each word id, in sentences that each end with EOS."""

    @property
    @abstractmethod
    def unigrams(self) -> Array:
        """The log-probability of each word in the empty context, by word id."""

    @cached_property
    @abstractmethod
    def fingerprint(self) -> str:
        """An identifier that shows whether a lattice's `ngram` scores came from this model."""

    def __contains__(self, word: str) -> bool:
        return word in self.vocabulary

    def score_tokens(self, corpus: Corpus) -> Array:
        """Return the log-probability of each token of `corpus`, given its sentence so far."""
        word_ids = self.vocabulary.get_ids(corpus.vocabulary.words)
        return self.score_token_ids(word_ids[corpus.tokens])

    def word_scores(self, sentence: str) -> Array:
        """Return the log-probability of each word, without text normalisation, and of </s>."""
        words = split_sentence(check_text(sentence, "sentence"))
        return self.score_token_ids(self.vocabulary.get_ids(words))

    @cached_property
    def start_state(self) -> int:
        """The state at the start of a sentence, whose context is <s>."""
        _, states = self.advance(np.array([ROOT]), np.array([BOS]))
        return int(states[0])

    @cached_property
    def is_english(self) -> bool:
        """Whether the model knows only English, and so stands aside for other languages."""
        return is_english_vocabulary(self.word_index.keys)

    @cached_property
    def word_index(self) -> WordIndex:
        """The index that finds this model's words regardless of case and punctuation."""
        return WordIndex(self.vocabulary, self.unigrams)
