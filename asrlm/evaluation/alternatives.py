"""Texts with sclite's alternations, `{ a / b / @ }`, and optional words, `(uh)`.

Any one branch of an alternation is correct, and `@` is the empty branch.

Such a reference is parsed into a sequence of slots, like a confusion network: each slot is a list
of alternative texts, and plain text is a slot with one alternative. A backward pass of the
edit-distance recursion gives the minimum cost of the remaining slots from each hypothesis position.
A forward pass then selects, slot by slot, the alternative that lies on a best alignment. The
hypothesis can have alternatives too, so its positions are the nodes of a graph. The costs are
symmetric, so it is then resolved in the same way against the selected reference.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrlm.evaluation.alignment import ERROR_COST, SUBSTITUTION_PENALTY
from asrlm.evaluation.word_graph import Alternative, EditCosts, Slots, WordGraph
from asrlm.text.alternations import parse_alternations
from asrlm.text.normalisation import ALTERNATIVES_PATTERN
from asrlm.text.scoring import load_scoring_rules
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

_MAX_TABLE_CELLS = 50_000_000  # Slots times words of the other text; each cell takes 8 bytes.

# These minimise the number of errors, and break ties as sclite does.
_MIN_ERROR_COSTS = EditCosts(
    substitution=ERROR_COST + SUBSTITUTION_PENALTY,
    indel=ERROR_COST,
    omission=SUBSTITUTION_PENALTY + 1,
    empty_alternative=1,
)
# sclite's costs, in thousandths, apply if both texts have optional words. They count `(uh)` against
# `(um)` as a substitution, where the minimum would omit both; the extra 1 decides that tie.
_SCLITE_COSTS = EditCosts(substitution=4000, indel=3000, omission=2001, empty_alternative=1)

_OPTIONAL_WORD_PATTERN = re.compile(r"(?<!\S)\(([^()\s]+)\)(?=[\s.,;?!]|$)")


class ResolvedTexts(NamedTuple):
    """A reference and a hypothesis, normalised, with one alternative selected for each slot."""

    reference: str
    hypothesis: str
    omitted_word_count: int  # The optional words that were removed from either.


def has_alternatives(text: str, optional_words: bool) -> bool:
    """Return whether `text` has an alternation or, with `optional_words`, an optional word."""
    if "{" in text and ALTERNATIVES_PATTERN.search(text):
        return True
    return bool(optional_words and _OPTIONAL_WORD_PATTERN.search(text))


def resolve_alternatives(
    reference: str, hypothesis: str, normalise: Callable[[str], str], optional_words: bool
) -> ResolvedTexts:
    """Return the expansions of two raw texts that align best."""
    reference_slots = list(_iter_slots(reference, normalise, optional_words))
    hypothesis_slots = list(_iter_slots(hypothesis, normalise, optional_words))
    are_both_optional = all(
        any(slot[-1].omitted_word_count for slot in slots)
        for slots in (reference_slots, hypothesis_slots)
    )
    costs = _SCLITE_COSTS if are_both_optional else _MIN_ERROR_COSTS
    reference_path = _find_best_path(reference_slots, hypothesis_slots, costs)
    hypothesis_path = _find_best_path(hypothesis_slots, [[item] for item in reference_path], costs)
    return ResolvedTexts(
        normalise(_join_texts(reference_path)),
        normalise(_join_texts(hypothesis_path)),
        sum(alternative.omitted_word_count for alternative in reference_path + hypothesis_path),
    )


def select_alternatives(reference: str, hypothesis: str, normalise: str) -> str:
    """Return `reference` with the branches that best match `hypothesis`. All are raw texts."""
    if not has_alternatives(reference, optional_words=False):
        return reference
    normalise_text = load_scoring_rules(normalise).normalise_text
    slots = list(_iter_slots(reference, normalise_text, optional_words=False))
    hypothesis_slot = [Alternative(hypothesis, normalise_text(hypothesis).split())]
    return _join_texts(_find_best_path(slots, [hypothesis_slot], _MIN_ERROR_COSTS))


def _join_texts(path: Sequence[Alternative]) -> str:
    return " ".join(alternative.text for alternative in path)


def _find_best_path(slots: Slots, other_slots: Slots, costs: EditCosts) -> list[Alternative]:
    """Return the alternative of each slot that lies on a best alignment with the other text."""
    if all(len(slot) == 1 for slot in slots):
        return [slot[0] for slot in slots]
    graph = WordGraph.from_slots(other_slots, costs)
    if len(slots) * graph.node_count > _MAX_TABLE_CELLS:
        raise InputError(
            f"{len(slots):,} slots times {graph.node_count:,} words exceeds the limit of "
            f"{_MAX_TABLE_CELLS:,} for alternatives; split the utterance"
        )
    row = graph.make_initial_row()
    best_path = []
    for slot, backward_row in zip(slots, _compute_backward_rows(slots, graph), strict=True):
        forward_rows = [
            graph.advance_row(row, alternative.words) + alternative.compute_penalty(costs)
            for alternative in slot
        ]
        # [alternatives]: the best complete cost, over all positions for the slot's end.
        total_costs = np.add(forward_rows, backward_row).min(axis=1)
        best_index = int(total_costs.argmin())
        row = forward_rows[best_index]
        best_path.append(slot[best_index])
    return best_path


def _compute_backward_rows(slots: Slots, graph: WordGraph) -> list[Array]:
    """Return, for each slot, the minimum cost of the later slots from each node of `graph`."""
    graph = graph.reverse_arcs()
    rows = [graph.make_initial_row()]
    for slot in reversed(slots[1:]):
        candidates = [
            graph.advance_row(rows[-1], alternative.words[::-1])
            + alternative.compute_penalty(graph.costs)
            for alternative in slot
        ]
        rows.append(np.min(candidates, axis=0))
    return rows[::-1]


def _iter_slots(
    raw_text: str, normalise: Callable[[str], str], optional_words: bool
) -> Iterator[list[Alternative]]:
    """Yield the alternatives of each slot. Optional words apply only outside alternations."""

    def make_alternative(text: str) -> Alternative:
        return Alternative(text, normalise(text).split())

    for texts in parse_alternations(raw_text):
        if len(texts) > 1 or not optional_words:
            yield [make_alternative(text) for text in texts]
            continue
        # The split gives plain text at even indices and optional words at odd ones.
        for index, text in enumerate(_OPTIONAL_WORD_PATTERN.split(texts[0])):
            alternative = make_alternative(text)
            if index % 2 == 0:
                yield [alternative]
            else:
                yield [alternative, Alternative("", [], len(alternative.words))]
