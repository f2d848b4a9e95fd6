"""Conversion of a network's logits to sparse frames (see data/sparse_matrix.py), on its device."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asrlm.data.sparse_matrix import FRAME_MARKER, RECORD_DTYPE, split_records
from asrlm.utils.arrays import Array

# A label with a lower log-probability is omitted, unless it is the blank. The search's beams are
# far narrower, but closed vocabularies make more errors with a floor of -15 or above.
_MIN_LOG_PROB = -16.0
# The logits in a block of frames, which stays in a CPU's cache or bounds the memory on a GPU.
_CPU_BLOCK_SIZE, _GPU_BLOCK_SIZE = 1 << 18, 1 << 25


def prune_labels(logits: Tensor, blank: int) -> Array:
    """Return the sparse frames of logits or log-probabilities [frames, labels].

    The omitted labels of a frame share their total probability equally, so it still sums to 1.
    """
    label_count = logits.shape[1]
    block_size = _CPU_BLOCK_SIZE if logits.is_cpu else _GPU_BLOCK_SIZE
    blocks = logits.split(math.ceil(block_size / label_count))
    return np.concatenate(
        [split_records(_compute_records(block, blank), label_count) for block in blocks]
    )


def _compute_records(logits: Tensor, blank: int) -> Array:
    """Return the records of logits [frames, labels]. Nothing else leaves the device."""
    # Column 0 is the marker's, so label i is in column i + 1.
    probs = functional.pad(logits, (1, 0), value=-math.inf).softmax(dim=1, dtype=torch.float32)
    is_stored = probs >= math.exp(_MIN_LOG_PROB)
    is_stored[:, 0] = is_stored[:, blank + 1] = True
    indices = is_stored.flatten().nonzero()[:, 0]
    stored_probs = probs.view(-1)[indices]
    probs.view(-1).index_fill_(0, indices, 0)

    labels = indices % probs.shape[1] + FRAME_MARKER
    markers = (labels == FRAME_MARKER).nonzero()[:, 0]
    stored_counts = markers.diff(append=markers.new_tensor([len(indices)]))
    omitted_counts = probs.shape[1] - stored_counts
    stored_probs[markers] = probs.sum(dim=1) / omitted_counts.clamp(min=1)
    log_probs = stored_probs.clamp(min=torch.finfo(torch.float32).tiny).log()

    records = np.empty(len(indices), RECORD_DTYPE)
    records["label"] = labels.int().cpu().numpy()
    records["log_prob"] = log_probs.half().cpu().numpy()
    return records
