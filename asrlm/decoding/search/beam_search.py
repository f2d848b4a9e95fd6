"""CTC prefix beam search with n-gram shallow fusion, hotword biasing and lattice generation.

Algorithm
---------
A hypothesis is a word history (a lattice node), a partial word and a last label. As in any CTC
prefix search, it holds the summed probability of its alignments that end in a blank and of those
that do not. The partial word is identified by a hash of its text, so the sum also covers all of
its tokenisations, and characters and subwords share one search. Hypotheses hold probabilities, not
logs, so that summing alignments is an addition; they are rescaled before they can underflow.
Between frames, hypothesis 0 is the best.

A partial word follows a trie of the LM's words, which supplies a unigram LM look-ahead. It may
leave the trie, and is then scored as an OOV by a letter trigram, unless the vocabulary is closed.
The look-ahead is replaced by the exact n-gram score when the word ends.

The acoustic model has learnt a language model of its own, and adding a second one charges every
word twice, which deletes words. So an estimate of that internal LM is subtracted: the same letter
trigram's score of every word, as in the density ratio method (McDermott et al. 2019).

If the labels have case, punctuation or digits, the written variants of a word share an arc, and the
LM scores its spoken words (written_words.py).

Each frame passes through these steps:

1. Select the candidate labels, those within the token beam (candidates.py). If the blank is the
   only one, the remaining steps are skipped.
2. If a candidate can start a word, end the partial words: score them with the LM, add their arcs
   to the lattice, and recombine equivalent histories (recombination.py).
3. Extend the active hypotheses with the non-blank candidates, then apply the blank and the
   repeated label to them, merging hypotheses with equal keys (expansion.py).
4. Prune by the beam and by `max_hypotheses` (pruning.py).

After the last row, a virtual frame emits a word separator, and all hypotheses are connected to a
final node with the end-of-sentence score.

The kernel neither allocates nor calls Python. When it needs larger arrays, scores from an external
LM (KenLM) or the readings of a written word, it returns a code and the row to resume from, and
`SearchSession` serves the request. Steps 1 to 3 can be repeated until the blank is applied, so the
interrupted frame is rerun.

Modules
-------
context.py        Read-only inputs: token table, grammar, context graph, thresholds.
state.py          Mutable state: hypotheses, raw lattice, hash tables, return codes.
beam_search.py    The loop over frames.
candidates.py     Step 1, on the integer views of floats in float_bits.py.
recombination.py  Step 2, and the final node.
expansion.py      Step 3.
pruning.py        Step 4.
scoring.py        Hypothesis probabilities and LM queries.
written_words.py  The variant key and the readings of a written word.
compaction.py     Garbage collection and resizing, between calls of the kernel.
traceback.py      The best path's text, and the pruned lattice's arcs.
transducer.py     A transducer's transitions, in place of step 3.
"""

import math

from asrlm.decoding.search.candidates import (
    INVALID_ROW,
    MAX_CANDIDATES,
    EmissionBits,
    count_rows,
    select_candidates,
)
from asrlm.decoding.search.context import CONTEXT_ROOT, SearchContext
from asrlm.decoding.search.expansion import (
    apply_blank_and_repeat,
    drop_partial_word,
    extend_active_hypotheses,
    prefetch_extensions,
    start_word,
)
from asrlm.decoding.search.pruning import prune_hypotheses
from asrlm.decoding.search.recombination import add_final_node, add_node, end_words
from asrlm.decoding.search.scoring import get_total_prob
from asrlm.decoding.search.state import (
    DONE,
    EMPTY_PREFIX,
    INVALID_FRAME,
    NEEDS_CAPACITY,
    NEEDS_LM_SCORES,
    NONE,
    START_NODE,
    SearchState,
    has_capacity,
    has_pending_requests,
)
from asrlm.runtime.jit import cache_signature, inline, kernel

# An internal return code: the frame reached a dead end, and must be rerun with all labels.
_RETRY_FRAME = -1
# Under a closed vocabulary, a frame is a dead end if its most likely label is not the blank, and no
# hypothesis that ends in that label has this fraction of the best active hypothesis's probability.
_DEAD_END_RATIO = 0.02
# At a dead end the blank gets at least this probability, so that some hypothesis always survives.
_MIN_DEAD_END_BLANK_PROB = 1e-30
# A hypothesis with this fraction of the best one's probability always has its word ended.
_MAX_WORD_END_RATIO = 0.5


@cache_signature
@kernel
def search_frames(
    state: SearchState, context: SearchContext, emissions: EmissionBits, row: int, is_final: bool
) -> tuple[int, int]:
    """Advance the search over the rows of `emissions` from `row` on.

    If `is_final`, also end the utterance. Return a return code (see state.py) and the index of the
    first row that was not consumed, from which a further call resumes.
    """
    status = state.status[0]
    if status.node_count == 0:
        _initialise_search(state, context)
    end_row = count_rows(emissions) + 1 if is_final else count_rows(emissions)
    follows_blank_frame = False
    while row < end_row:
        candidate_count = _select_frame_candidates(state, context, emissions, row)
        if candidate_count == INVALID_ROW:
            return INVALID_FRAME, row
        is_blank_best = state.candidates[0].label == context.token_table.blank
        return_code = DONE
        if not is_blank_best or candidate_count > 1:
            return_code = _search_frame(state, context, candidate_count)
        elif not follows_blank_frame:  # A second blank-only frame would change nothing.
            _apply_blank_frame(state)
        if return_code == DONE:
            follows_blank_frame = is_blank_best and candidate_count == 1
            status.is_dead_end = False
            status.blank_frame_count += is_blank_best
            status.frame += 1
            row += 1
        elif return_code != _RETRY_FRAME:
            return return_code, row
    if is_final:
        return add_final_node(state, context), row
    return DONE, row


@inline
def _initialise_search(state: SearchState, context: SearchContext) -> None:
    """Create the start node, and one hypothesis in it with probability 1."""
    start_node = add_node(state, context.grammar.start_state, CONTEXT_ROOT, NONE, 0)
    state.lattice.nodes[START_NODE].forward_score = 0.0
    hypothesis = state.hypotheses[0]
    start_word(state, hypothesis, start_node)
    hypothesis.prob_blank = 1.0
    hypothesis.prob_non_blank = 0.0
    hypothesis.last_label = context.token_table.end_label
    hypothesis.last_token = context.token_table.end_label
    state.status[0].active_count = 1
    state.status[0].cutoff_ratio = context.thresholds.cutoff_ratio


@inline
def _select_frame_candidates(
    state: SearchState, context: SearchContext, emissions: EmissionBits, row: int
) -> int:
    """Fill `state.candidates` for the row. Return their number, or INVALID_ROW.

    The row after the last is the virtual frame whose only candidate is `end_label`.
    """
    is_dead_end = state.status[0].is_dead_end
    if row == count_rows(emissions):
        state.candidates[0].label = context.token_table.end_label
        state.candidates[0].prob = 1.0
        best = state.hypotheses[0]
        if is_dead_end and best.word_end_arc == NONE and not _has_complete_hypothesis(state):
            # Every hypothesis is inside a word of the closed vocabulary: drop the best one's word.
            drop_partial_word(state, best)
        return 1
    if is_dead_end:
        token_beam = math.inf
        max_count = context.token_table.end_label  # All labels.
    else:
        token_beam = context.thresholds.token_beam + state.status[0].token_beam_margin
        max_count = MAX_CANDIDATES
    return select_candidates(emissions, row, token_beam, max_count, state.candidates)


@inline
def _has_complete_hypothesis(state: SearchState) -> bool:
    """Return whether an active hypothesis is between words, or can cross its word-end arc."""
    has_complete = False
    for hypothesis in state.hypotheses[: state.status[0].active_count]:
        arc_index = hypothesis.word_end_arc
        has_complete |= hypothesis.prefix_hash == EMPTY_PREFIX
        # `relative_score` is negative if the arc was recombined into a better one.
        has_complete |= arc_index != NONE and state.lattice.arcs[arc_index].relative_score == 0
    return has_complete


@inline
def _apply_blank_frame(state: SearchState) -> None:
    """Advance the active hypotheses over a frame whose only candidate label is the blank."""
    for hypothesis in state.hypotheses[: state.status[0].active_count]:
        # P(blank) is renormalised to 1, so the total probability is unchanged.
        hypothesis.prob_blank = get_total_prob(hypothesis)
        hypothesis.prob_non_blank = 0.0


@inline
def _search_frame(state: SearchState, context: SearchContext, candidate_count: int) -> int:
    """Run steps 2 to 4 on the frame's candidates, and return a return code.

    Unless the code is DONE, the probabilities of the active hypotheses are unchanged and the frame
    can be rerun.
    """
    status = state.status[0]
    token_table = context.token_table
    blank = token_table.blank
    is_dead_end = status.is_dead_end
    best = state.hypotheses[0]

    # Each active hypothesis stays and is extended by every token. One more element is scratch.
    max_extensions = candidate_count * token_table.max_tokens_per_label
    if not has_capacity(state, status.active_count * (max_extensions + 1) + 1):
        return NEEDS_CAPACITY
    prefetch_extensions(state, context, candidate_count)

    word_start_prob = 0.0  # Of the most likely candidate that can follow the end of a word.
    for candidate in state.candidates[:candidate_count]:
        state.label_probs[candidate.label] = candidate.prob
        can_follow_word_end = token_table.tokens[candidate.label].can_follow_word_end
        word_start_prob = max(word_start_prob, candidate.prob if can_follow_word_end else 0.0)
    if is_dead_end and state.candidates[0].label != token_table.end_label:
        state.label_probs[blank] = max(state.label_probs[blank], _MIN_DEAD_END_BLANK_PROB)

    if word_start_prob > 0:
        # Skip the LM query for a hypothesis whose next word would start outside the beam.
        min_ratio = status.cutoff_ratio * state.candidates[0].prob / word_start_prob
        min_ratio = min(min_ratio, _MAX_WORD_END_RATIO)
        end_words(state, context, 0.0 if is_dead_end else min_ratio * get_total_prob(best))

    # The best hypothesis's probability after the blank or a repeat bounds the frame's best from
    # below, so extensions can be pruned from the start.
    best_prob = (
        get_total_prob(best) * state.label_probs[blank]
        + best.prob_non_blank * state.label_probs[best.last_label]
    )
    hypothesis_count = status.active_count
    if not has_pending_requests(state):
        hypothesis_count, best_prob = extend_active_hypotheses(
            state, context, candidate_count, best_prob
        )

    return_code = NEEDS_LM_SCORES if has_pending_requests(state) else DONE
    can_retry = return_code == DONE and context.grammar.is_closed_vocabulary and not is_dead_end
    if can_retry and _is_dead_end(state, context, hypothesis_count):
        status.is_dead_end = True
        return_code = _RETRY_FRAME
    if return_code == DONE:
        best_prob = apply_blank_and_repeat(state, context, best_prob)
    _clear_frame_tables(state, context, candidate_count, hypothesis_count)
    if return_code == DONE:
        prune_hypotheses(state, context, hypothesis_count, best_prob)
    return return_code


@inline
def _is_dead_end(state: SearchState, context: SearchContext, hypothesis_count: int) -> bool:
    """Return whether the closed vocabulary has no likely continuation with the best label."""
    best_label = state.candidates[0].label
    continuation_prob = 0.0
    for hypothesis in state.hypotheses[:hypothesis_count]:
        prob = hypothesis.prob_non_blank if hypothesis.last_label == best_label else 0.0
        continuation_prob = max(continuation_prob, prob)
    min_prob = _DEAD_END_RATIO * get_total_prob(state.hypotheses[0])
    return best_label != context.token_table.blank and continuation_prob < min_prob


@inline
def _clear_frame_tables(
    state: SearchState, context: SearchContext, candidate_count: int, hypothesis_count: int
) -> None:
    """Reset the elements of `label_probs` and `hash_table` that the frame has written."""
    state.label_probs[context.token_table.blank] = 0.0
    for candidate in state.candidates[:candidate_count]:
        state.label_probs[candidate.label] = 0.0
    for extension in state.hypotheses[state.status[0].active_count : hypothesis_count]:
        state.hash_table[extension.hash_slot] = NONE
