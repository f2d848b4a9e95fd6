from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from asrlm import Decoder
from asrlm.decoding.search import compaction
from asrlm.decoding.search.state import SearchState
from tests.decoding.helpers import AB_LABEL_SETS
from tests.helpers import LETTERS, SEEDS, make_random_log_probs


@given(SEEDS, AB_LABEL_SETS, st.sampled_from([None, "lm"]))
def test_compact_and_resize_does_not_change_lattice(ab_bigram, seed, labels, vocabulary):
    log_probs = make_random_log_probs(np.random.default_rng(seed), 300, len(labels), 3)

    def decode_with_capacity(hypothesis_capacity, lattice_capacity):
        capacities = (hypothesis_capacity, lattice_capacity)
        with mock.patch.object(SearchState.allocate.__func__, "__defaults__", capacities):
            return Decoder(labels, ab_bigram, vocabulary=vocabulary).lattice(log_probs)

    actual = decode_with_capacity(2, 8)
    expected = decode_with_capacity(1 << 12, 1 << 17)
    assert actual.words == expected.words
    assert all(map(np.array_equal, actual.arcs, expected.arcs))


def test_arc_limit_prunes_lattice_but_keeps_best_path(monkeypatch):
    log_probs = make_random_log_probs(np.random.default_rng(0), 10_000, len(LETTERS), 3)
    unlimited = Decoder(LETTERS, max_hypotheses=30).lattice(log_probs)
    monkeypatch.setattr(compaction, "_BASE_MAX_ARCS", 0)
    monkeypatch.setattr(compaction, "_MAX_ARCS_PER_FRAME", 0.1)
    limited = Decoder(LETTERS, max_hypotheses=30).lattice(log_probs)
    assert limited.best().text == unlimited.best().text
    assert len(limited) < len(unlimited) / 2
