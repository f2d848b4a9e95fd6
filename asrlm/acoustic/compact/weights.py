"""A trained compact model, and its directory: config.json and model.safetensors."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from asrlm.acoustic.compact.encoder import CompactEncoder, EncoderShape
from asrlm.acoustic.network import ModelConfig
from asrlm.audio.features import LogMel
from asrlm.data.model_file import compute_checksum, detect_model_kind, read_model, write_model
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, add_error_context, check_version
from asrlm.utils.files import PathLike, check_writable, open_text_writer, read_json

MODEL_TYPE = "asrlm-compact"  # The `model_type` in config.json.

_FORMAT_VERSION = 1
_CONFIG_FILE, _WEIGHTS_FILE = "config.json", "model.safetensors"
_MAX_SAMPLE_COUNT = 200_000  # The limit on a stored sample rate, window, hop and FFT size.


class AcousticWeights(NamedTuple):
    """A trained compact model, as `train_acoustic_model` returns it."""

    network: CompactEncoder
    labels: tuple[str, ...]  # The names of the network's outputs. The first is the blank.
    features: LogMel  # The feature extractor that the network was trained with.

    def save(self, path: PathLike) -> None:
        """Write the model to the directory `path`, which is created if necessary.

        The directory can then be passed as the `model` of a recogniser.
        """
        check_model_directory(path)
        directory = Path(path)
        directory.mkdir(exist_ok=True)
        arrays = {key: tensor.cpu().numpy() for key, tensor in self.network.state_dict().items()}
        config = {
            "model_type": MODEL_TYPE,
            "version": _FORMAT_VERSION,
            "features": asdict(self.features),
            "network": asdict(self.network.shape),
            "checksum": compute_checksum(arrays.values()),
            "labels": self.labels,
        }
        # The config is replaced last, so a failure to write the weights keeps an earlier model.
        with open_text_writer(directory / _CONFIG_FILE) as write_text:
            write_text(json.dumps(config, indent=1, ensure_ascii=False) + "\n")
            write_model(directory / _WEIGHTS_FILE, MODEL_TYPE, {}, arrays)

    @classmethod
    def load(cls, directory: PathLike) -> "AcousticWeights":
        """Return the model that `save` wrote to directory."""
        config_path, weights_path = Path(directory, _CONFIG_FILE), Path(directory, _WEIGHTS_FILE)
        config = read_json(config_path)
        with add_error_context(config_path):
            check_version(config.get("version"), _FORMAT_VERSION)
        if not weights_path.is_file():
            raise InputError(f"{directory}: the model has no {_WEIGHTS_FILE}")
        with read_model(weights_path) as (_, arrays):
            try:
                return cls._from_config(config, arrays)
            except (ValueError, LookupError, TypeError, RuntimeError):
                cause = f"{_CONFIG_FILE} is damaged, or does not match {_WEIGHTS_FILE}"
                raise InputError(f"{directory}: {cause}") from None

    @classmethod
    def _from_config(cls, config: ModelConfig, arrays: dict[str, Array]) -> "AcousticWeights":
        shape = EncoderShape(**config["network"])
        features = LogMel(**config["features"])
        labels = tuple(config["labels"])
        sample_counts = (features.rate, features.window, features.hop, features.fft)
        is_valid = (
            all(isinstance(count, int) and 0 < count < _MAX_SAMPLE_COUNT for count in sample_counts)
            and features.window <= features.fft
            and abs(features.preemphasis) <= 1
            and features.bands == shape.bands
            and len(labels) == shape.classes
            and shape.layers < len(arrays)  # Bounds the number of blocks that are built below.
            and shape.subsampling in (4, 8)
        )
        if not is_valid:
            raise ValueError("inconsistent dimensions")
        with torch.device("meta"):  # Nothing is allocated, so a wrong size cannot exhaust memory.
            network = CompactEncoder(shape)
        if compute_checksum(arrays[key] for key in network.state_dict()) != config["checksum"]:
            raise ValueError("checksum mismatch")
        tensors = {key: torch.from_numpy(np.array(values)) for key, values in arrays.items()}
        network.load_state_dict(tensors, assign=True)
        return cls(network.requires_grad_(False), labels, features)


def check_model_directory(path: PathLike) -> None:
    """Raise InputError if a model cannot be saved at path, or would replace another type."""
    directory = Path(path)
    if not directory.is_dir():
        if directory.exists():
            raise InputError(f"{path}: is a file; the model needs a directory")
        check_writable(directory)
        return
    config_path, weights_path = directory / _CONFIG_FILE, directory / _WEIGHTS_FILE
    check_writable(config_path)
    if config_path.exists():
        config = read_json(config_path)
        can_replace = isinstance(config, dict) and config.get("model_type") == MODEL_TYPE
    else:  # A run may have been killed between renaming its two files.
        can_replace = not weights_path.exists() or detect_model_kind(weights_path) == MODEL_TYPE
    if not can_replace:
        raise InputError(
            f"{path}: contains a model that asrlm did not train; choose another directory"
        )
