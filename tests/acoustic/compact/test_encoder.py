import numpy as np
import pytest
import torch

from asrlm.acoustic.compact.encoder import CompactEncoder, EncoderShape


@pytest.mark.parametrize("subsampling", [4, 8])
def test_forward_is_independent_of_other_clips_in_batch(subsampling):
    shape = EncoderShape(
        bands=40, classes=7, hidden=16, layers=2, kernel=5, subsampling=subsampling
    )
    encoder = CompactEncoder(shape)
    rng = np.random.default_rng(0)
    clips = [rng.normal(size=(frame_count, 40)) for frame_count in (1, 16, 31, 32, 33, 90)]
    batch_log_probs, _ = encoder(clips)
    for clip, actual in zip(clips, batch_log_probs, strict=True):
        (expected,), _ = encoder([clip])
        length = shape.count_output_frames(len(clip))
        torch.testing.assert_close(actual[:length], expected[:length])
