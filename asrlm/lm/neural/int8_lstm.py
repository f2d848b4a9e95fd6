"""A one-layer LSTM and its adaptive softmax in int8, for rescoring on a CPU.

A step for a few histories takes as long as reading the weights, and in int8 they fit the cache.
Every operation treats each row alike, so a history's scores do not depend on the rest of its batch.

A history is laid out as in stepper.py: the softmax features, the output h, and the cell c.
network.py describes the network, and its parameters have the same names here.
"""

from collections.abc import Callable, Sequence
from copy import copy

import numpy as np
import torch
from more_itertools import sliced
from torch import Tensor

from asrlm.lm.neural.architecture import EOS_CLASS, OOS_CLASS, LMArchitecture
from asrlm.runtime.int8 import Int8Linear, QuantisedMatrix, can_quantise, quantise_weights
from asrlm.runtime.jit import inline, kernel_with_gil
from asrlm.utils.arrays import Array, find_distinct

# Returns some rows of the parameter with a state_dict key, in float32.
ParameterReader = Callable[[str, Array | slice], Array]

_HEAD_CLUSTER = 0
_FIRST_ROW = np.zeros(1, int)
_GATE_COUNT = 4
# Rows are processed in blocks whose temporary arrays fit the cache. Blocks of packed weights are
# concatenated, so this must be a multiple of PANEL_FEATURES in runtime/int8_avx2.py.
_BLOCK_ROWS = 96
_LAYER_NORM_EPSILON = 1e-5  # PyTorch's default.

# The [7/6] Padé approximant of tanh, as polynomials in x**2. It reaches 1 at _TANH_LIMIT.
_TANH_NUMERATOR = tuple(np.array([1, 378, 17325, 135135], np.float32))
_TANH_DENOMINATOR = tuple(np.array([28, 3150, 62370, 135135], np.float32))
_TANH_LIMIT = np.float32(4.97)


class Int8Lstm:
    """The int8 `ClassStepper`. It quantises each softmax cluster on first use."""

    def __init__(self, architecture: LMArchitecture, read_parameter: ParameterReader) -> None:
        self._read_parameter = read_parameter
        self._feature_count = architecture.embedding
        output_end = architecture.embedding + architecture.hidden
        self._output_columns = slice(architecture.embedding, output_end)  # Of a history.
        gate_rows = np.arange(_GATE_COUNT * architecture.hidden)
        self._input_gates = self._quantise_layer(
            "layers.0.input_gates.weight", "layers.0.input_gates.bias", gate_rows
        )
        self._recurrent_gates = self._quantise_layer(
            "layers.0.recurrent_gates.weight", None, gate_rows
        )
        self._projection = self._quantise_layer(
            "projection.weight", "projection.bias", np.arange(architecture.embedding)
        )

        self._cluster_ends = np.array(architecture.cluster_ends)
        self._softmax_layers: dict[int, Int8Linear] = {}  # By cluster.
        # Sorted classes and their input gates, if `specialise_for_classes` has computed them.
        self._input_table: tuple[Array, Array] | None = None

        self._start_history = torch.zeros(1, output_end + architecture.hidden)
        self._start_gates = np.zeros((1, len(gate_rows)), np.float32)  # Its recurrent product.
        after_eos = self.append_classes(self._start_history, _FIRST_ROW, np.array([EOS_CLASS]))
        self._start_gates = self._compute_recurrent_gates(after_eos, _FIRST_ROW)
        self._start_history = after_eos

    @staticmethod
    def supports_architecture(architecture: LMArchitecture) -> bool:
        """Return whether the architecture is a one-layer LSTM that is large enough to gain."""
        return (
            architecture.network == "lstm"
            and architecture.layers == 1
            and not architecture.plain
            and architecture.softmaxes == 1
            and can_quantise(architecture.embedding)
            and can_quantise(architecture.hidden)
        )

    def specialise_for_classes(self, classes: Array) -> "Int8Lstm":
        """Return a stepper that can append only these classes, which are sorted and distinct.

        If they are few, their input gates are computed here, so that no step reads those weights.
        """
        specialised = copy(self)
        if len(classes) <= _BLOCK_ROWS:
            specialised._input_table = classes, self._compute_input_gates(classes)
        return specialised

    def make_start_history(self) -> Tensor:
        """Return a tensor of one history: the start of a sentence."""
        return self._start_history

    def append_classes(self, histories: Tensor, rows: Array, classes: Array) -> Tensor:
        """Return histories[rows[i]] followed by classes[i]. A negative class appends nothing.

        Rescoring never continues past </s>, so that class does not reset the state.
        """
        extended = histories.numpy()[rows]
        (active,) = (classes >= 0).nonzero()
        for block in sliced(active, _BLOCK_ROWS):
            # A history's recurrent product is shared by all the classes that follow it.
            parents, parent_indices = find_distinct(rows[block])
            recurrent_gates = self._compute_recurrent_gates(histories, parents)
            input_gates = self._compute_input_gates(classes[block])
            _update_states(input_gates, recurrent_gates, parent_indices, extended, block)
            features = self._projection.transform_rows(extended[block, self._output_columns])
            extended[block, : self._feature_count] = features
        return torch.from_numpy(extended)

    def _compute_recurrent_gates(self, histories: Tensor, rows: Array) -> Array:
        if histories is self._start_history:
            return self._start_gates
        return self._recurrent_gates.transform_rows(histories.numpy()[rows, self._output_columns])

    def _compute_input_gates(self, classes: Array) -> Array:
        if self._input_table:
            table_classes, table_gates = self._input_table
            return table_gates[table_classes.searchsorted(classes)]
        embeddings = self._read_parameter("embedding", classes)
        _apply_layer_norm(embeddings)
        return self._input_gates.transform_rows(embeddings)

    def score_classes(self, histories: Tensor, rows: Array, classes: Array) -> Array:
        """Return the log-probabilities of classes and of the OOS class, [2, len(rows)]."""
        features = histories.numpy()[:, : self._feature_count]
        cluster_ends = self._cluster_ends
        clusters = cluster_ends.searchsorted(classes, "right")
        head_columns = np.full((2, len(classes)), OOS_CLASS)
        is_in_head = clusters == _HEAD_CLUSTER
        head_columns[0] = np.where(is_in_head, classes, cluster_ends[0] - 1 + clusters)
        log_probs = self._compute_log_softmax(_HEAD_CLUSTER, features, rows, head_columns)
        for cluster in set(clusters.tolist()) - {_HEAD_CLUSTER}:
            (queries,) = (clusters == cluster).nonzero()
            columns = classes[queries] - cluster_ends[cluster - 1]
            log_probs[0, queries] += self._compute_log_softmax(
                cluster, features, rows[queries], columns
            )
        return log_probs

    def _compute_log_softmax(
        self, cluster: int, features: Array, rows: Array, columns: Array
    ) -> Array:
        """Return the log-softmax of features[rows[i]] over a cluster, at columns[..., i]."""
        layer = self._get_softmax_layer(cluster)
        log_probs = np.empty(columns.shape, np.float32)
        for block in sliced(find_distinct(rows)[0], _BLOCK_ROWS):
            logits = layer.transform_rows(features[block])
            logits -= logits.max(axis=1, keepdims=True)
            (queries,) = ((block[0] <= rows) & (rows <= block[-1])).nonzero()
            logit_rows = block.searchsorted(rows[queries])
            selected_logits = logits[logit_rows, columns[..., queries]]
            log_normalisers = np.log(np.exp(logits, out=logits).sum(axis=1))
            log_probs[..., queries] = selected_logits - log_normalisers[logit_rows]
        return log_probs

    def _get_softmax_layer(self, cluster: int) -> Int8Linear:
        """Return a cluster's output layer. The head's has an extra class for each tail cluster."""
        if cluster not in self._softmax_layers:
            ends = self._cluster_ends
            if cluster == _HEAD_CLUSTER:
                rows = np.r_[: ends[0], ends[-1] : ends[-1] + len(ends) - 1]
            else:
                rows = np.arange(ends[cluster - 1], ends[cluster])
            self._softmax_layers[cluster] = self._quantise_layer("embedding", "output_bias", rows)
        return self._softmax_layers[cluster]

    def _quantise_layer(self, weight_key: str, bias_key: str | None, rows: Array) -> Int8Linear:
        """Return the layer of these rows of a weight and a bias, without a whole float32 copy."""
        blocks = [
            quantise_weights(
                torch.from_numpy(self._read_parameter(weight_key, block)), has_few_rows=True
            )
            for block in sliced(rows, _BLOCK_ROWS)
        ]
        weight = QuantisedMatrix(*map(torch.cat, zip(*blocks, strict=True)))
        bias = torch.from_numpy(self._read_parameter(bias_key, rows)) if bias_key else None
        return Int8Linear(weight, bias)


@kernel_with_gil
def _apply_layer_norm(vectors: Array) -> None:
    """Scale each row to a mean of 0 and a variance of 1, in place."""
    for vector in vectors:
        total = total_square = 0.0
        for value in vector:
            total += value
            total_square += np.float64(value) ** 2
        mean = total / len(vector)
        scale = 1 / np.sqrt(total_square / len(vector) - mean**2 + _LAYER_NORM_EPSILON)
        for index in range(len(vector)):
            vector[index] = (vector[index] - mean) * scale


@kernel_with_gil
def _update_states(
    input_gates: Array, recurrent_gates: Array, parent_indices: Array, histories: Array, rows: Array
) -> None:
    """Advance h and c in histories[rows[i]], overwriting `input_gates`.

    The gates' inputs are input_gates[i] + recurrent_gates[parent_indices[i]], in the order input,
    forget, output, candidate.
    """
    size = input_gates.shape[1] // _GATE_COUNT
    for index, row in enumerate(rows):
        gates, recurrent = input_gates[index], recurrent_gates[parent_indices[index]]
        for unit in range(3 * size):
            gates[unit] = _compute_sigmoid(gates[unit] + recurrent[unit])
        input_gate, forget_gate, output_gate = gates, gates[size:], gates[2 * size :]
        candidate, recurrent_candidate = gates[3 * size :], recurrent[3 * size :]
        output, cell = histories[row, -2 * size :], histories[row, -size:]
        for unit in range(size):
            update = _compute_tanh(candidate[unit] + recurrent_candidate[unit])
            cell[unit] = forget_gate[unit] * cell[unit] + input_gate[unit] * update
        for unit in range(size):
            output[unit] = output_gate[unit] * _compute_tanh(cell[unit])


@inline
def _compute_sigmoid(value: np.float32) -> np.float32:
    half = np.float32(0.5)
    return half + half * _compute_tanh(half * value)


@inline
def _compute_tanh(value: np.float32) -> np.float32:
    """Return tanh(value) to within 1e-4. Unlike the C library's function, this vectorises."""
    value = min(max(value, -_TANH_LIMIT), _TANH_LIMIT)
    square = value * value
    numerator = value * _evaluate_cubic(_TANH_NUMERATOR, square)
    return numerator / _evaluate_cubic(_TANH_DENOMINATOR, square)


@inline
def _evaluate_cubic(coefficients: Sequence[np.float32], value: np.float32) -> np.float32:
    cubic, quadratic, linear, constant = coefficients
    return ((cubic * value + quadratic) * value + linear) * value + constant
