"""Saving and loading neural LMs."""

import numpy as np
import pytest

import asrlm
from asrlm.data.model_file import read_model, write_model
from tests.helpers import SENTENCES
from tests.lm.neural_models import get_trained_lm

CORRUPT_VALUES = {
    "hidden": 10**9,
    "layers": 10**9,
    "order": 10**9,
    "classes": 3,
    "network": "gru",
    "embedding": "wide",
    "output_bias": np.full(10, np.nan, np.float32),
    "unigram": np.zeros(2, np.float32),
}


@pytest.mark.parametrize(("quantise", "tolerance"), [(False, 0), (True, 0.2)])
def test_save_and_load_preserve_scores(tmp_path, neural_lm, quantise, tolerance):
    neural_lm.save(tmp_path / "lm", quantise=quantise)
    loaded_lm = asrlm.load_lm(tmp_path / "lm")
    assert loaded_lm.kind == neural_lm.kind
    expected = neural_lm.score(SENTENCES[4])
    assert loaded_lm.score(SENTENCES[4]) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(("key", "value"), CORRUPT_VALUES.items(), ids=CORRUPT_VALUES)
def test_load_rejects_corrupt_file(tmp_path, key, value):
    get_trained_lm("ffnn").save(tmp_path / "lm")
    with read_model(tmp_path / "lm") as (header, mapped_arrays):
        arrays = {name: array.copy() for name, array in mapped_arrays.items()}
        section = arrays if isinstance(value, np.ndarray) else header
        section[key] = value
        write_model(tmp_path / "bad", "lstm", header, arrays)
    with pytest.raises(asrlm.InputError, match="bad: the model file is damaged"):
        asrlm.load_lm(tmp_path / "bad")
