"""The arrays that make up a lattice, and the read-only view of one that algorithms accept."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from asrlm.data.transcript import Transcript
from asrlm.lattice.transition_ids import format_transition_ids
from asrlm.utils.arrays import Array


class Arcs(NamedTuple):
    """A table of arcs, stored by column: row i of every field describes arc i."""

    source: Array  # int32 [arcs]: the node that the arc leaves.
    target: Array  # int32 [arcs]: the node that the arc enters.
    word: Array  # int32 [arcs]: an index into the lattice's words; 0 (epsilon) is no word.
    times: Array  # float64 [arcs, 2]: start and end, in seconds.
    scores: Array  # float64 [arcs, columns]: unweighted natural logs, in the order of the weights.

    def take(self, indices: Array | slice) -> "Arcs":
        """Return the selected arcs. Nodes are not renumbered."""
        return Arcs(*(column[indices] for column in self))


class Alignments(NamedTuple):
    """Each arc's Kaldi transition ids and original symbol, kept so that they can be written back.

    The original symbol differs from the arc's word for markers such as `!SIL`, which become
    epsilon.
    """

    symbols: Sequence[str]  # symbols[0] is "".
    # Contains each arc's transition ids, as the archive had them: as text, such as `7_7_8`, or as
    # int32. Most commands never use them, so they are converted only on demand.
    ids: bytes | Array
    rows: Array  # int64 [arcs, 3]: index into `symbols`; start and end of the arc's part of `ids`.

    def format_ids(self) -> tuple[bytes, Array]:
        """Return `ids` as text, and `rows` with their ranges in that text."""
        if isinstance(self.ids, bytes):
            return self.ids, self.rows
        text, ranges = format_transition_ids(self.ids, self.rows[:, 1:])
        return text, np.column_stack([self.rows[:, 0], ranges])

    def to_pairs(self) -> list[tuple[str, str]]:
        """Return (symbol, transition ids) for each arc."""
        text, rows = self.format_ids()
        return [
            (self.symbols[symbol], text[start:end].decode()) for symbol, start, end in rows.tolist()
        ]


class LatticeView(Protocol):
    """The members of `Lattice` that drawings and confusion networks use.

    `Lattice` imports those modules, so they depend on this interface instead of on the class.
    """

    @property
    def id(self) -> str:
        """The utterance id."""

    @property
    def words(self) -> Sequence[str]:
        """The vocabulary that `arcs.word` indexes."""

    @property
    def variant_ids(self) -> Array:
        """For each word, the lowest id of a word that differs only in case or punctuation."""

    @property
    def arcs(self) -> Arcs:
        """The arcs, sorted by source node. Node 0 is the start and the last node is the end."""

    @property
    def weights(self) -> Mapping[str, float]:
        """The name and weight of each score column."""

    @property
    def temperature(self) -> float:
        """The divisor of the weighted scores for posteriors."""

    @property
    def before_rescoring(self) -> tuple[str, ...] | None:
        """The words of the best path before rescoring, if the lattice was rescored."""

    @property
    def node_count(self) -> int:
        """The number of nodes."""

    @property
    def duration(self) -> float:
        """The duration in seconds; 0 if the lattice has no times."""

    @property
    def weighted_scores(self) -> Array:
        """Each arc's weighted sum of scores, plus the word bonus: natural log, higher is better."""

    @property
    def posteriors(self) -> Array:
        """The posterior probability of each arc."""

    def __len__(self) -> int:
        """Return the number of arcs."""

    def find_best_arcs(self) -> Array:
        """Return the arc indices of the best path."""

    def best(self) -> Transcript:
        """Return the transcript of the best path."""
