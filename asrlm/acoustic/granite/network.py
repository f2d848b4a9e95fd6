"""The acoustic network for a Granite Speech 5 CTC model directory in the Hugging Face layout."""

from pathlib import Path

from asrlm.acoustic.conformer.network import ConformerNetwork
from asrlm.acoustic.granite.encoder import SUBSAMPLING_STRIDE, GraniteBlock, GraniteEncoder
from asrlm.acoustic.granite.weights import iter_converted_modules
from asrlm.acoustic.network import ModelConfig
from asrlm.audio.features import DELTA_WINDOW_FRAMES, STACKED_FRAMES, StackedLogMel


class GraniteNetwork(ConformerNetwork):
    """Stacked log-mel and delta features, and a self-conditioned Conformer."""

    @staticmethod
    def _is_supported(config: ModelConfig, extractor_config: ModelConfig) -> bool:
        has_one_output_layer = config.get("tie_word_embeddings", True)
        return (
            has_one_output_layer and extractor_config.get("delta_win_length") == DELTA_WINDOW_FRAMES
        )

    @staticmethod
    def _get_subsampling_factor(encoder_config: ModelConfig) -> int:
        return STACKED_FRAMES * SUBSAMPLING_STRIDE ** len(encoder_config["subsample_layers"])

    @staticmethod
    def _build_extractor(extractor_config: ModelConfig) -> StackedLogMel:
        return StackedLogMel(
            rate=extractor_config["sampling_rate"],
            bands=extractor_config["num_mel_bins"],
            window=extractor_config["win_length"],
            hop=extractor_config["hop_length"],
            fft=extractor_config["n_fft"],
            dynamic_range=extractor_config["logmel_floor_db"],
        )

    def _build_encoder(self, weights_path: Path, config: ModelConfig) -> GraniteEncoder:
        encoder_config = config["encoder_config"]
        modules = iter_converted_modules(weights_path, encoder_config)
        tensors = self._load_tensors(weights_path, modules, GraniteBlock, float32_module="front")
        return GraniteEncoder(
            tensors, encoder_config["num_hidden_layers"], encoder_config["subsample_layers"]
        )
