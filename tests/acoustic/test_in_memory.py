"""Recognizer with a model that is already loaded."""

import numpy as np
import pytest
import torch
import transformers

import asrlm
from asrlm.acoustic.compact.weights import AcousticWeights
from tests import beeps
from tests.acoustic.test_huggingface import NOISE, build_wav2vec2, save_model


def test_transformers_model_gives_emissions_of_its_directory_and_is_unchanged(tmp_path):
    model, extractor = build_wav2vec2()
    model.config.do_stable_layer_norm = False  # This variant is quantised.
    model = transformers.Wav2Vec2ForCTC(model.config).to(torch.bfloat16).train()
    directory = save_model(tmp_path, model, extractor)
    processor = transformers.AutoProcessor.from_pretrained(directory)
    original_repr = repr(model)

    actual = asrlm.Recognizer((model, processor), vad=False)
    expected = asrlm.Recognizer(directory, vad=False)
    np.testing.assert_array_equal(actual.emit(NOISE, 16000), expected.emit(NOISE, 16000))
    assert actual.transcribe(NOISE, 16000).text == expected.transcribe(NOISE, 16000).text
    assert (repr(model), model.training, model.dtype) == (original_repr, True, torch.bfloat16)

    for invalid_model in (model, (processor, model), (model.base_model, processor), None):
        with pytest.raises(asrlm.InputError, match="`model` must be"):
            asrlm.Recognizer(invalid_model)


def test_acoustic_model_is_shared_and_keeps_its_vad(beep_network):
    model = asrlm.AcousticModel("model")
    assert asrlm.Recognizer(model).acoustic is model
    recognizer = asrlm.Recognizer(model, vad=False)
    assert recognizer.transcribe(beeps.synthesise_beeps("a cat"), beeps.RATE).text == "a cat"
    assert (recognizer.acoustic.use_vad, model.use_vad) == (False, True)
    with pytest.raises(asrlm.InputError, match="`language` needs"):
        asrlm.Recognizer(model, language="fra")


def test_trained_weights_give_emissions_of_their_directory(tmp_path):
    utterances = []
    for index, text in enumerate(["a cat", "the dog", "a mat", "the cat"]):
        beeps.save_beeps(tmp_path / f"{index}.wav", text)
        utterances.append(asrlm.Utterance(str(index), str(tmp_path / f"{index}.wav"), text=text))
    options = asrlm.AcousticOptions(epochs=1, hidden=16, layers=1)
    weights = asrlm.train_acoustic_model(utterances, options, dev=utterances[:1])
    assert isinstance(weights, AcousticWeights)
    weights.network.train()
    weights.save(tmp_path / "model")

    expected = asrlm.Recognizer(tmp_path / "model").emit(NOISE, 16000)
    np.testing.assert_allclose(asrlm.Recognizer(weights).emit(NOISE, 16000), expected, atol=0.02)
    assert weights.network.training
