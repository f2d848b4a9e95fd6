"""Paths and invalid values as the arguments of `wer` and `compare`."""

from pathlib import Path

import pytest

import asrlm


@pytest.fixture(autouse=True)
def transcript_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ref.txt", "ref"):
        Path(name).write_text("u1 the cat\nu2 sat down\n")
    for name in ("hyp.txt", "hyp"):
        Path(name).write_text("u2 sat down\nu1 the hat\n")


@pytest.mark.parametrize(
    ("references", "hypotheses"),
    [
        ("ref.txt", "hyp.txt"),
        ("ref", "hyp"),
        (Path("ref"), Path("hyp.txt")),
        ("ref.txt", {"u1": "the hat", "u2": "sat down"}),
        ("ref.txt", ["the hat", "sat down"]),
        ({"u1": "the cat", "u2": "sat down"}, Path("hyp")),
    ],
)
def test_paths_are_read(references, hypotheses):
    assert asrlm.wer(references, hypotheses).wer == 0.25
    assert asrlm.compare(references, {"a": hypotheses}).scores["a"].wer == 0.25


def test_words_are_not_paths():
    assert asrlm.wer("ref", "riff").words == 1
    assert asrlm.wer(["ref.txt"], ["ref.txt"], normalise="none").words == 1


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (asrlm.wer, ("ref.txt", "missing.txt"), "missing.txt: No such file"),
        (asrlm.wer, ([["a", "b"]], ["a b"]), "`references` must contain strings"),
        (asrlm.wer, (["a"], [float("nan")]), "`hypotheses` must contain strings, got nan at 0"),
        (asrlm.wer, (b"a", "a"), "`references` must be a string"),
        (asrlm.compare, ("ref.txt", ["hyp.txt"]), "`systems` must map"),
        (asrlm.compare_files, ("ref.txt", ["hyp.txt"]), "`hypotheses` must be a path"),
    ],
)
def test_invalid_argument_is_named(function, arguments, message):
    with pytest.raises(asrlm.InputError, match=message):
        function(*arguments)
