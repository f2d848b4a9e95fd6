"""Encoded test audio, and a reference for Granite's features."""

import io
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from scipy.signal import correlate, savgol_filter

from asrlm.audio.defects import describe_defects
from asrlm.audio.reading import read_audio, resample

RATE = 16000
NOISE_SECONDS = 12
NOISE_INPUT = ("-f", "lavfi", "-i", f"anoisesrc=d={NOISE_SECONDS}:r={RATE}:c=pink:a=0.5:seed=1")
VIDEO_INPUT = ("-f", "lavfi", "-i", "color=s=16x16:r=5:d=9")


def run_ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    return subprocess.check_output(["ffmpeg", "-v", "error", "-y", *map(str, arguments)])


@cache
def encode_noise(specification):
    """Return the bytes of a file of noise. specification is "SUFFIX [FFMPEG OPTIONS]"."""
    suffix, *options = specification.split()
    with TemporaryDirectory() as directory:
        path = Path(directory, f"noise.{suffix}")
        run_ffmpeg(*NOISE_INPUT, *options, path)
        return path.read_bytes()


def find_offset(samples, excerpt):
    """Return the index in samples at which excerpt matches best."""
    return int(correlate(samples, excerpt, "valid").argmax())


def read_with_notice(audio, *span, **options):
    """Return the samples at RATE, and the notice about the file, which is empty if it is clean."""
    defects = []
    samples, rate = read_audio(
        audio, *span, **options, on_defects=lambda _, new: defects.extend(new)
    )
    return resample(samples, rate, RATE), describe_defects(defects)


class UnseekableFile(io.RawIOBase):
    """Returns its data a little at a time, as a pipe does."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size):
        return self.file.read(min(size, 3001))


def extract_granite_features(samples):
    """Return the features [frames, 320] of mono samples at 16 kHz, from transformers' STFT.

    transformers' own feature extractor needs torchaudio.
    """
    from transformers import audio_utils

    frame_count = (len(samples) // 160 + 1) // 2 * 2
    if len(samples) == (frame_count - 1) * 160:
        samples = np.append(samples, 0)
    log_mel = audio_utils.spectrogram(
        samples,
        audio_utils.window_function(400, frame_length=512),
        frame_length=512,
        hop_length=160,
        power=2,
        mel_filters=audio_utils.mel_filter_bank(257, 80, 0, 8000, 16000, mel_scale="htk"),
        log_mel="log10",
    ).T[:frame_count]
    log_mel = (np.maximum(log_mel, log_mel.max() - 8) + 4) / 4
    deltas = savgol_filter(log_mel, 3, polyorder=1, deriv=1, axis=0, mode="nearest")
    return np.hstack([log_mel, deltas]).reshape(-1, 320)
