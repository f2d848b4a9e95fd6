import os
import subprocess
import sys

import librosa
import numpy as np
import pytest
from huggingface_hub import constants

from asrlm.audio.mel_filters import load_mel_filters
from tests.helpers import ROOT

EXPECTED_FILTERS = librosa.filters.mel(sr=16000, n_fft=512, n_mels=80, dtype=np.float64)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path)
    return tmp_path


def is_librosa_imported_by_filters(cache_directory, **environment):
    """Load the filters in a new process, and return whether that imported librosa."""
    code = (
        "import sys; from asrlm.audio.mel_filters import load_mel_filters; "
        "load_mel_filters(16000, 512, 80); print('librosa' in sys.modules)"
    )
    environment |= {"HF_ASSETS_CACHE": str(cache_directory), "PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    return output.strip() == b"True"


def test_cached_filters_are_used_without_importing_librosa(cache_directory):
    assert np.array_equal(load_mel_filters(16000, 512, 80), EXPECTED_FILTERS)
    assert np.array_equal(load_mel_filters(16000, 512, 80), EXPECTED_FILTERS)
    assert not is_librosa_imported_by_filters(cache_directory)


def test_each_configuration_has_its_own_cache_file(cache_directory):
    load_mel_filters(16000, 512, 80)
    assert not np.array_equal(load_mel_filters(8000, 512, 80), EXPECTED_FILTERS)
    assert len(list(cache_directory.glob("asrlm/*"))) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-8], lambda data: data[:100] + b"\xff" + data[101:]],
    ids=["empty", "truncated", "modified"],
)
def test_damaged_cache_file_is_rewritten(cache_directory, damage):
    load_mel_filters(16000, 512, 80)
    (path,) = cache_directory.glob("asrlm/*")
    expected_contents = path.read_bytes()
    path.write_bytes(damage(expected_contents))
    assert np.array_equal(load_mel_filters(16000, 512, 80), EXPECTED_FILTERS)
    assert path.read_bytes() == expected_contents


def test_unwritable_cache_is_bypassed(cache_directory):
    (cache_directory / "asrlm").write_text("not a directory")
    assert np.array_equal(load_mel_filters(16000, 512, 80), EXPECTED_FILTERS)


def test_filters_are_computed_when_numba_has_no_cache_directory(cache_directory):
    assert is_librosa_imported_by_filters(
        cache_directory, NUMBA_CACHE_DIR="", NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator"
    )
