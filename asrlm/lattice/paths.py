"""Viterbi and forward-backward algorithms on the arc arrays of a lattice.

`source` and `target` are the int32 nodes of each arc, and `arc_scores` is each arc's float64 total
log score (higher is better). The arcs must be sorted by source, lead to higher nodes, and each lie
on a path from node 0 to the last node. One pass over the arcs is then a topological traversal.
"""

import numpy as np

from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array, concatenate_ranges

EPSILON = 0  # The word id of an arc that has no word.


def count_nodes(source: Array) -> int:
    """Return the number of nodes. The last arc leaves the node just before the end node."""
    return int(source[-1]) + 2


@kernel
def apply_weights(scores: Array, word_counts: Array, weights: Array, arc_scores: Array) -> None:
    """Fill `arc_scores` with the weighted sum of each row of `scores` [arcs, columns].

    `weights` has one value for each column, then the word bonus, which multiplies `word_counts`.
    """
    for arc in range(len(arc_scores)):
        total = 0.0
        for column in range(min(scores.shape[1], len(weights) - 1)):
            total += scores[arc, column] * weights[column]
        arc_scores[arc] = total + weights[-1] * word_counts[arc]


def compute_forward_backward(
    source: Array, target: Array, arc_scores: Array, *, is_log_semiring: bool = False
) -> tuple[Array, Array]:
    """Return each node's forward score (from the start) and backward score (to the end).

    The score is that of the best path (tropical semiring) or, with `is_log_semiring`, the
    log-sum-exp over all paths.
    """
    forward, backward = np.full((2, count_nodes(source)), -np.inf)
    forward[0] = backward[-1] = 0
    _run_forward_backward(source, target, arc_scores, forward, backward, is_log_semiring)
    return forward, backward


@kernel
def _run_forward_backward(
    source: Array,
    target: Array,
    arc_scores: Array,
    forward: Array,
    backward: Array,
    is_log_semiring: bool,
) -> None:
    """Fill `forward` and `backward`, which start as -inf except for 0 at their initial node."""
    for arc in range(len(source)):
        current = forward[target[arc]]
        candidate = forward[source[arc]] + arc_scores[arc]
        forward[target[arc]] = _add_scores(current, candidate, is_log_semiring)
    _run_backward(source, target, arc_scores, backward, is_log_semiring)


@inline
def _run_backward(
    source: Array, target: Array, arc_scores: Array, backward: Array, is_log_semiring: bool
) -> None:
    """Fill `backward`, which starts as -inf except for 0 at the end node."""
    for arc in range(len(source) - 1, -1, -1):
        current = backward[source[arc]]
        candidate = backward[target[arc]] + arc_scores[arc]
        backward[source[arc]] = _add_scores(current, candidate, is_log_semiring)


@inline
def _add_scores(first: float, second: float, is_log_semiring: bool) -> float:
    """Return the semiring sum of two log scores."""
    return np.logaddexp(first, second) if is_log_semiring else max(first, second)


def find_best_path(source: Array, target: Array, arc_scores: Array) -> Array:
    """Return the arc indices of the best path, in order. Ties go to the lowest arc index."""
    node_count = count_nodes(source)
    path = np.empty(node_count, np.int64)
    length = _trace_best_path(source, target, arc_scores, np.empty(node_count), path)
    return path[:length]


@kernel
def _trace_best_path(
    source: Array, target: Array, arc_scores: Array, backward: Array, path: Array
) -> int:
    """Write the best path to `path` and return its length. `backward` [nodes] is scratch space."""
    backward[:-1] = -np.inf
    backward[-1] = 0
    _run_backward(source, target, arc_scores, backward, False)
    node = length = 0
    for arc in range(len(source)):
        # The equality is exact, because `_run_backward` stored the result of the same addition.
        if source[arc] == node and backward[target[arc]] + arc_scores[arc] == backward[node]:
            path[length] = arc
            length += 1
            node = target[arc]
    return length


def compute_extra_costs(source: Array, target: Array, arc_scores: Array) -> Array:
    """Return, for each arc, the best path's score minus that of the best path through the arc."""
    forward, backward = compute_forward_backward(source, target, arc_scores)
    return backward[0] - (forward[source] + arc_scores + backward[target])


def find_best_incoming_arcs(source: Array, target: Array, arc_scores: Array) -> Array:
    """Return, for each node except node 0, the last arc of the best path to that node."""
    forward, _ = compute_forward_backward(source, target, arc_scores)
    arrival_scores = forward[source] + arc_scores
    order = np.lexsort((-arrival_scores, target))  # By target, then best first.
    return order[np.searchsorted(target[order], np.arange(1, len(forward)))]


def find_bridge_arcs(source: Array, target: Array) -> Array:
    """Return a boolean mask of the arcs that lie on every path."""
    out_degrees = np.bincount(source, minlength=count_nodes(source))
    in_degrees = np.bincount(target)
    cut_sizes = np.cumsum(out_degrees - in_degrees)  # Arcs from nodes <= n to nodes > n.
    return cut_sizes[source] == 1


def compute_arc_posteriors(source: Array, target: Array, arc_scores: Array) -> Array:
    """Return each arc's posterior: the normalised probability of all paths through it."""
    forward, backward = compute_forward_backward(source, target, arc_scores, is_log_semiring=True)
    log_posteriors = forward[source] + arc_scores + backward[target] - backward[0]
    return np.exp(np.minimum(log_posteriors, 0))


def compute_word_posteriors(
    word: Array, times: Array, arc_posteriors: Array, query_arcs: Array
) -> Array:
    """Return the word posterior of each arc in `query_arcs`.

    One occurrence of a word is spread over arcs that differ in boundaries or LM history. Its
    posterior is the sum over all arcs with the same word that span the query arc's midpoint, and
    at least the arc's own posterior, which is all that a lattice without times gives.
    `word`, `times` [arcs, 2] and `arc_posteriors` cover the whole lattice.
    """
    starts, ends = times.T
    query_words = word[query_arcs]
    midpoints = times[query_arcs].mean(axis=1)

    # One float key sorts the arcs by word, then by start time.
    word_stride = float(times.max() - times.min()) + 1
    keys = word * word_stride + starts
    order = np.argsort(keys)
    sorted_keys = keys[order]

    # A candidate starts at most one maximum arc duration before the midpoint.
    query_keys = query_words * word_stride + midpoints
    max_duration = (ends - starts).max()
    first_candidates = np.searchsorted(sorted_keys, query_keys - max_duration)
    candidate_counts = np.searchsorted(sorted_keys, query_keys, "right") - first_candidates
    candidates = order[concatenate_ranges(first_candidates, candidate_counts)]
    queries = np.repeat(np.arange(len(query_arcs)), candidate_counts)

    is_match = (word[candidates] == query_words[queries]) & (ends[candidates] > midpoints[queries])
    sums = np.bincount(queries, arc_posteriors[candidates] * is_match, len(query_arcs))
    return np.clip(sums, arc_posteriors[query_arcs], 1.0)
