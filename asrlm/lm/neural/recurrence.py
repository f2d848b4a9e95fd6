"""The Elman and LSTM recurrences, with explicit truncated backpropagation through time.

Autograd would accumulate the gradient of the recurrent weights one time step at a time. Here it is
one large matrix product. No gradient flows into the initial state. Both functions take:

    gate_inputs  [time, batch, gates * size]  the input projection W x + b, for all time steps
    weight       [gates * size, size]         the recurrent weights
    carry_mask   [time, batch, 1]             0 where the state is reset before the step, else 1
    state        [batch, state_size]          the state before the first step

A name that starts with `grad_` is the gradient of the loss with respect to the rest of the name.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# Each takes the gradient of an activation's output and the output itself, and computes the gradient
# of its input. The `_into` forms write it to the tensor `grad_input`.
_tanh_backward = torch.ops.aten.tanh_backward.default
_tanh_backward_into = torch.ops.aten.tanh_backward.grad_input
_sigmoid_backward_into = torch.ops.aten.sigmoid_backward.grad_input


class _AutogradContext(Protocol):
    """The members of autograd's context object that are used here."""

    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...

    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...


class ElmanRecurrence(torch.autograd.Function):
    """h[t] = tanh(gate_inputs[t] + (carry_mask[t] * h[t - 1]) @ weight.T). The state is h."""

    @staticmethod
    def forward(
        ctx: _AutogradContext,
        gate_inputs: Tensor,
        weight: Tensor,
        carry_mask: Tensor,
        state: Tensor,
    ) -> Tensor:
        """Return h for all time steps, [time, batch, size]."""
        previous_outputs = torch.empty_like(gate_inputs)
        outputs = torch.empty_like(gate_inputs)
        for t, carry in enumerate(carry_mask):
            previous_output = torch.mul(state, carry, out=previous_outputs[t])
            state = torch.addmm(gate_inputs[t], previous_output, weight.T, out=outputs[t]).tanh_()
        ctx.save_for_backward(weight, carry_mask, previous_outputs, outputs)
        return outputs

    @staticmethod
    def backward(ctx: _AutogradContext, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of gate_inputs and weight, and None for the other arguments."""
        weight, carry_mask, previous_outputs, outputs = ctx.saved_tensors
        grad_gates = torch.empty_like(outputs)
        grad_output = grad_outputs[-1]
        for t in reversed(range(len(outputs))):
            _tanh_backward_into(grad_output, outputs[t], grad_input=grad_gates[t])
            if t > 0:
                grad_recurrent = grad_gates[t] @ weight
                grad_output = torch.addcmul(grad_outputs[t - 1], grad_recurrent, carry_mask[t])
        return grad_gates, _compute_weight_gradient(grad_gates, previous_outputs), None, None


class LstmRecurrence(torch.autograd.Function):
    """An LSTM without peepholes. The state is the output h and the cell c, concatenated.

    The gate order is input, forget, output, candidate (PyTorch's swaps the last two), so one
    in-place sigmoid covers the first three. In a small network, creating a view costs as much as
    the arithmetic, so the loops iterate over views that are created in bulk.
    """

    @staticmethod
    def forward(
        ctx: _AutogradContext,
        gate_inputs: Tensor,
        weight: Tensor,
        carry_mask: Tensor,
        state: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return h for all time steps, [time, batch, size], and the last c, [batch, size]."""
        output, cell = state.chunk(2, dim=1)
        transposed_weight = weight.T
        all_gates = torch.empty_like(gate_inputs)
        buffer_shape = (len(gate_inputs), *output.shape)
        previous_outputs = gate_inputs.new_empty(buffer_shape)
        previous_cells = gate_inputs.new_empty(buffer_shape)
        tanh_cells = gate_inputs.new_empty(buffer_shape)
        outputs = gate_inputs.new_empty(buffer_shape)
        steps = zip(
            gate_inputs,
            carry_mask,
            _iter_gate_views(all_gates),
            previous_outputs,
            previous_cells,
            tanh_cells,
            outputs,
            strict=True,
        )
        for (
            gate_input,
            carry,
            gates,
            previous_output,
            previous_cell,
            tanh_cell,
            next_output,
        ) in steps:
            torch.mul(output, carry, out=previous_output)
            torch.addmm(gate_input, previous_output, transposed_weight, out=gates.combined)
            gates.sigmoid_gates.sigmoid_()
            torch.mul(cell, carry, out=previous_cell)
            cell = gates.forget * previous_cell
            cell.addcmul_(gates.input, gates.candidate.tanh_())
            torch.tanh(cell, out=tanh_cell)
            output = torch.mul(gates.output, tanh_cell, out=next_output)
        ctx.save_for_backward(
            weight, carry_mask, previous_outputs, all_gates, previous_cells, tanh_cells
        )
        ctx.mark_non_differentiable(cell)
        return outputs, cell

    @staticmethod
    def backward(
        ctx: _AutogradContext, grad_outputs: Tensor, grad_cell: Tensor
    ) -> tuple[Tensor | None, ...]:
        """Return the gradients of gate_inputs and weight, and None for the other arguments."""
        weight, carry_mask, previous_outputs, all_gates, previous_cells, tanh_cells = (
            ctx.saved_tensors
        )
        # grad_cell starts as zeros, because the last cell is marked as non-differentiable.
        grad_all_gates = torch.empty_like(all_gates)
        grad_output = grad_outputs[-1]
        grad_previous_outputs = (None, *grad_outputs[:-1])  # The first step has no previous output.
        steps = list(
            zip(
                _iter_gate_views(all_gates),
                _iter_gate_views(grad_all_gates),
                carry_mask,
                previous_cells,
                tanh_cells,
                grad_previous_outputs,
                strict=True,
            )
        )
        for gates, grad_gates, carry, previous_cell, tanh_cell, grad_previous in reversed(steps):
            grad_cell = _tanh_backward(grad_output * gates.output, tanh_cell).add_(grad_cell)
            torch.mul(grad_cell, gates.candidate, out=grad_gates.input)
            torch.mul(grad_cell, previous_cell, out=grad_gates.forget)
            torch.mul(grad_output, tanh_cell, out=grad_gates.output)
            _sigmoid_backward_into(
                grad_gates.sigmoid_gates, gates.sigmoid_gates, grad_input=grad_gates.sigmoid_gates
            )
            _tanh_backward_into(
                grad_cell * gates.input, gates.candidate, grad_input=grad_gates.candidate
            )
            if grad_previous is not None:
                grad_cell.mul_(gates.forget).mul_(carry)
                grad_output = torch.addcmul(grad_previous, grad_gates.combined.mm(weight), carry)
        grad_weight = _compute_weight_gradient(grad_all_gates, previous_outputs)
        return grad_all_gates, grad_weight, None, None


class _GateViews(NamedTuple):
    """Views of the LSTM gates, or of their gradients, at one time step."""

    combined: Tensor  # All four gates, [batch, 4 * size].
    sigmoid_gates: Tensor  # The input, forget and output gates, [batch, 3 * size].
    input: Tensor  # This and the rest are [batch, size].
    forget: Tensor
    output: Tensor
    candidate: Tensor


def _iter_gate_views(all_gates: Tensor) -> Iterator[_GateViews]:
    """Return the views of each time step of all_gates, which is [time, batch, 4 * size]."""
    size = all_gates.shape[2] // 4
    sigmoid_gates = all_gates[:, :, : 3 * size]
    input_gate, forget_gate, output_gate, candidate = all_gates.chunk(4, dim=2)
    return map(
        _GateViews, all_gates, sigmoid_gates, input_gate, forget_gate, output_gate, candidate
    )


def _compute_weight_gradient(grad_gates: Tensor, previous_outputs: Tensor) -> Tensor:
    """Return the gradient of the recurrent weights, summed over time and batch in one product."""
    return grad_gates.flatten(0, 1).T @ previous_outputs.flatten(0, 1)
