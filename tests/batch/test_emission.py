"""`emit`, `decode` and `align` with a model whose emissions are stored sparse."""

import json
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import asrlm
from asrlm.data.emissions import EmissionsFile
from tests.beeps import RATE, BeepNetwork, save_beeps, synthesise_beeps
from tests.helpers import LETTERS

LABEL_COUNT = 2100
UNUSED_LABELS = [f"<unused{index}>" for index in range(LABEL_COUNT - len(LETTERS))]
SENTENCE = "the cat saw a bird"


class WideBeepNetwork(BeepNetwork):
    """A BeepNetwork with thousands of further labels, which are never likely."""

    labels = replace(BeepNetwork.labels, names=(*LETTERS, *UNUSED_LABELS))

    def __call__(self, waveforms):
        padding = ((0, 0), (0, len(UNUSED_LABELS)))
        return [
            np.pad(matrix, padding, constant_values=-25) for matrix in super().__call__(waveforms)
        ]


@pytest.fixture(autouse=True)
def wide_network(beep_network, monkeypatch):
    monkeypatch.setattr("asrlm.acoustic.model.load_acoustic_network", WideBeepNetwork)
    save_beeps("clips/one.wav", SENTENCE)


def test_emit_writes_small_journal_and_file_that_decodes(run):
    Path("clips/bad.wav").write_text("not audio")  # A failure keeps the journal.
    assert run("emit", "clips", "--model", "model", "-o", "clips.npz").status == 1
    expected = asrlm.AcousticModel("model").emit("clips/one.wav", None)
    np.testing.assert_allclose(
        np.exp(EmissionsFile("clips.npz")["one"]), np.exp(expected), atol=1e-6
    )
    with closing(sqlite3.connect("clips.npz.resume")) as journal:
        [(journal_bytes,)] = journal.execute("select sum(length(data)) from parts_1")
    assert max(journal_bytes, Path("clips.npz").stat().st_size) < expected.nbytes / 10
    assert SENTENCE in run("decode", "clips.npz", "--lm", "none").out


def test_transcribe_equals_emit_then_decode_across_overlapping_chunks():
    samples = synthesise_beeps(f"{SENTENCE} " * 25, filler=0.3)
    recognizer = asrlm.Recognizer("model")
    emissions = recognizer.emit(samples, RATE)
    assert (emissions.dtype, emissions.shape[1]) == (np.float16, LABEL_COUNT)
    actual = recognizer.transcribe(samples, RATE)
    expected = recognizer.pipeline.transcribe_emissions([emissions])
    assert actual.text == " ".join([SENTENCE] * 25)
    assert (actual.words, actual.score) == (expected.words, expected.score)


def test_align_gives_same_times_for_audio_and_sparse_emissions(run):
    run("emit", "clips", "--model", "model", "-o", "clips.npz")
    from_audio = run("align", "clips/one.wav", SENTENCE, "--model", "model")
    assert from_audio.status == 0
    assert run("align", "clips.npz", SENTENCE).out == from_audio.out


def test_decode_of_long_sparse_emissions_matches_dense_without_expanding_them(run):
    run("emit", "clips", "--model", "model", "-o", "clips.npz")
    header = json.loads(str(np.load("clips.npz")["__asrlm__"]))
    # Frames of 0.5 s make a segment short.
    header_array = np.array(json.dumps(header | {"frame_seconds": 0.5}))
    np.savez("sparse.npz", one=np.tile(np.load("clips.npz")["one"], 40), __asrlm__=header_array)
    dense = EmissionsFile("sparse.npz")["one"]
    np.savez("dense.npz", one=dense, __asrlm__=header_array)
    expected = run("decode", "dense.npz", "--lm", "none", "--format", "ctm").out
    assert expected.count("bird") == 40

    tracemalloc.start()
    actual = run("decode", "sparse.npz", "--lm", "none", "--format", "ctm").out
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert actual == expected
    assert peak_bytes < dense.nbytes * 0.6
