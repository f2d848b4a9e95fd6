from functools import cache

import numpy as np
import pytest
from hypothesis import given

from asrlm import InputError
from asrlm.lattice.combination import alignment
from asrlm.lattice.combination.slots import VotingSlot
from tests.helpers import SEEDS

KEYS = ["", "a", "b", "c"]


def make_slot(votes):
    return VotingSlot(votes, {}, {}, 0.0, 0.0)


def make_random_network(rng):
    rows = rng.dirichlet(np.full(len(KEYS), 0.4), rng.integers(0, 7))
    return [make_slot(dict(zip(KEYS, row, strict=True))) for row in rows]


def compute_pair_cost(left, right):
    left_votes, right_votes = (slot.votes if slot else {"": 1.0} for slot in (left, right))
    return 1 - sum(vote * right_votes.get(key, 0) for key, vote in left_votes.items())


@given(SEEDS)
def test_alignment_has_least_cost_of_all_alignments(seed):
    rng = np.random.default_rng(seed)
    left, right = make_random_network(rng), make_random_network(rng)

    @cache
    def compute_min_cost(i, j):
        costs = []
        if i:
            costs.append(compute_min_cost(i - 1, j) + compute_pair_cost(left[i - 1], None))
        if j:
            costs.append(compute_min_cost(i, j - 1) + compute_pair_cost(None, right[j - 1]))
        if i and j:
            pair_cost = compute_pair_cost(left[i - 1], right[j - 1])
            costs.append(compute_min_cost(i - 1, j - 1) + pair_cost)
        return min(costs, default=0)

    pairs = list(alignment.align_networks(left, right))
    assert [slot for slot, _ in pairs if slot] == left
    assert [slot for _, slot in pairs if slot] == right
    total_cost = sum(compute_pair_cost(*pair) for pair in pairs)
    assert total_cost == pytest.approx(compute_min_cost(len(left), len(right)))


def test_long_networks_are_aligned_in_segments(monkeypatch):
    monkeypatch.setattr(alignment, "MAX_CELLS", 20_000)
    left = [make_slot({f"w{index}": 1.0}) for index in range(1000)]
    right = [slot for index, slot in enumerate(left) if index % 7]
    expected = [(slot, slot if index % 7 else None) for index, slot in enumerate(left)]
    assert list(alignment.align_networks(left, right)) == expected
    with pytest.raises(InputError, match="no phrase in common"):
        list(alignment.align_networks(left, [make_slot({"other": 1.0})] * 1000))
