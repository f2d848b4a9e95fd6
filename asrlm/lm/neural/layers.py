"""The hidden layers of the feed-forward, Elman and LSTM architectures, and their dropout.

All layers share one interface, and compute in the dtype of their inputs. `forward` takes:

    inputs      [time, batch, input_size]
    carry_mask  [time, batch, 1]           0 where the state is reset before the step, else 1
    state       [batch, state_size]

It returns the outputs, [time, batch, output_size], and the state after the last step. The names of
the nn.Linear attributes are keys in model files and checkpoints.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from asrlm.lm.neural.recurrence import ElmanRecurrence, LstmRecurrence
from asrlm.training.dropout import SeededDropout


@dataclass(frozen=True)
class LMDropout(SeededDropout):
    """The dropout rates of AWD-LSTM (Merity et al. 2018)."""

    embedding_rate: float = 0.0  # Drops a word's whole embedding, everywhere in the batch.
    input_rate: float = 0.0  # For the inputs of the first layer.
    layer_rate: float = 0.0  # Between layers.
    output_rate: float = 0.0  # For the outputs of the last layer.
    weight_rate: float = 0.0  # For the recurrent weights (DropConnect).

    def drop_variational(self, values: Tensor, rate: float) -> Tensor:
        """Return values, [time, batch, size], with the same dropout mask at every time step."""
        if rate == 0:
            return values
        return values * self.sample_mask(values.shape[1:], rate, values)


NO_DROPOUT = LMDropout()


def apply_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Return layer(inputs), with the layer's parameters cast to the dtype of inputs."""
    return functional.linear(inputs, layer.weight.to(inputs.dtype), layer.bias.to(inputs.dtype))


class _RecurrentLayer(nn.Module):
    """The parameters of a recurrent layer: projections from the input and from the last output."""

    def __init__(self, input_size: int, output_size: int, gate_count: int) -> None:
        super().__init__()
        self.input_gates = nn.Linear(input_size, gate_count * output_size)
        self.recurrent_gates = nn.Linear(output_size, gate_count * output_size, bias=False)

    def _prepare_recurrence(self, inputs: Tensor, dropout: LMDropout) -> tuple[Tensor, Tensor]:
        """Return the input projection of all time steps, and the dropped-out recurrent weights."""
        weight = self.recurrent_gates.weight.to(inputs.dtype)
        gate_inputs = apply_linear(self.input_gates, inputs)
        return gate_inputs, dropout.drop_elements(weight, dropout.weight_rate)


class ElmanLayer(_RecurrentLayer):
    """A simple recurrent layer with tanh units. Its state is its last output."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__(input_size, output_size, gate_count=1)
        self.state_size = output_size

    def forward(
        self, inputs: Tensor, carry_mask: Tensor, state: Tensor, dropout: LMDropout
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs and the final state."""
        gate_inputs, weight = self._prepare_recurrence(inputs, dropout)
        outputs = ElmanRecurrence.apply(gate_inputs, weight, carry_mask, state)
        return outputs, outputs[-1]


class LstmLayer(_RecurrentLayer):
    """An LSTM layer. Its state is its last output and its cell, concatenated."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__(input_size, output_size, gate_count=4)
        self.state_size = 2 * output_size

    def forward(
        self, inputs: Tensor, carry_mask: Tensor, state: Tensor, dropout: LMDropout
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs and the final state."""
        gate_inputs, weight = self._prepare_recurrence(inputs, dropout)
        outputs, cell = LstmRecurrence.apply(gate_inputs, weight, carry_mask, state)
        return outputs, torch.cat([outputs[-1], cell], dim=1)


class FeedForwardLayer(nn.Module):
    """A tanh layer over the concatenation of its last `context_length` inputs, newest first.

    Its state is the last `context_length` - 1 inputs. Inputs from before a reset are zeros.
    """

    def __init__(self, input_size: int, output_size: int, context_length: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(context_length * input_size, output_size)
        self.state_size = (context_length - 1) * input_size

    def forward(
        self, inputs: Tensor, carry_mask: Tensor, state: Tensor, _dropout: LMDropout
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs and the final state."""
        input_size = inputs.shape[2]
        delayed_inputs = [inputs]  # Element k is the input sequence delayed by k time steps.
        for offset in range(0, self.state_size, input_size):
            first_step = state[None, :, offset : offset + input_size]
            delayed = torch.cat([first_step, delayed_inputs[-1][:-1]])
            delayed_inputs.append(delayed * carry_mask)
        context = torch.cat(delayed_inputs, dim=2)
        outputs = apply_linear(self.hidden, context).tanh()
        return outputs, context[-1, :, : self.state_size]
