"""Topological sorting and trimming of a graph (OpenFst's TopSort and Connect).

The result has the order that `Lattice` requires: node 0 is the start, the last node is the end,
arcs are sorted by source and lead to higher nodes, and every arc lies on a complete path.
"""

import numpy as np

from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

WORKSPACE_PER_NODE = 4  # The number of per-node arrays that `sort_and_connect_into` needs.

# Results of `sort_and_connect_into` that are errors rather than arc counts.
_CYCLE = -1
_NO_PATH = 0
TOPOLOGY_ERRORS = {
    _CYCLE: "the lattice has a cycle",
    _NO_PATH: "no path leads from the lattice's start node to its end node",
}

# Node status. 0 is unreachable from the start.
_ACCESSIBLE = 1  # Reachable from the start.
_CONNECTED = 2  # Reachable from the start, and reaches the end.

_MAX_NODE_IDS_PER_ARC = 4  # Sparser node ids are renumbered before they index arrays.


def sort_and_connect(endpoints: Array, start: int, end: int) -> tuple[Array, Array]:
    """Sort a graph topologically and remove the arcs that lie on no path from `start` to `end`.

    `endpoints` [2, arcs] has each arc's source and target, which can be any integers. Return the
    original index of each remaining arc, and their renumbered int32 endpoints [2, remaining arcs].
    Nodes that are already sorted keep their relative order, as do the arcs that leave one node.
    Raise InputError if the graph has a cycle or no complete path.
    """
    arc_count = endpoints.shape[1]
    node_count = max(int(endpoints.max()), start, end) + 1
    if node_count > _MAX_NODE_IDS_PER_ARC * arc_count or min(endpoints.min(), start, end) < 0:
        node_ids, dense_ids = np.unique(np.c_[[start, end], endpoints], return_inverse=True)
        dense_ids = dense_ids.reshape(2, -1)
        start, end = dense_ids[:, 0]
        endpoints = dense_ids[:, 1:]
        node_count = len(node_ids)

    source, target = np.ascontiguousarray(endpoints, np.int64)
    workspace = np.empty(WORKSPACE_PER_NODE * (node_count + 1) + arc_count, np.int64)
    arc_map = np.empty(arc_count, np.int64)
    new_endpoints = np.empty((2, arc_count), np.int32)
    new_source, new_target = new_endpoints[0], new_endpoints[1]
    kept_count = _run_sort_and_connect(
        source, target, int(start), int(end), node_count, workspace, arc_map, new_source, new_target
    )
    if kept_count in TOPOLOGY_ERRORS:
        raise InputError(TOPOLOGY_ERRORS[kept_count])
    return arc_map[:kept_count], new_endpoints[:, :kept_count]


@inline
def sort_and_connect_into(
    source: Array,
    target: Array,
    start: int,
    end: int,
    node_count: int,
    workspace: Array,
    arc_map: Array,
    new_source: Array,
    new_target: Array,
) -> int:
    """Run `sort_and_connect` without allocating, for use inside other kernels.

    All node ids are in [0, node_count). `workspace` has at least
    `WORKSPACE_PER_NODE * (node_count + 1) + len(source)` int64 elements. Fill `arc_map`,
    `new_source` and `new_target`, and return the number of arcs kept or a key of TOPOLOGY_ERRORS.
    """
    stride = node_count + 1
    workspace[: WORKSPACE_PER_NODE * stride] = 0
    arc_offsets = workspace[:stride]
    status = workspace[stride : 2 * stride]
    in_degrees = workspace[2 * stride : 3 * stride]
    node_order = workspace[3 * stride : 3 * stride + node_count]
    outgoing_arcs = workspace[WORKSPACE_PER_NODE * stride :]

    _group_arcs_by_source(source, arc_offsets, outgoing_arcs)
    if not _sort_nodes(source, target, arc_offsets, outgoing_arcs, in_degrees, node_order):
        return _CYCLE
    _mark_connected_nodes(target, arc_offsets, outgoing_arcs, node_order, start, end, status)

    new_ids = in_degrees  # The sort has finished with this memory.
    connected_count = 0
    for node in node_order:
        new_ids[node] = connected_count
        connected_count += status[node] == _CONNECTED
    kept_count = 0
    for node in node_order:
        for arc in outgoing_arcs[arc_offsets[node] : arc_offsets[node + 1]]:
            if status[node] == _CONNECTED and status[target[arc]] == _CONNECTED:
                new_source[kept_count] = new_ids[node]
                new_target[kept_count] = new_ids[target[arc]]
                arc_map[kept_count] = arc
                kept_count += 1
    return kept_count


# The same function, compiled so that Python can call it.
_run_sort_and_connect = kernel(sort_and_connect_into.py_func)  # type: ignore[attr-defined]


@inline
def _group_arcs_by_source(source: Array, arc_offsets: Array, outgoing_arcs: Array) -> None:
    """Build a CSR index with a stable counting sort. `arc_offsets` starts as zeros.

    Afterwards node n's arcs are `outgoing_arcs[arc_offsets[n] : arc_offsets[n + 1]]`.
    """
    for node in source:
        arc_offsets[node] += 1
    for node in range(1, len(arc_offsets)):
        arc_offsets[node] += arc_offsets[node - 1]
    for arc in range(len(source) - 1, -1, -1):
        arc_offsets[source[arc]] -= 1
        outgoing_arcs[arc_offsets[source[arc]]] = arc


@inline
def _sort_nodes(
    source: Array,
    target: Array,
    arc_offsets: Array,
    outgoing_arcs: Array,
    in_degrees: Array,
    node_order: Array,
) -> bool:
    """Fill `node_order` by Kahn's algorithm, and return False if the graph has a cycle.

    `in_degrees` starts as zeros. `node_order[head:tail]` is the queue of nodes whose predecessors
    have all been visited. If every arc already leads to a higher node, the order is the identity.
    """
    is_sorted = True
    for arc in range(len(source)):
        in_degrees[target[arc]] += 1
        is_sorted &= source[arc] < target[arc]
    head = tail = 0
    for node in range(len(node_order)):
        if is_sorted or not in_degrees[node]:
            node_order[tail] = node
            tail += 1
    while head < tail < len(node_order):
        node = node_order[head]
        for arc in outgoing_arcs[arc_offsets[node] : arc_offsets[node + 1]]:
            in_degrees[target[arc]] -= 1
            if not in_degrees[target[arc]]:
                node_order[tail] = target[arc]
                tail += 1
        head += 1
    return tail == len(node_order)


@inline
def _mark_connected_nodes(
    target: Array,
    arc_offsets: Array,
    outgoing_arcs: Array,
    node_order: Array,
    start: int,
    end: int,
    status: Array,
) -> None:
    """Set `status`, initially zeros: _ACCESSIBLE in a forward pass, _CONNECTED in a reverse one."""
    status[start] = _ACCESSIBLE
    for node in node_order:
        for arc in outgoing_arcs[arc_offsets[node] : arc_offsets[node + 1]]:
            status[target[arc]] |= status[node]
    if status[end]:
        status[end] = _CONNECTED
    for node in node_order[::-1]:
        for arc in outgoing_arcs[arc_offsets[node] : arc_offsets[node + 1]]:
            if status[node] and status[target[arc]] == _CONNECTED:
                status[node] = _CONNECTED
