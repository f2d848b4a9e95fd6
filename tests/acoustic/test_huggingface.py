"""CTC models that transformers runs: small random ones of several families, and wav2vec2-base."""

import json

import numpy as np
import pytest
import soundfile
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

import asrlm
from asrlm.acoustic.huggingface import HuggingFaceNetwork
from asrlm.acoustic.loading import load_acoustic_network
from asrlm.runtime.device import select_acoustic_precision, select_device
from tests.helpers import SAMPLE, SAMPLE_TEXT
from tests.mock_hub import MODEL_ID, serve_repository

NOISE = np.random.default_rng(0).normal(scale=0.1, size=16_160).astype(np.float32)
VOCABULARY = {"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "|": 4, "a": 5, "b": 6}
FRENCH_VOCABULARY = {"é": 0, "ç": 1, "a": 2, "|": 3, "<unk>": 4, "<pad>": 5}
ENCODER_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
OUTPUT_SETTINGS = {"vocab_size": len(VOCABULARY), "pad_token_id": 1}


def build_wav2vec2(**settings):
    config = transformers.Wav2Vec2Config(
        **ENCODER_SIZES | OUTPUT_SETTINGS | settings, conv_dim=[8] * 7, do_stable_layer_norm=True
    )
    return transformers.Wav2Vec2ForCTC(config), transformers.Wav2Vec2FeatureExtractor()


def build_lasr():
    encoder_config = ENCODER_SIZES | {"subsampling_conv_channels": 8}
    config = transformers.LasrCTCConfig(**OUTPUT_SETTINGS, encoder_config=encoder_config)
    return transformers.LasrForCTC(config), transformers.LasrFeatureExtractor()


def build_parakeet():
    encoder_config = ENCODER_SIZES | {"subsampling_conv_channels": 8}
    config = transformers.ParakeetCTCConfig(**OUTPUT_SETTINGS, encoder_config=encoder_config)
    return transformers.ParakeetForCTC(config), transformers.ParakeetFeatureExtractor()


def build_wav2vec2_bert():
    config = transformers.Wav2Vec2BertConfig(**ENCODER_SIZES, **OUTPUT_SETTINGS)
    return transformers.Wav2Vec2BertForCTC(config), transformers.SeamlessM4TFeatureExtractor()


def save_model(directory, model, extractor, vocabulary=VOCABULARY, **tokenizer_options):
    model.save_pretrained(directory)
    extractor.save_pretrained(directory)
    vocabulary_path = directory / "vocab.json"
    vocabulary_path.write_text(json.dumps(vocabulary))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(vocabulary_path, **tokenizer_options)
    tokenizer.save_pretrained(directory)
    return str(directory)


@torch.inference_mode()
def compute_log_probs(model, extractor, waveform):
    inputs = extractor(waveform, sampling_rate=16000, return_tensors="pt")
    return model.eval()(**inputs).logits[0].log_softmax(-1).numpy()


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "build_model",
    [
        build_lasr,
        lambda: build_wav2vec2(conv_kernel=[10, 3, 3, 3, 3, 2, 16]),
        lambda: build_wav2vec2(conv_kernel=[10, 3, 3, 3, 3, 2, 40]),
    ],
    ids=["lasr", "window of 165 ms", "window of 405 ms"],
)
def test_clip_shorter_than_convolutions_has_empty_text(tmp_path, build_model):
    name = save_model(tmp_path, *build_model())
    recognizer = asrlm.Recognizer(name, vad=False)
    assert recognizer.transcribe(NOISE[:2000], 16000).text == ""
    assert len(recognizer.acoustic.network([NOISE])[0]) > 0


@pytest.mark.parametrize(
    ("build_model", "sample_count", "padded_frame_count"),
    [(build_wav2vec2_bert, 16_080, 0), (build_parakeet, 12_800, 1)],
)
def test_model_receives_attention_mask(build_model, sample_count, padded_frame_count):
    model, extractor = build_model()
    network = HuggingFaceNetwork("model", model, extractor, VOCABULARY, 1)
    expected = compute_log_probs(model.cpu(), extractor, NOISE[:sample_count])
    (actual,) = network([NOISE[:sample_count]])
    np.testing.assert_array_equal(actual, expected[: len(expected) - padded_frame_count])


@pytest.mark.parametrize("first_stride", [5, 6, 8, 15])
def test_stride_is_product_of_convolution_strides(first_stride):
    model, extractor = build_wav2vec2(conv_stride=[first_stride, 2, 2, 2, 2, 2, 2])
    assert HuggingFaceNetwork("model", model, extractor, VOCABULARY, 1).stride == 64 * first_stride


@pytest.mark.parametrize(("settings", "expected"), [({}, 1), ({"blank_token_id": 0}, 0)])
def test_blank_token_id_overrides_padding_token(tmp_path, settings, expected):
    name = save_model(tmp_path, *build_wav2vec2(**settings))
    assert load_acoustic_network(name).labels.blank == expected


def test_missing_layer_raises_input_error(tmp_path):
    name = save_model(tmp_path, *build_wav2vec2())
    weights = load_file(tmp_path / "model.safetensors")
    kept_weights = {key: tensor.clone() for key, tensor in weights.items() if "q_proj" not in key}
    save_file(kept_weights, tmp_path / "model.safetensors")
    with pytest.raises(asrlm.InputError, match="q_proj.weight is missing"):
        load_acoustic_network(name)


@pytest.fixture
def mms_directory(tmp_path):
    """A model in the layout of MMS, whose default language is English."""
    directory = tmp_path / "mms"
    vocabularies = {"eng": VOCABULARY, "fra": FRENCH_VOCABULARY, "deu": VOCABULARY}
    save_model(directory, *build_wav2vec2(adapter_attn_dim=4), vocabularies, target_lang="eng")
    french_model, _ = build_wav2vec2(adapter_attn_dim=4, vocab_size=len(FRENCH_VOCABULARY))
    save_file(french_model._get_adapters(), directory / "adapter.fra.safetensors")
    return directory


def test_language_selects_adapter_and_vocabulary(mms_directory, monkeypatch, tmp_path, caplog):
    model = transformers.Wav2Vec2ForCTC.from_pretrained(mms_directory)
    model.load_adapter("fra")
    expected = compute_log_probs(model, transformers.Wav2Vec2FeatureExtractor(), NOISE)
    files = {path.name: path.read_bytes() for path in mms_directory.iterdir()}
    with serve_repository(monkeypatch, tmp_path, files) as server:
        assert asrlm.AcousticModel(MODEL_ID).labels.names == tuple(VOCABULARY)
        assert "transcribing 'eng'" in caplog.text
        assert not any("adapter" in path for path in server.requested_paths)
        asrlm.AcousticModel(MODEL_ID, language="FRA")
        with pytest.raises(asrlm.InputError, match="has no adapter.deu.safetensors"):
            asrlm.AcousticModel(MODEL_ID, language="deu")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    acoustic = asrlm.Recognizer(MODEL_ID, language="fra").acoustic
    assert (acoustic.labels.names, acoustic.labels.blank) == (tuple(FRENCH_VOCABULARY), 5)
    np.testing.assert_allclose(acoustic.network([NOISE])[0], expected, atol=1e-5)


def test_unknown_language_raises_input_error(mms_directory, tmp_path):
    with pytest.raises(asrlm.InputError, match="`language='fr'`.* 3 codes, such as fra$"):
        asrlm.AcousticModel(mms_directory, language="fr")
    name = save_model(tmp_path / "english", *build_wav2vec2())
    with pytest.raises(asrlm.InputError, match="no language adapters"):
        asrlm.AcousticModel(name, language="eng")


def test_int8_wav2vec2_agrees_with_float32(monkeypatch):
    if select_acoustic_precision(select_device()) == "float32":
        pytest.skip("needs AVX2 or AVX-512 VNNI, and no GPU")
    int8_model = asrlm.AcousticModel("small")
    monkeypatch.setenv("ASRLM_FLOAT32", "1")
    float32_model = asrlm.AcousticModel("small")
    assert int8_model.network.precision != float32_model.network.precision == "float32"
    samples, rate = soundfile.read(SAMPLE, dtype="float32")
    actual, expected = int8_model.emit(samples, rate), float32_model.emit(samples, rate)
    assert asrlm.Decoder(int8_model.labels).greedy(actual) == SAMPLE_TEXT
    assert (actual.argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.9


def test_commands_take_language(run, mms_directory):
    options = ("--model", mms_directory, "--language", "fra")
    assert run("emit", SAMPLE, *options, "-o", "x.npz").status == 0
    transcription = run("transcribe", SAMPLE, *options)
    assert "é" in transcription.out or "ç" in transcription.out
    assert run("decode", "x.npz").out.endswith(transcription.out)
    assert run("align", SAMPLE, "ça", *options).status == 0
    assert "--language fr;" in run("transcribe", SAMPLE, *options[:3], "fr").err
