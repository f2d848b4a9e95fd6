"""CTM's tokens, order and times, checked with NIST's tools where they are installed."""

import json
import random
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrlm.data.ctm import CtmSorter, format_ctm_words
from asrlm.data.transcript import Word
from asrlm.data.utterance import SpanOrigin
from asrlm.evaluation.transcripts import read_evaluation_files
from tests.beeps import RATE, TRANSCRIBE_BEEPS, save_beeps, synthesise_beeps

# The recording, offset and text of each span, in no order.
SPANS = [("b", 10, "the cat"), ("a", 10, "a dog"), ("b", 0, "a cat"), ("a", 5, "the dog")]
SPAN_SECONDS = 3


@pytest.fixture
def span_manifest(beep_network):
    """Write the recordings of SPANS, and their NeMo manifest m.jsonl."""
    recordings = {name: np.zeros(15 * RATE) for name in "ab"}
    with open("m.jsonl", "w") as manifest:
        for name, offset, text in SPANS:
            samples = synthesise_beeps(text)
            recordings[name][offset * RATE : offset * RATE + len(samples)] = samples
            entry = {"audio_filepath": f"{name}.wav", "offset": offset, "duration": SPAN_SECONDS}
            print(json.dumps(entry | {"text": text}), file=manifest)
    for name, samples in recordings.items():
        soundfile.write(f"{name}.wav", samples, RATE)


def check_span_ctm(ctm):
    """Check that the CTM has the words of SPANS in order, each inside its span."""
    expected = [(name, start, word) for name, start, text in sorted(SPANS) for word in text.split()]
    rows = [line.split() for line in ctm.splitlines()]
    assert [(row[0], row[1], row[4]) for row in rows] == [(n, "1", word) for n, _, word in expected]
    for row, (_, offset, _) in zip(rows, expected, strict=True):
        assert offset + 0.4 < float(row[2]) < offset + 1.2


def test_transcribe_sorts_spans_and_counts_from_start_of_file(run, span_manifest):
    check_span_ctm(run(*TRANSCRIBE_BEEPS, "m.jsonl", "--format", "ctm").out)


@pytest.fixture
def span_directory(span_manifest):
    """Write SPANS as the Kaldi data directory `data`, whose recording ids are not file stems."""
    Path("data").mkdir()
    for name in "ab":
        shutil.copy(f"{name}.wav", f"{name}_copy.wav")
    Path("data/wav.scp").write_text("a a_copy.wav\nb b_copy.wav\n")
    with open("data/segments", "w") as segments, open("data/text", "w") as texts:
        for index, (name, start, text) in enumerate(SPANS):
            print(f"u{index}", name, start, start + SPAN_SECONDS, file=segments)
            print(f"u{index}", text, file=texts)


@pytest.mark.parametrize(("audio", "references"), [("m.jsonl", "m.jsonl"), ("data", "data/text")])
def test_every_command_writes_ctm_of_recordings(run, span_directory, lstm, audio, references):
    lstm.save("lstm")
    run("emit", audio, "--model", "model", "-o", "x.npz")
    commands = [
        (*TRANSCRIBE_BEEPS, audio, "--lattices", "from_audio"),
        ("decode", "x.npz", "--lm", "none", "--lattices", "from_emissions"),
        ("lattice", "best", "from_audio"),
        ("lattice", "best", "from_emissions", "--mbr"),
        ("rescore", "from_audio", "--lm", "none", "--rescore", "lstm"),
        ("align", audio, references, "--model", "model"),
        ("align", "x.npz", references),
    ]
    for command in commands:
        result = run(*command, "-o", "hyp.ctm")
        assert result.status == 0, result.err
        check_span_ctm(Path("hyp.ctm").read_text())
    assert_no_word_errors(references, "hyp.ctm")


def assert_no_word_errors(references, hypotheses):
    reference_table, [hypothesis_table] = read_evaluation_files(references, [hypotheses])
    assert hypothesis_table == reference_table


@pytest.mark.parametrize("options", ["--format srt -o out", "-o out.trn"])
def test_outputs_with_awkward_ids_match_their_references(run, beep_network, options):
    names = ["1/запись", "2/запись", "Talk", "talk", "CON", "a (1)", "я" * 125]
    for name in names:
        save_beeps(f"clips/{name}.wav", "a dog")
    run(*TRANSCRIBE_BEEPS, "clips", "-o", "refs")
    run(*TRANSCRIBE_BEEPS, "clips", *options.split())
    assert_no_word_errors("refs", options.split()[-1])


@pytest.mark.skipif(not shutil.which("sctk"), reason="NIST's SCTK is not installed")
def test_sclite_scores_ctm_of_spans_without_errors(run, span_manifest):
    assert run(*TRANSCRIBE_BEEPS, "m.jsonl", "-o", "hyp.ctm").status == 0
    stm_lines = [f"{n} 1 {n} {t} {t + SPAN_SECONDS} {text}\n" for n, t, text in sorted(SPANS)]
    Path("ref.stm").write_text("".join(stm_lines))
    subprocess.run(["sctk", "ctmValidator.pl", "-i", "hyp.ctm"], check=True)
    command = "sctk sclite -r ref.stm stm -h hyp.ctm ctm -o rsum stdout"
    report = subprocess.check_output(command.split(), text=True)
    # Segments, words, correct words, substitutions, deletions and insertions.
    assert re.search(r"Sum +\| +4 +8 +\| +8 +0 +0 +0 ", report), report


def test_sorter_orders_by_recording_channel_and_numeric_time():
    generator = random.Random(0)
    rows = [
        (
            generator.choice(["a", "B", "a-1", "я"]),
            generator.randint(1, 2),
            generator.randrange(200),
        )
        for _ in range(500)
    ]
    lines = {
        f"{name} {channel} {start}.00 0.10 w{index} 1.000\n": (name, channel, start)
        for index, (name, channel, start) in enumerate(rows)
    }
    with closing(CtmSorter()) as sorter:
        sorter.add_lines("".join(lines))
        assert "".join(sorter.iter_sorted_text()) == "".join(sorted(lines, key=lines.get))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("garden.", "garden"), ('"Well,"', "Well"), ("¿Qué?", "Qué"), ("好。", "好")],
        *[
            ("U.S.,", "U.S."),
            ("boys'", "boys'"),
            ("C++", "C++"),
            ("3.5.", "3.5"),
            ("<unk>", "<unk>"),
        ],
    ],
)
def test_tokens_have_no_sentence_punctuation_unless_verbatim(text, expected):
    words = [Word(text, 0, 1, 1, 1)]
    assert format_ctm_words(words, SpanOrigin("x")).split()[4] == expected
    assert format_ctm_words(words, SpanOrigin("x"), is_verbatim=True).split()[4] == text
