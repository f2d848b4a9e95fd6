"""Beam pruning and max-active (histogram) pruning of the hypotheses after each frame."""

import math

from asrlm.decoding.search.context import SearchContext
from asrlm.decoding.search.scoring import get_beam_factor, get_total_prob, has_hotwords
from asrlm.decoding.search.state import NONE, SearchState
from asrlm.lm.ngram.store import prefetch_successors
from asrlm.runtime.jit import inline
from asrlm.utils.arrays import Record

# The lowest cutoff. It is positive, so a hypothesis with probability 0 is always pruned.
_MIN_CUTOFF = 1e-300
# After max-active pruning, the next frame's cutoff ratio is this fraction of the one just applied.
# It has the role of Kaldi's beam-delta.
_ADAPTIVE_BEAM_SLACK = 0.4
# The probabilities are rescaled when the best one differs from 1 by this factor.
_RESCALE_THRESHOLD = 1e20
_MAX_BISECTION_STEPS = 16
# The bisection accepts a cutoff that keeps more than this fraction of `max_hypotheses`.
_MIN_KEPT_FRACTION = 0.75


@inline
def prune_hypotheses(
    state: SearchState, context: SearchContext, hypothesis_count: int, best_prob: float
) -> None:
    """Make the survivors among the first `hypothesis_count` hypotheses the active ones.

    `best_prob` must be exactly the highest total probability. The hypothesis that has it always
    survives, and is moved to index 0. The next frame's beams are set as well.
    """
    status = state.status[0]
    hypotheses = state.hypotheses
    max_hypotheses = context.thresholds.max_hypotheses
    cutoff = max(best_prob * status.cutoff_ratio, _MIN_CUTOFF)
    status.cutoff_ratio = context.thresholds.cutoff_ratio
    if hypothesis_count > max_hypotheses:
        cutoff = _find_max_active_cutoff(state, context, hypothesis_count, cutoff, best_prob)
        # The next frame probably has as many, so narrow its beam to save creating them.
        status.cutoff_ratio = max(status.cutoff_ratio, _ADAPTIVE_BEAM_SLACK * cutoff / best_prob)

    first_extension_index = status.active_count
    kept_count = 0
    best_index = NONE
    for index in range(hypothesis_count):
        hypothesis = hypotheses[index]
        prob = get_total_prob(hypothesis)
        if best_index == NONE and prob == best_prob:
            best_index = kept_count
        else:
            reserved_count = 1 if best_index == NONE else 0  # For the best, which is yet to come.
            is_below_cutoff = prob * get_beam_factor(context, hypothesis) < cutoff
            if is_below_cutoff or kept_count + reserved_count >= max_hypotheses:
                continue
        hypotheses[kept_count] = hypothesis
        if index >= first_extension_index:
            add_backpointer(state, context, hypotheses[kept_count])
        kept_count += 1
    if best_index > 0:  # Swap it to the front, through the first unused element.
        hypotheses[kept_count] = hypotheses[0]
        hypotheses[0] = hypotheses[best_index]
        hypotheses[best_index] = hypotheses[kept_count]
    status.active_count = kept_count

    if has_hotwords(context):
        _adjust_beams_for_hotwords(state, context, best_prob)
    if not 1 / _RESCALE_THRESHOLD < best_prob < _RESCALE_THRESHOLD:
        _rescale_probs(state, best_prob)


@inline
def _find_max_active_cutoff(
    state: SearchState, context: SearchContext, hypothesis_count: int, low: float, high: float
) -> float:
    """Return approximately the lowest cutoff in [low, high] that keeps at most `max_hypotheses`.

    The cutoff is found by bisection in the log domain, starting from `low`.
    """
    max_hypotheses = context.thresholds.max_hypotheses
    cutoff = low
    for _ in range(_MAX_BISECTION_STEPS):
        kept_count = 0
        for hypothesis in state.hypotheses[:hypothesis_count]:
            pruning_prob = get_total_prob(hypothesis) * get_beam_factor(context, hypothesis)
            kept_count += pruning_prob >= cutoff
        if kept_count > max_hypotheses:
            low = cutoff
        # `cutoff == low` means that the beam alone keeps few enough hypotheses.
        elif cutoff == low or kept_count > _MIN_KEPT_FRACTION * max_hypotheses:
            return cutoff
        else:
            high = cutoff
        cutoff = math.sqrt(low) * math.sqrt(high)  # The product itself could underflow.
    return high


@inline
def add_backpointer(state: SearchState, context: SearchContext, extension: Record) -> None:
    """Record the last token of an extension that is kept, if the token has text."""
    status = state.status[0]
    backpointers = state.lattice.backpointers
    token = context.token_table.tokens[extension.last_token]
    if token.text_end > token.text_start:
        backpointer = backpointers[status.backpointer_count]
        backpointer.previous = extension.backpointer
        backpointer.token = extension.last_token
        backpointer.word_size = token.text_end - token.text_start
        is_first_frame = extension.start_frame == status.frame
        backpointer.starts_word = backpointer.previous == NONE or is_first_frame
        if not backpointer.starts_word:
            backpointer.word_size += backpointers[backpointer.previous].word_size
        elif len(state.lm_cache) == 0:  # The LM is not KenLM, so the kernel reads its arrays.
            # A word has started, and its end will query the LM in this state.
            prefetch_successors(context.grammar.store, extension.lm_state)
        extension.backpointer = status.backpointer_count
        status.backpointer_count += 1


@inline
def _adjust_beams_for_hotwords(
    state: SearchState, context: SearchContext, best_prob: float
) -> None:
    """Widen the next frame's beams, so that a hotword can be completed or a penalty avoided."""
    status = state.status[0]
    penalty_margin = context.context_graph.states[state.hypotheses[0].context_state].penalty_margin
    best_pruning_prob = best_prob
    for hypothesis in state.hypotheses[: status.active_count]:
        pruning_prob = get_total_prob(hypothesis) * get_beam_factor(context, hypothesis)
        best_pruning_prob = max(best_pruning_prob, pruning_prob)
    status.token_beam_margin = max(math.log(best_pruning_prob / best_prob), penalty_margin)
    status.cutoff_ratio *= math.exp(-penalty_margin)


@inline
def _rescale_probs(state: SearchState, best_prob: float) -> None:
    """Divide the active probabilities by `best_prob`, and add its log to `status.log_scale`."""
    for hypothesis in state.hypotheses[: state.status[0].active_count]:
        hypothesis.prob_blank /= best_prob
        hypothesis.prob_non_blank /= best_prob
    state.status[0].log_scale += math.log(best_prob)
