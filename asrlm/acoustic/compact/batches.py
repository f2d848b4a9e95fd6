"""Batches of clips with similar lengths (bucketing), so that little padding is needed.

A clip is a training or validation utterance whose features are stored. Each process (rank) batches
only its own shard of the clips.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrlm.acoustic.compact.augmentation import sample_frame_counts
from asrlm.acoustic.compact.clips import Clip
from asrlm.training import distributed
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.utils.arrays import Array

_TEMPO_STREAM = 1  # Distinguishes the seed of the tempo perturbation from that of the batch order.


class ClipBatch(NamedTuple):
    """The clips of one training or validation step in one process."""

    clips: list[Clip]
    frame_counts: Array  # The number of feature frames of each clip after tempo perturbation.


def make_epoch_batches(
    clips: Sequence[Clip], batch_count: int, settings: Hyperparameters, epoch: int
) -> list[ClipBatch]:
    """Return the shuffled batches of an epoch, which depend only on the seed, epoch and rank.

    clips is this process's shard. batch_count is the number of steps in the epoch, and is the same
    in every process. Every process applies the same permutation to its batches, so that all have
    clips of a similar length in each step and none waits long for another.
    """
    tempo_rng = np.random.default_rng([settings.seed, epoch, distributed.get_rank(), _TEMPO_STREAM])
    original_counts = np.array([clip.frame_count for clip in clips])
    frame_counts = sample_frame_counts(original_counts, settings.augment, tempo_rng)
    # A faster tempo must leave a clip enough frames for a CTC alignment of its labels.
    min_counts = [clip.get_min_frame_count(settings.subsampling) for clip in clips]
    batches = batch_by_length(clips, np.maximum(frame_counts, min_counts).astype(int), batch_count)
    order = np.random.default_rng([settings.seed, epoch]).permutation(batch_count)
    return [batches[index] for index in order]


def batch_by_length(
    clips: Sequence[Clip], frame_counts: Array, batch_count: int
) -> list[ClipBatch]:
    """Sort the clips by frame_counts, and split them into batches with about equally many frames.

    There are exactly batch_count batches, shortest clips first. A very long clip, or having fewer
    clips than batches, leaves a batch empty.
    """
    order = np.argsort(frame_counts, kind="stable")
    # The sorted clips are concatenated, and the total is divided into batch_count equal ranges of
    # frames. Each clip goes to the range that contains its middle frame.
    midpoints = frame_counts[order].cumsum() - frame_counts[order] / 2
    boundaries = np.arange(1, batch_count) * frame_counts.sum() / batch_count
    return [
        ClipBatch([clips[index] for index in indices], frame_counts[indices])
        for indices in np.split(order, np.searchsorted(midpoints, boundaries))
    ]
