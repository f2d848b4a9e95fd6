"""Viterbi search, without pruning, for the most likely path through an alignment graph."""

from collections.abc import Iterator

import numpy as np

from asrlm.data.sparse_matrix import get_dense_shape, to_dense
from asrlm.decoding.alignment.graph import AlignmentGraph
from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

MAX_TRELLIS_CELLS = 1_000_000_000  # Frames times states. Each cell takes one byte.

_BLOCK_CELLS = 1 << 17  # Frames times labels. The block's temporary arrays stay in the CPU cache.
# The floor on a label's score relative to its frame's best, so that any text has an alignment.
_MIN_RELATIVE_SCORE = -50.0
# The wildcard is the virtual label of a word that cannot be spelt. In each frame, it scores this
# many nats below the best label other than the blank.
_WILDCARD_PENALTY = 1.0
# The backpointer of the self-loop. Backpointer i > 0 is the state's predecessor i - 1.
_SELF_LOOP = 0


def find_best_alignment(graph: AlignmentGraph, matrix: Array, blank: int) -> tuple[Array, Array]:
    """Return the state of each frame on the best path, and the log-probability of its label.

    `matrix` holds [frames, labels] log-probabilities or logits, or sparse frames, and has at least
    `graph.min_frames` frames.
    """
    frame_count = len(matrix)
    state_count = len(graph.labels)
    if frame_count * state_count > MAX_TRELLIS_CELLS:
        raise InputError(
            f"the speech does not match the text for {frame_count:,} consecutive frames; check "
            "that the text is this recording's, or align shorter segments"
        )
    # Only the columns of the graph's labels are kept.
    used_labels, state_columns = np.unique(graph.labels, return_inverse=True)
    log_probs = np.concatenate(
        [_compute_log_probs(block, blank, used_labels) for _, block in iter_dense_blocks(matrix)]
    )

    scores = np.full(state_count, -np.inf)
    scores[0] = 0.0
    backpointers = np.empty((frame_count, state_count), np.uint8)
    _run_forward_pass(graph, state_columns, log_probs, scores, backpointers)
    final_state = int(graph.final_states[scores[graph.final_states].argmax()])
    states = np.empty(frame_count, np.int64)
    _trace_best_path(graph, backpointers, final_state, states)
    return states, log_probs[np.arange(frame_count), state_columns[states]]


def iter_dense_blocks(matrix: Array) -> Iterator[tuple[int, Array]]:
    """Yield (first frame, dense frames) for consecutive blocks. An empty matrix has one block."""
    frame_count, label_count = get_dense_shape(matrix)
    block_frames = max(_BLOCK_CELLS // label_count, 1)
    for start in range(0, max(frame_count, 1), block_frames):
        yield start, to_dense(matrix[start : start + block_frames])


def _compute_log_probs(logits: Array, blank: int, labels: Array) -> Array:
    """Return the floored log-softmax of `logits` at the sorted `labels`, as float32.

    The last of `labels` can be the wildcard, whose index is the number of columns.
    """
    scores = logits.astype(np.float32)
    scores -= scores.max(axis=1, keepdims=True)
    np.maximum(scores, _MIN_RELATIVE_SCORE, out=scores)
    label_scores = scores.take(labels, axis=1, mode="clip")
    if labels[-1] == scores.shape[1]:
        best_non_blank_scores = np.delete(scores, blank, axis=1).max(axis=1)
        label_scores[:, -1] = best_non_blank_scores - _WILDCARD_PENALTY
    return label_scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


@kernel
def _run_forward_pass(
    graph: AlignmentGraph,
    state_columns: Array,
    log_probs: Array,
    scores: Array,
    backpointers: Array,
) -> None:
    """Advance each state's best-path score over all frames, and fill the [frames, states] trellis.

    `state_columns[s]` is the column of `log_probs` for the label of state s.
    """
    for frame in range(len(log_probs)):
        # In descending order, a state's predecessors still have the previous frame's scores.
        for state in range(len(scores) - 1, -1, -1):
            score, backpointers[frame, state] = _find_best_transition(graph, scores, state)
            scores[state] = score + log_probs[frame, state_columns[state]]


@inline
def _find_best_transition(graph: AlignmentGraph, scores: Array, state: int) -> tuple[float, int]:
    """Return the best score among the state and its predecessors, and the backpointer to it."""
    best_score = scores[state]
    backpointer = _SELF_LOOP
    start = graph.predecessor_offsets[state]
    end = graph.predecessor_offsets[state + 1]
    for index, predecessor in enumerate(graph.predecessors[start:end]):
        if scores[predecessor] > best_score:
            best_score = scores[predecessor]
            backpointer = index + 1
    return best_score, backpointer


@kernel
def _trace_best_path(graph: AlignmentGraph, backpointers: Array, state: int, states: Array) -> None:
    """Write to `states` the path that is in `state` on the last frame."""
    for frame in range(len(states) - 1, -1, -1):
        states[frame] = state
        backpointer = backpointers[frame, state]
        if backpointer != _SELF_LOOP:
            state = graph.predecessors[graph.predecessor_offsets[state] + backpointer - 1]
