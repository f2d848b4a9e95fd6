"""Model downloads, with huggingface_hub or the hub itself mocked."""

import re
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

import asrlm
from asrlm.acoustic.loading import resolve_acoustic_directory
from asrlm.acoustic.packaged_lm import find_packaged_lm
from asrlm.data.presets import MODEL_ALIASES, get_preset
from asrlm.runtime import hub
from tests.helpers import SAMPLE
from tests.mock_hub import MODEL_ID, serve_repository

LM_FILES = ["language_model/a.bin", "language_model/attrs.json"]


@pytest.fixture(autouse=True)
def use_temporary_assets_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", tmp_path / "assets")


def patch_repository(monkeypatch, file_names, file_size):
    """Make every repository list file_names, each of file_size bytes."""
    siblings = [{"rfilename": file_name} for file_name in file_names]
    model_info = huggingface_hub.ModelInfo(id="x", siblings=siblings)
    metadata = SimpleNamespace(size=file_size)
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: model_info)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url: metadata)


def test_resolve_model_directory_downloads_lm_only_on_request(monkeypatch, tmp_path):
    downloaded_files = []

    def record_download(repository, file_name, revision):
        downloaded_files.append(file_name)

    patch_repository(monkeypatch, ["config.json", "model.safetensors", *reversed(LM_FILES)], 1)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", record_download)
    hub.resolve_model_directory("some/model")
    assert downloaded_files == ["model.safetensors"]
    downloaded_files.clear()
    hub.resolve_model_directory("some/model", with_lm=True)
    assert downloaded_files == ["model.safetensors", *LM_FILES]


@pytest.mark.parametrize("model_id", sorted(set(MODEL_ALIASES.values())))
def test_every_request_for_preset_has_pinned_revision(monkeypatch, tmp_path, model_id):
    requested_revisions = []
    siblings = [{"rfilename": "config.json"}, {"rfilename": "model.safetensors"}]

    def patch_request(function_name, response):
        def record_request(*_, revision, **__):
            requested_revisions.append(revision)
            return response

        monkeypatch.setattr(huggingface_hub, function_name, record_request)

    patch_repository(monkeypatch, [], 1)
    patch_request("try_to_load_from_cache", None)
    patch_request("model_info", huggingface_hub.ModelInfo(id="x", siblings=siblings))
    patch_request("hf_hub_url", "")
    patch_request("snapshot_download", tmp_path)
    patch_request("hf_hub_download", None)
    assert resolve_acoustic_directory(model_id) == tmp_path
    assert requested_revisions == [get_preset(model_id).revision] * 5
    assert re.fullmatch("[0-9a-f]{40}", requested_revisions[0])


def test_cached_preset_ignores_newer_main_branch(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    model_id = MODEL_ALIASES["default"]
    pinned_revision, main_revision = get_preset(model_id).revision, "0" * 40
    repository = tmp_path / f"models--{model_id.replace('/', '--')}"
    for revision in (pinned_revision, main_revision):
        snapshot = repository / "snapshots" / revision
        snapshot.mkdir(parents=True)
        for file_name in (
            "config.json",
            "processor_config.json",
            "tokenizer.json",
            "model.safetensors",
        ):
            (snapshot / file_name).touch()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(main_revision)
    assert hub.resolve_model_directory(model_id).name == main_revision
    assert resolve_acoustic_directory(model_id).name == pinned_revision


def test_failed_download_reports_size_and_advises_small_model(run, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError("no route\nto host")

    patch_repository(monkeypatch, ["config.json", "model.safetensors"], 2_400_000_000)
    monkeypatch.setattr(hub, "_find_in_cache", lambda name, revision: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", raise_connection_error)
    result = run("transcribe", SAMPLE)
    assert (result.status, result.out) == (1, "")
    size_line, error_line = result.err.splitlines()
    assert "2,400 MB" in size_line
    assert "--model small" in error_line


@pytest.mark.parametrize("model", [".", "./no/such/directory"])
def test_invalid_model_directory_gives_one_error_line(run, model):
    result = run("transcribe", SAMPLE, "--model", model)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert result.err.startswith(f"error: {model}: ")


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A hub whose model has vocab.json as its only tokenizer file, alphabet.json and no LM."""
    names = ("config.json", "preprocessor_config.json", "vocab.json", "alphabet.json")
    files = dict.fromkeys((*names, "pytorch_model.bin"), b"{}")
    with serve_repository(monkeypatch, tmp_path, files) as server:
        yield server


def test_downloaded_model_without_lm_needs_no_request(server):
    directory = hub.resolve_model_directory(MODEL_ID)
    server.requested_paths.clear()
    assert hub.resolve_model_directory(MODEL_ID) == directory
    assert find_packaged_lm(MODEL_ID) is None
    assert not server.requested_paths


def test_model_that_another_program_cached_loads_offline(server, monkeypatch):
    directory = Path(huggingface_hub.snapshot_download(MODEL_ID))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert hub.resolve_model_directory(MODEL_ID) == directory
    assert find_packaged_lm(MODEL_ID) is None


def test_lm_that_is_not_downloaded_is_an_error_offline(server, monkeypatch):
    server.files["language_model/a.arpa"] = b"lm"
    hub.resolve_model_directory(MODEL_ID)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(asrlm.InputError, match="its LM is not cached"):
        find_packaged_lm(MODEL_ID)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    assert find_packaged_lm(MODEL_ID).path.read_bytes() == b"lm"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert find_packaged_lm(MODEL_ID).path.name == "a.arpa"


def test_gated_model_asks_for_login(server):
    server.is_gated = True
    with pytest.raises(asrlm.InputError, match="it is gated.*hf auth login"):
        hub.resolve_model_directory(MODEL_ID)
    with pytest.raises(asrlm.InputError, match="no such directory or public model"):
        hub.resolve_model_directory("owner/other")
