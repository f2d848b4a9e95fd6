"""The lattice scorer for a user's function from whole texts to scores.

Such a score does not decompose over words, so this is N-best rescoring. A lattice is reduced to the
prefix tree of its best paths, which keeps their times and scores, and each text's score is put on
an arc that only its path has.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from asrlm.lattice.lattice import MAX_MAGNITUDE, Lattice
from asrlm.lattice.nbest import find_nbest_paths
from asrlm.lattice.topology import sort_and_connect
from asrlm.lm.loading import ScoreFunction
from asrlm.rescoring.chunking import rescore_in_chunks
from asrlm.rescoring.default_weights import mark_as_foreign
from asrlm.rescoring.scorer import ScorerContext, ScoringRequest
from asrlm.rescoring.tokenisation import TokenisedLattice
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, add_error_context

_DEFAULT_NAME = "scorer"  # For a function without a name.
_MIN_PATH_COUNT = 50  # A lattice keeps this many best word sequences, or `keep` if that is more.
# Lattices hold finite scores, so -inf becomes this far below the lowest score of the other texts.
_REJECTION_PENALTY = 1e4


class FunctionScorer:
    """The `LatticeScorer` for a `ScoreFunction`, which it calls once for each lattice or chunk."""

    is_open_vocabulary = True
    is_incremental = False
    max_batch_arcs: int | None = None

    def __init__(self, function: ScoreFunction, context: ScorerContext) -> None:
        self.name = _get_function_name(function)
        self._function = function
        self._context = context

    def score_lattices(self, requests: Sequence[ScoringRequest]) -> list[TokenisedLattice]:
        """Return the trees of the lattices' best paths, with the function's score."""
        if self._context.expansion.is_exact:  # Chunking truncates texts.
            return self._score_batch(requests)
        return rescore_in_chunks(self._score_batch, requests)

    def _score_batch(self, requests: Sequence[ScoringRequest]) -> list[TokenisedLattice]:
        return [self._score_lattice(request.tokenised) for request in requests]

    def _score_lattice(self, tokenised: TokenisedLattice) -> TokenisedLattice:
        paths = self._select_paths(tokenised.lattice)
        texts = [tokenised.lattice.format_path(path) for path in paths]
        distinct_texts = list(dict.fromkeys(texts))
        result = self._function(list(distinct_texts))  # A copy, which the function may modify.
        with add_error_context(f"the function {self.name}"):
            scores_by_text = _validate_scores(result, distinct_texts)

        tree, leaf_arcs = _build_prefix_tree(tokenised, paths)
        arc_scores = np.zeros(len(tree.lattice))
        arc_scores[leaf_arcs] = [scores_by_text[text] for text in texts]
        scored = tree.with_scores({self.name: arc_scores})
        return scored._replace(lattice=mark_as_foreign(scored.lattice, self.name))

    def _select_paths(self, lattice: Lattice) -> list[Array]:
        """Return the arc indices of each path to score, best first."""
        arcs = lattice.arcs
        if lattice.is_nbest_list:  # With a label of its own on each arc, every path is distinct.
            labels = np.arange(1, len(lattice) + 1, dtype=np.int32)
            path_count = int((arcs.target == lattice.node_count - 1).sum())
        else:
            labels = lattice.arc_variants
            path_count = max(self._context.min_path_count, _MIN_PATH_COUNT)
        path_arcs, path_offsets = find_nbest_paths(
            arcs.source, arcs.target, labels, lattice.weighted_scores, path_count
        )
        paths = np.split(path_arcs, path_offsets[1:])
        if self._context.prune_beam is None or lattice.is_nbest_list:
            return paths
        totals = np.add.reduceat(lattice.weighted_scores[path_arcs], path_offsets)
        extra_costs = (totals[0] - totals) / lattice.temperature
        return paths[: (extra_costs <= self._context.prune_beam).sum()]


def _get_function_name(function: object) -> str:
    """Return the name of a function, of the one that a `partial` wraps, or of an object's class."""
    if isinstance(function, partial):
        return _get_function_name(function.func)
    name = getattr(function, "__name__", type(function).__name__)
    return name if name.isidentifier() else _DEFAULT_NAME


def _validate_scores(result: object, texts: Sequence[str]) -> dict[str, float]:
    """Return each text's finite score from what the function returned, or raise InputError."""
    try:
        scores = np.array(_convert_to_lists(result), float)
    except (TypeError, ValueError, OverflowError):
        scores = np.array(math.nan)
    if scores.shape not in ((len(texts),), (len(texts), 1)):
        actual = f"the shape {scores.shape}" if scores.ndim else " ".join(f"{result!r:.40}".split())
        raise InputError(f"expected one score for each of the {len(texts)} texts, got {actual}")
    scores = scores.ravel()
    for text, score in zip(texts, scores.tolist(), strict=True):
        if not score <= MAX_MAGNITUDE:
            raise InputError(f"a score must be finite or -inf, got {score} for {text!r:.80}")
    is_rejected = scores < -MAX_MAGNITUDE
    scores[is_rejected] = scores[~is_rejected].min(initial=0) - _REJECTION_PENALTY
    return dict(zip(texts, scores.tolist(), strict=True))


def _convert_to_lists(value: object) -> object:
    """Return value with its arrays, iterators and tensors, of any type or device, as lists."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | Iterator):
        return list(map(_convert_to_lists, value))
    return value


def _build_prefix_tree(
    tokenised: TokenisedLattice, paths: Sequence[Array]
) -> tuple[TokenisedLattice, Array]:
    """Return the lattice of only these paths, and for each an arc that is on no other path.

    That arc precedes the final one if possible, because chunking clears the scores of final arcs.
    """
    # Tree arc i enters node i + 1 unless it is final. Its key is (source node, original arc).
    tree_arcs: dict[tuple[int, int], int] = {}
    tree_paths = []
    for path in paths:
        node = 0
        tree_path = []
        for arc in path.tolist():
            tree_path.append(tree_arcs.setdefault((node, arc), len(tree_arcs)))
            node = tree_path[-1] + 1
        tree_paths.append(tree_path)
    path_counts = np.bincount(np.concatenate(tree_paths))
    leaf_arcs = [min(path[-2:], key=path_counts.__getitem__) for path in tree_paths]

    source, arc_map = np.array(list(tree_arcs)).T
    end_node = len(tree_arcs) + 1
    target = np.arange(1, end_node)
    target[[path[-1] for path in tree_paths]] = end_node
    order, endpoints = sort_and_connect(np.array([source, target]), 0, end_node)
    tree = tokenised.with_topology(endpoints[0], endpoints[1], arc_map[order])
    return tree, np.argsort(order)[leaf_arcs]
