"""Resuming a batch run, and the changes that invalidate its journalled results."""

import itertools
import os
import signal
from pathlib import Path

import pytest
import soundfile

from tests import beeps
from tests.batch.helpers import run_in_subprocess, write_mixed_length_audio
from tests.beeps import TRANSCRIBE_BEEPS
from tests.helpers import SENTENCES, read_file_tree

pytestmark = pytest.mark.usefixtures("beep_network")


def run_until_interrupt(run, monkeypatch, command, chunk_count):
    """Run command, raising KeyboardInterrupt once the network has processed chunk_count chunks."""
    compute_log_probs = beeps.BeepNetwork._compute_log_probs
    chunk_indices = itertools.count()

    def compute_or_interrupt(network, waveform):
        if next(chunk_indices) >= chunk_count:
            raise KeyboardInterrupt
        return compute_log_probs(network, waveform)

    with monkeypatch.context() as patch:
        patch.setattr(beeps.BeepNetwork, "_compute_log_probs", compute_or_interrupt)
        assert run(*command).status == 1


def write_with_same_metadata(path, data):
    """Write data to path, truncated or padded, keeping the file's size and modification time."""
    status = os.stat(path)
    Path(path).write_bytes(data[: status.st_size].ljust(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_killed_run_resumes_within_file_and_writes_same_output(run, ngram):
    def make_command(directory):
        return (
            "transcribe in --model model --lm lm.arpa --format json "
            f"-o {directory}/out --lattices {directory}/lattices"
        ).split()

    ngram.save("lm.arpa")
    write_mixed_length_audio()
    Path("uninterrupted").mkdir()
    Path("resumed").mkdir()
    run(*make_command("uninterrupted"))
    beeps.schedule_kill(len(beeps.read_call_log()) - 7)  # Near the end of the long file.
    total_seconds = beeps.pop_processed_seconds()

    assert run_in_subprocess(*make_command("resumed")).returncode == -signal.SIGKILL
    assert not Path("resumed/out").exists()
    beeps.pop_processed_seconds()

    assert "Resuming" in run(*make_command("resumed")).err
    assert beeps.pop_processed_seconds() < total_seconds / 2
    assert read_file_tree("resumed") == read_file_tree("uninterrupted")


@pytest.mark.parametrize(("chunk_count", "must_reuse_work"), [(2, False), (5, False), (8, True)])
@pytest.mark.parametrize(
    "command",
    [("emit", "--model", "model"), (*TRANSCRIBE_BEEPS, "--format", "ctm")],
    ids=["emit", "transcribe"],
)
def test_run_resumed_between_overlapping_chunks_writes_same_output(
    run, monkeypatch, command, chunk_count, must_reuse_work
):
    samples_without_pauses = beeps.synthesise_beeps(" ".join(SENTENCES * 20), filler=0.3)
    soundfile.write("x.wav", samples_without_pauses, beeps.RATE)
    run(*command, "x.wav", "-o", "uninterrupted")
    total_seconds = beeps.pop_processed_seconds()

    run_until_interrupt(run, monkeypatch, (*command, "x.wav", "-o", "resumed"), chunk_count)
    beeps.pop_processed_seconds()
    run(*command, "x.wav", "-o", "resumed")
    if must_reuse_work:
        assert beeps.pop_processed_seconds() < total_seconds
    assert Path("resumed").read_bytes() == Path("uninterrupted").read_bytes()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (None, "a Cat\n"),
        ("option", "a Cat\n"),
        ("hotwords", "a CAT\n"),
        ("lm", "a Cat\n"),
        ("model", "a Cat\n"),
        ("precision", "a Cat\n"),
        ("audio", "a dog\n"),
    ],
)
def test_journalled_result_is_reused_only_if_nothing_changed(
    run, monkeypatch, ngram, change, expected
):
    beeps.save_beeps("a.wav", "a cat")
    beeps.save_beeps("other.wav", "a dog")
    ngram.save("lm.arpa")
    Path("hotwords").write_text("Cat")
    Path("model/weights").write_text("1")
    command = ["transcribe", "--model=model", "--lm=lm.arpa", "--hotwords=hotwords", "-o", "out"]
    # The error for the missing file keeps the journal.
    assert run(*command, "a.wav", "missing.wav").status == 1
    beeps.pop_processed_seconds()

    # Hotwords are compared by content, so rewriting the same list is not a change.
    write_with_same_metadata("hotwords", b"CAT" if change == "hotwords" else b"Cat")
    if change == "option":
        command.append("--beam=9")
    elif change == "lm":
        write_with_same_metadata("lm.arpa", Path("lm.arpa").read_bytes())
    elif change == "model":
        write_with_same_metadata("model/weights", b"1")
    elif change == "precision":
        monkeypatch.setattr(beeps.BeepNetwork, "precision", "half")
    elif change == "audio":
        write_with_same_metadata("a.wav", Path("other.wav").read_bytes())

    assert run(*command, "a.wav").status == 0
    was_recomputed = beeps.pop_processed_seconds() > 0
    assert was_recomputed == (change is not None)
    assert Path("out").read_text() == expected
    assert not list(Path().glob("*resume*"))
