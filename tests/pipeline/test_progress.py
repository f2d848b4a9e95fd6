"""The `progress` callback of Recognizer's methods."""

import io
from pathlib import Path

import numpy as np
import pytest

import asrlm
from tests.beeps import RATE, save_beeps, synthesise_beeps

TEXT = "the cat sat " + "." * 70 + "on the mat"
SAMPLES = synthesise_beeps(TEXT)
SECONDS = len(SAMPLES) / RATE


@pytest.fixture
def recognizer(beep_network):
    save_beeps("a.wav", TEXT)
    return asrlm.Recognizer("model", lm=None)


@pytest.mark.parametrize(
    ("method", "audio", "recording_count"),
    [
        ("transcribe", "a.wav", 1),
        ("transcribe", (SAMPLES, RATE), 1),
        ("emit", "a.wav", 1),
        ("lattice", "a.wav", 1),
        ("stretches", "a.wav", 1),
        ("transcribe_all", ["a.wav", (SAMPLES, RATE)], 2),
        ("transcribe_turns", (np.stack([SAMPLES, SAMPLES]), RATE), 2),
    ],
)
def test_progress_rises_to_total_seconds(recognizer, method, audio, recording_count):
    calls = []
    result = getattr(recognizer, method)(audio, progress=lambda *call: calls.append(call))
    if method in ("stretches", "transcribe_all"):
        list(result)
    seconds, totals = zip(*calls, strict=True)
    assert len(seconds) > 2
    assert list(seconds) == sorted(seconds)
    assert [seconds[-1], *set(totals)] == pytest.approx([recording_count * SECONDS] * 2)


def test_total_is_none_for_audio_that_is_read_once(recognizer):
    for audio in (iter(["a.wav"]), [io.BytesIO(Path("a.wav").read_bytes())]):
        totals = set()
        [transcript] = recognizer.transcribe_all(audio, progress=lambda _, t, s=totals: s.add(t))
        assert (transcript.text, totals) == ("the cat sat on the mat", {None})


def test_progress_must_be_callable(recognizer):
    with pytest.raises(asrlm.InputError, match="`progress` must be a function"):
        recognizer.transcribe("a.wav", progress=True)
