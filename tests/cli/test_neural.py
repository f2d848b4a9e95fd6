"""`asrlm lm train`, `ppl` and `generate` with neural LMs."""

import json
import re
from pathlib import Path

import pytest

import asrlm
from asrlm.lm.neural.architecture import NEURAL_LM_KINDS
from tests.cli.lm_helpers import assert_command_fails, write_input_files
from tests.helpers import SENTENCES
from tests.lm.neural_models import get_trained_lm


def parse_perplexity(result):
    return json.loads(result.out)["perplexity"]


@pytest.mark.parametrize("kind", NEURAL_LM_KINDS)
def test_train_fine_tune_interpolate_and_generate(run, kind):
    Path("text").write_text("\n".join(SENTENCES * 5))
    train = ["lm", "train", "text", "--type", kind, "--epochs", 2]
    if kind == "ffnn":
        train += ["--order", 3]
    assert run(*train, "--hidden", 8, "--embedding", 8, "--dev", "text", "-o", "net").status == 0
    assert run(*train, "--from", "net", "--rate", 0.02, "-o", "tuned").status == 0
    run("lm", "train", "text", "-o", "kn")

    mixture_arguments = ["--lm", "kn", "--interpolate", "--cache", 50, "--dynamic", "--dev", "text"]
    base_result = run("lm", "ppl", "net", "text", "--json")
    tuned_result = run("lm", "ppl", "tuned", "text", "--json")
    mixture_result = run("lm", "ppl", "net", *mixture_arguments, "text", "--json")
    assert parse_perplexity(tuned_result) < parse_perplexity(base_result)
    assert parse_perplexity(mixture_result) < parse_perplexity(base_result)
    assert "Weights: neural LM" in mixture_result.err

    result = run("lm", "generate", "net", "-n", 2, "--prompt", "a dog", "--max-words", 3)
    assert [line[:5] for line in result.out.splitlines()] == ["a dog"] * 2


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train text --type rnn --order 3 -o out", "--order does not apply to --type rnn"),
        ("train text --type ffnn --order 1 -o out", "--order must be >= 2"),
        ("train text --type char-lstm --shortlist 9 -o out", "--shortlist does not apply"),
        ("train text --type lstm --minutes nan -o out", "--minutes must be a finite number > 0"),
        ("train text --type lstm --carry --sort-batches -o out", "cannot be used with --carry"),
        ("train text --type lstm --from net -o out", "--type must be rnn, as in the fine-tuned"),
        ("train text --type rnn --from net --hidden 7 -o out", "--hidden must be 32, as in the"),
        ("train text --type rnn --dev missing -o out", "missing: No such file"),
        ("train text --type lstm --hidden 10000000000 -o out", "must be from 1 to 16,384"),
        ("train text --type rnn --prune 1 -o out", "--prune does not apply to --type rnn"),
        ("train text --type rnn --from lm.arpa -o out", "--from must be one of asrlm's neural LMs"),
        ("train text --type rnn -o out.arpa", "ARPA holds only"),
        ("ppl net text --interpolate", "--interpolate needs an n-gram; pass one with --lm"),
        ("ppl net text --dev text", "--dev fits the weights"),
        ("ppl net text --dynamic-rate -1", "--dynamic-rate must be a finite number > 0"),
    ],
)
def test_invalid_command_prints_one_line_error(run, ngram, command, expected_message):
    write_input_files(ngram)
    get_trained_lm("rnn").save("net")
    assert_command_fails(run, command, expected_message)


def test_train_accepts_vectors_and_plots_learning_curves(run):
    Path("text.txt").write_text("\n".join(SENTENCES * 10))
    Path("words.vec").write_text("3 4\ncat 1 0 0 1\ndog 1 0 1 0\nthe 0 1 0 0\n")
    Path("german.vec").write_text("1 4\nkatze 1 0 0 1\n")
    command = "lm train text.txt --type lstm --hidden 8 --epochs 2 -o mine.lstm"
    train = [*command.split(), "--vectors"]

    result = run(*train, "words.vec", "--dev", "text.txt", "--plot", "curves.svg")
    assert "Initialised 3 of the 11 shortlist words from pretrained vectors" in result.err
    assert asrlm.load_lm("mine.lstm").weights.network.architecture.embedding == 4
    logged = re.search(r"Keeping the weights with held-out perplexity ([\d.]+)", result.err)[1]
    plotted = re.search(r"Weights kept: ([\d.]+)", Path("curves.svg").read_text())[1]
    assert float(plotted) == pytest.approx(float(logged), abs=0.06)
    assert run(*train, "words.vec", "--plot", "no-validation.png").status == 0

    expected_errors = {
        "german.vec": "--vectors has 0 of the 11 words",
        "words.vec --embedding 8": "--embedding must be 4",
        "words.vec --type char-lstm": "--vectors can only initialise a new word-level model",
        "words.vec -o words.vec": "is also an input",
        "words.vec -o a.png --plot a.png": "is also the model's name",
    }
    for arguments, expected_message in expected_errors.items():
        assert expected_message in run(*train, *arguments.split()).err
