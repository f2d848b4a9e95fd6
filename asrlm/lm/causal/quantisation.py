"""Converting a Hugging Face network's linear layers to int8, except those that it would damage.

A few layers of a Transformer give the first token activations that are thousands of times larger
than usual (Sun et al. 2024, "Massive activations in large language models"). Their quantisation
error then exceeds an ordinary token's whole output, and every later token attends to it. One
forward pass over a short text finds those layers, which stay in float32.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from asrlm.runtime.int8 import Int8Linear, can_quantise, quantise_weights

_MAX_RELATIVE_ERROR = 0.08  # Of any token's output, against the median output. 0.02 is typical.


@torch.no_grad()
def quantise_network(network: nn.Module, calibration_tokens: Sequence[int]) -> None:
    """Replace the eligible layers of `network` with int8 layers, and cast the rest to float32."""
    replacements: dict[str, Int8Linear] = {}

    def calibrate_layer(
        name: str, layer: nn.Linear, arguments: tuple[Tensor, ...], outputs: Tensor
    ) -> None:
        int8_layer = Int8Linear(quantise_weights(layer.weight), layer.bias)
        errors = (int8_layer(arguments[0].float()) - outputs).norm(dim=-1)
        if errors.max() <= _MAX_RELATIVE_ERROR * outputs.float().norm(dim=-1).median():
            replacements[name] = int8_layer

    hooks = [
        layer.register_forward_hook(partial(calibrate_layer, name))
        for name, layer in network.named_modules()
        if type(layer) is nn.Linear and can_quantise(layer.in_features)
    ]
    network(torch.tensor([calibration_tokens]), use_cache=False)
    for hook in hooks:
        hook.remove()
    for name, int8_layer in replacements.items():
        network.set_submodule(name, int8_layer)
    network.float()
