"""Causal LMs in int8, against float32."""

import pytest
import torch

import asrlm
from asrlm.runtime.device import select_acoustic_precision, select_device
from asrlm.runtime.int8 import Int8Linear
from tests.causal_models import make_causal_model
from tests.helpers import SENTENCES

pytestmark = pytest.mark.skipif(
    not select_acoustic_precision(select_device()).startswith("int8"),
    reason="the device has no int8 matrix product",
)


def test_layer_with_a_massive_activation_stays_in_float32(tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "initializer_range": 0.03}
    network = make_causal_model(tmp_path, "llama", **sizes).requires_grad_(False)
    # Only the start token activates channel 0, and through it unit 0 of the first layer.
    embeddings, mlp = network.model.embed_tokens.weight, network.model.layers[0].mlp
    embeddings[:, 0] = 0
    embeddings[0, 0] = 100
    network.model.layers[0].self_attn.o_proj.weight[0] = 0
    mlp.gate_proj.weight[0] = mlp.up_proj.weight[0] = torch.eye(256)[0]
    network.save_pretrained(tmp_path)

    lm = asrlm.load_lm(tmp_path)
    layers = lm.get_transformer(exact=False).network.model.layers
    assert type(layers[0].mlp.down_proj) is torch.nn.Linear
    assert type(layers[1].mlp.down_proj) is Int8Linear
    expected = lm.text_scores(SENTENCES)
    assert lm.text_scores(SENTENCES, exact=False) == pytest.approx(expected, abs=0.3)
