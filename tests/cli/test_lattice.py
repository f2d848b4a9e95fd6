"""The `asrlm lattice` commands."""

import json
import os
from pathlib import Path

import pytest

import asrlm
from tests.cli.helpers import KALDI_ARCHIVE, check_rejected, parse_wer_table
from tests.lattice_samples import BINARY_KALDI, KALDI

pytestmark = pytest.mark.usefixtures("lattice_files")


def test_best_prints_best_path_under_chosen_weights(run):
    assert run("lattice", "best", *KALDI_ARCHIVE).out == "one cat sat\ntwo sat\n"
    assert run("lattice", "best", "x.slf").out == "cat sat\n"
    for weight_option in ("--lm-weight=1", "--weight=graph=1"):
        result = run("lattice", "best", *KALDI_ARCHIVE, weight_option, "--id", "one", "--mbr")
        assert result.out == "cot sat\n"


def test_best_warns_once_that_kaldi_word_times_are_approximate(run):
    result = run("lattice", "best", *KALDI_ARCHIVE, "--format", "ctm", "--frame-shift", 0.03)
    assert result.out.splitlines()[0] == "one 1 0.00 0.09 cat 0.525"
    assert result.err.count("approximate") == 1
    assert run("lattice", "best", "x.slf", "--format", "ctm").err == ""


def test_best_reports_cyclic_lattice_and_missing_file_and_outputs_others(run):
    Path("x.txt").write_text("loop\n0 1 1\n1 0 2\n1\n\n" + KALDI)
    result = run("lattice", "best", *KALDI_ARCHIVE, "missing", "--lm-weight", 10, "-o", "out")
    assert result.status == 1
    assert Path("out").read_text() == "one cat sat\ntwo sat\n"
    assert result.err.splitlines() == [
        "error: x.txt, line 1, loop: the lattice has a cycle",
        "error: missing: No such file or directory",
    ]


def test_nbest_writes_ranked_ids_or_lists_that_can_be_reweighted(run):
    result = run("lattice", "nbest", *KALDI_ARCHIVE, "--format", "kaldi")
    assert result.out == "one-1 cat sat\none-2 cot sat\ntwo-1 sat\n"
    run("lattice", "nbest", *KALDI_ARCHIVE, "-n", 2, "-o", "n.jsonl.gz")
    assert run("lattice", "best", "n.jsonl.gz", "--lm-weight", 1).out == "one cot sat\ntwo sat\n"


def test_oracle_writes_closest_paths_and_prints_wer(run):
    result = run("lattice", "oracle", *KALDI_ARCHIVE, "--ref", "refs", "-o", "out")
    assert Path("out").read_text() == Path("refs").read_text()
    assert parse_wer_table(result.out) == {"best path": "33.33", "oracle": "0.00"}
    assert result.out.endswith("2.0 lattice arcs per reference word\n")


def test_confusion_prints_kaldi_sausage_format(run):
    result = run("lattice", "confusion", *KALDI_ARCHIVE)
    assert result.out == "one [ cat 0.525 cot 0.475 ] [ sat 1 ]\ntwo [ sat 1 ]\n"


def test_info_prints_totals_and_weights(run):
    totals_line = run("lattice", "info", *KALDI_ARCHIVE).out.splitlines()[-1]
    assert totals_line.split() == ["7", "6", "3", "0.06", "2.0", "1.5", "(all", "2)"]
    assert json.loads(run("lattice", "info", "x.slf", "--json").out)["weights"]["graph"] == 14


def test_prune_writes_input_format(run):
    result = run("lattice", "prune", *KALDI_ARCHIVE, "--beam", 0.05)
    assert result.out.startswith("one \n0\t1\t1\t1,30,7_7_8\n1\t2")
    assert "N=3 L=2" in run("lattice", "prune", "x.slf", "--posterior", 0.5).out


def test_convert_to_kaldi_stores_lm_weight_in_symbol_table(run):
    assert "--acoustic-scale=0.0714285714" in run("lattice", "convert", "x.slf", "-o", "y.ark").err
    result = run("lattice", "nbest", "y.ark", "--words", "y.ark.words.txt")
    scores = [hypothesis["score"] for hypothesis in json.loads(result.out)["hyps"]]
    assert scores == pytest.approx([-67, -71])


def test_commands_read_and_write_directories(run):
    run("lattice", "convert", *KALDI_ARCHIVE, "--format", "slf", "-o", "slf/")
    assert run("lattice", "best", "slf").out == "one cat sat\ntwo sat\n"
    run("lattice", "draw", "slf", "-o", "figures")
    assert sorted(os.listdir("figures")) == ["one.svg", "two.svg"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("best x.slf -o x.slf", "x.slf: is also an input"),
        ("convert x.txt --words words.txt -o words.txt", "words.txt: is also an input"),
        ("prune slf --beam 1 -o slf", "slf/one.slf would replace an input"),
        ("prune x.slf", "--beam or --posterior"),
        ("best x.slf --id three", "no lattice has the id three"),
        ("best x.slf --weight ngram=1", "no score is named ngram"),
        ("best x.slf --lm-weight nan", "finite"),
        ("best x.slf --ref words.txt", "there is no reference for one"),
        ("oracle x.slf", "give them with --ref"),
        ("convert x.slf --format kaldi", "name a symbol table with --words"),
        ("convert x.slf -o y.ark --words partial.txt", "the word cot is not in partial.txt"),
        ("draw x.slf slf -o y.svg", "choose it with --id"),
    ],
)
def test_lattice_commands_reject_invalid_input(run, arguments, expected_message):
    run("lattice", "convert", "x.slf", "-o", "slf/", "--format", "slf")
    Path("partial.txt").write_text("cat 1\nsat 2\n")
    check_rejected(run, f"lattice {arguments}", expected_message, allow_warnings=True)


def test_convert_names_the_slf_fields_that_it_drops(run, lattice_files):
    Path("x.slf").write_text(Path("x.slf").read_text().replace("W=cat", "W=cat v=2"))
    assert "lacks these fields of the SLF input: v=" in run("lattice", "convert", "x.slf").err
    assert "v=" not in run("lattice", "best", "x.slf").err


def test_prune_writes_binary_archive_as_text_and_protects_archive_of_script(run):
    Path("x.ark").write_bytes(BINARY_KALDI)
    Path("x.scp").write_text("one x.ark:4\n")
    expected = run("lattice", "prune", "x.txt", "--beam", 9).out
    assert run("lattice", "prune", "ark:x.ark", "--beam", 9).out == expected
    assert "is also an input" in run("lattice", "prune", "x.scp", "--beam", 9, "-o", "x.ark").err
    assert Path("x.ark").read_bytes() == BINARY_KALDI


@pytest.mark.parametrize(
    "command",
    [
        "best",
        "nbest",
        "oracle --ref refs",
        "confusion",
        "info",
        "prune --beam 1",
        "convert",
        "draw",
    ],
)
def test_weights_file_equals_same_weights_as_options(run, command):
    asrlm.Weights({"acoustic": 1.0, "graph": 1.0}, word_bonus=-2.0).save("w.json")
    arguments = "lattice", *command.split(), *KALDI_ARCHIVE, "--id", "one"
    expected = run(*arguments, "--weight", "graph=1", "--word-bonus", -2)
    actual = run(*arguments, "--weights", "w.json")
    assert (actual.status, actual.out) == (0, expected.out)


@pytest.mark.parametrize("option", ["--lm-weight=20", "--weight=graph=20"])
def test_explicit_weight_overrides_weights_file(run, option):
    asrlm.Weights({"acoustic": 1.0, "graph": 1.0}).save("w.json")
    arguments = "lattice", "best", "x.slf", "--weights", "w.json"
    assert (run(*arguments).out, run(*arguments, option).out) == ("cot sat\n", "cat sat\n")


def test_weights_file_with_missing_score_gives_one_error(run):
    asrlm.Weights({"acoustic": 1.0, "graph": 1.0, "lstm": 0.5}).save("w.json")
    result = run("lattice", "best", *KALDI_ARCHIVE, "--weights", "w.json")
    assert (result.status, result.out, result.err.count("error")) == (1, "", 1)
    assert "one: the lattice lacks scores that --weights needs: lstm (it has acoustic" in result.err
