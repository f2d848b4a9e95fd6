"""The acoustic network for any CTC model that Hugging Face transformers can run."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from inspect import signature
from pathlib import Path

import numpy as np
import torch
import transformers

from asrlm.acoustic.adapters import read_vocabularies, select_language
from asrlm.acoustic.network import AcousticNetwork, ModelConfig, build_labels
from asrlm.runtime import int8
from asrlm.runtime.device import select_acoustic_precision, select_device
from asrlm.runtime.hub import configure_safe_loading, fetch_model_file
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, summarise_error

log = logging.getLogger(__name__)

# Durations for measuring the stride. The long one is a multiple of more frame shifts, but slower.
_SHORT_PROBE_MILLISECONDS, _LONG_PROBE_MILLISECONDS = 320, 1920
_USUAL_FRAME_MILLISECONDS = (10, 20, 40, 80)
# What feature extractors and convolutions raise for an input that is shorter than their window.
_SHORT_INPUT_ERRORS = (RuntimeError, ValueError, IndexError)
# PyTorch's harmless warnings about how transformers implements LASR and WavLM.
_TORCH_WARNING_PATTERN = "Using padding='same'|Support for mismatched key_padding_mask"


def load_huggingface_network(
    name: str, directory: Path, config: ModelConfig, language: str | None = None
) -> AcousticNetwork:
    """Return the network of any model directory. transformers reads the config itself.

    `language` selects the adapter and the vocabulary of a multilingual model such as MMS.
    """
    vocabularies = read_vocabularies(directory)
    if language is not None:
        language = select_language(name, language, vocabularies)
        adapter_files = [f"adapter.{language}.safetensors", f"adapter.{language}.bin"]
        fetch_model_file(name, directory, adapter_files)
    with configure_safe_loading(name, "CTC model") as safe_options:
        model, loading_info = transformers.AutoModelForCTC.from_pretrained(
            directory,
            dtype=torch.float32,
            weights_only=True,
            output_loading_info=True,
            **safe_options,
        )
        extractor = transformers.AutoFeatureExtractor.from_pretrained(directory, **safe_options)
        tokenizer_options = {"target_lang": language} if language else {}
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            directory, **tokenizer_options, **safe_options
        )
        if language:
            model.load_adapter(language, local_files_only=True)
    _check_weights_are_complete(name, loading_info["missing_keys"])
    if language is None and len(vocabularies) > 1:
        log.warning("%s: transcribing %r; `language` selects another", name, tokenizer.target_lang)
    # The tokenizer adds its default language's special tokens, whose ids can differ in another.
    token_ids = vocabularies[language] if language else tokenizer.get_vocab()
    blank = _select_blank(model.config, token_ids.get(tokenizer.pad_token))
    return HuggingFaceNetwork(name, model, extractor, token_ids, blank)


def copy_huggingface_network(model: object, processor: object) -> AcousticNetwork:
    """Return the network of a float32 copy of a loaded CTC model, with its processor's labels."""
    is_ctc = any("CTC" in base.__name__ for base in type(model).__mro__)
    extractor = getattr(processor, "feature_extractor", None)
    tokenizer = getattr(processor, "tokenizer", None)
    if not (isinstance(model, transformers.PreTrainedModel) and is_ctc and extractor and tokenizer):
        raise InputError(
            "`model` must be a tuple of an AutoModelForCTC and an AutoProcessor, "
            f"got ({type(model).__name__}, {type(processor).__name__})"
        )
    token_ids = tokenizer.get_vocab()
    if language := getattr(tokenizer, "target_lang", None):
        token_ids = tokenizer.vocab[language]  # Without the default language's special tokens.
    blank = _select_blank(model.config, token_ids.get(tokenizer.pad_token))
    name = model.name_or_path or type(model).__name__
    return HuggingFaceNetwork(name, deepcopy(model).float(), extractor, token_ids, blank)


def _check_weights_are_complete(name: str, missing_keys: Sequence[str]) -> None:
    """Raise InputError if transformers has initialised a layer randomly."""
    if any("_head." in key for key in missing_keys):
        raise InputError(f"{name}: the model has no trained CTC output layer")
    if missing_weights := [key for key in missing_keys if key.endswith(".weight")]:
        raise InputError(f"{name}: not a usable CTC model ({min(missing_weights)} is missing)")


def _select_blank(config: "transformers.PreTrainedConfig", tokenizer_pad_id: int | None) -> int:
    """Return the id of the CTC blank, which is the padding token unless `config` has its own."""
    if getattr(config, "blank_token_id", None) is not None:
        return config.blank_token_id
    return config.pad_token_id if tokenizer_pad_id is None else tokenizer_pad_id


class HuggingFaceNetwork:
    """An AcousticNetwork that wraps an AutoModelForCTC with its feature extractor."""

    batch_seconds = 0.0  # Padding changes the output of some models, so chunks are not batched.

    def __init__(
        self,
        name: str,
        model: "transformers.PreTrainedModel",
        extractor: "transformers.SequenceFeatureExtractor",
        token_ids: Mapping[str, int],
        blank: int,
    ) -> None:
        warnings.filterwarnings("ignore", _TORCH_WARNING_PATTERN, UserWarning, r"torch\.nn\.")
        self._device = select_device()
        self._model = model.eval().to(self._device)
        self._extractor = extractor
        self._input_names = signature(model.forward).parameters.keys()
        self.rate: int = extractor.sampling_rate
        config = model.config
        # wav2vec2-base is the only architecture here whose accuracy in int8 has been measured.
        is_wav2vec2_base = config.model_type == "wav2vec2" and not config.do_stable_layer_norm
        can_quantise = is_wav2vec2_base and self._device.type == "cpu"
        self.precision = select_acoustic_precision(self._device) if can_quantise else "float32"
        if self.precision != "float32":
            # The last attention module would cause half of the total quantisation error.
            last_attention = model.base_model.encoder.layers[-1].attention
            int8.quantise_layers(model.base_model, last_attention)
        self._min_accepted_samples = 0  # The length of an input that the model is known to accept.
        self.stride = self._find_stride(name)
        self.labels = build_labels(
            name, token_ids, config.vocab_size, blank, self.stride / self.rate
        )

    def __call__(self, waveforms: Sequence[Array]) -> list[Array]:
        """Return the log-probabilities [frames, labels] of each waveform.

        A waveform that is too short for the model's convolutions has no frames.
        """
        results = []
        for waveform in waveforms:
            try:
                results.append(self._compute_log_probs(waveform))
            except _SHORT_INPUT_ERRORS:
                if len(waveform) >= self._min_accepted_samples:  # Its length is not the cause.
                    raise
                results.append(np.empty((0, len(self.labels.names)), np.float32))
        return results

    @torch.inference_mode()
    def _compute_log_probs(self, waveform: Array) -> Array:
        features = self._extractor(waveform, sampling_rate=self.rate, return_tensors="pt")
        # Some extractors pad even a single waveform, and then also return a mask.
        inputs = {
            key: tensor.to(self._device)
            for key, tensor in features.items()
            if key in self._input_names
        }
        logits = self._model(**inputs).logits[0]
        if "attention_mask" in inputs and hasattr(self._model, "_get_output_attention_mask"):
            # As in these models' `generate`, the frames of the padding are discarded.
            is_valid = self._model._get_output_attention_mask(inputs["attention_mask"], len(logits))
            logits = logits[is_valid[0]]
        return logits.log_softmax(dim=-1).cpu().numpy()

    def _find_stride(self, name: str) -> int:
        """Return the samples per output frame, which each model family configures differently."""
        with suppress(*_SHORT_INPUT_ERRORS):
            stride = self._measure_stride(_SHORT_PROBE_MILLISECONDS)
            if 1000 * stride / self.rate in _USUAL_FRAME_MILLISECONDS:
                return stride
        try:
            return self._measure_stride(_LONG_PROBE_MILLISECONDS)
        except _SHORT_INPUT_ERRORS as error:
            raise InputError(f"{name}: not a usable CTC model ({summarise_error(error)})") from None

    def _measure_stride(self, probe_milliseconds: int) -> int:
        """Return the stride, from the number of frames that probe_milliseconds of noise add."""
        probe_samples = self.rate * probe_milliseconds // 1000
        noise = np.random.default_rng(0).normal(size=2 * probe_samples).astype(np.float32)
        short_frames = len(self._compute_log_probs(noise[:probe_samples]))
        long_frames = len(self._compute_log_probs(noise))
        self._min_accepted_samples = probe_samples
        return round(probe_samples / max(long_frames - short_frames, 1))
