"""The LM, lattice and rescoring API on a string for a list, or a path for a text."""

from pathlib import Path

import numpy as np
import pytest

import asrlm

LATTICE = asrlm.Lattice.from_arcs([(0, 1, "cat", 0, 1, -1)], {"acoustic": 1})


@pytest.mark.parametrize(
    ("parameter", "call"),
    [
        ("sentences", lambda lm: lm.scores("the cat")),
        ("sentences", lambda lm: lm.scores(Path("text.txt"))),
        ("sentences", lambda lm: lm.scores([["the", "cat"]])),
        ("sentence", lambda lm: lm.score(["the", "cat"])),
        ("sentence", lambda lm: lm.score("text.txt")),
        ("sentence", lambda lm: lm.word_scores(Path("text.txt"))),
        ("corpus", lambda lm: lm.perplexity("text.txt")),
        ("corpus", lambda lm: asrlm.train_ngram(["the cat"])),
        ("corpus", lambda lm: asrlm.train_network("text.txt")),
        ("corpus", lambda lm: asrlm.adapt_ngram("text.txt", lm)),
        ("prune", lambda lm: asrlm.train_ngram(asrlm.Corpus.from_lines("a cat"), 3, "112")),
        ("sources", lambda lm: asrlm.mix_ngrams("lm.arpa")),
        ("dev", lambda lm: asrlm.mix_ngrams([lm, lm], dev="text.txt")),
        ("models", lambda lm: asrlm.Interpolated(["lm.arpa"])),
        ("lm", lambda lm: asrlm.generate("lm.arpa")),
        ("count", lambda lm: asrlm.generate(lm, "the cat")),
        ("prompt", lambda lm: asrlm.generate(lm, prompt=["the"])),
        ("reference", lambda lm: LATTICE.oracle("text.txt")),
        ("reference", lambda lm: LATTICE.density(["cat"])),
        ("lattice", lambda lm: asrlm.rescore("x.slf", lm)),
        ("lattice", lambda lm: asrlm.save_lattice("x.slf", LATTICE)),
        ("lattices", lambda lm: asrlm.write_lattices(LATTICE, "x.slf")),
        ("lattices", lambda lm: list(asrlm.Rescorer(None, lm).rescore_all("lattices"))),
        ("lattices", lambda lm: asrlm.tune("lattices")),
        ("references", lambda lm: asrlm.tune([LATTICE] * 2, "ab")),
        ("ids", lambda lm: asrlm.load_lattice("nemo.tsv", ids="ab")),
        ("weight", lambda lm: asrlm.Rescorer(None, lm, weight="1")),
        ("weights", lambda lm: asrlm.Rescorer(None, lm, weights={"ngram": 1})),
        ("rescore", lambda lm: asrlm.Weights({}, rescore="default")),
    ],
)
def test_wrong_type_raises_input_error_that_names_the_parameter(
    ngram, tmp_path, monkeypatch, parameter, call
):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text("the cat\n")
    with pytest.raises(asrlm.InputError, match=f"^`{parameter}` "):
        call(ngram)


def test_any_iterable_is_accepted_for_a_list(ngram, tmp_path):
    expected = ngram.scores(["the cat", "a dog"]).tolist()
    assert ngram.scores(iter(["the cat", "a dog"])).tolist() == expected
    assert ngram.scores(np.array(["the cat", "a dog"])).tolist() == expected
    asrlm.save_lattice(LATTICE, tmp_path / "x.slf")
    assert asrlm.tune(asrlm.read_lattices([tmp_path / "x.slf"] * 2), ["cat", "cat"]).tuned == 0
