"""Rewriting a lattice's spoken words as their display forms, for formats that cannot store both.

A hotword's spoken form can span several arcs, as `a t t` does for `AT&T`. The paths are therefore
cut into *runs*, each of which ends as soon as no spoken form is partly matched. The display text of
a run does not depend on its neighbours, so each run becomes a chain of arcs with that text.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from asrlm.data.display_forms import DisplayForms, make_display_key
from asrlm.lattice.lattice import ArcTuple, Lattice
from asrlm.lattice.paths import EPSILON
from asrlm.utils.errors import InputError

MAX_ADDED_ARCS = 1_000_000

_Row = tuple[str, float, float, *tuple[float, ...]]  # An arc's word, times and scores.
_Keys = tuple[str, ...]  # The display keys of consecutive words.


class _Arc(NamedTuple):
    source: int
    target: int
    word: str
    start: float
    end: float
    scores: list[float]


def apply_display_forms(lattice: Lattice) -> Lattice:
    """Return a lattice whose words are those that transcripts show, and that has no forms.

    Every path keeps its named scores and its times. The word bonus applies to the new words.
    """
    display_forms = lattice.display_forms.restrict_to_words(lattice.words)
    if not display_forms.forms:
        return lattice
    prefixes = {
        tuple(keys[:length])
        for keys in map(str.split, display_forms.forms)
        for length in range(1, len(keys))
    }
    # A tuple for each arc, since indexing arrays for every run would take most of the time.
    columns = [column.tolist() for column in lattice.arcs]
    old_arcs = [
        _Arc(source, target, lattice.words[word], start, end, scores)
        for source, target, word, (start, end), scores in zip(*columns, strict=True)
    ]
    arcs: list[ArcTuple] = []
    next_node = lattice.node_count
    for arc_indices in _iter_runs(lattice, prefixes):
        run = [old_arcs[index] for index in arc_indices]
        rows = _convert_run(run, display_forms)
        inner_nodes = range(next_node, next_node + len(rows) - 1)
        next_node = inner_nodes.stop
        nodes = [run[0].source, *inner_nodes, run[-1].target]
        arcs += [(nodes[index], nodes[index + 1], *row) for index, row in enumerate(rows)]
        if len(arcs) > len(lattice) + MAX_ADDED_ARCS:
            raise InputError(
                f"writing the hotwords as printed adds over {MAX_ADDED_ARCS:,} arcs; "
                "prune the lattice"
            )
    graph = Lattice.from_arcs(arcs, lattice.weights, end=lattice.node_count - 1)
    return replace(
        lattice,
        words=graph.words,
        arcs=graph.arcs,
        alignments=None,
        display_forms=replace(display_forms, forms={}),
    )


def _iter_runs(lattice: Lattice, prefixes: Container[_Keys]) -> Iterator[list[int]]:
    """Yield the arc indices of every run. `prefixes` are the spoken forms' proper prefixes."""
    final_node = lattice.node_count - 1
    first_arcs = np.searchsorted(lattice.arcs.source, np.arange(lattice.node_count)).tolist()
    targets, words = lattice.arcs.target.tolist(), lattice.arcs.word.tolist()
    keys = list(map(make_display_key, lattice.words))
    visited_nodes = {0, final_node}
    # Each item is a node, the unfinished run that leads to it, and that run's partial match.
    stack: list[tuple[int, list[int], _Keys]] = [(0, [], ())]
    while stack:
        node, run, previous_match = stack.pop()
        for arc in range(first_arcs[node], first_arcs[node + 1]):
            target = targets[arc]
            match = previous_match if words[arc] == EPSILON else (*previous_match, keys[words[arc]])
            while match and match not in prefixes:
                match = match[1:]
            if match and target != final_node:
                stack.append((target, [*run, arc], match))
                continue
            yield [*run, arc]
            if target not in visited_nodes:
                visited_nodes.add(target)
                stack.append((target, [], ()))


def _convert_run(run: Sequence[_Arc], display_forms: DisplayForms) -> list[_Row]:
    """Return the word, times and scores of each arc that replaces the run."""
    word_arcs = [arc for arc in run if arc.word] or run
    scores = [sum(column, 0.0) for column in zip(*(arc.scores for arc in run), strict=True)]
    rows: list[_Row] = []
    for text, first, stop in display_forms.group_words([arc.word for arc in word_arcs]):
        rows.append((text, word_arcs[first].start, word_arcs[stop - 1].end, *scores))
        scores = [0.0] * len(scores)  # A run has no branches, so its first arc takes the scores.
    return rows
