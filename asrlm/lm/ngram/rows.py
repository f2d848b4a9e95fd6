"""N-grams as rows of word ids: radix sorting, and conversion to and from `NgramLevel`.

ARPA files and unions of models list their n-grams in any order, possibly with duplicates and
without their contexts. Word ids are stored by column, as int32 [order, row_count]. A level holds
the sorted n-grams of one order, each as its last word and its context's row in the level below.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrlm.lm.ngram.levels import NgramLevel
from asrlm.runtime.jit import inline, kernel, prefetch
from asrlm.runtime.parallel import map_in_threads
from asrlm.utils.arrays import Array

_MISSING_CONTEXT = -1
_PREFETCH_DISTANCE = 32  # In rows.


class NgramRows(NamedTuple):
    """N-grams of one order, not necessarily sorted or distinct.

    Attributes:
        words: int32 [order, row_count].
        log_prob: float32 [row_count], log P(last word | other words), or NaN if unknown.
        backoff: float32 [row_count], the log backoff weight.
    """

    words: Array
    log_prob: Array
    backoff: Array

    @classmethod
    def from_words(cls, words: Array) -> "NgramRows":
        """Return rows with NaN log-probabilities and log backoff weights of 0."""
        row_count = words.shape[1]
        return cls(words, np.full(row_count, np.nan, np.float32), np.zeros(row_count, np.float32))

    @classmethod
    def from_blocks(cls, blocks: Sequence["NgramRows"]) -> "NgramRows":
        """Return the rows of all `blocks`, in new C-contiguous arrays."""
        return cls(
            np.ascontiguousarray(np.concatenate([block.words for block in blocks], axis=1)),
            np.concatenate([block.log_prob for block in blocks]),
            np.concatenate([block.backoff for block in blocks]),
        )

    def select_rows(self, indices: Array) -> "NgramRows":
        """Return a copy of the rows at `indices`."""
        return NgramRows(
            self.words.take(indices, axis=1),
            self.log_prob.take(indices),
            self.backoff.take(indices),
        )


def build_levels(rows_by_order: Sequence[NgramRows], vocabulary_size: int) -> list[NgramLevel]:
    """Return the level of each order. The input arrays are sorted in place.

    Of duplicate rows, the first is kept. A context that is missing from the order below is added
    to it with a NaN log-probability.
    """
    pending = list(
        map_in_threads(lambda rows: _sort_and_deduplicate(rows, vocabulary_size), rows_by_order)
    )
    levels = []
    while len(pending) > 1:  # From the highest order down, since added contexts need contexts too.
        rows = pending.pop()
        contexts = _find_contexts(rows, pending[-1])
        is_missing = contexts == _MISSING_CONTEXT
        if is_missing.any():
            added = NgramRows.from_words(rows.words[:-1, is_missing])
            pending[-1] = _sort_and_deduplicate(
                NgramRows.from_blocks([pending[-1], added]), vocabulary_size
            )
            contexts = _find_contexts(rows, pending[-1])
        levels.append(NgramLevel(contexts, rows.words[-1], rows.log_prob, rows.backoff))
    unigrams = pending[0]
    words = unigrams.words[0]
    levels.append(NgramLevel(np.zeros_like(words), words, unigrams.log_prob, unigrams.backoff))
    return levels[::-1]


def expand_word_ids(levels: Sequence[NgramLevel]) -> Iterator[Array]:
    """Yield the word ids of each level's n-grams, as [order, row_count]."""
    words = np.zeros((0, 1), np.int32)  # One row: the empty context.
    for level in levels:
        words = np.vstack([words.take(level.context, axis=1), level.word])
        yield words


def _sort_and_deduplicate(rows: NgramRows, vocabulary_size: int) -> NgramRows:
    if _is_strictly_ascending(rows.words):
        return rows
    columns = [*rows.words, rows.log_prob, rows.backoff]
    reorder_columns(columns, sort_row_indices(rows.words, vocabulary_size))
    is_first = np.r_[True, (rows.words[:, 1:] != rows.words[:, :-1]).any(axis=0)]
    return rows if is_first.all() else rows.select_rows(np.flatnonzero(is_first))


def _find_contexts(rows: NgramRows, lower_rows: NgramRows) -> Array:
    """Return the index in `lower_rows` of each row's context, or _MISSING_CONTEXT."""
    contexts = np.empty(len(rows.log_prob), np.int32)
    _join_contexts(rows.words, lower_rows.words, contexts)
    return contexts


@kernel
def _join_contexts(words: Array, lower_words: Array, contexts: Array) -> None:
    """Fill `contexts` by a merge join of the sorted n-grams with the sorted (n - 1)-grams."""
    lower_row = 0
    lower_count = lower_words.shape[1]
    for row in range(len(contexts)):
        while lower_row < lower_count and _compare_rows(lower_words, lower_row, words, row) < 0:
            lower_row += 1
        if lower_row < lower_count and _compare_rows(lower_words, lower_row, words, row) == 0:
            contexts[row] = lower_row
        else:
            contexts[row] = _MISSING_CONTEXT


@kernel
def _is_strictly_ascending(words: Array) -> bool:
    """Return whether the rows are sorted and distinct."""
    row = 1
    while row < words.shape[1] and _compare_rows(words, row - 1, words, row) < 0:
        row += 1
    return row >= words.shape[1]


@inline
def _compare_rows(left: Array, left_row: int, right: Array, right_row: int) -> int:
    """Compare two rows over the columns that `left` has. Negative if the left one sorts first."""
    for column in range(len(left)):
        if left[column, left_row] != right[column, right_row]:
            return left[column, left_row] - right[column, right_row]
    return 0


def sort_row_indices(words: Array, vocabulary_size: int) -> Array:
    """Return the int32 permutation that sorts the rows of `words` lexicographically.

    This is a least-significant-digit radix sort with one digit per word: stable and linear-time.
    """
    permutation = np.arange(words.shape[1], dtype=np.int32)
    scratch = np.empty_like(permutation)
    bucket_starts = np.empty(vocabulary_size + 1, np.int32)
    for column in words[::-1]:
        _sort_by_column(column, permutation, bucket_starts, scratch)
        permutation, scratch = scratch, permutation
    return permutation


@kernel
def _sort_by_column(keys: Array, rows: Array, bucket_starts: Array, sorted_rows: Array) -> None:
    """Write `rows`, a permutation, to `sorted_rows` in order of `keys[row]` (counting sort)."""
    bucket_starts[:] = 0
    for key in keys:
        bucket_starts[key + 1] += 1
    for key in range(1, len(bucket_starts)):
        bucket_starts[key] += bucket_starts[key - 1]
    for i, row in enumerate(rows):
        prefetch(keys, rows[min(i + _PREFETCH_DISTANCE, len(rows) - 1)])
        key = keys[row]
        sorted_rows[bucket_starts[key]] = row
        bucket_starts[key] += 1


def reorder_columns(columns: Iterable[Array], permutation: Array) -> None:
    """Apply `permutation` in place to each column, which may have any 32-bit dtype."""
    scratch = np.empty_like(permutation)
    for column in columns:
        _reorder_column(column.view(np.int32), permutation, scratch)


@kernel
def _reorder_column(column: Array, permutation: Array, scratch: Array) -> None:
    """Set `column[:] = column[permutation]` without allocating."""
    for i, row in enumerate(permutation):
        prefetch(column, permutation[min(i + _PREFETCH_DISTANCE, len(permutation) - 1)])
        scratch[i] = column[row]
    for i, value in enumerate(scratch):
        column[i] = value
