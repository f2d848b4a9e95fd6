"""`asrlm tune`, and the commands that read its weights file."""

import json
from pathlib import Path

import numpy as np
import pytest

import asrlm
from asrlm.lattice.formats.serialisation import build_nbest_entry
from tests.helpers import LETTERS, SENTENCES, make_ambiguous_log_probs
from tests.rescoring.helpers import make_synthetic_nbest_lists


def test_tune_and_rescore_use_stored_scores_without_a_model(run):
    lattices = make_synthetic_nbest_lists(np.random.default_rng(1), 200)
    lines = [json.dumps(build_nbest_entry(lattice, 9)) + "\n" for lattice in lattices]
    Path("n.jsonl").write_text("".join(lines))
    result = run("tune", "n.jsonl", "--rescore", "none", "-o", "w.json")
    assert "optimistic" in result.out
    assert "cross-validated" in result.out
    hypotheses = run("rescore", "n.jsonl", "--weights", "w.json", "--format", "text").out.split()
    references = [lattice.reference for lattice in lattices]
    assert asrlm.wer(references, hypotheses).wer == asrlm.tune(lattices).tuned


@pytest.mark.parametrize("rescore", ["none", "tiny.lstm"])
def test_decode_needs_only_the_weights_file_tuned_on_emissions(run, ngram, lstm, rescore):
    references = {f"u{index}": text for index, text in enumerate(SENTENCES[:2] * 10)}
    emissions = {
        utterance_id: make_ambiguous_log_probs(text.replace("sat", "saw", 1), text, 0.97)
        for utterance_id, text in references.items()
    }
    np.savez("dev.npz", **emissions)
    Path("labels.txt").write_text("\n".join(LETTERS))
    expected = "".join(f"{utterance_id} {text}\n" for utterance_id, text in references.items())
    Path("refs.txt").write_text(expected)
    ngram.save("tiny.arpa")
    lstm.save("tiny.lstm")
    inputs = "dev.npz", "--labels", "labels.txt"
    models = "--lm", "tiny.arpa", "--rescore", rescore
    assert run("decode", *inputs, *models).out != expected

    tune_command = "tune", *inputs, *models, "--ref", "refs.txt", "-o", "w.json"
    assert "must end in .png" in run(*tune_command, "--plot", "w.json").err
    assert not Path("w.json").exists()
    assert run(*tune_command, "--plot", "w.svg").status == 0
    assert ("lstm weight" in Path("w.svg").read_text()) == (rescore != "none")
    assert asrlm.Weights.load("w.json").first_pass["lm_weight"] > 0.3
    assert run("decode", *inputs, "--weights", "w.json").out == expected

    untuned_model = "none" if rescore != "none" else "tiny.lstm"
    result = run("decode", *inputs, "--weights", "w.json", "--rescore", untuned_model)
    assert (result.status, result.out) == (1, "")
    assert "use the models that were tuned" in result.err


@pytest.mark.parametrize(
    "command", ["tune --rescore none", "lattice best", "lattice oracle", "rescore --rescore none"]
)
def test_normalise_decides_whether_the_format_of_a_number_is_an_error(run, ngram, command):
    pytest.importorskip("whisper_normalizer", reason="needs the whisper extra")
    hypotheses = [{"text": "Take 24.", "score": 0}, {"text": "bake twenty four", "score": -99}]
    lines = [json.dumps({"id": name, "hyps": hypotheses}) + "\n" for name in "ab"]
    Path("n.jsonl").write_text("".join(lines))
    Path("refs.txt").write_text("a take twenty four\nb take twenty four\n")
    ngram.save("tiny.arpa")
    lm = ("--lm", "tiny.arpa") if command.startswith("rescore") else ()
    arguments = *command.split(), *lm, "n.jsonl", "--ref", "refs.txt", "-o", "out.json"
    result = run(*arguments)
    assert "66.67" in result.out
    assert "in 2 utterances; --normalise whisper compares them by value" in result.err
    result = run(*arguments, "--normalise", "whisper")
    assert " 0.00" in result.out
    assert "by value" not in result.err
