"""Every entry point builds the same pipeline from the same options."""

import json
from dataclasses import fields, replace
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

import asrlm
from asrlm.data.emissions import write_emissions
from asrlm.pipeline.builder import build_pipeline
from asrlm.pipeline.config import (
    PipelineConfig,
    RecognizerArguments,
    RescoringOptions,
    SearchOptions,
)
from asrlm.plotting.excerpt import Excerpt
from tests import beeps
from tests.causal_models import make_causal_model
from tests.helpers import LETTERS, SENTENCES, make_ambiguous_log_probs

LONG_TEXT = ". ".join(SENTENCES * 9)  # Over two minutes, with a pause after each sentence.
LABELS = asrlm.Labels(tuple(LETTERS), 0, 0.02, "model")


@pytest.fixture(autouse=True)
def model_files(run, monkeypatch, ngram, lstm):
    beeps.install_beep_network(monkeypatch)
    ngram.save("lm.arpa")
    lstm.save("lm.lstm")


@pytest.fixture
def packaged_lm(ngram):
    """Put an LM in the directory `model`, and write emissions that name that model."""
    directory = Path("model/language_model")
    directory.mkdir()
    ngram.save(directory / "3gram.arpa")
    (directory / "attrs.json").write_text('{"alpha": 0.7, "beta": 1.5}')
    log_probs = make_ambiguous_log_probs("the cot sat", "the cat sat")
    write_emissions("x.npz", LABELS, [("a", log_probs), ("b", log_probs)])
    return directory / "3gram.arpa"


def test_keyword_arguments_cover_every_option():
    option_types = PipelineConfig, SearchOptions, RescoringOptions
    expected = {field.name for options in option_types for field in fields(options)}
    expected |= {"device", "threads"}  # They do not determine the results.
    assert RecognizerArguments.__optional_keys__ == expected - {"search", "rescoring"}


def test_decode_uses_the_packaged_lm_and_its_weights(run, packaged_lm):
    result = run("decode", "x.npz", "--verbose")
    assert result.out == "a the cat sat\nb the cat sat\n"
    assert "lm_weight 0.7, internal_lm_scale 0, word_bonus 1.5," in result.err
    assert run("decode", "x.npz", "--lm", "none").out == "a the cot sat\nb the cot sat\n"


def test_tune_records_the_packaged_lm_with_its_weights(run, packaged_lm):
    Path("refs").write_text("a the cat sat\nb the cat sat\n")
    assert run("tune", "x.npz", "--ref", "refs", "-o", "weights.json").status == 0
    weights = asrlm.Weights.load("weights.json")
    assert weights.lm == str(packaged_lm.resolve())
    assert weights.first_pass == {"lm_weight": 0.7, "word_bonus": 1.5}


def test_decode_downloads_no_model_that_emissions_name(run, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "model_info", pytest.fail)
    log_probs = make_ambiguous_log_probs("the cot sat", "the cat sat")
    write_emissions("x.npz", replace(LABELS, model="someone/uncached"), [("a", log_probs)])
    result = run("decode", "x.npz")
    assert (result.status, result.out) == (0, "the cot sat\n")
    assert "No LM was used" in result.err


def test_weights_resolve_as_explicit_then_tuned_then_packaged_then_preset(packaged_lm):
    def resolve_weights(**arguments):
        options = build_pipeline(PipelineConfig.from_arguments(**arguments), LABELS).decoder.options
        return options.lm_weight, options.word_bonus

    tuned = asrlm.Weights({"acoustic": 1.0}, first_pass={"lm_weight": 0.4})
    assert resolve_weights(lm="lm.arpa") == (0.3, 0.0)
    assert resolve_weights() == (0.7, 1.5)
    assert resolve_weights(weights=tuned) == (0.4, 1.5)
    assert resolve_weights(weights=tuned, lm_weight=0.1) == (0.1, 1.5)


def test_recognizer_takes_the_commands_rescoring_options(run):
    beeps.save_beeps("a.wav", "the cat sat on a log")
    options = {"merge_words": 4, "merge_beam": 2.0, "rescore_weight": 0.5, "replace": True}
    recognizer = asrlm.Recognizer("model", "lm.arpa", "lm.lstm", **options)
    flags = "--merge-words 4 --merge-beam 2 --rescore-weight 0.5 --replace --format json"
    models = "--model model --lm lm.arpa --rescore lm.lstm"
    expected = json.loads(run("transcribe", "a.wav", *models.split(), *flags.split()).out)
    assert recognizer.transcribe("a.wav").score == expected["score"]
    weights = recognizer.lattice("a.wav").weights
    assert (weights["lstm"], weights["ngram"]) == (0.5, 0)


def test_merge_words_reaches_the_rescorer():
    log_probs = make_ambiguous_log_probs("the cot sat on the mit", "the cat sat on the mat")

    def count_rescored_arcs(**options):
        recognizer = asrlm.Recognizer("model", None, "lm.lstm", merge_beam=None, **options)
        return len(recognizer.rescorer(recognizer.decoder.lattice(log_probs)))

    assert count_rescored_arcs(merge_words=0) < count_rescored_arcs(merge_words=4)


def test_recognizer_names_an_invalid_option():
    with pytest.raises(TypeError, match="'merge_wrods'"):
        asrlm.Recognizer("model", merge_wrods=4)
    with pytest.raises(asrlm.InputError, match="`merge_beam` must be >= 0, got -1"):
        asrlm.Recognizer("model", merge_beam=-1)


@pytest.mark.parametrize("path_type", [str, Path])
def test_transcribe_all_takes_a_single_path(path_type):
    beeps.save_beeps("a.wav", "a cat")
    transcripts = asrlm.Recognizer("model").transcribe_all(path_type("a.wav"))
    assert [transcript.text for transcript in transcripts] == ["a cat"]


@pytest.mark.parametrize("options", ["--format json", "--format kaldi --ref refs", "--format ctm"])
def test_decode_segments_long_input_as_transcribe_does(run, options):
    beeps.save_beeps("long.wav", LONG_TEXT)
    Path("refs").write_text(f"long {LONG_TEXT}")
    arguments = ["--lm", "lm.arpa", "--rescore", "lm.lstm", *options.split()]
    expected = run("transcribe", "long.wav", "--model", "model", *arguments)
    run("emit", "long.wav", "--model", "model", "-o", "x.npz")
    assert run("decode", "x.npz", *arguments) == expected


def test_decode_keeps_the_order_of_long_and_short_utterances(run):
    recognizer = asrlm.Recognizer("model")
    texts = {"a": "a cat", "b": LONG_TEXT, "c": "a dog"}
    emissions = {
        name: recognizer.emit(beeps.synthesise_beeps(text), beeps.RATE)[None]
        for name, text in texts.items()
    }
    emissions["d"] = emissions["b"].copy()
    emissions["d"][0, 4000] = np.nan
    write_emissions("x.npz", LABELS, emissions.items())
    result = run("decode", "x.npz", "--lm", "lm.arpa", "--rescore", "lm.lstm")
    assert result.out == "".join(f"{name} {text}\n" for name, text in texts.items()).replace(
        ".", ""
    )
    assert result.err.startswith("error: x.npz, d: frame 4000 ")


def test_plot_segments_a_long_excerpt_as_transcribe_does():
    recognizer = asrlm.Recognizer("model", "lm.arpa", "lm.lstm")
    excerpt = Excerpt.from_audio(beeps.synthesise_beeps(LONG_TEXT), beeps.RATE, 0, 60)
    assert len(excerpt.samples) > 60 * beeps.RATE, "its context makes it two segments"
    words = recognizer.transcribe(excerpt.samples, beeps.RATE).words
    expected = [word for word in words if word.start < 60]
    assert excerpt.recognise(recognizer.pipeline).words == expected


def test_causal_rescoring_gives_one_transcript_in_every_format(run):
    """The best hypothesis is outside the pruning beam, but among the ten best."""
    make_causal_model("causal")
    lm = asrlm.load_lm("causal")
    worse, better = sorted(["the cat", "zq xj vk wq jx kv qz xw"], key=lm.score)
    margin = lm.score(better) - lm.score(worse)
    assert margin > 20
    hypotheses = [{"text": worse, "score": 0.0}, {"text": better, "score": -margin / 2}]
    Path("n.jsonl").write_text(json.dumps({"id": "a", "hyps": hypotheses}))
    command = "rescore", "n.jsonl", "--lm", "none", "--rescore", "causal", "--rescore-weight", 1
    assert run(*command, "--format", "text").out == f"{better}\n"
    assert run(*command, "--format", "text", "--nbest", 1).out == f"{better}\n"
    assert json.loads(run(*command, "--format", "json").out)["text"] == better
    assert asrlm.rescore(asrlm.load_lattice("n.jsonl"), lm, weight=1).best().text == better


@pytest.mark.parametrize("command", ["decode x.npz", "tune x.npz --ref refs"])
def test_output_never_replaces_the_packaged_lm(run, packaged_lm, command):
    Path("refs").write_text("a the cat sat\nb the cat sat\n")
    expected = packaged_lm.read_bytes()
    assert "is also an input" in run(*command.split(), "-o", packaged_lm).err
    assert packaged_lm.read_bytes() == expected


def test_recognizer_uses_an_assigned_decoder():
    recognizer = asrlm.Recognizer("model")
    recognizer.decoder = asrlm.Decoder(recognizer.acoustic.labels, hotwords=["Cat"])
    assert recognizer.transcribe(beeps.synthesise_beeps("a cat"), beeps.RATE).text == "a Cat"


@pytest.mark.parametrize("flag", ["--lm-weight", "--word-bonus", "--rescore-weight"])
def test_nan_weight_is_rejected_before_the_acoustic_model_loads(run, monkeypatch, flag):
    monkeypatch.setattr("asrlm.acoustic.model.load_acoustic_network", pytest.fail)
    beeps.save_beeps("a.wav", "a cat")
    result = run("transcribe", "a.wav", "--model", "model", "--rescore", "lm.lstm", flag, "nan")
    assert (result.status, "finite" in result.err) == (1, True)


def test_tune_rescores_long_input_as_decode_does(run, monkeypatch):
    beeps.save_beeps("a.wav", LONG_TEXT)
    beeps.save_beeps("b.wav", "a cat")
    Path("refs").write_text(f"a {LONG_TEXT}\nb a cat\n")
    run("emit", "a.wav", "b.wav", "--model", "model", "-o", "x.npz")
    arguments = "x.npz", "--lm", "lm.arpa", "--rescore", "lm.lstm"
    lines = run("decode", *arguments, "--format", "json").out.splitlines()
    tuned_lattices = []

    def record_lattices(lattices, *positional, **keywords):
        tuned_lattices[:] = lattices
        return asrlm.tune(lattices, *positional, **keywords)

    monkeypatch.setattr("asrlm.pipeline.tuning.tune", record_lattices)
    assert run("tune", *arguments, "--ref", "refs", "-o", "weights.json").status == 0
    actual = [lattice.best().scores["lstm"] for lattice in tuned_lattices]
    assert actual == pytest.approx([json.loads(line)["scores"]["lstm"] for line in lines])
