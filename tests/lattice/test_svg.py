"""Lattice drawings: the selection of arcs, the layout and the SVG text."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given

import asrlm
from asrlm.lattice.svg_layout import find_path_before_rescoring
from tests.helpers import SEEDS, enumerate_paths, make_random_lattice, score_all_paths
from tests.lattice.helpers import make_long_lattice

WORDS = ["a", "b", "c"]
NAMESPACE = "{http://www.w3.org/2000/svg}"


def find_elements(svg, tag):
    return list(ElementTree.fromstring(svg).iter(f"{NAMESPACE}{tag}"))


def parse_labels(svg):
    """Return the word and the box's attributes of each label."""
    return [
        (group.find(f"{NAMESPACE}text").text, group.find(f"{NAMESPACE}rect").attrib)
        for group in find_elements(svg, "g")
    ]


def test_svg_escapes_markup_and_control_characters():
    printable_words = ["<script>alert(1)</script>", 'a&"b', "żółw"]
    arcs = [(0, 1, word, 0, 1, -1) for word in [*printable_words, "\x01"]]
    lattice = replace(asrlm.Lattice.from_arcs(arcs, {"<x>": 1}), id="</title>")
    assert [word for word, _ in parse_labels(lattice.svg())] == [*printable_words, "\ufffd"]


@given(SEEDS)
def test_svg_draws_all_of_small_lattice_and_marks_best_path(seed):
    lattice = make_random_lattice(np.random.default_rng(seed), WORDS, 9)
    lines = find_elements(lattice.svg(), "path")
    assert len(lines) == len(lattice)
    assert sum(line.get("class") == "best" for line in lines) == len(lattice.find_best_arcs())


@given(SEEDS)
def test_svg_always_draws_best_path_before_rescoring(seed):
    rng = np.random.default_rng(seed)
    lattice = make_random_lattice(rng, WORDS, 7)
    previous_text = str(rng.choice([text for text, _ in enumerate_paths(lattice)]))
    lattice = replace(lattice, before_rescoring=tuple(previous_text.split()))
    path = find_path_before_rescoring(lattice)
    assert (previous_text, path) in enumerate_paths(lattice)
    expected = max(score for text, score in score_all_paths(lattice) if text == previous_text)
    assert lattice.weighted_scores[path].sum() == pytest.approx(expected)

    lines_by_class = {"best": set(), "earlier": set(), None: set()}
    for line in find_elements(lattice.svg(max_arcs=1), "path"):
        lines_by_class[line.get("class")].add(line.get("d"))
    assert len(lines_by_class["earlier"]) == len(path)
    assert lines_by_class[None] == lines_by_class["earlier"] - lines_by_class["best"]


@pytest.mark.parametrize("file_name", ["x.json", "x.slf"])
def test_svg_shows_previous_best_path_of_saved_rescored_lattice(ngram, tmp_path, file_name):
    arcs = [(0, 1, "the", 0, 1, -1), (1, 2, "cat", 1, 2, -2), (1, 2, "cot", 1, 2, -1.9)]
    first_pass = asrlm.Lattice.from_arcs(arcs, {"acoustic": 1})
    assert "before" not in first_pass.svg()
    asrlm.save_lattice(first_pass.rescored(ngram), tmp_path / file_name)
    lattice = asrlm.load_lattice(tmp_path / file_name)
    assert (lattice.before_rescoring, lattice.best().text) == (("the", "cot"), "the cat")
    assert len({box["stroke"] for _, box in parse_labels(lattice.svg())}) == 2
    assert "best before (pruned)" in lattice.pruned(beam=0).svg()


def test_svg_limits_arcs_and_wraps_rows_without_overlapping_labels():
    svg = make_long_lattice(100).svg(max_arcs=250)
    assert "250 of 400 arcs" in svg
    boxes = [box for _, box in parse_labels(svg)]
    left, top, width = (np.array([float(box[key]) for box in boxes]) for key in ("x", "y", "width"))
    right = left + width
    overlaps = (abs(top - top[:, None]) < 19) & (left < right[:, None]) & (right > left[:, None])
    assert overlaps.sum() == len(boxes)  # Each box overlaps only itself.
    assert right.max() < float(ElementTree.fromstring(svg).get("width")) < 1100
