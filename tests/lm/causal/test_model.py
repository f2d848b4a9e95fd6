"""CausalLM's prefix-tree scoring, against a forward pass over one text at a time."""

import numpy as np
import pytest
import torch

import asrlm
from asrlm.lm.causal import transformer
from tests.causal_models import compute_reference_score, make_causal_model
from tests.helpers import SENTENCES, make_random_sentences

WORDS = ["the", "cat", "sat", "i", "zebra"]
SINGLE_PATH_MODEL_TYPES = ["bloom", "mpt", "mamba", "gpt_neo", "gemma2"]


@pytest.mark.parametrize(
    "model_type", [*sorted(transformer.TREE_ATTENTION_MODEL_TYPES), *SINGLE_PATH_MODEL_TYPES]
)
def test_text_scores_match_reference_for_each_model_type(tmp_path, monkeypatch, model_type):
    monkeypatch.setattr(transformer, "_MAX_ROW_TOKENS", 25)
    network = make_causal_model(tmp_path, model_type)
    lm = asrlm.CausalLM(tmp_path)
    texts = ["", *make_random_sentences(np.random.default_rng(0), WORDS, 25)]
    expected = [
        compute_reference_score(network, lm.tokenizer, text) if text else 0 for text in texts
    ]
    assert lm.text_scores(texts) == pytest.approx(expected, abs=2e-3)
    assert lm.text_scores(texts, exact=False) == pytest.approx(expected, rel=0.02)


def test_tokenise_texts_treats_special_token_as_text(causal_lm):
    assert 0 not in causal_lm._tokenise_texts(["a <|end|> b"])[0]


def test_text_scores_uses_half_overlapping_windows_for_long_text(tmp_path):
    network = make_causal_model(tmp_path, n_positions=8)
    lm = asrlm.CausalLM(tmp_path)
    text = " ".join(SENTENCES)
    tokens = [0, *lm.tokenizer(text).input_ids]
    stride = 4
    expected = 0
    for index in range(1, len(tokens)):
        window_start = max(index // stride - 1, 0) * stride
        logits = network(torch.tensor([tokens[window_start:index]])).logits[0, -1]
        expected += logits.log_softmax(0)[tokens[index]].item()
    assert lm.text_scores([text])[0] == pytest.approx(expected, abs=1e-3)
