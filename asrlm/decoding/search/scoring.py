"""Hypothesis probabilities and LM queries, shared by the stages of the search kernel."""

import math

from asrlm.decoding.search.context import SearchContext
from asrlm.decoding.search.state import NONE, SearchState, get_first_slot, get_next_slot
from asrlm.lm.ngram.store import advance_state
from asrlm.runtime.jit import inline
from asrlm.utils.arrays import Record

_MAX_EXPONENT = 300.0


@inline
def get_total_prob(hypothesis: Record) -> float:
    """Return the probability of the hypothesis's alignments, divided by exp(status.log_scale)."""
    return hypothesis.prob_blank + hypothesis.prob_non_blank


@inline
def has_hotwords(context: SearchContext) -> bool:
    """Return whether the context graph has states, and so can be indexed."""
    return len(context.context_graph.states) > 0


@inline
def get_beam_factor(context: SearchContext, hypothesis: Record) -> float:
    """Return the factor (>= 1) on the hypothesis's probability when it is compared to a cutoff.

    A partial hotword match changes no score. It only lets the hypothesis fall further below the
    best before it is pruned.
    """
    if has_hotwords(context):
        return context.context_graph.states[hypothesis.context_state].beam_factor
    return 1.0


@inline
def convert_score_to_factor(score: float) -> float:
    """Return exp(score), clamped so that even a word of zero probability cannot empty the beam."""
    return math.exp(min(max(score, -_MAX_EXPONENT), _MAX_EXPONENT))


@inline
def score_word(
    state: SearchState, context: SearchContext, lm_state: int, word: int
) -> tuple[float, int]:
    """Return log P(word | lm_state) and the next LM state.

    An external LM (KenLM, which only Python can call) is read through `state.lm_cache`, which
    otherwise has length 0. On a miss the query is appended to `state.pending_queries`. Until Python
    has answered it, the next state is NONE and the log-probability is meaningless.
    """
    cache = state.lm_cache
    if len(cache) == 0:
        return advance_state(context.grammar.store, lm_state, word)
    slot = get_first_slot(cache, 0, lm_state, word)
    while cache[slot].lm_state != NONE:
        entry = cache[slot]
        if entry.lm_state == lm_state and entry.word == word:
            return entry.log_prob, entry.next_lm_state
        slot = get_next_slot(cache, slot)
    status = state.status[0]
    cache[slot].lm_state = lm_state
    cache[slot].word = word
    state.pending_queries[status.pending_count] = slot
    status.pending_count += 1
    status.lm_cache_count += 1
    return 0.0, NONE
