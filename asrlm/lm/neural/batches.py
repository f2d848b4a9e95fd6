"""Splitting a training text into windows for truncated backpropagation through time (BPTT).

The text is an array of class (softmax output) ids in which every sentence ends with </s>. It is
first arranged in blocks, [time, batch], and each block is then cut along time into windows. By
default there is one block, whose columns are streams of concatenated sentences and need no padding.
With `sort_batches`, each column is one sentence, and each block holds sentences of similar length.
The batch is global: every process builds the same windows, and trains on a subset of the columns.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asrlm.lm.neural.architecture import EOS_CLASS
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.utils.arrays import Array, concatenate_ranges

PADDING_CLASS = -1

_MAX_CHUNK_SENTENCES = 100_000  # Bounds the memory of the temporary int64 indices.

# Variable-length BPTT, as in Merity et al. (2018).
_FULL_LENGTH_PROBABILITY = 0.95  # Otherwise the mean length is halved.
_WINDOW_LENGTH_STD = 5
_MIN_WINDOW_LENGTH = 5


class Window(NamedTuple):
    """The data of one training step."""

    # [time + 1, batch]: the inputs are classes[:-1] and the targets are classes[1:]. A column may
    # end in PADDING_CLASS.
    classes: Array
    should_reset_state: bool  # False if the columns continue those of the previous window.


def make_epoch_windows(text: Array, hyperparameters: Hyperparameters, epoch: int) -> list[Window]:
    """Return one epoch's windows in training order. They are determined by the seed and epoch."""
    rng = np.random.default_rng([hyperparameters.seed, epoch])
    sentence_ends = np.flatnonzero(text == EOS_CLASS) + 1
    sentence_lengths = np.diff(sentence_ends, prepend=0)
    shuffled = rng.permutation(len(sentence_ends))
    starts = (sentence_ends - sentence_lengths)[shuffled]
    lengths = sentence_lengths[shuffled]
    if hyperparameters.sort_batches:
        sorted_blocks = list(_iter_sorted_blocks(text, starts, lengths, hyperparameters))
        blocks = [sorted_blocks[index] for index in rng.permutation(len(sorted_blocks))]
    else:
        if hyperparameters.carry:  # Keep the order, and start at a random sentence.
            text = np.roll(text, -starts[0])
        else:
            text = _concatenate_sentences(text, starts, lengths)
        blocks = [_split_into_streams(text, hyperparameters.batch)]
    return [window for block in blocks for window in _iter_windows(block, hyperparameters, rng)]


def _concatenate_sentences(text: Array, starts: Array, lengths: Array) -> Array:
    chunks = []
    for offset in range(0, len(starts), _MAX_CHUNK_SENTENCES):
        sentences = slice(offset, offset + _MAX_CHUNK_SENTENCES)
        chunks.append(text[concatenate_ranges(starts[sentences], lengths[sentences])])
    return np.concatenate(chunks)


def _split_into_streams(text: Array, stream_count: int) -> Array:
    """Return text as a block of equally long columns, [stream length + 1, stream_count].

    Each column starts with the token before its first target. The last column is filled by
    wrapping around to the start of the text.
    """
    stream_length = math.ceil(len(text) / stream_count)
    inputs = np.resize(np.roll(text, 1), stream_length * stream_count + 1)
    streams = np.lib.stride_tricks.sliding_window_view(inputs, stream_length + 1)[::stream_length]
    return streams.T


def _iter_sorted_blocks(
    text: Array, starts: Array, lengths: Array, hyperparameters: Hyperparameters
) -> Iterator[Array]:
    """Yield blocks of one sentence per column, the longest sentences first.

    A block of short sentences has more columns, so that a window has about batch * window tokens.
    """
    tokens_per_window = hyperparameters.batch * hyperparameters.window
    remaining = np.argsort(-lengths, kind="stable")
    while len(remaining):
        max_length = lengths[remaining[0]]
        column_count = tokens_per_window // min(max_length, hyperparameters.window)
        sentences = remaining[:column_count]
        remaining = remaining[column_count:]
        # The first input, at offset -1, is the </s> of the preceding sentence.
        offsets = np.arange(-1, max_length)[:, None]
        is_valid = offsets < lengths[sentences]
        positions = np.where(is_valid, starts[sentences] + offsets, 0)
        yield np.where(is_valid, text[positions], PADDING_CLASS)


def _iter_windows(
    block: Array, hyperparameters: Hyperparameters, rng: np.random.Generator
) -> Iterator[Window]:
    """Yield consecutive windows of block. The last targets of one are the next's first inputs."""
    start = 0
    while start < len(block) - 1:
        length = hyperparameters.window
        if hyperparameters.vary_window:
            length = _sample_window_length(length, rng)
        yield Window(block[start : start + length + 1], should_reset_state=start == 0)
        start += length


def _sample_window_length(base_length: int, rng: np.random.Generator) -> int:
    mean_length = base_length if rng.random() < _FULL_LENGTH_PROBABILITY else base_length / 2
    return max(round(rng.normal(mean_length, _WINDOW_LENGTH_STD)), _MIN_WINDOW_LENGTH)
