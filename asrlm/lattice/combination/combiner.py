"""Minimum Bayes risk combination of several systems' outputs for one utterance.

This is confusion network combination (Evermann and Woodland, 2000). MBR decoding reduces each
lattice to a confusion network. The networks are aligned one after another, and each slot sums the
systems' posteriors, so that its best word has the fewest expected errors. For transcripts, which
have one word in each slot, it is NIST's ROVER with confidences.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from asrlm.data.display_forms import DisplayForms
from asrlm.data.transcript import Transcript
from asrlm.lattice.combination.alignment import align_networks
from asrlm.lattice.combination.slots import (
    NO_WORD,
    SystemOutput,
    VotingSlot,
    build_system_slots,
    get_best_word,
    iter_voting_slots,
    make_key,
)
from asrlm.lattice.combination.written_forms import restore_written_forms
from asrlm.lattice.lattice import ArcTuple, Lattice
from asrlm.utils.errors import InputError

# Scales the votes for no word, as ROVER's null confidence does. A recogniser omits speech more
# often than it invents any, and is then sure that there is nothing.
NO_WORD_SCALE = 0.7

_TIE_BREAK = 1e-4  # Subtracted from the score of each word but the best of its slot.


def combine(systems: Iterable[SystemOutput], weights: Sequence[float] | None = None) -> Lattice:
    """Return a lattice whose best path has the fewest expected errors under all of `systems`.

    Args:
        systems: Each system's output for the same audio: a `Lattice`, which can be an N-best list,
            a `Transcript` or a text. Ties, and case and punctuation, go to the earliest.
        weights: The relative weight of each system. They are equal by default.

    Returns:
        A confusion network. Its only score, `posterior`, is the log of a word's share of the votes.
    """
    outputs = _validate_systems(systems)
    weights = normalise_weights(weights, len(outputs))
    networks = [build_system_slots(output) for output in outputs]
    best_words = [list(filter(None, map(get_best_word, network))) for network in networks]
    best_keys = [set(map(make_key, words)) for words in best_words]

    slots: list[VotingSlot] = []
    for index, (network, weight) in enumerate(zip(networks, weights, strict=True)):
        other_keys = set().union(*best_keys[:index], *best_keys[index + 1 :])
        system_slots = list(iter_voting_slots(network, index, weight, other_keys))
        slots = [
            _merge_slots(earlier, sum(weights[:index]), added, weight)
            for earlier, added in align_networks(slots, system_slots)
        ]

    lattices = [output for output in outputs if isinstance(output, Lattice)]
    display_forms = DisplayForms(
        separator=lattices[0].display_forms.separator if lattices else " ",
        forms={key: form for item in lattices for key, form in item.display_forms.forms.items()},
    )
    texts = [" ".join(words) for words in best_words]
    slots = restore_written_forms(list(map(_scale_no_word, slots)), texts, display_forms.separator)
    return replace(
        _build_lattice(slots),
        id=lattices[0].id if lattices else "",
        reference=next((item.reference for item in lattices if item.reference is not None), None),
        display_forms=display_forms,
    )


def normalise_weights(weights: Sequence[float] | None, system_count: int) -> list[float]:
    """Return a weight for each system, with a sum of 1. Raise InputError for invalid `weights`."""
    weights = [1.0] * system_count if weights is None else list(weights)
    if len(weights) != system_count or not all(0 < weight < math.inf for weight in weights):
        raise InputError(f"`weights` must be {system_count} numbers > 0, got {weights}")
    return [weight / sum(weights) for weight in weights]


def _validate_systems(systems: Iterable[SystemOutput]) -> list[SystemOutput]:
    outputs = [] if isinstance(systems, Lattice | Transcript | str) else list(systems)
    if not outputs or not all(isinstance(item, Lattice | Transcript | str) for item in outputs):
        raise InputError("`systems` must be a list with a lattice, transcript or text for each")
    return outputs


def _merge_slots(
    earlier: VotingSlot | None, earlier_weight: float, added: VotingSlot | None, added_weight: float
) -> VotingSlot:
    """Return the sum of two aligned slots. A missing one gives its whole weight to NO_WORD."""
    earlier = earlier or _make_empty_slot(earlier_weight)
    added = added or _make_empty_slot(added_weight)
    votes = dict(earlier.votes)
    for key, vote in added.votes.items():
        votes[key] = votes.get(key, 0.0) + vote
    # The times are those of the earliest system that has both a word and times.
    timed = max(earlier, added, key=lambda slot: (slot.end > 0, bool(slot.system_words)))
    return VotingSlot(
        votes={key: vote for key, vote in votes.items() if vote > 0},
        forms={**added.forms, **earlier.forms},
        system_words={**earlier.system_words, **added.system_words},
        start=timed.start,
        end=timed.end,
    )


def _make_empty_slot(weight: float) -> VotingSlot:
    return VotingSlot({NO_WORD: weight}, {NO_WORD: NO_WORD}, {}, 0.0, 0.0)


def _scale_no_word(slot: VotingSlot) -> VotingSlot:
    votes = {key: vote if key else vote * NO_WORD_SCALE for key, vote in slot.votes.items()}
    return replace(slot, votes=votes)


def _build_lattice(slots: Sequence[VotingSlot]) -> Lattice:
    """Return a linear lattice with the alternatives of each slot, whose times never decrease."""
    arcs: list[ArcTuple] = []
    next_inner_node = len(slots) + 1  # Nodes 0 to len(slots) are the boundaries of the slots.
    word_end = 0.0
    for index, slot in enumerate(slots):
        start = max(slot.start, word_end)
        end = max(slot.end, start)
        if slot.best_key:
            word_end = end
        total_votes = sum(slot.votes.values())
        for key, vote in slot.votes.items():
            # An alternative to a word such as `24` is a phrase, and becomes a chain of arcs.
            is_best = key == slot.best_key
            words = key.split() if " " in key and not is_best else [slot.forms[key]]
            nodes = [index, *range(next_inner_node, next_inner_node + len(words) - 1), index + 1]
            next_inner_node += len(words) - 1
            score = math.log(vote / total_votes) - (0.0 if is_best else _TIE_BREAK)
            step = (end - start) / len(words)
            for offset, word in enumerate(words):
                times = round(start + offset * step, 3), round(start + (offset + 1) * step, 3)
                arcs.append((nodes[offset], nodes[offset + 1], word, *times, score / len(words)))
    arcs = arcs or [(0, 1, NO_WORD, 0.0, 0.0, 0.0)]
    return Lattice.from_arcs(arcs, {"posterior": 1.0}, end=max(len(slots), 1))
