"""`NeuralLM`: a trained network of any architecture behind the word-level `LanguageModel` API."""

import math
from collections.abc import Sequence
from copy import copy, deepcopy
from functools import cached_property

import numpy as np

from asrlm.lm.base import LanguageModel
from asrlm.lm.neural.architecture import OOS_CLASS
from asrlm.lm.neural.byte_encoding import ByteEncodedWords
from asrlm.lm.neural.int8_lstm import Int8Lstm
from asrlm.lm.neural.network import LMNetwork
from asrlm.lm.neural.sampling import CharacterTextSampler, WordTextSampler
from asrlm.lm.neural.scoring import DEFAULT_DYNAMIC_RATE, score_text, score_text_dynamically
from asrlm.lm.neural.shortlist import Shortlist, ShortlistMode
from asrlm.lm.neural.stepper import (
    CharacterStepper,
    ClassStepper,
    FloatClassStepper,
    Stepper,
    WordStepper,
)
from asrlm.lm.neural.weights import NeuralLMWeights
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.sampling import TextSampler
from asrlm.runtime.device import has_fast_bfloat16, select_acoustic_precision, select_device
from asrlm.text.case import to_lower_case
from asrlm.text.corpus import Corpus
from asrlm.text.normalisation import normalise_token
from asrlm.text.verbalisation.language import is_english_vocabulary
from asrlm.text.vocabulary import SPECIAL_TOKENS, UNK
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

_WORD_MODEL_DESCRIPTIONS = {"ffnn": "feed-forward network", "rnn": "RNN", "lstm": "LSTM"}


class NeuralLM(LanguageModel):
    """A feed-forward, RNN, LSTM or character-LSTM language model.

    A word model predicts a shortlist of frequent words. The other words are scored by the n-gram
    `backoff`, or without one by the unigram in `weights`; `mode` selects the formula that combines
    the two. A character model scores every word by its spelling, and needs neither. A KenLM binary
    as `backoff` is ignored in favour of the unigram.

    The network itself predicts classes: </s>, one out-of-shortlist (OOS) class, and either the
    shortlist words or the UTF-8 bytes.

    Attributes:
        kind: The architecture: "ffnn", "rnn", "lstm" or "char-lstm".
        is_open_vocabulary: True for a character model.
    """

    def __init__(
        self,
        weights: NeuralLMWeights,
        backoff: BackoffLM | None = None,
        mode: ShortlistMode = "class",
    ) -> None:
        self.weights = weights
        self.backoff = backoff
        self.mode = mode
        self._device = select_device()
        self.kind = weights.architecture.network
        self.is_open_vocabulary = weights.architecture.is_character_level
        self._dynamic_rate: float | None = None  # None disables dynamic evaluation.
        self._cached_with_backoff = self  # The last result of with_backoff.

    @classmethod
    def load(cls, path: PathLike) -> "NeuralLM":
        """Read a model file that `save` wrote."""
        return cls(NeuralLMWeights.load(path))

    def save(self, path: PathLike, *, quantise: bool = False) -> None:
        """Write the model, without its back-off n-gram. If quantise, matrices are 8-bit."""
        self.weights.save(path, quantise=quantise)

    def with_backoff(
        self, backoff: BackoffLM | None, mode: ShortlistMode | None = None
    ) -> "NeuralLM":
        """Return a model that shares these weights and uses backoff for out-of-shortlist words.

        mode defaults to this model's. The last result is cached, so repeating a call is free.
        """
        mode = mode or self.mode
        model = self._cached_with_backoff
        if model.backoff is not backoff or model.mode != mode:
            model = NeuralLM(self.weights, backoff, mode)
            model._dynamic_rate = self._dynamic_rate
            self._cached_with_backoff = model
        return model

    def with_dynamic_evaluation(self, rate: float | None = None) -> "NeuralLM":
        """Return a model that trains on each text while scoring it, at the learning rate `rate`.

        The updates are discarded at the end of each text. rate defaults to 0.0004.
        """
        if rate is not None and not 0 < rate < math.inf:
            raise InputError(
                f"`rate` must be a finite number > 0 for dynamic evaluation, got {rate}"
            )
        model = copy(self)
        model._cached_with_backoff = model
        model._dynamic_rate = DEFAULT_DYNAMIC_RATE if rate is None else rate
        return model

    @property
    def uses_int8(self) -> bool:
        """Whether a stepper that need not be exact is in int8, and so independent of its batch."""
        is_int8_fastest = select_acoustic_precision(self._device).startswith("int8")
        return is_int8_fastest and Int8Lstm.supports_architecture(self.weights.architecture)

    @cached_property
    def is_english(self) -> bool:
        """Whether the model knows only English, and so stands aside for other languages."""
        return is_english_vocabulary(self.weights.vocabulary.words)

    @cached_property
    def shortlist(self) -> Shortlist:
        """The combination of the network's shortlist with the back-off n-gram or the unigram."""
        ngram = self.backoff
        # The combination sums over each context's n-grams, which a KenLM binary cannot enumerate.
        if not isinstance(ngram, NgramLM):
            ngram = NgramLM.from_unigrams(self.weights.vocabulary, self.weights.unigram)
        return Shortlist(self.weights.shortlist, ngram, self.mode)

    @cached_property
    def words(self) -> list[str]:
        """The special tokens, the back-off model's words, then the other shortlist words.

        A word that both models have takes its most frequent spelling in the shortlist.
        """
        shortlist_words = self.weights.shortlist
        ngram = self.shortlist.backoff
        word_ids, _ = ngram.word_index.look_up_words(shortlist_words)
        spelling_by_id = {UNK: SPECIAL_TOKENS[UNK]}
        for word_id, word in zip(word_ids.tolist(), shortlist_words, strict=True):
            spelling_by_id.setdefault(word_id, word)
        ngram_words = [
            spelling_by_id.get(word_id, word) for word_id, word in enumerate(ngram.vocabulary.words)
        ]
        return list(dict.fromkeys([*ngram_words, *shortlist_words]))

    def get_in_vocabulary_mask(self, words: Sequence[str]) -> Array:
        """Return whether each word is in the shortlist or in the back-off model.

        A character model can score any word, but its vocabulary is that of its training text.
        """
        if self.is_open_vocabulary:
            return self.weights.vocabulary.get_ids(self._map_to_alphabet(words)) != UNK
        classes, word_ids = self.shortlist.look_up_words(words)
        return (classes != OOS_CLASS) | (word_ids != UNK)

    def __contains__(self, word: str) -> bool:
        return word in SPECIAL_TOKENS or bool(self.get_in_vocabulary_mask([word])[0])

    def __repr__(self) -> str:
        parameter_count = sum(parameter.numel() for parameter in self._network.parameters())
        if self.is_open_vocabulary:
            return f"<character LSTM: {parameter_count:,} parameters>"
        word_count = len(self.weights.shortlist) - 1  # Excluding </s>.
        return (
            f"<{_WORD_MODEL_DESCRIPTIONS[self.kind]}: {word_count:,} words in the shortlist, "
            f"{parameter_count:,} parameters>"
        )

    def score_tokens(self, corpus: Corpus) -> Array:
        """Return the natural log-probability of each token of corpus, given its history."""
        scores, _ = self._score_corpus(corpus, should_keep_hidden=False)
        return scores

    def score_with_hidden_states(self, corpus: Corpus) -> tuple[Array, Array]:
        """Return each token's log-probability, and the last layer's output before each token.

        The outputs are float16, [tokens, output size].
        """
        return self._score_corpus(corpus, should_keep_hidden=True)

    def make_stepper(self, texts: Sequence[str], ids: Array, *, exact: bool) -> Stepper:
        """Return an incremental scorer whose words are indices into texts.

        ids has the word id of each text in `shortlist.backoff`, or -1 for a token to skip. Unless
        exact, the network runs in int8 or bfloat16 where that is faster.
        """
        class_stepper = self._make_class_stepper(exact=exact)
        if self.is_open_vocabulary:
            return CharacterStepper(class_stepper, self._map_to_alphabet(texts), ids)
        return WordStepper(class_stepper, self.shortlist, texts, ids)

    def make_text_sampler(self, prompt: Sequence[str]) -> TextSampler:
        """Return a sampler of the sentences that start with the words of prompt."""
        stepper = self._make_class_stepper(exact=True)
        if self.is_open_vocabulary:
            return CharacterTextSampler(stepper, self._alphabet, self._map_to_alphabet(prompt))
        return WordTextSampler(stepper, self.shortlist, self.words, prompt)

    def _score_corpus(self, corpus: Corpus, *, should_keep_hidden: bool) -> tuple[Array, Array]:
        """Return token scores and hidden states. States that are not kept have no columns."""
        words = corpus.vocabulary.words
        if self.is_open_vocabulary:
            encoded_words = ByteEncodedWords.from_words(self._map_to_alphabet(words))
            word_lengths = encoded_words.lengths[corpus.tokens]
            word_starts = np.cumsum(word_lengths) - word_lengths
            text = encoded_words.encode_tokens(corpus.tokens)
            network_scores, hidden = self._score_classes(text, word_starts, should_keep_hidden)
            return np.add.reduceat(network_scores[0], word_starts), hidden

        vocabulary_classes, vocabulary_ids = self.shortlist.look_up_words(words)
        classes = vocabulary_classes[corpus.tokens]
        word_ids = vocabulary_ids[corpus.tokens]
        ngram_scores, ngram_states = self.shortlist.backoff.score_with_states(word_ids)
        word_starts = np.arange(len(classes))
        network_scores, hidden = self._score_classes(classes, word_starts, should_keep_hidden)
        scores = self.shortlist.combine_scores(
            classes, word_ids, ngram_states, network_scores, ngram_scores
        )
        return scores, hidden

    def _score_classes(
        self, text: Array, word_starts: Array, should_keep_hidden: bool
    ) -> tuple[Array, Array]:
        """Run the network over text, an array of class ids in which words begin at word_starts.

        Return the log-probabilities of each class and of the OOS class, [2, len(text)], and the
        last layer's output before each word.
        """
        if self._dynamic_rate is None:
            windows = score_text(self._network, text)
        else:
            windows = score_text_dynamically(self._network, text, self._dynamic_rate)
        hidden_size = self._network.architecture.output_size if should_keep_hidden else 0
        scores = np.empty((2, len(text)))
        hidden = np.empty((len(word_starts), hidden_size), np.float16)
        for window in windows:
            scores[:, window.positions] = window.scores.cpu().numpy()
            if should_keep_hidden:
                word_indices = np.searchsorted(word_starts, window.positions, "right") - 1
                is_word_start = word_starts[word_indices] == window.positions
                window_hidden = window.hidden.half().cpu().numpy()
                hidden[word_indices[is_word_start]] = window_hidden[is_word_start]
        return scores, hidden

    def _make_class_stepper(self, *, exact: bool) -> ClassStepper:
        if not exact and self.uses_int8:
            return self.weights.int8_lstm
        if not exact and has_fast_bfloat16(self._device):
            return FloatClassStepper(self._bfloat16_network, self._network)
        return FloatClassStepper(self._network, self._network)

    @cached_property
    def _network(self) -> LMNetwork:
        return self.weights.network.to(self._device).requires_grad_(False)

    @cached_property
    def _bfloat16_network(self) -> LMNetwork:
        return deepcopy(self._network).bfloat16()

    @cached_property
    def _alphabet(self) -> set[str]:
        """The characters of the training vocabulary."""
        return set("".join(self.weights.vocabulary.words[len(SPECIAL_TOKENS) :]))

    def _map_to_alphabet(self, words: Sequence[str]) -> list[str]:
        """Return words in the forms that a character model can best score.

        A word with characters outside the training alphabet is replaced by the variant, in one
        case and with or without punctuation, that has the fewest of them.
        """

        def count_unseen_characters(word: str) -> int:
            return sum(character not in self._alphabet for character in word)

        def select_variant(word: str) -> str:
            if word in SPECIAL_TOKENS or self._alphabet.issuperset(word):
                return word
            normalised = "".join(normalise_token(word)) or word
            variants = (to_lower_case(word), word.upper(), normalised, normalised.upper())
            return min(variants, key=count_unseen_characters)

        return [select_variant(word) for word in words]
