import librosa
import numpy as np
import pytest
import torch
from huggingface_hub import constants
from transformers import ParakeetFeatureExtractor, audio_utils

from asrlm.audio.features import LogMel, StackedLogMel
from asrlm.audio.mel_filters import convert_hz_to_mel
from asrlm.audio.reading import read_audio
from tests.audio.helpers import extract_granite_features
from tests.helpers import SAMPLE


@pytest.mark.parametrize("sample_count", [1600, 16001, 60159])
def test_log_mel_matches_parakeet_feature_extractor(sample_count):
    samples = read_audio(SAMPLE)[0][2000 : 2000 + sample_count]
    extracted = ParakeetFeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt")
    expected = extracted["input_features"][extracted["attention_mask"].bool()].numpy()
    np.testing.assert_allclose(LogMel()(samples), expected, atol=1e-3)


@pytest.mark.parametrize("sample_count", [1600, 1760, 1761, 16001, 60159])
@pytest.mark.parametrize("gain", [1, 1e-4])
def test_stacked_log_mel_matches_reference(sample_count, gain):
    samples = read_audio(SAMPLE)[0][2000 : 2000 + sample_count] * gain
    extractor = StackedLogMel(rate=16000, bands=80, window=400, hop=160, fft=512, dynamic_range=8)
    np.testing.assert_allclose(extractor(samples), extract_granite_features(samples), atol=1e-4)


@pytest.mark.parametrize(("rate", "bands"), [(16000, 80), (16000, 128), (8000, 40), (16000, 300)])
@pytest.mark.filterwarnings("ignore:Empty filters")
def test_mel_spectrogram_matches_librosa(tmp_path, monkeypatch, rate, bands):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path)
    noise = np.random.default_rng(0).normal(size=2000)
    filters = librosa.filters.mel(sr=rate, n_fft=512, n_mels=bands)
    power = audio_utils.spectrogram(
        noise, np.pad(np.hanning(400), 56), 512, 160, power=2, center=False
    )
    expected = (filters @ power).T
    (actual,) = LogMel(rate, bands)._spectrogram([noise], [len(expected)], torch.device("cpu"))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("hertz", [0, 440, 1000, 8000])
def test_convert_hz_to_mel_matches_librosa(hertz):
    assert convert_hz_to_mel(hertz) == pytest.approx(librosa.hz_to_mel(hertz))
