"""The hyperparameters that `search_network` varies, and their ranges around the defaults."""

from bisect import bisect_right
from dataclasses import replace

import torch
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from asrlm.lm.neural.architecture import LMArchitecture
from asrlm.lm.neural.network import LMNetwork
from asrlm.lm.neural.options import OptionValues
from asrlm.training.hyperparameters import MAX_LAYER_SIZE, Hyperparameters
from asrlm.training.optimisation import count_parameters

# Each of these ranges from its default divided by the factor to its default times the factor.
_FLOAT_FACTORS = {"rate": 4, "weight_decay": 4}
_INTEGER_FACTORS = {"epochs": 2, "embedding": 2, "hidden": 2}
# Each of these ranges from 0 to its default plus the margin.
_DROPOUT_MARGINS = {
    "dropout": 0.3,
    "input_dropout": 0.3,
    "embedding_dropout": 0.1,
    "weight_drop": 0.3,
}
_MAX_DROPOUT = 0.9


def build_search_space(
    defaults: Hyperparameters, fixed_names: set[str]
) -> dict[str, BaseDistribution]:
    """Return the distribution of each hyperparameter that is not fixed. It includes the default."""
    values = vars(defaults)
    space: dict[str, BaseDistribution] = {}
    for name, factor in _FLOAT_FACTORS.items():
        if values[name] > 0:
            space[name] = FloatDistribution(values[name] / factor, values[name] * factor, log=True)
    for name, factor in _INTEGER_FACTORS.items():
        low, high = max(values[name] // factor, 1), values[name] * factor
        space[name] = IntDistribution(low, high, log=True)
    for name, margin in _DROPOUT_MARGINS.items():
        high = max(min(values[name] + margin, _MAX_DROPOUT), values[name])
        space[name] = FloatDistribution(0, high)
    if defaults.kind == "ffnn":  # It has no recurrent weights.
        del space["weight_drop"]
    return {name: space[name] for name in space if name not in fixed_names}


def count_architecture_parameters(architecture: LMArchitecture) -> int:
    """Return the number of parameters of a network, without allocating it."""
    with torch.device("meta"):
        return count_parameters(LMNetwork(architecture))


def fit_hidden_size(architecture: LMArchitecture, values: OptionValues, parameters: int) -> int:
    """Return the largest `hidden` that gives at most `parameters` parameters, or 0 if none does.

    The embedding size is that in `values`, or else that of `architecture`.
    """
    resized = replace(architecture, embedding=values.get("embedding", architecture.embedding))
    return bisect_right(
        range(1, MAX_LAYER_SIZE + 1),
        parameters,
        key=lambda hidden: count_architecture_parameters(replace(resized, hidden=hidden)),
    )
