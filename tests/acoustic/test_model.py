"""AcousticModel's handling of the gaps between speech, with BeepNetwork."""

import numpy as np
import pytest

import asrlm
from asrlm.acoustic.model import Recording
from asrlm.audio.reading import iter_audio_blocks
from tests import beeps
from tests.beeps import RATE, STRIDE

pytestmark = pytest.mark.usefixtures("beep_network")

GAP = "." * 40  # A full stop is one second of silence.


def test_gaps_bypass_the_network_and_separate_words_at_their_times():
    samples = beeps.synthesise_beeps(f"{GAP}cat{GAP}dog{GAP}")
    words = asrlm.Recognizer("model").transcribe(samples, RATE).words
    assert beeps.pop_processed_seconds() < 2
    assert [word.text for word in words] == ["cat", "dog"]
    assert [word.start for word in words] == pytest.approx([40.5, 80.8], abs=0.05)
    assert [word.end for word in words] == pytest.approx([40.72, 81.02], abs=0.05)


def test_concurrent_reading_keeps_order_and_errors_and_excludes_generators():
    recognizer = asrlm.Recognizer("model")
    recognizer.acoustic.network.precision = "bfloat16"
    texts = ["a cat", "a dog", "a log"] * 7
    waveforms = list(map(beeps.synthesise_beeps, texts))
    long_waveform = beeps.synthesise_beeps("sat...." * 12)  # More chunks than are read ahead.
    errors = []
    inputs = [long_waveform, "missing.wav", *waveforms]
    transcripts = recognizer.transcribe_all(inputs, RATE, on_error=errors.append)
    assert [item.text for item in transcripts] == [" ".join(["sat"] * 12), "", *texts]
    assert len(errors) == 1

    def iter_in_one_buffer():
        buffer = waveforms[0].copy()
        for waveform in waveforms:
            buffer[:] = waveform
            yield buffer

    assert [item.text for item in recognizer.transcribe_all(iter_in_one_buffer(), RATE)] == texts


def test_network_receives_noise_only_without_vad():
    noise = np.random.default_rng(0).normal(0, 1e-4, 5 * RATE)
    assert len(asrlm.AcousticModel("model").emit(noise, RATE)) == len(noise) // STRIDE
    assert beeps.pop_processed_seconds() == 0
    asrlm.AcousticModel("model", vad=False).emit(noise, RATE)
    assert beeps.pop_processed_seconds() == 5


@pytest.mark.parametrize("start_seconds", [0, 0.6, 20, 41, 81])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_emissions_do_not_depend_on_batch_or_resuming(start_seconds, precision):
    model = asrlm.AcousticModel("model")
    model.network.precision = precision  # With bfloat16, the recordings are read concurrently.
    samples = beeps.synthesise_beeps(f"a cat{GAP}a dog{GAP}sat")
    start_frame = round(start_seconds * RATE / STRIDE)
    recordings = [
        Recording(iter_audio_blocks(beeps.synthesise_beeps("a log"), RATE)),
        Recording(iter_audio_blocks(samples, RATE), start_frame),
    ]
    all_emissions = model.emit_all(recordings, are_independent=True)
    _, actual = [np.concatenate(list(chunks)) for chunks in all_emissions]
    assert np.array_equal(actual, model.emit(samples, RATE)[start_frame:])
