"""Driving an executor (a local worker or Ray) through many utterances, with results in order.

Results are stored in the journal, an on-disk log, and work that it already holds is not repeated.
"""

import hashlib
import logging
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from asrlm import __version__
from asrlm.audio.defects import Defect, log_defects
from asrlm.audio.sources import get_source_name, locate_file
from asrlm.batch.journal import Journal
from asrlm.batch.worker import Executor, JournalEntry, Task, WorkerInfo
from asrlm.data.utterance import Utterance
from asrlm.pipeline.progress import read_duration
from asrlm.utils.errors import InputError
from asrlm.utils.files import get_file_fingerprint, is_special_file
from asrlm.utils.progress import ProgressBar

log = logging.getLogger(__name__)

_MAX_MEASURED_FILES = 500  # The duration of more files is estimated from a sample.
_MIN_PROGRESS_SECONDS = 30  # Less audio gets no progress bar.


class BatchRun:
    """An iterable of utterances whose entries are computed on demand.

    Every entry is read back from the journal, so a resumed run writes the same bytes as an
    uninterrupted one.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        executor: Executor,
        journal: Journal,
        title: str,
        *,
        track: int | None = None,
        original_paths: Mapping[str, str] | None = None,
        reports_defects: bool = True,
    ) -> None:
        """`title` labels the progress bar, which the caller enters.

        `track` is the audio track to read. `original_paths` gives the path that messages use for
        each temporary copy. Of several runs on the same audio, only one `reports_defects`.
        """
        self.info = executor.info
        self._journal = journal
        self._keys = {
            utterance: _make_task_key(utterance, track, self.info) for utterance in utterances
        }
        tasks = [
            Task(key, utterance, journal.get_end_frame(key), track)
            for utterance, key in self._keys.items()
        ]
        unfinished_tasks = [task for task in tasks if not journal.is_finished(task.key)]
        self._events = executor.run_tasks(unfinished_tasks)
        self._original_paths = original_paths or {}
        self._reports_defects = reports_defects
        self._defects_by_path: dict[str, list[Defect]] = defaultdict(list)
        self._paths_by_key = {task.key: task.utterance.path for task in tasks}
        self._errors: dict[str, InputError] = {}
        self._frame_seconds = self.info.labels.frame_seconds or 0
        self._processed_seconds = sum(task.start_frame for task in tasks) * self._frame_seconds
        if self._processed_seconds:
            log.info("Resuming after %s of audio", _format_duration(self._processed_seconds))
        total_seconds = estimate_total_seconds(utterances)
        is_long = total_seconds is None or total_seconds > _MIN_PROGRESS_SECONDS
        self.progress = ProgressBar(
            title, total_seconds, completed=self._processed_seconds, should_show=is_long
        )

    def __iter__(self) -> Iterator[Utterance]:
        last_keys_by_path = {path: key for key, path in self._paths_by_key.items()}
        for utterance, key in self._keys.items():
            yield utterance
            if self._reports_defects and key == last_keys_by_path[utterance.path]:
                self._report_defects(utterance.path)
            if not self._journal.path:  # A temporary journal need not grow with the run.
                self._journal.delete_entries(key)

    def iter_entries(self, utterance: Utterance) -> Iterator[JournalEntry]:
        """Yield the utterance's entries as they arrive, and raise its InputError if it has one.

        They can be read again until iteration moves to the next utterance.
        """
        key, frame = self._keys[utterance], -1
        while True:
            if entry := self._journal.get_next_entry(key, frame):
                frame = entry.end_frame
                yield entry
            elif key in self._errors:
                raise self._errors[key]
            elif self._journal.is_finished(key):
                return
            else:
                self._receive_event()

    def _report_defects(self, path: str) -> None:
        """Log one line for a file, once the output of all its channels and spans is complete."""
        if defects := self._defects_by_path.pop(path, None):
            log_defects(get_source_name(self._original_paths.get(path, path)), defects)

    def _receive_event(self) -> None:
        """Wait for the executor's next event, of any task, and record it."""
        key, event = next(self._events)
        if event is None:
            self._journal.mark_finished(key)
        elif isinstance(event, list):
            self._defects_by_path[self._paths_by_key[key]] += event
        elif isinstance(event, InputError):
            self._errors[key] = InputError(str(event))  # Its traceback would retain the audio.
            self._journal.has_failures = True
        else:
            new_frames = event.end_frame - self._journal.get_end_frame(key)
            self._processed_seconds += new_frames * self._frame_seconds
            self._journal.add_entry(key, event)
            note = f"({_format_duration(self._processed_seconds)} of audio)"
            self.progress.update(self._processed_seconds, note)


def estimate_total_seconds(utterances: Sequence[Utterance]) -> float | None:
    """Return the audio's duration, from spans and file headers, or None if some is a pipe."""
    open_ended = [utterance for utterance in utterances if utterance.end is None]
    if not utterances or any(is_special_file(utterance.path) for utterance in open_ended):
        return None
    sample = open_ended[:: len(open_ended) // _MAX_MEASURED_FILES + 1]
    sample_seconds = sum(read_duration(utterance) or 0 for utterance in sample)
    estimated_seconds = sample_seconds * len(open_ended) / max(len(sample), 1)
    return estimated_seconds + sum(u.end - u.start for u in utterances if u.end is not None)


def _make_task_key(utterance: Utterance, track: int | None, info: WorkerInfo) -> str:
    """Return a hash of everything that the result depends on. A pipe never matches."""
    is_pipe = is_special_file(utterance.path)
    path, byte_offset = locate_file(utterance.path)
    audio = uuid.uuid4() if is_pipe else (get_file_fingerprint(path), byte_offset)
    span = utterance.id, utterance.start, utterance.end, utterance.channel, track
    identity = repr((__version__, info.precision, info.fingerprint, audio, span))
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def _format_duration(seconds: float) -> str:
    minutes, whole_seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{whole_seconds:02}"
