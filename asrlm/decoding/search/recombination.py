"""Word ends: n-gram scoring, lattice generation and the recombination of word histories.

A node has one outgoing arc for each word, so the lattice is deterministic: a word sequence has one
path, over which all of its alignments, and all of its written variants, are summed.

Two histories are recombined when they end the same word, with the same start frame and last label,
in the same LM state and context-graph state. From there on their scores differ by a constant. The
arc of the better one becomes the target node's `best_incoming_arc`, and only its hypothesis
continues. The other arc records the constant as its `relative_score`.

The difference is constant only when the preceding words can no longer end any later, so a history
whose source node is still being entered is never recombined. With infinite beams that holds for
every history, and the search is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from asrlm.decoding.search.context import CONTEXT_ROOT, SearchContext
from asrlm.decoding.search.scoring import (
    convert_score_to_factor,
    get_total_prob,
    has_hotwords,
    score_word,
)
from asrlm.decoding.search.state import (
    DONE,
    EMPTY_PREFIX,
    NEEDS_LM_SCORES,
    NONE,
    SearchState,
    get_first_slot,
    get_next_slot,
    has_pending_requests,
)
from asrlm.decoding.search.written_words import VariantKey, compute_variant_key, find_readings
from asrlm.lm.ngram.oov_model import score_oov_word
from asrlm.lm.ngram.store import prefetch_state
from asrlm.lm.trie import NO_WORD, TRIE_ROOT, WORD_BOUNDARY, get_node_word
from asrlm.runtime.jit import inline
from asrlm.text.vocabulary import EOS, UNK
from asrlm.utils.arrays import Record

# The upper bound on the `relative_score` of every arc but a node's best incoming one. It breaks
# ties, so that the traceback and a shortest-path search of the lattice find the same best path.
_MAX_RELATIVE_SCORE = -1e-6


class _WordScores(NamedTuple):
    """The unweighted scores of a word after a history, summed over its spoken words."""

    ngram_score: float
    spelling_score: float
    letter_score: float
    lm_state: np.int64  # After the word. NONE if the word cannot be scored, or not yet.


@inline
def add_node(
    state: SearchState, lm_state: int, context_state: int, best_incoming_arc: int, text_size: int
) -> int:
    """Append a node that no hypothesis has entered yet, and return its index."""
    status = state.status[0]
    node = state.lattice.nodes[status.node_count]
    node.forward_score = -math.inf
    node.lm_state = lm_state
    node.context_state = context_state
    node.best_incoming_arc = best_incoming_arc
    node.first_outgoing_arc = NONE
    node.last_entry_frame = status.frame
    node.start_frame = 0
    node.end_frame = 0
    node.text_size = text_size
    status.node_count += 1
    return status.node_count - 1


@inline
def _add_arc(state: SearchState, source_index: int, word_hash: int, backpointer: int) -> int:
    """Append an arc with no target, link it into its source's list, and return its index."""
    status = state.status[0]
    source = state.lattice.nodes[source_index]
    arc = state.lattice.arcs[status.arc_count]
    arc.source = source_index
    arc.target = NONE
    arc.relative_score = 0.0
    arc.word_hash = word_hash
    arc.backpointer = backpointer
    arc.spelling_score = 0.0
    arc.internal_lm_score = 0.0
    arc.bias_score = 0.0
    arc.context_state = CONTEXT_ROOT
    arc.next_arc = source.first_outgoing_arc
    source.first_outgoing_arc = status.arc_count
    status.arc_count += 1
    return status.arc_count - 1


@inline
def end_words(state: SearchState, context: SearchContext, min_prob: float) -> None:
    """Set the `word_end_arc` of the active hypotheses with a probability of at least `min_prob`.

    A partial hotword match is exempt from `min_prob`. Unless LM queries are pending on return,
    every `word_end_arc` has a target, and the best hypothesis, at index 0, can traverse its own.
    """
    active = state.hypotheses[: state.status[0].active_count]
    arcs = state.lattice.arcs
    has_unassigned_target = False
    for hypothesis in active:
        if hypothesis.prefix_hash != EMPTY_PREFIX and hypothesis.word_end_arc == NONE:
            is_in_hotword = (
                has_hotwords(context)
                and context.context_graph.states[hypothesis.context_state].beam_factor > 1
            )
            if is_in_hotword or get_total_prob(hypothesis) >= min_prob:
                hypothesis.word_end_arc = find_or_add_arc(state, context, hypothesis)
        arc_index = hypothesis.word_end_arc
        has_unassigned_target |= arc_index != NONE and arcs[arc_index].target == NONE
    if has_pending_requests(state):
        return
    if has_unassigned_target:
        _assign_arc_targets(state, context)
    best_arc_index = active[0].word_end_arc
    if best_arc_index != NONE and arcs[best_arc_index].relative_score < 0:
        # The hypothesis has become the best since it was recombined. Undo that, so it can continue.
        _add_target_node(state, best_arc_index)


@inline
def find_or_add_arc(state: SearchState, context: SearchContext, hypothesis: Record) -> int:
    """Return the index of the arc for the hypothesis's word, adding and scoring it if it is new.

    Return NONE if the word is outside a closed vocabulary, or if a request for it is pending.
    """
    if context.token_table.has_written_forms:
        key = compute_variant_key(state, context, hypothesis.backpointer)
    else:  # Punctuation alone has no letters, and is not a word to the LM.
        key = VariantKey(hypothesis.prefix_hash, hypothesis.trie_node != TRIE_ROOT, False)
    arcs = state.lattice.arcs
    arc_index = state.lattice.nodes[hypothesis.node].first_outgoing_arc
    while arc_index != NONE:
        if arcs[arc_index].word_hash == key.key_hash:
            return arc_index
        arc_index = arcs[arc_index].next_arc

    spoken_word_count = 1
    if key.needs_readings and context.grammar.has_readings:
        slot = find_readings(state, key.key_hash, hypothesis.backpointer)
        if slot == NONE:
            return NONE
        spoken_word_count = state.readings[slot].spoken_word_count
        scores = _score_best_reading(state, context, hypothesis.lm_state, state.readings[slot])
    else:
        scores = _score_trie_word(state, context, hypothesis)
    if scores.lm_state == NONE:
        return NONE

    arc_index = _add_arc(state, hypothesis.node, key.key_hash, hypothesis.backpointer)
    arc = arcs[arc_index]
    arc.ngram_score = scores.ngram_score
    arc.spelling_score = scores.spelling_score
    arc.internal_lm_score = scores.letter_score
    arc.lm_state = scores.lm_state
    prefetch_state(context.grammar.store, arc.lm_state)
    if has_hotwords(context):
        context_graph = context.context_graph
        if key.has_letters:
            arc.context_state = context_graph.transitions[hypothesis.context_state, WORD_BOUNDARY]
            arc.bias_score = context_graph.states[arc.context_state].match_score
        else:
            arc.context_state = hypothesis.context_state
    subtracted_score = context.internal_lm_scale * arc.internal_lm_score
    weighted_lm_score = context.lm_weight * (
        arc.ngram_score + arc.spelling_score - subtracted_score
    )
    word_bonus = spoken_word_count * context.word_bonus
    arc.non_acoustic_score = weighted_lm_score + arc.bias_score + word_bonus
    arc.word_end_factor = convert_score_to_factor(arc.non_acoustic_score - hypothesis.lm_lookahead)
    return arc_index


@inline
def _score_trie_word(state: SearchState, context: SearchContext, hypothesis: Record) -> _WordScores:
    """Return the scores of a hypothesis's word that is spoken as it is spelt."""
    word = get_node_word(context.oov_model.trie, hypothesis.trie_node)
    has_letters = hypothesis.trie_node != TRIE_ROOT
    spelling_score = 0.0
    if word == NO_WORD and has_letters:
        if context.grammar.is_closed_vocabulary:
            return _WordScores(0.0, 0.0, 0.0, np.int64(NONE))
        word = UNK
        spelling_score = score_oov_word(
            context.oov_model, hypothesis.trie_node, hypothesis.letter_score
        )
    lm_state = np.int64(hypothesis.lm_state)
    if not (has_letters and context.grammar.has_word_lm):
        return _WordScores(np.float64(hypothesis.token_lm_score), spelling_score, 0.0, lm_state)
    initial_scores = _WordScores(0.0, 0.0, np.float64(hypothesis.letter_score), lm_state)
    return _add_spoken_word(state, context, initial_scores, word, spelling_score)


@inline
def _score_best_reading(
    state: SearchState, context: SearchContext, lm_state: int, readings: Record
) -> _WordScores:
    """Return the scores of the most probable of a written word's readings after `lm_state`."""
    initial_scores = _WordScores(0.0, 0.0, 0.0, np.int64(lm_state))
    scores = best_scores = initial_scores
    best_total = -math.inf
    for index in range(readings.entry_count):
        word = readings.words[index]
        if word != NONE:
            scores = _add_spoken_word(state, context, scores, word, readings.spelling_scores[index])
            if scores.lm_state == NONE:
                return scores
            continue
        total = scores.ngram_score + scores.spelling_score
        if total > best_total or best_total == -math.inf:
            letter_score = np.float64(readings.letter_scores[index])
            best_scores = _WordScores(
                scores.ngram_score, scores.spelling_score, letter_score, scores.lm_state
            )
            best_total = total
        scores = initial_scores
    return best_scores


@inline
def _add_spoken_word(
    state: SearchState, context: SearchContext, scores: _WordScores, word: int, spelling: float
) -> _WordScores:
    """Return `scores` after one more spoken word, which has the spelling score `spelling`.

    Every word that a word LM scores passes through here.
    """
    log_prob, lm_state = score_word(state, context, int(scores.lm_state), word)
    return _WordScores(
        scores.ngram_score + log_prob,
        scores.spelling_score + spelling,
        scores.letter_score,
        np.int64(lm_state),
    )


@inline
def _assign_arc_targets(state: SearchState, context: SearchContext) -> None:
    """Give a target to every `word_end_arc` that has none, recombining histories where possible."""
    active = state.hypotheses[: state.status[0].active_count]
    arcs = state.lattice.arcs
    for index, hypothesis in enumerate(active):
        arc_index = hypothesis.word_end_arc
        can_continue = arc_index != NONE and arcs[arc_index].relative_score == 0
        hypothesis.hash_slot = _add_to_recombination_group(state, index) if can_continue else NONE
    for hypothesis in active:
        if hypothesis.hash_slot != NONE and arcs[hypothesis.word_end_arc].target == NONE:
            group_best = active[state.hash_table[hypothesis.hash_slot]]
            _recombine_or_add_node(state, context, hypothesis, group_best)
    for hypothesis in active:
        # A `hash_slot` of NONE indexes the last slot, which must be cleared in any case.
        state.hash_table[hypothesis.hash_slot] = NONE


@inline
def _get_word_end_prob(state: SearchState, hypothesis: Record) -> float:
    """Return the hypothesis's probability with its word's exact score for the look-ahead."""
    return get_total_prob(hypothesis) * state.lattice.arcs[hypothesis.word_end_arc].word_end_factor


@inline
def _add_to_recombination_group(state: SearchState, index: int) -> int:
    """Return the hash slot that hypothesis `index` shares with those it could be recombined with.

    The slot holds the index of the group's most probable hypothesis so far.
    """
    table = state.hash_table
    hypothesis = state.hypotheses[index]
    arc = state.lattice.arcs[hypothesis.word_end_arc]
    slot = get_first_slot(table, hypothesis.prefix_hash, arc.lm_state, hypothesis.start_frame)
    while table[slot] != NONE:
        other = state.hypotheses[table[slot]]
        other_arc = state.lattice.arcs[other.word_end_arc]
        is_same_word = (
            other.prefix_hash == hypothesis.prefix_hash
            and other.last_label == hypothesis.last_label
            and other.start_frame == hypothesis.start_frame
        )
        is_same_state = (
            other_arc.lm_state == arc.lm_state and other_arc.context_state == arc.context_state
        )
        if is_same_word and is_same_state:
            if _get_word_end_prob(state, other) >= _get_word_end_prob(state, hypothesis):
                return slot
            break
        slot = get_next_slot(table, slot)
    table[slot] = index
    return slot


@inline
def _recombine_or_add_node(
    state: SearchState, context: SearchContext, hypothesis: Record, group_best: Record
) -> None:
    """Point the hypothesis's arc at the target of `group_best`'s arc, or else at a new node."""
    nodes = state.lattice.nodes
    arc = state.lattice.arcs[hypothesis.word_end_arc]
    best_arc = state.lattice.arcs[group_best.word_end_arc]
    if best_arc.target == NONE:
        _add_target_node(state, group_best.word_end_arc)
    if arc.target != NONE:  # It is the best arc itself.
        return
    last_entry_frame = max(
        nodes[arc.source].last_entry_frame, nodes[best_arc.source].last_entry_frame
    )
    # No hypothesis entered either source node on this frame or the previous one.
    are_sources_inactive = last_entry_frame + context.steps_per_frame < state.status[0].frame
    keeps_topological_order = best_arc.target > arc.source
    prob_ratio = _get_word_end_prob(state, hypothesis) / _get_word_end_prob(state, group_best)
    if are_sources_inactive and keeps_topological_order and prob_ratio > 0:
        relative_score = math.log(prob_ratio) + best_arc.relative_score
        arc.target = best_arc.target
        arc.relative_score = min(relative_score, _MAX_RELATIVE_SCORE)
    else:
        _add_target_node(state, hypothesis.word_end_arc)


@inline
def _add_target_node(state: SearchState, arc_index: int) -> None:
    """Point the arc at a new node, as that node's best incoming arc."""
    lattice = state.lattice
    arc = lattice.arcs[arc_index]
    word_size = lattice.backpointers[arc.backpointer].word_size
    text_size = lattice.nodes[arc.source].text_size + word_size + 1  # With a space.
    arc.target = add_node(state, arc.lm_state, arc.context_state, arc_index, text_size)
    arc.relative_score = 0.0


@inline
def traverse_word_end_arc(
    state: SearchState, hypothesis: Record, label_prob: float
) -> tuple[int, float]:
    """Return the node in which the hypothesis starts its next word, and its `word_end_factor`.

    `label_prob` is the probability of the label that starts the word. The node's score, frames and
    `last_entry_frame` are updated, and so is the arc's text. The result is (NONE, 0) if the
    hypothesis has no arc, or was recombined into a better one.
    """
    if hypothesis.prefix_hash == EMPTY_PREFIX:
        return hypothesis.node, 1.0
    arc_index = hypothesis.word_end_arc
    if arc_index == NONE or state.lattice.arcs[arc_index].relative_score < 0:
        return NONE, 0.0
    status = state.status[0]
    arc = state.lattice.arcs[arc_index]
    target = state.lattice.nodes[arc.target]
    entry_prob = get_total_prob(hypothesis) * label_prob * arc.word_end_factor
    forward_score = status.log_scale + math.log(entry_prob)
    if forward_score > target.forward_score:
        target.forward_score = forward_score
        target.start_frame = hypothesis.start_frame
        target.end_frame = hypothesis.end_frame
        arc.backpointer = hypothesis.backpointer
    target.last_entry_frame = status.frame
    return arc.target, arc.word_end_factor


@inline
def add_final_node(state: SearchState, context: SearchContext) -> int:
    """Append the final node, with an end-of-sentence arc from each active hypothesis's node.

    All active hypotheses must be between words. Return DONE, or NEEDS_LM_SCORES before any change
    to the lattice.
    """
    status = state.status[0]
    active = state.hypotheses[: status.active_count]
    nodes = state.lattice.nodes
    arcs = state.lattice.arcs
    for hypothesis in active:  # `token_lm_score` is reused as scratch, under any kind of LM.
        hypothesis.token_lm_score = _score_end_of_sentence(state, context, hypothesis.lm_state)
    if status.pending_count:
        return NEEDS_LM_SCORES

    final_index = add_node(state, NONE, CONTEXT_ROOT, NONE, 0)
    final_node = nodes[final_index]
    final_node.start_frame = status.frame - 1  # Excluding the virtual frame.
    final_node.end_frame = status.frame - 1
    for hypothesis in active:
        arc_index = _add_arc(state, hypothesis.node, EMPTY_PREFIX, hypothesis.backpointer)
        arc = arcs[arc_index]
        arc.target = final_index
        arc.ngram_score = hypothesis.token_lm_score
        arc.non_acoustic_score = context.lm_weight * arc.ngram_score
        total_score = (
            status.log_scale + math.log(get_total_prob(hypothesis)) + arc.non_acoustic_score
        )
        arc.relative_score = total_score  # Made relative below, when the best total is known.
        if total_score > final_node.forward_score:
            final_node.forward_score = total_score
            final_node.best_incoming_arc = arc_index
            status.text_size = nodes[arc.source].text_size
    for arc in arcs[status.arc_count - len(active) : status.arc_count]:
        arc.relative_score = min(arc.relative_score - final_node.forward_score, _MAX_RELATIVE_SCORE)
    arcs[final_node.best_incoming_arc].relative_score = 0.0
    return DONE


@inline
def _score_end_of_sentence(state: SearchState, context: SearchContext, lm_state: int) -> float:
    """Return log P(</s> | lm_state).

    A token-level LM may have been trained with or without a separator after the last word, so the
    better of the two endings is used.
    """
    score, _ = score_word(state, context, lm_state, EOS)
    separator_word = context.grammar.separator_word
    if separator_word != NONE:
        separator_score, next_lm_state = score_word(state, context, lm_state, separator_word)
        if next_lm_state != NONE:
            end_score, _ = score_word(state, context, next_lm_state, EOS)
            score = max(score, separator_score + end_score)
    return score
