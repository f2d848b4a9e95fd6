"""Gradient clipping, and the translation of out-of-memory errors."""

import pytest
import torch

import asrlm
from asrlm.lm.neural.architecture import LMArchitecture
from asrlm.lm.neural.network import LMNetwork
from asrlm.training.optimisation import clip_gradient, translate_memory_errors


def test_clip_gradient_matches_pytorch():
    architecture = LMArchitecture(classes=9, embedding=4, hidden=5)
    network = LMNetwork(architecture)
    reference_network = LMNetwork(architecture)
    pairs = zip(network.parameters(), reference_network.parameters(), strict=True)
    for parameter, reference_parameter in pairs:
        parameter.grad = torch.randn_like(parameter)
        reference_parameter.grad = parameter.grad.clone()
    expected_norm = torch.nn.utils.clip_grad_norm_(reference_network.parameters(), 0.25)
    assert clip_gradient(network, 0.25) == pytest.approx(expected_norm.item())
    actual = [parameter.grad for parameter in network.parameters()]
    expected = [parameter.grad for parameter in reference_network.parameters()]
    torch.testing.assert_close(actual, expected)


def test_translate_memory_errors_names_parameter():
    with (
        pytest.raises(asrlm.InputError, match="smaller `batch`"),
        translate_memory_errors("`batch`"),
    ):
        torch.empty(2**60, dtype=torch.uint8)
