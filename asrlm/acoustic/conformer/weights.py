"""Conversion of a checkpoint's Conformer blocks to the tensors of ConformerBlock.

The converted names are keys in the cached int8 file, so changing one requires a new
_CACHE_VERSION in quantisation.py. A linear layer NAME has `NAME.matrix` and `NAME.bias`.

    norm_*            the layer norms, named as in the checkpoint
    widen1, narrow1   the first feed-forward module, with the residual weight 0.5 folded in
    qkv               the query, key and value projections, with the softmax scale folded in
    merge             the attention output projection
    gate              the pointwise convolution before the GLU
    filter            the depthwise convolution, with the batch norm folded in
    mix               the pointwise convolution after it
    widen2, narrow2   the second feed-forward module
"""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

TensorDict = dict[str, Tensor]

_BATCH_NORM_EPSILON = 1e-5
_FEED_FORWARD_RESIDUAL_WEIGHT = 0.5
_LAYER_NORMS = (
    "norm_feed_forward1",
    "norm_self_att",
    "norm_conv",
    "norm_feed_forward2",
    "norm_out",
)


def read_tensors(path: Path, prefix: str) -> TensorDict:
    """Return the tensors whose names start with prefix, without that prefix.

    Each call maps the file again, so that only the modules that are still in use stay in memory.
    """
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name).float() for name in names}


def convert_block(source: TensorDict, head_size: int, pointwise_name: str) -> TensorDict:
    """Return the tensors of a block, except those of its positional encoding.

    The checkpoint's pointwise convolutions are named pointwise_name followed by 1 and 2.
    """
    tensors = {name: tensor for name, tensor in source.items() if name.startswith(_LAYER_NORMS)}
    for number in (1, 2):
        module = f"feed_forward{number}"
        tensors |= convert_linear(source, f"{module}.linear1", f"widen{number}")
        tensors |= convert_linear(
            source, f"{module}.linear2", f"narrow{number}", _FEED_FORWARD_RESIDUAL_WEIGHT
        )
    tensors |= _convert_attention(source, head_size)
    return tensors | _convert_convolution(source, pointwise_name)


def _convert_attention(source: TensorDict, head_size: int) -> TensorDict:
    """Concatenate the input projections, and fold the softmax scale into that of the queries."""
    query = convert_linear(source, "self_attn.q_proj", "qkv", head_size**-0.5)
    key = convert_linear(source, "self_attn.k_proj", "qkv")
    value = convert_linear(source, "self_attn.v_proj", "qkv")
    projections = {name: torch.cat([query[name], key[name], value[name]]) for name in query}
    return projections | convert_linear(source, "self_attn.o_proj", "merge")


def _convert_convolution(source: TensorDict, pointwise_name: str) -> TensorDict:
    """Fold the batch norm into the depthwise convolution, and make that a 2-D convolution."""
    std = (source["conv.norm.running_var"] + _BATCH_NORM_EPSILON).sqrt()
    gain = source["conv.norm.weight"] / std
    centred_bias = source.get("conv.depthwise_conv.bias", 0) - source["conv.norm.running_mean"]
    depthwise_weight = source["conv.depthwise_conv.weight"] * gain[:, None, None]
    return {
        **convert_linear(source, f"{pointwise_name}1", "gate"),
        **convert_linear(source, f"{pointwise_name}2", "mix"),
        "filter.weight": depthwise_weight[:, :, None],
        "filter.bias": centred_bias * gain + source["conv.norm.bias"],
    }


def convert_linear(
    source: TensorDict, source_name: str, target_name: str, scale: float = 1.0
) -> TensorDict:
    """Return the matrix and bias of a linear layer or pointwise convolution, times scale."""
    weight = source[f"{source_name}.weight"].flatten(1)
    bias = source.get(f"{source_name}.bias", torch.zeros(len(weight)))
    return {
        f"{target_name}.matrix": weight if scale == 1 else weight * scale,  # Avoids a copy.
        f"{target_name}.bias": bias * scale,
    }
