"""Writers for Kaldi text archives and their symbol tables. kaldi_lines.py describes the syntax.

Kaldi has two costs on an arc. The acoustic cost is the negated acoustic score. The graph cost is
the negated weighted sum of all other scores and the word bonus, divided by the archive's LM weight,
so that Kaldi finds the same best paths at an acoustic scale of 1 / LM weight. Hotwords are
written as they are printed, since the format has no other way to store their display forms.
"""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path

import numpy as np

from asrlm.lattice.display import apply_display_forms
from asrlm.lattice.formats.base import FormatWriteOptions, FormatWriter
from asrlm.lattice.formats.common import sum_weighted_scores
from asrlm.lattice.formats.node_times import assign_node_times
from asrlm.lattice.formats.symbols import MAX_SYMBOL_ID, SymbolTable
from asrlm.lattice.lattice import Lattice
from asrlm.text.normalisation import to_field
from asrlm.utils.errors import InputError, WarnOnce
from asrlm.utils.files import PathLike, check_writable

log = logging.getLogger(__name__)

MAX_FRAMES = 200_000_000  # Summed over all arcs of one lattice.

_DIGITS = re.compile(r"\d{1,10}", re.A)

# Source, target, word id, "GRAPH,ACOUSTIC" costs, and transition ids joined by underscores.
_KaldiArc = tuple[int, int, int, str, str]


def is_symbol_id(word: str) -> bool:
    """Return whether `word` is a non-epsilon Kaldi word id, as read without a symbol table."""
    return bool(_DIGITS.fullmatch(word)) and 0 < int(word) <= MAX_SYMBOL_ID


class KaldiWriter(FormatWriter):
    """Writes compact lattices, which have one arc for each word."""

    def __init__(self, first_lattice: Lattice, options: FormatWriteOptions) -> None:
        self._symbol_table = _resolve_symbol_table(first_lattice, options)
        self._frame_shift = options.frame_shift
        # The archive has one LM weight: that of the table's `#lm-weight=` symbol, or else the first
        # lattice's temperature (the divisor of its scores for posteriors).
        self._lm_weight = self._symbol_table.lm_weight if self._symbol_table else None
        self._separator = first_lattice.display_forms.separator
        if self._symbol_table and not self._symbol_table.is_new:
            self._separator = self._symbol_table.separator
        self._has_output = False
        self._warn_once = WarnOnce()

    def format_lattice(self, lattice: Lattice) -> str:
        """Return the lattice's archive entry: its key, its arcs, and a blank line."""
        lm_weight = self._lm_weight or lattice.temperature
        printed_lattice = self._apply_display_forms(_merge_scores(lattice, lm_weight))
        arcs, end_node = self._convert_arcs(printed_lattice)
        self._warn_of_losses(lattice)
        self._lm_weight = lm_weight
        self._has_output = True
        key = to_field(lattice.id) or "lattice"
        return "\n".join([f"{key} ", *self._format_lines(arcs, end_node), "\n"])

    def finish(self) -> None:
        """Save the symbol table if it is new, and log the acoustic scale to use in Kaldi."""
        if not (self._has_output and self._lm_weight):
            return
        if self._symbol_table and self._symbol_table.is_new:
            self._symbol_table.save(self._lm_weight, self._separator)
            log.warning("Wrote the symbol table, for `words`, to %s", self._symbol_table.path)
        log.warning(
            "Kaldi finds the same paths at its --acoustic-scale=%.9g, which is `lm_weight=%.9g`",
            1 / self._lm_weight,
            self._lm_weight,
        )

    def _apply_display_forms(self, lattice: Lattice) -> Lattice:
        """Return the lattice with its hotwords as printed, if the symbol table allows that."""
        printed_lattice = apply_display_forms(lattice)
        table = self._symbol_table
        if printed_lattice is lattice or not table or table.is_new:
            return printed_lattice
        missing_words = set(printed_lattice.words).difference(lattice.words, table.ids)
        if not missing_words:
            return printed_lattice
        self._warn_once(
            f"{table.path} has no {min(missing_words)}, so the lattices that need it have their "
            "hotwords as spoken; add it, or name a new symbol table with `words`"
        )
        return lattice

    def _warn_of_losses(self, lattice: Lattice) -> None:
        """Log what the archive cannot store of the lattice."""
        losses = []
        graph_scores = [name for name in lattice.weights if name != "acoustic"]
        if len(graph_scores) > 1:
            losses.append(f"the separate scores {', '.join(graph_scores)}")
        if lattice.model:
            losses.append("the acoustic model's name, which calibrates confidences")
        if lattice.reference is not None:
            losses.append("references")
        if lattice.before_rescoring is not None:
            losses.append("the best path before rescoring")
        if lattice.display_forms.separator != self._separator:
            losses.append("the spacing of words")
        if losses:
            self._warn_once(f"Unlike `format='json'`, Kaldi's does not keep {'; '.join(losses)}")

    def _convert_arcs(self, lattice: Lattice) -> tuple[list[_KaldiArc], int]:
        """Return the arcs with Kaldi's word ids, costs and transition ids, and the end node.

        `lattice` has the columns that `_merge_scores` gives.
        """
        if lattice.alignments:  # The lattice came from Kaldi.
            original_symbols, transition_ids = zip(*lattice.alignments.to_pairs(), strict=True)
        else:
            lattice, transition_ids = self._synthesise_transition_ids(lattice)
            original_symbols = ("",) * len(lattice)
        arcs = lattice.arcs
        # An epsilon arc gets back its marker, such as !SIL.
        symbols = [
            lattice.words[word] or original_symbol
            for word, original_symbol in zip(arcs.word.tolist(), original_symbols, strict=True)
        ]
        symbol_ids = {symbol: self._get_symbol_id(symbol) for symbol in dict.fromkeys(symbols)}
        labels = map(symbol_ids.__getitem__, symbols)

        # Subtraction from 0.0, unlike negation, does not produce -0.0.
        graph_costs, acoustic_costs = (0.0 - arcs.scores.T).tolist()
        costs = map("{:.9g},{:.9g}".format, graph_costs, acoustic_costs)

        source, target = arcs.source.tolist(), arcs.target.tolist()
        kaldi_arcs = list(zip(source, target, labels, costs, transition_ids, strict=True))
        return kaldi_arcs, lattice.node_count - 1

    def _synthesise_transition_ids(self, lattice: Lattice) -> tuple[Lattice, tuple[str, ...]]:
        """Return the lattice with its pauses as arcs, and the transition id 1 for every frame.

        Kaldi derives times by counting transition ids, so this preserves them.
        """
        lattice, node_times = assign_node_times(lattice, 0.0)
        node_frames = np.rint(node_times / self._frame_shift)
        frame_counts = node_frames[lattice.arcs.target] - node_frames[lattice.arcs.source]
        if frame_counts.sum() > MAX_FRAMES:
            raise InputError(f"the arcs have over {MAX_FRAMES:,} frames; increase `frame_shift`")
        return lattice, tuple(
            ("1_" * frame_count).removesuffix("_")
            for frame_count in frame_counts.astype(int).tolist()
        )

    def _get_symbol_id(self, symbol: str) -> int:
        """Return the symbol's id. Without a symbol table, the symbol must be an id already."""
        if not symbol:
            return 0
        if self._symbol_table:
            return self._symbol_table.get_or_add_id(to_field(symbol))
        if not is_symbol_id(symbol):
            raise InputError(f"the word {symbol} needs an id; name a symbol table with `words`")
        return int(symbol)

    def _format_lines(self, arcs: list[_KaldiArc], end_node: int) -> Iterator[str]:
        """Yield a line for each arc.

        The arcs into the end node become final weights if they are all epsilon and have distinct
        sources. Otherwise the end node is written as the only final state.
        """
        last_arcs = [(source, label) for source, target, label, _, _ in arcs if target == end_node]
        epsilon_sources = {source for source, label in last_arcs if not label}
        has_final_weights = len(epsilon_sources) == len(last_arcs)
        for source, target, label, costs, transition_ids in arcs:
            if has_final_weights and target == end_node:
                yield f"{source}\t{costs},{transition_ids}"
            else:
                yield f"{source}\t{target}\t{label}\t{costs},{transition_ids}"
        if not has_final_weights:
            yield str(end_node)


class NonCompactKaldiWriter(KaldiWriter):
    """Writes non-compact lattices, which have one arc for each frame."""

    def _format_lines(self, arcs: list[_KaldiArc], end_node: int) -> Iterator[str]:
        """Yield a chain of lines for each arc. The first has the word and the costs."""
        new_states = count(end_node + 1)
        for source, target, label, costs, joined_ids in arcs:
            transition_ids = (joined_ids or "0").split("_")
            states = [source, *(next(new_states) for _ in transition_ids[1:]), target]
            output = f"{label}\t{costs}"
            for (state, next_state), transition_id in zip(
                pairwise(states), transition_ids, strict=True
            ):
                yield f"{state}\t{next_state}\t{transition_id}\t{output}"
                output = "0"
        yield str(end_node)


def _merge_scores(lattice: Lattice, lm_weight: float) -> Lattice:
    """Return the lattice with the same total scores in two columns, `graph` and `acoustic`."""
    acoustic_scores = sum_weighted_scores(lattice, {"acoustic"})
    other_scores = sum_weighted_scores(lattice, lattice.weights.keys() - {"acoustic"})
    graph_scores = (other_scores + lattice.word_bonus * lattice.word_counts) / lm_weight
    return replace(
        lattice,
        arcs=lattice.arcs._replace(scores=np.column_stack([graph_scores, acoustic_scores])),
        weights={"graph": lm_weight, "acoustic": 1.0},
        word_bonus=0.0,
    )


def _resolve_symbol_table(
    first_lattice: Lattice, options: FormatWriteOptions
) -> SymbolTable | None:
    """Return the table in `options.words`, or else a new one next to the output.

    There is no table if none is named and the output is standard output or the words are still ids.
    """
    if isinstance(options.words, SymbolTable):
        return options.words
    if options.words:
        if os.path.exists(options.words):
            return SymbolTable.read(options.words)
        return _create_symbol_table(options.words, options)
    has_word_ids = first_lattice.alignments and all(map(is_symbol_id, first_lattice.words[1:]))
    if not options.path or has_word_ids:
        return None
    if not options.is_directory:
        return _create_symbol_table(f"{options.path}.words.txt", options)
    path = os.path.join(options.path, "words.txt")
    if os.path.exists(path):  # The directory's other lattices may depend on it.
        raise InputError(f"{path} exists; pass it, or a new symbol table, with `words`")
    return _create_symbol_table(path, options)


def _create_symbol_table(path: PathLike, options: FormatWriteOptions) -> SymbolTable:
    """Return an empty table, after checking that it can be saved to `path`."""
    real_path = os.path.realpath(path)
    output_path = options.path or ""
    if real_path in options.protected_paths or real_path == os.path.realpath(output_path):
        raise InputError(f"{path}: is already in use; name another symbol table with `words`")
    # The output directory may not exist until the first lattice is written.
    is_in_output_directory = options.is_directory and Path(path).parent == Path(output_path)
    if not is_in_output_directory:
        check_writable(path)
    return SymbolTable(path)
