"""Counting the n-grams of a corpus in linear time.

The token positions are grouped by word and split into batches, so all n-grams with the same first
word are counted together, in arrays that stay in the cache. A batch contains every successor of its
contexts (every n-gram that extends one by a word), so their totals are final, and pruned n-grams
are dropped at once and take no memory.

Within a batch, the window of `order` words at each position is radix-sorted. The occurrences of an
n-gram of any order are then a run of adjacent windows.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrlm.lm.ngram.rows import reorder_columns, sort_row_indices
from asrlm.runtime.jit import inline, kernel, prefetch
from asrlm.runtime.parallel import map_in_threads
from asrlm.text.vocabulary import BOS, EOS
from asrlm.utils.arrays import Array

# The last bin of the count-of-counts, which also holds all higher counts. Discounts use 1 to 4.
COUNT_OF_COUNTS_CAP = 5

_MIN_BATCH_POSITIONS = 1 << 18
_PREFETCH_DISTANCE = 16  # In positions.
_NO_PREDECESSOR = -1  # The word before BOS.
_NO_ROW = -1


class NgramCounts(NamedTuple):
    """The n-grams of one order in one batch that survive count pruning, in sorted order.

    The contexts are the surviving n-grams of the order below; unigrams have one context.

    Attributes:
        words: int32 [ngram_count], the last word of each n-gram.
        counts: int32 [ngram_count], its raw or adjusted count.
        successor_counts: int32 [context_count], the number of surviving successors.
        context_totals: int32 [context_count], the sum of the counts of all successors, pruned or
            not.
        count_of_counts: int64 [COUNT_OF_COUNTS_CAP + 1], the number of n-grams with each count,
            pruned or not.
    """

    words: Array
    counts: Array
    successor_counts: Array
    context_totals: Array
    count_of_counts: Array


class _SortedWindows(NamedTuple):
    """The `order` words from each position of a batch, sorted lexicographically.

    Attributes:
        words: int32 [order + 1, window_count]. Row 0 is the word before the window, and row n is
            its n-th word. After the end of the sentence, a window is padded with EOS.
        common_lengths: uint8 [window_count], the longest common prefix with the previous window.
        ngram_rows: int32 [window_count], the row of the window's n-gram in the order that was
            counted last. _NO_ROW if that n-gram was pruned or extends beyond the sentence.
    """

    words: Array
    common_lengths: Array
    ngram_rows: Array


def count_ngrams(
    tokens: Array, word_counts: Array, thresholds: Sequence[int], *, should_adjust: bool
) -> Iterator[list[NgramCounts]]:
    """Yield the counts of each order for each batch. Batches are in order of their first words.

    Args:
        tokens: int32 word ids of sentences that each end with EOS and have no BOS.
        word_counts: The number of occurrences of each word, with one BOS for each sentence.
        thresholds: For each order, the highest raw count that is pruned. The unigrams of special
            tokens are never pruned.
        should_adjust: Whether to return Kneser-Ney adjusted counts below the highest order: the
            number of distinct words that precede the n-gram. No word precedes BOS, so an n-gram
            that starts with it keeps its raw count.
    """
    group_ends = np.cumsum(word_counts)
    position_count = group_ends[-1]
    positions = np.empty(position_count, np.int32)
    _group_positions_by_word(tokens, (group_ends - word_counts).astype(np.int32), positions)
    vocabulary_size = len(word_counts)
    batch_size = max(_MIN_BATCH_POSITIONS, vocabulary_size)  # A batch also scans the vocabulary.
    last_words = np.searchsorted(group_ends, range(batch_size, position_count, batch_size))
    batch_bounds = np.unique(np.r_[0, group_ends[last_words], position_count])
    batches = (positions[start:end] for start, end in pairwise(batch_bounds))
    count_batch = partial(_count_batch, tokens, vocabulary_size, thresholds, should_adjust)
    return map_in_threads(count_batch, batches)


@kernel
def _group_positions_by_word(tokens: Array, group_starts: Array, positions: Array) -> None:
    """Fill `positions` with the token indices, sorted by word. `group_starts` is overwritten.

    BOS is not in `tokens`. That of the sentence that starts at index i has the position ~i.
    """
    is_sentence_start = True
    for i, word in enumerate(tokens):
        if is_sentence_start:
            positions[group_starts[BOS]] = ~i
            group_starts[BOS] += 1
        positions[group_starts[word]] = i
        group_starts[word] += 1
        is_sentence_start = word == EOS


def _count_batch(
    tokens: Array,
    vocabulary_size: int,
    thresholds: Sequence[int],
    should_adjust: bool,
    positions: Array,
) -> list[NgramCounts]:
    """Return the counts of each order for the n-grams that start at `positions`."""
    order = len(thresholds)
    window_count = len(positions)
    words = np.empty((order + 1, window_count), np.int32)
    _gather_windows(tokens, positions, words)
    reorder_columns(words, sort_row_indices(words[1:], vocabulary_size))
    windows = _SortedWindows(
        words,
        common_lengths=np.zeros(window_count, np.uint8),
        ngram_rows=np.zeros(window_count, np.int32),  # Row 0 is the empty context.
    )
    _fill_common_lengths(windows)
    last_runs = np.empty(vocabulary_size, np.int32)
    counts_by_order = []
    context_count = 1
    for n, threshold in enumerate(thresholds, 1):
        output = NgramCounts(
            words=np.empty(window_count, np.int32),
            counts=np.empty(window_count, np.int32),
            successor_counts=np.zeros(context_count, np.int32),
            context_totals=np.zeros(context_count, np.int32),
            count_of_counts=np.zeros(COUNT_OF_COUNTS_CAP + 1, np.int64),
        )
        last_runs[:] = -1
        is_adjusted = should_adjust and n < order
        kept_count = _count_order(windows, n, threshold, is_adjusted, last_runs, output)
        output = output._replace(
            words=output.words[:kept_count].copy(), counts=output.counts[:kept_count].copy()
        )
        counts_by_order.append(output)
        context_count = kept_count
    return counts_by_order


@kernel
def _gather_windows(tokens: Array, positions: Array, words: Array) -> None:
    """Fill `words` with the window at each position, in the layout of `_SortedWindows.words`."""
    for i, position in enumerate(positions):
        upcoming = positions[min(i + _PREFETCH_DISTANCE, len(positions) - 1)]
        prefetch(tokens, max(upcoming, ~upcoming))
        if position < 0:
            predecessor = _NO_PREDECESSOR
            word = BOS
            next_index = ~position
        else:
            predecessor = tokens[position - 1]  # At position 0 this wraps around to the last EOS.
            word = tokens[position]
            next_index = position + 1
        words[0, i] = BOS if predecessor == EOS else predecessor
        words[1, i] = word
        for n in range(2, len(words)):
            next_word = tokens[min(next_index, len(tokens) - 1)]
            word = EOS if word == EOS else next_word
            words[n, i] = word
            next_index += 1


@kernel
def _fill_common_lengths(windows: _SortedWindows) -> None:
    """Compute `windows.common_lengths`, which must be zero, in one branchless pass per order."""
    lengths = windows.common_lengths
    for n in range(1, len(windows.words)):
        column = windows.words[n]
        for i in range(1, len(column)):
            lengths[i] += (lengths[i] == n - 1) & (column[i] == column[i - 1])


@kernel
def _count_order(
    windows: _SortedWindows,
    n: int,
    threshold: int,
    is_adjusted: bool,
    last_runs: Array,
    output: NgramCounts,
) -> int:
    """Count the n-grams of order `n` into `output`, and return how many survive pruning.

    `windows.ngram_rows` refers to order n - 1 on entry, and to order n on exit.
    """
    words = windows.words
    kept_count = 0
    start = 0
    while start < len(windows.ngram_rows):
        end, predecessor_count = _scan_run(windows, n, start, is_adjusted, last_runs)
        raw_count = end - start
        # An n-gram that starts with BOS has _NO_PREDECESSOR, and keeps its raw count.
        count = predecessor_count if is_adjusted and words[0, start] >= 0 else raw_count
        is_within_sentence = n == 1 or words[n - 1, start] != EOS
        output.count_of_counts[min(count, COUNT_OF_COUNTS_CAP)] += is_within_sentence
        context = windows.ngram_rows[start]
        row = _NO_ROW
        if is_within_sentence and context >= 0:
            output.context_totals[context] += count
            # The special tokens have the ids up to EOS.
            if raw_count > threshold or (n == 1 and words[1, start] <= EOS):
                row = kept_count
                output.words[row] = words[n, start]
                output.counts[row] = count
                output.successor_counts[context] += 1
                kept_count += 1
        for i in range(start, end):
            windows.ngram_rows[i] = row
        start = end
    return kept_count


@inline
def _scan_run(
    windows: _SortedWindows, n: int, start: int, is_adjusted: bool, last_runs: Array
) -> tuple[int, int]:
    """Return the end of the run of equal n-grams at `start`, and its distinct predecessor count.

    Predecessors are counted only if `is_adjusted`. `last_runs[w]` is the start of the last run in
    which word w was a predecessor, which avoids clearing a set for each run.
    """
    end = start
    predecessor_count = 0
    while True:
        if is_adjusted:
            predecessor = windows.words[0, end]
            predecessor_count += last_runs[predecessor] != start
            last_runs[predecessor] = start
        end += 1
        if end == len(windows.common_lengths) or windows.common_lengths[end] < n:
            return end, predecessor_count
