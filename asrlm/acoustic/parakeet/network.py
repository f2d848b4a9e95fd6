"""The acoustic networks for Parakeet CTC, TDT and RNN-T models in the Hugging Face layout."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asrlm.acoustic.conformer.network import ConformerNetwork
from asrlm.acoustic.conformer.weights import TensorDict
from asrlm.acoustic.network import ModelConfig
from asrlm.acoustic.parakeet.encoder import FastConformer, ParakeetBlock
from asrlm.acoustic.parakeet.transducer import ParakeetTransducer
from asrlm.acoustic.parakeet.weights import iter_converted_modules
from asrlm.audio.features import LogMel
from asrlm.data.transducer import MAX_DURATION
from asrlm.runtime.device import select_acoustic_precision
from asrlm.utils.arrays import Array

# The encoder settings that FastConformer hard-codes.
_REQUIRED_SETTINGS = {"subsampling_factor": 8, "subsampling_conv_stride": 2}


class ParakeetNetwork(ConformerNetwork):
    """Normalised log-mel features and a FastConformer."""

    @staticmethod
    def _is_supported(config: ModelConfig, extractor_config: ModelConfig) -> bool:
        encoder_config = config["encoder_config"]
        return (
            encoder_config.items() >= _REQUIRED_SETTINGS.items()
            and encoder_config.get("subsampler_hidden_act", "relu") == "relu"
        )

    @staticmethod
    def _get_subsampling_factor(encoder_config: ModelConfig) -> int:
        return encoder_config["subsampling_factor"]

    @staticmethod
    def _build_extractor(extractor_config: ModelConfig) -> LogMel:
        return LogMel(
            rate=extractor_config["sampling_rate"],
            bands=extractor_config["feature_size"],
            window=extractor_config["win_length"],
            hop=extractor_config["hop_length"],
            fft=extractor_config["n_fft"],
            preemphasis=extractor_config["preemphasis"] or 0,
        )

    def _build_encoder(self, weights_path: Path, config: ModelConfig) -> FastConformer:
        modules = iter_converted_modules(weights_path, config)
        tensors = self._load_tensors(weights_path, modules, ParakeetBlock, float32_module="head")
        self._build_head(tensors, config)
        return FastConformer(tensors, config["encoder_config"]["num_hidden_layers"])

    def _build_head(self, tensors: TensorDict, config: ModelConfig) -> None:
        """Build what follows the encoder's output layer, which for CTC is nothing."""


class ParakeetTransducerNetwork(ParakeetNetwork):
    """A TransducerNetwork with Parakeet's features and encoder."""

    transducer: ParakeetTransducer

    @staticmethod
    def _is_supported(config: ModelConfig, extractor_config: ModelConfig) -> bool:
        return (
            ParakeetNetwork._is_supported(config, extractor_config)
            and config.get("hidden_act") == "relu"
            and all(duration in range(MAX_DURATION + 1) for duration in config.get("durations", ()))
        )

    def _build_head(self, tensors: TensorDict, config: ModelConfig) -> None:
        head_names = [name for name in tensors if name.startswith("head.")]
        arrays = {name: tensors[name].cpu().numpy() for name in head_names}
        is_on_cpu = self._device.type == "cpu"
        precision = self.precision if is_on_cpu else select_acoustic_precision(torch.device("cpu"))
        self.transducer = ParakeetTransducer(arrays, config, precision)

    def _convert_outputs(self, outputs: Tensor, boundaries: Array) -> list[Array]:
        return self.transducer.build_frames(np.split(outputs.cpu().numpy(), boundaries))
