"""`asrlm am train`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrlm
from tests.tones import RATE, WORDS, synthesise_tones, write_manifest

TRAIN_TINY = ("am", "train", "--hidden", 16, "--layers", 2)


@pytest.mark.parametrize(
    ("words", "separator", "expected_text", "error_name"),
    [(WORDS, " ", "ось да ад", "WER"), (list("你好世界"), "", "世界你好", "CER")],
)
def test_train_writes_model_that_transcribes_new_speech(
    run, tmp_path, words, separator, expected_text, error_name
):
    write_manifest(tmp_path, 40, words, separator)
    write_manifest(tmp_path, 4, words, separator, name="dev", seed=1)
    options = "--dev dev.jsonl --hidden 32 --epochs 12 --batch-seconds 4 --rate 0.01"
    result = run(*TRAIN_TINY, "train.jsonl", *options.split(), "--plot", "curves.svg", "-o", "out")
    assert (result.status, result.out) == (0, "")
    loss = re.search(rf"weights with held-out {error_name} 0.0%, loss (.*)", result.err)[1]
    assert float(loss) < 0.3
    assert f"Greedy {error_name}" in Path("curves.svg").read_text()
    file_names = sorted(path.name for path in Path("out").iterdir())
    assert file_names == ["config.json", "model.safetensors"]
    samples = synthesise_tones(expected_text, np.random.default_rng(2))
    assert asrlm.transcribe(samples, RATE, model=tmp_path / "out").text == expected_text


def test_train_reports_invalid_clips_and_uses_the_rest(run, tmp_path):
    Path("invalid.wav").write_text("not audio")
    soundfile.write("short.wav", np.ones(50) / 2, RATE)
    soundfile.write("long.wav", np.zeros(45 * 1000), 1000)
    soundfile.write("silent.wav", np.zeros(RATE), RATE)
    soundfile.write("dense.wav", synthesise_tones("да", np.random.default_rng(0)), RATE)
    transcripts = {
        "invalid": "да",
        "missing": "да",
        "short": "да",
        "long": "да",
        "dense": "да сад " * 30,
        "silent": "",
        "untranscribed": None,
    }
    with write_manifest(tmp_path, 6).open("a") as file:
        for name, text in transcripts.items():
            print(json.dumps({"audio_filepath": f"{name}.wav", "text": text}), file=file)
        print('{"text": "no audio"}', file=file)
    result = run(*TRAIN_TINY, "train.jsonl", "--epochs", 1, "-o", "out")
    failed_files = re.findall(r"error: (\S+)[:,]", result.err)
    assert failed_files == ["train.jsonl", "invalid.wav", "missing.wav"]
    assert re.findall(r"Skipping (\w+):", result.err) == ["untranscribed", "short", "long", "dense"]
    assert result.status == 1
    assert asrlm.AcousticModel("out").labels.names[0] == "<blank>"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("missing.jsonl -o out", "missing.jsonl: No such file"),
        ("missing -o out", "missing: No such file"),
        ("train0.wav -o out", "train0.wav: there are no transcripts"),
        ("no-words.jsonl -o out", "the transcripts have no words"),
        ("no-audio.jsonl -o out", "none of the training utterances can be used"),
        ("train.jsonl --dev no-audio.jsonl -o out", "none of the validation utterances can be"),
        ("train.jsonl -o train.jsonl", "is a file"),
        ("train.jsonl -o missing/out", "does not exist"),
        ("train.jsonl -o wav2vec2", "a model that asrlm did not train"),
        ("train.jsonl -o out --plot curves.txt", "must end in .png"),
        ("train.jsonl -o out --minutes 0", "--minutes must be a finite number > 0, got 0.0"),
        ("train.jsonl -o out --rate 1e6 --epochs 30", "diverged"),
    ],
)
def test_train_rejects_invalid_command_and_leaves_no_files(
    run, tmp_path, arguments, expected_message
):
    write_manifest(tmp_path, 2)
    Path("no-words.jsonl").write_text('{"audio_filepath": "train0.wav", "text": "..."}')
    Path("no-audio.jsonl").write_text('{"audio_filepath": "missing.wav", "text": "a"}')
    Path("wav2vec2").mkdir()
    Path("wav2vec2/config.json").write_text('{"model_type": "wav2vec2"}')
    expected_paths = sorted(tmp_path.rglob("*"))
    result = run(*TRAIN_TINY, *arguments.split())
    assert result.status == 1
    assert expected_message in result.err.splitlines()[-1]
    assert sorted(tmp_path.rglob("*")) == expected_paths
