"""Cross-lingual alignment of word vectors by orthogonal Procrustes analysis.

Given a bilingual dictionary, the orthogonal matrix W that minimises |XW - Y| maps the unit-length
source vectors X onto the target vectors Y of their translations. W preserves the cosines within
the source language. The alignment is evaluated by precision at k on held-out source words.
"""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from asrlm.embeddings.vectors import Vectors, WordSimilarity
from asrlm.embeddings.word_lists import read_word_pairs
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

log = logging.getLogger(__name__)

# (source word, translation) pairs, a mapping of them, or a file with one pair on each line.
BilingualDictionary: TypeAlias = Iterable[tuple[str, str]] | Mapping[str, str] | PathLike

_PRECISION_RANKS = (1, 5, 10)
_MAX_IDENTICAL_PAIRS = 5000  # Without a dictionary. Rarer words have noisier vectors.
_HELD_OUT_FRACTION = 0.2
_MAX_HELD_OUT_WORDS = 1500


@dataclass(frozen=True)
class VectorAlignment:
    """The result of `align_vectors`. `pairs`, `tested` and `precision` are keys of its JSON."""

    vectors: Vectors  # The source vectors, rotated into the target space.
    target: Vectors  # The target vectors, unchanged.
    rotation: Array  # [dimensions, dimensions]; `source_vector @ rotation` is in the target space.
    pairs: int  # The number of dictionary pairs to which `rotation` was fitted.
    tested: int  # The number of held-out source words on which `precision` was measured.
    precision: Mapping[int, float]  # By k: the fraction of those with a translation in the top k.

    def translate(self, word: str, n: int = 10) -> list[WordSimilarity]:
        """Return the `n` target words that are nearest to the source word `word`."""
        return self.vectors.nearest(word, n, among=self.target)

    def to_dict(self) -> dict[str, object]:
        """Return the statistics of the fit, for serialisation as JSON."""
        return {"pairs": self.pairs, "tested": self.tested, "precision": self.precision}

    def __str__(self) -> str:
        precisions = ", ".join(f"{value:.1%} at {rank}" for rank, value in self.precision.items())
        return (
            f"Fitted on {self.pairs:,} pairs\nPrecision {precisions}, "
            f"for {self.tested:,} held-out words among {len(self.target):,}"
        )


def align_vectors(
    source: Vectors,
    target: Vectors,
    dictionary: BilingualDictionary | None = None,
    *,
    test: BilingualDictionary | None = None,
    seed: int = 0,
) -> VectorAlignment:
    """Rotate the `source` vectors into the space of `target`, and measure the precision.

    Args:
        source: The vectors to rotate.
        target: Vectors with the same number of dimensions.
        dictionary: The (source word, translation) pairs to fit: a list, a mapping or a file. The
            default pairs each of the first 5,000 source words that `target` also has with itself.
        test: The pairs on which precision is measured; their source words are excluded from the
            fit. By default, a fifth of the source words of `dictionary` are held out to measure
            precision, and the returned rotation is then refitted to all pairs.
        seed: The seed for selecting the held-out words.
    """
    if source.dimensions != target.dimensions:
        raise InputError(
            f"the source has {source.dimensions} dimensions, but the target has {target.dimensions}"
        )
    if dictionary is None:
        common_words = [word for word in source.words if word in target]
        dictionary = [(word, word) for word in common_words[:_MAX_IDENTICAL_PAIRS]]
    all_pairs = _look_up_pairs(source, target, dictionary, "the dictionary")
    if test is None:
        test_pairs = _sample_held_out_pairs(all_pairs, seed)
    else:
        test_pairs = _look_up_pairs(source, target, test, "`test`")

    train_pairs = all_pairs[~np.isin(all_pairs[:, 0], test_pairs[:, 0])]
    if not len(train_pairs):
        raise InputError("no dictionary pair remains for fitting after holding out the test words")
    if len(train_pairs) < source.dimensions:
        log.warning(
            "%d pairs underdetermine a rotation in %d dimensions; use a larger dictionary",
            len(train_pairs),
            source.dimensions,
        )
    rotation = _fit_rotation(source, target, train_pairs)
    ranks = _rank_translations(source, target, rotation, test_pairs)
    if test is None:
        train_pairs = all_pairs
        rotation = _fit_rotation(source, target, train_pairs)

    return VectorAlignment(
        vectors=Vectors(source.words, source.matrix @ rotation),
        target=target,
        rotation=rotation,
        pairs=len(train_pairs),
        tested=len(ranks),
        precision={rank: float((ranks <= rank).mean()) for rank in _PRECISION_RANKS},
    )


def _look_up_pairs(
    source: Vectors, target: Vectors, dictionary: BilingualDictionary, name: str
) -> Array:
    """Return the sorted, distinct (source row, target row) pairs of `dictionary`: int [pairs, 2].

    Pairs with an out-of-vocabulary word are skipped. `name` identifies a dictionary that is not a
    file in messages.
    """
    if isinstance(dictionary, str | os.PathLike):
        name = str(dictionary)
        dictionary = read_word_pairs(dictionary)
    word_pairs = list(dictionary.items() if isinstance(dictionary, Mapping) else dictionary)
    row_pairs = [
        (source.find_row(word), target.find_row(translation)) for word, translation in word_pairs
    ]
    known_pairs = [pair for pair in row_pairs if None not in pair]
    if not known_pairs:
        raise InputError(
            f"{name}: no pair has vectors for both words; the source word must come first"
        )
    if skipped_count := len(word_pairs) - len(known_pairs):
        log.warning(
            "%s: skipped %d of %d pairs, which have a word with no vector",
            name,
            skipped_count,
            len(word_pairs),
        )
    return np.unique(np.array(known_pairs), axis=0)


def _sample_held_out_pairs(pairs: Array, seed: int) -> Array:
    """Return the pairs of a random subset of the source words, each with all its translations."""
    source_rows = np.unique(pairs[:, 0])
    count = min(max(round(_HELD_OUT_FRACTION * len(source_rows)), 1), _MAX_HELD_OUT_WORDS)
    held_out_rows = np.random.default_rng(seed).choice(source_rows, count, replace=False)
    return pairs[np.isin(pairs[:, 0], held_out_rows)]


def _fit_rotation(source: Vectors, target: Vectors, pairs: Array) -> Array:
    from scipy.linalg import orthogonal_procrustes

    rotation, _ = orthogonal_procrustes(
        source.get_unit_vectors(pairs[:, 0]), target.get_unit_vectors(pairs[:, 1])
    )
    return rotation


def _rank_translations(source: Vectors, target: Vectors, rotation: Array, pairs: Array) -> Array:
    """Return, for each distinct source word, the rank from 1 of its nearest correct translation.

    `pairs` must be sorted by source row. A tie counts against the translation.
    """
    pair_ranks = []
    for batch in target.iter_query_batches(pairs):
        cosines = target.compute_cosines(source.matrix[batch[:, 0]] @ rotation)
        translation_cosines = np.take_along_axis(cosines, batch[:, 1:], axis=1)
        pair_ranks.append((cosines >= translation_cosines).sum(axis=1))
    _, first_pair_indices = np.unique(pairs[:, 0], return_index=True)
    return np.minimum.reduceat(np.concatenate(pair_ranks), first_pair_indices)
