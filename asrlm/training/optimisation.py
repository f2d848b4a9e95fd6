"""One training step: the gradient, its clipping, the optimisers and Polyak weight averaging."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import torch
from torch import nn

from asrlm.runtime.device import select_compute_dtype
from asrlm.training import distributed
from asrlm.training.checkpoint import StateDict
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.utils.errors import InputError

ModuleT = TypeVar("ModuleT", bound=nn.Module)
TrainingBatch: TypeAlias = Any  # Each pair of a TrainingLoop and a BaseLearner has its own type.

_AVERAGING_INTERVAL_STEPS = 4


class BaseLearner(ABC, Generic[ModuleT]):
    """A network under training, with its optimisers and a running average of its weights.

    A subclass computes the gradient of its loss. The average, `averaged_network`, is the network
    that is validated and saved. Every parameter group of the optimisers must have the key "peak",
    its peak learning rate.
    """

    # Polynomial-decay averaging: the average covers roughly the last 1 / averaging_decay of the
    # steps so far. With 1, it is the uniform mean of all of them.
    averaging_decay = 10

    def __init__(
        self,
        network: ModuleT,
        settings: Hyperparameters,
        optimisers: Sequence[torch.optim.Optimizer],
    ) -> None:
        self.network = network
        self.settings = settings
        self.averaged_network = deepcopy(network).requires_grad_(False)
        self.is_averaging = True  # If False, `averaged_network` is a periodic copy of `network`.
        self.device = next(network.parameters()).device
        self.dtype = select_compute_dtype(self.device)  # bfloat16 if native, otherwise float32.
        self.step_count = 0  # The number of optimiser steps so far.
        self.progress = 0.0  # The fraction of the run so far, which the training loop sets.
        self._optimisers = optimisers
        self._average_update_count = 0
        self._generator = torch.Generator(self.device)  # Seeded again before every step.

    @abstractmethod
    def _compute_gradient(self, batch: TrainingBatch) -> tuple[float, int]:
        """Backpropagate this process's shard of a batch; return its total loss and token count.

        `train_step` then sums the gradients over the processes, without averaging them.
        """

    def train_step(self, batch: TrainingBatch, rate_factor: float) -> float:
        """Take one step at rate_factor times the peak learning rate; return the loss per token.

        If the gradient is not finite, the weights are unchanged and the result is infinity.
        """
        # The seed depends only on the step and the rank, so checkpoints need no generator state.
        seeds = np.random.SeedSequence(
            [self.settings.seed, self.step_count, distributed.get_rank()]
        )
        self._generator.manual_seed(int(seeds.generate_state(1)[0]))
        self.network.zero_grad()
        local_loss, local_token_count = self._compute_gradient(batch)
        total_loss, token_count = distributed.all_reduce_sum(local_loss, local_token_count)
        distributed.sum_gradients(self.network.parameters())
        gradient_norm = clip_gradient(self.network, self.settings.clip)
        if not math.isfinite(gradient_norm):
            return math.inf
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * rate_factor
            optimiser.step()
        self.step_count += 1
        if self.step_count % _AVERAGING_INTERVAL_STEPS == 0:
            self.update_average()
        return total_loss / max(token_count, 1)

    def start_averaging(self) -> None:
        """Start a new average at the next update."""
        self.is_averaging = True
        self._average_update_count = 0

    @torch.no_grad()
    def update_average(self) -> None:
        """Move `averaged_network` towards the current weights, or copy them if averaging is off."""
        weight = 1.0
        if self.is_averaging:
            weight = self.averaging_decay / (self._average_update_count + self.averaging_decay)
        pairs = zip(self.averaged_network.parameters(), self.network.parameters(), strict=True)
        for average, current in pairs:
            average.lerp_(current, weight)
        self._average_update_count += 1

    def get_state_dict(self) -> StateDict:
        """Return the learner's state, for a checkpoint."""
        return {
            "counts": (self.step_count, self._average_update_count, self.is_averaging),
            "network": self.network.state_dict(),
            "averaged": self.averaged_network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Load the learner's state from a checkpoint."""
        self.step_count, self._average_update_count, self.is_averaging = state["counts"]
        self.network.load_state_dict(state["network"])
        self.averaged_network.load_state_dict(state["averaged"])
        for optimiser, optimiser_state in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(optimiser_state)


def clip_gradient(network: nn.Module, max_norm: float) -> float:
    """Scale the gradient down to a global L2 norm of max_norm, and return its original norm.

    torch.nn.utils.clip_grad_norm_ takes twice as long, and rescales even a small gradient.
    """
    gradients = [
        parameter.grad.view(-1) for parameter in network.parameters() if parameter.grad is not None
    ]
    norm = math.sqrt(sum(gradient.dot(gradient) for gradient in gradients))
    if norm > max_norm:
        for gradient in gradients:
            gradient.mul_(max_norm / norm)
    return norm


def build_with_seed(build: Callable[[], ModuleT], seed: int) -> ModuleT:
    """Return build(), with the same initial weights in every run and process.

    The state of the caller's random generator is preserved.
    """
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return build()


def count_parameters(network: nn.Module) -> int:
    """Return the total number of elements in the network's parameters."""
    return sum(parameter.numel() for parameter in network.parameters())


@contextmanager
def translate_memory_errors(parameter_names: str) -> Iterator[None]:
    """Turn a failed allocation into an InputError that advises reducing parameter_names."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):
            raise
        raise InputError(f"out of memory; try a smaller {parameter_names}") from None
