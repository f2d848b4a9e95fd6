"""The hyperparameters of a training run, and their valid ranges."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import NamedTuple

from asrlm.utils.errors import InputError

# The fields of NetworkOptions (a neural LM) or AcousticOptions, with every default resolved, and
# any derived settings. Checkpoints store them by name, and resume only if they are unchanged.
Hyperparameters = SimpleNamespace


class _ValidRange(NamedTuple):
    """A half-open interval."""

    lower_bound: float  # Inclusive.
    upper_bound: float  # Exclusive.
    description: str  # Completes "NAME must be ...".


MAX_LAYER_SIZE = 16_384

_COUNT = _ValidRange(1, math.inf, ">= 1")
_LAYER_SIZE = _ValidRange(1, MAX_LAYER_SIZE + 1, f"from 1 to {MAX_LAYER_SIZE:,}")
_POSITIVE = _ValidRange(1e-30, math.inf, "a finite number > 0")
_NON_NEGATIVE = _ValidRange(0, math.inf, "a finite number >= 0")
_NON_NEGATIVE_INT64 = _ValidRange(0, 2**63, ">= 0 and < 2**63")
_DROPOUT_RATE = _ValidRange(0, 1, ">= 0 and < 1")

_VALID_RANGES = {
    "activation_penalty": _NON_NEGATIVE,
    "augment": _ValidRange(0, 3, ">= 0 and < 3"),
    "batch": _COUNT,
    "batch_seconds": _POSITIVE,
    "change_penalty": _NON_NEGATIVE,
    "clip": _POSITIVE,
    "dropout": _DROPOUT_RATE,
    "embedding": _LAYER_SIZE,
    "embedding_dropout": _DROPOUT_RATE,
    "epochs": _COUNT,
    "frage": _NON_NEGATIVE,
    "hidden": _LAYER_SIZE,
    "input_dropout": _DROPOUT_RATE,
    "layer_dropout": _DROPOUT_RATE,
    "layers": _ValidRange(1, 101, "from 1 to 100"),
    "minutes": _POSITIVE,
    "order": _ValidRange(2, math.inf, ">= 2"),
    "patience": _NON_NEGATIVE_INT64,
    "pieces": _NON_NEGATIVE_INT64,
    "rate": _POSITIVE,
    "seed": _NON_NEGATIVE_INT64,
    "shortlist": _COUNT,
    "softmaxes": _ValidRange(1, 65, "from 1 to 64"),
    "weight_decay": _NON_NEGATIVE,
    "weight_drop": _DROPOUT_RATE,
    "window": _COUNT,
}


def validate_hyperparameters(values: Mapping[str, float]) -> None:
    """Raise InputError for the first value that is out of range. Other names are not checked."""
    for name, value in values.items():
        valid_range = _VALID_RANGES.get(name)
        if valid_range and not valid_range.lower_bound <= value < valid_range.upper_bound:
            raise InputError(f"`{name}` must be {valid_range.description}, got {value}")
