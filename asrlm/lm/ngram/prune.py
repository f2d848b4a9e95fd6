"""Relative-entropy pruning (Stolcke 1998), followed by re-estimation of the surviving n-grams.

1. Compute the occupancy of each state: its stationary probability when the model generates text.
   The product of a context's own n-gram probabilities is no substitute, because the lower orders of
   a Kneser-Ney model reflect the number of contexts of a word, not its frequency (Chelba et al.
   2010).
2. Rank the n-grams by the relative entropy that removing each one would add, and keep the highest.
3. Re-estimate the surviving n-grams. The lower orders of a smoothed model describe the words that
   the higher orders lack, but after pruning they must replace those orders. Each surviving n-gram
   gets the probability under which the pruned model uses it as often as the original model used it
   and the removed n-grams that back off to it. This minimises the relative entropy between the two.

In a `Store`, every n-gram is an arc that leaves the state of its context (its first n - 1 words).
The successors of state s are the arcs that leave it, `range(first_arc[s], first_arc[s + 1])`, and
`shorter[s]` is its backoff state. ROOT is the state of the empty context. Arcs and states are
numbered from the lowest order up. `get_arc_state` returns ROOT for an n-gram that is not a state.
"""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from asrlm.lm.ngram.levels import (
    MIN_LEFTOVER_MASS,
    NgramLevel,
    build_normalised_store,
    dequantise_and_renormalise,
    find_state_arcs,
)
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.sources import NgramSource, load_native_ngram
from asrlm.lm.ngram.store import (
    CODEBOOK_SIZE,
    MIN_NONZERO_LOG_PROB,
    ROOT,
    ZERO_LOG_PROB,
    Store,
    find_arc,
    get_arc_state,
    get_arc_word,
    get_start_state,
    is_quantised,
)
from asrlm.runtime.jit import inline, kernel, prefetch
from asrlm.text.vocabulary import EOS
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

_POWER_ITERATIONS = 12
_EM_ITERATIONS = 12
_PREFETCH_DISTANCE = 24  # In arcs.
# The weight of the original probabilities in each EM update. It keeps unused n-grams above zero.
_PRIOR_WEIGHT = 1e-3
_PROB_EPSILON = 1e-99  # Keeps logarithms finite.
_COUNT_EPSILON = 1e-300  # Prevents division by zero.

# The sizes in a binary file. Each arc also takes a quarter of a byte in `Store.state_ranks`.
_MAX_HEADER_BYTES = 1024
_ARC_BYTES, _QUANTISED_ARC_BYTES = 8.25, 4.25
_STATE_BYTES, _QUANTISED_STATE_BYTES = 12, 9
_CODEBOOKS_BYTES = 2 * 4 * CODEBOOK_SIZE  # Two float32 codebooks.
_BYTES_PER_MEGABYTE = 1e6


def prune_ngram(
    source: NgramSource,
    *,
    ngrams: int | None = None,
    megabytes: float | None = None,
    threshold: float | None = None,
    quantise: bool = False,
) -> NgramLM:
    """Return a smaller model, without the n-grams whose removal adds the least relative entropy.

    Pass at most one target: `ngrams`, `megabytes` or `threshold`. By default half of the n-grams
    above order 1 are kept. Unigrams are never pruned.

    Args:
        source: A model, the path of an ARPA or binary file, or "default" for the bundled model.
        ngrams: The number of n-grams to keep, including the unigrams.
        megabytes: The maximum size of the binary file, in units of 10**6 bytes.
        threshold: Remove each n-gram whose removal alone raises perplexity by less than this
            fraction, as SRILM's -prune does.
        quantise: Whether to quantise the result. A quantised model stays quantised in any case.
    """
    _validate_targets({"ngrams": ngrams, "megabytes": megabytes, "threshold": threshold})
    lm = load_native_ngram(source)
    word_count = len(lm.vocabulary)
    quantise = quantise or is_quantised(lm.store)
    if ngrams is not None and ngrams < word_count:
        raise InputError(f"`ngrams` must be >= {word_count}, the number of unigrams, got {ngrams}")

    store = dequantise_and_renormalise(lm.store)
    links = _build_arc_links(store)
    state_occupancy, arc_occupancy = _compute_occupancy(store, links)
    costs = _compute_removal_costs(store, links, state_occupancy)
    ranked_arcs = np.argsort(-costs, kind="stable")
    if ngrams is not None:
        kept_count = ngrams
    elif threshold is not None:
        kept_count = int(np.count_nonzero(costs >= math.log1p(threshold)))
    elif megabytes is not None:
        kept_count = _count_ngrams_within_size(lm, ranked_arcs, megabytes, quantise)
    else:
        kept_count = (len(lm) + word_count) // 2

    is_kept = np.zeros(len(lm), bool)
    is_kept[ranked_arcs[:kept_count]] = True
    if not is_kept.all():
        levels = _select_levels(
            lm, is_kept, _refit_log_probs(store, links, state_occupancy, arc_occupancy, is_kept)
        )
        # A backoff weight of zero means that the context reserves no mass for unseen words.
        is_unsmoothed = bool(store.backoffs.min() <= MIN_NONZERO_LOG_PROB)
        pruned_store = build_normalised_store(levels, should_measure_totals=is_unsmoothed)
        lm = NgramLM(lm.vocabulary, pruned_store, len(levels))
    return lm.quantised() if quantise else lm


def _validate_targets(values: dict[str, float | None]) -> None:
    targets = {name: value for name, value in values.items() if value is not None}
    if len(targets) > 1:
        raise InputError("pass at most one of `ngrams`, `megabytes` and `threshold`")
    for name, value in targets.items():
        if not 0 <= value < math.inf:
            raise InputError(f"`{name}` must be finite and >= 0, got {value}")


class _ArcLinks(NamedTuple):
    """Precomputed look-ups for the arcs of an unquantised store. Every field is [arc_count].

    Attributes:
        lower_arc: int32, the arc that would score the word if this arc were removed.
        next_state: int32, the state after the arc. After EOS it is the start state.
        prob: float32, P(word | context).
        lower_prob: float32, the probability of the word in the backoff state of the context.

    For a unigram, `lower_arc` and `lower_prob` are 0.
    """

    lower_arc: Array
    next_state: Array
    prob: Array
    lower_prob: Array


def _build_arc_links(store: Store) -> _ArcLinks:
    arc_count = len(store.arcs)
    links = _ArcLinks(
        lower_arc=np.zeros(arc_count, np.int32),
        next_state=np.zeros(arc_count, np.int32),
        prob=np.exp(np.minimum(store.log_probs, 0)),  # A file can contain positive values.
        lower_prob=np.zeros(arc_count, np.float32),
    )
    _fill_arc_links(store, links)
    return links


@kernel
def _fill_arc_links(store: Store, links: _ArcLinks) -> None:
    """Fill every field but `prob`, lower orders first so that their `next_state` can be reused."""
    for state in range(len(store.shorter)):
        for arc in range(store.first_arc[state], store.first_arc[state + 1]):
            word = get_arc_word(store, arc)
            next_state = get_arc_state(store, arc)
            if state != ROOT:
                lower_arc, lower_prob = _find_scoring_arc(store, store.shorter[state], word)
                links.lower_arc[arc] = lower_arc
                links.lower_prob[arc] = lower_prob
                next_state = next_state if next_state != ROOT else links.next_state[lower_arc]
            links.next_state[arc] = get_start_state(store) if word == EOS else next_state


@inline
def _find_scoring_arc(store: Store, state: int, word: int) -> tuple[int, float]:
    """Return the first arc for `word` on the backoff path from `state`, and P(word | state)."""
    arc = find_arc(store, state, word)
    log_backoff = 0.0
    while arc < 0:
        log_backoff += store.backoffs[state]
        state = store.shorter[state]
        arc = find_arc(store, state, word)
    return arc, math.exp(min(log_backoff + store.log_probs[arc], 0.0))


def _compute_occupancy(store: Store, links: _ArcLinks) -> tuple[Array, Array]:
    """Return the fraction of generated tokens that follow each state, and that each arc scores.

    The stationary distribution is approximated by power iteration from ROOT.
    """
    state_occupancy = np.zeros(len(store.shorter))
    state_occupancy[ROOT] = 1
    arc_occupancy = np.zeros(len(store.arcs))
    backoff_weights = np.exp(store.backoffs.astype(float))
    for _ in range(_POWER_ITERATIONS):
        inflow = state_occupancy
        state_occupancy = np.zeros_like(inflow)
        arc_occupancy[:] = 0
        _propagate_occupancy(store, links, backoff_weights, inflow, arc_occupancy, state_occupancy)
        state_occupancy /= state_occupancy.sum()
    return state_occupancy, np.maximum(arc_occupancy, 0, out=arc_occupancy)


@kernel
def _propagate_occupancy(
    store: Store,
    links: _ArcLinks,
    backoff_weights: Array,
    inflow: Array,
    arc_occupancy: Array,
    next_occupancy: Array,
) -> None:
    """Advance the state distribution `inflow` by one word, into the two zeroed outputs.

    Longer contexts come first, and add their backoff mass to the `inflow` of their backoff state.
    That mass cannot generate a successor of the longer context, so the corresponding amount is
    subtracted from the lower-order arc in advance.
    """
    for state in range(len(inflow) - 1, -1, -1):
        backoff_mass = inflow[state] * backoff_weights[state]
        for arc in range(store.first_arc[state + 1] - 1, store.first_arc[state] - 1, -1):
            upcoming_arc = max(arc - _PREFETCH_DISTANCE, 0)
            prefetch(arc_occupancy, links.lower_arc[upcoming_arc])
            prefetch(next_occupancy, links.next_state[upcoming_arc])
            arc_occupancy[arc] += inflow[state] * links.prob[arc]
            next_occupancy[links.next_state[arc]] += max(arc_occupancy[arc], 0.0)
            arc_occupancy[links.lower_arc[arc]] -= backoff_mass * links.lower_prob[arc]
        inflow[store.shorter[state]] += backoff_mass


def _compute_removal_costs(store: Store, links: _ArcLinks, state_occupancy: Array) -> Array:
    """Return float32 [arc_count]: the relative entropy, in nats, that removing each arc adds.

    An arc costs at least as much as any n-gram of which it is the prefix or the suffix, so no
    n-gram survives without them. The cost of a unigram is infinite.
    """
    costs = np.zeros(len(store.arcs), np.float32)
    _fill_removal_costs(store, links, find_state_arcs(store), state_occupancy.copy(), costs)
    costs[: store.first_arc[ROOT + 1]] = np.inf
    return costs


@kernel
def _fill_removal_costs(
    store: Store, links: _ArcLinks, state_arcs: Array, context_probs: Array, costs: Array
) -> None:
    """Apply Stolcke's formula to each arc above the unigrams, longest contexts first.

    `context_probs` starts as the state occupancy. Each state adds its value to its backoff state,
    so when a state is visited, its value is the probability that the text ends with its context.
    """
    for state in range(len(context_probs) - 1, ROOT, -1):
        successors = range(store.first_arc[state], store.first_arc[state + 1])
        leftover, lower_leftover = 1.0, 1.0  # The backoff weight is their ratio.
        for arc in successors:
            leftover -= links.prob[arc]
            lower_leftover -= links.lower_prob[arc]
        leftover = max(leftover, MIN_LEFTOVER_MASS)
        lower_leftover = max(lower_leftover, MIN_LEFTOVER_MASS)
        for arc in successors:
            prob = links.prob[arc] + _PROB_EPSILON
            lower_prob = links.lower_prob[arc] + _PROB_EPSILON
            new_backoff_weight = (leftover + prob) / (lower_leftover + lower_prob)
            # One term for the arc's word, and one for all the words that already back off.
            divergence = prob * math.log(prob / (new_backoff_weight * lower_prob))
            divergence += leftover * math.log(leftover / lower_leftover / new_backoff_weight)
            cost = context_probs[state] * divergence
            if cost > costs[arc]:
                costs[arc] = cost
            prefix_arc, suffix_arc = state_arcs[state], links.lower_arc[arc]
            costs[prefix_arc] = max(costs[prefix_arc], costs[arc])
            costs[suffix_arc] = max(costs[suffix_arc], costs[arc])
        context_probs[store.shorter[state]] += context_probs[state]


def _count_ngrams_within_size(
    lm: NgramLM, ranked_arcs: Array, megabytes: float, quantise: bool
) -> int:
    """Return the length of the longest prefix of `ranked_arcs` whose file fits in `megabytes`."""
    arc_ranks = np.empty(len(ranked_arcs), np.int32)
    arc_ranks[ranked_arcs] = np.arange(len(ranked_arcs))
    # A state is stored if any successor is kept, so its rank is the lowest of theirs.
    first_arc = lm.store.first_arc
    has_successors = np.diff(first_arc) > 0
    state_min_ranks = np.sort(np.minimum.reduceat(arc_ranks, first_arc[:-1][has_successors]))
    fixed_bytes = _MAX_HEADER_BYTES + len(lm.vocabulary.to_array())
    if quantise:
        fixed_bytes += _CODEBOOKS_BYTES
    arc_bytes = _QUANTISED_ARC_BYTES if quantise else _ARC_BYTES
    state_bytes = _QUANTISED_STATE_BYTES if quantise else _STATE_BYTES

    def compute_file_bytes(arc_count: int) -> float:
        state_count = int(state_min_ranks.searchsorted(np.int32(arc_count)))
        return fixed_bytes + arc_bytes * arc_count + state_bytes * state_count

    min_megabytes = compute_file_bytes(len(lm.vocabulary)) / _BYTES_PER_MEGABYTE
    if min_megabytes > megabytes:
        raise InputError(
            f"`megabytes` must be >= {min_megabytes:.3g}, the size of the unigrams, got {megabytes}"
        )
    max_bytes = megabytes * _BYTES_PER_MEGABYTE
    if lm.size + _MAX_HEADER_BYTES <= max_bytes:
        return len(lm)
    return bisect_right(range(len(lm)), max_bytes, key=compute_file_bytes) - 1


class _KeptArcs(NamedTuple):
    """The surviving arcs, renumbered consecutively, under the states of the original model.

    Attributes:
        first_arc: [state_count + 1], the CSR offsets of each state's surviving arcs.
        backoff_states: [state_count], the original `Store.shorter`.
        lower_arc: [kept_count], as in `_ArcLinks`.
        occupancy: [kept_count], including that of the removed arcs that back off to each arc.
        original_probs: float64 [kept_count], the probabilities before pruning.
    """

    first_arc: Array
    backoff_states: Array
    lower_arc: Array
    occupancy: Array
    original_probs: Array


def _refit_log_probs(
    store: Store, links: _ArcLinks, state_occupancy: Array, arc_occupancy: Array, is_kept: Array
) -> Array:
    """Return float32 [arc_count]: the new log-probability of each kept arc, and 0 for the others.

    `arc_occupancy` is modified.
    """
    _move_occupancy_to_kept_arcs(links.lower_arc, is_kept, arc_occupancy)
    new_indices = np.r_[0, np.cumsum(is_kept, dtype=np.int32)]
    arcs = _KeptArcs(
        first_arc=new_indices[store.first_arc],
        backoff_states=store.shorter,
        lower_arc=new_indices[links.lower_arc[is_kept]],
        occupancy=arc_occupancy[is_kept],
        original_probs=links.prob[is_kept].astype(float),
    )
    probs = arcs.original_probs.copy()
    for _ in range(_EM_ITERATIONS):
        _run_em_iteration(arcs, probs, state_occupancy.copy(), np.zeros_like(probs))
    log_probs = np.zeros(len(is_kept), np.float32)
    log_probs[is_kept] = np.log(np.maximum(probs, np.exp(ZERO_LOG_PROB)))
    return log_probs


@kernel
def _move_occupancy_to_kept_arcs(lower_arc: Array, is_kept: Array, arc_occupancy: Array) -> None:
    """Add the occupancy of each removed arc to its lower-order arc, highest order first."""
    for arc in range(len(is_kept) - 1, -1, -1):
        if not is_kept[arc]:
            arc_occupancy[lower_arc[arc]] += arc_occupancy[arc]


@kernel
def _run_em_iteration(arcs: _KeptArcs, probs: Array, draws: Array, rejections: Array) -> None:
    """Update `probs` by one iteration of expectation maximisation, longest contexts first.

    Backing off is rejection sampling: words are drawn from the backoff state until one is not a
    successor of the longer context. `draws`, which starts as the state occupancy, accumulates the
    expected draws from each state. `rejections`, which starts at zero, accumulates the expected
    rejected draws of each arc.
    """
    for state in range(len(draws) - 1, -1, -1):
        successors = range(arcs.first_arc[state], arcs.first_arc[state + 1])
        successor_draws = 0.0
        acceptance_prob = 1.0
        for arc in successors:
            successor_draws += arcs.occupancy[arc] + rejections[arc]
            acceptance_prob -= probs[arcs.lower_arc[arc]]
        if state == ROOT:
            total_draws = successor_draws
            backoff_draws = 0.0
        else:
            total_draws = max(draws[state], successor_draws) + _COUNT_EPSILON
            acceptance_prob = max(acceptance_prob, MIN_LEFTOVER_MASS)
            backoff_draws = (total_draws - successor_draws) / acceptance_prob
        for arc in successors:
            rejections[arcs.lower_arc[arc]] += backoff_draws * probs[arcs.lower_arc[arc]]
        for arc in successors:
            estimate = (arcs.occupancy[arc] + rejections[arc]) / total_draws
            probs[arc] = (1 - _PRIOR_WEIGHT) * estimate + _PRIOR_WEIGHT * arcs.original_probs[arc]
        draws[arcs.backoff_states[state]] += backoff_draws


def _select_levels(lm: NgramLM, is_kept: Array, log_probs: Array) -> list[NgramLevel]:
    """Return the non-empty levels of the kept arcs, with `log_probs`, which is indexed by arc."""
    levels = []
    new_context_rows = np.zeros(1, np.int32)  # The new index of each row of the level below.
    start = 0
    for level in lm.unpack_levels():
        end = start + len(level.word)
        rows = np.flatnonzero(is_kept[start:end])
        if not len(rows):
            break
        kept_level = NgramLevel(
            context=new_context_rows[level.context[rows]],
            word=level.word[rows],
            log_prob=log_probs[start:end][rows],
            backoff=level.backoff[rows],
        )
        levels.append(kept_level)
        new_context_rows = np.cumsum(is_kept[start:end], dtype=np.int32) - 1
        start = end
    return levels
