"""Hypothesis expansion: the CTC transitions of one frame.

An active hypothesis either emits a new label, which creates an *extension*, or keeps its key by
emitting the blank or repeating its last label. Extensions are written after the active hypotheses
and entered in the hash table, through which hypotheses with equal keys are merged. The key is
(lattice node, hash of the partial word, last label). A label has one or more *tokens*, each with a
text and word-boundary flags, and each gives its own extension.

A partial word carries an LM look-ahead: the best unigram score among the words that it can still
become, or its score so far as an OOV if that is higher. The n-gram score replaces the look-ahead
when the word ends. In a written word such as `well-known` or `24th`, each part has its own.
"""

import numpy as np

from asrlm.decoding.search.context import SearchContext
from asrlm.decoding.search.pruning import add_backpointer
from asrlm.decoding.search.recombination import traverse_word_end_arc
from asrlm.decoding.search.scoring import (
    convert_score_to_factor,
    get_beam_factor,
    get_total_prob,
    has_hotwords,
    score_word,
)
from asrlm.decoding.search.state import (
    EMPTY_PREFIX,
    NONE,
    START_NODE,
    SearchState,
    get_first_slot,
    get_next_slot,
)
from asrlm.decoding.search.traceback import find_previous_word_end
from asrlm.lm.ngram.oov_model import compute_spelling_score
from asrlm.lm.trie import OFF_TRIE, TRIE_ROOT, WORD_BOUNDARY, advance_trie, prefetch_trie_node
from asrlm.runtime.jit import inline, multiply_add
from asrlm.utils.arrays import Record

# For the words of a number: their letter-trigram score divided by their LM score, roughly.
_LETTER_TO_LM_SCORE_RATIO = 3.0


@inline
def start_word(state: SearchState, hypothesis: Record, node_index: int) -> None:
    """Put the hypothesis in a lattice node, with an empty partial word.

    Its probabilities, `last_label` and `last_token` are left to the caller.
    """
    node = state.lattice.nodes[node_index]
    hypothesis.node = node_index
    hypothesis.lm_state = node.lm_state
    hypothesis.context_state = node.context_state
    hypothesis.prefix_hash = EMPTY_PREFIX
    hypothesis.backpointer = NONE
    hypothesis.word_end_arc = NONE
    hypothesis.start_frame = 0
    hypothesis.end_frame = 0
    hypothesis.lm_lookahead = 0.0
    hypothesis.token_lm_score = 0.0
    _start_word_part(hypothesis)


@inline
def _start_word_part(hypothesis: Record) -> None:
    """Reset the trie node and the letter trigram, from which the look-ahead is computed."""
    hypothesis.trie_node = TRIE_ROOT
    hypothesis.second_last_class = WORD_BOUNDARY
    hypothesis.last_class = WORD_BOUNDARY
    hypothesis.letter_score = 0.0


@inline
def drop_partial_word(state: SearchState, hypothesis: Record) -> None:
    """Return a hypothesis that is inside a word to the start of that word."""
    previous_word_end = find_previous_word_end(state.lattice.backpointers, hypothesis.backpointer)
    start_word(state, hypothesis, hypothesis.node)
    hypothesis.backpointer = previous_word_end


@inline
def prefetch_extensions(state: SearchState, context: SearchContext, candidate_count: int) -> None:
    """Prefetch the trie nodes that this frame's extensions will read.

    The trie is far larger than the CPU cache, and many concurrent misses take as long as one.
    """
    trie = context.oov_model.trie
    for candidate in state.candidates[:candidate_count]:
        token = context.token_table.tokens[candidate.label]
        if token.trie_increment != 0 and not token.starts_word:
            for hypothesis in state.hypotheses[: state.status[0].active_count]:
                prefetch_trie_node(
                    trie, hypothesis.trie_node, token.trie_multiplier, token.trie_increment
                )


@inline
def extend_active_hypotheses(
    state: SearchState, context: SearchContext, candidate_count: int, best_prob: float
) -> tuple[int, float]:
    """Append the extensions of the active hypotheses by the non-blank candidates within the beam.

    `best_prob` is a lower bound on the best probability after this frame. Return the number of
    hypotheses, active ones included, and the raised bound.
    """
    cutoff_ratio = state.status[0].cutoff_ratio
    hypothesis_count = state.status[0].active_count
    for parent in state.hypotheses[:hypothesis_count]:
        beam_factor = get_beam_factor(context, parent)
        for candidate in state.candidates[:candidate_count]:
            if candidate.prob * get_total_prob(parent) * beam_factor < best_prob * cutoff_ratio:
                break  # The remaining candidates are less likely still.
            # In CTC, the same label is emitted twice only across a blank.
            is_repeat = candidate.label == parent.last_label
            prob = candidate.prob * (parent.prob_blank if is_repeat else get_total_prob(parent))
            is_blank = candidate.label == context.token_table.blank
            if is_blank or prob * beam_factor <= best_prob * cutoff_ratio:
                continue
            token_index = candidate.label
            while token_index != NONE:
                extension = state.hypotheses[hypothesis_count]
                extension_prob = prob * extend_hypothesis(
                    state, context, parent, hypothesis_count, token_index, candidate.prob
                )
                # A probability of 0 means that `extension` may not have been written.
                if extension_prob > 0 and (
                    extension_prob * get_beam_factor(context, extension) >= best_prob * cutoff_ratio
                ):
                    extension.last_label = candidate.label
                    extension.prob_blank = 0.0
                    extension.prob_non_blank = extension_prob
                    hypothesis_count, merged_prob = _insert_extension(state, hypothesis_count)
                    best_prob = max(best_prob, merged_prob)
                token_index = get_next_alternative(context, parent, token_index)
    return hypothesis_count, best_prob


@inline
def get_next_alternative(context: SearchContext, parent: Record, token_index: int) -> int:
    """Return the next token of the same label by which to extend `parent`, or NONE."""
    # Before the first word, a token that starts a word and one that continues a word give the same
    # hypothesis, which must be counted once. Only a closed vocabulary's trie can distinguish them.
    are_alternatives_equal = (
        parent.prefix_hash == EMPTY_PREFIX
        and parent.node == START_NODE
        and not context.grammar.is_closed_vocabulary
    )
    token = context.token_table.tokens[token_index]
    return NONE if are_alternatives_equal else token.next_alternative


@inline
def extend_hypothesis(
    state: SearchState,
    context: SearchContext,
    parent: Record,
    extension_index: int,
    token_index: int,
    label_prob: float,
) -> float:
    """Write `parent` extended by a token to `state.hypotheses[extension_index]`.

    Return the factor by which the non-acoustic scores change the probability. It is 0 if the
    extension is impossible or awaits a query to an external LM (KenLM). The extension's
    probabilities and `last_label` are left to the caller.
    """
    tokens = context.token_table.tokens
    token = tokens[token_index]
    extension = state.hypotheses[extension_index]
    word_end_factor = 1.0
    if token.starts_word or tokens[parent.last_token].ends_word:
        node_index, word_end_factor = traverse_word_end_arc(state, parent, label_prob)
        if node_index == NONE:
            return 0.0
        start_word(state, extension, node_index)
        if context.token_table.has_written_forms:
            extension.backpointer = parent.backpointer
    else:
        state.hypotheses[extension_index] = parent
    extension.last_token = token_index
    if token.text_end == token.text_start:  # A separator, or a marker such as <s>.
        return word_end_factor

    frame = state.status[0].frame
    if context.token_table.has_written_forms:
        _prepare_written_token(context, extension, parent.last_token, frame)
        if token.is_punctuation and extension.prefix_hash == EMPTY_PREFIX:
            return word_end_factor  # It starts no word, so it has no score and will get no arc.
    else:
        is_first_token = extension.prefix_hash == EMPTY_PREFIX
        extension.start_frame = frame if is_first_token else extension.start_frame
        extension.end_frame = frame + 1

    extension.trie_node = advance_trie(
        context.oov_model.trie, extension.trie_node, token.trie_multiplier, token.trie_increment
    )
    if context.grammar.is_closed_vocabulary and extension.trie_node == OFF_TRIE:
        return 0.0
    if token.lm_word != NONE and not _advance_token_lm(state, context, extension, token.lm_word):
        return 0.0

    extension.prefix_hash = multiply_add(
        extension.prefix_hash, token.hash_multiplier, token.hash_increment
    )
    extension.word_end_arc = NONE
    for letter in context.token_table.letters[token.letters_start : token.letters_end]:
        _append_letter(context, extension, letter)
    if context.grammar.has_readings and token.numeral_score < 0:
        _start_word_part(extension)  # `numeral_score` has replaced the score of its letters.

    previous_lookahead = np.float64(extension.lm_lookahead)
    lm_score = _estimate_word_score(context, extension) + extension.token_lm_score
    extension.lm_lookahead = context.lm_weight * lm_score + context.word_bonus
    return word_end_factor * convert_score_to_factor(extension.lm_lookahead - previous_lookahead)


@inline
def _prepare_written_token(
    context: SearchContext, extension: Record, previous_token_index: int, frame: int
) -> None:
    """Set the frames of an extension under written forms, and start a new part of its word."""
    token = context.token_table.tokens[extension.last_token]
    previous_token = context.token_table.tokens[previous_token_index]
    is_word_boundary = token.starts_word or previous_token.ends_word
    follows_punctuation = previous_token.ends_with_punctuation and not is_word_boundary
    is_first_token = extension.prefix_hash == EMPTY_PREFIX
    if is_first_token and not follows_punctuation:
        extension.start_frame = frame
    if token.is_punctuation:  # It can be emitted long after the word has been spoken.
        return
    extension.end_frame = frame + 1
    if is_first_token and follows_punctuation:  # The mark can be significant, as in `-5`.
        extension.prefix_hash = previous_token.hash_increment
    if context.grammar.has_readings and (follows_punctuation or token.numeral_score < 0):
        numeral_scale = 1 - _LETTER_TO_LM_SCORE_RATIO * context.internal_lm_scale
        extension.token_lm_score += _estimate_word_score(context, extension)
        extension.token_lm_score += numeral_scale * token.numeral_score
        _start_word_part(extension)


@inline
def _advance_token_lm(
    state: SearchState, context: SearchContext, hypothesis: Record, lm_word: int
) -> bool:
    """Score a token with the token-level LM. Return False if the query to the LM is pending.

    A word separator is scored with the first token of the next word, so repeating it costs nothing.
    """
    follows_word = hypothesis.prefix_hash == EMPTY_PREFIX and hypothesis.node != START_NODE
    separator_word = context.grammar.separator_word if follows_word else NONE
    for word in (separator_word, lm_word):
        if word != NONE and hypothesis.lm_state != NONE:
            log_prob, hypothesis.lm_state = score_word(state, context, hypothesis.lm_state, word)
            hypothesis.token_lm_score += log_prob
    return hypothesis.lm_state != NONE


@inline
def _append_letter(context: SearchContext, hypothesis: Record, letter: int) -> None:
    """Advance the hypothesis's letter trigram and its context-graph state by one letter."""
    letter_class = context.oov_model.letter_classes[letter]
    hypothesis.letter_score += context.oov_model.letter_trigrams[
        hypothesis.second_last_class, hypothesis.last_class, letter_class
    ]
    hypothesis.second_last_class = hypothesis.last_class
    hypothesis.last_class = letter_class
    if has_hotwords(context):
        column = context.context_graph.letter_classes[letter]
        hypothesis.context_state = context.context_graph.transitions[
            hypothesis.context_state, column
        ]


@inline
def _estimate_word_score(context: SearchContext, hypothesis: Record) -> float:
    """Return the look-ahead score of the hypothesis's partial word, in units of `lm_weight`."""
    oov_model = context.oov_model
    score = oov_model.unk_log_prob + compute_spelling_score(oov_model, hypothesis.letter_score)
    if hypothesis.trie_node != OFF_TRIE:
        score = max(oov_model.trie[hypothesis.trie_node].look_ahead, score)
    return score - context.internal_lm_scale * hypothesis.letter_score


@inline
def find_extension_slot(state: SearchState, hypothesis: Record) -> int:
    """Return the hash slot of the extension with the key of `hypothesis`, or else a free slot."""
    table = state.hash_table
    slot = get_first_slot(table, hypothesis.prefix_hash, hypothesis.node, hypothesis.last_label)
    while table[slot] != NONE:
        extension = state.hypotheses[table[slot]]
        # `&` makes one branch of the three comparisons.
        if (
            (extension.prefix_hash == hypothesis.prefix_hash)
            & (extension.node == hypothesis.node)
            & (extension.last_label == hypothesis.last_label)
        ):
            break
        slot = get_next_slot(table, slot)
    return slot


@inline
def _insert_extension(state: SearchState, hypothesis_count: int) -> tuple[int, float]:
    """Keep the extension at index `hypothesis_count`, or merge it into one with the same key.

    Return the new number of hypotheses and the total probability of that key.
    """
    extension = state.hypotheses[hypothesis_count]
    slot = find_extension_slot(state, extension)
    if state.hash_table[slot] != NONE:
        duplicate = state.hypotheses[state.hash_table[slot]]
        if _merge_hypotheses(duplicate, extension):
            duplicate.backpointer = extension.backpointer
        return hypothesis_count, get_total_prob(duplicate)
    state.hash_table[slot] = hypothesis_count
    extension.hash_slot = slot
    return hypothesis_count + 1, extension.prob_non_blank


@inline
def _merge_hypotheses(destination: Record, extension: Record) -> bool:
    """Move the probability of `extension` to `destination`, and return whether it was the higher.

    The more probable of the two supplies the word's frames. The caller sets the backpointer.
    """
    is_dominant = extension.prob_non_blank > get_total_prob(destination)
    if is_dominant:
        destination.start_frame = extension.start_frame
        destination.end_frame = extension.end_frame
    destination.prob_non_blank += extension.prob_non_blank
    extension.prob_non_blank = 0.0
    return is_dominant


@inline
def apply_blank_and_repeat(state: SearchState, context: SearchContext, best_prob: float) -> float:
    """Advance each active hypothesis by the blank and by a repeat of its last label.

    An extension with the same key is merged into it and left with probability 0. `best_prob` must
    cover the extensions; the result is the best probability of all hypotheses.
    """
    blank_prob = state.label_probs[context.token_table.blank]
    frame = state.status[0].frame
    for hypothesis in state.hypotheses[: state.status[0].active_count]:
        repeat_prob = state.label_probs[hypothesis.last_label]
        hypothesis.prob_blank = get_total_prob(hypothesis) * blank_prob
        hypothesis.prob_non_blank *= repeat_prob
        if repeat_prob > 0:  # Otherwise no extension ends in this label.
            is_repeat_dominant = hypothesis.prob_non_blank > hypothesis.prob_blank
            if context.token_table.has_written_forms:
                token = context.token_table.tokens[hypothesis.last_token]
                is_repeat_dominant &= not token.is_punctuation
            hypothesis.end_frame = frame + 1 if is_repeat_dominant else hypothesis.end_frame
            duplicate_index = state.hash_table[find_extension_slot(state, hypothesis)]
            if duplicate_index != NONE:
                extension = state.hypotheses[duplicate_index]
                is_dominant = _merge_hypotheses(hypothesis, extension)
                if is_dominant and context.token_table.has_written_forms:
                    hypothesis.backpointer = extension.backpointer
                    add_backpointer(state, context, hypothesis)
        best_prob = max(best_prob, get_total_prob(hypothesis))
    return best_prob
