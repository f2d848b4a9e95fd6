"""SileroNetwork against the TorchScript model of the silero-vad package."""

import subprocess
import sys
from importlib.metadata import distribution

import numpy as np
import pytest
import torch

from asrlm.audio import silero
from asrlm.audio.reading import read_audio
from tests.helpers import SAMPLE


@pytest.mark.filterwarnings("ignore:`torch.jit.load`")
def test_probabilities_match_torchscript_model():
    speech, _ = read_audio(SAMPLE)
    noise = np.random.default_rng(0).normal(0, 0.01, silero.RATE)
    samples = torch.from_numpy(np.concatenate([speech, noise], dtype=np.float32))
    model_path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")
    reference_model = torch.jit.load(str(model_path))
    with torch.no_grad():
        expected = [
            reference_model(frame, silero.RATE).item()
            for frame in samples.unfold(0, silero.FRAME_SAMPLES, silero.FRAME_SAMPLES)
        ]

    padded = torch.nn.functional.pad(samples, (silero.CONTEXT_SAMPLES, 0))
    frames = padded.unfold(0, silero.CONTEXT_SAMPLES + silero.FRAME_SAMPLES, silero.FRAME_SAMPLES)
    network = silero.load_silero_network()
    first_probs, state = network(frames[:50], None)
    last_probs, _ = network(frames[50:], state)
    assert torch.cat([first_probs, last_probs]).tolist() == pytest.approx(expected, abs=1e-4)
    assert min(expected) < 0.1 < 0.9 < max(expected)


def test_loading_keeps_thread_count_and_random_state():
    script = """
import torch
torch.set_num_threads(3)
random_state = torch.get_rng_state()
from asrlm.audio.silero import load_silero_network
load_silero_network()
assert torch.get_num_threads() == 3
assert torch.equal(torch.get_rng_state(), random_state)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
