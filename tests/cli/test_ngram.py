"""`asrlm lm convert`, `prune`, `mix` and `adapt`."""

from pathlib import Path

import pytest

import asrlm
from tests.cli.lm_helpers import assert_command_fails, get_description, write_input_files


@pytest.fixture(autouse=True)
def input_files(run, ngram):
    write_input_files(ngram)


def test_convert_preserves_model_and_quantises_on_request(run, ngram):
    run("lm", "convert", "lm.arpa", "-o", "lm.ngram")
    run("lm", "convert", "lm.ngram", "-o", "round-trip.arpa")
    run("lm", "convert", "lm.arpa", "--quantise", "-o", "quantised.ngram")
    expected_arpa = Path("lm.arpa").read_text()
    assert Path("round-trip.arpa").read_text() == expected_arpa

    description = get_description(run, "lm.ngram")
    assert description["order"] == 3
    assert description["fingerprint"] == ngram.fingerprint
    for order, count in enumerate(description["ngrams"], 1):
        assert f"ngram {order}={count}\n" in expected_arpa
    assert description["quantised"] is False
    assert get_description(run, "quantised.ngram")["quantised"] is True


def test_prune_keeps_requested_ngram_count(run):
    run("lm", "prune", "lm.arpa", "--ngrams", 30, "-o", "pruned.arpa")
    assert sum(get_description(run, "pruned.arpa")["ngrams"]) == 30


def test_mix_normalises_or_fits_weights(run):
    run("lm", "train", "domain", "-o", "domain.ngram")
    command = ["lm", "mix", "lm.arpa", "domain.ngram", "-o", "mixed"]
    assert "0.750, 0.250" in run(*command, "--weights", "3,1").err
    assert "1.000, 0.000" in run(*command, "--dev", "text").err


def test_mix_rejects_non_numeric_weights(run):
    result = run("lm", "mix", "lm.arpa", "lm.arpa", "--weights", "1,x", "-o", "mixed")
    assert result.status == 2
    assert "expected numbers such as 0.7,0.3, got '1,x'" in result.err


def test_adapt_merges_base_and_domain_vocabularies(run):
    run("lm", "adapt", "domain", "--lm", "lm.arpa", "-o", "adapted")
    adapted_lm = asrlm.load_lm("adapted")
    assert all(word in adapted_lm for word in ("doctor", "two", "zebras", "mat"))


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("convert lm.arpa -o lm.arpa", "lm.arpa: is also an input"),
        ("convert text -o out", "text: neither an asrlm model nor an ARPA file"),
        ("convert lm.arpa --quantise -o out.arpa", "ARPA holds only"),
        ("prune lm.arpa --ngrams 3 -o out", "lm.arpa: --ngrams must be >= 14, the number of"),
        ("prune lm.arpa --megabytes 0.0001 -o out", "the size of the unigrams, got 0.0001"),
        ("prune lm.arpa --ngrams 30 --threshold 1 -o out", "pass at most one of --ngrams"),
        ("mix lm.arpa lm.arpa --weights 1 -o out", "--weights must be 2 finite values"),
        ("mix lm.arpa lm.arpa --weights 1,nan -o out", "--weights must be 2 finite values"),
        ("mix lm.arpa lm.arpa --weights 1,1 --dev text -o out", "not both"),
        ("adapt domain --lm lm.arpa --weight 2 -o out", "between 0 and 1"),
    ],
)
def test_invalid_command_prints_one_line_error(run, command, expected_message):
    assert_command_fails(run, command, expected_message)
