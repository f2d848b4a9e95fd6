"""A table of word vectors, with nearest-neighbour, analogy and projection queries.

All queries use cosine similarity and an exhaustive search. The matrix is kept as it was given, and
dot products are divided by the row norms, so that no normalised copy has to be stored.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from asrlm.embeddings.formats import read_matrix, write_matrix
from asrlm.text.normalisation import fold_text
from asrlm.text.vocabulary import split_words
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import PathLike

log = logging.getLogger(__name__)

Words = str | Iterable[str]  # A string is split at white space.

ANALOGY_WEIGHTS = np.array([-1, 1, 1], np.float32)  # Of a, b and c in the query b - a + c.

_MAX_COSINES_PER_BATCH = 1 << 23
_MIN_QUERIES_PER_BATCH = 64
_MIN_NORM = 1e-30

# A projection without a word list searches this many first words, and returns this many per end.
_PROJECTION_VOCABULARY_SIZE = 10_000
_PROJECTION_WORDS_PER_END = 15

_MAX_OOVS_IN_ERROR = 10
_MAX_OOVS_IN_WARNING = 20


class WordSimilarity(NamedTuple):
    """One result of a query. The field names are keys of the JSON output."""

    word: str  # As it is spelt in the vocabulary.
    cosine: float  # Between the word's vector and the query vector.


class Vectors:
    """A vocabulary with one vector for each word.

    A word is looked up exactly and, if that fails, case-insensitively. `vectors[word]` is its
    vector. A row, in the methods' names and parameters, is an index into `words` and `matrix`.

    Attributes:
        words: The vocabulary; by convention, in descending order of frequency.
        matrix: float32 [words, dimensions].
        dimensions: The length of each vector.
    """

    def __init__(self, words: Sequence[str], matrix: ArrayLike) -> None:
        self.words = list(words)
        self.matrix: Array = np.asarray(matrix, np.float32)
        if self.matrix.ndim != 2 or len(self.matrix) != len(words) or not self.matrix.size:
            raise InputError(
                f"the matrix must be non-empty with shape ({len(words)}, dimensions), "
                f"one row for each word, got {self.matrix.shape}"
            )
        self.dimensions: int = self.matrix.shape[1]
        self._norms = np.sqrt(np.einsum("ij,ij->i", self.matrix, self.matrix))
        is_finite = np.isfinite(self._norms)
        if not is_finite.all():
            raise InputError(f"the vector of {self.words[is_finite.argmin()]!r} is not finite")

    def __len__(self) -> int:
        return len(self.words)

    def __repr__(self) -> str:
        return f"<Vectors: {len(self):,} words, {self.dimensions} dimensions>"

    def __contains__(self, word: str) -> bool:
        return self.find_row(word) is not None

    def __getitem__(self, word: str) -> Array:
        return self.matrix[self._get_row(word)]

    def save(self, path: PathLike) -> None:
        """Write word2vec's binary format if `path` ends in .bin, and otherwise its text format."""
        for word in self.words:
            if split_words(word) != [word]:
                raise InputError(
                    f"{path}: word2vec's format cannot store the word {word!r}, "
                    "which is empty or contains white space"
                )
        write_matrix(path, self.words, self.matrix)

    def nearest(
        self, words: Words, n: int = 10, *, among: "Vectors | None" = None
    ) -> list[WordSimilarity]:
        """Return the `n` nearest neighbours of a word, or of the mean unit vector of several.

        They are other words of this vocabulary or, with `among`, any words of an aligned one.
        """
        rows = self.get_rows(words)
        query = self.get_unit_vectors(rows).mean(axis=0)
        if among is not None:
            return among.find_nearest_words(query, n)
        return self.find_nearest_words(query, n, excluded_rows=rows)

    def analogy(self, a: str, b: str, c: str, n: int = 10) -> list[WordSimilarity]:
        """Return the `n` best answers to "`a` is to `b` as `c` is to what?".

        They are the words nearest to b - a + c over unit vectors, excluding those three.
        """
        rows = [self._get_row(word) for word in (a, b, c)]
        query = ANALOGY_WEIGHTS @ self.get_unit_vectors(rows)
        return self.find_nearest_words(query, n, excluded_rows=rows)

    def project(self, words: Words | None, start: Words, end: Words) -> list[WordSimilarity]:
        """Return the cosine of each of `words` with the axis from `start` to `end`, ascending.

        Each end of the axis is a word, or the mean unit vector of several. If `words` is None, the
        result is the 15 words that are furthest towards each end, among the first 10,000.
        """
        start_vector = self.get_unit_vectors(self.get_rows(start)).mean(axis=0)
        end_vector = self.get_unit_vectors(self.get_rows(end)).mean(axis=0)
        if np.allclose(start_vector, end_vector):
            raise InputError("the two ends of the axis have the same vector")
        axis = normalise_rows(end_vector - start_vector)

        candidates = self.words[:_PROJECTION_VOCABULARY_SIZE] if words is None else words
        rows = list(dict.fromkeys(self.get_rows(candidates)))  # Case variants can share a row.
        cosines = (self.get_unit_vectors(rows) @ axis).tolist()
        similarities = [
            WordSimilarity(self.words[row], cosine)
            for row, cosine in zip(rows, cosines, strict=True)
        ]
        similarities.sort(key=lambda similarity: similarity.cosine)
        if words is None:
            del similarities[_PROJECTION_WORDS_PER_END:-_PROJECTION_WORDS_PER_END]
        return similarities

    def find_nearest_words(
        self, query: Array, n: int = 10, excluded_rows: Sequence[int] = ()
    ) -> list[WordSimilarity]:
        """Return the `n` words nearest to `query`, of shape [dimensions], by descending cosine."""
        if np.shape(query) != (self.dimensions,):
            raise InputError(
                f"the query has {np.size(query)} dimensions, "
                f"but the vectors to search have {self.dimensions}"
            )
        cosines = self.compute_cosines(query)
        candidate_count = max(n, 0) + len(excluded_rows)
        candidate_rows = np.argsort(-cosines, kind="stable")[:candidate_count].tolist()
        rows = [row for row in candidate_rows if row not in excluded_rows]
        return [WordSimilarity(self.words[row], float(cosines[row])) for row in rows[:n]]

    def find_row(self, word: str) -> int | None:
        """Return the row index of `word`, or None if it is out of vocabulary."""
        row = self._row_by_word.get(word)
        return self._row_by_folded_word.get(fold_text(word)) if row is None else row

    def get_rows(self, words: Words) -> list[int]:
        """Return the row index of each distinct word. Raise InputError if one has no vector."""
        rows = {word: self.find_row(word) for word in to_word_list(words)}
        if oov_words := [word for word, row in rows.items() if row is None]:
            names = ", ".join(map(repr, oov_words[:_MAX_OOVS_IN_ERROR]))
            raise InputError(f"there is no vector for {names}")
        if not rows:
            raise InputError("expected at least one word, got none")
        return [row for row in rows.values() if row is not None]

    def get_unit_vectors(self, rows: Sequence[int] | Array) -> Array:
        """Return the vectors at `rows`, scaled to norm 1: float32 [*rows.shape, dimensions]."""
        return self.matrix[rows] / self._nonzero_norms[rows][..., None]

    def compute_cosines(self, queries: Array) -> Array:
        """Return the cosines of `queries`, [..., dimensions], with all words: [..., words]."""
        cosines = normalise_rows(queries) @ self.matrix.T
        cosines /= self._nonzero_norms
        return cosines

    def iter_query_batches(self, queries: Array) -> Iterator[Array]:
        """Yield slices of `queries` that are small enough to bound `compute_cosines`' memory."""
        batch_size = max(_MAX_COSINES_PER_BATCH // len(self), _MIN_QUERIES_PER_BATCH)
        for start in range(0, len(queries), batch_size):
            yield queries[start : start + batch_size]

    def truncate_vocabulary(self, max_words: int) -> "Vectors":
        """Return the vectors of the first `max_words` words, which share this matrix."""
        if max_words >= len(self):
            return self
        return Vectors(self.words[:max_words], self.matrix[:max_words])

    def _get_row(self, word: str) -> int:
        return self.get_rows([word])[0]

    @cached_property
    def _nonzero_norms(self) -> Array:
        """Return the row norms with 0 replaced by 1, so that a zero vector has cosine 0."""
        return np.where(self._norms > 0, self._norms, np.float32(1))

    @cached_property
    def _row_by_word(self) -> dict[str, int]:
        return _index_first_occurrences(self.words)

    @cached_property
    def _row_by_folded_word(self) -> dict[str, int]:
        return _index_first_occurrences(list(map(fold_text, self.words)))


def read_vectors(path: PathLike, limit: int | None = None) -> Vectors:
    """Return the vectors in a file: all of them, or those of the first `limit` words.

    The file is in word2vec's text or binary format, or GloVe's, and can be compressed.
    """
    words, matrix = read_matrix(path, limit)
    with add_error_context(path):
        return Vectors(words, matrix)


def drop_oov_words(vectors: Vectors, words: Sequence[str]) -> list[str]:
    """Return the `words` that have a vector, and log a warning that names the others.

    If none has a vector, all are returned, so that a query for them raises its usual error.
    """
    oov_words = [word for word in words if word not in vectors]
    if len(oov_words) in (0, len(words)):
        return list(words)
    names = ", ".join(oov_words[:_MAX_OOVS_IN_WARNING])
    log.warning("Skipped %d of %d words with no vector: %s", len(oov_words), len(words), names)
    return [word for word in words if word in vectors]


def format_similarities(similarities: Iterable[WordSimilarity]) -> str:
    """Return the results of a query as lines of cosine and word."""
    return "\n".join(f"{cosine:6.3f}  {word}" for word, cosine in similarities)


def normalise_rows(vectors: Array) -> Array:
    """Return float32 `vectors` scaled to norm 1 along the last axis. Zero vectors stay zero."""
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), _MIN_NORM)


def to_word_list(words: Words) -> list[str]:
    """Return `words` as a list, splitting a string at white space."""
    return split_words(words) if isinstance(words, str) else list(words)


def _index_first_occurrences(words: Sequence[str]) -> dict[str, int]:
    """Return the lowest index of each word. Inserting in reverse lets that one overwrite others."""
    return dict(zip(reversed(words), reversed(range(len(words))), strict=True))
