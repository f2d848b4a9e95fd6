"""Decoding one audio track of a part into timestamped blocks, skipping what cannot be decoded."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import av
import numpy as np

from asrlm.audio.demuxer import MPEG_FORMATS, Demuxer
from asrlm.audio.parts import ID3V1_BYTES, Part
from asrlm.audio.samples import MAX_CHANNELS, convert_to_float
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

MAX_JITTER_SECONDS = 0.1  # The timestamps of undamaged audio can be wrong by this much.

_MAX_SAMPLE_RATE = 3_000_000  # A higher rate, or a lower one than the next, is a damaged header.
_MIN_SAMPLE_RATE = 100
_MAX_LEADING_BYTES = 2048  # Before a stream's first frame: a Xing header, or padding.
_ZEROED_PREFIX = bytes(16)  # Some decoders accept a packet that was overwritten with zeros.
_CODECS_WITH_ZEROED_PACKETS = ("opus", "vorbis")
_CODECS_WITH_CHECKSUMS = ("ac3", "eac3", "flac", "tta", "wavpack")
_MAX_OPUS_DURATION_RATIO = 1.4  # Of a packet's decoded duration to its expected one.
_EXACTLY_TIMED_FORMATS = ("flac",)
_ID3V1_PREFIX = b"TAG"


class TimedBlock(NamedTuple):
    """Consecutive decoded samples."""

    samples: Array  # float32 [length, channels].
    rate: int  # In Hz.
    timestamp: float  # Of the first sample, in seconds from the start of the part.
    follows_damage: bool  # Whether audio before it is damaged or missing.

    @property
    def end_timestamp(self) -> float:
        """The timestamp that the next block has if no audio is missing."""
        return self.timestamp + len(self.samples) / self.rate


class _DecodedPacket(NamedTuple):
    """The output of FFmpeg's decoder for one packet."""

    frames: list[av.AudioFrame]
    position: int | None  # The byte offset of the packet, or of its Ogg page.
    byte_count: int


@dataclass(slots=True)
class _Frame:
    """A decoded frame. The fields are as in TimedBlock and _DecodedPacket."""

    samples: Array  # [channels, length], in the decoder's sample type.
    rate: int
    timestamp: float
    end_timestamp: float
    follows_damage: bool
    position: int | None


class TrackDecoder:
    """Decodes the audio track of `demuxer` with the 1-based number `track`."""

    def __init__(self, demuxer: Demuxer, track: int) -> None:
        if not demuxer.tracks:
            raise InputError("the file has no audio track")
        if track > len(demuxer.tracks):
            raise InputError(
                f"`track={track}` does not exist; the number of audio tracks is "
                f"{len(demuxer.tracks)}"
            )
        self.demuxer = demuxer
        self.stream = demuxer.tracks[track - 1]
        codec = self.stream.cctx
        if not (codec and 0 < codec.channels <= MAX_CHANNELS and _is_valid_rate(codec.sample_rate)):
            raise InputError(f"audio track {track} has an unknown codec, or is damaged")
        if codec.name in _CODECS_WITH_CHECKSUMS:
            codec.options = {"err_detect": "crccheck+explode"}
        self._codec = codec
        self._checks_for_zeros = codec.name in _CODECS_WITH_ZEROED_PACKETS
        self._is_opus = codec.name == "opus"
        self._max_packet_seconds = 0.0  # Of the Opus packets so far.
        self.sync_byte = demuxer.get_sync_byte(self.stream)  # None if there are timestamps.
        self.rate: int = codec.sample_rate
        self.channel_count: int = codec.channels
        self.ends_in_damage = False  # Whether the packets after the last block were skipped.
        self.estimated_seconds = 0.0  # Of the skipped data, in a format that has no timestamps.

    def iter_blocks(self, block_seconds: float, seek_seconds: float = 0) -> Iterator[TimedBlock]:
        """Yield blocks of about `block_seconds`, starting near `seek_seconds`.

        A block also ends at damage, at a jump in the timestamps, and at a change of format.
        """
        if seek_seconds:
            self.demuxer.seek(seek_seconds)
        frames = self._iter_frames(is_after_seek=bool(seek_seconds))
        if self.demuxer.format_name == "ogg":
            frames = _correct_ogg_timestamps(frames)
        return _join_frames(frames, block_seconds)

    def _iter_frames(self, *, is_after_seek: bool) -> Iterator[_Frame]:
        """Yield the frames that can be decoded.

        In a format without timestamps, the duration of skipped data is estimated from its size.
        """
        is_exact = self.demuxer.format_name in _EXACTLY_TIMED_FORMATS
        is_mpeg = self.demuxer.format_name in MPEG_FORMATS
        max_jitter = 1 / self.rate if is_exact else MAX_JITTER_SECONDS
        origin = self.demuxer.start_seconds
        clock = 0.0  # The end of the previous frame.
        decoded_bytes, decoded_seconds, skipped_bytes = 0, 0.0, 0

        for packet in self._iter_decoded_packets():
            if isinstance(packet, int):
                self.ends_in_damage = True
                skipped_bytes += packet
                continue
            frames, position, byte_count = packet
            is_first_packet = not (decoded_bytes or is_after_seek)
            if is_first_packet and (
                self.demuxer.is_start_lost() or (is_exact and self.ends_in_damage)
            ):
                self.ends_in_damage, origin = True, 0.0
            decoded_bytes += byte_count
            for frame in frames:
                seconds = frame.samples / frame.rate
                is_first = not decoded_seconds
                decoded_seconds += seconds
                if self.sync_byte and not (is_first and is_after_seek):
                    if is_first and self.demuxer.format_name == "mp3":
                        skipped_bytes = (
                            position if position and position > _MAX_LEADING_BYTES else 0
                        )
                    skipped_seconds = self._estimate_seconds(
                        skipped_bytes, decoded_bytes / decoded_seconds
                    )
                    timestamp = clock + skipped_seconds
                elif frame.time is None or (is_mpeg and position is None and not is_first):
                    timestamp = clock  # FFmpeg would interpolate it with the first sample rate.
                else:
                    timestamp = frame.time - origin
                # A track can start after the video without being damaged.
                is_late_start = is_first and (is_after_seek or not self.sync_byte)
                follows_gap = timestamp - clock > max_jitter and not is_late_start
                follows_damage = self.ends_in_damage or follows_gap
                clock = timestamp + seconds
                samples = _get_samples(frame)
                yield _Frame(samples, frame.rate, timestamp, clock, follows_damage, position)
                self.ends_in_damage, skipped_bytes = False, 0

    def _estimate_seconds(self, skipped_bytes: int, measured_byte_rate: float) -> float:
        """Return the duration of skipped data, and add it to `estimated_seconds`."""
        if not skipped_bytes:
            return 0
        seconds = skipped_bytes / max(self._damaged_byte_rate or measured_byte_rate, 1)
        self.estimated_seconds += seconds
        return seconds

    @cached_property
    def _damaged_byte_rate(self) -> float:
        """The bytes per second of the damaged data according to the header, or 0 if unknown.

        If an MP3 file has its declared size, that data lasted as long as the intact frames fall
        short of the declared duration. They are counted in a separate pass.
        """
        part, declared_seconds = self.demuxer.part, self.demuxer.duration_seconds or 0
        mean_rate = self.demuxer.get_declared_byte_rate(self.stream)
        if self.demuxer.format_name != "mp3" or part.source.is_pipe or not mean_rate:
            return mean_rate
        if abs(part.find_end() - mean_rate * declared_seconds) > _MAX_LEADING_BYTES:
            return mean_rate
        damaged_bytes, missing_seconds = 0, declared_seconds
        with closing(Demuxer(Part(part.source, part.start), "")) as demuxer:
            for packet in TrackDecoder(demuxer, 1)._iter_decoded_packets():
                if isinstance(packet, int):
                    damaged_bytes += packet
                else:
                    missing_seconds -= sum(frame.samples / frame.rate for frame in packet.frames)
        if missing_seconds <= MAX_JITTER_SECONDS:
            return mean_rate
        return damaged_bytes / missing_seconds

    def _iter_decoded_packets(self) -> Iterator[_DecodedPacket | int]:
        """Yield each packet's frames, and for damaged data its size in bytes, or 0 if unknown."""
        for packet in self.demuxer.iter_packets(self.stream):
            if isinstance(packet, int):
                yield packet
                continue
            data = memoryview(packet)
            if self.sync_byte and data[: len(_ID3V1_PREFIX)] == _ID3V1_PREFIX:
                if not (data := data[ID3V1_BYTES:]):
                    continue
                packet = av.Packet(bytes(data))
            is_zeroed = self._checks_for_zeros and data[: len(_ZEROED_PREFIX)] == _ZEROED_PREFIX
            is_damaged = is_zeroed or (self.sync_byte and data[0] != self.sync_byte)
            frames = None if is_damaged else self._decode_packet(packet)
            yield len(data) if frames is None else _DecodedPacket(frames, packet.pos, len(data))
        yield _DecodedPacket(self._decode_packet(None) or [], None, 0)

    def _decode_packet(self, packet: av.Packet | None) -> list[av.AudioFrame] | None:
        """Return the packet's frames, or None if it is damaged. No packet flushes the decoder."""
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            return None
        if not all(_is_valid_rate(frame.rate) for frame in frames):
            return None
        return None if self._is_opus and packet and self._is_too_long(packet, frames) else frames

    def _is_too_long(self, packet: av.Packet, frames: list[av.AudioFrame]) -> bool:
        """Return whether an Opus packet lasts longer than it declares, and than those before it.

        Most random bytes are a valid packet, whose excess duration would delay the later audio.
        """
        seconds = sum(frame.samples / frame.rate for frame in frames)
        if self._max_packet_seconds and packet.duration:
            declared_seconds = float(packet.duration * packet.time_base)
            if seconds > _MAX_OPUS_DURATION_RATIO * max(declared_seconds, self._max_packet_seconds):
                return True
        self._max_packet_seconds = max(seconds, self._max_packet_seconds)
        return False


def _is_valid_rate(rate: int) -> bool:
    return _MIN_SAMPLE_RATE <= rate <= _MAX_SAMPLE_RATE


def _get_samples(frame: av.AudioFrame) -> Array:
    """Return the frame's samples as [channels, length]."""
    samples = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T


def _correct_ogg_timestamps(frames: Iterable[_Frame]) -> Iterator[_Frame]:
    """Move each gap to before the page that precedes it.

    A page states the time of its end, and FFmpeg applies that to the start of the next page. The
    first page after lost ones therefore appears to continue the audio before them.
    """
    previous_page: list[_Frame] = []
    for _, page_frames in groupby(frames, lambda frame: frame.position):
        first_frame = next(page_frames)
        if previous_page and first_frame.follows_damage:
            gap_seconds = first_frame.timestamp - previous_page[-1].end_timestamp
            for frame in previous_page:
                frame.timestamp += gap_seconds
                frame.end_timestamp += gap_seconds
            previous_page[0].follows_damage, first_frame.follows_damage = True, False
        yield from previous_page
        previous_page = [first_frame, *page_frames]  # noqa: B031
    yield from previous_page


def _join_frames(frames: Iterable[_Frame], block_seconds: float) -> Iterator[TimedBlock]:
    """Concatenate consecutive frames of one format into blocks of about `block_seconds`."""
    pending: list[_Frame] = []
    pending_seconds = 0.0
    for frame in frames:
        if pending and not _continues_block(frame, pending[0], pending_seconds):
            yield _make_block(pending)
            pending, pending_seconds = [], 0.0
        pending.append(frame)
        pending_seconds += frame.end_timestamp - frame.timestamp
        if pending_seconds >= block_seconds:
            yield _make_block(pending)
            pending, pending_seconds = [], 0.0
    if pending:
        yield _make_block(pending)


def _continues_block(frame: _Frame, first_frame: _Frame, block_seconds: float) -> bool:
    """Return whether `frame` follows the `block_seconds` of audio from `first_frame` on."""
    return (
        not frame.follows_damage
        and abs(frame.timestamp - first_frame.timestamp - block_seconds) <= MAX_JITTER_SECONDS
        and frame.rate == first_frame.rate
        and len(frame.samples) == len(first_frame.samples)
        and frame.samples.dtype == first_frame.samples.dtype
    )


def _make_block(frames: list[_Frame]) -> TimedBlock:
    samples = convert_to_float(np.concatenate([frame.samples for frame in frames], axis=1))
    return TimedBlock(samples.T, frames[0].rate, frames[0].timestamp, frames[0].follows_damage)
