"""The interface that every language model implements, and perplexity computed through it.

All scores are natural logarithms of probabilities. The tokens of a `Corpus` are one flat array of
word ids, in which each sentence ends with </s> and has no <s>.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import EOS
from asrlm.utils.arrays import Array
from asrlm.utils.type_checks import check_text, check_type, to_list

# <unk> stands for every out-of-vocabulary (OOV) word. Assuming the same number of OOV word types
# for every model stops a small vocabulary from lowering the perplexity.
_ASSUMED_OOV_TYPE_COUNT = 1_000_000

_MAX_LOG_PERPLEXITY = 700  # An unsmoothed model could otherwise overflow math.exp.
_MIN_SCIENTIFIC_NOTATION = 1e9


@dataclass(frozen=True)
class Perplexity:
    """The perplexity of a model on a corpus. The field names are the keys of the JSON output."""

    perplexity: float  # Over all tokens, including </s> and OOV words.
    tokens: int  # The number of tokens.
    oovs: int  # The number of OOV tokens.
    without_oovs: float  # The perplexity of the in-vocabulary tokens alone.
    # The perplexity with P(<unk>) divided among a fixed number of word types, which makes it
    # comparable between models with different vocabularies.
    comparable: float

    def __str__(self) -> str:
        summary = (
            f"perplexity {_format_perplexity(self.perplexity)} on {self.tokens:,} tokens, "
            f"{self.oovs:,} unknown"
        )
        if self.oovs == 0:
            return summary
        return (
            f"{summary}; {_format_perplexity(self.without_oovs)} without them; "
            f"{_format_perplexity(self.comparable)} across vocabularies"
        )


class LanguageModel(ABC):
    """A word-level language model. Subclasses implement `score_tokens` and `__contains__`."""

    # Whether the model scores each OOV word by its spelling, instead of mapping it to <unk>.
    is_open_vocabulary = False

    @abstractmethod
    def score_tokens(self, corpus: Corpus) -> Array:
        """Return the log-probability of each token, given the preceding words of its sentence."""

    @abstractmethod
    def __contains__(self, word: str) -> bool:
        """Return whether word is in the model's vocabulary."""

    def word_scores(self, sentence: str) -> Array:
        """Return the log-probability of each word and then of </s>, without text normalisation."""
        return self.score_tokens(Corpus.from_sentence(check_text(sentence, "sentence")))

    def score(self, sentence: str) -> float:
        """Return the natural log-probability of sentence, between <s> and </s>."""
        return float(self.word_scores(sentence).sum())

    def scores(self, sentences: Iterable[str]) -> Array:
        """Return the log-probability of each sentence. This is much faster than a `score` loop."""
        sentences = to_list(sentences, str, "sentences")
        corpus = Corpus.from_sentences(sentences)
        if len(sentences) == 0:
            return np.zeros(0)
        return sum_by_sentence(corpus, self.score_tokens(corpus))

    def get_oov_mask(self, corpus: Corpus) -> Array:
        """Return a boolean array that is True for each out-of-vocabulary token of corpus."""
        is_oov_word = np.array([word not in self for word in corpus.vocabulary.words])
        return is_oov_word[corpus.tokens]

    def perplexity(self, corpus: Corpus) -> Perplexity:
        """Return the perplexity on corpus, with and without its out-of-vocabulary tokens."""
        check_corpora(corpus=corpus)
        log_probs = self.score_tokens(corpus)
        is_oov = self.get_oov_mask(corpus)
        mean_log_prob = float(log_probs.mean())
        oov_count = int(np.count_nonzero(is_oov))
        oov_penalty = 0 if self.is_open_vocabulary else math.log(_ASSUMED_OOV_TYPE_COUNT)
        mean_oov_penalty = oov_penalty * oov_count / len(log_probs)
        return Perplexity(
            perplexity=_compute_perplexity(mean_log_prob),
            tokens=len(log_probs),
            oovs=oov_count,
            without_oovs=_compute_perplexity(log_probs.mean(where=~is_oov)),
            comparable=_compute_perplexity(mean_log_prob - mean_oov_penalty),
        )


def check_corpora(**corpora: Corpus | None) -> None:
    """Raise InputError, naming the parameter, for a path or a text in place of a `Corpus`."""
    for name, corpus in corpora.items():
        if corpus is not None:
            check_type(corpus, Corpus, name, "use asrlm.Corpus.read or asrlm.Corpus.from_lines")


def sum_by_sentence(corpus: Corpus, token_values: Array) -> Array:
    """Return the sum of token_values, which has one value per token, over each sentence."""
    eos_positions = np.flatnonzero(corpus.tokens == EOS)
    sentence_starts = np.r_[0, eos_positions[:-1] + 1]
    return np.add.reduceat(token_values, sentence_starts)


def _format_perplexity(perplexity: float) -> str:
    return f"{perplexity:.2f}" if perplexity < _MIN_SCIENTIFIC_NOTATION else f"{perplexity:.2e}"


def _compute_perplexity(mean_log_prob: float) -> float:
    return math.exp(min(-mean_log_prob, _MAX_LOG_PERPLEXITY))
