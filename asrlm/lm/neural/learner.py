"""One training step of a neural LM: the regularised cross-entropy loss, and the optimiser."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from asrlm.lm.neural.architecture import FIRST_WORD_CLASS
from asrlm.lm.neural.batches import PADDING_CLASS, Window
from asrlm.lm.neural.dropout_schedule import DropoutSchedule
from asrlm.lm.neural.frage import FrequencyDiscriminator
from asrlm.lm.neural.layers import LMDropout
from asrlm.lm.neural.network import LMNetwork, LMNetworkOutput
from asrlm.runtime.device import select_compute_dtype
from asrlm.training import distributed
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.training.muon import Muon
from asrlm.training.optimisation import BaseLearner

_ADAMW_BETAS = (0.9, 0.99)
# For each optimiser, the embeddings' learning rate and weight decay as multiples of the layers'.
# Most words are rare, so their embeddings need a high rate, and are the first weights to overfit.
_EMBEDDING_SCALES = {"adamw": (2.5, 0.4), "muon": (1, 4)}
# Pretrained embeddings get a low rate and no weight decay, or they would soon be overwritten.
_PRETRAINED_EMBEDDING_RATE_SCALE = 0.2


class LMLearner(BaseLearner[LMNetwork]):
    """Trains a network on consecutive windows, carrying the recurrent state between them.

    In distributed training, each process takes a subset of each window's columns. With SGD, the
    weights are averaged uniformly, and only after `start_averaging` (averaged SGD).
    """

    def __init__(self, network: LMNetwork, hyperparameters: Hyperparameters) -> None:
        super().__init__(network, hyperparameters, _build_optimisers(network, hyperparameters))
        if hyperparameters.optimiser == "sgd":
            self.is_averaging = False
            self.averaging_decay = 1  # A uniform mean.
        self._state = network.make_initial_state(0, self.dtype)  # The first window replaces it.
        self._discriminator = FrequencyDiscriminator(network.architecture.embedding).to(self.device)
        self._dropout_schedule = DropoutSchedule.parse(hyperparameters.dropout_schedule)

    def _make_dropout(self) -> LMDropout:
        """Return the dropout rates for the current progress of the run."""
        settings = self.settings
        scale = self._dropout_schedule.get_multiplier(self.progress)
        return LMDropout(
            embedding_rate=scale * settings.embedding_dropout,
            input_rate=scale * settings.input_dropout,
            layer_rate=scale * settings.layer_dropout,
            output_rate=scale * settings.dropout,
            weight_rate=scale * settings.weight_drop,
            generator=self._generator,
        )

    def _compute_gradient(self, window: Window) -> tuple[float, int]:
        """Backpropagate this process's columns. Return their total loss and their token count.

        The returned loss is the cross-entropy in nats, without the activation penalties.
        """
        network = self.network
        if self.settings.frage:
            self._add_adversarial_gradient()
        columns = slice(distributed.get_rank(), None, distributed.get_world_size())
        classes = network.to_index_tensor(window.classes[:, columns])
        if not (classes[1:] != PADDING_CLASS).any():
            return 0.0, 0
        if window.should_reset_state:
            self._state = network.make_initial_state(classes.shape[1], self.dtype)
        inputs = classes[:-1].clamp(min=0)  # Padding becomes a valid class; its loss is ignored.
        targets = classes[1:].flatten()
        output = network(inputs, self._state, self._make_dropout())
        self._state = output.state
        rows = (targets != PADDING_CLASS).nonzero().squeeze(1)
        token_count = len(rows)
        loss = -network.compute_log_probs(output.features.flatten(0, 1), rows, targets[rows]).mean()

        # Every token has the same weight, whatever the size of its window or the process count.
        loss_scale = token_count / (self.settings.batch * self.settings.window)
        tensors = [loss * loss_scale]
        gradients = [torch.ones_like(loss)]
        for activations, weight in self._iter_penalised_activations(output):
            # Only the gradient of weight * mean(activations ** 2) is needed, which is cheaper to
            # compute than the penalty itself.
            tensors.append(activations)
            gradients.append(activations.detach() * (2 * weight * loss_scale / activations.numel()))
        torch.autograd.backward(tensors, gradients)
        return loss.item() * token_count, token_count

    def _add_adversarial_gradient(self) -> None:
        """Train FRAGE's discriminator, and backpropagate the negative of its loss.

        Every process takes the same step, so their discriminators stay equal.
        """
        embeddings = self.network.embedding[FIRST_WORD_CLASS : self.network.architecture.classes]
        if len(embeddings) > 1:
            weight = self.settings.frage / distributed.get_world_size()
            embeddings.backward(-weight * self._discriminator.train_step(embeddings))

    def _iter_penalised_activations(
        self, output: LMNetworkOutput
    ) -> Iterator[tuple[Tensor, float]]:
        """Yield each tensor whose mean square is added to the loss, with its weight.

        These are the activation regularisation (AR) and the temporal activation regularisation
        (TAR) of Merity et al. (2018).
        """
        if self.settings.activation_penalty:
            yield output.hidden_after_dropout, self.settings.activation_penalty
        if self.settings.change_penalty and len(output.hidden) > 1:
            yield output.hidden.diff(dim=0), self.settings.change_penalty

    def get_state_dict(self) -> dict[str, Any]:
        """Return the checkpoint data, including the recurrent state of every process."""
        return super().get_state_dict() | {
            "states": distributed.gather_objects(self._state.cpu()),
            "discriminator": self._discriminator.state_dict(),
        }

    def load_state_dict(self, snapshot: dict[str, Any]) -> None:
        """Load the checkpoint data, including the recurrent state of this process."""
        super().load_state_dict(snapshot)
        self._state = snapshot["states"][distributed.get_rank()].to(self._state)
        self._discriminator.load_state_dict(snapshot["discriminator"])


def _build_optimisers(
    network: LMNetwork, hyperparameters: Hyperparameters
) -> list[torch.optim.Optimizer]:
    """Return SGD, AdamW, or Muon for the layers' matrices with AdamW for the other parameters.

    Each group's "peak" is the learning rate that the schedule scales.
    """
    rate = hyperparameters.rate
    weight_decay = hyperparameters.weight_decay
    if hyperparameters.optimiser == "sgd":
        group = {"params": network.parameters(), "peak": rate}
        return [torch.optim.SGD([group], weight_decay=weight_decay, fused=True)]

    if hyperparameters.vectors:
        embedding_options = {"peak": rate * _PRETRAINED_EMBEDDING_RATE_SCALE}
    else:
        rate_scale, decay_scale = _EMBEDDING_SCALES[hyperparameters.optimiser]
        embedding_options = {"peak": rate * rate_scale, "weight_decay": weight_decay * decay_scale}
    matrices = [
        parameter
        for parameter in network.parameters()
        if parameter.ndim == 2 and parameter is not network.embedding
    ]
    biases = [parameter for parameter in network.parameters() if parameter.ndim == 1]
    groups = [
        {"params": [network.embedding], **embedding_options},
        {"params": biases, "peak": rate},
    ]
    optimisers: list[torch.optim.Optimizer] = []
    if hyperparameters.optimiser == "muon":
        dtype = select_compute_dtype(network.embedding.device)
        optimisers.append(Muon(matrices, rate, weight_decay, dtype))
    else:
        groups.append({"params": matrices, "peak": rate, "weight_decay": weight_decay})
    return [*optimisers, torch.optim.AdamW(groups, betas=_ADAMW_BETAS, weight_decay=0, fused=True)]
