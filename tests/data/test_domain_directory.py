"""A directory as `weights`, after it has been moved, on the command line and in Python."""

import shutil
from pathlib import Path

import pytest

import asrlm
from asrlm.pipeline.builder import load_config_files
from asrlm.pipeline.config import PipelineConfig
from tests import beeps


@pytest.fixture(autouse=True)
def domain_directory(beep_network, ngram):
    """Create the directory `received/bank` elsewhere, and move it."""
    Path("bank").mkdir()
    ngram.save("bank/bank.ngram")
    asrlm.Weights({}, lm="bank/bank.ngram", rescore=[], model="model").save("bank/weights.json")
    Path("bank/hotwords.txt").write_text("CAT\n")
    shutil.move("bank", "received/bank")
    beeps.save_beeps("call.wav", "the cat sat")


def test_directory_supplies_ngram_and_hotwords(run, ngram):
    assert run("transcribe", "call.wav", "--weights", "received/bank").out == "the CAT sat\n"
    recognizer = asrlm.Recognizer(weights=Path("received/bank"))
    assert recognizer.decoder.lm.fingerprint == ngram.fingerprint
    assert recognizer.transcribe("call.wav").text == "the CAT sat"


def test_explicit_hotwords_replace_those_of_directory():
    transcript = asrlm.transcribe("call.wav", weights="received/bank", hotwords=["SAT"])
    assert transcript.text == "the cat SAT"


def test_hotword_file_is_optional():
    Path("received/bank/hotwords.txt").unlink()
    assert asrlm.Recognizer(weights="received/bank").transcribe("call.wav").text == "the cat sat"


@pytest.mark.parametrize(("model", "expected"), [("default", "model"), ("granite", "granite")])
def test_tuned_acoustic_model_is_default(model, expected):
    config = PipelineConfig.from_arguments(model=model, weights="received/bank")
    assert load_config_files(config).model == expected


@pytest.mark.parametrize("name", ["weights.json", "hotwords.txt", "bank.ngram"])
def test_output_cannot_replace_file_of_directory(run, name):
    result = run(
        "transcribe", "call.wav", "--weights", "received/bank", "-o", f"received/bank/{name}"
    )
    assert result.status == 1
    assert "is also an input" in result.err


def test_directory_without_weights_file_is_reported(run):
    result = run("transcribe", "call.wav", "--weights", "received")
    assert result.status == 1
    assert "weights.json: No such file" in result.err
