from pkgutil import resolve_name

import pytest

import asrlm
from asrlm.acoustic import loading


def load_fake_network(name, directory, config):
    return ("fake", name) if config["is_supported"] else None


def load_fallback_network(name, directory, config):
    return ("fallback", name)


def test_every_row_of_network_loaders_names_a_function():
    assert all(callable(resolve_name(loader_name)) for _, loader_name in loading.NETWORK_LOADERS)


@pytest.mark.parametrize(
    ("config", "expected_loader"),
    [
        ('{"model_type": "fake", "is_supported": true}', "fake"),
        ('{"model_type": "fake", "is_supported": false}', "fallback"),
        ('{"model_type": "other"}', "fallback"),
        ("[]", "fallback"),
    ],
)
def test_load_acoustic_network_imports_only_matching_rows(
    tmp_path, monkeypatch, config, expected_loader
):
    rows = (
        ("unused", "module_that_does_not_exist:load_network"),
        ("fake", f"{__name__}:load_fake_network"),
        (None, f"{__name__}:load_fallback_network"),
    )
    monkeypatch.setattr(loading, "NETWORK_LOADERS", rows)
    (tmp_path / "config.json").write_text(config)
    assert loading.load_acoustic_network(str(tmp_path)) == (expected_loader, str(tmp_path))


@pytest.mark.parametrize(
    ("name", "has_advice"), [("default", True), ("small", False), ("owner/model", False)]
)
def test_failed_download_of_default_model_advises_small_model(monkeypatch, name, has_advice):
    def raise_download_error(name, revision):
        raise asrlm.InputError(f"{name}: cannot download the model")

    monkeypatch.setattr(loading, "resolve_model_directory", raise_download_error)
    with pytest.raises(asrlm.InputError, match="cannot download the model") as error:
        asrlm.AcousticModel(name)
    assert ("`model='small'` (380 MB)" in str(error.value)) == has_advice
