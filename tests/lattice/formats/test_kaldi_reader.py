"""Reading Kaldi text archives."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import rank_word_sequences
from tests.lattice.helpers import allow_shared_fixtures, summarise_lattices
from tests.lattice_samples import KALDI


def test_read_assumes_default_lm_weight_and_warns_once(read_text, caplog):
    first, second = read_text(KALDI)
    assert (first.id, rank_word_sequences(first)) == ("one", {"cat sat": -60, "cot sat": -61})
    assert second.best().text == "sat"
    actual = [(word.start, word.end, word.confidence) for word in first.best().words]
    assert actual == [(0, 0.03, pytest.approx(1 / (1 + math.exp(-0.1)))), (0.03, 0.05, 1)]
    assert caplog.text.count("assuming `lm_weight=10` (acoustic scale 0.1)") == 1


def test_read_applies_lm_weight_and_frame_shift(read_text):
    best = read_text(KALDI, lm_weight=1, frame_shift=0.03)[0].best()
    assert (best.text, best.words[1].end) == ("cot sat", pytest.approx(0.15))
    assert best.words[0].confidence > 0.999


def test_read_extends_noncompact_words_over_epsilon_frames(read_text):
    (lattice,) = read_text("u\n0 1 5 1 1,2\n1 2 5 0\n2 3 0 4\n3 4 6 3 0,1\n4 5 6 0\n5 1,0\n")
    actual = [(word.text, word.start, word.end) for word in lattice.best().words]
    assert actual == [("cat", 0, 0.02), ("sat", 0.02, 0.04)]
    assert lattice.best().score == -23


def test_read_without_symbol_table_keeps_words_as_written(read_text):
    assert read_text("u\n0 1 żółw 1,2,\n1 2 1990\n2\n", words=None)[0].best().text == "żółw 1990"
    assert read_text(KALDI, words=None)[0].best().text == "1 3"


def test_read_accepts_sparse_unordered_and_infinite_cost_states(read_text):
    text = "7\n2000000000 5 1\n5 9 3\n5 6 2\n6 Infinity,Infinity,\n9\n\n8\n0 1 2\n1\n"
    assert summarise_lattices(read_text(text)) == [("7", {"cat sat": 0}), ("8", {"cot": 0})]


@allow_shared_fixtures
@given(st.floats(-1e30, 1e30), st.sampled_from(["{!r}", "{:.6g}", "{:+.25f}", "{:E}"]))
def test_read_parses_costs_like_python_float(read_text, value, template):
    text = template.format(value)
    lattice = read_text(f"u\n0 1 1 0,{text},\n1\n")[0]
    assert -lattice.best().scores["acoustic"] == pytest.approx(float(text), rel=1e-14, abs=1e-290)


def test_read_is_independent_of_block_size(read_text, monkeypatch):
    text = "".join(KALDI.replace("one", str(index)) for index in range(9)) + "bad\n0 1\n"
    *expected_lattices, expected_error = read_text(text)
    for size in range(12, 60, 3):
        monkeypatch.setattr("asrlm.lattice.formats.kaldi_reader._BLOCK_SIZE", size)
        *actual_lattices, actual_error = read_text(text)
        assert summarise_lattices(actual_lattices) == summarise_lattices(expected_lattices)
        assert actual_error == expected_error
    assert expected_error.startswith("x, line 92, bad: expected")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("0 1 1\n1 0 2\n1", "line 11, bad: the lattice has a cycle"),
        ("0 1 1\n1 2 1", "line 11, bad: the lattice has no final state"),
        ("0 1 1\n2", "line 11, bad: no path"),
        ("", "line 11, bad: the lattice is empty"),
        ("0 1 9\n1", "line 11, bad: the word id 9 is not in w"),
        ("0 1 -1\n1", "line 11, bad: '-1' is neither an id nor in w"),
        ("0 1 1\n1 -2 1\n2", "line 13, bad: expected"),
        ("0 99999999999999999999 1\n1", "line 12, bad: expected"),
        ("0 1 1 nan,0,\n1", "line 12, bad: expected"),
        ("0 1 1 1e99,0,\n1", "line 12, bad: expected"),
        ("0 1 1 1,0,3__4\n1", "line 12, bad: expected"),
        ("0 1 1 1 0.5\n1", "line 12, bad: expected"),
    ],
)
def test_read_reports_malformed_lattice_and_continues(read_text, body, message):
    *valid_lattices, error = read_text(f"{KALDI}bad\n{body}\n\n{KALDI}")
    assert summarise_lattices(valid_lattices) == summarise_lattices(read_text(KALDI * 2))
    assert error.startswith(f"x, {message}")
