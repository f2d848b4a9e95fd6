"""search_network: its budget, its first trial, pruning, equal sizes and resuming."""

from itertools import count
from types import SimpleNamespace

import pytest

import asrlm
from asrlm.training import loop
from asrlm.training.optimisation import count_parameters
from tests.helpers import SENTENCES, make_corpus

search_trials = pytest.importorskip("asrlm.lm.neural.search_trials", reason="needs Optuna")

CORPUS = make_corpus(SENTENCES * 6)
DEV = make_corpus(SENTENCES)
FIXED_OPTIONS = {"embedding": 8, "epochs": 2, "batch": 8, "window": 8}


@pytest.fixture(autouse=True)
def fake_clock(monkeypatch):
    """Make each trial take one minute, and each training step no time."""
    monkeypatch.setattr(search_trials, "time", SimpleNamespace(monotonic=count(0, 60).__next__))
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: 0))


def run_search(minutes, parameters=None, checkpoint=None, **options):
    options = asrlm.NetworkOptions(minutes=minutes, **FIXED_OPTIONS, **options)
    return asrlm.search_network(
        CORPUS, options, dev=DEV, parameters=parameters, checkpoint=checkpoint
    )


def get_perplexity(lm):
    return lm.perplexity(DEV).perplexity


def test_search_with_time_for_one_trial_returns_the_default_model():
    expected = asrlm.train_network(CORPUS, asrlm.NetworkOptions(**FIXED_OPTIONS), dev=DEV)
    result = run_search(1)
    assert (len(result.trials), result.importances) == (1, {})
    assert get_perplexity(result.lm) == pytest.approx(get_perplexity(expected), rel=1e-3)


def test_search_improves_on_defaults_and_prunes(tmp_path):
    result = run_search(16, hidden=16)
    losses = [trial.loss for trial in result.trials]
    assert len(losses) == 16
    assert None in losses
    assert min(filter(None, losses)) < losses[0]
    retrained = asrlm.train_network(CORPUS, result.options, dev=DEV)
    assert get_perplexity(retrained) == pytest.approx(get_perplexity(result.lm), rel=1e-3)
    assert "hidden" not in result.importances
    assert sum(result.importances.values()) == pytest.approx(1)
    pytest.importorskip("matplotlib")
    asrlm.plot_search(result, tmp_path / "search.svg")
    assert "weight decay" in (tmp_path / "search.svg").read_text()


@pytest.mark.parametrize("kind", ["rnn", "lstm", "ffnn"])
def test_search_fits_hidden_size_to_parameter_count(kind):
    result = run_search(2, parameters=5000, kind=kind)
    assert 4700 < count_parameters(result.lm.weights.network) <= 5000


def test_resumed_search_matches_uninterrupted_search(tmp_path, monkeypatch):
    expected = run_search(3, hidden=8)
    trial_numbers = count(1)

    def interrupt_third_trial(*arguments, **options):
        if next(trial_numbers) == 3:
            raise KeyboardInterrupt
        return asrlm.train_network(*arguments, **options)

    monkeypatch.setattr(search_trials, "train_network", interrupt_third_trial)
    with pytest.raises(KeyboardInterrupt):
        run_search(3, hidden=8, checkpoint=tmp_path / "checkpoint")
    with pytest.raises(asrlm.InputError, match="different hidden"):
        run_search(3, hidden=9, checkpoint=tmp_path / "checkpoint")
    actual = run_search(3, hidden=8, checkpoint=tmp_path / "checkpoint")
    assert next(trial_numbers) == 5
    assert actual.options == expected.options
    assert get_perplexity(actual.lm) == pytest.approx(get_perplexity(expected.lm), rel=1e-3)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"minutes": None}, "needs a time budget"),
        ({"minutes": 1, "parameters": 10}, "too few for the embeddings"),
        ({"minutes": 1, "parameters": 5000, "hidden": 8}, "only one of them"),
    ],
)
def test_search_rejects_invalid_arguments(arguments, message):
    with pytest.raises(asrlm.InputError, match=message):
        run_search(**arguments)
