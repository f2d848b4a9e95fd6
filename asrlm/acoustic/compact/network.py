"""The acoustic network for a directory that holds a trained compact model."""

from collections.abc import Sequence
from pathlib import Path

import torch

from asrlm.acoustic.compact.encoder import BLANK
from asrlm.acoustic.compact.weights import MODEL_TYPE, AcousticWeights
from asrlm.acoustic.network import AcousticNetwork, ModelConfig
from asrlm.data.labels import Labels
from asrlm.runtime.device import select_device
from asrlm.utils.arrays import Array
from asrlm.utils.errors import add_error_context


def load_compact_network(name: str, directory: Path, config: ModelConfig) -> AcousticNetwork:
    """Return the network of a compact model. AcousticWeights reads and validates the config."""
    weights = AcousticWeights.load(directory)
    with add_error_context(name):
        return CompactNetwork(weights)


class CompactNetwork:
    """An AcousticNetwork made of log-mel features and a CompactEncoder."""

    precision = "float32"
    batch_seconds = 0.0  # One waveform per call.

    def __init__(self, weights: AcousticWeights) -> None:
        self._encoder = weights.network.to(select_device())
        self._extractor = weights.features
        self.rate = self._extractor.rate
        self.stride = self._extractor.hop * self._encoder.shape.subsampling
        # The labels name the model type, not the directory: default decoder weights go by type.
        self.labels = Labels(weights.labels, BLANK, self.stride / self.rate, MODEL_TYPE)

    def __call__(self, waveforms: Sequence[Array]) -> list[Array]:
        """Return the log-probabilities [frames, labels] of each waveform."""
        return [self._compute_log_probs(waveform) for waveform in waveforms]

    @torch.inference_mode()
    def _compute_log_probs(self, waveform: Array) -> Array:
        features = self._extractor(waveform)
        log_probs, _ = self._encoder([features])
        frame_count = self._encoder.shape.count_output_frames(len(features))
        return log_probs[0, :frame_count].cpu().numpy()
