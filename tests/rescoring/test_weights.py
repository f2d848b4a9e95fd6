"""Tuned weights and their file."""

import json
import shutil
from dataclasses import replace

import pytest

import asrlm

VALID_DOCUMENT = {"format": "asrlm-weights", "version": 3, "weights": {"acoustic": 1}}


def test_apply_scales_the_bias_weight_with_the_lm_weights():
    arcs = [(0, 1, "a", 0, 1, -1, -1, 2)]
    lattice = asrlm.Lattice.from_arcs(arcs, {"acoustic": 1, "ngram": 0.5, "bias": 1})
    assert asrlm.Weights({"acoustic": 1, "ngram": 1.5}).apply(lattice).weights["bias"] == 3


def test_load_and_save_preserve_every_field_and_number_type(tmp_path):
    fields = {"word_bonus": 2, "first_pass": {"lm_weight": 0.5}, "lm": "a", "old_lm": "b"}
    expected = (
        json.dumps(
            VALID_DOCUMENT | fields | {"rescore": ["c", "default", "owner/name"], "model": "m"},
            indent=2,
        )
        + "\n"
    )
    (tmp_path / "in.json").write_text(expected)
    asrlm.Weights.load(tmp_path / "in.json").save(tmp_path / "out.json")
    assert (tmp_path / "out.json").read_text() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "x"}, "not a weights file"),
        ({"version": 4}, "needs a newer asrlm"),
        ({"weights": {"ngram": "high"}}, r'got "str" - at "\$\.weights'),
        ({"weights": {"ngram": 1e31}}, r'<= 1e\+30 - at "\$\.weights'),
        ({"weights": None}, r'got "null" - at "\$\.weights"'),
        ({"word_bonus": float("nan")}, r'at "\$\.word_bonus"'),
        ({"first_pass": {"beam": 1}}, r"'beam' .*\$\.first_pass"),
        ({"rescore": "gpt2"}, r'Expected "array.*\$\.rescore'),
        ({"bonus": 1}, 'unknown field "bonus"'),
    ],
)
def test_load_names_the_file_and_the_invalid_field(tmp_path, change, message):
    (tmp_path / "w.json").write_text(json.dumps(VALID_DOCUMENT | change))
    with pytest.raises(asrlm.InputError, match=f"w.json: .*{message}"):
        asrlm.Weights.load(tmp_path / "w.json")


def test_weights_move_with_their_lms(tmp_path, monkeypatch):
    for name in ("old/exp/mine.lstm", "old/lm/mine.arpa"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "old")
    asrlm.Weights({}, lm="lm/mine.arpa", rescore=["exp/mine.lstm", "gpt2"]).save("exp/w.json")
    monkeypatch.chdir(tmp_path)
    shutil.move("old", "new")
    weights = asrlm.Weights.load("new/exp/w.json")
    assert weights.lm == str(tmp_path / "new/lm/mine.arpa")
    assert weights.rescore == [str(tmp_path / "new/exp/mine.lstm"), "gpt2"]


def test_lm_that_shares_only_the_home_directory_keeps_its_absolute_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "exp").mkdir()
    asrlm.Weights({}, lm=str(tmp_path / "cache/lm.bin")).save(tmp_path / "exp/w.json")
    assert json.loads((tmp_path / "exp/w.json").read_text())["lm"] == str(tmp_path / "cache/lm.bin")


def test_version_2_keeps_its_paths_or_finds_a_moved_lm_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exp").mkdir()
    for name in ("exp/moved.arpa", "old.arpa", "exp/old.arpa"):
        (tmp_path / name).touch()
    fields = {"version": 2, "lm": str(tmp_path / "missing/moved.arpa"), "old_lm": "old.arpa"}
    (tmp_path / "exp/w.json").write_text(json.dumps(VALID_DOCUMENT | fields))
    weights = asrlm.Weights.load("exp/w.json")
    assert (weights.lm, weights.old_lm) == (str(tmp_path / "exp/moved.arpa"), "old.arpa")


def test_weights_for_another_acoustic_model_give_one_notice(caplog, ngram):
    lattice = asrlm.Lattice.from_arcs([(0, 1, "a", 0, 1, -1)], {"acoustic": 1})
    tuned_lattice = replace(lattice, model="owner/first").rescored(ngram)
    weights = asrlm.tune([tuned_lattice] * 2, ["a", "a"], quiet=True).weights
    weights.apply(tuned_lattice)
    assert not caplog.text
    for _ in range(2):
        replace(lattice, model="owner/second").rescored(ngram, weights=weights)
    assert caplog.text.count("tuned for the acoustic model owner/first, not owner/second") == 1
