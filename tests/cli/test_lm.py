"""`asrlm lm train`, `ppl`, `score`, `generate` and `text` with n-grams."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import asrlm
from tests.cli.lm_helpers import assert_command_fails, write_input_files
from tests.helpers import SENTENCES, make_ngram


@pytest.fixture(autouse=True)
def input_files(run, ngram):
    write_input_files(ngram)


def test_score_writes_one_row_for_each_non_blank_line(run, ngram):
    Path("lines").write_bytes(b"\xef\xbb\xbfThe cat. Sat!\r\n\r\n...\r\n2\tdogs")
    expected_texts = ["the cat sat", "", "two dogs"]
    actual_rows = run("lm", "score", "lm.arpa", "lines").out.splitlines()
    assert actual_rows == [f"{ngram.score(text):.4f}\t{text}" for text in expected_texts]

    run("lm", "score", "lm.arpa", "lines", "--json", "--words", "-o", "out")
    last_row = json.loads(Path("out").read_text().splitlines()[-1])
    assert last_row["oovs"] == 2
    assert last_row["word_scores"] == pytest.approx(ngram.word_scores("two dogs"), abs=1e-4)


def test_ppl_converts_text_to_case_of_upper_case_ngram(run):
    make_ngram(map(str.upper, SENTENCES)).save("upper.arpa")
    expected = run("lm", "ppl", "lm.arpa", "domain").out
    assert run("lm", "ppl", "upper.arpa", "domain").out == expected


def test_train_limits_vocabulary(run):
    Path("words").write_text("Cat k ae t\n\nzebra 7\n<unk>\n")
    run("lm", "train", "text", "--vocabulary", "words", "-o", "fixed")
    run("lm", "train", "text", "--max-words", 1, "--type", "ml", "--order", 1, "-o", "capped")
    assert asrlm.load_lm("fixed").vocabulary.words[3:] == ["cat", "zebra"]
    assert asrlm.load_lm("capped").vocabulary.words[3:] == ["the"]


def test_text_prints_normalised_sentences(run):
    assert run("lm", "text", "domain").out == "doctor roth saw two zebras\nthe zebras sat\n"


def test_ngram_commands_do_not_import_pytorch():
    script = """
import sys
sys.modules["torch"] = None
from asrlm.cli.lm import lm
for command in ("train text -o out", "ppl out text", "score out text", "generate out", "info out"):
    lm(command.split(), standalone_mode=False)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train text --vocabulary missing -o out", "missing: No such file"),
        ("train text --vocabulary text --max-words 3 -o out", "--vocabulary or --max-words, not"),
        ("train text --from lm.arpa -o out", "--from does not apply to --type kn"),
        ("train text --type ml --seed 0 -o out", "--seed does not apply to --type ml"),
        ("ppl lm.arpa text --cache 9", "lm.arpa: --cache applies only to asrlm's neural LMs"),
        ("score lm.arpa text -o text", "text: is also an input"),
        ("score default-lstm text --lm lm.arpa -o lm.arpa", "lm.arpa: is also an input"),
        ("generate lm.arpa --lm lm.arpa", "lm.arpa: --lm applies only to asrlm's neural LMs"),
        ("generate text", "text: neither an asrlm model nor an ARPA file"),
    ],
)
def test_invalid_command_prints_one_line_error(run, command, expected_message):
    assert_command_fails(run, command, expected_message)


def test_text_column_resolves_ambiguous_table(run, tmp_path):
    (tmp_path / "a.csv").write_text("id,text,sentence\nu1,a b,c d\n")
    assert "choose one with --text-column" in run("lm", "text", tmp_path / "a.csv").err
    assert run("lm", "text", tmp_path / "a.csv", "--text-column", "sentence").out == "c d\n"
