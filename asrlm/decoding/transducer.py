"""`TransducerDecoder`, and the Python driver of the search in search/transducer.py."""

from collections.abc import Iterable
from itertools import count
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from asrlm.data.labels import Labels
from asrlm.data.transcript import Transcript
from asrlm.data.transducer import Transducer
from asrlm.decoding.decoder import Decoder
from asrlm.decoding.graph import DecodingGraph, HotwordBiasing
from asrlm.decoding.options import DecoderArguments, DecoderOptions
from asrlm.decoding.search.beam_search import search_frames
from asrlm.decoding.search.candidates import view_as_bits
from asrlm.decoding.search.context import SearchContext
from asrlm.decoding.search.state import DONE, HYPOTHESIS_DTYPE, INVALID_FRAME, NONE, RawLattice
from asrlm.decoding.search.transducer import (
    TRANSDUCER_HYPOTHESIS_DTYPE,
    JointOutput,
    end_frame,
    search_step,
    select_due_hypotheses,
)
from asrlm.decoding.session import CompiledSearch, SearchSession
from asrlm.lattice.arcs import Arcs
from asrlm.lm.ngram.base import BackoffLM
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

_DEFAULT_MAX_HYPOTHESES = 10  # Each one costs a row of the joint network.

_NO_EMISSIONS = view_as_bits(np.empty((0, 0), np.float32))
_MAX_CACHED_STATES = 1024  # Beyond this many, the states that no hypothesis can reach are freed.


class TransducerDecoder(Decoder):
    """A Decoder whose methods take the frames of `transducer`'s encoder instead of emissions.

    The other arguments are those of Decoder.
    """

    _is_transducer = True

    def __init__(
        self,
        transducer: Transducer,
        labels: Labels,
        lm: BackoffLM | PathLike | None = None,
        **options: Unpack[DecoderArguments],
    ) -> None:
        self.transducer = transducer
        options.setdefault("max_hypotheses", _DEFAULT_MAX_HYPOTHESES)
        super().__init__(labels, lm, **options)

    def align(self, log_probs: ArrayLike, text: str) -> Transcript:
        """Raise InputError, since forced alignment needs emissions."""
        raise InputError("forced alignment needs a CTC model, and this is a transducer")

    def _convert_input(self, log_probs: ArrayLike) -> Array:
        frames = np.asarray(log_probs)
        if frames.dtype != self.transducer.blank_frame.dtype:
            raise InputError("a transducer's decoder takes its encoder's frames, not emissions")
        return frames

    def _make_empty_input(self) -> Array:
        return np.empty(0, self.transducer.blank_frame.dtype)

    def _count_columns(self, matrix: Array) -> int:
        return len(self.labels.names)

    def _find_step_labels(self, matrix: Array) -> Array:
        return matrix["greedy_labels"]

    def _find_greedy_labels(self, matrix: Array) -> Array:
        labels = matrix["greedy_labels"]
        return labels[labels != self.transducer.blank]

    def _build_search(self, graph: DecodingGraph, biasing: HotwordBiasing) -> CompiledSearch:
        return _TransducerSearch(self.transducer, graph, biasing, self.options)


class _TransducerSearch(CompiledSearch):
    """A CompiledSearch whose sessions run a transducer."""

    def __init__(
        self,
        transducer: Transducer,
        graph: DecodingGraph,
        biasing: HotwordBiasing,
        options: DecoderOptions,
    ) -> None:
        super().__init__(graph, biasing, options, steps_per_frame=transducer.max_symbols_per_frame)
        self._transducer = transducer

    def start_session(self, context: SearchContext) -> SearchSession:
        return _TransducerSession(self._transducer, self, context)

    def _extract_arcs(self, raw_lattice: RawLattice) -> tuple[Arcs, Array]:
        """Also end each word, whose duration is a prediction, before any word that follows it."""
        arcs, raw_indices = super()._extract_arcs(raw_lattice)
        starts, ends = arcs.times.T
        node_starts = np.zeros(arcs.target.max() + 1)
        node_starts[arcs.target] = starts
        # A successor from a rare alignment can start before the node's word does.
        is_later = starts > node_starts[arcs.source]
        next_starts = np.full(len(node_starts), starts.max())
        np.minimum.at(next_starts, arcs.source[is_later], starts[is_later])
        np.minimum(ends, next_starts[arcs.target], out=ends)
        return arcs, raw_indices


class _PredictorStates:
    """A cache of the prediction network's states, each known by its predecessor's id and a label.

    The initial state has the predecessor NONE.
    """

    def __init__(self, transducer: Transducer) -> None:
        self._transducer = transducer
        self._ids: dict[tuple[int, int], int] = {}
        self._states: dict[int, Array] = {}
        self._new_ids = count()

    def restart(self, hypotheses: Array, initial_state: Array) -> None:
        """Put `hypotheses` in the initial state, and forget all other states."""
        hypotheses["predictor_state"] = NONE
        initial_id = next(self._new_ids)
        self._ids = dict.fromkeys(_list_state_keys(hypotheses), initial_id)
        self._states = {initial_id: initial_state}

    def advance(self, hypotheses: Array) -> tuple[Array, Array]:
        """Return the id of each hypothesis's state after its last label, and those states."""
        keys = _list_state_keys(hypotheses)
        if new_keys := [key for key in dict.fromkeys(keys) if key not in self._ids]:
            previous_ids, labels = zip(*new_keys, strict=True)
            states = self._transducer.predict(self._stack_states(previous_ids), np.array(labels))
            for key, state, state_id in zip(new_keys, states, self._new_ids, strict=False):
                self._ids[key] = state_id
                self._states[state_id] = state
        ids = [self._ids[key] for key in keys]
        return np.array(ids, np.int64), self._stack_states(ids)

    def free_unreachable(self, hypotheses: Array) -> None:
        """If the cache is large, keep only the states before and after each one's last label."""
        if len(self._states) <= _MAX_CACHED_STATES:
            return
        keys = _list_state_keys(hypotheses)
        self._ids = {key: self._ids[key] for key in keys if key in self._ids}
        kept_ids = {*self._ids.values(), *(state_id for state_id, _ in keys)} - {NONE}
        self._states = {state_id: self._states[state_id] for state_id in kept_ids}

    def _stack_states(self, ids: Iterable[int]) -> Array:
        return np.array([self._states[state_id] for state_id in ids])


def _list_state_keys(hypotheses: Array) -> list[tuple[int, int]]:
    state_ids, labels = hypotheses["predictor_state"], hypotheses["last_label"]
    return list(zip(state_ids.tolist(), labels.tolist(), strict=True))


class _TransducerSession(SearchSession):
    """The search of one utterance's frames.

    The CTC kernel starts and ends the utterance, which involves neither network.
    """

    def __init__(
        self, transducer: Transducer, search: CompiledSearch, context: SearchContext
    ) -> None:
        super().__init__(search, context)
        self._transducer = transducer
        self._predictor_states = _PredictorStates(transducer)
        search_frames(self.state, context, _NO_EMISSIONS, 0, False)
        self._convert_hypotheses(TRANSDUCER_HYPOTHESIS_DTYPE)

    def release(self) -> None:
        """Do nothing: allocation takes negligible time beside the networks."""

    def check_frames(self, matrix: Array) -> None:
        """Do nothing: only the joint network can show that a frame is invalid."""

    def advance(self, matrix: Array, *, is_final: bool) -> None:
        """Search the frames. If `is_final`, then end the utterance."""
        self._search_frames(matrix)
        if self.search.graph.has_written_forms:
            self._extend_greedy_path(matrix["greedy_labels"].ravel())
        if is_final:
            self.state.status["frame"] = self.frame_count * self.context.steps_per_frame
            self._convert_hypotheses(HYPOTHESIS_DTYPE)
            return_code, row = search_frames(self.state, self.context, _NO_EMISSIONS, 0, True)
            while return_code != DONE:
                self._serve_request(return_code)
                return_code, row = search_frames(self.state, self.context, _NO_EMISSIONS, row, True)

    def _convert_hypotheses(self, dtype: np.dtype) -> None:
        """Change the hypotheses' dtype, keeping the fields that both searches have."""
        shared_fields = list(HYPOTHESIS_DTYPE.names or ())
        hypotheses = np.zeros(len(self.state.hypotheses), dtype)
        hypotheses[shared_fields] = self.state.hypotheses[shared_fields]
        self._set_state(self.state._replace(hypotheses=hypotheses))

    def _get_active_hypotheses(self) -> Array:
        return self.state.hypotheses[: self.state.status["active_count"].item()]

    def _search_frames(self, frames: Array) -> None:
        for frame in frames:
            if self.frame_count == 0 or frame["starts_chunk"]:
                self._restart_networks(frame["greedy_state"])
            if frame["is_encoded"]:
                self._search_frame(frame["encoding"])
            self.frame_count += 1

    def _restart_networks(self, predictor_state: Array) -> None:
        """Make every hypothesis due on the current frame, in `predictor_state`."""
        active = self._get_active_hypotheses()
        active["delay_fractions"] = 0
        active["delay_fractions"][:, 0] = 1
        self._predictor_states.restart(active, predictor_state)

    def _search_frame(self, encoding: Array) -> None:
        steps_per_frame = self.context.steps_per_frame
        for step in range(steps_per_frame):
            indices = np.empty(len(self.state.hypotheses), np.int32)
            indices = indices[: select_due_hypotheses(self.state, self.context, indices)]
            if not len(indices):
                break
            state_ids, states = self._predictor_states.advance(self.state.hypotheses[indices])
            log_probs, duration_probs = self._transducer.join(encoding, states)
            joint = JointOutput(
                indices, state_ids, log_probs, view_as_bits(log_probs), duration_probs
            )
            self.state.status["frame"] = self.frame_count * steps_per_frame + step
            while (return_code := search_step(self.state, self.context, joint)) != DONE:
                if return_code == INVALID_FRAME:
                    raise InputError(f"the transducer's output has NaN at frame {self.frame_count}")
                self._serve_request(return_code)
        end_frame(self.state)
        self._predictor_states.free_unreachable(self._get_active_hypotheses())
