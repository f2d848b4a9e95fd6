"""`NgramLM`, the public class for a backoff n-gram model in asrlm's format."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from asrlm.lm.ngram.arpa_writer import is_arpa_path, write_arpa
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.batch_scoring import score_sentences
from asrlm.lm.ngram.levels import NgramLevel, build_store, unpack_levels
from asrlm.lm.ngram.store import (
    Store,
    StoreFile,
    advance_states,
    compute_fingerprint,
    compute_order_bounds,
    compute_size_bytes,
    decode_log_probs,
    quantise_store,
    read_store_file,
    write_store_file,
)
from asrlm.text.vocabulary import Vocabulary
from asrlm.utils.arrays import Array, as_read_only
from asrlm.utils.files import PathLike


class NgramLM(BackoffLM):
    """An immutable backoff n-gram model whose arrays the decoder's kernels read directly.

    `load_lm`, `train_ngram`, `mix_ngrams`, `adapt_ngram` and `prune_ngram` return instances.
    """

    def __init__(self, vocabulary: Vocabulary, store: Store, order: int) -> None:
        self.vocabulary = vocabulary
        self.order = order
        self._store = Store(*map(as_read_only, store))
        self._file: StoreFile | None = None  # The file that the arrays are mapped from.

    @classmethod
    def from_levels(cls, vocabulary: Vocabulary, levels: Sequence[NgramLevel]) -> "NgramLM":
        """Return the model of `levels`: one sorted table of n-grams per order, unigrams first."""
        return cls(vocabulary, build_store(levels), len(levels))

    @classmethod
    def from_unigrams(cls, vocabulary: Vocabulary, log_probs: Array) -> "NgramLM":
        """Return the unigram model that has these natural log-probabilities, by word id."""
        zeros = np.zeros(len(vocabulary), np.int32)
        words = np.arange(len(vocabulary))
        level = NgramLevel(context=zeros, word=words, log_prob=log_probs, backoff=zeros)
        return cls.from_levels(vocabulary, [level])

    @classmethod
    def from_store_file(cls, file: StoreFile) -> "NgramLM":
        """Return the model in an open binary file, without copying its arrays."""
        model = cls(file.vocabulary, file.store, file.order)
        model.fingerprint = file.fingerprint
        model._file = file
        return model

    @classmethod
    def load(cls, path: PathLike) -> "NgramLM":
        """Memory-map a file in asrlm's binary format. `load_lm` also reads the other formats."""
        return cls.from_store_file(read_store_file(path))

    def save(self, path: PathLike) -> None:
        """Write ARPA if `path` ends in .arpa or .arpa.gz, and asrlm's binary format otherwise."""
        if is_arpa_path(path):
            write_arpa(path, self.vocabulary, self.store, self.order)
        else:
            write_store_file(path, self.vocabulary, self.store, self.order, self.fingerprint)

    def quantised(self) -> "NgramLM":
        """Return a smaller model, with 8-bit log-probabilities and backoff weights."""
        return NgramLM(self.vocabulary, quantise_store(self.store), self.order)

    def unpack_levels(self) -> list[NgramLevel]:
        """Return the n-grams of each order, starting with the unigrams."""
        return unpack_levels(self.store, self.order)

    def score_token_ids(self, tokens: Array) -> Array:
        """Return the log-probability of each word id, in sentences that each end with EOS."""
        scores, _ = self.score_with_states(tokens)
        return scores

    def score_with_states(self, tokens: Array) -> tuple[Array, Array]:
        """Return the result of `score_token_ids`, and the int32 state before each token."""
        return score_sentences(self.store, self.order, tokens)

    def advance(self, states: Array, words: Array) -> tuple[Array, Array]:
        """Return log P(words[i] | states[i]) as float64, and the next states as int32."""
        log_probs = np.empty(len(words))
        next_states = states.astype(np.int32)
        advance_states(self.store, next_states, words.astype(np.int32), log_probs)
        return log_probs, next_states

    @property
    def store(self) -> Store:
        """The model's arrays. The first access verifies the checksum of a large file."""
        if self._file is not None:
            self._file.verify_checksum()
        return self._store

    @property
    def unigrams(self) -> Array:
        """The float32 log-probability of each word in the empty context, by word id."""
        return decode_log_probs(self.store, slice(len(self.vocabulary)))

    @property
    def counts(self) -> list[int]:
        """The number of n-grams of each order."""
        return np.diff(compute_order_bounds(self.store, self.order)).tolist()

    @property
    def size(self) -> int:
        """The size of the arrays in bytes. A binary file is larger only by a short header."""
        return compute_size_bytes(self.vocabulary, self._store)

    @cached_property
    def fingerprint(self) -> str:
        """The number of n-grams and the CRC-32 of the arrays, which identify the model."""
        return compute_fingerprint(self.vocabulary, self._store)

    def __len__(self) -> int:
        """Return the number of n-grams of all orders."""
        return len(self._store.arcs)

    def __repr__(self) -> str:
        return f"<{self.order}-gram: {len(self.vocabulary):,} words, {len(self):,} n-grams>"

    def __reduce__(self) -> tuple[type["NgramLM"], tuple[Vocabulary, Store, int], dict[str, str]]:
        """Unpickle through __init__: the cached kernels are compiled for read-only arrays."""
        return NgramLM, (self.vocabulary, self.store, self.order), {"fingerprint": self.fingerprint}
