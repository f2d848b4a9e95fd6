"""Levenshtein alignment of a hypothesis with its reference, at the word level.

The alignment minimises the number of errors and, among such alignments, the number of
substitutions. That tie-break maximises the number of correct words, as sclite's costs of 4 for a
substitution and 3 for an insertion or a deletion do.

Both criteria are packed into one integer cost: ERROR_COST for each error, plus
SUBSTITUTION_PENALTY for each substitution. RapidFuzz computes the costs and most alignments. The
NumPy dynamic programme at the end of this module handles the ties that RapidFuzz breaks
differently.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrlm.utils.arrays import Array

ERROR_COST = 1 << 32  # So large that all other costs only break ties.
SUBSTITUTION_PENALTY = 4  # What a substitution costs in addition to ERROR_COST.

ERROR_KINDS = ("substitution", "deletion", "insertion")

# RapidFuzz's order: insertion, deletion, substitution.
_EDIT_COSTS = (ERROR_COST, ERROR_COST, ERROR_COST + SUBSTITUTION_PENALTY)
_MAX_TABLE_CELLS = 250_000  # Reference words times hypothesis words; larger inputs are segmented.
_MIN_ANCHOR_WORDS = 4  # A run of this many correct words ends a segment.
_MAX_SEGMENT_WORDS = 400  # Reference plus hypothesis words; ends a segment that has no such run.


class WordPair(NamedTuple):
    """One column of an alignment. The field names are keys of the JSON report."""

    reference: str  # "" for an insertion.
    hypothesis: str  # "" for a deletion.

    @property
    def kind(self) -> str:
        """Return "correct", "substitution", "deletion" or "insertion"."""
        if self.reference and self.hypothesis:
            return "correct" if self.reference == self.hypothesis else "substitution"
        return "deletion" if self.reference else "insertion"


# One error: (number of reference words before it, reference word or "", hypothesis word or "").
Edit = tuple[int, str, str]

# RapidFuzz's form of an error: ("insert", "delete" or "replace", reference index,
# hypothesis index).
_EditOperation = tuple[str, int, int]


def count_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> tuple[int, int, int]:
    """Return the numbers of substitutions, deletions and insertions in the best alignment."""
    cost = 0
    for _, reference_segment, hypothesis_segment in _iter_error_segments(reference, hypothesis):
        cost += Levenshtein.distance(reference_segment, hypothesis_segment, weights=_EDIT_COSTS)
    substitutions = cost % ERROR_COST // SUBSTITUTION_PENALTY
    indels = cost // ERROR_COST - substitutions
    # deletions + insertions = indels, and deletions - insertions = the difference in length.
    deletions = (indels + len(reference) - len(hypothesis)) // 2
    return substitutions, deletions, indels - deletions


def find_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """Return the errors that `count_errors` counts, from left to right."""
    edits = []
    for start, reference_segment, hypothesis_segment in _iter_error_segments(reference, hypothesis):
        for operation, i, j in _align_segment(reference_segment, hypothesis_segment):
            reference_word = "" if operation == "insert" else reference_segment[i]
            hypothesis_word = "" if operation == "delete" else hypothesis_segment[j]
            edits.append((start + i, reference_word, hypothesis_word))
    return edits


def build_alignment(reference: Sequence[str], edits: Sequence[Edit]) -> list[WordPair]:
    """Return the complete alignment: the edits, with the correct words between them."""
    pairs: list[WordPair] = []
    next_index = 0
    for index, reference_word, hypothesis_word in edits:
        pairs.extend(WordPair(word, word) for word in reference[next_index:index])
        pairs.append(WordPair(reference_word, hypothesis_word))
        next_index = index + 1 if reference_word else index
    pairs.extend(WordPair(word, word) for word in reference[next_index:])
    return pairs


def _iter_error_segments(
    reference: Sequence[str], hypothesis: Sequence[str]
) -> Iterator[tuple[int, Sequence[str], Sequence[str]]]:
    """Yield (reference start index, reference words, hypothesis words) around all the errors.

    The tie-break takes quadratic time, so a long input is first segmented along one unweighted
    minimum-error alignment. The words between segments are all correct. Segmentation can change
    the numbers of each kind of error slightly, but never their total.
    """
    if len(reference) * len(hypothesis) <= _MAX_TABLE_CELLS:
        yield 0, reference, hypothesis
        return
    # The current segment is reference[i_start:i_end] and hypothesis[j_start:j_end].
    i_start = i_end = j_start = j_end = 0
    for operation, i, j in _align_unweighted(reference, hypothesis):
        follows_anchor = i - i_end >= _MIN_ANCHOR_WORDS
        is_too_long = (i - i_start) + (j - j_start) > _MAX_SEGMENT_WORDS
        if follows_anchor or is_too_long:
            yield i_start, reference[i_start:i_end], hypothesis[j_start:j_end]
            i_start, j_start = i, j
        i_end = i if operation == "insert" else i + 1
        j_end = j if operation == "delete" else j + 1
    yield i_start, reference[i_start:i_end], hypothesis[j_start:j_end]


def _align_unweighted(reference: Sequence[str], hypothesis: Sequence[str]) -> list[_EditOperation]:
    """Return a minimum-error alignment, with ties broken arbitrarily."""
    return Levenshtein.editops(reference, hypothesis).as_list()  # type: ignore[return-value]


def _align_segment(reference: Sequence[str], hypothesis: Sequence[str]) -> list[_EditOperation]:
    """Return RapidFuzz's alignment, unless it has avoidable substitutions, which is rare."""
    operations = _align_unweighted(reference, hypothesis)
    substitutions = sum(operation == "replace" for operation, _, _ in operations)
    # At equal error counts, substitutions are traded in pairs for a deletion and an insertion.
    if substitutions < 2:
        return operations
    min_substitutions, _, _ = count_errors(reference, hypothesis)
    if substitutions == min_substitutions:
        return operations
    return _align_with_full_table(reference, hypothesis)


def _align_with_full_table(
    reference: Sequence[str], hypothesis: Sequence[str]
) -> list[_EditOperation]:
    """Return the best alignment by filling the Wagner-Fischer table and backtracking."""
    hypothesis_hashes = hash_words(hypothesis)
    table = [np.zeros(len(hypothesis) + 1, np.int64)]
    for word in reference:
        table.append(_advance_row(table[-1], word, hypothesis_hashes))

    operations = []
    i, j = len(reference), len(hypothesis)
    while i or j:
        if j and table[i][j] == table[i][j - 1]:  # The row offset cancels an insertion's cost.
            j -= 1
            operations.append(("insert", i, j))
        elif table[i][j] == table[i - 1][j] + ERROR_COST:
            i -= 1
            operations.append(("delete", i, j))
        else:
            i -= 1
            j -= 1
            if reference[i] != hypothesis[j]:
                operations.append(("replace", i, j))
    return operations[::-1]


def hash_words(words: Sequence[str]) -> Array:
    """Return the hash of each word, as int64 [words], so that NumPy can compare them."""
    return np.fromiter(map(hash, words), np.int64, len(words))


def _advance_row(row: Array, reference_word: str, hypothesis_hashes: Array) -> Array:
    """Return the row of the edit-distance table that follows `row` after `reference_word`.

    Element j of a row is the cost of aligning the first j hypothesis words, minus j * ERROR_COST.
    With that offset an insertion adds nothing, so one cumulative minimum applies all insertions.
    """
    is_match = hypothesis_hashes == hash(reference_word)
    diagonal = row[:-1] + np.where(is_match, -ERROR_COST, SUBSTITUTION_PENALTY)
    row = row + ERROR_COST  # Deletions.
    np.minimum(row[1:], diagonal, out=row[1:])  # Matches and substitutions.
    return np.minimum.accumulate(row)  # Insertions.
