"""The output, option checks and imports of `asrlm wer`."""

import json
from pathlib import Path

import pytest

from tests.cli.helpers import list_imported_packages


@pytest.fixture
def transcript_files(run):
    """Write "refs" and the systems "a" and "b", with 16 utterances of 8 speakers."""
    texts = {"refs": "the cat sat down", "a": "the hat sat", "b": "the cat sat"}
    for name, text in texts.items():
        Path(name).write_text("".join(f"s{index % 8}-{index} {text}\n" for index in range(16)))


def test_wer_prints_summary_and_requested_details(run, transcript_files):
    report = run("wer", "refs", "a", "b", "--by-speaker", "--confusions", 3, "--alignments").out
    for expected in (
        "b is better than a, by more than chance would explain.",
        "WER -25.00 points with b",
        "Normalisation: case and punctuation are ignored.",
        "resamples of 8 speakers",
        "16 cat -> hat",
        "REF: the cat sat down\nHYP: the hat sat ****\n         S       D\n",
        "s7         50.00       2       2       0        8",
    ):
        assert expected in report


def test_wer_prints_one_json_object_per_system(run, transcript_files):
    first, second = map(json.loads, run("wer", "refs", "a", "b", "--json").out.splitlines())
    assert (first["file"], first["interval"], first["comparisons"]) == ("a", [0.5, 0.5], [])
    assert {"baseline": "a", "significant": True}.items() <= second["comparisons"][0].items()


def test_wer_reports_identical_systems(run, transcript_files):
    assert "as many errors as each other" in run("wer", "refs", "a", "a").out


def test_wer_rejects_speakers_with_speaker_pattern(run, transcript_files):
    result = run("wer", "refs", "a", "--speakers", "utt2spk", "--speaker-pattern", "^..")
    assert result.status == 2
    assert "--speakers and --speaker-pattern are mutually exclusive" in result.err


def test_wer_imports_no_heavy_library(tmp_path):
    (tmp_path / "a").write_text("u1 a\n")
    packages = list_imported_packages(tmp_path, "wer", "a", "a", "--html", "b")
    assert packages & {"numba", "torch", "scipy", "librosa", "transformers"} == set()
