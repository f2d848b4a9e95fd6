"""Conversion of a Parakeet checkpoint to the tensors of FastConformer, with constants folded in.

These are the names besides those in conformer/weights.py, whose docstring applies to them too:

    front.layers.N   the convolutions of the subsampling module
    front.out        its output projection, with the input scale folded in
    N.positions      block N's projection of the relative positional encodings
    N.offset         its position bias v minus its content bias u, [heads, 1, head_size]
    head.out         the CTC output layer, or a transducer's projection of the encoder's output

A transducer also has these:

    head.embedding   the prediction network's label embeddings
    head.lstmN       its LSTM layer N, as one product with the input and the previous hidden vector
    head.prediction  the projection of its output
    head.joint       the joint network's output layer: the labels, then a TDT's durations
"""

import math
from collections.abc import Iterator
from pathlib import Path

import torch

from asrlm.acoustic.conformer.weights import TensorDict, convert_block, convert_linear, read_tensors
from asrlm.acoustic.network import ModelConfig


def iter_converted_modules(path: Path, config: ModelConfig) -> Iterator[tuple[str, TensorDict]]:
    """Yield the name and float32 tensors of each module: "front", "0", "1", ... and "head"."""
    encoder_config = config["encoder_config"]
    yield "front", _convert_subsampling(read_tensors(path, "encoder.subsampling."), encoder_config)
    for index in range(encoder_config["num_hidden_layers"]):
        yield str(index), _convert_block(read_tensors(path, f"encoder.layers.{index}."))
    if config["model_type"] == "parakeet_ctc":
        yield "head", convert_linear(read_tensors(path, "ctc_"), "head", "out")
    else:
        yield "head", _convert_transducer(path, config["num_decoder_layers"])


def _convert_transducer(path: Path, layer_count: int) -> TensorDict:
    source = read_tensors(path, "decoder.")
    tensors = {
        "embedding": source["embedding.weight"],
        **convert_linear(read_tensors(path, "encoder_"), "projector", "out"),
        **convert_linear(source, "decoder_projector", "prediction"),
        **convert_linear(read_tensors(path, "joint."), "head", "joint"),
    }
    for index in range(layer_count):
        matrices = [source[f"lstm.weight_{inputs}_l{index}"] for inputs in ("ih", "hh")]
        tensors[f"lstm{index}.matrix"] = torch.cat(matrices, dim=1)
        tensors[f"lstm{index}.bias"] = (
            source[f"lstm.bias_ih_l{index}"] + source[f"lstm.bias_hh_l{index}"]
        )
    return tensors


def _convert_subsampling(source: TensorDict, encoder_config: ModelConfig) -> TensorDict:
    convolutions = {name: tensor for name, tensor in source.items() if name.startswith("layers.")}
    # The projection's inputs are ordered [channel, band] in the checkpoint, [band, channel] here.
    channel_count = len(source["layers.0.weight"])
    weight_by_channel = source["linear.weight"].unflatten(1, (channel_count, -1))
    source["linear.weight"] = weight_by_channel.mT.flatten(1)
    scale = math.sqrt(encoder_config["hidden_size"]) if encoder_config["scale_input"] else 1.0
    return convolutions | convert_linear(source, "linear", "out", scale)


def _convert_block(source: TensorDict) -> TensorDict:
    """Convert a block, and fold Transformer-XL's content bias u into the query projection.

    Adding `offset` to such a query gives the query with the position bias v instead.
    """
    content_bias, position_bias = source["self_attn.bias_u"], source["self_attn.bias_v"]
    head_size = content_bias.shape[1]
    scale = head_size**-0.5
    tensors = convert_block(source, head_size, "conv.pointwise_conv")
    tensors["qkv.bias"][: content_bias.numel()] += scale * content_bias.flatten()
    tensors["offset"] = scale * (position_bias - content_bias)[:, None]
    return tensors | convert_linear(source, "self_attn.relative_k_proj", "positions")
