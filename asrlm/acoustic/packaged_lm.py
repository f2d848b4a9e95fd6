"""The n-gram LM that is packaged with a model, in the layout of Wav2Vec2ProcessorWithLM."""

import os
from pathlib import Path
from typing import NamedTuple

from asrlm.data.presets import MODEL_ALIASES
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, read_json

_LM_PATTERNS = ("*.bin", "*.binary", "*.arpa", "*.arpa.gz")  # In order of preference.
_DECODER_PARAMETERS = {"alpha": "lm_weight", "beta": "word_bonus"}  # By pyctcdecode's names.


class PackagedLM(NamedTuple):
    """An n-gram LM in a model directory, with the weights that its authors chose."""

    path: Path  # An ARPA or KenLM binary file.
    weights: dict[str, float]  # `lm_weight` and `word_bonus`, where the model specifies them.


def find_packaged_lm(model: PathLike, *, download_model: bool = True) -> PackagedLM | None:
    """Return the LM of a model directory or of a model on huggingface.co, or None if it has none.

    The model is downloaded if necessary. With `download_model=False`, the result is None for a
    model that is neither a directory nor cached.
    """
    name = os.fspath(model)
    if name in MODEL_ALIASES or name in MODEL_ALIASES.values():
        return None  # The preset models have no packaged LM.
    # Imported here so that decoding a preset model's emissions does not import huggingface_hub.
    from asrlm.runtime.hub import LM_DIRECTORY, is_model_local, resolve_model_directory

    if not download_model and not is_model_local(name):
        return None
    try:
        lm_directory = resolve_model_directory(name, with_lm=True) / LM_DIRECTORY
    except InputError as error:
        if not is_model_local(name):
            raise
        raise InputError(f"{error}; its LM is not cached, so try again or pass `lm=None`") from None
    if not lm_directory.is_dir():
        return None
    lm_paths = [path for pattern in _LM_PATTERNS for path in sorted(lm_directory.glob(pattern))]
    if not lm_paths:
        raise InputError(f"{lm_directory}: there is no .bin or .arpa file; add one, or pass `lm`")
    return PackagedLM(lm_paths[0], _read_weights(lm_directory / "attrs.json"))


def _read_weights(path: Path) -> dict[str, float]:
    """Return the decoder weights in pyctcdecode's attrs.json, which is optional."""
    attributes = read_json(path) if path.exists() else {}
    if not isinstance(attributes, dict):
        raise InputError(f"{path}: expected a JSON object with numbers for alpha and beta")
    weights = {}
    for key, parameter in _DECODER_PARAMETERS.items():
        if key in attributes:
            if not isinstance(attributes[key], int | float):
                raise InputError(f"{path}: {key} must be a number, got {attributes[key]!r:.40}")
            weights[parameter] = attributes[key]
    return weights
