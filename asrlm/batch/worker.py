"""Workers turn audio into serialised results, which can be sent between processes.

Each result is an entry of the run's journal, an on-disk log from which a stopped run resumes.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, tee
from typing import TYPE_CHECKING, NamedTuple, Protocol

from asrlm.audio.defects import Defect
from asrlm.audio.live import PipeReader
from asrlm.audio.reading import AudioBlock, iter_audio_blocks
from asrlm.data.labels import Labels
from asrlm.data.utterance import Utterance
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, LabelError
from asrlm.utils.files import get_file_fingerprints, is_special_file

if TYPE_CHECKING:
    from asrlm.acoustic.model import AcousticModel


class Task(NamedTuple):
    """An utterance to process."""

    key: str  # Identifies the audio and all options that its result depends on.
    utterance: Utterance
    start_frame: int  # Where an earlier run stopped, or 0.
    track: int | None = None  # The 1-based audio track, or None for the default.


class JournalEntry(NamedTuple):
    """The serialised result for consecutive frames of an utterance."""

    end_frame: int  # The first frame of the next entry.
    data: bytes


# A task's key, with its next entry, the defects of its audio, the error that ended it, or None for
# its normal end.
TaskEvent = tuple[str, JournalEntry | list[Defect] | InputError | None]
_TaskAudio = tuple[Task, Iterable[AudioBlock]]
_TaskEntries = tuple[Task, Iterator[JournalEntry]]


class WorkerInfo(NamedTuple):
    """What the driver needs to know about models that may be loaded in another process."""

    labels: Labels
    precision: str  # Of the acoustic model's matrix products.
    fingerprint: str  # Of the model files and options that the entries depend on.
    word_separator: str = " "
    has_lm: bool = False
    description: str = ""  # The decoder's, if it was requested.


class Executor(Protocol):
    """Runs tasks, in this process (Worker) or on a cluster (RayExecutor)."""

    @property
    def info(self) -> WorkerInfo:
        """The description of the loaded models."""

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[TaskEvent]:
        """Yield the tasks' events. Tasks may interleave, but each one's events are in order."""


@dataclass(frozen=True)
class Worker:
    """Runs the acoustic model on tasks in this process."""

    acoustic: "AcousticModel"
    info: WorkerInfo
    # Converts each utterance's chunks of emissions, from the given frame on, into its entries.
    build_entries: Callable[
        [Iterable[tuple[Iterable[Array], int]]], Iterator[Iterator[JournalEntry]]
    ]
    # Converts the audio of a live pipe into entries. If None, every pipe is treated as a file.
    build_live_entries: Callable[[Iterable[AudioBlock]], Iterator[JournalEntry]] | None = None

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[TaskEvent]:
        """Yield each task's events in turn. Bad audio ends its own task only."""
        defects_by_key: dict[str, list[Defect]] = {}

        def open_blocks(task: Task) -> Iterator[AudioBlock]:
            def store_defects(name: str, defects: list[Defect]) -> None:
                defects_by_key[task.key] = defects

            return iter_audio_blocks(task.utterance, track=task.track, on_defects=store_defects)

        for task, entries in self._start_tasks((task, open_blocks(task)) for task in tasks):
            try:
                for entry in entries:
                    yield task.key, entry
                if task.key in defects_by_key:
                    yield task.key, defects_by_key.pop(task.key)
                yield task.key, None
            except LabelError:
                raise
            except InputError as error:
                yield task.key, error

    def _start_tasks(self, inputs: Iterable[_TaskAudio]) -> Iterator[_TaskEntries]:
        """Yield each task with its lazy entries. A pipe that delivers audio slowly is live."""
        for is_pipe, group in groupby(inputs, lambda item: is_special_file(item[0].utterance.path)):
            if not (is_pipe and self.build_live_entries):
                yield from self._start_file_tasks(group)
                continue
            for task, blocks in group:
                reader = PipeReader(blocks)
                if reader.probe_is_live():
                    yield task, self.build_live_entries(reader)
                else:
                    yield from self._start_file_tasks([(task, reader)])

    def _start_file_tasks(self, inputs: Iterable[_TaskAudio]) -> Iterator[_TaskEntries]:
        """Return each task with its lazy entries."""
        from asrlm.acoustic.model import Recording  # Imports PyTorch.

        # Each stage reads ahead of the next, so each has its own copy of the inputs.
        acoustic_inputs, decoder_inputs, result_inputs = tee(inputs, 3)
        recordings = (Recording(blocks, task.start_frame) for task, blocks in acoustic_inputs)
        all_emissions = self.acoustic.emit_all(recordings, are_independent=True)
        start_frames = (task.start_frame for task, _ in decoder_inputs)
        all_entries = self.build_entries(zip(all_emissions, start_frames, strict=True))
        return zip((task for task, _ in result_inputs), all_entries, strict=True)


def get_model_fingerprint(acoustic: "AcousticModel") -> str:
    """Return a string that changes with the model's files, or with its cached hub revision."""
    if os.path.isdir(acoustic.name):
        return repr(get_file_fingerprints(acoustic.name))
    from asrlm.acoustic.loading import resolve_acoustic_directory  # Imports PyTorch.

    return repr([acoustic.name, resolve_acoustic_directory(acoustic.name).name])
