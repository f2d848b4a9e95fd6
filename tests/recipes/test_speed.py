"""The shared code of the speed benchmarks, and the reuse of stored emissions by `accuracy`."""

import json
from importlib import import_module
from pathlib import Path

import click
import pytest

from tests import beeps
from tests.helpers import ROOT


@pytest.fixture(autouse=True)
def recipe_import_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "recipes" / "speed")


def test_accuracy_recomputes_emissions_only_after_inputs_change(run, monkeypatch):
    accuracy = import_module("accuracy")
    beeps.install_beep_network(monkeypatch)
    emit_commands = []

    def run_in_process(command, check):
        emit_commands.append(command)
        assert run(*command[3:]).status == 0

    monkeypatch.setattr(accuracy.subprocess, "run", run_in_process)
    Path("dev.jsonl").write_text(json.dumps({"audio_filepath": "clip.wav", "text": "a cat"}))
    speech_set = accuracy.SpeechSet(Path("dev.jsonl"), Path())

    def decode_greedily():
        (result,) = speech_set._iter_results("model", accuracy.PipelineConfig(lm=None))
        return result.greedy_text.lower()

    beeps.save_beeps("clip.wav", "a cat")
    assert [decode_greedily(), decode_greedily()] == ["a cat", "a cat"]
    assert len(emit_commands) == 1
    beeps.save_beeps("clip.wav", "the dog")
    assert decode_greedily() == "the dog"


def test_shell_pipeline_failure_reports_standard_error():
    processes = import_module("processes")
    assert processes.measure_shell_command("sleep 0.05").seconds >= 0.05
    with pytest.raises(click.ClickException, match="failed: cause"):
        processes.measure_shell_command("(echo cause >&2; false) | cat")
