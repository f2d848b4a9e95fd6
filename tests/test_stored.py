"""Backward compatibility: every later release must load the files in tests/stored.

Add a directory there for each new format version, and never modify an existing file.
"""

from pathlib import Path

import numpy as np
import pytest

import asrlm
from asrlm.data.emissions import EmissionsFile
from tests.helpers import LETTERS, make_ambiguous_log_probs
from tests.tones import RATE, synthesise_tones

VERSION_1 = Path(__file__).parent / "stored" / "version-1"
VERSION_2 = VERSION_1.with_name("version-2")
VERSION_3 = VERSION_1.with_name("version-3")


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("plain.ngram", -14.48695),
        ("quantised.ngram", -14.48815),
        ("plain.lstm", -19.23745),
        ("quantised.lstm", -19.23844),
    ],
)
def test_stored_lm_gives_same_score(file_name, expected):
    actual = asrlm.load_lm(VERSION_1 / file_name).score("a cat saw the log today")
    assert actual == pytest.approx(expected, abs=1e-4)


def test_stored_acoustic_model_gives_same_text_and_emissions():
    """The model was trained on the synthetic speech of tests/tones.py."""
    samples = synthesise_tones("ось да ад", np.random.default_rng(0))
    recognizer = asrlm.Recognizer(VERSION_1 / "compact")
    assert recognizer.transcribe(samples, RATE).text == "ось да ад"
    assert recognizer.emit(samples, RATE).mean(dtype=float) == pytest.approx(-10.996, abs=0.01)


def test_stored_emissions_keep_ids_labels_and_values():
    emissions = EmissionsFile(VERSION_1 / "emissions.npz")
    assert emissions.ids == ["one"]
    assert (emissions.labels.frame_seconds, emissions.labels.model) == (0.04, "example")
    assert asrlm.Decoder(emissions.labels).decode(emissions["one"]).text == "a cot"


def test_stored_sparse_emissions_keep_ids_labels_and_values():
    emissions = EmissionsFile(VERSION_2 / "emissions.npz")
    assert (emissions.ids, emissions.labels.frame_seconds) == (["one"], 0.08)
    log_probs = emissions["one"]
    assert log_probs.shape == (4, 3000)
    assert log_probs[2, :5].tolist() == [-8, -20, -0.25, -1.5, -20]
    assert asrlm.Decoder(emissions.labels).decode(log_probs).text == "A cat"


def test_stored_lattice_keeps_scores_id_and_ngram_fingerprint():
    lattice = asrlm.load_lattice(VERSION_1 / "one.lattice.json")
    actual = {transcript.text: transcript.score for transcript in lattice.nbest(5)}
    assert actual == pytest.approx({"a cat": -2.748016, "a cot": -5.527067})
    assert lattice.id == "one"
    assert lattice.ngram == asrlm.load_lm(VERSION_1 / "plain.ngram").fingerprint


def test_stored_lattice_keeps_hotword_display_form_and_bias():
    best = asrlm.load_lattice(VERSION_1 / "hotwords.lattice.json").best()
    assert (best.text, best.scores["bias"]) == ("AT&T b", 7.5)


@pytest.mark.parametrize(
    ("file_name", "load_file", "version_key"),
    [
        ("plain.ngram", asrlm.load_lm, b'version\\": '),
        ("one.lattice.json", asrlm.load_lattice, b'version": '),
    ],
)
def test_loader_rejects_later_format_version(tmp_path, file_name, load_file, version_key):
    data = (VERSION_1 / file_name).read_bytes()
    (tmp_path / file_name).write_bytes(data.replace(version_key + b"1", version_key + b"9"))
    with pytest.raises(asrlm.InputError, match="version 9 needs a newer asrlm"):
        load_file(tmp_path / file_name)


@pytest.mark.parametrize(
    ("directory", "internal_lm_weight", "has_notice"),
    [(VERSION_1, 0, True), (VERSION_2, -0.2, False)],
)
def test_stored_weights_apply_with_a_notice_if_tuned_for_earlier_lms(
    caplog, directory, internal_lm_weight, has_notice
):
    weights = asrlm.Weights.load(directory / "weights.json")
    assert ("run `asrlm tune` again" in caplog.text) == has_notice
    lattice = asrlm.Decoder(LETTERS, "default").lattice(make_ambiguous_log_probs("a cot", "a cat"))
    rescored = asrlm.rescore(lattice, "default", "default", weights=weights)
    expected = {"acoustic": 1, "ngram": 0.1, "spelling": 0.5, "lstm": 0.4}
    assert rescored.weights == expected | {"internal_lm": internal_lm_weight}
    assert rescored.best().text == "a cat"


def test_stored_weights_name_their_models():
    weights = asrlm.Weights.load(VERSION_3 / "weights.json")
    assert Path(weights.lm).samefile(VERSION_1 / "plain.ngram")
    assert (weights.model, weights.weights["ngram"]) == ("example", 0.4)


def test_stored_slf_keeps_its_paths_and_named_scores():
    actual = asrlm.load_lattice(VERSION_1 / "hotwords.slf").nbest(5)
    expected = asrlm.load_lattice(VERSION_1 / "hotwords.lattice.json").nbest(5)
    assert [path.text for path in actual] == [path.text for path in expected]
    assert [path.scores for path in actual] == [pytest.approx(path.scores) for path in expected]
