"""The interface of an acoustic network, and batched inference with any implementation of it.

The implementations are listed in asrlm/acoustic/loading.py.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Protocol, runtime_checkable

from asrlm.data.labels import Labels
from asrlm.data.transducer import Transducer
from asrlm.runtime.inference_pool import map_on_inference_threads
from asrlm.runtime.parallel import map_in_threads
from asrlm.utils.arrays import Array
from asrlm.utils.streams import iter_batches

ModelConfig = dict[str, Any]  # The parsed config.json of a model directory, or a section of it.

_GPU_THREAD_COUNT = 2  # One prepares or converts a batch while the GPU runs that of the other.


class AcousticNetwork(Protocol):
    """A feature extractor and a CTC network, for chunks of up to 30 seconds."""

    rate: int  # The sample rate of the input, in Hz.
    stride: int  # The number of input samples per output frame.
    labels: Labels  # The labels of the output columns.
    precision: str  # Of the matrix products: "int8", "int8-avx2", "bfloat16", "float32".
    batch_seconds: float  # The preferred duration of a batch; 0 selects one chunk per call.

    def __call__(self, waveforms: Sequence[Array]) -> list[Array]:
        """Return natural-log probabilities [frames, labels] for each chunk of mono float32 samples.

        With thousands of labels, returning the result of `prune_labels` instead saves time.
        No result may depend on the other chunks of the batch, except by its rounding in bfloat16.
        Calls can be concurrent.
        """


@runtime_checkable
class TransducerNetwork(AcousticNetwork, Protocol):
    """A network whose call returns a transducer's frames [frames] instead of log-probabilities."""

    @property
    def transducer(self) -> Transducer:
        """The prediction and joint networks, which the search runs on those frames."""


def iter_log_probs(network: AcousticNetwork, waveforms: Iterable[Array]) -> Iterator[Array]:
    """Yield the log-probabilities of each waveform, in order.

    A float32 network uses PyTorch's intra-op threads. An int8 network runs one batch per core, so
    it consumes a minute or more of audio ahead of its results. A bfloat16 network, which is on a
    GPU, consumes up to an hour.
    """
    # Without padding, sorting by length is needless.
    batches = iter_batches(waveforms, network.batch_seconds * network.rate, len)
    if network.precision == "bfloat16":
        return chain.from_iterable(map_in_threads(network, batches, _GPU_THREAD_COUNT))
    map_batches = map if network.precision == "float32" else map_on_inference_threads
    return chain.from_iterable(map_batches(network, batches))


def build_labels(
    model_name: str,
    token_ids: Mapping[str, int],
    output_count: int,
    blank: int,
    frame_seconds: float,
) -> Labels:
    """Return a network's labels from its tokenizer's vocabulary, which may omit some outputs."""
    tokens_by_id = {token_id: token for token, token_id in token_ids.items()}
    names = tuple(tokens_by_id.get(token_id, "<unused>") for token_id in range(output_count))
    return Labels(names, blank, frame_seconds, model_name).resolve_columns(output_count)
