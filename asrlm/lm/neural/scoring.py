"""Scoring a whole text with a network, either with fixed weights or with dynamic evaluation.

The text is an array of class (softmax output) ids in which every sentence ends with </s>. The final
</s> doubles as the first input, so the inputs are the text rotated by one position. The
out-of-shortlist (OOS) class stands for every word without a class of its own.

Dynamic evaluation (Mikolov et al. 2010) adapts the weights to the text while scoring it. Each short
window is scored first and trained on afterwards, so no word contributes to its own prediction. As
in Krause et al. (2018), updates are scaled by the root mean square (RMS) of each weight's gradient,
and the weights decay towards their original values. The RMS is estimated on the text itself.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asrlm.lm.neural.architecture import EOS_CLASS
from asrlm.lm.neural.network import LMNetwork
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

DEFAULT_DYNAMIC_RATE = 4e-4

_MAX_STREAMS = 128
_WINDOW_LENGTH = 32
# If the network carries its state between sentences, each new stream loses context. Streams then
# have at least this many tokens.
_MIN_CARRIED_STREAM_LENGTH = 8192

_DYNAMIC_WINDOW_WORDS = 20
_DYNAMIC_WINDOW_BYTES = 100
_DYNAMIC_DECAY = 0.01  # The fraction of the distance to the original weights removed per update.
_DYNAMIC_BETAS = (0.0, 0.999)  # Adam without momentum is RMSprop with bias correction.
_DYNAMIC_EPSILON = 1e-3  # Added to the RMS, so that weights with tiny gradients move little.


class ScoredWindow(NamedTuple):
    """The scores of a subset of the text's tokens."""

    positions: Array  # The index of each token in the text.
    scores: Tensor  # [2, tokens]: the log-probability of each token's class, and of the OOS class.
    hidden: Tensor  # [tokens, output size]: the last layer's output before each token.


def score_text(
    network: LMNetwork, text: Array, dtype: torch.dtype = torch.float32
) -> Iterator[ScoredWindow]:
    """Yield windows that together score every token of text once.

    The text is split at sentence boundaries into contiguous streams, which form one batch.
    """
    inputs = np.roll(text, 1)
    offsets = _find_stream_starts(inputs, should_carry=network.architecture.carry)
    stream_ends = np.r_[offsets[1:], len(text)]
    state = network.make_initial_state(len(offsets), dtype)
    while len(offsets):
        window_length = min(_WINDOW_LENGTH, (stream_ends - offsets).max())
        padded_positions = offsets + np.arange(window_length)[:, None]  # [time, streams]
        is_valid = padded_positions < stream_ends
        rows = np.flatnonzero(is_valid)
        positions = padded_positions[is_valid]
        window_inputs = inputs[np.where(is_valid, padded_positions, 0)]
        with torch.no_grad():
            output = network(network.to_index_tensor(window_inputs), state)
            scores = network.score_classes_and_oos(
                output.features.flatten(0, 1), rows, text[positions]
            )
        yield ScoredWindow(
            positions, scores, output.hidden.flatten(0, 1)[network.to_index_tensor(rows)]
        )
        unfinished = np.flatnonzero(offsets + _WINDOW_LENGTH < stream_ends)
        offsets = offsets[unfinished] + _WINDOW_LENGTH
        stream_ends = stream_ends[unfinished]
        state = output.state[network.to_index_tensor(unfinished)]


def _find_stream_starts(inputs: Array, *, should_carry: bool) -> Array:
    """Return the sentence starts that split inputs into streams of about equal length."""
    stream_count = _MAX_STREAMS
    if should_carry:
        stream_count = np.clip(len(inputs) // _MIN_CARRIED_STREAM_LENGTH, 1, _MAX_STREAMS)
    sentence_starts = np.flatnonzero(inputs == EOS_CLASS)
    even_starts = np.linspace(0, len(inputs), stream_count, endpoint=False)
    sentence_indices = np.searchsorted(sentence_starts, even_starts, "right") - 1
    return np.unique(sentence_starts[sentence_indices])


def compute_mean_loss(network: LMNetwork, text: Array, dtype: torch.dtype) -> float:
    """Return the cross-entropy of text in nats per class token."""
    windows = score_text(network, text, dtype)
    total_log_prob = sum(window.scores[0].sum().item() for window in windows)
    return -total_log_prob / len(text)


def score_text_dynamically(
    original_network: LMNetwork, text: Array, learning_rate: float
) -> Iterator[ScoredWindow]:
    """Yield the windows of text in order, training a copy of the network on each after scoring."""
    network = deepcopy(original_network).requires_grad_(True)
    optimiser = torch.optim.Adam(
        network.parameters(), learning_rate, betas=_DYNAMIC_BETAS, eps=_DYNAMIC_EPSILON, fused=True
    )
    inputs = np.roll(text, 1)
    state = network.make_initial_state(1)
    is_character_level = network.architecture.is_character_level
    window_length = _DYNAMIC_WINDOW_BYTES if is_character_level else _DYNAMIC_WINDOW_WORDS
    for start in range(0, len(text), window_length):
        positions = np.arange(start, min(start + window_length, len(text)))
        with torch.enable_grad():
            output = network(network.to_index_tensor(inputs[positions, None]), state)
            scores = network.score_classes_and_oos(
                output.features[:, 0], positions - start, text[positions]
            )
            loss = -scores[0].mean()
        if not math.isfinite(loss.item()):
            raise InputError(f"dynamic evaluation diverged; try a `rate` below {learning_rate:g}")
        yield ScoredWindow(positions, scores.detach(), output.hidden[:, 0].detach())
        state = output.state
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        with torch.no_grad():
            pairs = zip(network.parameters(), original_network.parameters(), strict=True)
            for parameter, original_parameter in pairs:
                parameter.lerp_(original_parameter, _DYNAMIC_DECAY)
