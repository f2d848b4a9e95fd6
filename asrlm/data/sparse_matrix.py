"""Sparse log-probabilities [frames, labels], for models with thousands of labels.

A file stores them as a 1-D array of RECORD_DTYPE. Each frame has one record with the label
FRAME_MARKER, whose log_prob applies to all labels that the frame omits, and then one record for
each other label. The records of consecutive chunks can therefore be concatenated.

In memory they are *sparse frames*: a 1-D array in which each element holds one frame's records.
It is sliced, concatenated and spliced as a dense matrix is, without copying any record.
"""

from itertools import pairwise

import numpy as np

from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

RECORD_DTYPE = np.dtype([("label", "<i4"), ("log_prob", "<f2")])
FRAME_MARKER = -1

_FLOAT16_MAGNITUDE_MASK = 0x7FFF


def is_sparse(matrix: Array) -> bool:
    """Return whether `matrix` is an array of sparse frames."""
    return "records" in (matrix.dtype.names or ())


def get_dense_shape(matrix: Array) -> tuple[int, ...]:
    """Return (frames, labels) for sparse frames, and the shape of any other array."""
    return (len(matrix), matrix["columns"].shape[-1]) if is_sparse(matrix) else matrix.shape


def check_records(records: Array, label_count: int) -> None:
    """Raise InputError unless `records` are an encoding for `label_count` labels."""
    labels = records["label"]
    if labels.ndim != 1 or np.any(labels[:1] != FRAME_MARKER):
        raise InputError(f"sparse emissions must be 1-D and start with label {FRAME_MARKER}")
    if np.any((labels < FRAME_MARKER) | (labels >= label_count)):
        raise InputError(f"sparse emissions have a label outside 0 to {label_count - 1}")


def split_records(records: Array, label_count: int) -> Array:
    """Return the sparse frames of valid `records`."""
    starts = np.flatnonzero(records["label"] == FRAME_MARKER)
    frame_dtype = [
        ("records", object),  # As bytes.
        ("best_label", np.int32),
        ("columns", np.uint8, (0, label_count)),  # Empty: its shape states the label count.
    ]
    frames = np.empty(len(starts), frame_dtype)
    data = records.tobytes()
    byte_offsets = [*(starts * RECORD_DTYPE.itemsize).tolist(), len(data)]
    frames["records"] = [data[start:end] for start, end in pairwise(byte_offsets)]
    frames["best_label"] = _find_best_labels(records, starts)
    return frames


def join_records(frames: Array) -> Array:
    """Return the records of sparse frames, as a read-only array."""
    return np.frombuffer(b"".join(frames["records"]), RECORD_DTYPE)


def to_dense(matrix: Array) -> Array:
    """Return sparse frames as a float16 matrix [frames, labels], and any other array as it is."""
    if not is_sparse(matrix):
        return matrix
    records = join_records(matrix)
    labels, log_probs = records["label"], records["log_prob"]
    starts = np.flatnonzero(labels == FRAME_MARKER)
    dense = np.empty(get_dense_shape(matrix), np.float16)
    dense[:] = log_probs[starts, None]
    rows = np.repeat(np.arange(len(matrix)), np.diff(starts, append=len(records)))
    # A marker indexes the last column, and is assigned before any record of that label.
    dense[rows, labels] = log_probs
    return dense


def _find_best_labels(records: Array, starts: Array) -> Array:
    """Return the first of the most likely labels of each frame, which begins at one of `starts`."""
    # NumPy compares float16 slowly, so these are integers that order as the log-probabilities do.
    keys = records["log_prob"].view(np.int16).copy()
    keys ^= (keys < 0) * np.int16(_FLOAT16_MAGNITUDE_MASK)
    keys[starts] = np.iinfo(np.int16).min
    best_keys = np.maximum.reduceat(keys, starts)
    is_best = keys == np.repeat(best_keys, np.diff(starts, append=len(keys)))
    best_indices = np.flatnonzero(is_best)
    return records["label"][best_indices[np.searchsorted(best_indices, starts)]].clip(min=0)
