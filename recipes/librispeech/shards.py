"""Shards: the units of a data set that are computed and cached, so that a stop loses little."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from data_sets import DataSet
from more_itertools import chunked
from stage_cache import PACKAGE_DIRECTORY, StageCache, compute_code_digest, compute_digest

from asrlm.acoustic.loading import resolve_acoustic_directory
from asrlm.audio.reading import iter_audio_blocks, read_utterance
from asrlm.data.emissions import EmissionsFile, write_emissions
from asrlm.data.labels import Labels
from asrlm.data.utterance import Utterance
from asrlm.utils.arrays import Array
from asrlm.utils.files import get_file_fingerprints
from asrlm.utils.progress import ProgressBar

if TYPE_CHECKING:
    from asrlm.acoustic.model import AcousticModel

log = logging.getLogger("librispeech")

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

UTTERANCES_PER_SHARD = 200

# Emissions are the slowest stage, so only changes in these parts of asrlm invalidate them.
_ACOUSTIC_PACKAGES = ("acoustic", "audio", "runtime")


class Timing(NamedTuple):
    """The wall time and the CPU time of a computation."""

    seconds: float
    cpu_seconds: float


class Shard(NamedTuple):
    """Consecutive utterances of a data set, whose emissions are in a file."""

    references: dict[str, str]  # By utterance id.
    emissions_path: Path  # The file may also hold other shards' utterances.
    labels: Labels
    key: str  # A digest that identifies these utterances' emissions.
    acoustic_timing: Timing | None  # None if the data set came as stored emissions.

    def load_emissions(self) -> dict[str, Array]:
        """Return each utterance's [frames, labels] matrix, by id."""
        file = EmissionsFile(self.emissions_path)
        return {utterance_id: file[utterance_id] for utterance_id in self.references}


class ShardBuilder:
    """Splits data sets into shards. The acoustic model is loaded only for uncached emissions."""

    def __init__(self, cache: StageCache, model_name: str) -> None:
        self._cache = cache
        self._model_name = model_name

    def build_shards(self, data_set: DataSet) -> list[Shard]:
        """Return the data set's shards, computing their emissions unless they are stored."""
        groups = list(map(dict, chunked(data_set.references.items(), UTTERANCES_PER_SHARD)))
        if data_set.stored_emissions is None:
            return [
                self._build_audio_shard([data_set.utterances[name] for name in group], group)
                for group in track_progress(f"{data_set.name}: emissions", groups)
            ]
        path, labels = data_set.stored_emissions
        file_key = compute_digest(get_file_fingerprints(path), labels.to_json())
        return [
            Shard(group, path, labels, compute_digest(file_key, list(group)), acoustic_timing=None)
            for group in groups
        ]

    def _build_audio_shard(self, utterances: list[Utterance], references: dict[str, str]) -> Shard:
        key = compute_digest(self._model_key, list(map(_get_audio_fingerprint, utterances)))
        path = self._cache.get_path("emissions", key, ".npz")
        if not path.exists():
            # The "emit" entry holds only the timing, and must not outlive the emissions.
            self._cache.get_path("emit", key).unlink(missing_ok=True)
        timing = self._cache.get_or_compute(
            "emit", key, Timing, lambda: self._write_emissions(path, utterances)
        )
        labels = EmissionsFile(path).labels
        assert labels
        return Shard(references, path, labels, key, timing)

    def _write_emissions(self, path: Path, utterances: list[Utterance]) -> Timing:
        """Run the acoustic model on the utterances, and return its time without its loading."""
        from asrlm.acoustic.model import Recording  # Imports PyTorch.

        model = self._model
        recordings = (
            Recording(iter_audio_blocks(*read_utterance(utterance))) for utterance in utterances
        )
        emissions = (
            (utterance.id, np.concatenate(list(chunks)))
            for utterance, chunks in zip(utterances, model.emit_all(recordings), strict=True)
        )
        _, timing = time_call(lambda: write_emissions(path, model.labels, emissions))
        return timing

    @cached_property
    def _model_key(self) -> str:
        model_fingerprints = get_file_fingerprints(resolve_acoustic_directory(self._model_name))
        package_paths = [PACKAGE_DIRECTORY / name for name in _ACOUSTIC_PACKAGES]
        code_digest = compute_code_digest(*package_paths, Path(__file__))
        return compute_digest(self._model_name, model_fingerprints, code_digest)

    @cached_property
    def _model(self) -> "AcousticModel":
        from asrlm.acoustic.model import AcousticModel  # Imports PyTorch.

        return AcousticModel(self._model_name)


def time_call(function: Callable[[], _Result]) -> tuple[_Result, Timing]:
    """Call function, and return its result and the time that it took."""
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    result = function()
    return result, Timing(time.perf_counter() - start_time, time.process_time() - start_cpu_time)


def track_progress(title: str, items: Sequence[_Item]) -> Iterator[_Item]:
    """Log title, and yield the items while a progress bar counts them."""
    log.info("%s", title)
    with ProgressBar(title, len(items)) as bar:
        yield from bar.track(items)


def _get_audio_fingerprint(utterance: Utterance) -> list[object]:
    file_fingerprints = get_file_fingerprints(utterance.path)
    return [utterance.id, file_fingerprints, utterance.start, utterance.end, utterance.channel]
