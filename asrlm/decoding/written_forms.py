"""The written form of each word of a raw lattice, for labels with case, punctuation or digits.

An arc of the search sums the variants of a word, and their punctuation depends on the next word: if
`uh` is left out of `home, uh. Then`, its full stop passes to `home`. An arc's backpointers
therefore continue into the preceding word, and that word's form is read from there. In a lattice, a
node is split for each form that its outgoing arcs give to the word before it.

A word's case follows its position in the sentence if that differs from its position in the greedy
path, which is the acoustic model's own text. Elsewhere the model's case is kept.
"""

from bisect import bisect_right
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from asrlm.data.tokens import Token
from asrlm.decoding.search.context import TokenTable
from asrlm.decoding.search.state import NONE, RawLattice
from asrlm.decoding.search.traceback import find_previous_word_ends, trace_words
from asrlm.lattice.arcs import Arcs
from asrlm.text.normalisation import make_variant_key
from asrlm.text.punctuation import (
    attach_marks,
    capitalise_word,
    decapitalise_word,
    ends_sentence,
    is_capitalised,
)
from asrlm.utils.arrays import Array, concatenate_ranges


class _Junction(NamedTuple):
    """The text at the start of an arc."""

    previous_word: str  # With its punctuation. "" at the start of the utterance.
    prefix: str  # Opening marks that stood alone before the arc's word.


class GreedyPath:
    """The words of the greedy path, which show where the model starts its sentences.

    Args:
        tokens: The token of each label.
        lower_case_words: The words that are known not to be names.

    Attributes:
        start_frames: For each word, the frame of its first letter.
        end_frames: For each word, the frame after its last letter.
    """

    def __init__(self, tokens: Sequence[Token], lower_case_words: Container[str]) -> None:
        self._tokens = tokens
        self._language = next((token.language for token in tokens if token.text), None)
        self._lower_case_words = lower_case_words
        self._frame_count = 0
        self._last_label = NONE
        self._is_between_words = True
        self._has_capitalised_sentence = False
        self._words: list[bytes] = []  # With their punctuation.
        self.start_frames: list[int] = []
        self.end_frames: list[int] = []
        # For each word: whether it starts a sentence, and whether a sentence that starts there gets
        # a capital.
        self._starts_sentence: list[bool] = []
        self._needs_initial_capital: list[bool] = []

    def extend(self, argmax_labels: Array) -> None:
        """Append the most likely label of each of the next frames."""
        run_starts = np.flatnonzero(np.diff(argmax_labels, prepend=self._last_label))
        frames = (self._frame_count + run_starts).tolist()
        for frame, label in zip(frames, argmax_labels[run_starts].tolist(), strict=True):
            token = self._tokens[label]
            self._is_between_words |= token.starts_word
            if token.text:
                self._append_token(token, frame)
            self._is_between_words |= token.ends_word
            self._last_label = label
        self._frame_count += len(argmax_labels)

    def _append_token(self, token: Token, frame: int) -> None:
        text = token.text.decode(errors="replace")
        if make_variant_key(text):
            if self._is_between_words:
                self._start_word(text)
                self.start_frames.append(frame)
            self.end_frames[-1] = frame + 1
        if self._words:
            self._words[-1] += token.text

    def _start_word(self, first_token_text: str) -> None:
        previous_word = self._words[-1] if self._words else b""
        starts_sentence = ends_sentence(previous_word.decode(errors="replace"))
        if starts_sentence:
            needs_initial_capital = is_capitalised(first_token_text)
            self._has_capitalised_sentence |= needs_initial_capital
        else:
            needs_initial_capital = self._has_capitalised_sentence
        self._needs_initial_capital.append(needs_initial_capital)
        self._starts_sentence.append(starts_sentence)
        self.end_frames.append(0)
        self._is_between_words = False
        self._words.append(b"")

    def _find_word_index(self, frame: int) -> int:
        """Return the index of the word at `frame` or, in a pause, of the next word."""
        return min(bisect_right(self.end_frames, frame), len(self.end_frames) - 1)

    def remove_stray_hyphen(self, word: str, start_frame: int) -> str:
        """Return `word` without the final hyphen that splitting `well-dressed` leaves on it.

        The hyphen stays if the greedy path's word also ends with one, as in `pre- and post-war`.
        """
        if not (word.endswith("-") and word[-2:-1].isalnum() and self._words):
            return word
        return word if self._words[self._find_word_index(start_frame)].endswith(b"-") else word[:-1]

    def correct_case(self, word: str, start_frame: int, previous_word: str) -> str:
        """Return `word`, which starts at `start_frame`, in its case after `previous_word`."""
        if not self.end_frames:
            return word
        index = self._find_word_index(start_frame)
        if ends_sentence(previous_word):
            needs_capital = self._needs_initial_capital[index]
            return capitalise_word(word, self._language) if needs_capital else word
        if self._starts_sentence[index]:
            return decapitalise_word(word, self._lower_case_words, self._language)
        return word


class WrittenForms:
    """Reads the written words of one utterance from its raw lattice."""

    def __init__(
        self, lattice: RawLattice, token_table: TokenTable, greedy_path: GreedyPath
    ) -> None:
        self._lattice = lattice
        self._token_table = token_table
        self._greedy_path = greedy_path

    def trace_path(self, path: Array, last_word_end: int, has_partial_word: bool) -> list[str]:
        """Return the words of the arcs `path`, none of which enters the final node.

        `last_word_end` is the last backpointer of the hypothesis or the final arc that follows the
        path. If `has_partial_word`, it ends an incomplete word, which is appended.
        """
        arcs = self._lattice.arcs[path]
        word_ends = np.append(arcs["backpointer"], np.int32(last_word_end))
        has_word = np.append(np.ones(len(path), bool), has_partial_word)
        junctions = self._trace_junctions(word_ends, has_word)
        forms = [junction.previous_word for junction in junctions[1:]]
        start_frames = self._lattice.nodes["start_frame"][arcs["target"]].tolist()
        words = list(map(self._format_word, junctions, forms, start_frames))
        if has_partial_word:
            (partial_word,) = trace_words(self._lattice, self._token_table, word_ends[-1:])
            words.append(junctions[-1].prefix + partial_word)
        return words

    def label_arcs(self, arcs: Arcs, raw_indices: Array) -> tuple[list[str], Arcs]:
        """Return the word list, and `arcs` with their written words and with nodes split by form.

        `raw_indices` has the index of each arc in the raw lattice. Every word sequence keeps
        exactly one path, with the same scores.
        """
        raw_arcs = self._lattice.arcs[raw_indices]
        final_node = arcs.target.max()
        word_ends = np.ascontiguousarray(raw_arcs["backpointer"])
        junctions = self._trace_junctions(word_ends, has_word=arcs.target != final_node)

        # A new node is an old node and a form of the word before it, in the order of the old nodes.
        previous_words = [junction.previous_word for junction in junctions]
        arc_sources = list(zip(arcs.source.tolist(), previous_words, strict=True))
        new_nodes = [*dict.fromkeys(arc_sources), (final_node, "")]
        new_node_ids = {node: index for index, node in enumerate(new_nodes)}
        sources = np.array([new_node_ids[source] for source in arc_sources], np.int32)

        # An arc is copied for each new node of its target.
        split_counts = np.bincount([old_node for old_node, _ in new_nodes])
        first_splits = np.cumsum(split_counts) - split_counts
        order = np.argsort(sources, kind="stable")
        old_targets = arcs.target[order]
        arc_map = np.repeat(order, split_counts[old_targets])
        targets = concatenate_ranges(first_splits[old_targets], split_counts[old_targets])

        start_frames = self._lattice.nodes["start_frame"][raw_arcs["target"]].tolist()
        word_ids = {"": 0}
        arc_words = []
        for arc, target in zip(arc_map.tolist(), targets.tolist(), strict=True):
            _, form = new_nodes[target]
            word = self._format_word(junctions[arc], form, start_frames[arc]) if form else ""
            arc_words.append(word_ids.setdefault(word, len(word_ids)))
        return list(word_ids), arcs.take(arc_map)._replace(
            source=sources[arc_map],
            target=targets.astype(np.int32),
            word=np.array(arc_words, np.int32),
        )

    def _format_word(self, junction: _Junction, form: str, start_frame: int) -> str:
        word = self._greedy_path.remove_stray_hyphen(form, start_frame)
        word = self._greedy_path.correct_case(word, start_frame, junction.previous_word)
        return junction.prefix + word

    def _trace_junctions(self, word_ends: Array, has_word: Array) -> list[_Junction]:
        """Return the junction before the word that ends at each backpointer of `word_ends`.

        Where `has_word` is false there is no such word, and the junction ends at the backpointer.
        """
        previous_ends = find_previous_word_ends(self._lattice.backpointers, word_ends)
        junction_ends = np.where(has_word, previous_ends, word_ends)
        distinct_ends = np.unique(junction_ends[junction_ends != NONE])
        texts = trace_words(self._lattice, self._token_table, distinct_ends)
        junctions = {NONE: _Junction("", "")}
        for end, text in zip(distinct_ends.tolist(), texts, strict=True):
            junctions[end] = self._build_junction(end, text)
        return [junctions[end] for end in junction_ends.tolist()]

    def _build_junction(self, end: int, text: str) -> _Junction:
        """Return the junction that ends at the backpointer `end`, with the word or mark `text`."""
        marks: list[str] = []
        ends = np.array([end], np.int32)
        while text and not make_variant_key(text):
            marks.insert(0, text)
            ends = find_previous_word_ends(self._lattice.backpointers, ends)
            text = "" if ends[0] == NONE else trace_words(self._lattice, self._token_table, ends)[0]
        return _Junction(*attach_marks(text, marks))
