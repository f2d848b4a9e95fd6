"""Comparisons with Kaldi's own programs, which conda-forge's `kaldi` package provides."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import asrlm
from tests.helpers import make_random_lattice, rank_word_sequences

pytestmark = pytest.mark.skipif(
    not shutil.which("lattice-best-path"), reason="needs Kaldi's programs on PATH"
)


@pytest.fixture(params=["kaldi", "kaldi-noncompact"])
def lattices(request, tmp_path, monkeypatch):
    """Return random lattices, after writing them to x.ark at an acoustic scale of 0.5."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    lattices = [
        replace(make_random_lattice(rng, list("abcdefgh"), 9), id=f"u{index}", temperature=2.0)
        for index in range(40)
    ]
    asrlm.write_lattices(lattices, "x.ark", request.param, words="words.txt")
    return lattices


def run_kaldi(command):
    """Run a shell command, and return the fields of its output lines with word ids as words."""
    with open("words.txt") as file:
        words = {word_id: word for word, word_id in map(str.split, file)}
    output = subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout
    return [[words.get(field, field) for field in line.split()] for line in output.splitlines()]


def test_best_matches_lattice_best_path(lattices):
    actual = [[lattice.id, *lattice.best().text.split()] for lattice in lattices]
    assert actual == run_kaldi("lattice-best-path --acoustic-scale=0.5 ark:x.ark ark,t:-")


def test_nbest_matches_lattice_to_nbest(lattices):
    expected = run_kaldi(
        "lattice-determinize-pruned --acoustic-scale=0.5 --beam=99 ark:x.ark ark:- | "
        "lattice-to-nbest --n=3 --acoustic-scale=0.5 ark:- ark:- | "
        "nbest-to-linear ark:- ark:/dev/null ark,t:-"
    )
    actual = [
        [f"{lattice.id}-{rank}", *path.text.split()]
        for lattice in lattices
        for rank, path in enumerate(lattice.nbest(3), 1)
    ]
    assert actual == expected


@pytest.mark.parametrize("is_compact", ["true", "false"])
def test_pruned_matches_archive_from_lattice_prune(lattices, is_compact):
    run_kaldi(
        "lattice-prune --acoustic-scale=0.5 --beam=1 ark:x.ark ark:- | "
        f"lattice-copy --write-compact={is_compact} ark:- ark,t:y.ark"
    )
    kaldi_lattices = asrlm.read_lattices("y.ark", words="words.txt")
    for lattice, kaldi_lattice in zip(lattices, kaldi_lattices, strict=True):
        expected = rank_word_sequences(kaldi_lattice)
        assert rank_word_sequences(lattice.pruned(1)) == pytest.approx(expected, abs=1e-3)


def test_risk_matches_lattice_mbr_decode(lattices):
    lines = run_kaldi("lattice-mbr-decode --acoustic-scale=0.5 ark:x.ark ark:/dev/null ark,t:-")
    expected = np.mean([float(risk) for _, risk in lines])
    actual = np.mean([lattice.confusion_network().risk for lattice in lattices])
    assert actual == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("is_compact", ["true", "false"])
def test_binary_archives_and_scripts_equal_text_form(lattices, is_compact):
    copy = f"lattice-copy --write-compact={is_compact}"
    run_kaldi(
        f"{copy} ark:x.ark ark,scp:y.ark,y.scp && gzip < y.ark > lat.1.gz && "
        f"{copy} ark:y.ark ark,t,scp:z.txt,z.scp"
    )
    expected_lattices = list(asrlm.read_lattices("z.txt", words="words.txt"))
    assert len(expected_lattices) == len(lattices)
    for argument in ("ark:y.ark", "y.scp", "lat.1.gz", "z.scp"):
        actual_lattices = asrlm.read_lattices(argument, words="words.txt")
        for actual, expected in zip(actual_lattices, expected_lattices, strict=True):
            assert (actual.id, actual.words) == (expected.id, expected.words)
            assert actual.alignments.to_pairs() == expected.alignments.to_pairs()
            # Kaldi rounds the costs in text.
            np.testing.assert_allclose(np.c_[*actual.arcs], np.c_[*expected.arcs], rtol=1e-5)


def test_lists_from_nbest_to_linear_score_like_their_lattices(lattices):
    Path("lists").mkdir()
    tables = " ".join(f"ark,t:lists/{name}" for name in ("ali", "words", "lmwt", "acwt"))
    run_kaldi(f"lattice-to-nbest --n=1000 ark,t:x.ark ark:- | nbest-to-linear ark:- {tables}")
    nbest_lists = asrlm.read_lattices("lists", words="words.txt")
    for actual, expected in zip(nbest_lists, lattices, strict=True):
        assert rank_word_sequences(actual) == pytest.approx(rank_word_sequences(expected), abs=1e-3)
