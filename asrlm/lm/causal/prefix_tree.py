"""A prefix tree of token sequences, packed into the rows of a Transformer's input.

Hypotheses share most of their prefixes. A Transformer can score a whole subtree in one row, and
each prefix only once, if the attention mask lets each token attend to its ancestors alone (tree
attention).
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrlm.utils.arrays import Array

NO_PARENT = -1


class PackedRow(NamedTuple):
    """Tree nodes that form one row of the input. Each node's ancestors precede it in the row."""

    nodes: Array  # Node ids, in ascending order.
    parent_indices: Array  # The index in `nodes` of each node's parent, or NO_PARENT.
    # The number of leading nodes that are only context: another row computes their predictions.
    context_length: int

    def build_attention_mask(self, padded_length: int) -> Array:
        """Return booleans, [padded_length, padded_length]: whether j is i or an ancestor of i."""
        mask = np.eye(padded_length, dtype=bool)
        for index, parent_index in enumerate(self.parent_indices.tolist()):
            if parent_index != NO_PARENT:
                mask[index] |= mask[parent_index]
        return mask


class PrefixTree:
    """The trie of non-empty token sequences, with its nodes numbered in depth-first order.

    A sequence's first token is a root: it is context, and is not predicted.

    Attributes:
        tokens: The token of each node.
        parents: The parent of each node, or NO_PARENT for a root.
        final_nodes: The node at which each sequence ends.
    """

    def __init__(self, sequences: Iterable[Sequence[int]]) -> None:
        token_tuples = list(map(tuple, sequences))
        self.final_nodes = np.zeros(len(token_tuples), int)
        tokens: list[int] = []
        parents: list[int] = []
        path: list[int] = []  # The nodes of previous_sequence.
        previous_sequence: tuple[int, ...] = ()
        for index in sorted(range(len(token_tuples)), key=token_tuples.__getitem__):
            sequence = token_tuples[index]
            del path[_count_common_prefix(previous_sequence, sequence) :]
            for token in sequence[len(path) :]:
                parents.append(path[-1] if path else NO_PARENT)
                path.append(len(tokens))
                tokens.append(token)
            self.final_nodes[index] = path[-1]
            previous_sequence = sequence
        self.tokens = np.array(tokens, int)
        self.parents = np.array(parents, int)

    def pack_rows(self, max_nodes: int, *, can_branch: bool) -> Iterator[PackedRow]:
        """Yield rows in which every internal node occurs exactly once after the context.

        If can_branch, a row has up to max_nodes nodes after its context. Otherwise it is a single
        path of any length. Leaves are omitted, because no token is predicted from them.
        """
        internal_nodes = np.unique(self.parents[self.parents != NO_PARENT])
        if can_branch:
            row_starts = np.arange(max_nodes, len(internal_nodes), max_nodes)
        else:
            is_new_path = self.parents[internal_nodes[1:]] != internal_nodes[:-1]
            row_starts = np.flatnonzero(is_new_path) + 1
        for new_nodes in np.split(internal_nodes, row_starts):
            if len(new_nodes) == 0:
                continue
            # In depth-first order, the first node's ancestors include every missing ancestor.
            context = self._find_ancestors(new_nodes[0])
            nodes = np.r_[context, new_nodes]
            parents = self.parents[nodes]
            is_root = parents == NO_PARENT
            parent_indices = np.where(is_root, NO_PARENT, np.searchsorted(nodes, parents))
            yield PackedRow(nodes, parent_indices, len(context))

    def _find_ancestors(self, node: int) -> Array:
        """Return the ancestors of node, starting at its root."""
        ancestors = []
        while (node := self.parents[node]) != NO_PARENT:
            ancestors.append(node)
        return np.array(ancestors[::-1], int)

    def sum_by_sequence(self, node_scores: Array) -> Array:
        """Return, for each sequence, the sum of node_scores over its nodes."""
        path_scores = [*node_scores.tolist(), 0.0]  # NO_PARENT indexes the final 0.
        for node, parent in enumerate(self.parents.tolist()):
            path_scores[node] += path_scores[parent]
        return np.array(path_scores)[self.final_nodes]


def _count_common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the longest common prefix."""
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))
