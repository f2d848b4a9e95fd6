"""The total probability of a set of words."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlm.lm.ngram.mass import WordSetMass
from tests.helpers import SEEDS, make_ngram, make_random_sentences
from tests.lm.ngram.helpers import WORDS, compute_next_word_probs


@given(SEEDS, st.sampled_from([(), (0, 1), (2, 2, 3)]))
def test_word_set_mass_equals_sum_over_normalised_distribution(seed, prune):
    rng = np.random.default_rng(seed)
    lm = make_ngram(make_random_sentences(rng, WORDS, 60), 4, prune)
    is_member = rng.random(len(lm.vocabulary)) < 0.5
    states = rng.permutation(len(lm.store.shorter))[:30]
    probs = np.array([compute_next_word_probs(lm, state) for state in states])
    assert probs.sum(axis=1) == pytest.approx(1, abs=1e-4)
    expected = probs[:, is_member].sum(axis=1)
    assert WordSetMass(lm.store, is_member)(states) == pytest.approx(expected)
