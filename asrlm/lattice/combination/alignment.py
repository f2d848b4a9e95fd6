"""The alignment of two confusion networks that has the fewest expected word errors."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrlm.lattice.combination.slots import NO_WORD, VotingSlot
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

MAX_CELLS = 25_000_000  # The product of the numbers of slots that are aligned at once.

_SLOTS_PER_SEGMENT = 100  # Long networks are aligned in segments, so that the cost stays linear.
_MIN_ANCHOR_WORDS = 2  # A segment ends within a run of at least this many equal words.

SlotPair = tuple[VotingSlot | None, VotingSlot | None]  # None: that network has no slot here.


def align_networks(left: Sequence[VotingSlot], right: Sequence[VotingSlot]) -> Iterator[SlotPair]:
    """Yield each slot of both networks once, in order, with the slot that it is aligned to."""
    bounds = [(0, 0), *_iter_segment_bounds(left, right), (len(left), len(right))]
    for (left_start, right_start), (left_end, right_end) in pairwise(bounds):
        yield from _align_segment(left[left_start:left_end], right[right_start:right_end])


def _iter_segment_bounds(
    left: Sequence[VotingSlot], right: Sequence[VotingSlot]
) -> Iterator[tuple[int, int]]:
    """Yield pairs of slot indices at which the best words of both networks agree."""
    left_indices, right_indices = (
        [index for index, slot in enumerate(network) if slot.best_key] for network in (left, right)
    )
    left_keys = [left[index].best_key for index in left_indices]
    right_keys = [right[index].best_key for index in right_indices]
    segment_start = 0
    for run in Levenshtein.editops(left_keys, right_keys).as_matching_blocks():
        for offset in range(_MIN_ANCHOR_WORDS - 1, run.size):
            left_index = left_indices[run.a + offset]
            if left_index - segment_start >= _SLOTS_PER_SEGMENT:
                segment_start = left_index
                yield left_index, right_indices[run.b + offset]


def _align_segment(left: Sequence[VotingSlot], right: Sequence[VotingSlot]) -> list[SlotPair]:
    """Return the alignment whose cost, the probability that a pair disagrees, has the least sum."""
    if len(left) * len(right) > MAX_CELLS:
        raise InputError(
            f"{len(left):,} slots of one system and {len(right):,} of another have no phrase in "
            "common; check that both are transcripts of the same recording"
        )
    keys = dict.fromkeys([NO_WORD, *(key for slot in (*left, *right) for key in slot.votes)])
    columns = {key: column for column, key in enumerate(keys)}
    left_probabilities = _build_probabilities(left, columns)
    right_probabilities = _build_probabilities(right, columns)
    pair_costs = 1 - left_probabilities @ right_probabilities.T
    left_gap_costs = 1 - left_probabilities[:, 0]
    right_gap_totals = np.r_[0, np.cumsum(1 - right_probabilities[:, 0])]

    # totals[i, j] is the cost of left[:i] against right[:j], less that of right[:j] against gaps.
    # A gap opposite a right slot is then free, which makes each row a running minimum.
    pair_costs -= np.diff(right_gap_totals)
    totals = np.zeros((len(left) + 1, len(right) + 1))
    for row in range(len(left)):
        candidates = totals[row] + left_gap_costs[row]
        candidates[1:] = np.minimum(candidates[1:], totals[row, :-1] + pair_costs[row])
        totals[row + 1] = np.minimum.accumulate(candidates)

    pairs: list[SlotPair] = []
    row, column = len(left), len(right)
    while row or column:
        total = totals[row, column]
        diagonal = row - 1, column - 1
        if row and column and total == totals[diagonal] + pair_costs[diagonal]:
            row, column = diagonal
            pairs.append((left[row], right[column]))
        elif column and total == totals[row, column - 1]:
            column -= 1
            pairs.append((None, right[column]))
        else:
            row -= 1
            pairs.append((left[row], None))
    return pairs[::-1]


def _build_probabilities(slots: Sequence[VotingSlot], columns: dict[str, int]) -> Array:
    """Return the [slots, keys] votes, normalised within each slot."""
    votes = np.zeros((len(slots), len(columns)))
    for row, slot in enumerate(slots):
        for key, vote in slot.votes.items():
            votes[row, columns[key]] = vote
    return votes / votes.sum(axis=1, keepdims=True)
