"""Conversion of a lattice with times on its arcs to one with times on its nodes.

SLF and Kaldi's format have one time for each node. A word that starts after its source node's time,
or ends before its target node's, therefore gets a new node, and an epsilon arc for the pause.
"""

import numpy as np

from asrlm.lattice.arcs import Arcs
from asrlm.lattice.lattice import Lattice
from asrlm.lattice.paths import EPSILON, find_best_incoming_arcs
from asrlm.lattice.topology import sort_and_connect
from asrlm.runtime.jit import kernel
from asrlm.utils.arrays import Array

_MIN_PAUSE_SECONDS = 1e-6
_NO_ARC = -1  # In an arc map.


def assign_node_times(
    lattice: Lattice, start_time: float, *, has_words_on_nodes: bool = False
) -> tuple[Lattice, Array]:
    """Return a lattice with the same paths and scores, and a time for each of its nodes.

    Every word keeps its times, unless it overlaps a word that can follow it. `start_time` is the
    time of node 0. With `has_words_on_nodes`, all arcs that enter a node have the same word, which
    is HTK's rule.
    """
    arcs = lattice.arcs
    node_times = _compute_node_times(lattice, start_time)
    ends = arcs.times[:, 1].clip(node_times[arcs.source], node_times[arcs.target])
    starts = arcs.times[:, 0].clip(node_times[arcs.source], ends)
    is_word = arcs.word != EPSILON
    starts_late = is_word & (starts > node_times[arcs.source] + _MIN_PAUSE_SECONDS)
    needs_end_node = is_word & (ends < node_times[arcs.target] - _MIN_PAUSE_SECONDS)
    end_keys = [arcs.target, ends]
    if has_words_on_nodes:
        # A word keeps its target only if no other word, and no epsilon arc, enters that node.
        labels = np.where(needs_end_node, EPSILON, arcs.word)
        node_labels = np.zeros(lattice.node_count, labels.dtype)
        node_labels[arcs.target] = labels
        is_shared = np.zeros(lattice.node_count, bool)
        is_shared[arcs.target[labels != node_labels[arcs.target]]] = True
        needs_end_node |= is_word & is_shared[arcs.target]
        end_keys.append(arcs.word)
    if not (starts_late.any() or needs_end_node.any()):
        return lattice, node_times

    source, target = arcs.source.copy(), arcs.target.copy()
    start_keys = [arcs.source, starts]
    source[starts_late], pause_sources, node_times = _add_nodes(start_keys, starts_late, node_times)
    first_end_node = len(node_times)
    target[needs_end_node], pause_targets, node_times = _add_nodes(
        end_keys, needs_end_node, node_times
    )
    start_nodes = np.arange(lattice.node_count, first_end_node)
    end_nodes = np.arange(first_end_node, len(node_times))
    all_sources = np.concatenate([source, pause_sources, end_nodes])
    all_targets = np.concatenate([target, start_nodes, pause_targets])
    return _add_epsilon_arcs(lattice, np.array([all_sources, all_targets]), node_times)


def _compute_node_times(lattice: Lattice, start_time: float) -> Array:
    """Return each node's time: the latest end of an incoming arc that delays no outgoing arc.

    It is never before the end of the best incoming arc, so the best path keeps its times.
    """
    arcs = lattice.arcs
    starts, ends = arcs.times.T
    latest_ends = np.full(lattice.node_count, -np.inf)
    np.maximum.at(latest_ends, arcs.target, ends)
    earliest_starts = np.full(lattice.node_count, np.inf)
    np.minimum.at(earliest_starts, arcs.source, starts)
    best_incoming = find_best_incoming_arcs(arcs.source, arcs.target, lattice.weighted_scores)
    best_ends = np.concatenate([[start_time], ends[best_incoming]])
    node_times = np.maximum(best_ends, np.minimum(latest_ends, earliest_starts))
    _make_times_monotonic(arcs.source, arcs.target, node_times)
    return node_times


def _add_nodes(keys: list[Array], mask: Array, node_times: Array) -> tuple[Array, Array, Array]:
    """Add a node for each distinct key of the arcs in `mask`.

    `keys` are columns with a value for each arc, and the first two are an old node and a time.
    Return the new node of each of those arcs, the old node of each new one, and all nodes' times.
    """
    # For small arrays, this is several times faster than `np.unique` with an axis.
    columns = np.array(keys)[:, mask]
    order = np.lexsort(columns[::-1])
    columns = columns[:, order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (columns[:, 1:] != columns[:, :-1]).any(axis=0)
    new_nodes = np.empty_like(order)
    new_nodes[order] = len(node_times) - 1 + is_first.cumsum()
    old_nodes, new_times = columns[:2, is_first]
    return new_nodes, old_nodes.astype(int), np.concatenate([node_times, new_times])


def _add_epsilon_arcs(
    lattice: Lattice, endpoints: Array, node_times: Array
) -> tuple[Lattice, Array]:
    """Return the sorted lattice with the arcs `endpoints` [2, arcs], and its node times.

    The lattice's own arcs come first in `endpoints`, and the rest are epsilon arcs without scores.
    """
    arc_count = len(lattice)
    total_count = endpoints.shape[1]
    word = np.full(total_count, EPSILON, np.int32)
    word[:arc_count] = lattice.arcs.word
    scores = np.zeros((total_count, len(lattice.weights)))
    scores[:arc_count] = lattice.arcs.scores
    order, new_endpoints = sort_and_connect(endpoints, 0, lattice.node_count - 1)
    times = node_times[endpoints[:, order].T]
    arcs = Arcs(new_endpoints[0], new_endpoints[1], word[order], times, scores[order])
    new_node_times = np.empty(len(node_times))
    new_node_times[new_endpoints.T] = times
    return lattice.with_arcs(arcs, np.where(order < arc_count, order, _NO_ARC)), new_node_times


@kernel
def _make_times_monotonic(source: Array, target: Array, node_times: Array) -> None:
    """Increase node times so that no arc goes back in time. The arcs are topologically sorted."""
    for arc in range(len(source)):
        node_times[target[arc]] = max(node_times[target[arc]], node_times[source[arc]])
