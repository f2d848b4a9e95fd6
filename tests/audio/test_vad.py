"""VoiceActivityDetector on the sample recording and on synthetic sounds."""

import runpy

import numpy as np
import pytest

from asrlm.audio.reading import read_audio, resample
from asrlm.audio.vad import FRAME_SECONDS, VoiceActivityDetector, is_sustained_sound
from tests.helpers import ROOT, SAMPLE

RATE = 16000
PAUSE_SECONDS = 3

synthesise_sound = runpy.run_path(str(ROOT / "recipes" / "speed" / "sounds.py"))["synthesise_sound"]


@pytest.fixture(scope="module")
def speech():
    """The sample without its leading and trailing silence."""
    samples, _ = read_audio(SAMPLE)
    first_sample, last_sample = np.flatnonzero(np.abs(samples) > 0.03)[[0, -1]]
    return samples[first_sample:last_sample]


def detect_speech(samples, rate=RATE):
    return VoiceActivityDetector(rate).feed(samples.astype(np.float32))


def assert_speech_follows_pause(is_speech, speech):
    """Check the decisions for PAUSE_SECONDS of background, the speech, and more background."""
    start_seconds, end_seconds = np.flatnonzero(is_speech)[[0, -1]] * FRAME_SECONDS
    assert start_seconds == pytest.approx(PAUSE_SECONDS, abs=0.2)
    assert end_seconds == pytest.approx(PAUSE_SECONDS + len(speech) / RATE, abs=0.3)
    assert is_speech.sum() * FRAME_SECONDS > 0.9 * len(speech) / RATE


def add_pauses_and_background(speech, kind="pink noise", signal_to_noise_db=30):
    samples = np.pad(speech, PAUSE_SECONDS * RATE)
    level = speech.std() * 10 ** (-signal_to_noise_db / 20)
    return samples + synthesise_sound(kind, len(samples) / RATE, level=level)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_speech_is_found_at_any_rate(speech, rate):
    samples = resample(add_pauses_and_background(speech), RATE, rate)
    assert_speech_follows_pause(detect_speech(samples, rate), speech)


@pytest.mark.parametrize("kind", ["white noise", "surf", "siren"])
def test_speech_is_found_in_loud_background(speech, kind):
    samples = add_pauses_and_background(speech, kind, signal_to_noise_db=5)
    assert_speech_follows_pause(detect_speech(samples), speech)


@pytest.mark.parametrize("gain", [1e-6, 1e-2, 32768])
def test_decisions_do_not_depend_on_gain(speech, gain):
    samples = add_pauses_and_background(speech)
    assert np.array_equal(detect_speech(samples * gain), detect_speech(samples))


def test_decisions_do_not_depend_on_block_sizes(speech):
    samples = add_pauses_and_background(speech)
    boundaries = np.sort(np.random.default_rng(0).integers(len(samples), size=60))
    detector = VoiceActivityDetector(RATE)
    actual = [detector.feed(block) for block in np.split(samples, [0, *boundaries])]
    assert np.array_equal(np.concatenate(actual), detect_speech(samples))


def test_quiet_speech_is_found_after_loud_speech(speech):
    is_speech = detect_speech(np.concatenate([speech, np.zeros(RATE), speech / 200]))
    assert is_speech[-round(len(speech) / RATE / FRAME_SECONDS) :].mean() > 0.8


@pytest.mark.parametrize("kind", ["silence", "pink noise", "tone", "busy tone", "clicks", "band"])
def test_sounds_are_not_speech(kind):
    assert not detect_speech(synthesise_sound(kind, 5)).any()


@pytest.mark.parametrize("kind", ["hum", "cello"])
def test_sustained_sound_is_distinguished_from_short_word_over_it(speech, kind):
    sound = synthesise_sound(kind, 2, level=speech.std() / 2)
    assert is_sustained_sound(sound, RATE, detected_seconds=0.2)
    assert not is_sustained_sound(sound, RATE, detected_seconds=1)
    sound[: RATE // 4] += speech[: RATE // 4]
    assert not is_sustained_sound(sound, RATE, detected_seconds=0.2)
