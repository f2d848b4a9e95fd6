"""Written variants in a lattice: `The`, `the` and `the,` on different arcs are one word.

Algorithms that compare words run on *variant ids*: the lowest word id with the same variant key.
"""

from collections.abc import Sequence

import numpy as np

from asrlm.lattice.arcs import Arcs, LatticeView
from asrlm.lattice.paths import EPSILON, compute_extra_costs, find_best_path
from asrlm.text.case import detect_case_language, has_mixed_case
from asrlm.text.normalisation import make_variant_key
from asrlm.text.punctuation import (
    capitalise_word,
    decapitalise_word,
    ends_sentence,
    is_capitalised,
)
from asrlm.utils.arrays import Array


def assign_variant_ids(words: Sequence[str]) -> Array:
    """Return the int32 variant id of each word. A marker such as [noise] or a mark has its own."""
    ids_by_key: dict[str, int] = {}
    variant_ids = []
    for word_id, word in enumerate(words):
        key = word if word.startswith("[") else make_variant_key(word) or word
        variant_ids.append(ids_by_key.setdefault(key, word_id))
    return np.array(variant_ids, np.int32)


def find_adjacent_words(arcs: Arcs, arc_scores: Array) -> tuple[Array, Array]:
    """Return the id of the word before and after each arc, on the best path through that arc.

    Epsilon arcs are passed over, so an id is EPSILON only at an end of the path.
    """
    order = np.argsort(-compute_extra_costs(arcs.source, arcs.target, arc_scores), kind="stable")
    # The best arc of each node is the last in `order`, so it is the one that is kept.
    best_incoming = dict(zip(arcs.target[order].tolist(), order.tolist(), strict=True))
    best_outgoing = dict(zip(arcs.source[order].tolist(), order.tolist(), strict=True))
    final_node = len(best_incoming)
    previous_words, next_words = np.full((2, final_node + 1), EPSILON)
    for node in range(1, final_node + 1):
        arc = best_incoming[node]
        previous_words[node] = arcs.word[arc] or previous_words[arcs.source[arc]]
    for node in reversed(range(final_node)):
        arc = best_outgoing[node]
        next_words[node] = arcs.word[arc] or next_words[arcs.target[arc]]
    return previous_words[arcs.source], next_words[arcs.target]


def sum_prefix_posteriors(arcs: Arcs, arc_variants: Array, posteriors: Array) -> Array:
    """Return, for each arc of an N-best list, the posterior of its word sequence so far.

    The list is a tree, in which the variants of one sequence are separate branches.
    """
    prefix_ids: dict[tuple[int, int], int] = {}  # By the id of the shorter prefix, and a word.
    node_prefixes = {0: 0}
    arc_prefixes = []
    for source, target, word in np.c_[arcs.source, arcs.target, arc_variants].tolist():
        prefix = prefix_ids.setdefault((node_prefixes[source], word), len(prefix_ids) + 1)
        node_prefixes[target] = prefix
        arc_prefixes.append(prefix)
    return np.bincount(arc_prefixes, posteriors)[arc_prefixes]


def restore_written_forms(lattice: LatticeView, network: Arcs, arc_slots: Array) -> list[str]:
    """Return the written word of each arc of a confusion network that has variant ids.

    `arc_slots` has the slot to which each arc of `lattice` is aligned, or -1. The forms are those
    of the path that agrees most with the network's best words, and otherwise those of the most
    probable arcs. Where the best words are no path, their case is corrected.
    """
    arcs = lattice.arcs
    arc_variants = lattice.variant_ids[arcs.word]
    best_rows = np.flatnonzero(np.diff(network.source, prepend=-1))  # Each slot's first arc.
    is_best_word = (arc_slots >= 0) & (network.word[best_rows][arc_slots] == arc_variants)
    agreements = np.where(is_best_word, 1, -1) * (arcs.word != EPSILON)
    agreement_weight = np.abs(lattice.weighted_scores).sum() + 1  # Outweighs any path's score.
    path_scores = agreement_weight * agreements + lattice.weighted_scores
    priorities = lattice.posteriors.copy()
    priorities[find_best_path(arcs.source, arcs.target, path_scores)] += 1

    order = np.argsort(priorities, kind="stable")
    keys = zip(arc_slots[order].tolist(), arc_variants[order].tolist(), strict=True)
    arcs_by_key = dict(zip(keys, order.tolist(), strict=True))  # The highest priority remains.
    rows = list(zip(network.source.tolist(), network.word.tolist(), strict=True))
    source_arcs = [arcs_by_key.get(row) for row in rows]
    words = [
        lattice.words[variant if arc is None else arcs.word[arc]]
        for (_, variant), arc in zip(rows, source_arcs, strict=True)
    ]

    previous_words, _ = find_adjacent_words(arcs, path_scores)
    best_text = lattice.best().text
    is_mixed_case = has_mixed_case(best_text)
    language = detect_case_language(best_text)
    lower_case_words = set(lattice.words)
    previous_word = ""
    for row in best_rows.tolist():
        arc = source_arcs[row]
        if is_mixed_case and words[row] and arc is not None:
            was_first = ends_sentence(lattice.words[previous_words[arc]])
            is_first = ends_sentence(previous_word)
            if is_first and not was_first and (previous_word or is_capitalised(best_text)):
                words[row] = capitalise_word(words[row], language)
            elif was_first and not is_first:
                words[row] = decapitalise_word(words[row], lower_case_words, language)
        previous_word = words[row] or previous_word
    return words
