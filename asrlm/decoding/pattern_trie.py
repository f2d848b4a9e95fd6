"""The construction of the context graph's automaton (see context_graph.py) from its patterns.

A *pattern* is a sequence of letters that ends with WORD_BOUNDARY. The patterns are inserted into a
trie whose children are a dense table, and the failure arcs are then folded into the same table.
"""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from asrlm.decoding.search.context import CONTEXT_ROOT, CONTEXT_STATE_DTYPE, ContextGraph
from asrlm.lm.trie import WORD_BOUNDARY
from asrlm.runtime.jit import kernel
from asrlm.utils.arrays import Array, make_record_dtype
from asrlm.utils.errors import InputError

PatternBiases = Mapping[tuple[int, ...], float]

MAX_TRANSITIONS = 250_000_000  # 4 bytes each.

_MISMATCH_STATE = CONTEXT_ROOT + 1  # Inside a word that is part of no match. Infixes start here.
_NO_STATE = CONTEXT_ROOT  # The root is no state's child.
_FIXED_STATE_COUNT = 3  # The root, _MISMATCH_STATE and its failure state.
_MIN_UTF8_LEAD_BYTE = 0xC0
# Limits, in natural logs, on how far a partial match widens the beams.
_MAX_BEAM_MARGIN = 80.0
_MAX_PENALTY_MARGIN = 8.0

_STATE_DTYPE = make_record_dtype(
    match_score=np.float64,  # The bias of the pattern that ends in the state, or 0.
    beam_margin=np.float64,  # The highest bias * matched fraction of a pattern through the state.
    penalty_margin=np.float64,  # The magnitude of the most negative bias of such a pattern.
    # For the last state of an infix, the state that consumes the rest of the word, whose child for
    # WORD_BOUNDARY has the bias. Otherwise _NO_STATE.
    pending_state=np.int32,
    is_queued=np.bool_,  # A state of an infix can have two parents.
)


class _Patterns(NamedTuple):
    """Patterns as flat arrays."""

    letters: Array  # The patterns, concatenated.
    ends: Array  # [patterns]: the end of each in `letters`.
    biases: Array  # [patterns], in natural logs.

    @classmethod
    def from_biases(cls, pattern_biases: PatternBiases) -> "_Patterns":
        """Return the keys and the values of the mapping."""
        return cls(
            letters=np.fromiter(chain.from_iterable(pattern_biases), np.int32),
            ends=np.fromiter(map(len, pattern_biases), np.int64).cumsum(),
            biases=np.fromiter(pattern_biases.values(), np.float64),
        )


class _PatternTrie:
    """A trie in arrays that are sized for the worst case. Unused pages take no memory."""

    def __init__(self, letter_classes: Array, class_count: int, max_state_count: int) -> None:
        self._letter_classes = letter_classes
        capacity = min(max_state_count, MAX_TRANSITIONS // class_count)
        self._transitions = np.zeros((capacity, class_count), np.int32)
        self._states = np.zeros(capacity, _STATE_DTYPE)
        self._state_count = _MISMATCH_STATE + 1
        self._scoring_states = np.empty(0, np.int64)

    def add_patterns(self, patterns: _Patterns) -> None:
        """Add patterns that match whole words."""
        end_states = self._add_paths(CONTEXT_ROOT, patterns)[patterns.ends - 1]
        self._states["match_score"][end_states] = patterns.biases

    def add_infix_patterns(self, patterns: _Patterns) -> None:
        """Add patterns that match anywhere, also with word boundaries between their characters."""
        states, transitions = self._states, self._transitions
        biases, bias_indices = np.unique(patterns.biases, return_inverse=True)
        pending_states = self._add_states(len(biases))
        self._scoring_states = self._add_states(len(biases))
        transitions[pending_states] = pending_states[:, np.newaxis]
        transitions[pending_states, WORD_BOUNDARY] = self._scoring_states
        states["match_score"][self._scoring_states] = biases
        states["beam_margin"][pending_states] = biases.clip(min=0)
        states["penalty_margin"][pending_states] = (-biases).clip(min=0)

        path_states = self._add_paths(_MISMATCH_STATE, patterns)
        states["pending_state"][path_states[patterns.ends - 2]] = pending_states[bias_indices]

        # After a boundary between two characters, the same letters can follow as before it.
        is_inner_letter = patterns.letters[:-1] != WORD_BOUNDARY
        precedes_character = is_inner_letter & (patterns.letters[1:] >= _MIN_UTF8_LEAD_BYTE)
        inner_states = np.unique(path_states[:-1][precedes_character])
        without_boundary = inner_states[transitions[inner_states, WORD_BOUNDARY] == _NO_STATE]
        transitions[without_boundary, WORD_BOUNDARY] = self._add_states(len(without_boundary))
        boundary_states = transitions[inner_states, WORD_BOUNDARY]
        transitions[boundary_states] = transitions[inner_states]
        transitions[boundary_states, WORD_BOUNDARY] = _NO_STATE
        for margin in ("beam_margin", "penalty_margin"):
            states[margin][boundary_states] = states[margin][inner_states]

    def finish(self) -> ContextGraph:
        """Fold the failure arcs into the transitions, and return the automaton."""
        state_count = self._state_count
        # The failure state of _MISMATCH_STATE. Nothing leads to it, so the result omits it.
        (default_state,) = self._add_states(1)
        self._transitions[default_state] = _MISMATCH_STATE
        self._transitions[default_state, WORD_BOUNDARY] = CONTEXT_ROOT
        roots = [(_MISMATCH_STATE, default_state), (CONTEXT_ROOT, _MISMATCH_STATE)]
        roots += [(state, CONTEXT_ROOT) for state in self._scoring_states.tolist()]
        queue = np.empty((state_count, 2), np.int32)
        queue[: len(roots)] = roots
        _fold_failure_arcs(self._transitions, self._states, queue, len(roots))

        scores = self._states[:state_count]
        states = np.empty(state_count, CONTEXT_STATE_DTYPE)
        states["match_score"] = scores["match_score"]
        states["beam_factor"] = np.exp(np.minimum(scores["beam_margin"], _MAX_BEAM_MARGIN))
        states["penalty_margin"] = np.minimum(scores["penalty_margin"], _MAX_PENALTY_MARGIN)
        return ContextGraph(self._transitions[:state_count], self._letter_classes, states)

    def _add_paths(self, start_state: int, patterns: _Patterns) -> Array:
        """Add each pattern from `start_state`, and return the state after each letter."""
        classes = self._letter_classes[patterns.letters]
        path_states = np.empty_like(classes)
        new_state_count = _insert_patterns(
            self._transitions,
            self._states,
            self._state_count,
            start_state,
            classes,
            patterns.ends,
            patterns.biases,
            path_states,
        )
        self._add_states(new_state_count)
        return path_states

    def _add_states(self, count: int) -> Array:
        """Return `count` unused states, or raise InputError if there are too few."""
        self._state_count += count
        if self._state_count > len(self._states):
            raise InputError(
                f"`hotwords` need over {len(self._states):,} states with "
                f"{self._transitions.shape[1]:,} letters each, and the limit is "
                f"{MAX_TRANSITIONS:,} transitions"
            )
        return np.arange(self._state_count - count, self._state_count)


def build_automaton(
    pattern_biases: PatternBiases, infix_biases: PatternBiases, letter_count: int
) -> ContextGraph:
    """Return the automaton of patterns of whole words and of infixes, which are UTF-8 bytes."""
    patterns, infixes = map(_Patterns.from_biases, (pattern_biases, infix_biases))
    # Each letter of a pattern is a class, and all other letters share the last one. WORD_BOUNDARY
    # is the lowest letter, 0, so it is also its own class.
    used_letters = np.union1d(patterns.letters, infixes.letters)
    letter_classes = np.full(letter_count, len(used_letters), np.int32)
    letter_classes[used_letters] = np.arange(len(used_letters))
    # Besides the states of its letters, an infix has fewer for boundaries, and two for its bias.
    max_state_count = _FIXED_STATE_COUNT + len(patterns.letters) + 3 * len(infixes.letters)
    trie = _PatternTrie(letter_classes, len(used_letters) + 1, max_state_count)
    trie.add_patterns(patterns)
    if infix_biases:
        trie.add_infix_patterns(infixes)
    return trie.finish()


@kernel
def _insert_patterns(
    children: Array,
    states: Array,
    state_count: int,
    start_state: int,
    letter_classes: Array,
    ends: Array,
    biases: Array,
    path_states: Array,
) -> int:
    """Add the patterns with their margins, fill `path_states`, and return the new states' count.

    If `states` is too short, stop with a count that exceeds its unused part.
    """
    next_state = state_count
    start = 0
    for pattern, end in enumerate(ends):
        state, bias = start_state, biases[pattern]
        for index in range(start, end):
            if index > start:
                # The fraction counts the next letter, but not the pattern's last WORD_BOUNDARY.
                matched_fraction = min((index - start + 1) / (end - start - 1), 1)
                record = states[state]
                record.beam_margin = max(record.beam_margin, bias * matched_fraction)
                record.penalty_margin = max(record.penalty_margin, -bias)
            if children[state, letter_classes[index]] == _NO_STATE:
                children[state, letter_classes[index]] = next_state
                next_state += 1
                if next_state > len(states):
                    return next_state - state_count
            state = path_states[index] = children[state, letter_classes[index]]
        start = end
    return next_state - state_count


@kernel
def _fold_failure_arcs(transitions: Array, states: Array, queue: Array, queue_length: int) -> None:
    """Replace each missing child in `transitions`, and complete the scores of `states`.

    In breadth-first order, each state inherits the transitions and scores of its failure state: the
    state of its longest proper suffix that begins at a word start, or that is part of an infix.
    The rows of `queue` are a state and its failure state.
    """
    index = 0
    while index < queue_length:
        state, failure_state = queue[index, 0], queue[index, 1]
        index += 1
        record = states[state]
        if record.pending_state != _NO_STATE:
            failure_state = record.pending_state
        failure_record = states[failure_state]
        record.match_score += failure_record.match_score
        record.beam_margin = max(record.beam_margin, failure_record.beam_margin)
        record.penalty_margin = max(record.penalty_margin, failure_record.penalty_margin)
        for letter_class in range(transitions.shape[1]):
            child = transitions[state, letter_class]
            if child == _NO_STATE:
                transitions[state, letter_class] = transitions[failure_state, letter_class]
            elif not states[child].is_queued:
                states[child].is_queued = True
                queue[queue_length, 0] = child
                queue[queue_length, 1] = transitions[failure_state, letter_class]
                queue_length += 1
