"""The hidden layers and their gradients, against PyTorch's layers and autograd."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from asrlm.lm.neural.layers import NO_DROPOUT, ElmanLayer, FeedForwardLayer, LMDropout, LstmLayer


@pytest.fixture(autouse=True)
def torch_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("layer_class", "cell_class", "gate_order"),
    [(LstmLayer, torch.nn.LSTMCell, [0, 1, 3, 2]), (ElmanLayer, torch.nn.RNNCell, [0])],
)
def test_recurrent_layer_outputs_and_gradients_match_pytorch(layer_class, cell_class, gate_order):
    layer = layer_class(4, 5).double()
    cell = cell_class(4, 5).double()
    row_order = torch.arange(5 * len(gate_order)).view(-1, 5)[gate_order].flatten()
    parameters = [layer.input_gates.weight, layer.input_gates.bias, layer.recurrent_gates.weight]
    cell_parameters = [cell.weight_ih, cell.bias_ih, cell.weight_hh]
    cell.bias_hh.data.zero_()
    for parameter, cell_parameter in zip(parameters, cell_parameters, strict=True):
        cell_parameter.data = parameter.data[row_order]
    inputs = torch.randn(7, 3, 4).double().requires_grad_()
    carry_mask = (torch.rand(7, 3, 1) > 0.3).double()
    state = torch.randn(3, layer.state_size).double()

    actual_outputs, actual_state = layer(inputs, carry_mask, state, NO_DROPOUT)
    step_outputs = []
    for step_input, carry in zip(inputs, carry_mask, strict=True):
        state = state * carry
        if layer_class is LstmLayer:
            state = torch.cat(cell(step_input, state.chunk(2, dim=1)), dim=1)
        else:
            state = cell(step_input, state)
        step_outputs.append(state[:, :5])
    expected_outputs = torch.stack(step_outputs)
    torch.testing.assert_close(actual_outputs, expected_outputs)
    torch.testing.assert_close(actual_state, state)

    grad_outputs = torch.randn_like(actual_outputs)
    grad_inputs, *grad_parameters = torch.autograd.grad(
        actual_outputs, [inputs, *parameters], grad_outputs
    )
    actual = (grad_inputs, *(gradient[row_order] for gradient in grad_parameters))
    expected = torch.autograd.grad(expected_outputs, [inputs, *cell_parameters], grad_outputs)
    torch.testing.assert_close(actual, expected)


def test_feed_forward_layer_context_spans_calls_and_stops_at_reset():
    layer = FeedForwardLayer(2, 5, context_length=3)
    inputs = torch.randn(6, 1, 2)
    carry_mask = torch.ones(6, 1, 1)
    carry_mask[4] = 0
    first_outputs, state = layer(inputs[:2], carry_mask[:2], torch.zeros(1, 4), NO_DROPOUT)
    second_outputs, _ = layer(inputs[2:], carry_mask[2:], state, NO_DROPOUT)

    padded_inputs = functional.pad(inputs[:, 0], (0, 0, 0, 1))  # Index 6 is a zero vector.
    context_indices = [[0, 6, 6], [1, 0, 6], [2, 1, 0], [3, 2, 1], [4, 6, 6], [5, 4, 6]]
    expected = layer.hidden(padded_inputs[torch.tensor(context_indices)].flatten(1)).tanh()
    torch.testing.assert_close(torch.cat([first_outputs, second_outputs])[:, 0], expected)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_drop_variational_uses_one_unbiased_mask_for_all_time_steps(rate, dtype):
    ones = torch.ones(3, 301, 333, dtype=dtype)
    actual = LMDropout().drop_variational(ones, rate).float().numpy()
    assert (actual == actual[0]).all()
    assert np.mean(actual == 0) == pytest.approx(rate, abs=0.01)
    assert actual.mean() == pytest.approx(1, abs=0.03)
