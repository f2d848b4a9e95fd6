"""The Granite and Parakeet networks in float32 and int8, against transformers."""

import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
import transformers
from huggingface_hub import constants
from tokenizers import Tokenizer, models

import asrlm
from asrlm.acoustic.conformer import network as conformer_network
from asrlm.acoustic.conformer import packing, quantisation
from asrlm.acoustic.granite.network import GraniteNetwork
from asrlm.acoustic.huggingface import HuggingFaceNetwork
from asrlm.acoustic.loading import load_acoustic_network, resolve_acoustic_directory
from asrlm.acoustic.network import iter_log_probs
from asrlm.acoustic.parakeet.network import ParakeetNetwork
from asrlm.audio.features import LogMel
from asrlm.data.presets import GRANITE_MODEL, get_preset
from asrlm.data.sparse_matrix import to_dense
from asrlm.runtime import int8
from asrlm.runtime.hub import is_model_local
from tests.audio.helpers import extract_granite_features
from tests.helpers import SAMPLE, SAMPLE_TEXT

SPEECH = np.tile(soundfile.read(SAMPLE, dtype="float32")[0], 4)
WAVEFORMS = [SPEECH[:length] for length in (1600, 200_000, 16_001, 30_719, 70_000)]


GRANITE_EXTRACTOR_CONFIG = {
    "sampling_rate": 16000,
    "num_mel_bins": 80,
    "win_length": 400,
    "hop_length": 160,
    "n_fft": 512,
    "delta_win_length": 3,
    "logmel_floor_db": 8.0,
}

requires_granite = pytest.mark.skipif(
    not is_model_local(GRANITE_MODEL, get_preset(GRANITE_MODEL).revision),
    reason="needs the granite preset in the Hugging Face cache",
)


def build_granite(directory):
    """Return a small model and its feature extractor, whose settings are saved in directory."""
    encoder_config = {
        "vocab_size": 256,
        "hidden_size": 256,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "intermediate_size": 320,
        "context_size": 24,
        "subsample_layers": [0, 1],
    }
    config = transformers.GraniteSpeech5CTCConfig(
        vocab_size=256, pad_token_id=3, encoder_config=encoder_config
    )
    processor_config = {"feature_extractor": GRANITE_EXTRACTOR_CONFIG}
    (directory / "processor_config.json").write_text(json.dumps(processor_config))
    return transformers.GraniteSpeech5ForCTC(config), extract_granite_features


def build_parakeet(directory):
    """Return a small model and its feature extractor, whose settings are saved in directory."""
    encoder_config = {
        "hidden_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 320,
        "subsampling_conv_channels": 32,
    }
    config = transformers.ParakeetCTCConfig(
        vocab_size=4, pad_token_id=3, encoder_config=encoder_config
    )
    transformers.ParakeetFeatureExtractor().save_pretrained(directory)
    return transformers.ParakeetForCTC(config), LogMel()


MODEL_BUILDERS = {GraniteNetwork: build_granite, ParakeetNetwork: build_parakeet}


@torch.inference_mode()
def compute_log_probs(model, features):
    return model.eval()(torch.from_numpy(features)[None]).logits[0].log_softmax(-1).numpy()


@pytest.fixture(scope="module", params=MODEL_BUILDERS)
def reference(request, tmp_path_factory):
    """The directory of a model with no parameter left at 0 or 1, and transformers' outputs."""
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("model")
    model, extract_features = MODEL_BUILDERS[request.param](directory)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor += torch.randn(tensor.shape) * (0.3 if "bias_" in name else 0.1)
    vocabulary = models.WordLevel({"<unk>": 0, "▁a": 1, "b": 2, "<pad>": 3}, "<unk>")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(vocabulary), pad_token="<pad>"
    )
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    log_probs = [compute_log_probs(model, extract_features(waveform)) for waveform in WAVEFORMS]
    return SimpleNamespace(network_type=request.param, directory=directory, log_probs=log_probs)


@pytest.fixture(params=["int8", "int8-avx2"])
def int8_cache(request, monkeypatch, tmp_path):
    """Select each int8 precision, which any AVX2 CPU can run, and return an empty cache path."""
    if not torch.cpu.get_capabilities().get("avx2"):
        pytest.skip("needs AVX2")
    monkeypatch.setattr(int8, "has_vnni", lambda: request.param == "int8")
    monkeypatch.setattr(conformer_network, "select_acoustic_precision", lambda _: request.param)
    monkeypatch.setattr(conformer_network, "select_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache"


def copy_with_encoder_settings(source, destination, **settings):
    shutil.copytree(source, destination)
    config = json.loads((source / "config.json").read_text())
    config["encoder_config"] |= settings
    (destination / "config.json").write_text(json.dumps(config))
    return str(destination)


def test_float32_output_matches_transformers(reference, monkeypatch):
    monkeypatch.setenv("ASRLM_FLOAT32", "1")
    network = load_acoustic_network(str(reference.directory))
    assert (type(network), network.precision) == (reference.network_type, "float32")
    assert (network.labels.blank, network.labels.frame_seconds) == (3, 0.08)
    for actual, expected in zip(network(WAVEFORMS), reference.log_probs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_batch_with_gaps_matches_transformers_in_float32(reference, monkeypatch):
    monkeypatch.setenv("ASRLM_FLOAT32", "1")
    monkeypatch.setattr(packing, "_OUTPUT_ROW_MULTIPLE", 1)
    network = load_acoustic_network(str(reference.directory))
    network.precision = "bfloat16"  # This selects the packing. The weights stay in float32.
    for actual, expected in zip(network(WAVEFORMS), reference.log_probs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_bfloat16_output_is_close(reference, monkeypatch):
    monkeypatch.setattr(conformer_network, "select_acoustic_precision", lambda _: "bfloat16")
    monkeypatch.setattr(packing, "_OUTPUT_ROW_MULTIPLE", 1)
    network = load_acoustic_network(str(reference.directory))
    actual = np.concatenate(list(iter_log_probs(network, WAVEFORMS[2:4])))
    expected = np.concatenate(reference.log_probs[2:4])
    assert 0 < np.std(actual - expected) < 0.1 * np.std(expected)


def test_int8_output_is_close_and_independent_of_batch(reference, int8_cache, three_threads):
    network = load_acoustic_network(str(reference.directory))
    batched = list(iter_log_probs(network, WAVEFORMS * 3))
    for index, waveform in enumerate(WAVEFORMS):
        (unbatched,) = iter_log_probs(network, [waveform])
        assert all(np.array_equal(unbatched, copy) for copy in batched[index :: len(WAVEFORMS)])
    actual = np.concatenate(batched[: len(WAVEFORMS)])
    expected = np.concatenate(reference.log_probs)
    assert 0 < np.std(actual - expected) < 0.15 * np.std(expected)


def test_int8_cache_is_reused_unless_damaged_stale_or_unwritable(
    reference, int8_cache, monkeypatch
):
    quantise_modules = quantisation._quantise_modules
    calls = []

    def record_call(modules, float32_module):
        calls.append(modules)
        return quantise_modules(modules, float32_module)

    def load_and_run():
        return load_acoustic_network(str(reference.directory))(WAVEFORMS[2:3])[0].tolist()

    monkeypatch.setattr(quantisation, "_quantise_modules", record_call)
    expected = load_and_run()
    assert (load_and_run(), len(calls)) == (expected, 1)
    (cache_file,) = int8_cache.rglob("*.safetensors")
    cache_file.write_bytes(cache_file.read_bytes()[:-100])
    assert (load_and_run(), len(calls)) == (expected, 2)
    (reference.directory / "model.safetensors").touch()
    assert (load_and_run(), len(calls)) == (expected, 3)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", cache_file / "not a directory")
    assert (load_and_run(), len(calls)) == (expected, 4)


def write_preserving_mtime(path, contents):
    status = path.stat()
    replacement = path.with_suffix(".new")  # The original may be memory-mapped.
    replacement.write_bytes(contents)
    os.utime(replacement, ns=(status.st_atime_ns, status.st_mtime_ns))
    replacement.replace(path)


@pytest.mark.parametrize("reference", [ParakeetNetwork], indirect=True)
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-400_000] + bytes(200_000) + data[-200_000:],
        lambda data: data[:-300_000] + bytes([data[-300_000] ^ 1]) + data[-299_999:],
        lambda data: data.replace(b'"F32"', b'"I32"', 1),
        lambda data: data.replace(b'.bias"', b'.bjas"', 1),
    ],
    ids=["empty", "zeroed", "one bit", "dtype", "name"],
)
def test_int8_cache_is_rebuilt_after_damage_that_keeps_its_mtime(reference, int8_cache, damage):
    def load_and_run():
        return load_acoustic_network(str(reference.directory))(WAVEFORMS[2:3])[0].tolist()

    expected = load_and_run()
    (cache_file,) = int8_cache.rglob("*.safetensors")
    damaged_contents = damage(cache_file.read_bytes())
    write_preserving_mtime(cache_file, damaged_contents)
    assert load_and_run() == expected
    assert cache_file.read_bytes() != damaged_contents


@pytest.mark.parametrize("reference", [ParakeetNetwork], indirect=True)
def test_int8_cache_is_stale_after_weights_change_with_same_mtime(reference, int8_cache, tmp_path):
    name = copy_with_encoder_settings(reference.directory, tmp_path / "copy")
    (original,) = load_acoustic_network(name)(WAVEFORMS[2:3])
    weights_path = tmp_path / "copy" / "model.safetensors"
    write_preserving_mtime(weights_path, weights_path.read_bytes()[:-100_000] + bytes(100_000))
    (actual,) = load_acoustic_network(name)(WAVEFORMS[2:3])
    assert not np.array_equal(actual, original)


@pytest.mark.parametrize("reference", [ParakeetNetwork], indirect=True)
def test_unsupported_variant_falls_back_to_transformers(reference, tmp_path):
    name = copy_with_encoder_settings(reference.directory, tmp_path / "gelu", hidden_act="gelu")
    network = load_acoustic_network(name)
    assert (type(network), network.stride) == (HuggingFaceNetwork, 1280)


def test_missing_tensors_raise_input_error(reference, tmp_path):
    name = copy_with_encoder_settings(reference.directory, tmp_path / "deep", num_hidden_layers=5)
    with pytest.raises(asrlm.InputError, match="deep: not a usable model"):
        load_acoustic_network(name)


@pytest.mark.parametrize("reference", [GraniteNetwork], indirect=True)
def test_granite_network_declines_untied_output_layer(reference):
    config = json.loads((reference.directory / "config.json").read_text())
    config["tie_word_embeddings"] = False
    assert GraniteNetwork.load("untied", reference.directory, config) is None


@requires_granite
def test_granite_preset_matches_transformers_and_its_tokenizer(monkeypatch):
    directory = resolve_acoustic_directory(GRANITE_MODEL)
    waveform = SPEECH[: len(SPEECH) // 4]
    model = transformers.AutoModelForCTC.from_pretrained(directory, dtype=torch.float32)
    expected = compute_log_probs(model, extract_granite_features(waveform))
    del model
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    expected_text = tokenizer.decode(expected.argmax(axis=1).tolist(), skip_special_tokens=True)
    assert expected_text == f"{SAMPLE_TEXT.capitalize()}."

    acoustic = asrlm.AcousticModel()
    assert (acoustic.labels.blank, acoustic.labels.scheme.boundary_marker) == (0, "▁")
    assert asrlm.Decoder(acoustic.labels).greedy(acoustic.emit(waveform, 16000)) == expected_text
    monkeypatch.setenv("ASRLM_FLOAT32", "1")
    (actual,) = load_acoustic_network(GRANITE_MODEL)([waveform])
    np.testing.assert_allclose(to_dense(actual).clip(-16), expected.clip(-16), atol=0.02)
