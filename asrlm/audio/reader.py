"""An open recording: the selection of its audio track, seeking, and the decoding of its parts."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import chain
from numbers import Integral

import numpy as np

from asrlm.audio.defects import Defect
from asrlm.audio.demuxer import Demuxer
from asrlm.audio.ffmpeg import MAX_JITTER_SECONDS, TimedBlock, TrackDecoder
from asrlm.audio.parts import Part
from asrlm.audio.sources import (
    ByteSource,
    EncodedAudio,
    get_source_name,
    locate_file,
    open_source,
)
from asrlm.audio.timeline import Timeline
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import get_file_fingerprint, is_special_file

_BLOCK_SECONDS = 8.0
_PIPE_BLOCK_SECONDS = 0.1  # Short, so that live audio is passed on as it arrives.
_PREROLL_SECONDS = 0.5  # A lossy decoder needs the audio before the first sample as context.

# A track is silent if its samples above this amplitude (-50 dBFS) last less than this in total.
_SILENT_AMPLITUDE, _MAX_SILENT_TRACK_SOUND_SECONDS = 0.003, 0.05


class AudioReader:
    """An open recording, which can be decoded once.

    `track` is the 1-based number of an audio track. By default, it is the one that a media player
    would select, unless that one is silent and another is not.
    """

    def __init__(self, audio: EncodedAudio, source: ByteSource, track: int | None) -> None:
        self._audio = audio
        self._name = get_source_name(audio)
        self._source = source
        self.defects: list[Defect] = []  # Those found so far.
        self._demuxer = Demuxer(Part(source), self._name)
        try:
            self.track = track or self._select_track()
            self._decoder = TrackDecoder(self._demuxer, self.track)
        except BaseException:
            self.close()
            raise
        self.rate = self._decoder.rate  # In Hz. Later audio is converted to this and the next.
        self.channel_count = self._decoder.channel_count
        self.duration_seconds = self._demuxer.duration_seconds  # An estimate, if there is one.

    def close(self) -> None:
        """Release the decoder."""
        self._demuxer.close()

    def iter_blocks(self, start: float, end: float) -> Iterator[tuple[int, Array]]:
        """Yield (offset, float32 samples [length, channels]), from `start` seconds or before.

        offset is the index of a block's first sample in the recording. The blocks continue after
        `end`, which only limits their length.
        """
        max_seconds = _PIPE_BLOCK_SECONDS if self._source.is_pipe else _BLOCK_SECONDS
        block_seconds = min(end - start + 2 * _PREROLL_SECONDS, max_seconds)
        blocks, first_seconds, origin = self._seek_blocks(start, block_seconds)
        offset = round(first_seconds * self.rate)
        timeline = Timeline(self.rate, self.channel_count, self.defects)
        timeline.seconds = offset / self.rate
        while True:
            for samples in timeline.append_part(blocks, origin):
                self._demuxer.part.release_read_bytes()
                yield offset, samples
                offset += len(samples)
            origin = timeline.seconds
            if not self._open_next_part(origin):
                return
            blocks = self._decoder.iter_blocks(block_seconds)

    def find_seek_origin(self) -> float | None:
        """Return the time of timestamp 0 in seconds, or None if timestamps do not locate samples.

        This can read the whole file, but decodes only its start.
        """
        first_block = next(self._decoder.iter_blocks(0), None)
        is_linear = self._demuxer.has_linear_timestamps(self._decoder.stream)
        if not first_block or not is_linear or self._demuxer.part.find_next_part():
            return None
        # Timeline ignores a small first timestamp, which is the effect of the codec's delay.
        return -first_block.timestamp if first_block.timestamp <= MAX_JITTER_SECONDS else 0.0

    def _seek_blocks(
        self, start: float, block_seconds: float
    ) -> tuple[Iterator[TimedBlock], float, float]:
        """Return the first part's blocks from `start` seconds or before, and two times in seconds.

        They are those of the first block and of timestamp 0.
        """
        is_near_start = start <= 2 * _PREROLL_SECONDS
        origin = None if is_near_start else _get_seek_origin(self._audio, self.track)
        for preroll_seconds in (_PREROLL_SECONDS, _BLOCK_SECONDS):
            if origin is None:
                break
            blocks = self._decoder.iter_blocks(block_seconds, max(start - preroll_seconds, 0))
            first_block = next(blocks, None)
            if first_block and first_block.timestamp <= start - _PREROLL_SECONDS / 2:
                return chain([first_block], blocks), origin + first_block.timestamp, origin
            self._reopen_demuxer()
            self._decoder = TrackDecoder(self._demuxer, self.track)
        return self._decoder.iter_blocks(block_seconds), 0.0, 0.0

    def _reopen_demuxer(self) -> None:
        """Return to the start of the recording, with new decoders."""
        self._demuxer.close()
        self._demuxer = Demuxer(Part(self._source), self._name)

    def _open_next_part(self, seconds: float) -> bool:
        """Record what is missing from the part that ended at `seconds`, and open any next one."""
        unread_bytes = self._demuxer.count_unread_bytes()
        missing_seconds = self._demuxer.get_missing_seconds(self._decoder.estimated_seconds)
        is_cut_off = self._demuxer.ends_inside_frame()
        part = self._demuxer.part.find_next_part()
        if part and self._decoder.sync_byte:  # The declared audio can continue after a tag.
            missing_seconds = 0
        if missing_seconds or unread_bytes or is_cut_off or self._decoder.ends_in_damage:
            description = f"the audio is cut off or damaged at {seconds:.2f} s"
            if missing_seconds:
                description += f", and {missing_seconds:.2f} s that its header declares are missing"
            elif unread_bytes:
                description += f", and the next {unread_bytes} bytes cannot be decoded"
            self.defects.append(Defect(seconds, seconds, description))
        while part:
            try:
                self._demuxer.close()
                self._demuxer = Demuxer(part, self._name)
                track = min(self.track, len(self._demuxer.tracks))
                self._decoder = TrackDecoder(self._demuxer, track)
                return True
            except InputError:
                self.defects.append(Defect(seconds, seconds))
                part = part.find_next_part()
        return False

    def _select_track(self) -> int:
        default_track, track_count = self._demuxer.get_default_track(), len(self._demuxer.tracks)
        if track_count < 2:
            return default_track
        other_tracks = [track for track in range(1, track_count + 1) if track != default_track]
        sound_seconds = {}
        for track in (default_track, *other_tracks):
            sound_seconds[track] = self._measure_sound(track)
            if sound_seconds[track] >= _MAX_SILENT_TRACK_SOUND_SECONDS:
                break
        track = max(sound_seconds, key=sound_seconds.__getitem__)
        if track != default_track:
            description = f"audio track {default_track} is silent, so `track={track}` was used"
            self.defects.append(Defect(description=description))
        return track

    def _measure_sound(self, track: int) -> float:
        """Return the seconds of sound in a track, counted until it is known not to be silent."""
        sound_seconds = 0.0
        with suppress(InputError):
            for block in TrackDecoder(self._demuxer, track).iter_blocks(_PIPE_BLOCK_SECONDS):
                is_sound = (np.abs(block.samples) > _SILENT_AMPLITUDE).any(axis=1)
                sound_seconds += np.count_nonzero(is_sound) / block.rate
                if sound_seconds >= _MAX_SILENT_TRACK_SOUND_SECONDS:
                    break
        self._reopen_demuxer()
        return sound_seconds


@contextmanager
def open_audio(audio: EncodedAudio, track: int | None = None) -> Iterator[AudioReader]:
    """Open a recording. An error, also from inside the block, is an InputError that names it."""
    if track is not None and not (isinstance(track, Integral) and track >= 1):
        raise InputError(f"`track` must be an integer >= 1, got {track!r:.40}")
    with open_source(audio) as source, closing(AudioReader(audio, source, track)) as reader:
        yield reader


def _get_seek_origin(audio: EncodedAudio, track: int) -> float | None:
    """Return `find_seek_origin` of a regular file, and otherwise None."""
    if not isinstance(audio, str | os.PathLike) or is_special_file(audio):
        return None
    fingerprint = get_file_fingerprint(locate_file(audio).path)
    return _read_seek_origin(os.fspath(audio), track, fingerprint)


@lru_cache(maxsize=4096)
def _read_seek_origin(path: str, track: int, fingerprint: tuple[object, ...]) -> float | None:
    """`fingerprint` is part of the cache's key. A manifest can have many spans of each file."""
    with open_audio(path, track) as reader:
        return reader.find_seek_origin()
