"""`asrlm combine`, and `transcribe` with several models."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import asrlm
from tests import beeps
from tests.lattice.combination.test_combiner import make_sausage


def write_ctm(path, *lines):
    """Write (recording, channel, words) entries; a word is `text` or `text:confidence`."""
    Path(path).write_text(
        "".join(
            f"{recording} {channel} {index}.00 0.50 {word.replace(':', ' ')}\n"
            for recording, channel, words in lines
            for index, word in enumerate(words.split())
        )
    )


def write_nbest(path, **hypotheses_by_id):
    entries = [
        {"id": key, "hypotheses": [{"text": text, "score": score} for text, score in items]}
        for key, items in hypotheses_by_id.items()
    ]
    Path(path).write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def test_ctm_files_vote_and_keep_channel_and_times(run):
    write_ctm("a.ctm", ("call", "A", "a cat sat"), ("call", "B", "yes"))
    write_ctm("b.ctm", ("call", "A", "the cot sat"))
    write_ctm("c.ctm", ("call", "A", "the cat sit"))
    assert run("combine", "a.ctm", "b.ctm", "c.ctm", "-o", "out.ctm").status == 0
    assert Path("out.ctm").read_text().splitlines() == [
        "call A 0.00 0.50 the 0.667",
        "call A 1.00 0.50 cat 0.667",
        "call A 2.00 0.50 sat 0.667",
    ]


def test_ctm_confidences_and_system_weights_decide(run):
    write_ctm("a.ctm", ("u1", "1", "the:0.9 cot:0.5"))
    write_ctm("b.ctm", ("u1", "1", "a:0.6 cat:0.8"))
    assert run("combine", "a.ctm", "b.ctm").out == "the cat\n"
    weights = "--system-weight", 1, "--system-weight", 3
    assert run("combine", "a.ctm", "b.ctm", *weights).out == "a cat\n"


def test_lattices_lists_and_text_are_matched_by_id_in_any_order(run):
    lattices = [make_sausage("the", {"cot": 0.6, "cat": 0.4}), make_sausage("a", "dog")]
    asrlm.write_lattices(
        [replace(lattice, id=f"u{index}") for index, lattice in enumerate(lattices, 1)], "a.slf"
    )
    write_nbest("b.jsonl", u2=[("a dog", -1)], u1=[("the cut", -1), ("the cat", -1.2)])
    Path("c.txt").write_text("u1 the cat\nu3 a bird\n")
    Path("ref.txt").write_text("u1 the cat\nu2 a dog\nu3 a bird\n")
    result = run("combine", "a.slf", "b.jsonl", "c.txt", "--ref", "ref.txt")
    assert (result.status, result.out) == (0, "u1 the cat\nu2 a dog\nu3 a bird\n")
    assert "c.txt lacks 1 of the utterances" in result.err
    rows = [line.split()[0] for line in result.err.splitlines()]
    assert {"a.slf", "b.jsonl", "c.txt", "combined"} <= set(rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.txt", "other.txt"], "a.txt: none of its ids, such as u1, is in another system"),
        (["a.txt", "a.txt", "--format", "ctm"], "no system has word times"),
        (["a.txt", "missing.ctm"], "missing.ctm"),
        (["a.txt", "other.txt", "-o", "other.txt"], "other.txt"),
        (["a.txt", "a.txt", "--system-weight", "1"], "--system-weight must be 2 numbers"),
    ],
)
def test_bad_input_gives_one_line(run, arguments, message):
    Path("a.txt").write_text("u1 the cat\nu2 a dog\n")
    Path("other.txt").write_text("v1 the cat\nv2 a dog\n")
    result = run("combine", *arguments)
    assert result.status == 1
    assert message in result.err.splitlines()[-1]


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs NIST's sctk on PATH")
def test_result_equals_rover_on_random_substitutions(run):
    rng = np.random.default_rng(0)
    truth = [f"w{index}" for index in range(60)]
    corrupted_systems = rng.integers(6, size=len(truth))
    arguments = []
    for system in range(3):
        words = np.where(corrupted_systems == system, np.char.add("x", truth), truth)
        write_ctm(f"{system}.ctm", ("u1", "1", " ".join(f"{word}:0.9" for word in words)))
        arguments += ["-h", f"{system}.ctm", "ctm"]
    command = ["sctk", "rover", *arguments, "-o", "rover.ctm", "-m", "avgconf", "-a", "1"]
    subprocess.run(command, check=True, capture_output=True)
    expected = [line.split()[4] for line in Path("rover.ctm").read_text().splitlines()]
    assert run("combine", "0.ctm", "1.ctm", "2.ctm").out.split() == expected == truth


def test_transcribe_combines_models_and_skips_bad_file(run, beep_network):
    Path("other").mkdir()
    beeps.save_beeps("one.wav", "the cat sat")
    beeps.save_beeps("two.wav", "a dog")
    Path("bad.wav").write_text("not audio")
    Path("ref.txt").write_text("one the cat sat\ntwo a dog\n")
    command = (*beeps.TRANSCRIBE_BEEPS, "--model", "other", "one.wav", "bad.wav", "two.wav")
    result = run(*command, "--ref", "ref.txt", "-o", "out.txt")
    assert Path("out.txt").read_text() == "one the cat sat\ntwo a dog\n"
    assert (result.status, result.err.count("error:")) == (1, 1)
    rows = [line.split()[0] for line in result.out.splitlines()]
    assert rows[1:4] == ["model", "other", "combined"]
    assert [entry for _, entry in beeps.read_call_log()].count("loaded") == 2


def test_ctm_with_numeric_ids_is_not_read_as_kaldi_lattices(run):
    write_ctm("a.ctm", ("4056", "1", "the:0.9 cot:0.5 1,000"))
    write_ctm("b.ctm", ("4056", "1", "the:0.6 cat:0.8 1,000"))
    assert run("combine", "a.ctm", "b.ctm").out == "the cat 1,000\n"


@pytest.mark.parametrize(
    "transcript",
    [
        "clip-1 the cat sat on the mat\nclip-2 she went home early\nclip-3 nobody knows\n",
        "11 the cat sat\n12 20 dollars\n13 she went home\n14 nobody knows\n15 a rare bird\n",
    ],
)
def test_transcripts_whose_ids_resemble_ranks_or_states_keep_every_utterance(run, transcript):
    Path("a.txt").write_text(transcript)
    result = run("combine", "a.txt", "a.txt")
    assert (result.status, result.out) == (0, transcript)
