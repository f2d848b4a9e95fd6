"""The prediction and joint networks of a Parakeet TDT or RNN-T model, and greedy decoding.

They multiply a few rows at a time, which a GPU does no faster, so they run on the CPU, in NumPy.
The tensor names are explained in weights.py.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch

from asrlm.acoustic.network import ModelConfig
from asrlm.data.transducer import MAX_DURATION, make_frame_dtype
from asrlm.runtime import int8
from asrlm.runtime.int8_quantiser import HADAMARD_SIZE
from asrlm.utils.arrays import Array


class ParakeetTransducer:
    """A Transducer with an LSTM as its prediction network, and a ReLU in its joint network.

    A state is each layer's hidden and cell vectors, and then the projected output.
    """

    def __init__(self, arrays: Mapping[str, Array], config: ModelConfig, precision: str) -> None:
        self.blank: int = config["blank_token_id"]
        self.max_symbols_per_frame: int = config["max_symbols_per_step"]
        self._label_count: int = config["vocab_size"]
        self._durations: list[int] = config.get("durations", [])
        self._hidden_size: int = config["decoder_hidden_size"]

        build_linear = partial(_build_linear, arrays, precision)
        layer_count = config["num_decoder_layers"]
        self._embedding = arrays["head.embedding"]
        self._lstm_layers = [build_linear(f"head.lstm{index}") for index in range(layer_count)]
        self._state_projection = build_linear("head.prediction")
        self._output_layer = build_linear("head.joint")

        state_size = (2 * layer_count + 1) * self._hidden_size
        frame_dtype = make_frame_dtype(self._hidden_size, state_size, self.max_symbols_per_frame)
        zero_state = np.zeros((1, state_size), np.float32)
        self.blank_frame = np.zeros((), frame_dtype)
        self.blank_frame["greedy_labels"] = self.blank
        # The blank is also the start symbol.
        self.blank_frame["greedy_state"] = self.predict(zero_state, np.array([self.blank]))[0]

    def predict(self, states: Array, labels: Array) -> Array:
        """Return the states [rows, size] after one step of the LSTM on `labels` [rows]."""
        previous_vectors = iter(states.reshape(len(states), -1, self._hidden_size).swapaxes(0, 1))
        next_vectors = []
        hidden = self._embedding[labels]
        for layer in self._lstm_layers:
            gates = layer(np.concatenate([hidden, next(previous_vectors)], axis=1))
            gates = gates.reshape(len(states), -1, self._hidden_size).swapaxes(0, 1)
            input_gate, forget_gate, candidate, output_gate = gates
            cell = _compute_sigmoid(forget_gate) * next(previous_vectors)
            cell += _compute_sigmoid(input_gate) * np.tanh(candidate)
            hidden = _compute_sigmoid(output_gate) * np.tanh(cell)
            next_vectors += [hidden, cell]
        return np.concatenate([*next_vectors, self._state_projection(hidden)], axis=1)

    def join(self, encoding: Array, states: Array) -> tuple[Array, Array]:
        """Return the labels' log-probabilities and the durations' probabilities for each state."""
        logits = self._output_layer(np.maximum(encoding + states[:, -self._hidden_size :], 0))
        duration_probs = np.zeros((len(states), MAX_DURATION + 1), np.float32)
        if self._durations:
            duration_logits = logits[:, self._label_count :]
            duration_probs[:, self._durations] = np.exp(_compute_log_softmax(duration_logits))
        else:
            duration_probs[:, 0] = 1
        return _compute_log_softmax(logits[:, : self._label_count]), duration_probs

    def build_frames(self, chunk_encodings: Sequence[Array]) -> list[Array]:
        """Return the frames of each chunk's encodings [frames, size], by decoding them greedily."""
        lengths = np.array([len(encodings) for encodings in chunk_encodings])
        ends = lengths.cumsum()
        frames = np.full(ends[-1], self.blank_frame)
        frames["encoding"] = np.concatenate(chunk_encodings)
        frames["is_encoded"] = True
        chunks = np.split(frames, ends[:-1])
        for chunk in chunks:
            chunk["starts_chunk"][:1] = True
        self._decode_greedily(frames, ends - lengths, ends)
        return chunks

    def _decode_greedily(self, frames: Array, positions: Array, ends: Array) -> None:
        """Set the greedy labels and states of the chunks `frames[positions[i] : ends[i]]`.

        The chunks advance together, since a step takes hardly longer for several rows than for one.
        """
        states = np.tile(self.blank_frame["greedy_state"], (len(ends), 1))
        symbol_counts = np.zeros(len(ends), int)  # On each chunk's current frame.
        while len(rows := np.flatnonzero(positions < ends)):
            log_probs, duration_probs = self.join(frames["encoding"][positions[rows]], states[rows])
            labels, durations = log_probs.argmax(axis=1), duration_probs.argmax(axis=1)
            frames["greedy_labels"][positions[rows], symbol_counts[rows]] = labels
            has_label = labels != self.blank
            if has_label.any():
                states[rows[has_label]] = self.predict(states[rows[has_label]], labels[has_label])
            symbol_counts[rows] += 1
            must_advance = ~has_label | (symbol_counts[rows] == self.max_symbols_per_frame)
            for row, duration in zip(rows, np.maximum(durations, must_advance), strict=True):
                if duration > 0:
                    next_frames = frames[positions[row] + 1 : ends[row]]
                    next_frames["greedy_state"][:duration] = states[row]
                    positions[row] += duration
                    symbol_counts[row] = 0


def _build_linear(
    arrays: Mapping[str, Array], precision: str, name: str
) -> Callable[[Array], Array]:
    """Return a linear layer, which is quantised unless `precision` is float32."""
    matrix, bias = arrays[f"{name}.matrix"], arrays[f"{name}.bias"]
    if precision != "float32" and matrix.shape[1] % HADAMARD_SIZE == 0:
        weight = int8.quantise_weights(torch.from_numpy(matrix), has_few_rows=True)
        return int8.Int8Linear(weight, torch.from_numpy(bias)).transform_rows
    return lambda inputs: inputs @ matrix.T + bias


def _compute_sigmoid(values: Array) -> Array:
    return 0.5 * np.tanh(0.5 * values) + 0.5  # Unlike the form with exp, it cannot overflow.


def _compute_log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
