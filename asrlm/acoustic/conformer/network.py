"""The acoustic network for a Conformer model directory in the Hugging Face layout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from asrlm.acoustic.conformer.block import ConformerBlock
from asrlm.acoustic.conformer.packing import GappedPacking, Packing
from asrlm.acoustic.conformer.quantisation import centre_feed_forward_inputs, load_quantised_tensors
from asrlm.acoustic.conformer.weights import TensorDict
from asrlm.acoustic.label_pruning import prune_labels
from asrlm.acoustic.network import ModelConfig, build_labels
from asrlm.audio.features import FeatureExtractor
from asrlm.data.emissions import is_stored_sparse
from asrlm.runtime.device import select_acoustic_precision, select_device
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, summarise_error
from asrlm.utils.files import read_json

# Maps packed features [rows, features] to the outputs [output rows, size] and their packing.
Encoder = Callable[[Tensor, Packing], tuple[Tensor, Packing]]

_WEIGHTS_FILE = "model.safetensors"
_TOKENIZER_FILE = "tokenizer.json"
# transformers 5 nests the feature extractor's settings in the processor's file.
_PROCESSOR_FILE = "processor_config.json"
_PREPROCESSOR_FILE = "preprocessor_config.json"
# Enough frames to amortise fetching the weights from memory, and few enough to stay in the cache.
_INT8_BATCH_SECONDS = 15.0
_BFLOAT16_BATCH_SECONDS = 600.0  # Enough frames to amortise launching the kernels of a GPU.


class ConformerNetwork(ABC):
    """An AcousticNetwork made of a feature extractor and an encoder with an output layer.

    A subclass builds these two for one architecture.
    """

    rate: int
    stride: int

    @classmethod
    def load(cls, name: str, directory: Path, config: ModelConfig) -> Self | None:
        """Return the network, or None for a variant of the architecture that needs transformers."""
        encoder_config = config.get("encoder_config")
        extractor_config = _read_extractor_config(directory)
        if not (
            isinstance(encoder_config, dict)
            and encoder_config.get("hidden_act") == "silu"
            and encoder_config.get("num_key_value_heads")
            == encoder_config.get("num_attention_heads")
            and extractor_config is not None
            and (directory / _WEIGHTS_FILE).exists()
            and (directory / _TOKENIZER_FILE).exists()
            and cls._is_supported(config, extractor_config)
        ):
            return None
        try:
            return cls(name, directory, config, extractor_config)
        except (SafetensorError, LookupError, TypeError, RuntimeError) as error:
            raise InputError(f"{name}: not a usable model ({summarise_error(error)})") from None

    def __init__(
        self, name: str, directory: Path, config: ModelConfig, extractor_config: ModelConfig
    ) -> None:
        self._device = select_device()
        self.precision = select_acoustic_precision(self._device)
        batch_durations = {"float32": 0.0, "bfloat16": _BFLOAT16_BATCH_SECONDS}
        self.batch_seconds = batch_durations.get(self.precision, _INT8_BATCH_SECONDS)
        self.rate = extractor_config["sampling_rate"]
        subsampling_factor = self._get_subsampling_factor(config["encoder_config"])
        self.stride = extractor_config["hop_length"] * subsampling_factor
        self._extractor = self._build_extractor(extractor_config)
        self._convolution_padding = config["encoder_config"]["conv_kernel_size"] // 2
        token_ids = _read_token_ids(directory / _TOKENIZER_FILE)
        # A transducer names its blank. That of a CTC model is the padding token.
        blank = config["blank_token_id" if "blank_token_id" in config else "pad_token_id"]
        frame_seconds = self.stride / self.rate
        self.labels = build_labels(name, token_ids, config["vocab_size"], blank, frame_seconds)
        self._encoder = self._build_encoder(directory / _WEIGHTS_FILE, config)

    @torch.inference_mode()
    def __call__(self, waveforms: Sequence[Array]) -> list[Array]:
        """Return the frames of each waveform."""
        if self.precision == "bfloat16":
            features = self._extractor.extract_batch(waveforms, self._device)
            stride = self.stride // self._extractor.stride
            packing: Packing = GappedPacking.from_chunks(
                features, stride, self._convolution_padding
            )
        else:
            features = [
                self._extractor.extract_batch([waveform], self._device)[0] for waveform in waveforms
            ]
            packing = Packing([len(chunk) for chunk in features])
        outputs, packing = self._encoder(packing.pack(features), packing)
        return self._convert_outputs(
            packing.remove_gaps(outputs), np.cumsum(packing.lengths[:-1], dtype=int)
        )

    def _convert_outputs(self, outputs: Tensor, boundaries: Array) -> list[Array]:
        """Return each chunk's emissions. A chunk of the encoder's outputs ends at each boundary."""
        if is_stored_sparse(self.labels):
            return np.split(prune_labels(outputs, self.labels.blank or 0), boundaries)
        return np.split(outputs.log_softmax(1, torch.float32).cpu().numpy(), boundaries)

    @staticmethod
    @abstractmethod
    def _is_supported(config: ModelConfig, extractor_config: ModelConfig) -> bool:
        """Return whether the model has the settings that the subclass hard-codes."""

    @staticmethod
    @abstractmethod
    def _get_subsampling_factor(encoder_config: ModelConfig) -> int:
        """Return the number of STFT frames per output frame."""

    @staticmethod
    @abstractmethod
    def _build_extractor(extractor_config: ModelConfig) -> FeatureExtractor:
        """Return the feature extractor."""

    @abstractmethod
    def _build_encoder(self, weights_path: Path, config: ModelConfig) -> Encoder:
        """Return the encoder, with tensors from `_load_tensors`."""

    def _load_tensors(
        self,
        weights_path: Path,
        modules: Iterable[tuple[str, TensorDict]],
        block_type: type[ConformerBlock],
        float32_module: str,
    ) -> TensorDict:
        """Return the converted modules' tensors, in the network's precision and on its device.

        block_type is the class of the blocks. The module named float32_module stays in float32.
        """
        if self.precision.startswith("int8"):
            modules = centre_feed_forward_inputs(modules, block_type)
            return load_quantised_tensors(weights_path, modules, self.precision, float32_module)
        dtype = torch.bfloat16 if self.precision == "bfloat16" else torch.float32
        return {
            f"{name}.{key}": tensor.to(
                self._device, torch.float32 if name == float32_module else dtype
            )
            for name, module_tensors in modules
            for key, tensor in module_tensors.items()
        }


def _read_extractor_config(directory: Path) -> ModelConfig | None:
    """Return the feature extractor's settings, or None if the directory has none."""
    if (directory / _PROCESSOR_FILE).exists():
        processor_config = read_json(directory / _PROCESSOR_FILE)
        if isinstance(processor_config, dict) and "feature_extractor" in processor_config:
            return processor_config["feature_extractor"]
    if (directory / _PREPROCESSOR_FILE).exists():
        return read_json(directory / _PREPROCESSOR_FILE)
    return None


def _read_token_ids(path: Path) -> dict[str, int]:
    """Return the id of each token in a tokenizer.json, including the added tokens."""
    tokenizer = read_json(path)
    token_ids = tokenizer["model"]["vocab"]
    if not isinstance(token_ids, dict):  # A unigram model lists (token, score) pairs in id order.
        token_ids = {token: token_id for token_id, (token, _) in enumerate(token_ids)}
    return token_ids | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
