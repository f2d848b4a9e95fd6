"""`asrlm rescore` on asrlm's lattices, other toolkits' lattices and N-best lists."""

import json
import math
from pathlib import Path

import pytest
import transformers

import asrlm
from tests.causal_models import make_causal_model
from tests.cli.helpers import DECODE, KALDI_ARCHIVE, check_rejected, parse_wer_table
from tests.helpers import SENTENCES, make_ngram
from tests.lattice.helpers import write_windows_lines
from tests.lattice_samples import SLF

NGRAM_ONLY = ("--rescore", "none", "--lm", "lm.arpa")


@pytest.fixture(scope="module")
def causal_lm_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "tiny"
    make_causal_model(directory)
    return directory


def write_nbest_list(hypotheses, **fields):
    """Write nbest.jsonl, with one utterance that has hypotheses and any other fields."""
    Path("nbest.jsonl").write_text(json.dumps({"id": "a", "hyps": hypotheses, **fields}))


@pytest.mark.parametrize("input_path", ["lattices", "nbest.jsonl"])
def test_rescore_of_saved_first_pass_matches_decode(run, decoding_files, input_path):
    run(*DECODE, "--lm", "lm.arpa", "--lattices", "lattices", "--nbest", 5, "-o", "nbest.jsonl")
    options = ("--lm", "lm.arpa", "--rescore", "lm.lstm", "--format", "json")
    actual = [json.loads(line) for line in run("rescore", input_path, *options).out.splitlines()]
    expected_scores = [
        json.loads(line)["score"] for line in run(*DECODE, *options).out.splitlines()
    ]
    texts = [(entry["id"], entry["text"]) for entry in actual]
    assert texts == [("one", "the cat sat"), ("two", "a dog")]
    assert [entry["score"] for entry in actual] == pytest.approx(expected_scores, abs=0.01)


def test_rescore_keeps_first_pass_ngram_by_default(run, decoding_files, ngram):
    run(*DECODE, "--lm", "lm.arpa", "--lattices", "lattices")
    entry = json.loads(run("rescore", "lattices/two.lattice.json", "--format", "json").out)
    assert entry["scores"]["ngram"] == pytest.approx(ngram.score("a dog"))


def test_rescore_reports_oov_rate_of_ngram(run, lattice_files):
    Path("x.slf").write_text(SLF.replace("l=-1\nJ=1", "l=-3\nJ=1").replace("W=sat", "W=SAT."))
    result = run("rescore", "x.slf", *NGRAM_ONLY, "--format", "json")
    assert json.loads(result.out)["text"] == "cat SAT."
    assert "50.0% of the words (1 of 2)" in result.err


def test_rescore_with_same_old_and_new_lm_keeps_scores(run, lattice_files):
    options = ("--old-lm", "lm.arpa", "--lm-weight", 1, "--format", "json")
    result = run("rescore", *KALDI_ARCHIVE, *NGRAM_ONLY, *options)
    entry = json.loads(result.out.splitlines()[0])
    assert entry["text"] == "cot sat"
    assert entry["score"] == pytest.approx(-29.5)


def test_rescore_does_not_subtract_old_lm_if_lattice_has_no_lm_scores(run, lattice_files):
    Path("x.slf").write_text(SLF.replace(" l=", " p="))
    result = run("rescore", "x.slf", *NGRAM_ONLY, "--old-lm", "lm.arpa", "--nbest", 1)
    assert "LM scores (l=) are absent" in result.err
    assert json.loads(result.out)["weights"] == {"acoustic": 1, "ngram": 14, "spelling": 14}


def test_rescore_outputs_first_pass_of_lattice_over_arc_limit(run, lattice_files, monkeypatch):
    monkeypatch.setattr("asrlm.rescoring.expansion.MAX_ARCS", 3)
    monkeypatch.setattr("asrlm.rescoring.rescorer._MAX_BATCH_ARCS", 3)
    result = run("rescore", *KALDI_ARCHIVE, *NGRAM_ONLY)
    assert (result.status, result.out) == (1, "one cat sat\ntwo sat\n")
    assert "error: one: lattice expansion exceeds the limit of 3 arcs" in result.err


@pytest.mark.parametrize(
    ("path", "expected_message"),
    [(".", ".: there are no *.lattice.json"), ("text", "text: not a lattice file")],
)
def test_rescore_rejects_path_without_lattices(run, decoding_files, path, expected_message):
    check_rejected(run, f"rescore {path}", expected_message)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("x.txt --lm lm.arpa --rescore none", "give its words.txt with --words"),
        ("x.slf --rescore none --old-lm lm.arpa", "give an LM"),
        ("native --rescore none --lattices native", "native: holds the inputs"),
    ],
)
def test_rescore_rejects_invalid_options(run, lattice_files, arguments, expected_message):
    run("lattice", "convert", "x.slf", "-o", "native/")
    check_rejected(run, f"rescore {arguments}", expected_message, allow_warnings=True)


def test_rescore_rejects_other_language_for_bundled_lms(run):
    write_nbest_list([{"text": "żółw idzie powoli przez łąkę " * 5}])
    assert "unknown to the bundled English LMs" in run("rescore", "nbest.jsonl").err


def test_rescore_rejects_subtitles_for_nbest_list_without_times(run):
    write_nbest_list([{"text": "a cat"}])
    assert "no times" in run("rescore", "nbest.jsonl", "--rescore", "none", "--format", "srt").err


def test_rescore_with_replace_drops_lm_score_of_other_recogniser(run):
    hypotheses = [
        {"text": "the sat cat", "acoustic": -2, "lm": -1},
        {"text": "the cat sat", "acoustic": -2, "lm": -90},
    ]
    write_nbest_list(hypotheses, ref="the cat sat")
    assert run("rescore", "nbest.jsonl").out == "the sat cat\n"
    assert run("rescore", "nbest.jsonl", "--rescore", "none").out == "the sat cat\n"
    result = run("rescore", "nbest.jsonl", "--replace")
    assert result.out == "the cat sat\n"
    expected = {"first pass": "66.67", "rescored": "0.00", "oracle": "0.00"}
    assert parse_wer_table(result.err) == expected


def test_rescore_takes_nemo_ids_and_list_size_from_manifest(run):
    write_windows_lines("nemo.tsv", ["the cat\t-1.5", "\t-2.25", "10 4 x\t-3e0", "a dog\t-4"])
    entries = [
        {"audio_filepath": "z.wav", "text": "the cat"},
        {"audio_filepath": "b.wav", "text": "a"},
    ]
    write_windows_lines("manifest.json", map(json.dumps, entries))
    result = run("rescore", "nemo.tsv", "--rescore", "none", "--ref", "manifest.json")
    assert result.out == "z the cat\nb 10 4 x\n"


def test_rescore_keeps_best_score_of_duplicate_text_and_reranks_unscored_list(run):
    with_duplicate = [
        {"text": "a cat", "score": -3},
        {"text": "a cot", "score": -2},
        {"text": "a  cat", "score": -1},
    ]
    wrong_text = "the old man opened the dour"
    correct_text = "the old man opened the door"
    unscored = [{"text": wrong_text}, {"text": correct_text}, {"text": ""}]
    entries = [{"id": "a", "hyps": with_duplicate}, {"id": "b", "hyps": unscored}]
    write_windows_lines("n.jsonl", map(json.dumps, entries))

    first, second = map(json.loads, run("rescore", "n.jsonl", "--nbest", 9).out.splitlines())
    graph_scores = {hyp["text"]: hyp["scores"]["graph"] for hyp in first["hyps"]}
    assert graph_scores == {"a cat": -1, "a cot": -2}
    texts = [hyp["text"] for hyp in second["hyps"]]
    assert len(texts) == 3
    assert texts.index(correct_text) < texts.index(wrong_text)


def test_rescore_outputs_every_hypothesis_with_every_score(run, causal_lm_directory):
    lm = asrlm.load_lm(causal_lm_directory)
    expected = [(text, -20.0 * rank) for rank, text in enumerate(SENTENCES)]
    write_nbest_list([{"text": text, "score": score} for text, score in expected])
    model_arguments = ["--rescore", causal_lm_directory, "--rescore", "default"]
    for output_arguments in (["--nbest", 9], ["--format", "json"]):
        result = run("rescore", "nbest.jsonl", *model_arguments, *output_arguments)
        hypotheses = json.loads(result.out)["hyps"]
        actual = [(hypothesis["text"], hypothesis["scores"]["graph"]) for hypothesis in hypotheses]
        assert actual == expected
        for hypothesis in hypotheses:
            scores = hypothesis["scores"]
            assert math.isfinite(scores["lstm"])
            assert scores["tiny"] == pytest.approx(lm.score(hypothesis["text"]), rel=0.02)


def test_rescore_omits_english_ngram_for_other_language(run, causal_lm_directory):
    write_nbest_list([{"text": "przyszła wiosna więc żółw wyszedł spod kamienia " * 4}])
    result = run("rescore", "nbest.jsonl", "--rescore", causal_lm_directory, "--nbest", 1)
    assert list(json.loads(result.out)["weights"]) == ["graph", "tiny"]


def test_rescore_rejects_invalid_causal_lm(run, causal_lm_directory):
    write_nbest_list([{"text": "a"}])
    make_causal_model("bert", "bert", transformers.AutoModelForMaskedLM)
    make_causal_model("corrupt")
    Path("corrupt/model.safetensors").write_bytes(b"\0" * 99)
    make_causal_model("no-tokenizer")
    for path in Path("no-tokenizer").glob("tokenizer*"):
        path.unlink()
    Path("empty").mkdir()
    for source in ("bert", "corrupt", "no-tokenizer", "empty", "corrupt/missing", "no/such.lstm"):
        result = run("rescore", "nbest.jsonl", "--rescore", source)
        assert (result.status, result.err.count("\n")) == (1, 1)
        assert result.err.startswith(f"error: {source}: ")
    assert "--rescore" in run("rescore", "nbest.jsonl", "--lm", causal_lm_directory).err


def test_old_lm_is_subtracted_without_a_new_ngram(run, lattice_files, causal_lm_directory, ngram):
    rescorer = asrlm.Rescorer(causal_lm_directory, "none", old_lm=ngram)
    rescored = rescorer(asrlm.load_lattice("x.slf"))
    assert rescored.weights == {"acoustic": 1, "graph": 14, "old_lm": -14, "tiny": 14}
    scores = {path.text: path.scores["old_lm"] for path in rescored.nbest(2)}
    assert scores["cat sat"] == pytest.approx(ngram.score("cat sat"))


@pytest.mark.parametrize("neural_lm", ["none", "lm.lstm"])
def test_rescore_with_context_keeps_first_pass_ngram(
    run, decoding_files, ngram, monkeypatch, neural_lm
):
    general_lm = make_ngram(["a cat and a dog", "the old man sat down"], 3)
    monkeypatch.setattr("asrlm.lm.loading._load_bundled", lambda name: general_lm)
    run(*DECODE, "--lm", "lm.arpa", "--lattices", "lattices")
    options = ("--context", "text", "--rescore", neural_lm, "--nbest", 1)
    entry = json.loads(run("rescore", "lattices/two.lattice.json", *options).out)
    assert entry["ngram"] == asrlm.load_lm("lm.arpa").fingerprint
    assert entry["hyps"][0]["scores"]["ngram"] == pytest.approx(ngram.score("a dog"))
    assert entry["weights"]["context"] > 0.5


def test_rescore_does_not_take_foreign_scores_for_neural_lms(run, decoding_files):
    write_nbest_list([{"text": "a cat", "scores": {"am": -1, "lm": -2}}])
    result = run("rescore", "nbest.jsonl", "--lm", "lm.arpa", "--rescore", "lm.lstm", "--nbest", 1)
    weights = json.loads(result.out)["weights"]
    assert (weights["am"], weights["lm"], weights["ngram"] < 0.31) == (1, 1, True)
    assert weights["lstm"] <= 0.3


@pytest.mark.parametrize(
    ("path", "score_name", "expected_notice"),
    [("x.slf", "graph", "their own LM scores"), ("nbest.jsonl", "ngram", "n-gram after rescoring")],
)
def test_rescore_says_what_lm_weight_applies_to(
    run, lattice_files, path, score_name, expected_notice
):
    write_nbest_list([{"text": "a cat"}])
    result = run("rescore", path, *NGRAM_ONLY, "--lm-weight", 2, "--nbest", 1)
    assert json.loads(result.out)["weights"][score_name] == 2
    assert "--lm-weight 2 is the weight of" in result.err
    assert expected_notice in result.err
