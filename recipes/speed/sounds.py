"""Synthetic sounds without speech, at 16 kHz, for checking that no text is hallucinated.

Each generator takes `times`, the time in seconds of every sample, and a random generator, and
returns samples at an arbitrary level.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from asrlm.utils.arrays import Array

SAMPLE_RATE = 16000

_MIN_NOISE_HERTZ = 20  # The spectrum of coloured noise is flat below this frequency.
_PENTATONIC_SEMITONES = (0, 2, 4, 7, 9, 12, 14)
_VIBRATO_HERTZ = 5.5
_NOTE_FADE_SECONDS = 0.01
_HARMONIC_COUNT = 8
_KEYS_PER_SECOND = 4
_KEY_TONE_SECONDS = 0.15


def _synthesise_noise(times: Array, rng: Generator, slope: float) -> Array:
    """Return noise whose amplitude is proportional to frequency ** -slope."""
    spectrum = np.fft.rfft(rng.normal(size=len(times)))
    hertz = np.maximum(np.fft.rfftfreq(len(times), 1 / SAMPLE_RATE), _MIN_NOISE_HERTZ)
    return np.fft.irfft(spectrum / hertz**slope, len(times))


def _sum_sines(times: Array, *frequencies: float | Array) -> Array:
    """Return the sum of sine waves at the frequencies in Hz. The nth has amplitude 1 / n."""
    samples = np.zeros(len(times))
    for rank, hertz in enumerate(frequencies, 1):
        samples += np.sin(2 * np.pi * hertz * times) / rank
    return samples


def _synthesise_harmonics(hertz: Array, harmonic_count: int) -> Array:
    """Return a harmonic tone whose fundamental frequency at each sample is `hertz`."""
    cycles = np.cumsum(hertz) / SAMPLE_RATE
    return _sum_sines(cycles, *range(1, harmonic_count + 1))


def _synthesise_melody(
    times: Array,
    rng: Generator,
    note_seconds: float,
    base_hertz: float,
    decay: float,
    vibrato_depth: float = 0,
) -> Array:
    """Return random notes of a pentatonic scale, whose amplitude falls as exp(-decay * seconds)."""
    note_indices = (times / note_seconds).astype(int)
    semitones = rng.choice(_PENTATONIC_SEMITONES, note_indices[-1] + 1)[note_indices]
    vibrato = 1 + vibrato_depth * np.sin(2 * np.pi * _VIBRATO_HERTZ * times)
    hertz = base_hertz * 2 ** (semitones / 12) * vibrato
    note_times = times % note_seconds
    fade = np.minimum(np.minimum(note_times, note_seconds - note_times) / _NOTE_FADE_SECONDS, 1)
    envelope = np.exp(-decay * note_times) * fade
    return envelope * _synthesise_harmonics(hertz, _HARMONIC_COUNT)


def _synthesise_piano(times: Array, rng: Generator) -> Array:
    treble = _synthesise_melody(times, rng, note_seconds=0.3, base_hertz=262, decay=5)
    bass = _synthesise_melody(times, rng, note_seconds=1.2, base_hertz=131, decay=1.5)
    return treble + bass


def _synthesise_organ(times: Array, rng: Generator) -> Array:
    voices = [
        _synthesise_melody(times, rng, note_seconds=1, base_hertz=base_hertz, decay=0)
        for base_hertz in (131, 196, 262)
    ]
    return np.sum(voices, axis=0)


def _synthesise_cello(times: Array, rng: Generator) -> Array:
    return _synthesise_melody(
        times, rng, note_seconds=0.45, base_hertz=110, decay=0.5, vibrato_depth=0.015
    )


def _synthesise_band(times: Array, rng: Generator) -> Array:
    kick_drum = np.sin(2 * np.pi * 60 * times) * np.exp(-20 * (times % 0.5))
    snare_envelope = np.exp(-25 * ((times + 0.5) % 1))
    hi_hat_envelope = np.exp(-80 * (times % 0.25)) / 3
    percussion = rng.normal(size=len(times)) * (snare_envelope + hi_hat_envelope)
    bass = _synthesise_melody(times, rng, note_seconds=0.5, base_hertz=55, decay=2)
    lead = _synthesise_melody(times, rng, note_seconds=0.25, base_hertz=330, decay=4)
    return 2 * kick_drum + percussion + bass + lead


def _synthesise_keypad(times: Array, rng: Generator) -> Array:
    """Return the approximate DTMF tones of random keys of a 3 x 3 telephone keypad."""
    key_indices = (_KEYS_PER_SECOND * times).astype(int)
    rows, columns = rng.integers(3, size=(2, key_indices[-1] + 1))[:, key_indices]
    is_pressed = times % (1 / _KEYS_PER_SECOND) < _KEY_TONE_SECONDS
    return _sum_sines(times, 697 + 77 * rows, 1209 + 134 * columns) * is_pressed


def _synthesise_clicks(times: Array, rng: Generator) -> Array:
    click_envelope = np.exp(-300 * (times % 0.7))
    noise_floor = 0.003
    return rng.normal(size=len(times)) * (click_envelope + noise_floor)


SOUND_GENERATORS: dict[str, Callable[[Array, Generator], Array]] = {
    "silence": lambda times, rng: np.zeros(len(times)),
    "white noise": lambda times, rng: _synthesise_noise(times, rng, slope=0),
    "pink noise": lambda times, rng: _synthesise_noise(times, rng, slope=0.5),
    "brown noise": lambda times, rng: _synthesise_noise(times, rng, slope=1),
    "surf": lambda times, rng: _synthesise_noise(times, rng, slope=0.5) * (1.2 + np.sin(2 * times)),
    "hum": lambda times, rng: _sum_sines(times, *range(60, 900, 60)),
    "tone": lambda times, rng: _sum_sines(times, 440),
    "busy tone": lambda times, rng: _sum_sines(times, 480, 620) * (times % 1 < 0.5),
    "keypad": _synthesise_keypad,
    "siren": lambda times, rng: _synthesise_harmonics(900 + 400 * np.sin(3 * times), 2),
    "clicks": _synthesise_clicks,
    "piano": _synthesise_piano,
    "organ": _synthesise_organ,
    "cello": _synthesise_cello,
    "band": _synthesise_band,
}


def synthesise_sound(kind: str, seconds: float, seed: int = 0, level: float = 0.05) -> Array:
    """Return float32 samples of a kind in SOUND_GENERATORS. `level` is their root mean square."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    samples = SOUND_GENERATORS[kind](times, np.random.default_rng(seed))
    return (samples * level / (samples.std() or 1)).astype(np.float32)
