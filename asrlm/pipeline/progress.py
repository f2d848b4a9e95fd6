"""Reporting how much of a call's audio has been processed."""

import os
from collections.abc import Callable, Iterable, Iterator

from asrlm.audio.reader import open_audio
from asrlm.audio.reading import is_encoded_audio, iter_audio_blocks, unpack_audio
from asrlm.data.utterance import Utterance
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import is_special_file


class ProgressCounter:
    """Calls `callback(seconds, total_seconds)` as the emissions of recordings are consumed."""

    def __init__(
        self,
        callback: Callable[[float, float | None], object],
        durations: Iterable[float | None],
        frame_seconds: float,
    ) -> None:
        """`durations` are those of the recordings. If any is None, so is the total."""
        if not callable(callback):
            raise InputError(
                f"`progress` must be a function of (seconds, total_seconds), got {callback!r:.40}"
            )
        self._callback = callback
        self._frame_seconds = frame_seconds
        self._frame_count = 0
        durations = list(durations)
        self._total_seconds = None if None in durations else sum(filter(None, durations), 0.0)

    def track(self, emissions: Iterable[Array]) -> Iterator[Array]:
        """Yield one recording's chunks, counting each when the caller requests the next."""
        for chunk in emissions:
            yield chunk
            self._frame_count += len(chunk)
            seconds = self._frame_count * self._frame_seconds
            # A recording's last frame extends past its end.
            self._callback(min(seconds, self._total_seconds or seconds), self._total_seconds)


def read_duration(audio: object, rate: int | None = None) -> float | None:
    """Return a recording's duration in seconds, which for a file is its header's estimate.

    It is None if the header has none or reading would consume the audio, and 0 for invalid audio.
    """
    try:
        source, _ = unpack_audio(audio, rate)
        start = 0.0
        if isinstance(source, Utterance):
            if source.end is not None:
                return source.end - source.start
            start, source = source.start, source.path
        if not is_encoded_audio(source):
            return sum(len(block) / rate for block, rate in iter_audio_blocks(audio, rate))
        is_pipe = isinstance(source, str | os.PathLike) and is_special_file(source)
        if is_pipe or hasattr(source, "read"):
            return None
        with open_audio(source, track=1) as reader:
            return reader.duration_seconds and max(reader.duration_seconds - start, 0)
    except InputError:
        return 0
