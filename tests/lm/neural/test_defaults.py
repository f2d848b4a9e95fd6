"""Default hyperparameters."""

import asrlm
from asrlm.lm.neural.defaults import resolve_architecture, resolve_hyperparameters
from tests.lm.neural_models import make_hyperparameters


def test_defaults_depend_on_corpus_size_and_time_budget():
    small = make_hyperparameters(10**5)
    large = make_hyperparameters(4 * 10**7)
    time_limited = make_hyperparameters(4 * 10**7, minutes=3)
    assert small.hidden <= time_limited.hidden < large.hidden
    assert small.epochs > large.epochs
    assert small.dropout > large.dropout == time_limited.dropout == 0


def test_time_budget_allows_larger_network_on_gpu():
    explicit = resolve_architecture(asrlm.NetworkOptions(minutes=5, epochs=8), None)
    cpu = resolve_hyperparameters(explicit, 4e7, 4e7, fine_tuning=False, has_gpu=False)
    gpu = resolve_hyperparameters(explicit, 4e7, 4e7, fine_tuning=False, has_gpu=True)
    assert (cpu.hidden, cpu.dropout) == (256, 0)
    assert gpu.hidden == 1024
    assert gpu.dropout > 0
