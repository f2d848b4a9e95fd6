import re
import shutil
from pathlib import Path

import pytest
import torch

import asrlm
from asrlm.acoustic.compact.options import AcousticOptions
from asrlm.acoustic.compact.trainer import CtcLearner
from asrlm.acoustic.compact.training import train_acoustic_model
from asrlm.data.discovery import find_utterances
from asrlm.data.utterance import Utterance
from asrlm.training import loop
from asrlm.training.history import History
from tests.helpers import ROOT
from tests.tones import write_manifest


@pytest.fixture(scope="module")
def utterances(tmp_path_factory):
    return find_utterances(write_manifest(tmp_path_factory.mktemp("tones"), 12))


def train_tiny_model(utterances, dev=None, checkpoint=None, history=None, **overrides):
    options = AcousticOptions(**{"hidden": 16, "layers": 2, "epochs": 1} | overrides)
    return train_acoustic_model(
        utterances, options, dev=dev, checkpoint=checkpoint, history=history
    )


def test_resumed_training_reproduces_weights_and_history(utterances, tmp_path, monkeypatch):
    options = {"epochs": 3, "batch_seconds": 5, "dropout": 0.2, "augment": 1, "dev": utterances[:2]}
    checkpoint = tmp_path / "checkpoint"
    expected_history, actual_history = History(), History()
    expected = train_tiny_model(utterances, history=expected_history, **options)
    train_step = CtcLearner.train_step
    resumed_steps = []

    def interrupt_training(learner, *arguments):
        if learner.step_count == 6:
            raise KeyboardInterrupt
        return train_step(learner, *arguments)

    def record_step(learner, *arguments):
        resumed_steps.append(learner.step_count)
        return train_step(learner, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(CtcLearner, "train_step", interrupt_training)
        train_tiny_model(utterances, checkpoint=checkpoint, **options)
    other_utterances = find_utterances(write_manifest(tmp_path, 12, seed=1))
    with pytest.raises(asrlm.InputError, match="different audio or text"):
        train_tiny_model(other_utterances, checkpoint=checkpoint, **options)
    monkeypatch.setattr(CtcLearner, "train_step", record_step)
    actual = train_tiny_model(utterances, checkpoint=checkpoint, history=actual_history, **options)
    assert resumed_steps[0] == 6
    assert actual_history == expected_history
    torch.testing.assert_close(
        actual.network.state_dict(), expected.network.state_dict(), atol=0, rtol=0
    )


def test_bfloat16_training_approximates_float32_loss(utterances, monkeypatch):
    def train_in_dtype(dtype):
        for module in ("asrlm.training.optimisation", "asrlm.acoustic.compact.trainer"):
            monkeypatch.setattr(f"{module}.select_compute_dtype", lambda _: dtype)
        history = History()
        train_tiny_model(utterances, dev=utterances[:2], history=history)
        return history.validations[-1].loss

    expected, actual = train_in_dtype(torch.float32), train_in_dtype(torch.bfloat16)
    assert actual != expected
    assert actual == pytest.approx(expected, rel=0.05)


def test_subsampling_is_halved_for_dense_labels(utterances):
    assert train_tiny_model(utterances, pieces=0, minutes=1e-9).network.shape.subsampling == 8
    dense_utterances = [
        Utterance(utterance.id, utterance.path, text=f"{utterance.text} {utterance.text}")
        for utterance in utterances
    ]
    options = AcousticOptions(hidden=16, layers=1, pieces=0, minutes=1e-9)
    assert train_acoustic_model(dense_utterances, options).network.shape.subsampling == 4


def test_documented_python_example_runs(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "acoustic-models.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    write_manifest(tmp_path, 2)
    shutil.copy("train0.wav", "talk.wav")
    exec(example.replace("minutes=20", "minutes=1e-3"), {})
    assert Path("curves.pdf").exists()
