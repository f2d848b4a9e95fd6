"""Tiny random transducers in the transformers format."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models

# A text has only one tokenisation, so that the search merges no two states of the predictor.
LABELS = ["▁a", "▁ba", "b", "<blank>"]
MAX_SYMBOLS_PER_FRAME = 2
DURATIONS = {"tdt": [0, 1, 2], "rnnt": None}


def save_transducer(directory, kind, *, labels=LABELS, hidden_size=16, **config_overrides):
    """Save a model of a kind in DURATIONS whose blank is the last label, and return it."""
    torch.manual_seed(0)
    blank = len(labels) - 1
    settings = {
        "vocab_size": len(labels),
        "blank_token_id": blank,
        "pad_token_id": blank,
        "decoder_hidden_size": hidden_size,
        "max_symbols_per_step": MAX_SYMBOLS_PER_FRAME,
        "encoder_config": {
            "hidden_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "intermediate_size": 16,
            "subsampling_conv_channels": 4,
        },
    } | config_overrides
    if kind == "tdt":
        config = transformers.ParakeetTDTConfig(durations=DURATIONS[kind], **settings)
        model = transformers.ParakeetForTDT(config)
        duration_ids = list(range(len(labels), len(labels) + len(config.durations)))
        model.generation_config.suppress_tokens = duration_ids
    else:
        model = transformers.ParakeetForRNNT(transformers.ParakeetRNNTConfig(**settings))
    model.generation_config.decoder_start_token_id = blank
    # Large weights with zero sums make the output vary with the audio and with the labels.
    for name, tensor in model.named_parameters():
        if tensor.ndim > 1:
            weights = torch.randn(tensor.shape).flatten(1)
            weights = (weights - weights.mean(1, keepdim=True)) / np.sqrt(weights.shape[1])
            tensor.data = (2 if "joint" in name else 1) * weights.view(tensor.shape)
    if kind == "tdt":
        model.joint.head.bias.data[len(labels)] -= 2  # The duration 0 must not repeat for ever.
    model.save_pretrained(directory)
    transformers.ParakeetFeatureExtractor().save_pretrained(directory)
    vocabulary = models.WordLevel({label: index for index, label in enumerate(labels)}, labels[-1])
    Tokenizer(vocabulary).save(str(directory / "tokenizer.json"))
    return model.eval()


def join_labels(label_ids, labels=LABELS):
    """Return the text of a label sequence, without its blanks."""
    text = "".join(labels[label] for label in label_ids if label != len(labels) - 1)
    return " ".join(text.replace("▁", " ").split())
