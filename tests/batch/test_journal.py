"""The journal's lock, and its protection of an unrelated file at its path."""

import os
import sqlite3
from pathlib import Path

import pytest

from asrlm.batch.journal import open_journal
from tests import beeps
from tests.beeps import TRANSCRIBE_BEEPS


@pytest.fixture(autouse=True)
def audio_file(beep_network):
    beeps.save_beeps("a.wav", "a cat")


def test_concurrent_run_on_same_output_file_is_rejected(run):
    with open_journal("out", []):
        assert "another run is writing" in run(*TRANSCRIBE_BEEPS, "a.wav", "-o", "out").err
    assert not Path("out").exists()


def test_concurrent_runs_can_share_output_directory(run):
    with open_journal(None, ["subtitles"]):
        assert run(*TRANSCRIBE_BEEPS, "a.wav", "--format=srt", "-o", "subtitles").status == 0
    assert os.listdir("subtitles") == ["a.srt"]


def test_unrelated_file_at_journal_path_is_not_modified(run):
    text = "not a database" * 20
    Path("out.resume").write_text(text)
    assert run(*TRANSCRIBE_BEEPS, "a.wav", "-o", "out").err.startswith("error: ")
    assert Path("out.resume").read_text() == text


def test_journal_is_closed_before_deletion_on_windows(monkeypatch):
    unlink = Path.unlink

    def unlink_if_closed(path, missing_ok):
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            journal.is_empty()
        unlink(path, missing_ok)

    with monkeypatch.context() as patch, open_journal("out", []) as journal:
        patch.setattr("sys.platform", "win32")
        patch.setattr(Path, "unlink", unlink_if_closed)
    assert not list(Path().glob("out*"))
