from itertools import product

import pytest
import torch

from asrlm.acoustic.compact.batches import ClipBatch
from asrlm.acoustic.compact.encoder import EncoderShape
from asrlm.acoustic.compact.trainer import compute_ctc_loss
from tests.acoustic.compact.helpers import make_clip
from tests.helpers import compute_ctc_log_probs


def test_compute_ctc_loss_sums_all_alignments_and_needs_min_output_frames():
    shape = EncoderShape(bands=4, classes=3, hidden=4, layers=1, kernel=3, subsampling=4)
    log_probs = torch.randn(1, 4, 3).log_softmax(dim=2)
    expected_log_probs = compute_ctc_log_probs(log_probs[0].numpy(), ["", "a", "b"])
    for length in range(5):
        for labels in product([1, 2], repeat=length):
            clip = make_clip(14, labels)
            text = "".join(" ab"[label] for label in labels)
            actual = compute_ctc_loss(log_probs, ClipBatch([clip], [14]), shape).item()
            assert (clip.min_output_frames <= 4) == (text in expected_log_probs)
            assert actual == pytest.approx(-expected_log_probs.get(text, 0), abs=1e-4)
