"""Conversion of a Granite checkpoint to the tensors of GraniteEncoder, with constants folded in.

These are the names besides those in conformer/weights.py, whose docstring applies to them too:

    front.out       the projection of the features
    N.positions     block N's embedding of each distance (query index - key index) within an
                    attention window, in descending order: [2 * context_size - 1, head_size]
    head.out        the CTC output layer
    head.feedback   the projection of the middle block's label probabilities
"""

from collections.abc import Iterator
from pathlib import Path

from asrlm.acoustic.conformer.weights import TensorDict, convert_block, convert_linear, read_tensors
from asrlm.acoustic.network import ModelConfig


def iter_converted_modules(
    path: Path, encoder_config: ModelConfig
) -> Iterator[tuple[str, TensorDict]]:
    """Yield the name and float32 tensors of each module: "front", "0", "1", ... and "head"."""
    yield "front", convert_linear(read_tensors(path, "encoder.input_"), "linear", "out")
    for index in range(encoder_config["num_hidden_layers"]):
        source = read_tensors(path, f"encoder.layers.{index}.")
        yield str(index), _convert_block(source, encoder_config["context_size"])
    source = read_tensors(path, "encoder.out")
    yield "head", convert_linear(source, "", "out") | convert_linear(source, "_mid", "feedback")


def _convert_block(source: TensorDict, context_size: int) -> TensorDict:
    embeddings = source["self_attn.rel_pos_emb.weight"]  # The middle row is for distance 0.
    middle_row = len(embeddings) // 2
    tensors = convert_block(source, embeddings.shape[1], "conv.pointwise_lin")
    positions = embeddings[middle_row - context_size + 1 : middle_row + context_size].flip(0)
    return tensors | {"positions": positions}
