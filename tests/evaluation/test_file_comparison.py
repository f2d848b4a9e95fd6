"""Scoring of files: sclite's counts on real data, and the examples of the manual."""

import json
import re
from pathlib import Path

import pytest

from asrlm.evaluation.file_comparison import compare_files
from tests.helpers import ROOT, require_shared_data


@pytest.mark.parametrize("normalise", ["default", "case"])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("espnet/ref.trn", "espnet/hyp.trn"), (6784, 679, 1078, 50948)),
        (("sctk/csrnab.ref", "sctk/csrnab.hyp"), (131, 12, 26, 1406)),
    ],
)
def test_compare_files_matches_sclite_counts(names, expected, normalise):
    paths = [require_shared_data(f"formats/nist/{name}") for name in names]
    [score] = compare_files(*paths, normalise=normalise).scores.values()
    assert (score.substitutions, score.deletions, score.insertions, score.words) == expected


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (("lvc_ref.stm", "lvc_hyp.ctm"), {}, (540, 226, 171, 1779)),
        # sclite has 256, 104 and 49, because it aligns CTM in chunks.
        (("tima_ref.ctm", "tima_hyp.ctm"), {"normalise": "case"}, (257, 103, 48, 923)),
    ],
)
def test_compare_files_scores_time_marked_files(names, options, expected):
    paths = [require_shared_data(f"formats/nist/sctk/{name}") for name in names]
    [score] = compare_files(*paths, **options).scores.values()
    assert (score.substitutions, score.deletions, score.insertions, score.words) == expected


def test_documentation_examples_run(run):
    Path("references.txt").write_text("u1 the cat sat\n")
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("u1 the hat sat\n")
    page = (ROOT / "docs/scoring.md").read_text()
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, namespace)
    assert namespace["score"].confusions(1) == [(("cat", "hat"), 1)]
    assert json.loads(run("wer", "references.txt", "a.txt", "--json").out)["wer"] == 1 / 3
    assert Path("report.html").exists()
