"""The container format of model files."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import asrlm
from asrlm.data.model_file import read_model, write_model


def test_write_model_writes_safetensors_with_checksum(tmp_path):
    expected = {"a": np.arange(3, dtype=np.uint8), "b": np.ones((2, 3), np.float32).T}
    write_model(tmp_path / "model", "other", {}, expected)
    actual = load_file(tmp_path / "model")
    assert all(np.array_equal(actual[name], expected[name]) for name in expected)

    (tmp_path / "corrupt").write_bytes((tmp_path / "model").read_bytes()[:-1] + b"\xff")
    with pytest.raises(asrlm.InputError, match="checksum"), read_model(tmp_path / "corrupt"):
        pass
