"""Writing Kaldi text archives."""

from dataclasses import replace

import pytest

import asrlm
from asrlm.data.display_forms import DisplayForms
from tests.helpers import ROOT, rank_word_sequences

HOTWORD_LATTICE = ROOT / "tests" / "stored" / "version-1" / "hotwords.lattice.json"


def test_transition_ids_and_markers_survive_json_rescoring_and_pruning(read_text, tmp_path, ngram):
    pruned_line = "1\t2\t2\t9,90,7_6\n"
    text = f"u \n0\t1\t4\t1,2,9_9\n1\t2\t1\t0.5,3,7_8\n{pruned_line}2\t0.25,0,5\n\n"
    asrlm.save_lattice(read_text(text)[0], tmp_path / "j")
    loaded = asrlm.load_lattice(tmp_path / "j")
    for lattice in (loaded, loaded.rescored(ngram, weight=0)):
        asrlm.save_lattice(lattice.pruned(5), tmp_path / "y.ark", words=tmp_path / "w")
        assert (tmp_path / "y.ark").read_text() == text.replace(pruned_line, "")


@pytest.mark.parametrize("output_format", ["kaldi", "kaldi-noncompact"])
def test_hotwords_are_written_as_printed_with_the_same_scores(tmp_path, output_format):
    lattice = asrlm.load_lattice(HOTWORD_LATTICE).reweighted(word_bonus=2)
    asrlm.save_lattice(lattice, tmp_path / "x", output_format, words=tmp_path / "w")
    loaded = asrlm.load_lattice(tmp_path / "x", tmp_path / "w")
    assert loaded.best().text == "AT&T b"
    assert rank_word_sequences(loaded) == pytest.approx(rank_word_sequences(lattice))


def test_hotwords_stay_spoken_with_a_notice_if_the_symbol_table_lacks_them(tmp_path, caplog):
    (tmp_path / "w").write_text("<eps> 0\na 1\nt 2\nd 3\nb 4\n")
    lattice = asrlm.load_lattice(HOTWORD_LATTICE)
    asrlm.save_lattice(lattice, tmp_path / "x.ark", words=tmp_path / "w")
    assert asrlm.load_lattice(tmp_path / "x.ark", tmp_path / "w").best().text == "a t t b"
    assert "has no AT&T" in caplog.text


def test_unspaced_text_survives_and_other_losses_are_logged(tmp_path, caplog):
    arcs = [(0, 1, "天", 0, 1, -1, -1), (1, 2, "気", 1, 2, -1, -1)]
    lattice = asrlm.Lattice.from_arcs(arcs, {"ngram": 1, "lstm": 1})
    lattice = replace(lattice, display_forms=DisplayForms(""), reference="天気")
    asrlm.save_lattice(lattice, tmp_path / "x.ark", words=tmp_path / "w")
    assert asrlm.load_lattice(tmp_path / "x.ark", tmp_path / "w").best().text == "天気"
    assert "does not keep the separate scores ngram, lstm; references" in caplog.text
