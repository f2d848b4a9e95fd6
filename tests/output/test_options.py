"""The format that an output's name selects, and the files that no output may replace."""

import gzip
import json
from pathlib import Path

import pytest

from asrlm.evaluation.transcripts import read_transcripts
from tests.beeps import TRANSCRIBE_BEEPS, save_beeps


@pytest.fixture
def clips(beep_network):
    save_beeps("clips/one.wav", "a dog")
    save_beeps("clips/two.wav", "the cat")


@pytest.mark.parametrize(
    ("name", "output_format"),
    [
        *[("x.json", "json"), ("x.JSONL", "json"), ("x.ctm", "ctm"), ("x.Trn", "trn")],
        *[("x.tsv", "tsv"), ("x.csv", "csv"), ("x.CTM.GZ", "ctm"), ("x.txt", "kaldi")],
    ],
)
def test_output_suffix_selects_format(run, clips, name, output_format):
    run(*TRANSCRIBE_BEEPS, "clips", "--lattices", "lattices")
    expected = run(*TRANSCRIBE_BEEPS, "clips", "--format", output_format).out
    for command in [(*TRANSCRIBE_BEEPS, "clips"), ("lattice", "best", "lattices")]:
        assert run(*command, "-o", name).status == 0
        with (gzip.open if name.endswith(".GZ") else open)(name, "rt") as file:
            assert file.readline()[:20] == expected.splitlines(keepends=True)[0][:20]
        assert read_transcripts(name, hypotheses=True) == {"one": "a dog", "two": "the cat"}
        Path(name).unlink()


def test_explicit_format_overrides_suffix(run, clips):
    run(*TRANSCRIBE_BEEPS, "clips", "--format", "kaldi", "-o", "x.json")
    assert Path("x.json").read_text() == "one a dog\ntwo the cat\n"


def test_longest_valid_output_name_leaves_no_other_file(run, clips):
    Path("out").mkdir()
    path = Path("out", f"{'я' * 125}.json")
    assert run(*TRANSCRIBE_BEEPS, "clips/one.wav", "-o", path).status == 0
    assert json.loads(path.read_text())["text"] == "a dog"
    assert list(Path("out").iterdir()) == [path]


@pytest.mark.parametrize(
    "name",
    ["config.json", "vocab.json", "model.safetensors", "language_model/lm.arpa"],
)
def test_output_never_replaces_model_file(run, clips, name):
    Path("model/language_model").mkdir()
    Path("model/config.json").write_text("{}")
    Path("model", name).write_text("{}")
    Path("link").symlink_to(Path("model", name))
    for output in (f"model/{name}", "link"):
        result = run(*TRANSCRIBE_BEEPS, "clips", "-o", output)
        assert result.status == 1
        assert f"{output}: is part of a model" in result.err
    assert Path("model", name).read_text() == "{}"


def test_output_can_replace_transcripts_in_model_directory(run, clips):
    Path("model/config.json").write_text("{}")
    Path("model/hyp.json").write_text("{}")
    assert run(*TRANSCRIBE_BEEPS, "clips", "-o", "model/hyp.json").status == 0


def test_subtitle_directory_never_replaces_input(run, clips):
    Path("clips/one.srt").write_text("a dog\n")
    result = run(*TRANSCRIBE_BEEPS, "clips", "--context=clips/one.srt", "--format=srt", "-oclips")
    assert result.err == "error: clips: holds the inputs; choose another directory for --output\n"
    assert Path("clips/one.srt").read_text() == "a dog\n"
