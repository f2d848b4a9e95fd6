"""Alternations and optional words in references, against brute force and sclite."""

import itertools
import re
import shutil
import subprocess

import numpy as np
import pytest

import asrlm
from asrlm.text.normalisation import normalise_for_scoring
from tests.evaluation.helpers import compute_min_errors, make_random_text


def format_alternation(texts):
    return "{ " + " / ".join(text or "@" for text in texts) + " }"


def test_wer_selects_alternatives_with_minimum_errors():
    rng = np.random.default_rng(2)
    for _ in range(100):
        slots = [
            [make_random_text(rng, rng.integers(3)) for _ in range(rng.integers(2, 4))]
            for _ in range(3)
        ]
        reference = "a " + " ".join(map(format_alternation, slots))
        hypothesis = make_random_text(rng, rng.integers(7))
        expansions = [" ".join(["a", *texts]).split() for texts in itertools.product(*slots)]
        expected = min(compute_min_errors(words, hypothesis.split()) for words in expansions)
        score = asrlm.wer(reference, hypothesis)
        assert (score.errors, score.substitutions) == expected


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs sctk")
def test_alternatives_and_optional_words_match_sclite(tmp_path):
    hypotheses_by_reference = {
        "a (uh) b": ["a b", "a uh b", "a um b", "b", "a (uh) b", "a (um) b"],
        "a (uh) (um) b": ["a (um) (uh) b", "a (er) b", "(er) a b"],
        "a x b": ["a (uh) b", "a (x) b", "(uh) a x b (uh)", "a { y / x } b", "a x { y / @ } b"],
        "a { b / c d / @ } e": ["a x e", "a c e", "a c x e", "a e", "a b b e"],
        "a { b / { c / f } d } e": ["a f d e", "a d e"],
        "a {b/c} e": ["a c e"],
        "a b": ["b c", "(uh) (uh)"],
    }
    texts_by_file = {"ref": [], "hyp": []}
    for reference, hypotheses in hypotheses_by_reference.items():
        texts_by_file["ref"] += [reference] * len(hypotheses)
        texts_by_file["hyp"] += hypotheses
    for name, texts in texts_by_file.items():
        lines = [f"{text} (s-{index:02})\n" for index, text in enumerate(texts)]
        (tmp_path / name).write_text("".join(lines))

    command = "sctk sclite -r ref trn -h hyp trn -i spu_id -D -o pra stdout"
    output = subprocess.check_output(command.split(), cwd=tmp_path, text=True)
    expected = []
    for row in re.findall(r"#I\) (.*)", output):
        correct, substitutions, deletions, insertions = map(int, row.split())
        expected.append([substitutions, deletions, insertions, correct + substitutions + deletions])
    comparison = asrlm.compare_files(tmp_path / "ref", tmp_path / "hyp", optional_words=True)
    assert comparison.scores[str(tmp_path / "hyp")].counts[:, :4].tolist() == expected


def test_alternations_in_both_texts_give_minimum_errors():
    rng = np.random.default_rng(3)

    def make_slot():
        return [make_random_text(rng, rng.integers(4), "abc") for _ in range(rng.integers(2, 4))]

    def list_expansions(slots):
        return [" ".join(["a", *texts, "b"]).split() for texts in itertools.product(*slots)]

    for _ in range(100):
        slot_lists = [[make_slot(), make_slot()] for _ in range(2)]
        texts = [f"a {' '.join(map(format_alternation, slots))} b" for slots in slot_lists]
        pairs = itertools.product(*map(list_expansions, slot_lists))
        score = asrlm.wer(*texts)
        expected = min(compute_min_errors(*pair) for pair in pairs)
        assert (score.errors, score.substitutions) == expected


def test_wer_accepts_every_alternative():
    assert asrlm.wer(["x { a / b / @ } y"] * 3, ["x a y", "x b y", "x y"]).errors == 0


def test_normalise_for_scoring_takes_first_alternative():
    assert normalise_for_scoring("x { { @ / c } a / b } y") == ["x", "a", "y"]


def test_wer_ignores_tags_and_optional_words_only_on_request():
    reference = "it (uh) is [door slams]"
    hypothesis = "it is <unk>"
    assert asrlm.wer(reference, hypothesis).errors == 3
    assert asrlm.wer(reference, hypothesis, drop_tags=True).errors == 1
    score = asrlm.wer(reference, hypothesis, drop_tags=True, optional_words=True)
    assert (score.errors, score.words) == (0, 3)
