"""`asrlm lm train` and `asrlm lm ppl`, for both n-gram and neural LMs."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.cli.helpers import check_rejected

pytestmark = pytest.mark.usefixtures("decoding_files")


def test_trained_lms_have_low_perplexity_on_training_text(run):
    run("lm", "train", "text", "--order", 3, "--prune", "0,1", "--quantise", "-o", "new.ngram")
    run("lm", "train", "text", "--type", "lstm", "--hidden", 16, "--embedding", 8, "-o", "new.lstm")
    for arguments in ("new.ngram text", "new.lstm text --lm new.ngram --mode schwenk"):
        report = json.loads(run("lm", "ppl", *arguments.split(), "--json").out)
        assert (report["tokens"], report["oovs"]) == (720, 0)
        assert 1 < report["perplexity"] < 10
    assert not Path("new.lstm.checkpoint").exists()


def test_train_resumes_from_checkpoint_after_kill(run):
    command = ["lm", "train", "text", "--type=lstm", "--hidden=16", "--epochs=25", "-o", "new.lstm"]
    with subprocess.Popen([sys.executable, "-m", "asrlm", *command]) as process:
        while not Path("new.lstm.checkpoint").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not Path("new.lstm").exists()
    result = run(*command)
    assert result.status == 0
    assert "Resuming" in result.err
    assert Path("new.lstm").exists()


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("lm train text -o text", "text: is also an input"),
        ("lm train empty -o out", "empty: there are no words"),
        ("lm train x.npz -o out", "x.npz: not UTF-8"),
        ("lm train text --type lstm --order 3 -o out", "--order does not apply"),
        ("lm train text --quantise -o out.arpa", "ARPA holds only"),
        ("lm ppl truncated.lstm text", "truncated.lstm: the model file is truncated"),
    ],
)
def test_train_and_ppl_reject_invalid_input(run, command, expected_message):
    Path("empty").write_text("\n")
    Path("truncated.lstm").write_bytes(Path("lm.lstm").read_bytes()[:5000])
    check_rejected(run, command, expected_message)
