"""The WER report for the stages of recognition."""

from dataclasses import replace

import pytest

import asrlm
from asrlm.output.stage_report import StageReport
from asrlm.pipeline.results import UtteranceResult


def make_lattice(preferred_word, other_word):
    """Return a lattice of either word followed by "cat", as decoded with an n-gram LM."""
    arcs = [(0, 1, preferred_word, 0, 1, -1), (0, 1, other_word, 0, 1, -2), (1, 2, "cat", 1, 2, -1)]
    return replace(asrlm.Lattice.from_arcs(arcs, {"acoustic": 1.0}), id="one", ngram="fingerprint")


def test_stage_report_scores_each_stage_and_oracle(tmp_path):
    report = StageReport({"one": "{ one / the } cat"})
    first_pass = make_lattice("a", "the")
    report.add_result(UtteranceResult(first_pass, make_lattice("the", "a"), greedy_text="a hat"))
    assert report.has_all_references

    header, *rows, density = report.format_table().splitlines()
    assert header == "stage       WER %     sub     del     ins    words"
    assert [row.split()[:2] for row in rows] == [
        ["greedy", "100.00"],
        ["n-gram", "50.00"],
        ["rescored", "0.00"],
        ["oracle", "0.00"],
    ]
    assert density == "1.5 lattice arcs per reference word"

    report.write_html(tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    assert '"systems":["greedy","n-gram","rescored","oracle"],"before":1,"after":2' in html


@pytest.mark.parametrize(
    ("before", "after", "is_formatting"),
    [("2", "two", True), ("too", "two", False), ("two", "2", False)],
)
def test_stage_report_names_a_gain_that_is_only_formatting(before, after, is_formatting):
    pytest.importorskip("whisper_normalizer", reason="needs the whisper extra")
    report = StageReport({"one": "two cat"})
    report.add_result(UtteranceResult(make_lattice(before, after), make_lattice(after, before)))
    assert ("The gain is only formatting" in report.format_table()) == is_formatting
