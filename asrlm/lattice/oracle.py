"""Word edit distance (Levenshtein) between a reference and the paths of a lattice.

The oracle path is the one with the fewest errors. Errors are counted on normalised tokens, and a
lattice word can be scored as none or several. Where the normalisation depends on context, as in
"twenty four" for "24", the lattice is first expanded so that each arc has one normalisation.

A reference is a sequence of slots, each with one branch or, for `{ a / b }`, several. A row of the
edit-distance table has a column for the start of each branch and one for each of its tokens.
Each node has a row. The rows are computed for one block of arcs at a time, and again from a
checkpoint in the traceback, so that the table of a long recording is never in memory as a whole.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from asrlm.lattice.arcs import Arcs
from asrlm.lattice.paths import EPSILON, count_nodes
from asrlm.runtime.jit import kernel
from asrlm.text.alternations import parse_alternations
from asrlm.text.scoring import ScoringRules
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

MAX_CELLS = 2_000_000_000  # Nodes times reference words, to which the time is proportional.

# A block has as many arcs as fill this many cells, but no fewer than _MIN_BLOCK_ARCS.
_BLOCK_CELLS = 1 << 24
_MIN_BLOCK_ARCS = 2048
_NOT_IN_REFERENCE = -1
_BRANCH_START = -2  # In place of a token id.
# In the traceback, a cell's low bits hold the column that it came from, and the rest its errors.
_ERROR_COST = 1 << 32
# The old nodes share this many new ones equally, and a run that finds no free node ends early.
# Each distinct run costs a call of the normaliser, and a long lattice would have millions.
_EXPANDED_NODE_BUDGET = 30_000
_MIN_RUNS_PER_NODE = 2
_MAX_RUNS_PER_NODE = 256

_Rows = dict[int, Array]  # Rows of the edit-distance table, by node.


class _Reference(NamedTuple):
    """The columns of the edit-distance table. The last slot is empty, and ends every alignment."""

    token_ids: Array  # int32 [columns]
    branch_offsets: Array  # [branches + 1]: the first column of each branch.
    slot_offsets: Array  # [slots + 1]: the first branch of each slot.


class _TokenArcs(NamedTuple):
    """Arcs, each with the range of its tokens in an array of token ids."""

    source: Array
    target: Array
    token_starts: Array
    token_ends: Array


class _EditDistanceSearch:
    """The search for the path with the fewest errors.

    Column k of a node's row is the fewest errors of any path to it, against the reference up to k.
    A *checkpoint* has, by node, the rows that earlier blocks began and that later arcs still use.
    """

    def __init__(self, arcs: _TokenArcs, token_ids: Array, reference: _Reference) -> None:
        self._arcs = arcs
        self._token_ids = token_ids
        self._reference = reference
        self._columns = np.arange(len(reference.token_ids))
        self._block_size = max(_BLOCK_CELLS // len(self._columns), _MIN_BLOCK_ARCS)
        self._arcs_by_target = np.argsort(arcs.target, kind="stable")
        self._incoming_offsets = [0, *np.bincount(arcs.target).cumsum().tolist()]

    def find_path(self, initial_row: Sequence[int]) -> Array:
        """Return the arc indices of the path. `initial_row` is the row of node 0."""
        source = self._arcs.source
        block_starts = range(0, len(source), self._block_size)
        checkpoints = [{0: np.array(initial_row, np.int32)}]
        for start in block_starts[:-1]:
            checkpoints.append(self._advance_checkpoint(start, checkpoints[-1]))

        path = []
        node, column = count_nodes(source) - 1, len(initial_row) - 1
        for start, checkpoint in zip(block_starts[::-1], checkpoints[::-1], strict=True):
            rows = self._fill_block(start, checkpoint, column + 1)
            while step := self._find_step(start, rows, node, column):
                arc, column = step
                path.append(arc)
                node = source.item(arc)
        return np.array(path[::-1])

    def _advance_checkpoint(self, start: int, checkpoint: _Rows) -> _Rows:
        """Return the checkpoint after the block whose first arc is `start`."""
        rows = self._fill_block(start, checkpoint, len(self._columns))
        next_source = self._arcs.source.item(start + self._block_size)
        old_rows = {node: row for node, row in checkpoint.items() if node >= next_source}
        return old_rows | {node: row.copy() for node, row in rows.items() if node >= next_source}

    def _fill_block(self, start: int, checkpoint: _Rows, column_count: int) -> _Rows:
        """Return the first columns of the rows of the nodes that a block's arcs leave or enter."""
        source, target, *token_ranges = (
            values[start : start + self._block_size] for values in self._arcs
        )
        nodes = np.union1d(source, target)
        distances = np.full((len(nodes), column_count), np.iinfo(np.int32).max, np.int32)
        rows = dict(zip(nodes.tolist(), distances, strict=True))
        for node in checkpoint.keys() & rows.keys():
            rows[node][:] = checkpoint[node][:column_count]
        arcs = _TokenArcs(nodes.searchsorted(source), nodes.searchsorted(target), *token_ranges)
        scratch_row = np.empty(column_count, np.int32)
        _fill_distances(*arcs, self._token_ids, *self._reference, distances, scratch_row)
        return rows

    def _find_step(self, start: int, rows: _Rows, node: int, column: int) -> tuple[int, int] | None:
        """Return an arc of a block that explains a node's cell, and the column at the arc's source.

        This replaces backpointers. None means that the arc is in an earlier block.
        """
        source, _, token_starts, token_ends = self._arcs
        incoming_range = slice(self._incoming_offsets[node], self._incoming_offsets[node + 1])
        for arc in self._arcs_by_target[incoming_range].tolist():
            if not start <= arc < start + self._block_size:
                continue
            source_row = rows[source.item(arc)][: column + 1].astype(np.int64)
            cells = source_row * _ERROR_COST + self._columns[: column + 1]
            arc_tokens = self._token_ids[token_starts[arc] : token_ends[arc]]
            _advance_row(cells, arc_tokens, *self._reference, _ERROR_COST)
            distance, start_column = divmod(cells.item(column), _ERROR_COST)
            if distance == rows[node].item(column):
                return arc, start_column
        return None


def find_oracle_path(
    arcs: Arcs, words: Sequence[str], reference: str, rules: ScoringRules
) -> Array:
    """Return the arc indices of a path with the fewest errors against `reference`, under `rules`.

    `words` is the vocabulary that `arcs.word` indexes. Scores are not used, even to break ties.
    """

    def split_words(text: str) -> list[str]:
        return rules.normalise_text(text).split()

    is_context_free = [not word or rules.is_context_free(word) for word in words]
    source, target, text_ids, arc_map = (
        arcs.source,
        arcs.target,
        arcs.word,
        np.arange(len(arcs.word)),
    )
    texts = words
    if not all(is_context_free):
        (source, target, text_ids, arc_map), texts = _expand_runs(arcs, words, is_context_free)
    text_tokens = list(map(split_words, texts))
    slots = [list(map(split_words, branches)) for branches in parse_alternations(reference)]
    return arc_map[_find_closest_path(source, target, text_ids, text_tokens, slots)]


def _expand_runs(
    arcs: Arcs, words: Sequence[str], is_context_free: Sequence[bool]
) -> tuple[Array, list[str]]:
    """Return a lattice in which each run of context-dependent words is the text of one arc.

    A new node is an old node and the unfinished run that leads to it. The run is output by the arc
    that ends it. The results are int32 [4, new arcs], whose rows are the source, the target, the
    index of the text and the index of the original arc; and the texts.
    """
    final_node = count_nodes(arcs.source) - 1
    max_runs = min(max(_EXPANDED_NODE_BUDGET // final_node, _MIN_RUNS_PER_NODE), _MAX_RUNS_PER_NODE)
    # For each old node, the index of each of its runs.
    runs: list[dict[str, int]] = [{} for _ in range(final_node + 1)]
    runs[0][""] = 0
    text_ids = {"": EPSILON}
    rows = []
    old_arcs = zip(arcs.source.tolist(), arcs.target.tolist(), arcs.word.tolist(), strict=True)
    for arc, (source, target, word) in enumerate(old_arcs):
        can_continue = target != final_node and (word == EPSILON or not is_context_free[word])
        target_runs = runs[target]
        for run, source_index in runs[source].items():
            text, next_run = f"{run} {words[word]}".strip(), ""
            if can_continue and (text in target_runs or len(target_runs) < max_runs):
                text, next_run = "", text
            target_index = target_runs.setdefault(next_run, len(target_runs))
            text_id = text_ids.setdefault(text, len(text_ids))
            rows.append((source, source_index, target, target_index, text_id, arc))

    sources, source_indices, targets, target_indices, *other_columns = np.array(rows).T
    first_nodes = np.cumsum([0, *map(len, runs)])
    endpoints = first_nodes[sources] + source_indices, first_nodes[targets] + target_indices
    columns = np.array([*endpoints, *other_columns], np.int32)
    return columns.take(np.argsort(columns[0], kind="stable"), axis=1), list(text_ids)


def _find_closest_path(
    source: Array,
    target: Array,
    word: Array,
    word_tokens: Sequence[list[str]],
    slots: list[list[list[str]]],
) -> Array:
    """Return the arc indices of a path with the fewest errors against the reference's `slots`.

    `source`, `target` and `word` are the arc arrays of a lattice, topologically sorted by `source`.
    `word_tokens[w]` lists the tokens that word w is scored as.
    """
    node_count = count_nodes(source)
    reference_tokens = [token for slot in slots for branch in slot for token in branch]
    if node_count * len(reference_tokens) > MAX_CELLS:
        raise InputError(
            f"{node_count:,} nodes times {len(reference_tokens):,} reference words exceeds the "
            f"oracle's limit of {MAX_CELLS:,}"
        )
    ids = {token: index for index, token in enumerate(reference_tokens)}
    reference, initial_row = _encode_reference(slots, ids)
    tokens = chain.from_iterable(word_tokens)
    token_ids = np.array([ids.get(token, _NOT_IN_REFERENCE) for token in tokens], np.int32)
    token_offsets = np.cumsum([0, *map(len, word_tokens)])
    arcs = _TokenArcs(source, target, token_offsets[word], token_offsets[word + 1])
    return _EditDistanceSearch(arcs, token_ids, reference).find_path(initial_row)


def _encode_reference(
    slots: list[list[list[str]]], ids: Mapping[str, int]
) -> tuple[_Reference, list[int]]:
    """Return the table's columns, and the row of the empty hypothesis: its deletions so far."""
    token_ids: list[int] = []
    branch_offsets = [0]
    slot_offsets = [0]
    initial_row: list[int] = []
    deletion_count = 0
    empty_slot: list[list[str]] = [[]]
    for slot in [*slots, empty_slot]:
        for branch in slot:
            token_ids += [_BRANCH_START, *map(ids.__getitem__, branch)]
            initial_row += range(deletion_count, deletion_count + len(branch) + 1)
            branch_offsets.append(len(token_ids))
        slot_offsets.append(len(branch_offsets) - 1)
        deletion_count += min(map(len, slot))
    reference = _Reference(
        np.array(token_ids, np.int32), np.array(branch_offsets), np.array(slot_offsets)
    )
    return reference, initial_row


@kernel
def _fill_distances(
    source: Array,
    target: Array,
    token_starts: Array,
    token_ends: Array,
    token_ids: Array,
    reference_ids: Array,
    branch_offsets: Array,
    slot_offsets: Array,
    distances: Array,
    row: Array,
) -> None:
    """Relax `distances` along each arc. A node's row is final before its first outgoing arc."""
    for arc in range(len(source)):
        for column in range(len(row)):
            row[column] = distances[source[arc], column]
        arc_tokens = token_ids[token_starts[arc] : token_ends[arc]]
        _advance_row(row, arc_tokens, reference_ids, branch_offsets, slot_offsets, 1)
        for column in range(len(row)):
            distances[target[arc], column] = min(distances[target[arc], column], row[column])


@kernel
def _advance_row(
    row: Array,
    hypothesis_ids: Array,
    reference_ids: Array,
    branch_offsets: Array,
    slot_offsets: Array,
    error_cost: int,
) -> None:
    """Advance a row of the edit-distance table, in place, over the hypothesis tokens.

    `row[k]` is the cost of the hypothesis so far against the reference up to column k. Every branch
    starts from the lowest cost at the end of a branch of the previous slot. `row` can omit the
    last columns.
    """
    for token in hypothesis_ids:
        entry_cost = row[0] + error_cost
        for slot in range(len(slot_offsets) - 1):
            exit_cost = np.iinfo(np.int64).max
            for branch in range(slot_offsets[slot], slot_offsets[slot + 1]):
                cells = row[branch_offsets[branch] : branch_offsets[branch + 1]]
                if not len(cells):
                    break
                branch_ids = reference_ids[branch_offsets[branch] : branch_offsets[branch + 1]]
                diagonal = cells[0]
                cells[0] = cost = entry_cost
                for column in range(1, len(cells)):
                    substitution = diagonal + error_cost * (token != branch_ids[column])
                    diagonal = cells[column]
                    insertion = diagonal + error_cost
                    deletion = cost + error_cost
                    cells[column] = cost = min(substitution, insertion, deletion)
                exit_cost = min(exit_cost, cost)
            entry_cost = exit_cost
