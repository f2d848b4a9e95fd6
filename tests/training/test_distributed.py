"""Training both types of model in two processes, which communicate over the loopback interface."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import asrlm
from tests.helpers import SENTENCES, make_corpus
from tests.tones import write_manifest

LM_OPTIONS = {"embedding": 8, "hidden": 8, "epochs": 3, "batch": 5, "dropout": 0}
WORKER_SCRIPT = Path(__file__).with_name("torchrun_worker.py")
TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"


@pytest.fixture(scope="module")
def torchrun_result(tmp_path_factory):
    """The working directory, the combined log and each rank's observations, after one launch."""
    directory = tmp_path_factory.mktemp("torchrun")
    (directory / "text.txt").write_text("\n".join(SENTENCES * 20))
    with write_manifest(directory, 9).open("a") as file:
        file.write('{"audio_filepath": "missing.wav", "text": "да"}')  # In the shard of rank 1.
    write_manifest(directory, 1, name="dev", seed=1)
    lm_flags = " ".join(f"--{name} {value}" for name, value in LM_OPTIONS.items())
    lm = f"lm train text.txt --type lstm --dev text.txt --carry {lm_flags}"
    am = "am train train.jsonl --dev dev.jsonl --hidden 16 --layers 2 --epochs 3 --batch-seconds 4"
    commands = {
        "lm": f"{lm} -o uninterrupted.lstm".split(),
        "lm resumed": f"{lm} -o resumed.lstm".split(),
        "am": f"{am} -o uninterrupted".split(),
        "am resumed": f"{am} -o resumed".split(),
    }
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    process = subprocess.run(
        [sys.executable, *TORCHRUN.split(), WORKER_SCRIPT, json.dumps(commands)],
        cwd=directory,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    ranks = [json.loads((directory / f"rank-{rank}.json").read_text()) for rank in range(2)]
    return SimpleNamespace(directory=directory, log=process.stderr, ranks=ranks)


def test_distributed_lm_training_matches_single_process(torchrun_result, monkeypatch):
    monkeypatch.setattr("asrlm.training.optimisation.select_compute_dtype", lambda _: torch.float32)
    directory = torchrun_result.directory
    corpus = make_corpus(SENTENCES * 20)
    options = asrlm.NetworkOptions(carry=True, **LM_OPTIONS)
    expected = asrlm.train_network(corpus, options, dev=corpus).weights.network
    actual = asrlm.load_lm(directory / "uninterrupted.lstm").weights.network
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
    rank_0, rank_1 = torchrun_result.ranks
    assert rank_0["lm"] == rank_1["lm"]
    assert torchrun_result.log.count("Wrote uninterrupted.lstm") == 1
    resumed_bytes = (directory / "resumed.lstm").read_bytes()
    assert resumed_bytes == (directory / "uninterrupted.lstm").read_bytes()


def test_distributed_am_training_shards_clips_and_synchronises_weights(torchrun_result):
    directory = torchrun_result.directory
    rank_0, rank_1 = (observations["am"] for observations in torchrun_result.ranks)
    assert rank_0["weight_sums"] == rank_1["weight_sums"]
    assert set(rank_0["clip_ids"]).isdisjoint(rank_1["clip_ids"])
    expected_ids = [f"train{index}" for index in range(9)] * 3
    assert sorted(rank_0["clip_ids"] + rank_1["clip_ids"]) == sorted(expected_ids)
    assert (rank_0["status"], rank_1["status"]) == (1, 0)
    assert torchrun_result.log.count("Resuming from resumed") == 2
    resumed_bytes = (directory / "resumed" / "model.safetensors").read_bytes()
    assert resumed_bytes == (directory / "uninterrupted" / "model.safetensors").read_bytes()
    assert not list(directory.rglob("*checkpoint"))
