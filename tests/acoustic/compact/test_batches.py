import math

import numpy as np

from asrlm.acoustic.compact.batches import make_epoch_batches
from asrlm.acoustic.compact.options import AcousticOptions, resolve_acoustic_hyperparameters
from tests.acoustic.compact.helpers import make_clip


def test_make_epoch_batches_includes_each_clip_once_with_little_padding():
    frame_counts = np.random.default_rng(0).integers(50, 1500, 3000)
    clips = [make_clip(count, labels=range(count // 8)) for count in frame_counts]
    settings = resolve_acoustic_hyperparameters(AcousticOptions(), 2400, subsampling=8)
    batches = make_epoch_batches(clips, 400, settings, epoch=0)
    assert sorted(id(clip) for batch in batches for clip in batch.clips) == sorted(map(id, clips))
    padded_sizes = [len(batch.clips) * batch.frame_counts.max() for batch in batches]
    assert sum(padded_sizes) < 1.01 * sum(batch.frame_counts.sum() for batch in batches)
    assert max(padded_sizes) < 1.5 * np.mean(padded_sizes)
    for batch in batches:
        for clip, frame_count in zip(batch.clips, batch.frame_counts, strict=True):
            assert math.ceil(frame_count / 8) >= clip.min_output_frames
    next_batches = make_epoch_batches(clips, 400, settings, epoch=1)
    assert list(batches[0].frame_counts) != list(next_batches[0].frame_counts)
