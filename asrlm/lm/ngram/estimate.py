"""Interpolated modified Kneser-Ney estimation (Chen and Goodman 1998), with count pruning.

For a context h with the lower-order context h', adjusted counts c and discounts D,

    P(w | h) = (c(h w) - D(c(h w))) / sum_v c(h v) + backoff(h) * P(w | h'),

where backoff(h) is the mass that discounting and pruning remove from h. Unigrams are interpolated
with the uniform distribution. Maximum likelihood is the same formula with raw counts and D = 0.

An adjusted count is the number of distinct words that precede the n-gram. The highest order, and
n-grams that start with <s>, keep their raw counts. In the `Store` that is built, an arc is an
n-gram, a state is a context, and a state's successors are the n-grams with that context.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Literal

import numpy as np

from asrlm.lm.base import check_corpora
from asrlm.lm.ngram.counting import COUNT_OF_COUNTS_CAP, NgramCounts, count_ngrams
from asrlm.lm.ngram.levels import (
    build_unlinked_store,
    check_model_size,
    link_backoff_state,
    round_log_prob,
)
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.store import MAX_ORDER, ROOT, ZERO_LOG_PROB, Store, compute_order_bounds
from asrlm.runtime.jit import kernel
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import BOS, EOS, SPECIAL_TOKENS, Vocabulary
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.type_checks import to_list

log = logging.getLogger(__name__)

_MAX_DISCOUNT_INDEX = 3  # Each order has discounts for the counts 0, 1, 2, and 3 or more.
_FALLBACK_DISCOUNTS = (0, 0.5, 1, 1.5)
_MAX_THRESHOLD = 2**31 - 1


def train_ngram(
    corpus: Corpus,
    order: int = 4,
    prune: Sequence[int] = (),
    *,
    smoothing: Literal["kn", "ml"] = "kn",
    quiet: bool = False,
) -> NgramLM:
    """Return an n-gram model that is estimated from `corpus`.

    Args:
        corpus: The training text. If its vocabulary is fixed, no unigram is pruned.
        order: The length of the longest n-gram.
        prune: Non-decreasing count thresholds, as in KenLM's lmplz. An n-gram that occurs at most
            `prune[n - 1]` times is dropped. The last threshold also applies to higher orders.
        smoothing: "kn" for interpolated modified Kneser-Ney, or "ml" for maximum likelihood.
        quiet: Whether to suppress the warning that the corpus is too small to estimate discounts.
    """
    check_corpora(corpus=corpus)
    thresholds = resolve_prune_thresholds(order, prune)
    if smoothing not in ("kn", "ml"):
        raise InputError(f"`smoothing` must be 'kn' or 'ml', got {smoothing!r}")
    if not len(corpus.tokens):
        raise InputError("the training corpus has no words")
    is_kneser_ney = smoothing == "kn"

    word_counts = corpus.count_words()
    word_counts[BOS] = word_counts[EOS]
    if corpus.has_fixed_vocabulary:
        thresholds[0] = 0
    is_word_kept = (word_counts > thresholds[0]) | corpus.has_fixed_vocabulary
    is_word_kept[: len(SPECIAL_TOKENS)] = True
    check_model_size(int(is_word_kept.sum()))

    batches = count_ngrams(corpus.tokens, word_counts, thresholds, should_adjust=is_kneser_ney)
    store, context_totals, count_of_counts = _build_count_store(batches, is_word_kept, order)
    if is_kneser_ney:
        discounts = _estimate_discounts(count_of_counts, quiet)
    else:
        discounts = np.zeros((order, _MAX_DISCOUNT_INDEX + 1))
    counts = store.log_probs.view(np.int32)
    order_bounds = np.array(compute_order_bounds(store, order))
    _interpolate_orders(store, counts, context_totals, discounts, order_bounds)
    store.log_probs[BOS] = ZERO_LOG_PROB
    words = [corpus.vocabulary.words[i] for i in np.flatnonzero(is_word_kept).tolist()]
    return NgramLM(Vocabulary(words), store, order)


def resolve_prune_thresholds(order: int = 4, prune: Sequence[int] = ()) -> list[int]:
    """Validate `order` and `prune`, and return one count threshold for each order."""
    if not 1 <= order <= MAX_ORDER:
        raise InputError(f"`order` must be between 1 and {MAX_ORDER}, got {order}")
    thresholds = to_list(prune, Integral, "prune") or [0]
    if (
        len(thresholds) > order
        or thresholds != sorted(thresholds)
        or thresholds[0] < 0
        or thresholds[-1] > _MAX_THRESHOLD
    ):
        raise InputError(
            f"`prune` must be at most {order} non-decreasing counts between 0 and "
            f"{_MAX_THRESHOLD}, got {','.join(map(str, thresholds))}"
        )
    return thresholds + [thresholds[-1]] * (order - len(thresholds))


class _ArrayBuilder:
    """Builds an array that is sorted by n-gram order from batches that contain every order.

    Each order grows in its own buffer, which is freed as soon as it is copied to the result. Unlike
    `np.concatenate` on a list of parts, this never holds the whole array twice.
    """

    def __init__(self, order: int) -> None:
        self._buffers = [bytearray() for _ in range(order)]

    def append_values(self, level: int, values: Array) -> None:
        """Append `values` to the buffer of the n-grams of order level + 1."""
        self._buffers[level] += values.data

    def build_array(self, prefix: Array) -> Array:
        """Return `prefix` followed by all buffers, which must have its dtype, and free them."""
        result = bytearray(prefix.data)
        while self._buffers:
            result += self._buffers.pop(0)
        return np.frombuffer(result, prefix.dtype)


def _build_count_store(
    batches: Iterable[list[NgramCounts]], is_word_kept: Array, order: int
) -> tuple[Store, Array, Array]:
    """Merge the batches, and renumber the words without those that are not kept.

    Returns:
        A store whose backoff states are not yet set and whose `log_probs` holds the bits of the
        int32 counts; the int32 total count of each state; and the count-of-counts, as
        [order, COUNT_OF_COUNTS_CAP + 1].
    """
    new_ids = np.cumsum(is_word_kept, dtype=np.int32) - 1
    vocabulary_size = int(is_word_kept.sum())
    # Unigrams are indexed by word id, since a word that is kept need not occur.
    unigram_counts = np.zeros(vocabulary_size, np.int32)
    is_unigram_state = np.zeros(vocabulary_size, bool)
    unigram_total = 0
    arc_words = _ArrayBuilder(order)
    arc_counts = _ArrayBuilder(order)
    arc_is_state = _ArrayBuilder(order)
    successor_counts = _ArrayBuilder(order)
    context_totals = _ArrayBuilder(order)
    count_of_counts = np.zeros((order, COUNT_OF_COUNTS_CAP + 1), np.int64)

    for batch in batches:
        count_of_counts += [ngrams.count_of_counts for ngrams in batch]
        unigram_ids = new_ids[batch[0].words]
        unigram_counts[unigram_ids] = batch[0].counts
        unigram_total += int(batch[0].context_totals[0])
        for level, ngrams in enumerate(batch[1:], 1):
            has_successors = ngrams.successor_counts > 0  # For each n-gram of the level below.
            arc_words.append_values(level, new_ids[ngrams.words])
            arc_counts.append_values(level, ngrams.counts)
            successor_counts.append_values(level, ngrams.successor_counts[has_successors])
            context_totals.append_values(level, ngrams.context_totals[has_successors])
            if level == 1:
                is_unigram_state[unigram_ids] = has_successors
            else:
                arc_is_state.append_values(level - 1, has_successors)
        if order > 1:  # The highest order has no states.
            arc_is_state.append_values(order - 1, np.zeros(len(batch[-1].words), bool))

    # BOS is never predicted, so it is excluded from the unigram statistics.
    count_of_counts[0, min(unigram_counts[BOS], COUNT_OF_COUNTS_CAP)] -= 1
    unigram_total -= int(unigram_counts[BOS])
    unigram_counts[BOS] = 0

    state_successor_counts = successor_counts.build_array(np.array([vocabulary_size], np.int32))
    store = build_unlinked_store(
        words=arc_words.build_array(np.arange(vocabulary_size, dtype=np.int32)),
        log_probs=arc_counts.build_array(unigram_counts).view(np.float32),
        is_state=arc_is_state.build_array(is_unigram_state),
        successor_counts=state_successor_counts,
        backoffs=np.zeros(len(state_successor_counts), np.float32),
    )
    return store, context_totals.build_array(np.array([unigram_total], np.int32)), count_of_counts


def _estimate_discounts(count_of_counts: Array, quiet: bool) -> Array:
    """Return the discounts as [order, 4], with _FALLBACK_DISCOUNTS where estimation fails."""
    estimates = [_estimate_order_discounts(row[1:COUNT_OF_COUNTS_CAP]) for row in count_of_counts]
    fallback_orders = [str(n) for n, estimate in enumerate(estimates, 1) if estimate is None]
    if fallback_orders and not quiet:
        log.warning(
            "Too little text to estimate discounts for order %s; using fixed discounts 0.5, 1, 1.5",
            ", ".join(fallback_orders),
        )
    return np.array([_FALLBACK_DISCOUNTS if row is None else row for row in estimates])


def _estimate_order_discounts(count_of_counts: Array) -> Array | None:
    """Return the discounts for the counts 0, 1, 2 and 3+, or None unless all three are positive.

    `count_of_counts` is n_1 to n_4, where n_k n-grams have the count k. The discount for k is
    k - (k + 1) * Y * n_(k+1) / n_k, where Y = n_1 / (n_1 + 2 * n_2).
    """
    n_k, n_k_plus_1 = count_of_counts[:-1], count_of_counts[1:]
    if not n_k.all():
        return None
    n_1, n_2 = count_of_counts[:2]
    k = np.arange(1, _MAX_DISCOUNT_INDEX + 1)
    discounts = k - (k + 1) * n_1 / (n_1 + 2 * n_2) * n_k_plus_1 / n_k
    return np.r_[0, discounts] if (discounts > 0).all() else None


@kernel
def _interpolate_orders(
    store: Store, counts: Array, context_totals: Array, discounts: Array, order_bounds: Array
) -> None:
    """Replace each count by its log-probability, and set the backoff weights and backoff states.

    `counts` is an int32 view of `store.log_probs`. States are visited in increasing order, so the
    lower-order probabilities are final when they are read. A pruned n-gram contributes its whole
    count to the backoff weight, and any other n-gram contributes its discount.
    """
    uniform_prob = 1 / (order_bounds[1] - 1)  # BOS is never predicted.
    level = 0
    for state, total in enumerate(context_totals):
        arcs = range(store.first_arc[state], store.first_arc[state + 1])
        if store.first_arc[state] == order_bounds[level + 1]:
            level += 1
        reserved_count = float(total)
        for arc in arcs:
            count = counts[arc]
            reserved_count -= count - discounts[level, min(count, _MAX_DISCOUNT_INDEX)]
        backoff_weight = max(reserved_count, 0.0) / total
        for arc in arcs:
            count = counts[arc]
            if state == ROOT:
                lower_prob = uniform_prob
            else:
                # Returns log P(w | h'), and sets the backoff state of the arc's n-gram.
                lower_prob = math.exp(link_backoff_state(store, state, arc))
            discounted_prob = (count - discounts[level, min(count, _MAX_DISCOUNT_INDEX)]) / total
            prob = discounted_prob + backoff_weight * lower_prob
            # In a kernel log(0) is -inf, which round_log_prob clamps to ZERO_LOG_PROB.
            store.log_probs[arc] = round_log_prob(math.log(prob))
        store.backoffs[state] = 0.0 if state == ROOT else round_log_prob(math.log(backoff_weight))
