"""The total probability that an n-gram model assigns to a set of words, in any context."""

import math

import numpy as np

from asrlm.lm.ngram.store import (
    ROOT,
    Store,
    advance_state,
    get_arc_log_prob,
    get_arc_word,
    get_backoff_weight,
)
from asrlm.runtime.jit import inline, kernel
from asrlm.utils.arrays import Array

_NOT_COMPUTED = 0.0
_MIN_MASS = 1e-300  # Keeps a computed mass distinct from _NOT_COMPUTED.


class WordSetMass:
    """Computes the sum of P(w | state) over a fixed set of words, memoised by state.

    No loop over the set is needed. A state is a context h. If h' is its backoff state (`shorter`),
    and E contains the words w of the set for which the model has the n-gram "h w", then

        mass(h) = sum_E P(w | h) + backoff(h) * (mass(h') - sum_E P(w | h')).

    Args:
        store: The model.
        is_member: bool [vocabulary_size], whether each word is in the set.
    """

    def __init__(self, store: Store, is_member: Array) -> None:
        self._store = store
        self._is_member = is_member
        self._masses = np.zeros(len(store.shorter))  # By state; initially _NOT_COMPUTED.

    def __call__(self, states: Array) -> Array:
        """Return the float64 probability (not its logarithm) of the set in each state."""
        _fill_masses(self._store, self._is_member, states.astype(np.int32), self._masses)
        return self._masses[states]


@kernel
def _fill_masses(store: Store, is_member: Array, states: Array, masses: Array) -> None:
    """Compute the missing `masses` of `states` and their backoff states, shortest context first."""
    for state in states:
        while masses[state] == _NOT_COMPUTED:
            shortest = state
            while shortest != ROOT and masses[store.shorter[shortest]] == _NOT_COMPUTED:
                shortest = store.shorter[shortest]
            masses[shortest] = max(_compute_mass(store, is_member, shortest, masses), _MIN_MASS)


@inline
def _compute_mass(store: Store, is_member: Array, state: int, masses: Array) -> float:
    """Return mass(state). Unless `state` is ROOT, its backoff state must be in `masses`."""
    backoff_state = store.shorter[state]
    explicit_mass = 0.0
    lower_mass = masses[backoff_state]
    for arc in range(store.first_arc[state], store.first_arc[state + 1]):
        word = get_arc_word(store, arc)
        if is_member[word]:
            explicit_mass += math.exp(np.float64(get_arc_log_prob(store, arc)))
            if state != ROOT:
                lower_log_prob, _ = advance_state(store, backoff_state, word)
                lower_mass -= math.exp(lower_log_prob)
    backoff_weight = math.exp(np.float64(get_backoff_weight(store, state)))
    return explicit_mass + backoff_weight * max(lower_mass, 0.0)
