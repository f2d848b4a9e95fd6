"""A CTC model's own weights in transformers, ONNX Runtime and OpenVINO, with greedy decoding.

The last two run one ONNX export of transformers' model, with a dynamic length and the argmax in
the graph. Each quantises it in the way that its manual advises, and runs one stream on each core.
The converted models are cached in the Python environment.
"""

import logging
import math
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from unittest import mock

import numpy as np
import torch
import transformers
from speech import SAMPLE_RATE, read_samples

from asrlm.acoustic.loading import resolve_acoustic_directory
from asrlm.audio.features import StackedLogMel
from asrlm.data.utterance import Utterance
from asrlm.runtime.device import has_vnni
from asrlm.utils.arrays import Array
from asrlm.utils.files import read_json

if TYPE_CHECKING:
    import openvino

_MAX_WINDOW_SAMPLES = 30 * SAMPLE_RATE
_MIN_WINDOW_SAMPLES = SAMPLE_RATE // 5  # A shorter window is padded, to outlast the subsampling.
_EXAMPLE_SAMPLES = SAMPLE_RATE  # Not a whole block of attention, so that the padding is traced.
_CALIBRATION_WINDOW_COUNT = 8
# The nodes between attention's projections. Their masks are too large in magnitude for 8 bits.
_ATTENTION_PATTERN = r".*/self_attn/(?!\w+_proj/).*"
_EXPORT_DIRECTORY = Path(sys.prefix, "peer-models")
_MODEL_FILE = "model.onnx"
_OPENVINO_FILE = "model.xml"

# The peers otherwise send usage statistics. They read these variables when they are imported.
os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")


class Runtime(NamedTuple):
    """A loaded network."""

    find_best_labels: Callable[[Array], Array]  # Maps a batch of one input to each frame's label.
    stream_count: int  # The number of threads that should call it at once.


class _GreedyNetwork(torch.nn.Module):
    """A transformers CTC model that returns each frame's best label."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(inputs).logits
        return logits[0].argmax(dim=-1)


class PeerModel:
    """A Hugging Face CTC model's features and tokenizer, and its network in each runtime."""

    def __init__(self, name: str) -> None:
        self.directory = resolve_acoustic_directory(name)
        self._config = transformers.AutoConfig.from_pretrained(self.directory)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(self.directory)
        self._export_directory = _EXPORT_DIRECTORY / Path(name).name
        # Granite's feature extractor imports torchaudio, whose wheels on PyPI need CUDA.
        self.has_feature_extractor = self._config.model_type != "granite_speech5_ctc"

    def compute_inputs(self, samples: Array) -> Array:
        """Return the network's input for the samples, as a batch of one."""
        return self._extractor(samples)[np.newaxis]

    def transcribe_all(self, runtime: Runtime, utterances: Sequence[Utterance]) -> list[str]:
        """Return each utterance's text, by greedy decoding of its windows."""

        def transcribe_window(samples: Array) -> str:
            frame_labels = runtime.find_best_labels(self.compute_inputs(samples)).tolist()
            blank = self._config.pad_token_id
            label_ids = [label for label, _ in groupby(frame_labels) if label != blank]
            return str(self._tokenizer.decode(label_ids, group_tokens=False))

        with ThreadPoolExecutor(runtime.stream_count) as pool:
            window_texts = [pool.map(transcribe_window, read_windows(item)) for item in utterances]
            return [" ".join(texts) for texts in window_texts]

    def load_float32_network(self) -> torch.nn.Module:
        """Return transformers' own implementation of the model."""
        network: torch.nn.Module = transformers.AutoModelForCTC.from_pretrained(
            self.directory, dtype=torch.float32
        )
        return network

    def load_transformers(self) -> Runtime:
        """Return the network in float32, where one window at a time uses all cores."""
        network = _GreedyNetwork(self.load_float32_network())

        @torch.inference_mode()
        def find_best_labels(inputs: Array) -> Array:
            return np.asarray(network(torch.from_numpy(inputs)))

        return Runtime(find_best_labels, stream_count=1)

    def load_onnx_runtime(self) -> Runtime:
        """Return the network with 8-bit weights, whose activations are quantised dynamically."""
        import onnxruntime
        from onnxruntime.quantization import quantize_dynamic

        directory = self._export_directory / "onnxruntime"
        if not directory.exists():
            with _create_directory_atomically(directory) as temporary_directory:
                quantize_dynamic(
                    self._export_onnx(),
                    temporary_directory / _MODEL_FILE,
                    op_types_to_quantize=["MatMul"],
                    per_channel=True,
                    reduce_range=not has_vnni(),  # AVX2's 16-bit sums saturate otherwise.
                )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(
            directory / _MODEL_FILE, options, providers=["CPUExecutionProvider"]
        )
        return Runtime(
            lambda inputs: session.run(None, {"inputs": inputs})[0], torch.get_num_threads()
        )

    def load_openvino_dynamic(self) -> Runtime:
        """Return the network with 8-bit weights, whose activations are quantised dynamically."""

        def compress_weights(model: "openvino.Model") -> "openvino.Model":
            import nncf

            return nncf.compress_weights(model)

        return self._load_openvino("openvino-dynamic", compress_weights)

    def load_openvino_static(self, utterances: Sequence[Utterance]) -> Runtime:
        """Return the network after NNCF's SmoothQuant and calibration on the first utterances."""

        def calibrate_model(model: "openvino.Model") -> "openvino.Model":
            import nncf

            nncf.set_log_level(logging.WARNING)
            windows = chain.from_iterable(map(read_windows, utterances))
            inputs = list(map(self.compute_inputs, islice(windows, _CALIBRATION_WINDOW_COUNT)))
            # NNCF gives a depthwise convolution a scale for each frame, which fixes the length.
            float_scope = nncf.Scope(
                types=["GroupConvolution"], patterns=[_ATTENTION_PATTERN], validate=False
            )
            return nncf.quantize(
                model,
                nncf.Dataset(inputs),
                subset_size=len(inputs),
                model_type=nncf.ModelType.TRANSFORMER,
                ignored_scope=float_scope,
            )

        return self._load_openvino("openvino-static", calibrate_model)

    def _load_openvino(
        self, variant: str, quantise: Callable[["openvino.Model"], "openvino.Model"]
    ) -> Runtime:
        import openvino

        core = openvino.Core()
        directory = self._export_directory / variant
        if not directory.exists():
            with _create_directory_atomically(directory) as temporary_directory:
                model = quantise(core.read_model(self._export_onnx()))
                openvino.save_model(model, temporary_directory / _OPENVINO_FILE, False)
        core_count = torch.get_num_threads()
        config = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "NUM_STREAMS": core_count,
            "INFERENCE_NUM_THREADS": core_count,
        }
        compiled_model = core.compile_model(directory / _OPENVINO_FILE, "CPU", config)
        return Runtime(
            lambda inputs: compiled_model.create_infer_request().infer(inputs)[0], core_count
        )

    def _export_onnx(self) -> Path:
        """Return the path of the float32 ONNX model, which is exported on the first call."""
        directory = self._export_directory / "float32"
        if not directory.exists():
            example = self.compute_inputs(np.zeros(_EXAMPLE_SAMPLES, np.float32))
            with (
                _create_directory_atomically(directory) as temporary_directory,
                mock.patch.object(torch.Tensor, "unfold", _unfold_frames),
                warnings.catch_warnings(action="ignore"),  # About tracing conditions on shapes.
            ):
                torch.onnx.export(
                    _GreedyNetwork(self.load_float32_network()),
                    (torch.from_numpy(example),),
                    str(temporary_directory / _MODEL_FILE),
                    input_names=["inputs"],
                    dynamic_axes={"inputs": {1: "length"}},
                    dynamo=False,  # torch.export fails on Granite's blocks of attention.
                )
        return directory / _MODEL_FILE

    @cached_property
    def _extractor(self) -> Callable[[Array], Array]:
        """transformers' feature extractor, or else asrlm's, which computes the same features."""
        if not self.has_feature_extractor:
            config = read_json(self.directory / "processor_config.json")
            assert isinstance(config, dict)
            keys = ("num_mel_bins", "win_length", "hop_length", "n_fft", "logmel_floor_db")
            return StackedLogMel(SAMPLE_RATE, *(config["feature_extractor"][key] for key in keys))

        extractor = transformers.AutoFeatureExtractor.from_pretrained(self.directory)

        def extract_features(samples: Array) -> Array:
            batch = extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            return np.asarray(batch[extractor.model_input_names[0]][0])

        return extract_features


def read_windows(utterance: Utterance) -> list[Array]:
    """Return the utterance's samples in the fewest equal windows of at most 30 seconds."""
    samples = read_samples(utterance)
    samples = np.pad(samples, (0, max(_MIN_WINDOW_SAMPLES - len(samples), 0)))
    return np.array_split(samples, math.ceil(len(samples) / _MAX_WINDOW_SAMPLES))


def _unfold_frames(frames: torch.Tensor, dimension: int, size: int, step: int) -> torch.Tensor:
    """Return `Tensor.unfold` for disjoint groups of frames, in operators of a dynamic length."""
    assert dimension == 1 and size == step
    whole_groups = frames[:, : frames.shape[1] // size * size]
    return whole_groups.reshape(1, -1, size, frames.shape[2]).transpose(2, 3)


@contextmanager
def _create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield an empty directory, which is renamed to `directory` if no exception is raised."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as parent:
        temporary_directory = Path(parent, directory.name)
        temporary_directory.mkdir()
        yield temporary_directory
        temporary_directory.rename(directory)
