"""Concatenation of the lattices of consecutive segments into one lattice for the recording."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from asrlm.data.display_forms import DisplayForms
from asrlm.lattice.arcs import Alignments, Arcs
from asrlm.lattice.lattice import WEIGHT_CORRECTION_SCORE, Lattice
from asrlm.utils.arrays import Array


def shift_times(lattice: Lattice, seconds: float) -> Lattice:
    """Return the lattice with `seconds` added to all arc times, rounded to microseconds."""
    if not seconds:
        return lattice
    times = (lattice.arcs.times + seconds).round(6)
    return replace(lattice, arcs=lattice.arcs._replace(times=times))


def concatenate_lattices(lattices: Sequence[Lattice]) -> Lattice:
    """Return one lattice in which the end node of each input is the start node of the next.

    The inputs must be in time order and have the same score columns. Their times are not shifted.
    The id, word bonus and other metadata are those of the first. References and Kaldi alignments
    are concatenated if every input has them.

    Rescoring can give a neural LM a different weight in each input. The result then has the median
    weights, and a further score that preserves every path's total, and so the best path.
    """
    first = lattices[0]
    if len(lattices) == 1:
        return first

    weights = {
        name: float(np.median([lattice.weights[name] for lattice in lattices]))
        for name in first.weights
        if name != WEIGHT_CORRECTION_SCORE
    }
    word_ids: dict[str, int] = {}
    arc_tables = []
    node_offset = 0
    for lattice in lattices:
        merged_ids = [word_ids.setdefault(word, len(word_ids)) for word in lattice.words]
        arcs = lattice.arcs
        score_columns = [list(lattice.weights).index(name) for name in weights]
        arc_tables.append(
            arcs._replace(
                source=arcs.source + node_offset,
                target=arcs.target + node_offset,
                word=np.array(merged_ids, np.int32)[arcs.word],
                scores=arcs.scores.take(score_columns, axis=1),
            )
        )
        node_offset += lattice.node_count - 1
    arcs = Arcs(*map(np.concatenate, zip(*arc_tables, strict=True)))
    if any(lattice.weights != weights for lattice in lattices):
        corrections = np.concatenate([_compute_corrections(item, weights) for item in lattices])
        arcs = arcs._replace(scores=np.column_stack([arcs.scores, corrections]))
        weights[WEIGHT_CORRECTION_SCORE] = 1.0

    forms: dict[str, str] = {}  # The display text of each hotword, by its spoken form.
    for lattice in lattices:
        forms.update(lattice.display_forms.forms)
    previous_bests = [
        lattice.before_rescoring for lattice in lattices if lattice.before_rescoring is not None
    ]
    references = [lattice.reference for lattice in lattices if lattice.reference is not None]
    alignments = [lattice.alignments for lattice in lattices if lattice.alignments]
    return replace(
        first,
        words=list(word_ids),
        arcs=arcs,
        weights=weights,
        reference=" ".join(references) if len(references) == len(lattices) else None,
        alignments=_concatenate_alignments(alignments)
        if len(alignments) == len(lattices)
        else None,
        display_forms=DisplayForms(min(item.display_forms.separator for item in lattices), forms),
        before_rescoring=tuple(chain.from_iterable(previous_bests)) if previous_bests else None,
    )


def _compute_corrections(lattice: Lattice, weights: Mapping[str, float]) -> Array:
    """Return each arc's total under the lattice's own weights, minus its total under `weights`."""
    differences = [weight - weights.get(name, 0.0) for name, weight in lattice.weights.items()]
    return lattice.arcs.scores @ differences


def _concatenate_alignments(parts: Sequence[Alignments]) -> Alignments:
    """Return the alignments of all the parts' arcs, in order."""
    symbols: list[str] = []
    text_offset = 0
    texts, rows = [], []
    for part in parts:
        text, part_rows = part.format_ids()
        texts.append(text)
        rows.append(part_rows + [len(symbols), text_offset, text_offset])
        symbols += part.symbols
        text_offset += len(text)
    return Alignments(symbols, b"".join(texts), np.concatenate(rows))
