"""Tiny, randomly initialised Hugging Face causal LMs, and a reference scorer for them."""

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from tests.helpers import SENTENCES

_COMMON_CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 300,
    "intermediate_size": 32,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "initializer_range": 0.3,
}
_CONFIG_BY_MODEL_TYPE = {
    "gemma": {"head_dim": 16},
    "gptj": {"rotary_dim": 8},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32, "init_std": 0.3},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "gemma2": {"head_dim": 16},
}


def make_causal_model(
    directory, model_type="gpt2", auto_class=transformers.AutoModelForCausalLM, **config_overrides
):
    """Save a model and its tokenizer in directory, and return the network."""
    torch.manual_seed(0)
    config_values = _COMMON_CONFIG | _CONFIG_BY_MODEL_TYPE.get(model_type, {}) | config_overrides
    config = transformers.AutoConfig.for_model(model_type, **config_values)
    network = auto_class.from_config(config).eval()
    network.save_pretrained(directory)
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(SENTENCES * 2, 280, show_progress=False, special_tokens=["<|end|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<|end|>")
    tokenizer.save_pretrained(directory)
    return network


def compute_reference_score(network, tokenizer, text):
    """Return the log-probability of text from one ordinary forward pass."""
    tokens = torch.tensor([0, *tokenizer(text, add_special_tokens=False).input_ids])
    tokens = tokens.to(network.device)
    with torch.no_grad():
        log_probs = network(tokens[None]).logits[0, :-1].log_softmax(dim=1)
    return log_probs.gather(1, tokens[1:, None]).sum().item()
