"""Where a checkpoint is written, and the errors for one that cannot be used."""

import tempfile
from pathlib import Path

import pytest
import torch

import asrlm
from asrlm.training.checkpoint import Checkpoint
from tests.helpers import SENTENCES


def read_state(path):
    with Checkpoint(path, {}).open_state() as state:
        return state


def test_unreadable_checkpoint_raises_input_error(tmp_path):
    with pytest.raises(asrlm.InputError, match="cannot read the checkpoint"):
        read_state(tmp_path)


def test_checkpoint_with_modified_weights_is_rejected(tmp_path):
    path = tmp_path / "checkpoint"
    Checkpoint(path, {}).write({"weights": torch.full((64,), ord("a"), dtype=torch.uint8)})
    assert len(read_state(path)["weights"]) == 64
    path.write_bytes(path.read_bytes().replace(b"a" * 64, b"b" + b"a" * 63))
    with pytest.raises(asrlm.InputError, match="damaged; delete it"):
        read_state(path)


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs /dev/shm")
def test_training_into_shared_memory_writes_checkpoint(run, monkeypatch):
    write_file = Checkpoint._write_file
    written_paths = []

    def record_write(checkpoint, state):
        write_file(checkpoint, state)
        written_paths.append(checkpoint.path)

    monkeypatch.setattr(Checkpoint, "_write_file", record_write)
    Path("text.txt").write_text("\n".join(SENTENCES * 5))
    options = ("--type", "lstm", "--hidden", 8, "--epochs", 2)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        assert run("lm", "train", "text.txt", *options, "-o", f"{directory}/x.lstm").status == 0
    assert set(written_paths) == {Path(directory, "x.lstm.checkpoint")}
