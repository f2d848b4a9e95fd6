"""LMNetwork's forward pass, adaptive softmax and dropout."""

import pytest
import torch

from asrlm.lm.neural.architecture import EOS_CLASS, LMArchitecture
from asrlm.lm.neural.layers import LMDropout
from asrlm.lm.neural.network import LMNetwork


@pytest.fixture(autouse=True)
def torch_seed():
    torch.manual_seed(0)


def convert_to_pytorch_lstm(layer, input_size, output_size):
    lstm = torch.nn.LSTM(input_size, output_size)
    row_order = torch.arange(4 * output_size).view(4, -1)[[0, 1, 3, 2]].flatten()
    lstm.weight_ih_l0.data.copy_(layer.input_gates.weight[row_order])
    lstm.weight_hh_l0.data.copy_(layer.recurrent_gates.weight[row_order])
    lstm.bias_ih_l0.data.copy_(layer.input_gates.bias[row_order])
    lstm.bias_hh_l0.data.zero_()
    return lstm


def test_plain_layout_matches_stacked_pytorch_lstms_with_tied_softmax():
    architecture = LMArchitecture(2500, embedding=4, hidden=6, layers=3, carry=True, plain=True)
    network = LMNetwork(architecture)
    inputs = torch.randint(0, 2500, (5, 2))
    inputs[2] = EOS_CLASS
    hidden = network.embedding[inputs]
    layer_sizes = [(4, 6), (6, 6), (6, 4)]
    for layer, (input_size, output_size) in zip(network.layers, layer_sizes, strict=True):
        hidden, _ = convert_to_pytorch_lstm(layer, input_size, output_size)(hidden)
    expected = (hidden.flatten(0, 1) @ network.embedding.T).log_softmax(1)[:, 2400]
    features = network(inputs, network.make_initial_state(2)).features.flatten(0, 1)
    actual = network.compute_log_probs(features, torch.arange(10), torch.full([10], 2400))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.02)])
def test_adaptive_softmax_sums_to_one(dtype, tolerance):
    network = LMNetwork(LMArchitecture(7000, embedding=8, hidden=8))
    features = torch.randn(3, 8).to(dtype) * 9
    rows = torch.arange(3).repeat_interleave(7000)
    classes = torch.arange(7000).repeat(3)
    probs = network.compute_log_probs(features, rows, classes).exp().view(3, -1)
    assert probs.sum(dim=1).tolist() == pytest.approx([1, 1, 1], abs=tolerance)


def test_embedding_dropout_drops_every_occurrence_of_a_word():
    network = LMNetwork(LMArchitecture(200, embedding=4, hidden=4, network="ffnn", order=2))
    inputs = torch.arange(200).repeat(2, 1)
    hidden = network(inputs, network.make_initial_state(200), LMDropout(embedding_rate=0.5)).hidden
    is_dropped = (hidden == network.layers[0].hidden.bias.tanh()).all(dim=2)
    assert is_dropped[0].equal(is_dropped[1])
    assert 70 < is_dropped[0].sum() < 130


def test_weight_dropout_gives_dropped_weights_zero_gradient():
    network = LMNetwork(LMArchitecture(9, embedding=4, hidden=20))
    inputs = torch.randint(2, 9, (6, 3))
    output = network(inputs, network.make_initial_state(3), LMDropout(weight_rate=0.3))
    output.features.square().sum().backward()
    gradient = network.layers[0].recurrent_gates.weight.grad
    assert (gradient == 0).float().mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("plain", [False, True])
def test_mixture_of_softmaxes_is_weighted_sum_of_components(plain):
    network = LMNetwork(LMArchitecture(2100, embedding=4, hidden=6, plain=plain, softmaxes=3))
    component = LMNetwork(LMArchitecture(2100, embedding=4, hidden=6, plain=plain))
    network.embedding.data *= 30
    component.embedding = network.embedding
    features = network(torch.tensor([[5, 9]]), network.make_initial_state(2)).features[0]
    rows, classes = torch.arange(2).repeat_interleave(2100), torch.arange(2100).repeat(2)
    vectors, weights = features[:, :12].tanh().split(4, dim=1), features[:, 12:].softmax(dim=1)
    expected = sum(
        weights[rows, index] * component.compute_log_probs(vector, rows, classes).exp()
        for index, vector in enumerate(vectors)
    )
    actual = network.compute_log_probs(features, rows, classes).exp()
    torch.testing.assert_close(actual, expected, atol=0, rtol=1e-4)
    assert actual.view(2, -1).sum(dim=1).tolist() == pytest.approx([1, 1], abs=1e-4)
