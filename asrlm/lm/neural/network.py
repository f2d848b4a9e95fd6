"""The nn.Module of a neural LM: embeddings, hidden layers, and an adaptive softmax.

    classes -> embedding -> layer norm -> hidden layers -> projection -> softmax

A class is a word or a byte. A `plain` architecture has no layer norm, no projection and only one
softmax cluster.

The softmax weights are tied to the embeddings. The adaptive softmax (Grave et al. 2017) groups the
classes into clusters by frequency. The head softmax covers the classes of the first cluster, and
one extra class for each tail cluster. A tail class has probability P(cluster) * P(class | cluster).
Nine words in ten need only the head, and the probabilities are still exactly normalised.

With one softmax, the embedding size limits the rank of the log-probabilities [contexts, classes].
A mixture of softmaxes (Yang et al. 2018) lifts that limit: the projection gives each component its
own input vector and its weight, and all components share the softmax parameters.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from asrlm.lm.neural.architecture import EOS_CLASS, OOS_CLASS, LMArchitecture
from asrlm.lm.neural.layers import (
    NO_DROPOUT,
    ElmanLayer,
    FeedForwardLayer,
    LMDropout,
    LstmLayer,
    apply_linear,
)
from asrlm.utils.arrays import Array

_INITIAL_EMBEDDING_STD = 0.05
# A bfloat16 matrix product is compiled for each new shape, so row counts are padded to a multiple
# of this.
_BFLOAT16_ROW_MULTIPLE = 16


class LMNetworkOutput(NamedTuple):
    """The result of a forward pass."""

    features: Tensor  # [time, batch, feature size]: the inputs of the next class's softmax.
    state: Tensor  # [batch, state size]: the state of all layers after the last step, detached.
    hidden: Tensor  # [time, batch, output size]: the outputs of the last layer.
    hidden_after_dropout: Tensor  # The same shape.


class LMNetwork(nn.Module):
    """The network that `architecture` describes. Its attribute names are keys in model files.

    `embedding` and `output_bias` have one row for each class, then one for each tail cluster.
    """

    def __init__(self, architecture: LMArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        tail_cluster_count = len(architecture.cluster_ends) - 1
        row_count = architecture.classes + tail_cluster_count
        initial_embedding = torch.empty(row_count, architecture.embedding)
        if not initial_embedding.is_meta:  # There, sampling would import PyTorch's compiler.
            initial_embedding.normal_().mul_(_INITIAL_EMBEDDING_STD)
        self.embedding = nn.Parameter(initial_embedding)
        self.output_bias = nn.Parameter(torch.zeros(row_count))
        inner_sizes = [architecture.hidden] * (architecture.layers - 1)
        sizes = [architecture.embedding, *inner_sizes, architecture.output_size]
        layers = [
            _build_layer(architecture, depth, input_size, output_size)
            for depth, (input_size, output_size) in enumerate(pairwise(sizes))
        ]
        self.layers = nn.ModuleList(layers)
        self._state_sizes = [layer.state_size for layer in layers]
        self.projection = None
        if not architecture.plain or architecture.softmaxes > 1:
            self.projection = nn.Linear(architecture.output_size, architecture.feature_size)

    def make_initial_state(self, batch_size: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return a zero state, [batch_size, state size]. Its dtype sets that of `forward`."""
        return self.embedding.new_zeros(batch_size, sum(self._state_sizes), dtype=dtype)

    def to_index_tensor(self, values: Array) -> Tensor:
        """Return values as an int64 tensor on the network's device."""
        return torch.from_numpy(np.ascontiguousarray(values, np.int64)).to(self.embedding.device)

    def forward(
        self, inputs: Tensor, state: Tensor, dropout: LMDropout = NO_DROPOUT
    ) -> LMNetworkOutput:
        """Run the layers over inputs, [time, batch] class ids, in the dtype of state.

        Unless the architecture carries its state, each </s> input resets the state first.
        """
        is_feed_forward = self.architecture.network == "ffnn"
        apply_dropout = dropout.drop_elements if is_feed_forward else dropout.drop_variational
        hidden = self._look_up_embeddings(inputs, state.dtype, dropout)
        should_carry = (inputs != EOS_CLASS) | self.architecture.carry
        carry_mask = should_carry.unsqueeze(-1).to(state.dtype)
        final_states = []
        for depth, layer_state in enumerate(state.split(self._state_sizes, dim=1)):
            hidden = apply_dropout(hidden, dropout.layer_rate if depth > 0 else dropout.input_rate)
            hidden, layer_state = self.layers[depth](hidden, carry_mask, layer_state, dropout)
            final_states.append(layer_state.detach())
        hidden_after_dropout = apply_dropout(hidden, dropout.output_rate)
        features = hidden_after_dropout
        if self.projection is not None:
            features = apply_linear(self.projection, features)
        final_state = torch.cat(final_states, dim=1) if len(final_states) > 1 else final_states[0]
        return LMNetworkOutput(features, final_state, hidden, hidden_after_dropout)

    def _look_up_embeddings(self, inputs: Tensor, dtype: torch.dtype, dropout: LMDropout) -> Tensor:
        vectors = functional.embedding(inputs, self.embedding, sparse=True)
        if not self.architecture.plain:
            vectors = functional.layer_norm(vectors, vectors.shape[-1:])
        vectors = vectors.to(dtype)
        if dropout.embedding_rate == 0:
            return vectors
        mask_shape = (self.architecture.classes, 1)
        class_mask = dropout.sample_mask(mask_shape, dropout.embedding_rate, vectors)
        return vectors * class_mask[inputs]

    def compute_log_probs(self, features: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
        """Return log P(classes[i] | features[rows[i]]) for each i, in float32.

        features is [contexts, feature size].
        """
        component_count = self.architecture.softmaxes
        if component_count == 1:
            return self._apply_softmax(features, rows, classes)
        vectors, logits = features[:, :-component_count], features[:, -component_count:]
        vectors = vectors.tanh().reshape(-1, self.architecture.embedding)
        components = torch.arange(component_count, device=rows.device)
        component_rows = (component_count * rows[:, None] + components).flatten()
        log_probs = self._apply_softmax(
            vectors, component_rows, classes.repeat_interleave(component_count)
        )
        log_weights = logits.float().log_softmax(dim=1)[rows]
        return (log_weights + log_probs.view(-1, component_count)).logsumexp(dim=1)

    def _apply_softmax(self, features: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
        """Return `compute_log_probs` of one adaptive softmax, for features [contexts, embedding].

        Each context's head softmax is computed once, and its softmax over a tail cluster is
        computed once if one of its classes is in that cluster.
        """
        cluster_ends = self.architecture.cluster_ends
        # One block of rows for each cluster, then one for the head's tail-cluster classes.
        block_sizes = np.diff([0, *cluster_ends, len(self.embedding)]).tolist()
        weights = self.embedding.to(features.dtype).split(block_sizes)
        biases = self.output_bias.to(features.dtype).split(block_sizes)
        clusters = torch.bucketize(classes, classes.new_tensor(cluster_ends), right=True)

        head_log_probs = _compute_log_softmax(
            features, torch.cat([weights[0], weights[-1]]), torch.cat([biases[0], biases[-1]])
        )
        head_classes = torch.where(clusters == 0, classes, cluster_ends[0] + clusters - 1)
        log_probs = head_log_probs[rows, head_classes].float()

        for cluster, first_class in enumerate(cluster_ends[:-1], start=1):
            indices = (clusters == cluster).nonzero().squeeze(1)
            unique_rows, tail_rows = rows[indices].unique(return_inverse=True)
            if features.dtype == torch.bfloat16:
                padding = -len(unique_rows) % _BFLOAT16_ROW_MULTIPLE
                unique_rows = functional.pad(unique_rows, (0, padding))
            tail_log_probs = _compute_log_softmax(
                features.index_select(0, unique_rows), weights[cluster], biases[cluster]
            )
            within_cluster = tail_log_probs[tail_rows, classes[indices] - first_class].float()
            log_probs = log_probs.index_add(0, indices, within_cluster)
        return log_probs

    def score_classes_and_oos(self, features: Tensor, rows: Array, classes: Array) -> Tensor:
        """Return log-probabilities given features[rows], [2, len(rows)].

        Row 0 is for classes. Row 1 is for the out-of-shortlist (OOS) class, which stands for every
        word without a class of its own.
        """
        queried_classes = self.to_index_tensor(np.r_[classes, np.full(len(classes), OOS_CLASS)])
        queried_rows = self.to_index_tensor(np.tile(rows, 2))
        return self.compute_log_probs(features, queried_rows, queried_classes).view(2, -1)


def _build_layer(
    architecture: LMArchitecture, depth: int, input_size: int, output_size: int
) -> ElmanLayer | FeedForwardLayer | LstmLayer:
    if architecture.network == "ffnn":
        context_length = architecture.order - 1 if depth == 0 else 1
        return FeedForwardLayer(input_size, output_size, context_length)
    if architecture.network == "rnn":
        return ElmanLayer(input_size, output_size)
    return LstmLayer(input_size, output_size)


def _compute_log_softmax(features: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    return functional.linear(features, weights, biases).log_softmax(dim=1)
