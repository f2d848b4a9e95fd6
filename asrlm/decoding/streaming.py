"""Streaming decoding: emissions are fed in chunks, and each chunk returns a partial result."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from numpy.typing import ArrayLike

from asrlm.data.transcript import Transcript
from asrlm.decoding.search.state import EMPTY_PREFIX
from asrlm.decoding.search.traceback import find_common_ancestor, trace_best_arcs
from asrlm.decoding.session import SearchSession
from asrlm.lattice.lattice import Lattice
from asrlm.text.scripts import join_words
from asrlm.utils.arrays import Array, Record
from asrlm.utils.errors import InputError


class PartialResult(NamedTuple):
    """The transcript of the chunks that a stream has received so far."""

    stable: str  # The whole words that every later result, and the final text, starts with.
    text: str  # `stable`, then the rest of the best hypothesis, including its partial word.


class DecoderStream:
    """The decoding of one utterance, in chunks of any size. `Decoder.stream` creates one.

    The emissions can have one more column than there are labels, for a blank that the labels omit,
    and the decoding graph depends on that. So `start_session` is not called until the first chunk
    arrives. `empty_chunk` is used if the stream ends without any. `convert_input` returns a chunk
    as an array.
    """

    def __init__(
        self,
        start_session: Callable[[Array], SearchSession],
        convert_input: Callable[[ArrayLike], Array],
        empty_chunk: Array,
    ) -> None:
        self._start_session = start_session
        self._convert_input = convert_input
        self._empty_chunk = empty_chunk
        self._session: SearchSession | None = None
        self._is_finished = False
        # The stable prefix, and the `text_size` of the node at which it ends: the size in UTF-8
        # bytes of the search's text up to that node. Tracing back only to that node keeps the cost
        # of a chunk independent of the length of the utterance.
        self._stable_text = ""
        self._stable_size = 0

    def feed(self, log_probs: ArrayLike) -> PartialResult:
        """Decode the next [frames, labels] chunk, and return the result so far.

        A chunk with an invalid frame (NaN, +inf or only -inf) raises InputError, and none of its
        frames are consumed.
        """
        if self._is_finished:
            raise InputError("the stream has finished; start another with decoder.stream()")
        matrix = self._convert_input(log_probs)
        if self._session is None:
            self._session = self._start_session(matrix)
            self._empty_chunk = matrix[:0].copy()
        elif matrix.shape[1:] != self._empty_chunk.shape[1:]:
            raise InputError(
                f"the chunk must have {self._empty_chunk.shape[1]} columns, as the first chunk "
                f"had, got {matrix.shape[1]}"
            )
        session = self._session
        session.check_frames(matrix)
        session.advance(matrix, is_final=False)

        state = session.state
        active = state.hypotheses[: state.status["active_count"].item()]
        graph = session.search.graph
        stable_node = find_common_ancestor(state.lattice, active, graph.has_written_forms)
        trace_texts = self._trace_written_texts if graph.has_written_forms else self._trace_texts
        # Hypothesis 0 is the best.
        stable_suffix, unstable_suffix = trace_texts(session, stable_node, active[0])
        join_texts = partial(join_words, separator=graph.word_separator)
        self._stable_text = join_texts(filter(None, (self._stable_text, stable_suffix)))
        self._stable_size = state.lattice.nodes["text_size"][stable_node]
        text = join_texts(filter(None, (self._stable_text, unstable_suffix)))
        return PartialResult(self._stable_text, text)

    def finish(self) -> Transcript:
        """End the utterance, and return the transcript that one array of all chunks would give."""
        return self._finish_session().get_transcript()

    def lattice(self) -> Lattice:
        """End the utterance, unless `finish` already has, and return its lattice."""
        return self._finish_session().get_lattice()

    def _finish_session(self) -> SearchSession:
        if self._session is None:
            self._session = self._start_session(self._empty_chunk)
        if not self._is_finished:
            self._session.advance(self._empty_chunk, is_final=True)
            self._is_finished = True
        return self._session

    def _trace_texts(
        self, session: SearchSession, stable_node: int, best: Record
    ) -> tuple[str, str]:
        """Return the new stable text up to `stable_node`, and the rest of the hypothesis `best`."""
        lattice = session.state.lattice
        best_node = int(best["node"])
        stable_size, best_size = lattice.nodes["text_size"][[stable_node, best_node]].tolist()
        format_text = session.search.format_text
        return (
            format_text(lattice, stable_node, stable_size - self._stable_size),
            format_text(lattice, best_node, best_size - stable_size, int(best["backpointer"])),
        )

    def _trace_written_texts(
        self, session: SearchSession, stable_node: int, best: Record
    ) -> tuple[str, str]:
        """Return what `_trace_texts` does under written forms, where a word depends on the next."""
        lattice = session.state.lattice
        best_node = int(best["node"])
        stable_size, best_size = lattice.nodes["text_size"][[stable_node, best_node]].tolist()
        words = session.trace_written_words(
            best_node,
            best_size - self._stable_size,
            int(best["backpointer"]),
            has_partial_word=best["prefix_hash"] != EMPTY_PREFIX,
        )
        stable_count = len(trace_best_arcs(lattice, stable_node, stable_size - self._stable_size))
        format_text = session.search.biasing.display_forms.format_text
        # A partial word can end inside a multi-byte character, which decodes as U+FFFD.
        unstable_text = format_text(words[stable_count:]).rstrip("\ufffd").rstrip(" ")
        return format_text(words[:stable_count]), unstable_text
