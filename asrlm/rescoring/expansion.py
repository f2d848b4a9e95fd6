"""Lattice expansion by word history, with on-the-fly LM scoring of the new arcs.

An LM's score for an arc depends on the path to it, so each node is split into one copy per word
history. Two approximations bound the number of copies (see `ExpansionOptions`): histories that end
in the same words merge, which is the n-gram approximation, and a history that falls outside a beam
merges into the node's best. No path is lost: a merged history continues with the LM state of the
better history.

A batch of lattices is treated as one disjoint graph and is traversed in order of node depth, so
that each step of the neural LM processes a large batch. In array shapes, "n-grams" is the number of
n-gram LMs.

A short lattice has only a few arcs at each depth, so the bookkeeping is in kernels: NumPy's time
for each call would exceed that of the neural LM.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from asrlm.lattice.lattice import Lattice
from asrlm.lattice.paths import compute_forward_backward
from asrlm.lm.ngram.base import BackoffLM
from asrlm.rescoring.options import ExpansionOptions
from asrlm.rescoring.tokenisation import (
    EMPTY_TOKEN,
    END_TOKEN,
    SKIPPED_ID,
    TokenisedLattice,
    TokenLookup,
    look_up_tokens,
)
from asrlm.runtime.hashing import combine_hash, compute_table_size, find_slot
from asrlm.runtime.jit import inline, kernel_with_gil
from asrlm.utils.arrays import Array, find_distinct, make_record_dtype
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from asrlm.lm.neural.model import NeuralLM  # Imports PyTorch.
    from asrlm.lm.neural.stepper import Stepper

MAX_ARCS = 20_000_000  # In a batch, after expansion. An arc takes about 200 bytes.

# Token ids are shared by all the lattices of a batch, and these two are fixed.
_EMPTY_TOKEN_ID = 0
_END_TOKEN_ID = 1

_NO_ARC = -1
_UNLIMITED = 2**31 - 1

_ARC_DTYPE = make_record_dtype(
    forward_score=np.float64,  # The score of the best path that ends with the arc.
    neural_score=np.float64,
    source=np.int32,
    target=np.int32,  # Set when `input_target` is expanded. Until then, the arc is *pending*.
    input_arc=np.int32,  # The arc of the input graph that it copies.
    input_target=np.int32,
    target_depth=np.int32,
    token_id=np.int32,  # The token that joins the history, or SKIPPED_ID.
    previous_arc=np.int32,  # The arc of the preceding token in the history, or _NO_ARC.
    history_row=np.int32,  # The row of the neural LM's state before the token, while pending.
)


class ExpansionWeights(NamedTuple):
    """The weights of the scores that the expansion computes for one lattice."""

    neural: float
    ngram: Array  # [n-grams]
    spelling: Array  # [n-grams]: for each n-gram's score of the letters of an OOV word.


class ExpandedArcs(NamedTuple):
    """The arcs of one expanded lattice, in the order that Lattice requires."""

    source: Array  # [arcs] int32
    target: Array  # [arcs] int32
    arc_map: Array  # [arcs]: the input arc that each arc is a copy of.
    neural_scores: Array  # [arcs]: natural logs, unweighted. Zeros if there is no neural LM.
    ngram_scores: Array  # [arcs, n-grams]
    spelling_scores: Array  # [arcs, n-grams]


class _LatticeBatch(NamedTuple):
    """The input lattices as one disjoint graph.

    Weights and weighted scores are divided by the lattice's temperature, so that one beam suits
    every lattice.
    """

    arc_offsets: Array  # [nodes + 1]: node n's outgoing arcs start at arc_offsets[n].
    node_depths: Array  # [nodes] int32: the number of arcs on the longest path to the node.
    target: Array  # [arcs]
    token_ids: Array  # [arcs]
    is_scored: Array  # [arcs]: whether the token is scored and joins the history.
    fixed_scores: Array  # [arcs]: the weighted sum of the scores that do not depend on the history.
    neural_weights: Array  # [arcs]
    ngram_weights: Array  # [arcs, n-grams]
    word_ids: Array  # [arcs, n-grams]: the token's id in each n-gram, or SKIPPED_ID.
    spelling_scores: Array  # [arcs, n-grams]: unweighted.


class _OutputArcs(NamedTuple):
    """A table of the arcs that have been created, followed by unused rows."""

    records: Array  # [arcs] _ARC_DTYPE
    ngram_scores: Array  # [arcs, n-grams]
    ngram_states: Array  # [arcs, n-grams]: after the arc's token.

    def pad_rows(self, row_count: int) -> "_OutputArcs":
        """Return a copy that is padded with zeros to `row_count` rows."""
        padded = _OutputArcs(*(np.zeros((row_count, *old.shape[1:]), old.dtype) for old in self))
        for new_column, old_column in zip(padded, self, strict=True):
            new_column[: len(old_column)] = old_column
        return padded


def expand_lattices(
    lattices: Sequence[TokenisedLattice],
    weights: Sequence[ExpansionWeights],
    options: ExpansionOptions,
    ngrams: Sequence[BackoffLM] = (),
    neural_lm: "NeuralLM | None" = None,
) -> list[ExpandedArcs]:
    """Expand the lattices by word history, and score the new arcs with each of the LMs.

    Histories are ranked by the lattice's weighted scores plus the new scores under `weights`, so a
    score that is being replaced must have the weight 0 in the lattice. `ngrams[0]` must be the
    n-gram that scores the words outside `neural_lm`'s shortlist (its output vocabulary).
    """
    batch_token_ids = {EMPTY_TOKEN: _EMPTY_TOKEN_ID, END_TOKEN: _END_TOKEN_ID}
    arc_token_ids = []
    for tokenised in lattices:
        id_map = [
            batch_token_ids.setdefault(token, len(batch_token_ids)) for token in tokenised.tokens
        ]
        arc_token_ids.append(np.array(id_map)[tokenised.token_ids])
    lookups = [look_up_tokens(list(batch_token_ids), lm) for lm in ngrams]

    plain_lattices = [tokenised.lattice for tokenised in lattices]
    node_offsets = np.cumsum([0] + [lattice.node_count for lattice in plain_lattices])
    start_nodes = node_offsets[:-1]
    token_ids = np.concatenate(arc_token_ids)
    batch = _build_batch(plain_lattices, node_offsets, token_ids, weights, lookups)

    stepper = None
    if neural_lm:
        lookup = lookups[0]
        stepper = neural_lm.make_stepper(lookup.texts, lookup.word_ids, exact=options.is_exact)
    expander = LatticeExpander(batch, start_nodes, ngrams, stepper, options)
    while expander.has_pending_arcs:
        expander.expand_next_depth()
    return expander.collect_arcs(batch.arc_offsets[start_nodes])


def _build_batch(
    lattices: Sequence[Lattice],
    node_offsets: Array,
    token_ids: Array,
    weights: Sequence[ExpansionWeights],
    lookups: Sequence[TokenLookup],
) -> _LatticeBatch:
    """Concatenate the lattices. `lookups` has the batch's tokens under each of the n-grams."""
    word_ids = np.zeros((len(token_ids), len(lookups)), int)
    spelling_scores = np.zeros((len(token_ids), len(lookups)))
    for column, lookup in enumerate(lookups):
        word_ids[:, column] = lookup.word_ids[token_ids]
        spelling_scores[:, column] = lookup.spelling_scores[token_ids]
    is_scored = word_ids[:, 0] != SKIPPED_ID if lookups else token_ids != _EMPTY_TOKEN_ID

    arc_counts = [len(lattice) for lattice in lattices]
    temperatures = np.array([lattice.temperature for lattice in lattices])
    neural_weights = np.array([weight.neural for weight in weights]) / temperatures
    ngram_weights = np.array([weight.ngram for weight in weights]) / temperatures[:, None]
    spelling_weights = np.array([weight.spelling for weight in weights]) / temperatures[:, None]
    weighted_spelling = np.repeat(spelling_weights, arc_counts, axis=0) * spelling_scores
    existing_scores = [lattice.weighted_scores / lattice.temperature for lattice in lattices]

    arc_node_offsets = np.repeat(node_offsets[:-1], arc_counts)
    source = np.concatenate([lattice.arcs.source for lattice in lattices]) + arc_node_offsets
    target = np.concatenate([lattice.arcs.target for lattice in lattices]) + arc_node_offsets
    return _LatticeBatch(
        arc_offsets=np.searchsorted(source, np.arange(node_offsets[-1] + 1)),
        node_depths=np.concatenate([_compute_node_depths(lattice) for lattice in lattices]),
        target=target,
        token_ids=token_ids,
        is_scored=is_scored,
        fixed_scores=np.concatenate(existing_scores) + weighted_spelling.sum(axis=1),
        neural_weights=np.repeat(neural_weights, arc_counts),
        ngram_weights=np.repeat(ngram_weights, arc_counts, axis=0),
        word_ids=word_ids,
        spelling_scores=spelling_scores,
    )


def _compute_node_depths(lattice: Lattice) -> Array:
    """Return each node's longest distance from the start: its Viterbi score if arcs score 1."""
    arcs = lattice.arcs
    forward_scores, _ = compute_forward_backward(arcs.source, arcs.target, np.ones(len(lattice)))
    return forward_scores.astype(np.int32)


class LatticeExpander:
    """Builds the expanded graph of a batch, one depth at a time.

    Every arc leads to a deeper node. When a depth is the smallest among the pending arcs' targets,
    all arcs into its nodes are therefore pending, and their histories can be merged at once.
    Output nodes are numbered in order of creation, which is a topological order.
    """

    def __init__(
        self,
        batch: _LatticeBatch,
        start_nodes: Array,
        ngrams: Sequence[BackoffLM],
        stepper: "Stepper | None",
        options: ExpansionOptions,
    ) -> None:
        self._batch = batch
        self._ngrams = ngrams
        self._stepper = stepper
        merge_words = _UNLIMITED if options.merge_words is None else options.merge_words
        self._merge_words = int(min(merge_words, _UNLIMITED))
        self._beam = math.inf if options.beam is None else float(options.beam)
        self._max_histories = _UNLIMITED if options.beam is None else options.max_histories
        if stepper:
            self._histories = stepper.make_start_history()
            # The index SKIPPED_ID selects the last element. No history follows the end token.
            self._canonical_tokens = np.append(stepper.canonical_words, SKIPPED_ID)
            self._canonical_tokens[_END_TOKEN_ID] = SKIPPED_ID

        # The first rows are virtual arcs, one into each start node.
        self._lattice_count = self._arc_count = len(start_nodes)
        records = np.zeros(self._lattice_count, _ARC_DTYPE)
        records["input_target"] = start_nodes
        records["token_id"] = SKIPPED_ID
        records["previous_arc"] = _NO_ARC
        start_states = np.array([lm.start_state for lm in ngrams], np.int32)
        ngram_states = np.tile(start_states, (self._lattice_count, 1))
        self._arcs = _OutputArcs(records, np.zeros(ngram_states.shape), ngram_states)
        self._pending = np.arange(self._lattice_count)
        self._node_count = 0

    @property
    def has_pending_arcs(self) -> bool:
        """Whether any depth remains to be expanded."""
        return len(self._pending) > 0

    def expand_next_depth(self) -> None:
        """Create the output nodes of the next depth, and score the arcs that leave them."""
        target_depths = self._arcs.records["target_depth"][self._pending]
        is_at_next_depth = target_depths == target_depths.min()
        deferred = self._pending[~is_at_next_depth]
        survivors, new_arc_count = self._create_nodes(self._pending[is_at_next_depth])
        new_arcs = slice(self._arc_count, self._arc_count + new_arc_count)
        self._pending = np.concatenate([np.arange(new_arcs.start, new_arcs.stop), deferred])
        if new_arc_count == 0:
            return

        self._allocate_arcs(new_arc_count)
        if self._stepper:
            self._advance_histories(self._stepper, survivors, deferred)
        _create_arcs(self._batch, self._arcs, survivors, new_arcs.start)
        self._score_arcs(_OutputArcs(*(column[new_arcs] for column in self._arcs)))

    def _create_nodes(self, incoming: Array) -> tuple[Array, int]:
        """Merge the `incoming` arcs' histories into new output nodes.

        Return the best arc into each new node, and the total number of arcs that leave the nodes.
        """
        records = self._arcs.records
        sort_keys = (-records["forward_score"][incoming], records["input_target"][incoming])
        incoming = incoming[np.lexsort(sort_keys)]
        hash_table = np.zeros((2, compute_table_size(len(incoming))), np.int64)
        limits = (self._merge_words, self._beam, self._max_histories)
        node_count, new_arc_count = _merge_histories(
            self._batch.arc_offsets, self._arcs, incoming, self._node_count, *limits, hash_table
        )
        self._node_count += node_count
        return incoming[:node_count], new_arc_count

    def _allocate_arcs(self, new_arc_count: int) -> None:
        self._arc_count += new_arc_count
        if self._arc_count - self._lattice_count > MAX_ARCS:
            raise InputError(
                f"lattice expansion exceeds the limit of {MAX_ARCS:,} arcs; prune the lattice first"
            )
        if self._arc_count > len(self._arcs.records):
            self._arcs = self._arcs.pad_rows(2 * max(self._arc_count, len(self._batch.target)))

    def _advance_histories(self, stepper: "Stepper", survivors: Array, deferred: Array) -> None:
        """Append the survivors' tokens to their histories, and retain those of the deferred arcs.

        The network runs once for tokens that are the same input to it, such as `No,` and `no`.
        """
        records = self._arcs.records
        arcs = np.concatenate([survivors, deferred])
        tokens = self._canonical_tokens[records["token_id"][arcs]]
        tokens[len(survivors) :] = SKIPPED_ID
        if tokens.max() == SKIPPED_ID:
            return
        key_base = np.int64(len(self._canonical_tokens))
        keys = records["history_row"][arcs].astype(np.int64) * key_base + (tokens - SKIPPED_ID)
        distinct_keys, records["history_row"][arcs] = find_distinct(keys)
        rows, token_offsets = np.divmod(distinct_keys, key_base)
        self._histories = stepper.append_words(self._histories, rows, token_offsets + SKIPPED_ID)

    def _score_arcs(self, arcs: _OutputArcs) -> None:
        """Score new arcs with each LM, and advance their n-gram states, in place."""
        records = arcs.records
        input_arcs = records["input_arc"]
        previous_states = arcs.ngram_states.copy()
        for column, lm in enumerate(self._ngrams):
            word_ids = self._batch.word_ids[input_arcs, column]
            (rows,) = (word_ids != SKIPPED_ID).nonzero()
            arcs.ngram_scores[rows, column], arcs.ngram_states[rows, column] = lm.advance(
                previous_states[rows, column], word_ids[rows]
            )
        if self._stepper:
            (rows,) = (records["token_id"] != SKIPPED_ID).nonzero()
            records["neural_score"][rows] = self._stepper.score_words(
                self._histories,
                records["history_row"][rows],
                records["token_id"][rows],
                previous_states[rows, 0],
                arcs.ngram_scores[rows, 0],
            )
        _add_lm_scores(self._batch, arcs)

    def collect_arcs(self, lattice_first_arcs: Array) -> list[ExpandedArcs]:
        """Split the finished graph by lattice, given each lattice's first arc in the batch."""
        records, ngram_scores, _ = (
            column[self._lattice_count : self._arc_count] for column in self._arcs
        )
        lattice_indices = np.searchsorted(lattice_first_arcs, records["input_arc"], "right") - 1
        order = np.argsort(lattice_indices, kind="stable")
        rows_by_lattice = np.split(order, np.cumsum(np.bincount(lattice_indices))[:-1])
        expansions = []
        for first_arc, rows in zip(lattice_first_arcs, rows_by_lattice, strict=True):
            # Renumber the lattice's nodes from 0, in the same order.
            arcs = records[rows]
            _, node_ids = find_distinct(np.concatenate([arcs["source"], arcs["target"]]))
            endpoints = node_ids.astype(np.int32).reshape(2, -1)
            expansions.append(
                ExpandedArcs(
                    source=endpoints[0],
                    target=endpoints[1],
                    arc_map=arcs["input_arc"] - first_arc,
                    neural_scores=arcs["neural_score"],
                    ngram_scores=ngram_scores[rows],
                    spelling_scores=self._batch.spelling_scores[arcs["input_arc"]],
                )
            )
        return expansions


@kernel_with_gil
def _merge_histories(
    arc_offsets: Array,
    arcs: _OutputArcs,
    incoming: Array,
    first_node: int,
    merge_words: int,
    beam: float,
    max_histories: int,
    hash_table: Array,
) -> tuple[int, int]:
    """Set the target of each `incoming` arc, recombining histories that reach one input node.

    `incoming` is sorted by input target, then best first. The best arc into each new node, its
    survivor, is moved to the front. `hash_table` is zeros, [2, slots]. Return the number of new
    nodes, which are numbered from `first_node`, and the number of arcs that leave them.
    """
    keys, targets = hash_table[0], hash_table[1]
    node_count = new_arc_count = 0
    best_arc = arcs.records[incoming[0]]
    for arc_id in incoming:
        arc = arcs.records[arc_id]
        if arc.input_target != best_arc.input_target or node_count == 0:
            best_arc = arc
            best_arc.target = first_node + node_count
        out_degree = arc_offsets[arc.input_target + 1] - arc_offsets[arc.input_target]
        # A lattice has one end node, so all the histories that reach it merge.
        key = _hash_history(arcs, arc_id, merge_words) if out_degree else arc.input_target + 1
        slot = find_slot(keys, key)
        if keys[slot] != key:
            keys[slot] = key
            rank = first_node + node_count - best_arc.target
            is_outside_beam = arc.forward_score < best_arc.forward_score - beam
            if rank > 0 and (is_outside_beam or rank >= max_histories):
                targets[slot] = best_arc.target
            else:
                targets[slot] = first_node + node_count
                incoming[node_count] = arc_id
                node_count += 1
                new_arc_count += out_degree
        arc.target = targets[slot]
    return node_count, new_arc_count


@inline
def _hash_history(arcs: _OutputArcs, arc_id: int, merge_words: int) -> int:
    """Return a non-zero hash of an arc's input target, n-gram states and last tokens."""
    key = combine_hash(0, arcs.records[arc_id].input_target)
    for state in arcs.ngram_states[arc_id]:
        key = combine_hash(key, state)
    token_arc = _find_last_token_arc(arcs.records, arc_id)
    for _ in range(merge_words):
        if token_arc == _NO_ARC:
            break
        key = combine_hash(key, arcs.records[token_arc].token_id)
        token_arc = arcs.records[token_arc].previous_arc
    return key | 1


@inline
def _find_last_token_arc(records: Array, arc_id: int) -> int:
    """Return the arc of the last token in the history that ends with `arc_id`, or _NO_ARC."""
    return records[arc_id].previous_arc if records[arc_id].token_id == SKIPPED_ID else arc_id


@kernel_with_gil
def _create_arcs(batch: _LatticeBatch, arcs: _OutputArcs, survivors: Array, arc_id: int) -> None:
    """Copy the input arcs after each survivor to the rows from `arc_id`, without LM scores."""
    for survivor_id in survivors:
        survivor = arcs.records[survivor_id]
        node = survivor.input_target
        for input_arc in range(batch.arc_offsets[node], batch.arc_offsets[node + 1]):
            arc = arcs.records[arc_id]
            arc.forward_score = survivor.forward_score + batch.fixed_scores[input_arc]
            arc.source = survivor.target
            arc.input_arc = input_arc
            arc.input_target = batch.target[input_arc]
            arc.target_depth = batch.node_depths[arc.input_target]
            arc.token_id = batch.token_ids[input_arc] if batch.is_scored[input_arc] else SKIPPED_ID
            arc.previous_arc = _find_last_token_arc(arcs.records, survivor_id)
            arc.history_row = survivor.history_row
            for column in range(arcs.ngram_states.shape[1]):
                arcs.ngram_states[arc_id, column] = arcs.ngram_states[survivor_id, column]
            arc_id += 1


@kernel_with_gil
def _add_lm_scores(batch: _LatticeBatch, arcs: _OutputArcs) -> None:
    """Add the weighted neural and n-gram scores of each arc to its forward score."""
    for arc_id in range(len(arcs.records)):
        arc = arcs.records[arc_id]
        arc.forward_score += batch.neural_weights[arc.input_arc] * arc.neural_score
        for column, weight in enumerate(batch.ngram_weights[arc.input_arc]):
            arc.forward_score += weight * arcs.ngram_scores[arc_id, column]
