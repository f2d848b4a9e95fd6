"""Scoring of CTM by time, against STM's segments and a manifest's spans."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import asrlm
from tests.evaluation.helpers import format_json_lines

STM = """\
f A ann 0.0 1.0 <o> well-known
f A ann 2.0 3.0 <o> b c
f A gap 3.0 4.0 <o> IGNORE_TIME_SEGMENT_IN_SCORING
f A bob 4.0 5.0 <o> d
"""
CTM = "f A 0.1 0.2 well\nf A 0.4 0.2 known\nf A 1.1 0.2 b\nf A 3.1 0.2 x\nf A 9.0 0.2 d\n"


def write_random_files(directory, rng):
    """Write STM with gaps, overlaps and exclusions, and CTM with midpoints on its boundaries."""
    segments, words = [], []
    for channel in (f"r{index:02} {name}" for index in range(40) for name in "AB"):
        end = 0
        for _ in range(rng.randint(1, 4)):
            start = max(0, end + rng.choice([0, 0, 0.3, 1, -0.3]))
            end = start + rng.randint(4, 20) / 10
            tokens = rng.choices([*"abcdefgh", "{ a / b c }", "{ d / @ }"], k=rng.randint(0, 3))
            text = "IGNORE_TIME_SEGMENT_IN_SCORING" if rng.random() < 0.15 else " ".join(tokens)
            segments.append(f"{channel} s {start:.2f} {end:.2f} <o> {text}\n")
        start = 0
        while start < end + 0.5:
            timed_word = f"{channel} {start:.2f} {rng.randint(1, 8) / 10} {rng.choice('abcdefgh')}"
            if rng.random() < 0.1:
                tags = [f"{channel} * * <{tag}>" for tag in ("ALT_BEGIN", "ALT", "ALT_END")]
                other_word = f"{channel} {start:.2f} 0.9 a"
                timed_word = "\n".join([tags[0], timed_word, tags[1], other_word, tags[2]])
            words.append(f"{timed_word}\n")
            start += rng.randint(2, 8) / 10
    (directory / "ref.stm").write_text("".join(segments))
    (directory / "hyp.ctm").write_text("".join(words))


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs sctk")
def test_each_segment_has_sclite_counts(tmp_path):
    write_random_files(tmp_path, random.Random(0))
    command = "sctk sclite -r ref.stm stm -h hyp.ctm ctm -o pra stdout"
    output = subprocess.check_output(command.split(), cwd=tmp_path, text=True)
    expected = [list(map(int, row.split()[1:])) for row in re.findall(r"#I\) (.*)", output)]
    score = asrlm.wer(tmp_path / "ref.stm", tmp_path / "hyp.ctm")
    assert score.counts[:, :3].tolist() == expected


def score_stm(run, *arguments, ctm=CTM):
    Path("ref.stm").write_text(STM)
    Path("hyp.ctm").write_text(ctm)
    output = run("wer", "ref.stm", "hyp.ctm", "--json", *arguments).out
    return json.loads(output.splitlines()[0])


def test_segments_are_utterances_with_speakers(run):
    report = score_stm(run, "--by-speaker", "--alignments")
    assert {name: errors["wer"] for name, errors in report["speakers"].items()} == {
        "ann": 1.0,
        "bob": 0.0,
    }
    assert report["alignments"]["f_2.00-3.00"] == [["b", "b"], ["c", ""]]
    assert "paired by time" in report["method"]["read"]


def test_default_normalisation_is_sclites_unless_a_file_has_punctuation(run):
    assert score_stm(run)["normalisation"] == "case"
    assert score_stm(run, "--normalise", "default")["wer"] == 1 / 5
    assert score_stm(run, ctm=CTM.replace("known", "known."))["wer"] == 1 / 5


def test_systems_are_scored_by_channel_if_one_has_no_times(run):
    Path("other.txt").write_text("f well known b c d\n")
    report = score_stm(run, "other.txt")
    assert (report["utterances"], report["wer"]) == (1, 1 / 5)
    assert "paired by channel" in report["method"]["read"]


def test_channel_without_words_is_reported_as_missing(run):
    assert score_stm(run, ctm="")["missing"] == ["f_0.00-1.00", "f_2.00-3.00", "f_4.00-5.00"]


@pytest.mark.parametrize(
    ("texts", "timed_words", "error_count"),
    [
        (("a b c", "b c d"), "1 a,3.5 b,3.5 b,4 c,4 c,7 d", 0),
        (("a b c", "x y z"), "1 a,3.1 x,3.5 b,4 y,4.5 c,7 z", 0),
        (("a b c", "x y z"), "1 a,3.1 q,3.5 b,4 y,4.5 c,7 z", 1),
        (("a", "x"), "1 a,9 x", 0),
    ],
)
def test_word_in_overlapping_spans_goes_to_the_best_match(
    tmp_path, texts, timed_words, error_count
):
    entries = [
        {"audio_filepath": "f.wav", "offset": offset, "duration": 5, "text": text}
        for offset, text in zip((0, 3), texts, strict=True)
    ]
    (tmp_path / "ref.jsonl").write_text(format_json_lines(*entries))
    lines = ["f A {} 0.2 {}\n".format(*word.split()) for word in timed_words.split(",")]
    (tmp_path / "hyp.ctm").write_text("".join(lines))
    assert asrlm.wer(tmp_path / "ref.jsonl", tmp_path / "hyp.ctm").errors == error_count
