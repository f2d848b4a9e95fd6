"""Edit distance between a word sequence and all paths of a text that has alternatives.

The text is an acyclic graph with a word on each arc. Its first nodes are the boundaries between
slots, in order, and the others lie inside alternatives of several words. A row of the edit-distance
table has a cost for each node, instead of one for each position in a text.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrlm.evaluation.alignment import hash_words
from asrlm.utils.arrays import Array

_UNREACHABLE_COST = 1 << 61


class EditCosts(NamedTuple):
    """The integer costs of an alignment. A correct word costs nothing."""

    substitution: int
    indel: int  # Of an insertion or a deletion.
    omission: int  # Of omitting an optional word.
    empty_alternative: int  # Of selecting `@`.


class Alternative(NamedTuple):
    """One of the texts that can fill a slot."""

    text: str  # Before normalisation.
    words: list[str]  # After normalisation.
    omitted_word_count: int = 0  # Optional words that it omits, which count as correct.

    def compute_penalty(self, costs: EditCosts) -> int:
        """Return what selecting it adds to the cost of an alignment; 0 if it has words."""
        if self.omitted_word_count:
            return costs.omission
        return 0 if self.words else costs.empty_alternative


Slots = Sequence[Sequence[Alternative]]


class WordGraph(NamedTuple):
    """The graph of a text, as seen from its start or, after `reverse_arcs`, from its end."""

    node_count: int
    sources: Array | slice  # int [arcs] or, for speed, a slice if the text has no alternatives.
    targets: Array | slice  # Likewise.
    word_hashes: Array  # int64 [arcs]
    boundaries: slice  # The nodes between slots, in the order of traversal.
    skip_costs: Array  # int64 [boundaries]: the minimum cost of reaching each with no word aligned.
    max_inner_nodes: int  # In one alternative.
    costs: EditCosts

    @classmethod
    def from_slots(cls, slots: Slots, costs: EditCosts) -> "WordGraph":
        """Return the graph of a text. Each word of a slot without a choice gets its own slot."""
        boundary_count = 1 + sum(len(slot[0].words) if len(slot) == 1 else 1 for slot in slots)
        node_count = boundary_count
        sources: list[int] = []
        targets: list[int] = []
        words: list[str] = []
        slot_costs = [0]
        max_inner_nodes = 0
        for slot in slots:
            index = len(slot_costs) - 1  # Of the boundary before the slot.
            if len(slot) == 1:
                word_count = len(slot[0].words)
                sources += range(index, index + word_count)
                targets += range(index + 1, index + 1 + word_count)
                words += slot[0].words
                slot_costs += [costs.indel] * word_count
                continue
            slot_costs.append(
                min(len(item.words) * costs.indel + item.compute_penalty(costs) for item in slot)
            )
            for alternative in filter(lambda item: item.words, slot):
                inner_nodes = range(node_count, node_count + len(alternative.words) - 1)
                sources += [index, *inner_nodes]
                targets += [*inner_nodes, index + 1]
                words += alternative.words
                node_count += len(inner_nodes)
                max_inner_nodes = max(max_inner_nodes, len(inner_nodes))
        is_linear = all(len(slot) == 1 for slot in slots)
        return cls(
            node_count,
            slice(None, -1) if is_linear else np.array(sources, int),
            slice(1, None) if is_linear else np.array(targets, int),
            hash_words(words),
            slice(boundary_count),
            np.cumsum(slot_costs, dtype=np.int64),
            max_inner_nodes,
            costs,
        )

    def reverse_arcs(self) -> "WordGraph":
        """Return the graph of the reversed text, with the same node numbers."""
        return self._replace(
            sources=self.targets,
            targets=self.sources,
            boundaries=slice(len(self.skip_costs) - 1, None, -1),
            skip_costs=self.skip_costs[-1] - self.skip_costs[::-1],
        )

    def make_initial_row(self) -> Array:
        """Return the cost of each node for an empty word sequence: int64 [nodes]."""
        row = np.full(self.node_count, _UNREACHABLE_COST, np.int64)
        row[self.boundaries] = self.skip_costs
        self._skip_inner_arcs(row)
        return row

    def advance_row(self, row: Array, words: Sequence[str]) -> Array:
        """Return the row that follows `row` after `words`. `row` is not modified."""
        for word in words:
            mismatch_costs = (self.word_hashes != hash(word)) * self.costs.substitution
            arc_costs = row[self.sources] + mismatch_costs
            row = row + self.costs.indel
            self._relax_arcs(row, arc_costs)
            # Leave arcs unaligned: to the end of a slot, over whole slots, and into a slot.
            self._skip_inner_arcs(row)
            boundary_costs = row[self.boundaries]  # A view.
            relative_costs = np.minimum.accumulate(boundary_costs - self.skip_costs)
            np.add(relative_costs, self.skip_costs, out=boundary_costs)
            self._skip_inner_arcs(row)
        return row

    def _skip_inner_arcs(self, row: Array) -> None:
        for _ in range(self.max_inner_nodes):
            self._relax_arcs(row, row[self.sources] + self.costs.indel)

    def _relax_arcs(self, row: Array, arc_costs: Array) -> None:
        """Lower the cost of each arc's target in `row` to its element of `arc_costs`."""
        if isinstance(self.targets, slice):
            np.minimum(row[self.targets], arc_costs, out=row[self.targets])
        else:
            np.minimum.at(row, self.targets, arc_costs)
