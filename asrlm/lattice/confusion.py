"""Confusion networks ("sausages") by minimum Bayes risk (MBR) decoding.

The hypothesis starts as the best path. Each iteration aligns the lattice to it by expected edit
distance (see mbr.py) and puts the word with the highest posterior into each slot, until no slot
changes. The posteriors of the last alignment form the confusion network.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from asrlm.data.transcript import Transcript
from asrlm.lattice.arcs import Arcs, LatticeView
from asrlm.lattice.mbr import END_TIME, POSTERIOR, START_TIME, LatticeSegment, align_to_slots
from asrlm.lattice.paths import EPSILON, compute_forward_backward
from asrlm.lattice.variants import restore_written_forms
from asrlm.text.normalisation import make_variant_key
from asrlm.utils.arrays import Array

_WORDS_PER_SEGMENT = 100  # A long lattice is aligned in segments, so that the cost stays linear.
_MAX_ITERATIONS = 20
_MIN_POSTERIOR = 1e-6  # Words at or below this are omitted from their slot.
_TIE_BREAK = 1e-9  # Added to the posterior of a slot's current word.

_LatticeT = TypeVar("_LatticeT", bound=LatticeView)


class Slot(NamedTuple):
    """One position of a confusion network, with the words that compete for it."""

    start: float  # Seconds.
    end: float  # Seconds.
    words: dict[str, float]  # The posterior of each word, highest first. "" is no word.


@dataclass(frozen=True)
class ConfusionNetwork(Generic[_LatticeT]):
    """A sequence of slots, each a probability distribution over words."""

    # A linear lattice with a node between slots. Its only score, `posterior`, is a log posterior.
    lattice: _LatticeT
    risk: float  # An upper bound on the expected number of word errors in `best()`.

    def best(self) -> Transcript:
        """Return the MBR hypothesis: the word with the highest posterior in each slot."""
        return self.lattice.best()

    @property
    def slots(self) -> list[Slot]:
        """The slots in time order; empty if the lattice has no words."""
        arcs = self.lattice.arcs
        if not arcs.word.any():
            return []
        words = [self.lattice.words[word] for word in arcs.word.tolist()]
        posteriors = np.exp(arcs.scores[:, 0]).tolist()
        alternatives = list(zip(words, posteriors, strict=True))
        arc_offsets = np.searchsorted(arcs.source, np.arange(self.lattice.node_count))
        slots = []
        for first_arc, end_arc in pairwise(arc_offsets.tolist()):
            start, end = arcs.times[first_arc].tolist()
            slots.append(Slot(start, end, dict(alternatives[first_arc:end_arc])))
        return slots


class _SlotArrays(NamedTuple):
    """A slot before its times are made monotonic."""

    words: Array  # The lattice's variant ids, highest posterior first.
    posteriors: Array  # One for each word.
    times: Array  # [2]: the mean start and end of the best word other than epsilon.


def build_confusion_arcs(lattice: LatticeView) -> tuple[list[str], Arcs, float]:
    """Return the words and arcs of the lattice's confusion network, and its best path's Bayes risk.

    The arcs from node i to node i + 1 are slot i. They have one score column, the log posterior,
    which sums the written variants of a word.
    """
    total_risk = 0.0
    slots: list[_SlotArrays] = []
    arc_slots = []  # For each segment, the index in `slots` of each arc, or -1.
    for segment, word_map, best_words in _split_into_segments(lattice):
        risk, statistics, segment_arc_slots = _decode_segment(segment, best_words)
        total_risk += risk
        has_words = (statistics[:, EPSILON + 1 :, POSTERIOR] > _MIN_POSTERIOR).any(axis=1)
        slot_indices = np.where(has_words, len(slots) + np.cumsum(has_words) - 1, -1)
        arc_slots.append(np.append(slot_indices, -1)[segment_arc_slots])
        slots += [_build_slot(row, word_map) for row in statistics[has_words]]
    if not slots:  # A lattice needs at least one arc.
        slots.append(_SlotArrays(np.array([EPSILON]), np.ones(1), np.zeros(2)))
    arcs = _build_arcs(slots)
    words = list(lattice.words)
    if words == list(map(make_variant_key, words)):  # There is no case or punctuation.
        return words, arcs, total_risk
    arc_words = restore_written_forms(lattice, arcs, np.concatenate(arc_slots))
    word_ids = {word: index for index, word in enumerate(dict.fromkeys(["", *arc_words]))}
    arcs = arcs._replace(word=np.array([word_ids[word] for word in arc_words], np.int32))
    return list(word_ids), arcs, total_risk


def _split_into_segments(lattice: LatticeView) -> Iterator[tuple[LatticeSegment, Array, Array]]:
    """Cut the lattice about every _WORDS_PER_SEGMENT words, at nodes that lie on every path.

    Yield each segment, the map from its word ids to variant ids, and its words of the best path.
    """
    arcs = lattice.arcs._replace(word=lattice.variant_ids[lattice.arcs.word])
    arc_scores = lattice.weighted_scores / lattice.temperature
    forward, _ = compute_forward_backward(
        arcs.source, arcs.target, arc_scores, is_log_semiring=True
    )
    # Each arc's fraction of the forward probability of its target node.
    log_fractions = forward[arcs.source] + arc_scores - forward[arcs.target]
    forward_fractions = np.exp(np.minimum(log_fractions, 0))
    best_path = lattice.find_best_arcs()
    best_word_arcs = best_path[arcs.word[best_path] != EPSILON]

    # An inner node lies on every path if no arc from an earlier node leads beyond it.
    first_arcs = np.searchsorted(arcs.source, np.arange(1, lattice.node_count - 1))
    max_targets_before = np.maximum.accumulate(arcs.target)[first_arcs - 1]
    candidate_cuts = first_arcs[max_targets_before == arcs.source[first_arcs]]
    segment_indices = np.searchsorted(best_word_arcs, candidate_cuts) // _WORDS_PER_SEGMENT
    cuts = candidate_cuts[np.diff(segment_indices, prepend=0) > 0].tolist()

    for first_arc, end_arc in pairwise([0, *cuts, len(lattice)]):
        segment_arcs = arcs.take(slice(first_arc, end_arc))
        first_node = arcs.source[first_arc]
        word_map = np.union1d(segment_arcs.word, [EPSILON])
        segment = LatticeSegment(
            source=segment_arcs.source - first_node,
            target=segment_arcs.target - first_node,
            word=np.searchsorted(word_map, segment_arcs.word),
            times=np.ascontiguousarray(segment_arcs.times, np.float64),
            forward_fraction=forward_fractions[first_arc:end_arc],
        )
        first_word, end_word = np.searchsorted(best_word_arcs, [first_arc, end_arc])
        yield segment, word_map, segment.word[best_word_arcs[first_word:end_word] - first_arc]


def _decode_segment(segment: LatticeSegment, hypothesis: Array) -> tuple[float, Array, Array]:
    """Refine `hypothesis` until it converges, and return the last result of `align_to_slots`."""
    for _ in range(_MAX_ITERATIONS):
        slots = np.full(2 * len(hypothesis) + 1, EPSILON)  # Epsilon on each side of every word.
        slots[1::2] = hypothesis
        risk, statistics, arc_slots = align_to_slots(segment, slots)
        posteriors = statistics[:, :, POSTERIOR].copy()
        posteriors[np.arange(len(slots)), slots] += _TIE_BREAK
        best_words = posteriors.argmax(axis=1)
        if (best_words == slots).all():
            break
        hypothesis = best_words[best_words != EPSILON]
    return risk, statistics, arc_slots


def _build_slot(statistics: Array, word_map: Array) -> _SlotArrays:
    """Return the slot that the alignment `statistics` [words, 3] describe."""
    posteriors = statistics[:, POSTERIOR]
    words = np.flatnonzero(posteriors > _MIN_POSTERIOR)
    words = words[np.argsort(-posteriors[words], kind="stable")]
    best_word = words[words != EPSILON][0]
    times = statistics[best_word, [START_TIME, END_TIME]] / posteriors[best_word]
    return _SlotArrays(word_map[words], posteriors[words], times)


def _build_arcs(slots: Sequence[_SlotArrays]) -> Arcs:
    """Return an arc for each word of each slot, with times adjusted so that slots do not overlap.

    A slot whose best word is epsilon is shortened so that it does not delay the next word.
    """
    times = np.array([slot.times for slot in slots])
    has_word = np.array([slot.words[0] != EPSILON for slot in slots])
    times[has_word] = _make_monotonic(times[has_word])
    word_starts = np.where(has_word, times[:, 0], np.inf)
    next_word_starts = np.minimum.accumulate(word_starts[::-1])[::-1]
    times[~has_word] = np.minimum(times, next_word_starts[:, None])[~has_word]
    times = _make_monotonic(times).round(3)

    source = np.repeat(np.arange(len(slots), dtype=np.int32), [len(slot.words) for slot in slots])
    word = np.concatenate([slot.words for slot in slots]).astype(np.int32)
    posteriors = np.concatenate([slot.posteriors for slot in slots])
    scores = np.log(np.minimum(posteriors, 1))[:, None]
    return Arcs(source, source + 1, word, times[source], scores)


def _make_monotonic(times: Array) -> Array:
    """Return (start, end) rows in which no time is earlier than the one before it."""
    return np.maximum.accumulate(times.ravel()).reshape(-1, 2)
