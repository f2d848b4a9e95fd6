"""The Python driver of the search kernel.

A `CompiledSearch` holds what is constant across utterances, and converts a raw lattice to text or
to a `Lattice`. A `SearchSession` holds the state of one utterance: it calls the kernel, and serves
the kernel's requests for larger arrays, for scores from an external LM (a KenLM binary) and for the
readings of written words.

The kernel decodes a short utterance in tens of microseconds, and the code here holds the GIL. So
sessions are pooled instead of reallocated, and read their arrays through memory views, which index
faster than NumPy does.
"""

import math
from copy import copy
from functools import cached_property, partial

import numpy as np

from asrlm.data.labels import DEFAULT_FRAME_SECONDS
from asrlm.data.sparse_matrix import to_dense
from asrlm.data.transcript import Transcript, TranscriptDetails
from asrlm.decoding.graph import DecodingGraph, HotwordBiasing
from asrlm.decoding.options import Beams, DecoderOptions
from asrlm.decoding.search.beam_search import search_frames
from asrlm.decoding.search.candidates import (
    find_argmax_labels,
    make_invalid_frame_error,
    split_into_blocks,
)
from asrlm.decoding.search.compaction import compact_and_resize
from asrlm.decoding.search.context import PruningThresholds, SearchContext
from asrlm.decoding.search.state import (
    ARC_DTYPE,
    BACKPOINTER_DTYPE,
    DONE,
    INVALID_FRAME,
    NEEDS_CAPACITY,
    NODE_DTYPE,
    NONE,
    STATUS_DTYPE,
    RawLattice,
    SearchState,
)
from asrlm.decoding.search.traceback import (
    SCORE_NAMES,
    extract_arcs,
    label_arcs,
    trace_best_arcs,
    trace_best_text,
    trace_words,
)
from asrlm.decoding.validation import MAX_FRAMES_PER_BLANK, check_blank
from asrlm.decoding.written_forms import GreedyPath, WrittenForms
from asrlm.lattice.arcs import Arcs
from asrlm.lattice.lattice import Lattice
from asrlm.lm.ngram.kenlm_binary import KenLM
from asrlm.text.normalisation import make_variant_key
from asrlm.utils.arrays import Array

# Added to the beam under a closed vocabulary. A hypothesis can reach a dead end late in a word, and
# its competitors must still be active then.
_CLOSED_VOCABULARY_EXTRA_BEAM = 8.0
# A session whose lattice arrays have grown beyond this length is freed instead of pooled.
_MAX_POOLED_LATTICE_CAPACITY = 1 << 17

_LM_COLUMNS = [SCORE_NAMES.index(name) for name in ("ngram", "spelling", "internal_lm")]

# Indices into the int64 view of the status record.
_STATUS_FIELDS = list(STATUS_DTYPE.names or ())
_NODE_COUNT = _STATUS_FIELDS.index("node_count")
_ARC_COUNT = _STATUS_FIELDS.index("arc_count")
_BACKPOINTER_COUNT = _STATUS_FIELDS.index("backpointer_count")
_TEXT_SIZE = _STATUS_FIELDS.index("text_size")
_BLANK_FRAME_COUNT = _STATUS_FIELDS.index("blank_frame_count")

_INITIAL_STATUS = bytes(STATUS_DTYPE.itemsize)
_NODE_BYTES = NODE_DTYPE.itemsize
_ARC_BYTES = ARC_DTYPE.itemsize
_BACKPOINTER_BYTES = BACKPOINTER_DTYPE.itemsize


class CompiledSearch:
    """A decoding graph, a set of hotwords and options, ready for the kernel. Threads can share one.

    `steps_per_frame` is as in SearchContext.

    Attributes:
        best_path_context: The kernel's inputs, with the beams for the best path alone.
        lattice_context: The same, with the beams for a lattice.
        idle_sessions: The pool of released sessions, whose arrays later utterances reuse.
    """

    def __init__(
        self,
        graph: DecodingGraph,
        biasing: HotwordBiasing,
        options: DecoderOptions,
        *,
        steps_per_frame: int = 1,
    ) -> None:
        self._applies_lm = True
        self._steps_per_frame = steps_per_frame
        self.graph = graph
        self.biasing = biasing
        self.options = options
        self.best_path_context = self._build_context(options.best_path_beams)
        self.lattice_context = self._build_context(options.lattice_search_beams)
        self.idle_sessions: list[SearchSession] = []

        # A lattice has only the score columns that this configuration can make non-zero.
        self._score_weights = {"acoustic": 1.0}
        if graph.lm is not None:
            self._score_weights["ngram"] = options.lm_weight
        if graph.word_lm is not None:
            self._score_weights["spelling"] = options.lm_weight
        if options.internal_lm_scale:
            self._score_weights["internal_lm"] = -options.internal_lm_scale * options.lm_weight
        if biasing.hotword_count:
            self._score_weights["bias"] = 1.0
        self._score_columns = [SCORE_NAMES.index(name) for name in self._score_weights]

    @cached_property
    def without_lm(self) -> "CompiledSearch":
        """The same search for an utterance in another language than the LM's.

        The LM's scores are left out of it and are 0 in its lattices. Those keep their columns and
        weights, so that they can be joined to others and tuned with them.
        """
        search = copy(self)
        search._applies_lm = False
        search.best_path_context = self.best_path_context._replace(lm_weight=0.0)
        search.lattice_context = self.lattice_context._replace(lm_weight=0.0)
        search.idle_sessions = []
        return search

    def _build_context(self, beams: Beams) -> SearchContext:
        beam = beams.beam
        if self.graph.grammar.is_closed_vocabulary:
            beam += _CLOSED_VOCABULARY_EXTRA_BEAM
        return SearchContext(
            token_table=self.graph.token_table,
            oov_model=self.biasing.oov_model,
            grammar=self.graph.grammar,
            context_graph=self.biasing.context_graph,
            lm_weight=self.options.lm_weight,
            internal_lm_scale=self.options.internal_lm_scale,
            word_bonus=self.options.word_bonus,
            thresholds=PruningThresholds(
                cutoff_ratio=math.exp(-beam),
                token_beam=beams.token_beam,
                max_hypotheses=self.options.max_hypotheses,
            ),
            steps_per_frame=self._steps_per_frame,
        )

    def start_session(self, context: SearchContext) -> "SearchSession":
        """Return a session for a new utterance, with `best_path_context` or `lattice_context`."""
        try:
            session = self.idle_sessions.pop()  # Atomic, unlike a test of the length before it.
        except IndexError:
            return SearchSession(self, context)
        session.search = self
        session.context = context
        return session

    def describe(self) -> str:
        """Return a multi-line summary of the graph, the hotwords and the options for a lattice."""
        options = self.options
        beam, token_beam = options.lattice_search_beams
        lines = [
            *self.graph.describe(),
            f"hotwords: {self.biasing.hotword_count:,}",
            f"lm_weight {options.lm_weight:g}, internal_lm_scale {options.internal_lm_scale:g}, "
            f"word_bonus {options.word_bonus:g}, beam {beam:g}, "
            f"token_beam {token_beam:g}, lattice_beam {options.lattice_beam:g}",
        ]
        return "\n".join(lines)

    def format_text(
        self, raw_lattice: RawLattice, node: int, size: int, partial_word_end: int = NONE
    ) -> str:
        """Return the display text of the last `size` bytes of the best path to `node`.

        `partial_word_end` is the last backpointer of an incomplete word to append. It is ignored
        under a lexicon, where a word has no text until it is complete.
        """
        token_table = self.graph.token_table
        lexicon = self.graph.lexicon
        text = trace_best_text(raw_lattice, token_table, node, size)
        if partial_word_end != NONE and lexicon is None:
            (word,) = trace_words(raw_lattice, token_table, np.array([partial_word_end], np.int32))
            # The word can end inside a multi-byte character, which decodes as U+FFFD.
            text = f"{text} {word}".lstrip(" ").rstrip("\ufffd")
        if not text:
            return text
        display_forms = self.biasing.display_forms
        if lexicon is not None:  # The search outputs a code, such as "3,1,7,", for each word.
            return display_forms.format_text([lexicon.words_by_code[code] for code in text.split()])
        if display_forms.forms or not display_forms.separator:
            return display_forms.format_text(text.split(" "))
        return text

    def build_lattice(self, raw_lattice: RawLattice, greedy_path: GreedyPath | None) -> Lattice:
        """Return the pruned `Lattice` of a raw lattice whose last node is the final one.

        `greedy_path` is that of the session.
        """
        graph = self.graph
        arcs, raw_indices = self._extract_arcs(raw_lattice)
        if not self._applies_lm:
            arcs.scores[:, _LM_COLUMNS] = 0
        if greedy_path is None:
            words = label_arcs(raw_lattice, graph.token_table, arcs, raw_indices)
        else:
            written_forms = WrittenForms(raw_lattice, graph.token_table, greedy_path)
            words, arcs = written_forms.label_arcs(arcs, raw_indices)
        if graph.lexicon is not None:
            words = ["", *(graph.lexicon.words_by_code[code] for code in words[1:])]

        # A word is listed more than once if the search distinguishes several spellings of it.
        word_ids = arcs.word
        distinct_words = dict.fromkeys(words)
        if len(distinct_words) < len(words):
            ids_by_word = {word: word_id for word_id, word in enumerate(distinct_words)}
            word_ids = np.array([ids_by_word[word] for word in words], np.int32)[word_ids]
            words = list(distinct_words)

        return Lattice(
            words,
            arcs._replace(word=word_ids, scores=arcs.scores.take(self._score_columns, axis=1)),
            dict(self._score_weights),
            self.options.word_bonus,
            ngram=None if graph.lm is None else graph.lm.fingerprint,
            model=graph.labels.model,
            display_forms=self.biasing.display_forms,
            counts_spoken_words=graph.counts_spoken_words,
        )

    def _extract_arcs(self, raw_lattice: RawLattice) -> tuple[Arcs, Array]:
        """Return the result of `extract_arcs` with this search's lattice beam and frame shift."""
        frame_seconds = self.graph.labels.frame_seconds or DEFAULT_FRAME_SECONDS
        step_seconds = frame_seconds / self._steps_per_frame
        return extract_arcs(raw_lattice, self.options.lattice_beam, step_seconds)


class SearchSession:
    """The search of one utterance, for one thread. `CompiledSearch.start_session` returns one.

    Attributes:
        state: The kernel's arrays. `advance` can replace them with larger ones.
        frame_count: The number of frames consumed so far.
        greedy_path: The greedy path of those frames under written forms, and otherwise None.
    """

    def __init__(self, search: CompiledSearch, context: SearchContext) -> None:
        self.search = search
        self.context = context
        self.frame_count = 0
        self.greedy_path: GreedyPath | None = None
        lm = search.graph.lm
        self._external_lm = lm.make_state_table() if isinstance(lm, KenLM) else None
        label_count = context.token_table.end_label
        has_external_lm = self._external_lm is not None
        has_readings = context.grammar.has_readings
        self._set_state(SearchState.allocate(label_count, has_external_lm, has_readings))

    def _set_state(self, state: SearchState) -> None:
        self.state = state
        self._status_bytes = state.status.view(np.uint8).data
        self._counters = self._status_bytes.cast("q")
        self._lattice_bytes = [array.view(np.uint8).data for array in state.lattice]

    def release(self) -> None:
        """Return the session to the pool. The caller must not use it afterwards."""
        # An external LM's table of states grows with every utterance, so it is never reused.
        if self._external_lm is not None:
            return
        if len(self.state.lattice.nodes) <= _MAX_POOLED_LATTICE_CAPACITY:
            self._status_bytes[:] = _INITIAL_STATUS
            self.frame_count = 0
            self.greedy_path = None
            idle_sessions = self.search.idle_sessions
            del self.search  # Without a reference cycle, the pool is freed along with its search.
            idle_sessions.append(self)

    def check_frames(self, matrix: Array) -> None:
        """Raise InputError for an invalid frame, which would stop `advance` partway."""
        find_argmax_labels(matrix, self.frame_count)

    def advance(self, matrix: Array, *, is_final: bool) -> None:
        """Search the frames of a [frames, labels] matrix. If `is_final`, then end the utterance."""
        graph = self.search.graph
        for start, is_last_block, emissions in split_into_blocks(matrix):
            should_end = is_final and is_last_block
            return_code, row = search_frames(self.state, self.context, emissions, 0, should_end)
            while return_code != DONE:
                if return_code == INVALID_FRAME:
                    frame = start + row
                    (scores,) = to_dense(matrix[frame : frame + 1])
                    raise make_invalid_frame_error(scores, self.frame_count + frame)
                self._serve_request(return_code)
                return_code, row = search_frames(
                    self.state, self.context, emissions, row, should_end
                )
            # Check for a wrong blank index on the first block, if the blank is rarely the best
            # label. The kernel counts those frames, so that most utterances need no second pass.
            blank_count = self._counters[_BLANK_FRAME_COUNT]
            if start == 0 and MAX_FRAMES_PER_BLANK * blank_count <= self.frame_count + row:
                check_blank(find_argmax_labels(matrix[:row]), graph.labels, graph.tokens)
        self.frame_count += len(matrix)
        if graph.has_written_forms:
            self._extend_greedy_path(find_argmax_labels(matrix))

    def _extend_greedy_path(self, labels: Array) -> None:
        """Append a label for each of the next steps to `greedy_path`."""
        graph = self.search.graph
        self.greedy_path = self.greedy_path or GreedyPath(graph.tokens, graph.lower_case_words)
        self.greedy_path.extend(labels)

    def _serve_request(self, return_code: int) -> None:
        """Do what the kernel needs after it has returned NEEDS_CAPACITY or NEEDS_LM_SCORES."""
        if return_code == NEEDS_CAPACITY:
            self._set_state(compact_and_resize(self.state, self.search.options.lattice_beam))
        else:
            self._answer_lm_queries()
            self._supply_readings()

    def _supply_readings(self) -> None:
        """Enter the readings of the pending word, if there is one, in the state's cache."""
        status = self.state.status[0]
        if not status["has_pending_word"]:
            return
        word_ends = np.array([status["pending_word_end"]], np.int32)
        (word,) = trace_words(self.state.lattice, self.context.token_table, word_ends)
        slot = status["pending_word_slot"]
        self.state.readings[slot] = self.search.graph.get_readings(make_variant_key(word))
        self.state.readings["key_hash"][slot] = status["pending_word_hash"]
        status["has_pending_word"] = False

    def _answer_lm_queries(self) -> None:
        """Fill the pending entries of the LM cache from the external LM, if there is one."""
        if self._external_lm is None:
            return
        cache = self.state.lm_cache
        slots = self.state.pending_queries[: self.state.status["pending_count"].item()]
        log_probs, next_lm_states = self._external_lm.advance(
            cache["lm_state"][slots], cache["word"][slots]
        )
        cache["log_prob"][slots] = log_probs
        cache["next_lm_state"][slots] = next_lm_states
        self.state.status["pending_count"] = 0

    def get_transcript(self) -> Transcript:
        """Return the best path of the ended utterance.

        Only the text is computed now. The transcript keeps a copy of the raw lattice, from which it
        computes times, scores and confidences on first use.
        """
        counters = self._counters
        nodes, arcs, backpointers = self._lattice_bytes
        compute_details = partial(
            _compute_transcript_details,
            self.search,
            self.greedy_path,
            nodes[: counters[_NODE_COUNT] * _NODE_BYTES].tobytes(),
            arcs[: counters[_ARC_COUNT] * _ARC_BYTES].tobytes(),
            backpointers[: counters[_BACKPOINTER_COUNT] * _BACKPOINTER_BYTES].tobytes(),
        )
        final_node = counters[_NODE_COUNT] - 1
        lattice = self.state.lattice
        size = counters[_TEXT_SIZE]
        if self.greedy_path is None:
            text = self.search.format_text(lattice, final_node, size)
        else:
            final_arc = lattice.arcs[lattice.nodes[final_node]["best_incoming_arc"]]
            words = self.trace_written_words(final_arc["source"], size, final_arc["backpointer"])
            text = self.search.biasing.display_forms.format_text(words)
        return Transcript(text, compute_details)

    def trace_written_words(
        self, node: int, size: int, last_word_end: int, has_partial_word: bool = False
    ) -> list[str]:
        """Return the words of the last `size` bytes of the best path to `node`.

        This is for written forms. `WrittenForms.trace_path` describes the other arguments.
        """
        assert self.greedy_path is not None
        lattice = self.state.lattice
        written_forms = WrittenForms(lattice, self.context.token_table, self.greedy_path)
        path = trace_best_arcs(lattice, int(node), size)
        return written_forms.trace_path(path, last_word_end, has_partial_word)

    def get_lattice(self) -> Lattice:
        """Return the lattice of the ended utterance."""
        nodes, arcs, backpointers = self.state.lattice
        node_count = self._counters[_NODE_COUNT]
        arc_count = self._counters[_ARC_COUNT]
        return self.search.build_lattice(
            RawLattice(nodes[:node_count], arcs[:arc_count], backpointers), self.greedy_path
        )


def _compute_transcript_details(
    search: CompiledSearch,
    greedy_path: GreedyPath | None,
    nodes: bytes,
    arcs: bytes,
    backpointers: bytes,
) -> TranscriptDetails:
    # The kernels are compiled for writable arrays, hence the copies to bytearrays.
    raw_lattice = RawLattice(
        nodes=np.frombuffer(bytearray(nodes), NODE_DTYPE),
        arcs=np.frombuffer(bytearray(arcs), ARC_DTYPE),
        backpointers=np.frombuffer(bytearray(backpointers), BACKPOINTER_DTYPE),
    )
    best_path = search.build_lattice(raw_lattice, greedy_path).best()
    return TranscriptDetails(best_path.words, best_path.score, best_path.scores)
