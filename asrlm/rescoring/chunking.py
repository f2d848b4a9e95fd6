"""Rescoring a long lattice as a batch of chunks.

Expansion takes one LM step per node depth, so a long lattice alone makes many steps with small
batches. It is therefore split after bridge arcs, where all of its paths meet. Each chunk is
prefixed with a linear chain of the best path's preceding words, which gives the LMs their left
context and is removed when the chunks are joined.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrlm.lattice.arcs import Arcs
from asrlm.lattice.paths import EPSILON, find_bridge_arcs
from asrlm.rescoring.scorer import ScoringRequest
from asrlm.rescoring.tokenisation import EMPTY_TOKEN, END_TOKEN, TokenisedLattice
from asrlm.utils.arrays import Array

# These lengths are numbers of arcs on the best path.
_MAX_UNSPLIT_LENGTH = 150
_MIN_CHUNK_LENGTH = 60
_CONTEXT_LENGTH = 30


class _LatticeChunk(NamedTuple):
    """A section of a lattice, as a lattice of its own."""

    tokenised: TokenisedLattice
    context_length: int  # The number of leading arcs that form the left-context chain.


def rescore_in_chunks(
    score_lattices: Callable[[Sequence[ScoringRequest]], list[TokenisedLattice]],
    requests: Sequence[ScoringRequest],
) -> list[TokenisedLattice]:
    """Approximate `score_lattices(requests)` by one call on the chunks of all the lattices."""
    chunks_by_request = [_split_lattice(request.tokenised) for request in requests]
    chunk_requests = [
        request._replace(tokenised=chunk.tokenised)
        for request, chunks in zip(requests, chunks_by_request, strict=True)
        for chunk in chunks
    ]
    scored_lattices = iter(score_lattices(chunk_requests))
    joined_lattices = []
    for request, chunks in zip(requests, chunks_by_request, strict=True):
        scored_chunks = [chunk._replace(tokenised=next(scored_lattices)) for chunk in chunks]
        joined_lattices.append(_join_chunks(scored_chunks, request.tokenised))
    return joined_lattices


def _split_lattice(tokenised: TokenisedLattice) -> list[_LatticeChunk]:
    """Return the lattice's chunks. A short lattice or an N-best list is a single chunk."""
    lattice = tokenised.lattice
    if len(lattice) <= _MAX_UNSPLIT_LENGTH or lattice.is_nbest_list:
        return [_LatticeChunk(tokenised, 0)]
    best_path = lattice.find_best_arcs()
    if len(best_path) <= _MAX_UNSPLIT_LENGTH:
        return [_LatticeChunk(tokenised, 0)]

    arcs = lattice.arcs
    pauses = arcs.times[best_path[1:], 0] - arcs.times[best_path[:-1], 1]
    is_bridge = find_bridge_arcs(arcs.source, arcs.target)[best_path[:-1]]
    chunk_starts = _select_chunk_starts(is_bridge, pauses)
    first_arcs = np.searchsorted(arcs.source, arcs.source[best_path[chunk_starts]])
    arc_ranges = pairwise(np.r_[first_arcs, len(lattice)])
    chunks = []
    for start, (first_arc, end_arc) in zip(chunk_starts, arc_ranges, strict=True):
        context_arcs = best_path[max(start - _CONTEXT_LENGTH, 0) : start]
        chunks.append(_extract_chunk(tokenised, context_arcs, np.arange(first_arc, end_arc)))
    return chunks


def _select_chunk_starts(is_bridge: Array, pauses: Array) -> list[int]:
    """Return the indices on the best path at which chunks start.

    `pauses[i]` is the gap in seconds after the best path's arc i. A chunk starts after a bridge
    arc: the one with the longest pause, in a window that opens at the first that is far enough
    from the previous start.
    """
    candidates = np.flatnonzero(is_bridge[:-_MIN_CHUNK_LENGTH]) + 1
    starts = [0]
    while True:
        window_start = np.searchsorted(candidates, starts[-1] + _MIN_CHUNK_LENGTH)
        if window_start == len(candidates):
            return starts
        window_end = np.searchsorted(candidates, candidates[window_start] + _MIN_CHUNK_LENGTH)
        window = candidates[window_start:window_end]
        starts.append(int(window[pauses[window - 1].argmax()]))


def _extract_chunk(
    tokenised: TokenisedLattice, context_arcs: Array, body_arcs: Array
) -> _LatticeChunk:
    """Return a chunk of the context chain, the body and, if the body has none, an END_TOKEN arc."""
    arcs = tokenised.lattice.arcs
    context_length = len(context_arcs)
    context_nodes = np.arange(context_length)
    first_body_node = arcs.source[body_arcs[0]]
    source = np.r_[context_nodes, arcs.source[body_arcs] - first_body_node + context_length]
    target = np.r_[context_nodes + 1, arcs.target[body_arcs] - first_body_node + context_length]
    arc_map = np.r_[context_arcs, body_arcs]

    final_arc = len(tokenised.lattice) - 1  # It enters the end node, so it carries END_TOKEN.
    if body_arcs[-1] != final_arc:
        last_node = target.max()
        source = np.r_[source, last_node]
        target = np.r_[target, last_node + 1]
        arc_map = np.r_[arc_map, final_arc]

    chunk = tokenised.with_topology(source.astype(np.int32), target.astype(np.int32), arc_map)
    used_token_ids, token_ids = np.unique(chunk.token_ids, return_inverse=True)
    tokens = [tokenised.tokens[token_id] for token_id in used_token_ids]
    return _LatticeChunk(TokenisedLattice(chunk.lattice, tokens, token_ids), context_length)


def _join_chunks(chunks: Sequence[_LatticeChunk], original: TokenisedLattice) -> TokenisedLattice:
    """Concatenate the scored chunks of `original`, without their context chains.

    The END_TOKEN arcs of all but the last chunk become epsilon arcs with no scores, which bring
    the chunk's histories together in the next chunk's first node.
    """
    if len(chunks) == 1:
        return chunks[0].tokenised
    tokens = list(dict.fromkeys([EMPTY_TOKEN, END_TOKEN, *original.tokens]))
    joined_token_ids = {token: token_id for token_id, token in enumerate(tokens)}
    arcs_by_chunk = []
    token_ids_by_chunk = []
    alignment_rows_by_chunk = []
    first_node = 0
    for chunk_index, (tokenised, context_length) in enumerate(chunks):
        lattice = tokenised.lattice
        end_node = lattice.node_count - 1
        arcs = lattice.arcs.take(np.arange(context_length, len(lattice)))
        id_map = np.array([joined_token_ids[token] for token in tokenised.tokens])
        token_ids = id_map[tokenised.token_ids[context_length:]]

        has_next_chunk = chunk_index < len(chunks) - 1
        is_connector = (arcs.target == end_node) & has_next_chunk
        arcs.word[is_connector] = EPSILON
        arcs.scores[is_connector] = 0
        arcs.times[is_connector] = arcs.times[~is_connector].max()
        token_ids[is_connector] = joined_token_ids[EMPTY_TOKEN]

        shift = first_node - context_length
        arcs_by_chunk.append(arcs._replace(source=arcs.source + shift, target=arcs.target + shift))
        token_ids_by_chunk.append(token_ids)
        if lattice.alignments:
            alignment_rows = lattice.alignments.rows[context_length:].copy()
            alignment_rows[is_connector] = 0  # An empty range of Kaldi transition ids.
            alignment_rows_by_chunk.append(alignment_rows)
        first_node = end_node + shift

    template = chunks[-1].tokenised.lattice  # For the score names and the other metadata.
    alignments = template.alignments
    if alignments:
        alignments = alignments._replace(rows=np.concatenate(alignment_rows_by_chunk))
    joined_arcs = Arcs(*map(np.concatenate, zip(*arcs_by_chunk, strict=True)))
    joined = replace(template, arcs=joined_arcs, alignments=alignments)
    return TokenisedLattice(joined, tokens, np.concatenate(token_ids_by_chunk))
