"""Construction of lattices from the parsed blocks of a Kaldi archive, text or binary."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from asrlm.data.display_forms import DisplayForms
from asrlm.lattice.arcs import Alignments, Arcs
from asrlm.lattice.formats.base import FormatReadOptions
from asrlm.lattice.formats.common import check_utf8, quote_excerpt, replace_markers
from asrlm.lattice.formats.kaldi_block import (
    EMPTY_LATTICE,
    NO_FINAL_STATE,
    LatticeExtent,
    ParsedBlock,
)
from asrlm.lattice.formats.symbols import MAX_SYMBOL_ID
from asrlm.lattice.lattice import Lattice
from asrlm.lattice.paths import EPSILON
from asrlm.lattice.topology import TOPOLOGY_ERRORS
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

DEFAULT_KALDI_LM_WEIGHT = 10.0  # The inverse of Kaldi's customary acoustic scale, 0.1.
DEFAULT_FRAME_SHIFT = 0.01  # Seconds.
MIN_FRAME_SHIFT = 1e-6
MAX_LATTICE_BYTES = 500_000_000

_OUT_OF_RANGE_ID = re.compile(r"-\d+|\d{10,}")
_EXTENT_ERRORS = TOPOLOGY_ERRORS | {
    EMPTY_LATTICE: "the lattice is empty",
    NO_FINAL_STATE: "the lattice has no final state; is the file truncated?",
}


class KaldiLatticeBuilder:
    """Builds the lattices of one archive from parsed blocks, resolving words and the LM weight."""

    def __init__(self, options: FormatReadOptions) -> None:
        self._options = options
        self._symbol_table = options.load_symbols()
        self._display_forms = DisplayForms(
            self._symbol_table.separator if self._symbol_table else " "
        )

    def build_lattice(
        self, extent: LatticeExtent, key: str, body: bytes | Array, block: ParsedBlock
    ) -> Lattice:
        """Return the lattice at `extent`, whose arrays are views into `block`.

        `body` is the data to which the block's ranges refer. Raise InputError if the lattice
        has no valid path, or an unknown word.
        """
        if extent.arc_count <= 0:
            raise InputError(_EXTENT_ERRORS[extent.arc_count])
        arc_range = slice(extent.first_arc, extent.first_arc + extent.arc_count)
        symbols = ["", *self._resolve_labels(extent, body, block)]
        words = replace_markers(symbols)
        word = block.word[arc_range]
        if words != symbols:  # Markers such as `!SIL` and `<s>` become epsilon.
            is_marker = np.array([not text for text in words])
            word[is_marker[word]] = EPSILON
        arcs = Arcs(
            block.source[arc_range],
            block.target[arc_range],
            word,
            block.times[arc_range],
            block.scores[arc_range],
        )
        return Lattice(
            words,
            arcs,
            {"acoustic": 1.0, "graph": self._lm_weight},
            id=key,
            temperature=self._lm_weight if self._lm_weight > 0 else 1.0,
            imported=True,
            alignments=Alignments(symbols, body, block.alignment_rows[arc_range]),
            display_forms=self._display_forms,
        )

    def _resolve_labels(
        self, extent: LatticeExtent, body: bytes | Array, block: ParsedBlock
    ) -> Iterable[str]:
        """Return the symbol for each of the lattice's distinct labels."""
        label_range = slice(extent.first_label, extent.first_label + extent.label_count)
        labels = block.labels[label_range].tolist()
        if isinstance(body, bytes) and labels and min(labels) < 0:
            # The words are text, as int2sym.pl writes them.
            spans = block.label_spans[label_range].tolist()
            symbols = [body[start:end].decode(errors="surrogateescape") for start, end in spans]
            check_utf8(symbols)
            self._check_text_labels(symbols, labels)
            return symbols
        if self._symbol_table is None:
            self._options.warn_once("Words are shown as Kaldi's ids; pass words.txt with `words`")
            return map(str, labels)
        try:
            return list(map(self._symbol_table.words.__getitem__, labels))
        except KeyError as error:
            raise InputError(f"the word id {error} is not in {self._symbol_table.path}") from None

    def _check_text_labels(self, symbols: list[str], labels: list[int]) -> None:
        """Reject a corrupt id, which would pass for a word and turn all other ids into words."""
        table = self._symbol_table
        words = [symbol for symbol, label in zip(symbols, labels, strict=True) if label < 0]
        for word in words:
            if table and word not in table.ids and replace_markers([word]) != [""]:
                raise InputError(f"{quote_excerpt(word)} is neither an id nor in {table.path}")
            if not table and _OUT_OF_RANGE_ID.fullmatch(word):
                raise InputError(
                    f"a word id must be between 0 and {MAX_SYMBOL_ID}, got {quote_excerpt(word)}"
                )

    @cached_property
    def _lm_weight(self) -> float:
        """The user's LM weight, or else the symbol table's, or else the default.

        A table that asrlm wrote records the weight in an unused symbol, such as `#lm-weight=14`.
        """
        if self._options.lm_weight is not None:
            return self._options.lm_weight
        table = self._symbol_table
        if table and table.lm_weight:
            self._options.warn_once(f"Using `lm_weight={table.lm_weight:g}` from {table.path}")
            return table.lm_weight
        self._options.warn_once(
            "Kaldi lattices store no weights; assuming `lm_weight=10` (acoustic scale 0.1), "
            "for posteriors too"
        )
        return DEFAULT_KALDI_LM_WEIGHT
