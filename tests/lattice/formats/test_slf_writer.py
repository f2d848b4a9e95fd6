"""Writing HTK's Standard Lattice Format."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

import asrlm
from tests.helpers import make_random_lattice, rank_word_sequences, score_all_paths
from tests.lattice_samples import KALDI, SLF


def test_header_weights_are_defaults_and_survive_round_trip(read_text, tmp_path):
    (lattice,) = read_text(SLF)
    assert rank_word_sequences(lattice) == {"cat sat": -67, "cot sat": -71}
    assert read_text(SLF, lm_weight=1)[0].best().text == "cot sat"
    assert lattice.best().words[0].confidence == pytest.approx(1 / (1 + math.exp(-4 / 14)))
    for file_name in ("y.slf", "y.lattice.json"):
        asrlm.save_lattice(lattice, tmp_path / file_name)
        loaded = asrlm.load_lattice(tmp_path / file_name)
        assert (loaded.weights, loaded.word_bonus) == ({"acoustic": 1, "graph": 14}, -2)
        assert loaded.best().words == lattice.best().words
    assert "lmscale=14 wdpenalty=-2" in (tmp_path / "y.slf").read_text()


def test_write_keeps_named_scores_and_their_sum_in_standard_fields(read_text, tmp_path):
    arcs = [(0, 1, "a", 0, 1, -1, -5, 4), (0, 1, "b", 0, 1, -2, -1, 0)]
    lattice = asrlm.Lattice.from_arcs(arcs, {"acoustic": 1, "ngram": 0.5, "bias": 1}, word_bonus=2)
    asrlm.save_lattice(replace(lattice, id="a b", ngram="fingerprint"), tmp_path / "y.slf")
    text = (tmp_path / "y.slf").read_text()

    (loaded,) = read_text(text)
    assert (loaded.id, loaded.ngram) == ("a b", "fingerprint")
    assert loaded.best().scores == lattice.best().scores
    (without_comment,) = read_text(re.sub("# asrlm.*", "", text))
    assert rank_word_sequences(without_comment) == rank_word_sequences(lattice)
    assert read_text(text.replace("lmscale=0.5", "lmscale=2"))[0].weights["ngram"] == 2


def score_paths_as_htk(text):
    """Return the sorted (words, score) of every path under the rules of HTK's HNet.c."""
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    rows = [dict(field.split("=", 1) for field in line.split()) for line in lines]
    header = {name: value for row in rows if "J" not in row for name, value in row.items()}
    links = [row for row in rows if "J" in row]
    node_words = {link["E"]: link["W"] for link in links}
    assert all(link["W"] == node_words[link["E"]] for link in links)
    (start,) = {link["S"] for link in links} - node_words.keys()
    (end,) = node_words.keys() - {link["S"] for link in links}

    def iter_paths(node, words, score):
        if node == end:
            yield " ".join(words), score
        for link in (link for link in links if link["S"] == node):
            new_words = [link["W"]] if link["W"] != "!NULL" else []
            link_score = float(link.get("a", 0)) * float(header.get("acscale", 1))
            link_score += float(link.get("l", 0)) * float(header["lmscale"])
            link_score += len(new_words) * float(header["wdpenalty"])
            yield from iter_paths(link["E"], words + new_words, score + link_score)

    return sorted(iter_paths(start, [], 0))


@pytest.mark.parametrize("seed", range(20))
def test_htk_accepts_the_output_and_finds_the_same_paths_and_scores(tmp_path, seed):
    lattice = make_random_lattice(np.random.default_rng(seed), ["a", "b", "24"])
    lattice = replace(lattice, word_bonus=-0.7, counts_spoken_words=True)
    asrlm.save_lattice(lattice, tmp_path / "x.slf")
    expected = [(text, pytest.approx(score)) for text, score in sorted(score_all_paths(lattice))]
    assert score_paths_as_htk((tmp_path / "x.slf").read_text()) == expected

    loaded = asrlm.load_lattice(tmp_path / "x.slf")
    asrlm.save_lattice(loaded, tmp_path / "y.slf")
    assert len(asrlm.load_lattice(tmp_path / "y.slf")) == len(loaded)


def test_write_keeps_metadata_of_imported_lattice_and_reports_transition_ids(
    read_text, tmp_path, caplog
):
    lattice = replace(read_text(KALDI)[0], temperature=3.0, reference="a cat")
    asrlm.save_lattice(lattice, tmp_path / "y.slf")
    loaded = asrlm.load_lattice(tmp_path / "y.slf")
    assert (loaded.temperature, loaded.reference, loaded.imported) == (3, "a cat", True)
    assert "no field for Kaldi's transition ids" in caplog.text
