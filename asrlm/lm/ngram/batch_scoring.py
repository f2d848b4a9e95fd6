"""Scoring a token sequence that is known in advance, with overlapping memory accesses.

`advance_state` needs the result for one word before it can look up the next, so it stalls on every
cache miss. Here each order is looked up for a whole block of tokens before the next order is. The
binary searches within one order are independent, so they are interleaved and their misses overlap.

A token's score starts as its unigram log-probability. For each longer context that is a state, the
score is replaced by the n-gram's log-probability if the n-gram exists, and otherwise the context's
backoff weight is added.

In a `Store`, every n-gram is an arc, and arc w is the unigram of word w. The successors of state s
are the n-grams with that context, `range(first_arc[s], first_arc[s + 1])`, sorted by word id.
`get_arc_state` returns the state whose context is the arc's n-gram, or ROOT if there is none.
"""

import numpy as np

from asrlm.lm.ngram.store import (
    RANK_BLOCK_SHIFT,
    ROOT,
    Store,
    get_arc_log_prob,
    get_arc_state,
    get_arc_word,
    get_backoff_weight,
    get_start_state,
)
from asrlm.runtime.jit import cache_signature, inline, kernel, prefetch
from asrlm.text.vocabulary import EOS
from asrlm.utils.arrays import Array, make_record_dtype

_BLOCK_TOKENS = 512

# A binary search in progress.
_SEARCH_DTYPE = make_record_dtype(
    position=np.int32,  # The index of the token in its block.
    word=np.int32,  # The word id to find.
    arc=np.int32,  # The start of the range of arcs that remains.
    size=np.int32,  # The length of that range.
)


def score_sentences(store: Store, order: int, tokens: Array) -> tuple[Array, Array]:
    """Return the float64 log-probability of each token, and the int32 state before it.

    `tokens` holds the word ids of any number of sentences, each terminated by EOS.
    """
    tokens = np.require(tokens, np.int32, ["C", "W"])  # The kernel has one cached signature.
    scores = np.empty(len(tokens))
    token_states = np.zeros(len(tokens), np.int32)
    carried_states = np.zeros(order, np.int32)
    scratch = np.empty((3, _BLOCK_TOKENS + 1), np.int32)
    searches = np.empty(_BLOCK_TOKENS + 1, _SEARCH_DTYPE)
    _score_blocks(store, tokens, carried_states, scratch, searches, scores, token_states)
    return scores, token_states


@cache_signature
@kernel
def _score_blocks(
    store: Store,
    tokens: Array,
    carried_states: Array,
    scratch: Array,
    searches: Array,
    scores: Array,
    token_states: Array,
) -> None:
    """Fill `scores` and `token_states`, one block of tokens and one context length at a time.

    In the pass for contexts of k + 1 words, `states[i]` is the state of the k + 1 words before
    token i of the block, or ROOT if they are not a state. `carried_states[k]` is that state for the
    first token of the next block.
    """
    states = scratch[0]
    arcs = scratch[1]
    positions = scratch[2]
    carried_states[0] = get_start_state(store)
    for start in range(0, len(tokens), _BLOCK_TOKENS):
        words = tokens[start : start + _BLOCK_TOKENS]
        block_scores = scores[start : start + _BLOCK_TOKENS]
        for i, word in enumerate(words):
            block_scores[i] = get_arc_log_prob(store, word)
            states[i + 1] = get_start_state(store) if word == EOS else get_arc_state(store, word)
        for k in range(len(carried_states) - 1):
            states[0] = carried_states[k]
            carried_states[k] = states[len(words)]
            active_count = _list_active_positions(store, states[: len(words)], positions)
            active_positions = positions[:active_count]
            _find_arcs(store, states, words, active_positions, searches, arcs)
            for i in active_positions:
                token_states[start + i] = states[i]
                is_match = get_arc_word(store, arcs[i]) == words[i] and _has_successors(
                    store, states[i]
                )
                log_prob = get_arc_log_prob(store, arcs[i])
                block_scores[i] = (
                    log_prob if is_match else block_scores[i] + get_backoff_weight(store, states[i])
                )
                # From here on, `arcs[i]` holds the next token's state for the next pass.
                arcs[i] = get_arc_state(store, arcs[i]) if is_match and words[i] != EOS else ROOT
            states[:] = ROOT
            for i in active_positions:
                states[i + 1] = arcs[i]


@inline
def _has_successors(store: Store, state: int) -> bool:
    return store.first_arc[state + 1] > store.first_arc[state]


@inline
def _list_active_positions(store: Store, states: Array, positions: Array) -> int:
    """Write the indices of the states other than ROOT to `positions`, and return their number."""
    active_count = 0
    for i, state in enumerate(states):
        prefetch(store.first_arc, state)
        prefetch(store.backoff_codes, state)
        prefetch(store.backoffs, state)
        positions[active_count] = i
        active_count += state != ROOT  # Branchless.
    return active_count


@inline
def _find_arcs(
    store: Store, states: Array, words: Array, positions: Array, searches: Array, arcs: Array
) -> None:
    """For each i in `positions`, set `arcs[i]` to the successor of `states[i]` for `words[i]`.

    If there is no such successor, `arcs[i]` is some other valid arc, so the caller must check it.
    Each round takes one branchless step of every unfinished binary search. Indices are cast to
    uint32 so that Numba omits the wrap-around of negative indices.
    """
    search_count = len(positions)
    for index, position in enumerate(positions):
        search = searches[index]
        state = states[position]
        first_arc, end_arc = store.first_arc[state], store.first_arc[state + 1]
        search.position = position
        search.word = words[position]
        search.arc = min(first_arc, len(store.arcs) - 1)
        # Successors have distinct, ascending word ids, so word w is among the first w + 1.
        search.size = min(end_arc - first_arc, words[position] + 1)
        prefetch(store.arcs, search.arc + (search.size >> 1))
    while search_count:
        unfinished_count = 0
        for index in range(search_count):
            search = searches[np.uint32(index)]
            position, word = search.position, search.word
            half = search.size >> 1
            middle = np.uint32(search.arc + half)
            is_in_upper_half = get_arc_word(store, middle) <= word
            arc = search.arc + (half & -np.int64(is_in_upper_half))
            size = search.size - half
            prefetch(store.arcs, arc + (size >> 1))
            arcs[np.uint32(position)] = arc
            # Compact the unfinished searches at the front. A finished one is overwritten.
            search = searches[np.uint32(unfinished_count)]
            search.position, search.word = position, word
            search.arc, search.size = arc, size
            unfinished_count += size > 1
        search_count = unfinished_count
    for position in positions:
        prefetch(store.log_probs, arcs[position])
        prefetch(store.state_ranks, (arcs[position] >> RANK_BLOCK_SHIFT) << 1)  # Two columns a row.
