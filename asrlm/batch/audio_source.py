"""The audio inputs of a batch: files, directories and manifests, expanded into utterances."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Self

from asrlm.audio.reader import open_audio
from asrlm.audio.sources import locate_file, open_binary_input
from asrlm.batch.journal import open_journal
from asrlm.batch.runner import BatchRun
from asrlm.batch.worker import Executor, Worker
from asrlm.data.discovery import find_utterances, list_metadata_files
from asrlm.data.utterance import SpanOrigin, Utterance
from asrlm.utils.errors import ErrorCollector, InputError
from asrlm.utils.files import is_special_file


class AudioSource:
    """The utterances that paths name. A bad one is reported to `errors` and skipped.

    It is a context manager, which removes any temporary copies of piped audio.
    """

    def __init__(
        self,
        paths: Sequence[str],
        channels: bool = False,
        ray: str | None = None,
        track: int | None = None,
    ) -> None:
        """With `channels`, each channel is an utterance ID-N. `ray` is a Ray cluster's address.

        `track` is the 1-based number of the audio track to read from each file.
        """
        self.errors = ErrorCollector()
        self.utterances = find_utterances(paths, self.errors.report_error)
        # Every file that is read, which no output may replace.
        self.input_paths = list({locate_file(utterance.path).path for utterance in self.utterances})
        self.input_paths += [file for path in paths for file in list_metadata_files(path)]
        self._ray_address = ray
        self._track = track
        self._temporary_files = ExitStack()
        self._original_paths: dict[str, str] = {}  # For each temporary copy, that of its pipe.
        if ray and any(map(is_special_file, paths)):
            raise InputError("Ray's workers cannot read a pipe; save the audio to a file")
        if channels:
            self.utterances = [
                channel
                for utterance in self.utterances
                for channel in self._split_channels(utterance)
            ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary_files.close()

    @property
    def origins(self) -> dict[str, SpanOrigin]:
        """By id, the position of each utterance that is a span or a channel of a recording."""
        return {item.id: origin for item in self.utterances if (origin := item.origin)}

    def check_any_readable(self) -> bool:
        """Return whether any utterance can be opened; if none can, report each one's error.

        This keeps a mistyped file name from loading or downloading a model.
        """
        if any(map(self.is_readable, self.utterances)):
            return True
        return bool(list(self.errors.map_skipping_errors(self._count_channels, self.utterances)))

    def is_readable(self, utterance: Utterance) -> bool:
        """Return whether the audio's header can be read. A pipe is assumed to be readable."""
        try:
            return is_special_file(utterance.path) or self._count_channels(utterance) > 0
        except InputError:
            return False

    @contextmanager
    def start_runs(
        self,
        title: str,
        builders: Sequence[Callable[[], Worker]],
        output_file: str | None = None,
        output_directories: Sequence[str] = (),
    ) -> Iterator[list[BatchRun]]:
        """Load the models and yield a run for each builder's worker.

        The runs share one journal, and are resumable if the output is stored on disk.
        """
        if output_file and is_special_file(output_file):
            output_file = None
        if len(builders) > 1:
            if self._ray_address:
                raise InputError("`ray` runs one model; save each one's `lattices` to combine them")
            self.utterances = list(map(self._copy_if_piped, self.utterances))
        with open_journal(output_file, output_directories) as journal, ExitStack() as executors:
            yield [
                BatchRun(
                    self.utterances,
                    executors.enter_context(self._start_executor(build_worker)),
                    journal,
                    title,
                    track=self._track,
                    original_paths=self._original_paths,
                    reports_defects=build_worker is builders[0],
                )
                for build_worker in builders
            ]

    def _start_executor(
        self, build_worker: Callable[[], Worker]
    ) -> AbstractContextManager[Executor]:
        if not self._ray_address:
            return nullcontext(build_worker())
        if self._ray_address == "local":  # Ray reads this on import, and then listens on loopback.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        from asrlm.batch.ray_executor import connect_to_ray  # Imports Ray.

        return connect_to_ray(self._ray_address, build_worker)

    def _copy_if_piped(self, utterance: Utterance) -> Utterance:
        """Return an utterance whose audio can be read more than once."""
        if not is_special_file(utterance.path):
            return utterance
        directory = self._temporary_files.enter_context(TemporaryDirectory(prefix="asrlm-"))
        copy_path = os.path.join(directory, os.path.basename(utterance.path))
        with open_binary_input(utterance.path) as stream, open(copy_path, "wb") as copy:
            shutil.copyfileobj(stream, copy)
        self._original_paths[copy_path] = utterance.path
        return replace(utterance, path=copy_path)

    def _split_channels(self, utterance: Utterance) -> Iterator[Utterance]:
        utterance = self._copy_if_piped(utterance)
        for channel_count in self.errors.map_skipping_errors(self._count_channels, [utterance]):
            channels = [utterance.channel] if utterance.channel else range(1, channel_count + 1)
            for channel in channels:
                yield replace(utterance, id=f"{utterance.id}-{channel}", channel=channel)

    def _count_channels(self, utterance: Utterance) -> int:
        with open_audio(utterance.path, self._track) as reader:
            return reader.channel_count
