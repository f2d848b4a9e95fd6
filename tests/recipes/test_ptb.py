"""The neural LM options of the Penn Treebank recipe."""

import runpy
from pathlib import Path

import pytest

import asrlm
from tests.helpers import ROOT, SENTENCES, make_corpus

RECIPE_DIRECTORY = ROOT / "recipes" / "ptb"


@pytest.mark.parametrize("name", ["FFNN", "RNN", "LSTM", "AWD_LSTM"])
def test_recipe_options_train_small_neural_lm(run, monkeypatch, name):
    monkeypatch.syspath_prepend(RECIPE_DIRECTORY)
    recipe_arguments = runpy.run_path(str(RECIPE_DIRECTORY / "perplexity.py"))[name].split()
    Path("text").write_text("\n".join(SENTENCES * 40))
    size_arguments = ["--hidden", 8, "--embedding", 8, "--epochs", 2]
    assert run("lm", "train", "text", *recipe_arguments, *size_arguments, "-o", "net").status == 0
    assert asrlm.load_lm("net").perplexity(make_corpus(SENTENCES)).perplexity < 14
