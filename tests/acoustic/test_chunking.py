import numpy as np
import pytest

from asrlm.acoustic.chunking import split_into_chunks
from tests.beeps import BeepDetector

RATE, STRIDE = 16000, 320


@pytest.fixture(autouse=True)
def beep_detector(monkeypatch):
    monkeypatch.setattr("asrlm.audio.vad.VoiceActivityDetector", BeepDetector)


def synthesise_recording(seconds, speech_spans):
    """Return a tone during each (start, end) in seconds, and silence elsewhere."""
    times = np.arange(round(seconds * RATE)) / RATE
    is_speech = np.zeros(len(times), bool)
    for start, end in speech_spans:
        is_speech[round(start * RATE) : round(end * RATE)] = True
    return (0.5 * np.sin(2 * np.pi * 440 * times) * is_speech).astype(np.float32)


def find_speech_spans(samples, block_count=1, stride=STRIDE, use_vad=True):
    """Return the [start, end] seconds of the chunks with speech, after checking all chunks."""
    spans = []
    next_frame = overlap_frames = 0
    blocks = np.array_split(samples, block_count)
    for chunk in split_into_chunks(blocks, RATE, stride, use_vad=use_vad):
        assert chunk.start_frame == next_frame
        assert (overlap_frames + chunk.overlap_frames) * stride <= len(chunk.samples) <= 30 * RATE
        start = chunk.start_frame * stride
        end = start + len(chunk.samples)
        assert np.array_equal(chunk.samples, samples[start:end])
        if chunk.has_speech:
            spans.append([start / RATE, end / RATE])
        overlap_frames = chunk.overlap_frames
        next_frame = end // stride - overlap_frames
    assert end == len(samples)
    return np.reshape(spans, (-1, 2))


@pytest.mark.parametrize(
    ("seconds", "speech_spans", "expected"),
    [
        (0, [], []),
        (70, [], []),
        (4, [(1, 3)], [(0, 4)]),
        (9, [(3, 4), (5.2, 6)], [(2.7, 6.3)]),
        (9, [(3, 4), (5.6, 6)], [(2.7, 4.3), (5.3, 6.3)]),
        (100, [(29.9, 30.1), (58, 80)], [(29.6, 30.4), (57.7, 80.3)]),
        (70, [(0, 21), (21.4, 47), (47.4, 70)], [(0, 21.2), (21.2, 47.2), (47.2, 70)]),
    ],
)
def test_chunks_are_padded_speech_with_its_short_pauses(seconds, speech_spans, expected):
    actual = find_speech_spans(synthesise_recording(seconds, speech_spans))
    assert actual == pytest.approx(np.reshape(expected, (-1, 2)), abs=0.06)


def test_all_audio_is_speech_without_vad():
    assert find_speech_spans(synthesise_recording(9, [(3, 4)]), use_vad=False).tolist() == [[0, 9]]


@pytest.mark.parametrize("stride", [160, 1280])
@pytest.mark.parametrize("seed", range(4))
def test_chunks_contain_all_speech_whatever_the_block_sizes(seed, stride):
    durations = np.random.default_rng(seed).choice([0.1, 0.5, 1.4, 3, 29.5, 33], 12)
    speech_spans = durations.cumsum().reshape(-1, 2)
    samples = synthesise_recording(durations.sum() + seed, speech_spans)
    actual = find_speech_spans(samples, stride=stride)
    assert np.array_equal(find_speech_spans(samples, block_count=37, stride=stride), actual)
    for start, end in actual:
        samples[round(start * RATE) : round(end * RATE)] = 0
    assert not samples.any()
