"""The alignment graph: a known text as CTC states, with every tokenisation of each word.

Each word is first a small acyclic acceptor whose arcs are labels. Applying the CTC topology turns
each arc into a state, and adds a blank state for each node. Every state has an implicit self-loop.
Optional separators and punctuation, the *fillers*, are allowed between words. A word that the
labels cannot spell becomes the *wildcard*, a virtual label that matches any non-blank label.

A word such as `1964` has a parallel path for its written form and for each of its readings. For a
model that writes digits, spoken words such as "nineteen sixty four" have one for `1964` too.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby, islice, pairwise, product
from typing import NamedTuple

import numpy as np

from asrlm.data.tokens import TokenMatcher
from asrlm.decoding.graph import DecodingGraph
from asrlm.text.normalisation import (
    iter_written_forms,
    list_case_variants,
    make_match_key,
    make_variant_key,
)
from asrlm.text.verbalisation.inverse import iter_written_spans
from asrlm.text.verbalisation.readings import (
    depends_on_context,
    list_readings,
    needs_readings,
    reorder_currency,
)
from asrlm.utils.arrays import Array

NO_WORD_INDEX = -1

# The first and the last node of a word's acceptor. Its nodes are numbered in topological order.
_WORD_START = 0
_WORD_END = 1 << 30
_UNREACHABLE_FRAMES = 1 << 30
_MAX_PREDECESSORS = 255  # A Viterbi backpointer is one byte, and 0 is the self-loop.
_MAX_FILLERS_BETWEEN_WORDS = 2  # As in a comma, then a separator.


class AlignmentGraph(NamedTuple):
    """The CTC states of a text, as int32 arrays.

    State 0 is the blank before the text, and each state's predecessors have lower indices.
    """

    min_frames: int  # The length of the shortest path to a final state.
    labels: Array  # [states]: the label that the state emits. The label count is the wildcard.
    word_indices: Array  # [states]: the word that the label belongs to, or NO_WORD_INDEX.
    word_counts: Array  # [states]: how many words, from that one on, share the label.
    final_states: Array  # The states in which the text is complete.
    # The predecessors of state s are predecessors[offsets[s] : offsets[s + 1]].
    predecessor_offsets: Array
    predecessors: Array


class _LabelArc(NamedTuple):
    """An arc of a word's acceptor."""

    source: int
    target: int
    label: int


# One way to output a word: the acceptor of each of its parts, as "well known" for `well-known`.
_Spelling = list[list[_LabelArc]]


class AlignmentGraphCompiler:
    """Builds the alignment graphs of the segments of one text, caching each word's acceptor.

    Attributes:
        unspellable_words: The words so far that were replaced by the wildcard, as an ordered set.
    """

    def __init__(self, decoding_graph: DecodingGraph) -> None:
        self._decoding_graph = decoding_graph
        self._get_word_arcs = cache(partial(_build_word_arcs, decoding_graph))
        self.unspellable_words: dict[str, None] = {}

    def compile_words(self, words: Sequence[str], word_indices: Iterable[int]) -> AlignmentGraph:
        """Return the graph of the words at `word_indices`. Punctuation alone gets no states."""
        blank = self._decoding_graph.token_table.blank
        builder = _AlignmentGraphBuilder(blank, self._decoding_graph.filler_labels)
        indices = [index for index in word_indices if make_variant_key(words[index])]
        keys = [make_variant_key(words[index]) for index in indices]
        neighbour_keys = ["", *keys, ""]
        # For each position in `indices`, the last states of the paths that end before that word.
        end_states: list[list[int]] = [[] for _ in range(len(indices) + 1)]
        for position, word_index in enumerate(indices):
            previous_key, next_key = neighbour_keys[position], neighbour_keys[position + 2]
            for spelling in self._list_spellings(previous_key, words[word_index], next_key):
                end_states[position + 1] += builder.add_spelling(spelling, word_index, 1)
            if self._decoding_graph.has_written_forms:
                for end, written_word in iter_written_spans(keys, position):
                    word_count = indices[end - 1] + 1 - word_index
                    for spelling in self._list_written_spellings(written_word):
                        end_states[end] += builder.add_spelling(spelling, word_index, word_count)
            builder.end_word(end_states[position + 1])
        return builder.build_graph()

    def _list_spellings(self, previous_word: str, word: str, next_word: str) -> list[_Spelling]:
        """Return the spellings of `word` as it is written and as it is read, or the wildcard."""
        spellings = self._list_written_spellings(word)
        spoken_spellings = []
        if depends_on_context(word):
            written_words = reorder_currency(previous_word, word, next_word)
            readings = map(chain.from_iterable, product(*map(list_readings, written_words)))
            spoken_spellings = [list(map(self._get_word_arcs, parts)) for parts in readings]
            spoken_spellings = list(filter(all, spoken_spellings))
        if not make_match_key(word):
            spellings.append([])  # A symbol such as `#` need not be spoken.
        if not spellings:
            if not spoken_spellings:
                self.unspellable_words[word] = None
            # It also stands for a reading that is not listed, such as one in another language.
            wildcard_label = len(self._decoding_graph.tokens)
            spellings.append([[_LabelArc(_WORD_START, _WORD_END, wildcard_label)]])
        return spellings + spoken_spellings

    def _list_written_spellings(self, word: str) -> list[_Spelling]:
        """Return the first written form of `word` that can be spelt, and its form with marks."""
        graph = self._decoding_graph
        spellings: list[_Spelling] = []
        for variant in list_case_variants(word):
            forms = (list(map(self._get_word_arcs, parts)) for parts in iter_written_forms(variant))
            spellings += islice((form for form in forms if form and all(form)), 1)
        key = make_variant_key(word)
        if graph.has_written_forms and needs_readings(key) and not key.isalnum():
            matcher = graph.punctuated_token_matcher
            if arcs := _connect_arcs(_iter_tokenisation_arcs(graph, matcher, key)):
                spellings.append([arcs])
        return spellings


def _build_word_arcs(decoding_graph: DecodingGraph, word: str) -> list[_LabelArc]:
    """Return the arcs that lie on a complete spelling of `word`, sorted by target."""
    if decoding_graph.lexicon is not None:
        return _connect_arcs(_iter_lexicon_arcs(decoding_graph.lexicon.get_label_spellings(word)))
    matcher = decoding_graph.token_matcher
    return _connect_arcs(_iter_tokenisation_arcs(decoding_graph, matcher, make_match_key(word)))


def _connect_arcs(unsorted_arcs: Iterable[_LabelArc]) -> list[_LabelArc]:
    """Return the arcs that lie on a path from _WORD_START to _WORD_END, sorted by target."""
    arcs = sorted(unsorted_arcs, key=lambda arc: arc.target)
    accessible = {_WORD_START}
    for arc in arcs:
        if arc.source in accessible:
            accessible.add(arc.target)
    coaccessible = {_WORD_END}
    for arc in reversed(arcs):
        if arc.target in coaccessible:
            coaccessible.add(arc.source)
    return [arc for arc in arcs if arc.source in accessible and arc.target in coaccessible]


def _iter_lexicon_arcs(spellings: list[list[int]]) -> Iterator[_LabelArc]:
    """Yield the arcs of a separate path for each spelling."""
    node_offset = 0
    for labels in spellings:
        inner_nodes = range(node_offset + 1, node_offset + len(labels))
        node_pairs = pairwise([_WORD_START, *inner_nodes, _WORD_END])
        for (source, target), label in zip(node_pairs, labels, strict=True):
            yield _LabelArc(source, target, label)
        node_offset += len(labels)


def _iter_tokenisation_arcs(
    decoding_graph: DecodingGraph, matcher: TokenMatcher, word_key: str
) -> Iterator[_LabelArc]:
    """Yield an arc for each label that matches part of `word_key`. Nodes are its byte offsets."""
    key = word_key.encode(errors="replace")
    scheme = decoding_graph.scheme
    # Where word starts are marked, an unmarked token can start a word only after a separator.
    can_start_unmarked = bool(scheme.separator) or not scheme.marks_word_starts
    for start in range(len(key)):
        for end, labels in matcher.iter_matches(key, start):
            is_last = end == len(key)
            for label in labels:
                token = decoding_graph.tokens[label]
                if start == 0:
                    is_start_valid = token.starts_word or can_start_unmarked
                else:
                    is_start_valid = not token.starts_word
                is_end_valid = is_last or not token.ends_word
                if scheme.is_unspaced or (is_start_valid and is_end_valid):
                    yield _LabelArc(start, _WORD_END if is_last else end, label)


class _AlignmentGraphBuilder:
    """Accumulates the states of an AlignmentGraph, word by word."""

    def __init__(self, blank: int, filler_labels: Sequence[int]) -> None:
        self._blank = blank
        self._filler_labels = filler_labels
        # One element for each state.
        self._labels = [blank]
        self._word_indices = [NO_WORD_INDEX]
        self._word_counts = [1]
        self._predecessors: list[list[int]] = [[]]
        self._min_frames = [0]
        # The states in which the words so far are complete, and the next word can start.
        self._final_states = self._add_fillers([0])

    def add_spelling(self, spelling: _Spelling, word_index: int, word_count: int) -> list[int]:
        """Append a path for `word_count` words after the words so far. Return its last states."""
        states = self._final_states
        for part_index, arcs in enumerate(spelling):
            states_by_node = {_WORD_START: self._add_fillers(states) if part_index else states}
            for target, incoming_arcs in groupby(arcs, key=lambda arc: arc.target):
                label_states = [
                    self._add_state(arc.label, word_index, states_by_node[arc.source], word_count)
                    for arc in incoming_arcs
                ]
                blank_state = self._add_state(self._blank, NO_WORD_INDEX, label_states)
                states_by_node[target] = [*label_states, blank_state]
            states = states_by_node[_WORD_END]
        return states

    def end_word(self, last_states: list[int]) -> None:
        """Let the next word follow any of `last_states`, from the results of `add_spelling`."""
        self._final_states = self._add_fillers(last_states)

    def _add_fillers(self, states: list[int]) -> list[int]:
        """Append optional separators and punctuation after `states`, and return all of them."""
        for _ in range(min(len(self._filler_labels), _MAX_FILLERS_BETWEEN_WORDS)):
            filler_states = [
                self._add_state(label, NO_WORD_INDEX, states) for label in self._filler_labels
            ]
            blank_state = self._add_state(self._blank, NO_WORD_INDEX, filler_states)
            states = [*states, *filler_states, blank_state]
        return states

    def _add_state(
        self, label: int, word_index: int, predecessors: Sequence[int], word_count: int = 1
    ) -> int:
        """Append a state and return its index.

        Predecessors with the same label are dropped: CTC needs a blank between two equal labels.
        """
        labels = self._labels
        predecessors = [state for state in predecessors if labels[state] != label]
        predecessors = predecessors[:_MAX_PREDECESSORS]
        predecessor_frames = map(self._min_frames.__getitem__, predecessors)
        self._min_frames.append(1 + min(predecessor_frames, default=_UNREACHABLE_FRAMES))
        self._predecessors.append(predecessors)
        self._word_indices.append(word_index)
        self._word_counts.append(word_count)
        labels.append(label)
        return len(labels) - 1

    def build_graph(self) -> AlignmentGraph:
        """Return the graph of the words that have been added."""
        return AlignmentGraph(
            min_frames=min(self._min_frames[state] for state in self._final_states),
            labels=np.array(self._labels, np.int32),
            word_indices=np.array(self._word_indices, np.int32),
            word_counts=np.array(self._word_counts, np.int32),
            final_states=np.array(self._final_states, np.int32),
            predecessor_offsets=np.cumsum([0, *map(len, self._predecessors)], dtype=np.int32),
            predecessors=np.array(list(chain.from_iterable(self._predecessors)), np.int32),
        )
