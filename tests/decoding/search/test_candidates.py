import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlm.decoding.search.candidates import (
    CANDIDATE_DTYPE,
    MAX_CANDIDATES,
    select_candidates,
    split_into_blocks,
)
from tests.helpers import SEEDS


@numba.njit
def call_select_candidates(emissions, row, token_beam, candidates):
    """`select_candidates` can be called only from compiled code."""
    return select_candidates(emissions, row, token_beam, MAX_CANDIDATES, candidates)


@given(
    SEEDS,
    st.sampled_from([np.float16, np.float32]),
    st.sampled_from([5, 64, 300]),
    st.floats(0, 12),
)
def test_select_candidates_matches_numpy(seed, dtype, label_count, token_beam):
    rng = np.random.default_rng(seed)
    logits = (rng.normal(size=(10, label_count)) * 5 + rng.normal() * 10).astype(dtype)
    logits[:, 1] = -np.inf
    [(_, _, emissions)] = split_into_blocks(logits)
    candidates = np.empty(label_count + 1, CANDIDATE_DTYPE)
    for frame, row in enumerate(logits.astype(np.float64)):
        top_labels = np.argsort(-row, kind="stable")[:MAX_CANDIDATES]
        expected_labels = top_labels[row[top_labels] - row.max() >= -token_beam]
        probs = np.exp(row[expected_labels] - row.max())
        count = call_select_candidates(emissions, frame, token_beam, candidates)
        assert candidates["label"][:count].tolist() == expected_labels.tolist()
        assert candidates["prob"][:count] == pytest.approx(probs / probs.sum())
