"""Conversion between a `Store` and per-order tables of n-grams, and normalisation of a store.

A list of `NgramLevel`, one for each order, is the editable form of a model: the ARPA reader, mixing
and pruning produce it, and `build_store` packs it.

In a `Store`, every n-gram is an arc that leaves the state of its context (its first n - 1 words).
The successors of state s are the arcs that leave it, `range(first_arc[s], first_arc[s + 1])`, and
`shorter[s]` is its backoff state. ROOT is the state of the empty context. Arcs and states are
numbered from the lowest order up. `get_arc_state` returns ROOT for an n-gram that is not a state.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrlm.lm.ngram.store import (
    CODE_BITS,
    LN10,
    MAX_NGRAMS,
    MAX_WORDS,
    ROOT,
    ZERO_LOG_PROB,
    Store,
    advance_state,
    compute_order_bounds,
    decode_backoff_weights,
    decode_log_probs,
    get_arc_state,
    get_arc_word,
    get_backoff_weight,
    is_quantised,
)
from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array, as_read_only
from asrlm.utils.errors import InputError

ARPA_DECIMALS = 6  # The precision of the base-10 logarithms in the ARPA files that asrlm writes.

# The floor for 1 - sum(probabilities), which rounding can make zero or negative.
MIN_LEFTOVER_MASS = 1e-9

# A context with a larger |log(total probability)| is unnormalised by design, not by rounding.
_MAX_ROUNDING_ERROR = 0.2


class NgramLevel(NamedTuple):
    """The n-grams of one order, sorted by (context, word). Every field has shape [ngram_count].

    Attributes:
        context: The row of the first n - 1 words in the level below; 0 for unigrams.
        word: The id of the last word.
        log_prob: log P(word | context). NaN if the n-gram exists only as a longer one's context.
        backoff: The log backoff weight of the n-gram as a context; 0 if it has none.
    """

    context: Array
    word: Array
    log_prob: Array
    backoff: Array


def check_model_size(word_count: int, ngram_count: int = 0) -> None:
    """Raise InputError if a store cannot index this many words or n-grams."""
    if word_count > MAX_WORDS:
        raise InputError(f"{word_count:,} distinct words; the limit is {MAX_WORDS:,}")
    if ngram_count > MAX_NGRAMS:
        raise InputError(f"{ngram_count:,} distinct n-grams; the limit is {MAX_NGRAMS:,}")


def build_unlinked_store(
    words: Array, log_probs: Array, is_state: Array, successor_counts: Array, backoffs: Array
) -> Store:
    """Return an unquantised store whose backoff states are all ROOT; see `link_backoff_state`.

    The store takes ownership of `words`, which is modified, `log_probs` and `backoffs`.

    Args:
        words: int32 [arc_count], the last word of each arc.
        log_probs: float32 [arc_count].
        is_state: bool [arc_count], whether each arc's n-gram is a state.
        successor_counts: int32 [state_count], starting with that of ROOT: the vocabulary size.
        backoffs: float32 [state_count].
    """
    check_model_size(int(successor_counts[ROOT]), len(words))
    state_bytes = np.packbits(is_state, bitorder="little")
    state_bits = np.pad(state_bytes, (0, -len(state_bytes) % 4)).view("<i4")
    states_in_block = np.bitwise_count(state_bits.view(np.uint32)).astype(np.int32)
    states_before_block = 1 + np.cumsum(states_in_block, dtype=np.int32) - states_in_block
    first_arc = np.zeros(len(successor_counts) + 1, np.int32)
    np.cumsum(successor_counts, out=first_arc[1:])
    words <<= CODE_BITS
    return Store(
        arcs=words,
        log_probs=log_probs,
        state_ranks=np.c_[state_bits, states_before_block],
        first_arc=first_arc,
        shorter=np.zeros(len(successor_counts), np.int32),
        backoff_codes=np.zeros(0, np.uint8),
        backoffs=backoffs,
    )


def build_store(levels: Sequence[NgramLevel]) -> Store:
    """Return the unquantised store of `levels`, which start with one unigram for every word.

    An n-gram whose log-probability is NaN gets the value that backing off would give.
    """
    successor_counts = [np.array([len(levels[0].word)])]
    backoffs = [np.zeros(1, np.float32)]
    state_masks = []
    for level, next_level in pairwise(levels):
        counts = np.bincount(next_level.context, minlength=len(level.word))
        is_state = (counts > 0) | (level.backoff != 0)
        state_rows = np.flatnonzero(is_state)
        state_masks.append(is_state)
        successor_counts.append(counts[state_rows])
        backoffs.append(level.backoff[state_rows])
    state_masks.append(np.zeros(len(levels[-1].word), bool))  # The highest order has no states.
    store = build_unlinked_store(
        words=np.concatenate([level.word for level in levels], dtype=np.int32),
        log_probs=np.concatenate([level.log_prob for level in levels], dtype=np.float32),
        is_state=np.concatenate(state_masks),
        successor_counts=np.concatenate(successor_counts, dtype=np.int32),
        backoffs=np.concatenate(backoffs, dtype=np.float32),
    )
    _link_backoff_states(store)
    return store


@kernel
def _link_backoff_states(store: Store) -> None:
    """Fill `store.shorter`, and replace each NaN log-probability by its backed-off value.

    States are visited in increasing order, so `advance_state` reads only finished lower orders.
    """
    for state in range(ROOT + 1, len(store.shorter)):
        for arc in range(store.first_arc[state], store.first_arc[state + 1]):
            is_unscored = math.isnan(store.log_probs[arc])
            if is_unscored or get_arc_state(store, arc) != ROOT:
                lower_log_prob = link_backoff_state(store, state, arc)
                if is_unscored:
                    store.log_probs[arc] = get_backoff_weight(store, state) + lower_log_prob


@inline
def link_backoff_state(store: Store, state: int, arc: int) -> float:
    """Set the backoff state of the n-gram `arc`, a successor of `state`, if it is a state itself.

    Return the lower-order log-probability of its word: that in the backoff state of `state`.
    """
    word = get_arc_word(store, arc)
    lower_log_prob, suffix_state = advance_state(store, store.shorter[state], word)
    arc_state = get_arc_state(store, arc)
    store.shorter[arc_state] = suffix_state if arc_state != ROOT else ROOT
    return lower_log_prob


def find_state_arcs(store: Store) -> Array:
    """Return int32 [state_count]: the arc of each state's n-gram, and 0 for ROOT."""
    state_arcs = np.zeros(len(store.shorter), np.int32)
    _fill_state_arcs(store, state_arcs)
    return state_arcs


@kernel
def _fill_state_arcs(store: Store, state_arcs: Array) -> None:
    """Invert `get_arc_state`. Arcs that are not states write to ROOT's entry, which is reset."""
    for arc in range(len(store.arcs)):
        state_arcs[get_arc_state(store, arc)] = arc
    state_arcs[ROOT] = 0


def unpack_levels(store: Store, order: int) -> list[NgramLevel]:
    """Return the n-grams of each order. This is the inverse of `build_store`."""
    log_probs = decode_log_probs(store)
    state_arcs = find_state_arcs(store)
    arc_backoffs = np.zeros(len(store.arcs), np.float32)
    arc_backoffs[state_arcs[1:]] = decode_backoff_weights(store)[1:]
    context_arcs = np.repeat(state_arcs, np.diff(store.first_arc))
    levels = []
    previous_start = 0
    for start, end in pairwise(compute_order_bounds(store, order)):
        level = NgramLevel(
            context=context_arcs[start:end] - previous_start,
            word=store.arcs[start:end] >> CODE_BITS,
            log_prob=log_probs[start:end],
            backoff=arc_backoffs[start:end],
        )
        levels.append(level)
        previous_start = start
    return levels


@inline
def round_log_prob(log_prob: float) -> float:
    """Round a natural logarithm as an ARPA file does, so that both formats hold the same model."""
    fixed_point = np.rint(log_prob * (10**ARPA_DECIMALS / LN10))
    rounded = max(fixed_point / 10**ARPA_DECIMALS * LN10, ZERO_LOG_PROB)
    return rounded + 0.0  # Turns -0.0 into 0.0.


@inline
def _sum_successor_probs(store: Store, state: int) -> tuple[float, float]:
    """Return the total probability of a state's successor words, there and in its backoff state.

    The store must be unquantised. For ROOT, which cannot back off, the second value is 1.
    """
    explicit_mass = 0.0
    lower_mass = 1.0 if state == ROOT else 0.0
    for arc in range(store.first_arc[state], store.first_arc[state + 1]):
        explicit_mass += math.exp(np.float64(store.log_probs[arc]))
        if state != ROOT:
            lower_log_prob, _ = advance_state(store, store.shorter[state], get_arc_word(store, arc))
            lower_mass += math.exp(lower_log_prob)
    return explicit_mass, lower_mass


def build_normalised_store(
    levels: Sequence[NgramLevel], *, should_measure_totals: bool = False
) -> Store:
    """Return the store of `levels`, with new backoff weights that make each context sum to one.

    By default each backoff state is assumed to sum to exactly one. Its rounding error, about 1e-6,
    is then multiplied by the backoff weight, which can exceed 1e4 if the model is unsmoothed.
    `should_measure_totals` uses the actual sums instead, which also changes other weights
    in their last digit.
    """
    store = build_store([level._replace(backoff=np.zeros_like(level.backoff)) for level in levels])
    totals = np.zeros(len(store.shorter) if should_measure_totals else 0)
    _recompute_backoff_weights(store, totals)
    return store


@kernel
def _recompute_backoff_weights(store: Store, totals: Array) -> None:
    """Round the log-probabilities, and set backoff = (1 - explicit mass) / lower-order leftover.

    The leftover is the total probability of the backoff state, minus that of the successor words
    in it. `totals` receives the total of each state or, if it is empty, every total counts as 1.
    States are visited in increasing order, so the weights of the lower orders are already final.
    """
    for arc, log_prob in enumerate(store.log_probs):
        store.log_probs[arc] = round_log_prob(log_prob)
    has_totals = len(totals) > 0
    if has_totals:
        totals[ROOT], _ = _sum_successor_probs(store, ROOT)
    for state in range(ROOT + 1, len(store.shorter)):
        explicit_mass, lower_mass = _sum_successor_probs(store, state)
        lower_total = totals[store.shorter[state]] if has_totals else 1.0
        lower_leftover = lower_total - lower_mass
        weight = max(1 - explicit_mass, MIN_LEFTOVER_MASS) / max(lower_leftover, MIN_LEFTOVER_MASS)
        store.backoffs[state] = round_log_prob(math.log(weight))
        if has_totals:
            rounded_weight = math.exp(np.float64(store.backoffs[state]))
            totals[state] = explicit_mass + rounded_weight * max(lower_leftover, 0.0)


def dequantise_and_renormalise(store: Store) -> Store:
    """Return a read-only, unquantised copy of `store` with rounding errors normalised away.

    Mixing and pruning derive each backoff weight from the mass that the context's successors leave
    over. The errors of 8-bit codes, or of an ARPA file with few digits, can consume that mass,
    which would give every other word zero probability. If `store` is not quantised, a context is
    rescaled only where the errors consume more than half of it.
    """
    copy = store._replace(
        log_probs=decode_log_probs(store).copy(),
        backoff_codes=store.backoff_codes[:0],
        backoffs=decode_backoff_weights(store).copy(),
    )
    _rescale_contexts(copy, is_quantised(store))
    return Store(*map(as_read_only, copy))


@kernel
def _rescale_contexts(store: Store, was_quantised: bool) -> None:
    """Divide the distribution of each affected context by its total, lower orders first."""
    for state in range(len(store.shorter)):
        explicit_mass, lower_mass = _sum_successor_probs(store, state)
        backoff_mass = math.exp(np.float64(store.backoffs[state])) * max(1 - lower_mass, 0.0)
        log_total = math.log(explicit_mass + backoff_mass)
        is_affected = was_quantised or 1 - explicit_mass < backoff_mass / 2
        if is_affected and abs(log_total) < _MAX_ROUNDING_ERROR:
            store.backoffs[state] -= log_total
            for arc in range(store.first_arc[state], store.first_arc[state + 1]):
                store.log_probs[arc] -= log_total
