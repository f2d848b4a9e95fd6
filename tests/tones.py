"""Synthetic speech with one tone for each letter, on which an acoustic model trains in seconds."""

import json

import numpy as np
import soundfile

RATE = 16000
WORDS = ["да", "ад", "ось"]

_CYRILLIC_LETTERS, _CHINESE_LETTERS = "адось", "你好世界"
_LETTER_SECONDS = 0.14
_SPEAKER_COUNT = 13


def synthesise_tones(text, rng):
    """Return noisy float32 samples of text. A letter's index in its alphabet sets its frequency."""
    alphabet = _CYRILLIC_LETTERS if set(text) & set(_CYRILLIC_LETTERS) else _CHINESE_LETTERS
    times = np.arange(int(_LETTER_SECONDS * rng.uniform(0.9, 1.1) * RATE)) / RATE
    segments = [np.zeros(RATE // 10)]
    for letter in text + " ":
        frequency = 300 * 2.1 ** alphabet.index(letter) if letter != " " else 0
        segments.append(0.3 * np.sin(2 * np.pi * frequency * times) * np.hanning(len(times)))
    samples = np.concatenate(segments)
    return (samples + rng.normal(0, 0.003, len(samples))).astype(np.float32)


def write_manifest(directory, utterance_count, words=WORDS, separator=" ", name="train", seed=0):
    """Write utterances of two or three random words, and return the path of their manifest."""
    rng = np.random.default_rng(seed)
    lines = []
    for index in range(utterance_count):
        text = separator.join(rng.choice(words, rng.integers(2, 4)))
        file_name = f"{name}{index}.wav"
        soundfile.write(directory / file_name, synthesise_tones(text, rng), RATE)
        entry = {
            "audio_filepath": file_name,
            "text": text.capitalize() + ".",
            "speaker": index % _SPEAKER_COUNT,
        }
        lines.append(json.dumps(entry, ensure_ascii=False) + "\n")
    manifest = directory / f"{name}.jsonl"
    manifest.write_text("".join(lines), "utf-8")
    return manifest
