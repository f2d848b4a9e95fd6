"""Lattices and settings that the rescoring tests share."""

import math

from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from tests.helpers import enumerate_paths

NO_MERGING = {"merge_words": None, "beam": None}
TRUE_WEIGHTS = {"acoustic": 1.0, "ngram": 0.9, "lstm": 0.0}


def list_path_scores(lattice, score_name):
    """Return the sorted (text, total of the named score) of every path."""
    arc_scores = lattice.get_scores(score_name)
    return sorted((text, math.fsum(arc_scores[arcs])) for text, arcs in enumerate_paths(lattice))


def make_synthetic_nbest_lists(rng, count, true_weights=TRUE_WEIGHTS):
    """Return 6-best lists whose reference is the best hypothesis under true_weights.

    The lists carry other weights. If true_weights is None, the reference is a random hypothesis.
    """
    lattices = []
    for list_id in range(count):
        scores = rng.normal(size=(6, 3)) * 3
        hypotheses = [
            {"text": f"w{index}", "scores": dict(zip(TRUE_WEIGHTS, row, strict=True))}
            for index, row in enumerate(scores)
        ]
        if true_weights:
            reference_index = (scores @ list(true_weights.values())).argmax()
        else:
            reference_index = rng.integers(6)
        entry = {
            "id": list_id,
            "ref": f"w{reference_index}",
            "weights": {"acoustic": 1.0, "ngram": 0.2, "lstm": 0.5},
            "hyps": hypotheses,
        }
        lattices.append(parse_nbest_entry(entry))
    return lattices
