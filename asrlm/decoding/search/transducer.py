"""Frame-synchronous beam search for transducers, with the CTC search's words and lattices.

Only the transitions differ from beam_search.py. A hypothesis has the same key, and its words are
scored, recombined, recorded and pruned by the same code. It has two more properties:

- A state of the prediction network. Where two label sequences have the same key, as do two
  tokenisations of a word, their probabilities are summed and the more probable supplies the state.
- A distribution over the frame that its alignments read next, since a TDT skips frames. So one
  hypothesis holds all durations, which would otherwise fill the beam with copies of one text.

A frame has up to `steps_per_frame` *steps*, because several labels can be emitted on it. All frame
indices in the search state count steps. A step proceeds as follows:

1. Select the *due* hypotheses: those with enough probability on the current frame.
2. Python runs the joint network on all of them, as one batch.
3. End the words of those that can start another.
4. Move each one's probability on this frame to later frames by the blank, and to extensions by the
   other labels. What an extension receives with the duration 0 is due on the next step.
5. Merge hypotheses with equal keys, and prune.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from asrlm.data.transducer import MAX_DURATION
from asrlm.decoding.search.candidates import (
    INVALID_ROW,
    MAX_CANDIDATES,
    EmissionBits,
    select_candidates,
)
from asrlm.decoding.search.context import SearchContext
from asrlm.decoding.search.expansion import (
    extend_hypothesis,
    find_extension_slot,
    get_next_alternative,
)
from asrlm.decoding.search.pruning import prune_hypotheses
from asrlm.decoding.search.recombination import end_words, find_or_add_arc
from asrlm.decoding.search.scoring import get_beam_factor, get_total_prob
from asrlm.decoding.search.state import (
    DONE,
    EMPTY_PREFIX,
    HYPOTHESIS_DTYPE,
    INVALID_FRAME,
    NEEDS_CAPACITY,
    NEEDS_LM_SCORES,
    NONE,
    SearchState,
    has_capacity,
    has_pending_requests,
)
from asrlm.runtime.jit import cache_signature, inline, kernel, kernel_with_gil
from asrlm.utils.arrays import Array, Record, make_record_dtype

# Numba warns at each call that passes a transducer's hypothesis to a function that is compiled for
# CTC's. That is safe, because the fields of the one begin with those of the other.
warnings.filterwarnings("ignore", r"Record\(prob_blank.* has been considered a subtype of")

_DELAY_COUNT = MAX_DURATION + 1
# The blank gets at least this probability, so that some hypothesis survives a closed vocabulary.
_MIN_BLANK_PROB = 1e-30
# The beam for durations, as a fraction of the token beam. An unlikely duration seldom changes the
# text, and costs a call of the joint network on another frame.
_DURATION_BEAM_FRACTION = 0.4

# The whole probability is in `prob_blank`, and `prob_non_blank` is 0.
TRANSDUCER_HYPOTHESIS_DTYPE = make_record_dtype(
    **{name: HYPOTHESIS_DTYPE[name] for name in HYPOTHESIS_DTYPE.names or ()},
    # Element d is the fraction of the probability that reads the frame d after the current one.
    delay_fractions=np.dtype((np.float64, _DELAY_COUNT)),
    # Python's id for the prediction network's state before `last_label`.
    predictor_state=np.int64,
)


class JointOutput(NamedTuple):
    """The joint network's output on one step, with a row for each due hypothesis."""

    hypothesis_indices: Array  # int32 [rows]
    predictor_states: Array  # int64 [rows]: the id of the state after the hypothesis's last label.
    log_probs: Array  # float32 [rows, labels]
    log_prob_bits: EmissionBits  # A view of `log_probs`.
    duration_probs: Array  # float32 [rows, MAX_DURATION + 1]


@kernel_with_gil
def select_due_hypotheses(state: SearchState, context: SearchContext, indices: Array) -> int:
    """Write the indices of the due hypotheses to `indices` (int32), and return their number.

    The other hypotheses lose their probability on this frame, which is outside the beam.
    """
    best = state.hypotheses[0]
    max_fraction = 0.0
    for fraction in best.delay_fractions:
        max_fraction = max(max_fraction, fraction)
    cutoff = get_total_prob(best) * max_fraction * state.status[0].cutoff_ratio
    due_count = 0
    for index, hypothesis in enumerate(state.hypotheses[: state.status[0].active_count]):
        due_prob = _get_due_prob(hypothesis)
        if due_prob > 0 and due_prob * get_beam_factor(context, hypothesis) >= cutoff:
            indices[due_count] = index
            due_count += 1
        elif due_prob > 0:
            hypothesis.delay_fractions[0] = 0.0
            _normalise_delays(hypothesis)
    return due_count


@kernel_with_gil
def end_frame(state: SearchState) -> None:
    """Make the next frame the current one. Any probability that is still due moves to it."""
    for hypothesis in state.hypotheses[: state.status[0].active_count]:
        fractions = hypothesis.delay_fractions
        fractions[1] += fractions[0]
        for delay in range(MAX_DURATION):
            fractions[delay] = fractions[delay + 1]
        fractions[MAX_DURATION] = 0.0


@cache_signature
@kernel
def search_step(state: SearchState, context: SearchContext, joint: JointOutput) -> int:
    """Run steps 3 to 5, and return a return code (see state.py).

    Unless the code is DONE, the probabilities of the active hypotheses are unchanged and the step
    can be rerun.
    """
    if not has_capacity(state, len(state.hypotheses) - 1):  # One element is scratch.
        return NEEDS_CAPACITY
    for row in range(len(joint.hypothesis_indices)):
        candidate_count = _select_row_candidates(state, context, joint, row)
        if candidate_count == INVALID_ROW:
            return INVALID_FRAME
        _prune_durations(context, joint.duration_probs[row])
        hypothesis = state.hypotheses[joint.hypothesis_indices[row]]
        has_open_word = hypothesis.prefix_hash != EMPTY_PREFIX and hypothesis.word_end_arc == NONE
        if has_open_word and _can_start_word(state, context, candidate_count):
            hypothesis.word_end_arc = find_or_add_arc(state, context, hypothesis)
    end_words(state, context, math.inf)
    if has_pending_requests(state):
        return NEEDS_LM_SCORES

    hypothesis_count = _extend_due_hypotheses(state, context, joint)
    return_code = DONE
    if has_pending_requests(state):
        return_code = NEEDS_LM_SCORES
    elif _is_full(state, hypothesis_count):
        state.status[0].required_capacity = len(state.hypotheses)
        return_code = NEEDS_CAPACITY
    else:
        _apply_blank(state, context, joint)
    for extension in state.hypotheses[state.status[0].active_count : hypothesis_count]:
        state.hash_table[extension.hash_slot] = NONE
    if return_code == DONE:
        best_prob = 0.0
        for hypothesis in state.hypotheses[:hypothesis_count]:
            best_prob = max(best_prob, get_total_prob(hypothesis))
        prune_hypotheses(state, context, hypothesis_count, best_prob)
    return return_code


@inline
def _get_due_prob(hypothesis: Record) -> float:
    """Return the probability of the hypothesis's alignments that read the current frame next."""
    return get_total_prob(hypothesis) * hypothesis.delay_fractions[0]


@inline
def _normalise_delays(hypothesis: Record) -> None:
    """Scale `delay_fractions` to a sum of 1, and the hypothesis's probability by the inverse."""
    total = 0.0
    for fraction in hypothesis.delay_fractions:
        total += fraction
    hypothesis.prob_blank *= total
    if total > 0:
        for delay in range(_DELAY_COUNT):
            hypothesis.delay_fractions[delay] /= total


@inline
def _is_full(state: SearchState, hypothesis_count: int) -> bool:
    return hypothesis_count == len(state.hypotheses) - 1


@inline
def _select_row_candidates(
    state: SearchState, context: SearchContext, joint: JointOutput, row: int
) -> int:
    """Fill `state.candidates` for a row. Return their number, or INVALID_ROW.

    Their probabilities are not used: renormalising each row would favour uncertain hypotheses.
    """
    token_beam = context.thresholds.token_beam + state.status[0].token_beam_margin
    return select_candidates(joint.log_prob_bits, row, token_beam, MAX_CANDIDATES, state.candidates)


@inline
def _prune_durations(context: SearchContext, duration_probs: Array) -> None:
    """Move the probability of the durations outside their beam to the most likely one."""
    best_duration = 0
    for duration in range(_DELAY_COUNT):
        if duration_probs[duration] > duration_probs[best_duration]:
            best_duration = duration
    cutoff = math.exp(-_DURATION_BEAM_FRACTION * context.thresholds.token_beam)
    cutoff *= duration_probs[best_duration]
    for duration in range(_DELAY_COUNT):
        if duration != best_duration and duration_probs[duration] < cutoff:
            duration_probs[best_duration] += duration_probs[duration]
            duration_probs[duration] = 0.0


@inline
def _can_start_word(state: SearchState, context: SearchContext, candidate_count: int) -> bool:
    """Return whether a label that `_extend_due_hypotheses` will try can follow a word's end."""
    can_start_word = context.grammar.is_closed_vocabulary
    for candidate in state.candidates[:candidate_count]:
        can_start_word |= context.token_table.tokens[candidate.label].can_follow_word_end
    return can_start_word


@inline
def _get_blank_prob(context: SearchContext, joint: JointOutput, row: int) -> float:
    log_prob = np.float64(joint.log_probs[row, context.token_table.blank])
    return max(math.exp(log_prob), _MIN_BLANK_PROB)


@inline
def _extend_due_hypotheses(state: SearchState, context: SearchContext, joint: JointOutput) -> int:
    """Append the extensions within the beam, until the array is full. Return the new count.

    If a closed vocabulary rules out a hypothesis's most likely label, it tries all the labels.
    """
    hypothesis_count = state.status[0].active_count
    # A lower bound on the best probability after this step: that of the best hypothesis's blank.
    best = state.hypotheses[0]
    best_prob = get_total_prob(best)
    if joint.hypothesis_indices[0] == 0:
        best_prob *= 1 - best.delay_fractions[0] * (1 - _get_blank_prob(context, joint, 0))

    for row in range(len(joint.hypothesis_indices)):
        candidate_count = _select_row_candidates(state, context, joint, row)
        is_dead_end = False
        index = 0
        # The indices after the candidates are for a dead end, and stand for all labels in order.
        while index < candidate_count + is_dead_end * context.token_table.end_label:
            is_candidate = index < candidate_count
            label = state.candidates[index].label if is_candidate else index - candidate_count
            if is_candidate or not _is_candidate(state, candidate_count, label):
                hypothesis_count, best_prob, is_excluded = _extend_by_label(
                    state, context, joint, row, label, hypothesis_count, best_prob
                )
                is_dead_end |= index == 0 and is_excluded and context.grammar.is_closed_vocabulary
            index += 1
    return hypothesis_count


@inline
def _is_candidate(state: SearchState, candidate_count: int, label: int) -> bool:
    is_found = False
    for candidate in state.candidates[:candidate_count]:
        is_found |= candidate.label == label
    return is_found


@inline
def _extend_by_label(
    state: SearchState,
    context: SearchContext,
    joint: JointOutput,
    row: int,
    label: int,
    hypothesis_count: int,
    best_prob: float,
) -> tuple[int, float, bool]:
    """Append the extensions of a row's hypothesis by the tokens of one label.

    Return the new `hypothesis_count` and `best_prob`, and whether no token could follow it.
    """
    parent = state.hypotheses[joint.hypothesis_indices[row]]
    cutoff = best_prob * state.status[0].cutoff_ratio
    label_prob = parent.delay_fractions[0] * math.exp(np.float64(joint.log_probs[row, label]))
    prob = get_total_prob(parent) * label_prob
    if label == context.token_table.blank or prob * get_beam_factor(context, parent) <= cutoff:
        return hypothesis_count, best_prob, False

    is_excluded = True
    token_index = label
    while token_index != NONE and not _is_full(state, hypothesis_count):
        extension = state.hypotheses[hypothesis_count]
        extension_prob = prob * extend_hypothesis(
            state, context, parent, hypothesis_count, token_index, label_prob
        )
        is_excluded &= extension_prob == 0
        # A probability of 0 means that `extension` may not have been written.
        if extension_prob > 0 and extension_prob * get_beam_factor(context, extension) >= cutoff:
            extension.last_label = label
            extension.predictor_state = joint.predictor_states[row]
            extension.prob_blank = extension_prob
            extension.prob_non_blank = 0.0
            _set_durations(state, context, extension, joint.duration_probs[row])
            hypothesis_count = _insert_extension(state, hypothesis_count)
            best_prob = max(best_prob, extension_prob)
        token_index = get_next_alternative(context, parent, token_index)
    return hypothesis_count, best_prob, is_excluded


@inline
def _set_durations(
    state: SearchState, context: SearchContext, extension: Record, duration_probs: Array
) -> None:
    """Set an extension's delays, and end its word after its last token's most likely duration."""
    best_duration = 0
    for duration in range(_DELAY_COUNT):
        extension.delay_fractions[duration] = duration_probs[duration]
        if duration_probs[duration] > duration_probs[best_duration]:
            best_duration = duration
    token = context.token_table.tokens[extension.last_token]
    if token.text_end > token.text_start and not token.is_punctuation:
        frame = state.status[0].frame // context.steps_per_frame
        extension.end_frame = (frame + max(best_duration, 1)) * context.steps_per_frame


@inline
def _insert_extension(state: SearchState, hypothesis_count: int) -> int:
    """Keep the extension at index `hypothesis_count`, or merge it with one of the same key.

    Return the new number of hypotheses.
    """
    extension = state.hypotheses[hypothesis_count]
    extension.hash_slot = find_extension_slot(state, extension)
    duplicate_index = state.hash_table[extension.hash_slot]
    if duplicate_index == NONE:
        state.hash_table[extension.hash_slot] = hypothesis_count
        return hypothesis_count + 1
    _merge_hypotheses(state.hypotheses[duplicate_index], extension)
    if get_total_prob(extension) > 0:
        state.hypotheses[duplicate_index] = extension
    return hypothesis_count


@inline
def _merge_hypotheses(first: Record, second: Record) -> None:
    """Move the probability of the less probable hypothesis to the other one."""
    is_first_dominant = get_total_prob(first) >= get_total_prob(second)
    dominant, other = (first, second) if is_first_dominant else (second, first)
    ratio = get_total_prob(other) / get_total_prob(dominant)
    for delay in range(_DELAY_COUNT):
        dominant.delay_fractions[delay] += ratio * other.delay_fractions[delay]
    _normalise_delays(dominant)
    other.prob_blank = 0.0


@inline
def _apply_blank(state: SearchState, context: SearchContext, joint: JointOutput) -> None:
    """Advance the due hypotheses by the blank, and merge the extensions with the active ones."""
    for row, index in enumerate(joint.hypothesis_indices):
        hypothesis = state.hypotheses[index]
        fractions = hypothesis.delay_fractions
        blank_fraction = fractions[0] * _get_blank_prob(context, joint, row)
        fractions[0] = 0.0
        for duration in range(_DELAY_COUNT):
            fractions[max(duration, 1)] += blank_fraction * joint.duration_probs[row, duration]
        _normalise_delays(hypothesis)
    for hypothesis in state.hypotheses[: state.status[0].active_count]:
        duplicate_index = state.hash_table[find_extension_slot(state, hypothesis)]
        if duplicate_index != NONE and get_total_prob(hypothesis) > 0:
            _merge_hypotheses(hypothesis, state.hypotheses[duplicate_index])
