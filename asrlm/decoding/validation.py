"""Conversion and validation of emissions, and detection of a wrong blank index.

Plain probabilities, padding or a wrong blank would not stop the search: it would output wrong text.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from asrlm.data.labels import Labels, is_blank_name
from asrlm.data.sparse_matrix import is_sparse
from asrlm.data.tokens import Token
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, LabelError

# The blank index is suspect if the blank is the best label in at most one frame in this many.
MAX_FRAMES_PER_BLANK = 10

_PADDING_VALUES = (0, -100)  # Those of PyTorch's `pad_sequence` and of transformers' `Trainer`.
_ROW_SUM_TOLERANCE = 0.02
# Another label is reported as the blank only if it is the best in this many times as many frames.
_MIN_FRAME_COUNT_RATIO = 5
# A label with the name of a blank must also be the best in this many frames, and in one frame in
# this many.
_MIN_NAMED_BLANK_FRAMES = 3
_MAX_FRAMES_PER_NAMED_BLANK = 5
# A label without such a name must be the best in most frames, and in this many runs. Fewer runs
# could be speech.
_MIN_UNNAMED_BLANK_RUNS = 8


class ArrayOrTensor(Protocol):
    """A NumPy array or a PyTorch tensor, as far as slicing its first axis."""

    def __array__(self) -> Array: ...

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> ArrayLike: ...


Batch = Iterable[ArrayOrTensor | Sequence[Sequence[float]]]


def to_emission_matrix(log_probs: ArrayLike) -> Array:
    """Return `to_frame_matrix` of log-probabilities or logits. Sparse frames are left as they are.

    Non-finite values are left for the search to detect, since it reads every value anyway.
    """
    if isinstance(log_probs, np.ndarray) and is_sparse(log_probs):
        return log_probs
    matrix = to_frame_matrix(log_probs)
    if is_probability_matrix(matrix):
        raise InputError("emissions must be log-probabilities or logits, got plain probabilities")
    return matrix


def to_frame_matrix(values: ArrayLike) -> Array:
    """Return an array, a tensor on any device or nested lists as a [frames, labels] array.

    A batch axis of size 1 is dropped, and so are final frames that hold only a padding value.
    """
    if hasattr(values, "detach"):  # A tensor, recognised without importing PyTorch.
        values = values.detach().cpu().float().numpy()
    matrix = np.asarray(values)
    if matrix.dtype.kind not in "fiu":
        raise InputError(f"emissions must be real numbers, got dtype {matrix.dtype}")
    if matrix.ndim == 3 and len(matrix) == 1:
        matrix = matrix[0]
    if matrix.ndim != 2:
        hint = "; use decode_batch for a batch" if matrix.ndim == 3 else ""
        raise InputError(
            f"emissions must have shape [frames, labels], got {list(matrix.shape)}{hint}"
        )
    return _trim_padding_frames(matrix) if matrix.size else matrix


def _trim_padding_frames(matrix: Array) -> Array:
    """Return a non-empty matrix without the final frames that are all 0 or all -100."""
    last_value = matrix.item(-1)
    # Two elements rule out nearly all emissions, without a pass over the matrix.
    if last_value not in _PADDING_VALUES or matrix.item(-1, 0) != last_value:
        return matrix
    real_frames = np.flatnonzero((matrix != last_value).any(axis=1))
    return matrix[: real_frames.max(initial=-1) + 1]


def remove_padding(batch: Batch, lengths: ArrayLike) -> list[ArrayLike]:
    """Return each matrix of `batch` without the frames past its length, and without copying it.

    Lengths are numbers of frames or, if they are floats from 0 to 1, fractions of the padded
    length, as in SpeechBrain.
    """
    matrices = list(batch)
    # `tolist` reads a tensor on any device, and keeps integers apart from floats.
    values = np.asarray(lengths.tolist() if hasattr(lengths, "tolist") else lengths)
    if values.dtype.kind not in "fiu" or values.shape != (len(matrices),):
        raise InputError(
            f"`lengths` must have one number for each of the {len(matrices)} utterances, "
            f"got {values.tolist()!r:.60}"
        )
    if values.dtype.kind == "f" and np.all((values >= 0) & (values <= 1)):
        values = np.round(values * [len(matrix) for matrix in matrices])
    unpadded: list[ArrayLike] = []
    for index, (matrix, length) in enumerate(zip(matrices, values.tolist(), strict=True)):
        if not 0 <= length <= len(matrix):
            raise InputError(f"`lengths[{index}]` must be in [0, {len(matrix)}], got {length}")
        if length != int(length):
            raise InputError(f"`lengths[{index}]` must be a whole number of frames, got {length}")
        unpadded.append(matrix[: int(length)])
    return unpadded


def is_probability_matrix(matrix: Array) -> bool:
    """Return whether every row is non-negative and sums to 1."""
    # A few elements rule out nearly all logits, without a pass over the matrix.
    if not (matrix.size and 0 <= matrix.item(0) <= 1):
        return False
    if matrix.item(-1) < 0 or matrix.item(1 % matrix.size) < 0 or matrix[0].min() < 0:
        return False
    row_sums = matrix.sum(axis=1, dtype=np.float64)
    return bool(matrix.min() >= 0 and np.abs(row_sums - 1).max() < _ROW_SUM_TOLERANCE)


def check_blank(argmax_labels: Array, labels: Labels, tokens: Sequence[Token]) -> None:
    """Raise LabelError if a label other than `labels.blank` evidently acts as the blank.

    `argmax_labels` has the best label of each frame. The blank of a CTC model is the best label in
    many frames, in runs between the other labels.
    """
    frame_count = len(argmax_labels)
    if MAX_FRAMES_PER_BLANK * np.count_nonzero(argmax_labels == labels.blank) > frame_count:
        return
    counts = np.bincount(argmax_labels, minlength=len(labels.names))
    named_blanks = [
        label for label in np.flatnonzero(counts).tolist() if is_blank_name(labels.names[label])
    ]
    if named_blanks:
        suspect = max(named_blanks, key=lambda label: counts[label])
        min_count = max(_MIN_NAMED_BLANK_FRAMES, frame_count / _MAX_FRAMES_PER_NAMED_BLANK)
        acts_as_blank = counts[suspect] >= min_count
    else:
        suspect = int(counts.argmax())
        run_count = np.count_nonzero(np.diff(argmax_labels == suspect)) // 2
        acts_as_blank = (
            2 * counts[suspect] > frame_count
            and run_count >= _MIN_UNNAMED_BLANK_RUNS
            and not tokens[suspect].starts_word
        )
    if acts_as_blank and counts[suspect] > _MIN_FRAME_COUNT_RATIO * counts[labels.blank]:
        raise LabelError(
            f"`blank` is {labels.blank}, but label {suspect} ({labels.names[suspect]!r}) is the "
            f"argmax of {counts[suspect] / frame_count:.0%} of the frames and is likely the blank"
        )
