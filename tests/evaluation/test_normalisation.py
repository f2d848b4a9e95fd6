"""Text normalisation before scoring."""

from pathlib import Path

import pytest

import asrlm


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [
        ("Hello, world!", "hello\tworld"),
        ("it’s café", "it's cafe\u0301"),
        ("STRASSE a\u200b", "straße\xa0a"),
        ("well-known yes—no wait...what", "well known yes no wait what"),
        ("'Stop,' ‘he’ said", "stop he said"),
    ],
)
def test_default_normalisation_equates_spelling_variants(reference, hypothesis):
    assert asrlm.wer(reference, hypothesis).wer == 0


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [("we're", "were"), ("boys'", "boys"), ("1.5", "15"), ("-5", "5"), ("काम", "कम")],
)
def test_default_normalisation_keeps_distinct_words_distinct(reference, hypothesis):
    assert asrlm.wer(reference, hypothesis).wer == 1


@pytest.mark.parametrize(
    ("normalise", "expected_errors"), [("none", 6), ("case", 5), ("default", 3), ("whisper", 0)]
)
def test_normalise_option_selects_rules(normalise, expected_errors):
    if normalise == "whisper":
        pytest.importorskip("whisper_normalizer", reason="needs the whisper extra")
    reference = "Mr. Smith Jr.'s Twenty Colours! Stop."
    hypothesis = "mister smith jr's 20 colors stop"
    assert asrlm.wer(reference, hypothesis, normalise=normalise).errors == expected_errors


def test_report_recommends_cer_for_unspaced_script_unless_characters_are_split(run):
    Path("refs").write_text("你好，世界\n", "utf-8")
    Path("hyps").write_text("你好是界\n", "utf-8")
    assert "go by CER: 25.00%" in run("wer", "refs", "hyps").out
    report = run("wer", "refs", "hyps", "--split-characters", "--alignments").out
    assert "REF: 你 好 世 界\nHYP: 你 好 是 界\n           S\n" in report
    assert "go by CER" not in report
