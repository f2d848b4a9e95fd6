"""N-best search for the best paths with distinct word sequences.

This is an A* search whose heuristic is the exact backward score, so paths complete in order of
score. A node is expanded once for each word sequence that reaches it, which removes duplicates
without determinising the lattice. Successors are generated lazily: a partial path follows its
node's best arc immediately, and only the next best alternative to its own last arc is queued.
"""

from typing import NamedTuple

import numpy as np

from asrlm.lattice.paths import EPSILON, compute_forward_backward
from asrlm.runtime.hashing import combine_hash, compute_table_size, find_slot
from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array, make_record_dtype
from asrlm.utils.errors import InputError

MAX_STEPS = 1 << 25  # Limits both the search steps (about 60 bytes each) and the arcs returned.

_OUT_OF_CAPACITY = -1
_NO_PARENT = -1
# A step is a partial path: its parent step extended by one arc.
_STEP_DTYPE = make_record_dtype(
    extra_cost=np.float64,  # The best path's score minus that of this step's best completion.
    prefix_hash=np.int64,  # The hash of the word sequence so far.
    parent=np.int32,  # The index of the previous step, or _NO_PARENT.
    arc=np.int32,  # An index into `_RankedArcs`.
)


class _RankedArcs(NamedTuple):
    """The arcs sorted by source node and, within a node, from best to worst."""

    offsets: Array  # [nodes]: the index of each node's first arc.
    source: Array  # [arcs]
    target: Array  # [arcs]
    word: Array  # [arcs]
    extra_cost: Array  # [arcs]: the score lost by taking this arc instead of the node's best.


def find_nbest_paths(
    source: Array, target: Array, word: Array, arc_scores: Array, n: int
) -> tuple[Array, Array]:
    """Return the best path of each of the `n` best word sequences, best first.

    The arguments are the arc arrays of a lattice, topologically sorted by `source`, and each arc's
    total log score (higher is better). The result is the concatenated arc indices of all paths,
    and the offset at which each path starts in them: [paths], with no final end offset.
    """
    _, backward = compute_forward_backward(source, target, arc_scores)
    node_count = len(backward)
    extra_costs = backward[source] - (backward[target] + arc_scores)
    order = np.lexsort((extra_costs, source))
    offsets = np.searchsorted(source, np.arange(node_count, dtype=source.dtype))
    arcs = _RankedArcs(offsets, source, target[order], word[order], extra_costs[order])

    n = min(max(n, 0), MAX_STEPS)
    # Kernels cannot allocate, so the search restarts with larger arrays if this estimate is low.
    capacity = min(2 * node_count + 32 * min(n, 1000), MAX_STEPS)
    while True:
        steps = np.empty(capacity, _STEP_DTYPE)
        heap, final_steps = np.empty((2, capacity), np.int32)
        visited = np.zeros(compute_table_size(capacity // 2), np.int64)
        path_count = _search_paths(arcs, n, steps, heap, visited, final_steps)
        if path_count != _OUT_OF_CAPACITY:
            break
        if capacity == MAX_STEPS:
            raise _make_limit_error(n)
        capacity = min(4 * capacity, MAX_STEPS)

    final_steps = final_steps[:path_count]
    path_offsets = np.zeros(path_count + 1, np.int64)
    if not _compute_path_offsets(steps, final_steps, path_offsets):
        raise _make_limit_error(n)
    path_arcs = np.empty(path_offsets[-1], np.int64)
    _trace_paths(steps, final_steps, path_offsets, path_arcs)
    return order[path_arcs], path_offsets[:-1]


def _make_limit_error(n: int) -> InputError:
    return InputError(f"{n:,} paths exceed the limit of {MAX_STEPS:,} arcs; ask for fewer")


@kernel
def _search_paths(
    arcs: _RankedArcs, n: int, steps: Array, heap: Array, visited: Array, final_steps: Array
) -> int:
    """Write each path's last step to `final_steps`. Return the path count or _OUT_OF_CAPACITY.

    `heap` is a binary min-heap of step indices, ordered by extra cost; the current step never
    costs more than any step in it. `visited` is a hash set of (word sequence, node) pairs, kept
    at most 3/4 full. The first step to reach a pair is its best, so later ones are dropped.
    """
    _create_step(arcs, steps, 0, _NO_PARENT, 0)
    step = 0
    step_count = 1
    heap_size = visited_count = path_count = 0
    while path_count < n:
        if step_count + 2 > len(steps) or 4 * visited_count > 3 * len(visited):
            return _OUT_OF_CAPACITY
        arc = steps[step].arc
        has_next_sibling = arc + 1 < arcs.offsets[arcs.source[arc] + 1]
        if has_next_sibling:
            _create_step(arcs, steps, step_count, steps[step].parent, arc + 1)
            _push_step(steps, heap, heap_size, step_count)
            step_count += 1
            heap_size += 1
        node = arcs.target[arc]
        key = combine_hash(steps[step].prefix_hash, node) | 1  # 0 marks an empty slot.
        slot = find_slot(visited, key)
        if not visited[slot]:
            visited[slot] = key
            visited_count += 1
            if node < len(arcs.offsets) - 1:
                # The node's best arc adds no cost, so the new step bypasses the heap.
                _create_step(arcs, steps, step_count, step, arcs.offsets[node])
                step = step_count
                step_count += 1
                continue
            final_steps[path_count] = step
            path_count += 1
        if not heap_size:
            break
        heap_size -= 1
        step = _pop_step(steps, heap, heap_size)
    return path_count


@inline
def _create_step(arcs: _RankedArcs, steps: Array, index: int, parent: int, arc: int) -> None:
    """Set `steps[index]` to step `parent` extended by `arc`."""
    extra_cost = 0.0
    prefix_hash = 0
    if parent >= 0:
        extra_cost = steps[parent].extra_cost
        prefix_hash = steps[parent].prefix_hash
    if arcs.word[arc] != EPSILON:
        prefix_hash = combine_hash(prefix_hash, arcs.word[arc])
    step = steps[index]
    step.extra_cost = extra_cost + arcs.extra_cost[arc]
    step.prefix_hash = prefix_hash
    step.parent = parent
    step.arc = arc


@inline
def _push_step(steps: Array, heap: Array, old_size: int, step: int) -> None:
    """Insert `step` into the heap by sifting up."""
    index = old_size
    while index and steps[step].extra_cost < steps[heap[(index - 1) // 2]].extra_cost:
        heap[index] = heap[(index - 1) // 2]
        index = (index - 1) // 2
    heap[index] = step


@inline
def _pop_step(steps: Array, heap: Array, new_size: int) -> int:
    """Remove and return the step with the lowest extra cost, sifting the last element down."""
    best_step = heap[0]
    last_step = heap[new_size]
    index = 0
    while 2 * index + 1 < new_size:
        child = 2 * index + 1
        has_right_child = child + 1 < new_size
        if has_right_child and steps[heap[child + 1]].extra_cost < steps[heap[child]].extra_cost:
            child += 1
        if steps[last_step].extra_cost <= steps[heap[child]].extra_cost:
            break
        heap[index] = heap[child]
        index = child
    heap[index] = last_step
    return best_step


@kernel
def _compute_path_offsets(steps: Array, final_steps: Array, path_offsets: Array) -> bool:
    """Fill `path_offsets[1:]` with cumulative path lengths. Return False if over MAX_STEPS."""
    total_length = 0
    for path, step in enumerate(final_steps):
        while step >= 0:
            step = steps[step].parent
            total_length += 1
        if total_length > MAX_STEPS:
            return False
        path_offsets[path + 1] = total_length
    return True


@kernel
def _trace_paths(steps: Array, final_steps: Array, path_offsets: Array, path_arcs: Array) -> None:
    """Follow the parents from each final step, filling its range of `path_arcs` backwards."""
    for path, step in enumerate(final_steps):
        for index in range(path_offsets[path + 1] - 1, path_offsets[path] - 1, -1):
            path_arcs[index] = steps[step].arc
            step = steps[step].parent
