"""`asrlm transcribe`, `asrlm emit`, `asrlm decode` and `asrlm align`."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrlm
from tests import beeps
from tests.beeps import TRANSCRIBE_BEEPS
from tests.cli.helpers import DECODE, check_rejected, parse_wer_table
from tests.helpers import (
    LETTERS,
    SAMPLE,
    SAMPLE_TEXT,
    SENTENCES,
    make_ctc_alignment,
    make_log_probs,
)

ALIGN_OPTIONS = ("--labels", "labels.json", "--frame-shift", 0.1)


def test_transcribe_reports_invalid_files_and_outputs_others(run):
    Path("directory").mkdir()
    Path("empty.wav").touch()
    Path("text.wav").write_text("This is not audio.")
    soundfile.write("quiet one.flac", np.zeros((8000, 2)), 8000)
    invalid_paths = ["directory", "missing.wav", "empty.wav", "text.wav"]
    paths = [*invalid_paths[:3], SAMPLE, *invalid_paths[3:], "quiet one.flac"]
    result = run("transcribe", *paths, "--model", "small")
    assert (result.status, result.out) == (1, f"synthetic {SAMPLE_TEXT}\nquiet_one\n")
    assert [line.split(": ")[1] for line in result.err.splitlines()] == invalid_paths


def test_transcribe_requires_references_only_for_readable_files(run):
    Path("refs").write_text("other words\n")
    Path("empty.wav").touch()
    result = run("transcribe", "empty.wav", SAMPLE, "--model", "small", "--ref", "refs")
    assert result.err == "error: refs: there is no reference for synthetic\n"


def test_transcribe_outputs_hotwords_in_their_display_form(run):
    Path("hotwords.txt").write_text("Old Man\n")
    result = run("transcribe", SAMPLE, "--model", "small", "--hotwords", "hotwords.txt")
    assert result.out == SAMPLE_TEXT.replace("old man", "Old Man") + "\n"


def test_transcribe_infers_subtitle_format_from_output_suffix(run, beep_network):
    beeps.save_beeps("long.wav", ". ".join(SENTENCES * 9))
    run(*TRANSCRIBE_BEEPS, "long.wav", "-o", "long.srt")
    assert Path("long.srt").read_text() == asrlm.Recognizer("model").transcribe("long.wav").srt()


def test_transcribe_requires_directory_for_several_subtitle_files(run, beep_network):
    beeps.save_beeps("long.wav", ". ".join(SENTENCES * 9))
    beeps.save_beeps("short.wav", "a cat")
    command = (*TRANSCRIBE_BEEPS, "long.wav", "short.wav", "--format=vtt")
    assert "give a directory" in run(*command).err
    assert "give a directory" in run(*command, "-o", "both.vtt").err
    run(*command, "-o", "subtitles")
    assert sorted(os.listdir("subtitles")) == ["long.vtt", "short.vtt"]
    expected_pattern = r"WEBVTT\n\n00:00:00\.5\d0 --> 00:00:01\.5\d0\na cat\n\n"
    assert re.fullmatch(expected_pattern, Path("subtitles/short.vtt").read_text())


def test_emit_then_decode_matches_transcribe(run):
    Path("refs").write_text(f"synthetic {SAMPLE_TEXT}\n")
    expected = run("transcribe", SAMPLE, "--model", "small", "--format", "json", "--ref", "refs")
    assert run("emit", SAMPLE, "--model", "small", "-o", "x.npz").status == 0
    assert run("decode", "x.npz", "--format", "json", "--ref", "refs") == expected
    assert list(parse_wer_table(expected.err).items()) == [
        (stage, "0.00") for stage in ("greedy", "n-gram", "rescored", "oracle")
    ]
    entry_without_lm = json.loads(run("decode", "x.npz", "--lm", "none", "--format", "json").out)
    assert list(entry_without_lm["scores"]) == ["acoustic"]


def test_emit_uses_paths_as_ids_of_files_with_same_stem(run):
    for directory in ("a", "b"):
        Path(directory).mkdir()
        Path(directory, "x.wav").write_bytes(SAMPLE.read_bytes())
    run("emit", "a/x.wav", "b/x.wav", "--model", "small", "-o", "x.npz")
    assert run("decode", "x.npz").out == f"a/x.wav {SAMPLE_TEXT}\nb/x.wav {SAMPLE_TEXT}\n"


def test_decode_writes_each_output_format(run, decoding_files):
    def decode_to_lines(output_format):
        return run(*DECODE, "--lm", "lm.arpa", "--format", output_format).out.splitlines()

    assert decode_to_lines("text") == ["the cat sat", "a dog"]
    assert decode_to_lines("kaldi") == ["one the cat sat", "two a dog"]
    assert decode_to_lines("ctm")[-1] == "two 1 0.40 0.50 dog 1.000"
    expected_word = {"text": "dog", "start": 0.4, "end": 0.9, "confidence": 1, "posterior": 1}
    assert json.loads(decode_to_lines("json")[1])["words"][1] == expected_word


def test_decode_uses_no_english_lm_for_unknown_model(run, decoding_files):
    result = run(*DECODE)
    assert result.out.startswith("one the cot sat")
    assert "--lm default" in result.err


@pytest.mark.parametrize(
    ("lm", "should_rescore"), [("default", True), ("lm.arpa", False), ("none", False)]
)
def test_decode_uses_bundled_lstm_only_with_bundled_ngram(run, decoding_files, lm, should_rescore):
    result = run(*DECODE, "--lm", lm, "--format", "json")
    assert result.status == 0
    assert ('"lstm"' in result.out) == should_rescore


def test_decode_accepts_single_npy_file(run, decoding_files):
    np.save("y.npy", make_log_probs(make_ctc_alignment("a cat")))
    assert run("decode", "y.npy", "--labels", "labels.json").out == "a cat\n"


def test_decode_prints_wer_of_each_stage(run, decoding_files):
    result = run(*DECODE, "--lm", "lm.arpa", "--rescore", "lm.lstm", "--ref", "refs", "-o", "out")
    expected = {"greedy": "20.00", "n-gram": "0.00", "rescored": "0.00", "oracle": "0.00"}
    assert parse_wer_table(result.out) == expected
    assert Path("out").read_text() == Path("refs").read_text()


def test_decode_reads_references_from_the_named_column(run, decoding_files):
    Path("refs.csv").write_text("id,draft,final\none,a,the cat sat\ntwo,b,a dog\n")
    result = run(*DECODE, "--lm", "lm.arpa", "--ref", "refs.csv", "--ref-column", "final")
    assert parse_wer_table(result.err)["n-gram"] == "0.00"


def test_decode_scores_against_stm_by_time_as_wer_does(run, decoding_files):
    Path("ref.stm").write_text(
        "one 1 ann 0 0.6 IGNORE_TIME_SEGMENT_IN_SCORING\n"
        "one 1 ann 0.6 9 cat sat\n"
        "two 1 bob 0 0.3 a dog\n"
        "two 1 bob 0.3 9 barked\n"
    )
    result = run(*DECODE, "--lm", "lm.arpa", "--ref", "ref.stm", "--html", "x.html", "-o", "x.ctm")
    assert parse_wer_table(result.out) == {"n-gram": "40.00", "oracle": "40.00"}
    assert "40.00" in run("wer", "ref.stm", "x.ctm").out
    assert result.out.splitlines()[1].split()[2:] == ["1", "1", "0", "5"]


def test_decode_with_replace_sets_ngram_weight_to_zero(run, decoding_files):
    result = run(*DECODE, "--lm", "lm.arpa", "--rescore", "lm.lstm", "--replace", "--nbest", 1)
    weights = json.loads(result.out.splitlines()[0])["weights"]
    assert weights["ngram"] == 0
    assert weights["lstm"] == weights["spelling"] > 0


def test_decode_reports_invalid_utterance_and_outputs_others(run, decoding_files):
    invalid_log_probs = np.full((3, len(LETTERS)), np.nan)
    np.savez("x.npz", bad=invalid_log_probs, good=make_log_probs(make_ctc_alignment("a")))
    result = run(*DECODE, "--lm", "none")
    assert (result.status, result.out) == (1, "good a\n")
    assert result.err == "error: x.npz, bad: frame 0 of the emissions has NaN\n"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("x.npz", "x.npz: the file has no labels"),
        ("text --labels labels.json", "text: not an .npz"),
        ("pickled.npz --labels labels.json --lm none", "pickled.npz, a: not an .npz"),
        ("x.npz --labels short.json --lm none", "29 columns but there are 2 labels"),
        ("x.npz --labels labels.json --lm lm.lstm", "lm.lstm: not an n-gram"),
        ("x.npz --labels labels.json --rescore lm.arpa", "lm.arpa: not a neural model"),
        ("x.npz --labels labels.json --lm missing", "missing: No such file"),
        ("x.npz --labels labels.json --ref labels.json", "labels.json, line 1"),
        ("x.npz --labels labels.json -o x.npz", "x.npz: is also an input"),
        ("x.npz --labels labels.json -o no/out", "no/out: the directory no does not"),
    ],
)
def test_decode_rejects_invalid_input(run, decoding_files, arguments, expected_message):
    Path("short.json").write_text('["<pad>", "a"]')
    np.savez("pickled.npz", a=np.array([{}]))
    check_rejected(run, f"decode {arguments}", expected_message)


@pytest.fixture
def alignment_files(run):
    """Write emissions of one and of two utterances, their labels, and transcript files."""
    Path("labels.json").write_text(json.dumps(LETTERS))
    np.save("the.npy", make_log_probs(make_ctc_alignment("the cat")))
    np.savez(
        "both.npz",
        a=make_log_probs(make_ctc_alignment("a cat")),
        b=make_log_probs(make_ctc_alignment("b")),
    )
    Path("plain.txt").write_bytes("\ufeffthe\r\ncat\r\n".encode())
    Path("line.txt").write_text("the cat\n")
    Path("ids.txt").write_text("a a cat\nthe the cat\nb too long\n")


@pytest.mark.parametrize("text", ["the cat", "plain.txt", "line.txt", "ids.txt"])
def test_align_accepts_text_or_transcript_file(run, alignment_files, text):
    result = run("align", "the.npy", text, *ALIGN_OPTIONS)
    assert result.out == "the 1 0.00 0.50 the 1.000\nthe 1 0.80 0.50 cat 1.000\n"
    assert result.err.startswith("Score -0.00")


def test_align_reports_failed_utterance_and_outputs_others(run, alignment_files):
    result = run("align", "both.npz", "ids.txt", "--format", "json", *ALIGN_OPTIONS)
    assert result.status == 1
    assert json.loads(result.out)["text"] == "a cat"
    assert "both.npz, b: the text needs" in result.err


def test_align_reads_text_from_the_named_column(run, alignment_files):
    Path("texts.csv").write_text("id,draft,final\nthe,a dog,the cat\n")
    result = run("align", "the.npy", "texts.csv", "--text-column", "final", *ALIGN_OPTIONS)
    assert result.out.endswith(" cat 1.000\n")


def test_align_reports_missing_transcript_file(run, alignment_files):
    assert "missing.txt: No such file" in run("align", "the.npy", "missing.txt", *ALIGN_OPTIONS).err


def test_align_keeps_case_and_punctuation_in_subtitles(run, beep_network):
    beeps.save_beeps("short.wav", "a cat")
    result = run("align", "short.wav", "A cat!", "--model", "model", "--format", "srt")
    assert result.out.endswith("\nA cat!\n\n")
