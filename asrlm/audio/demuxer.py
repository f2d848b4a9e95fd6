"""Reading the packets of one part with FFmpeg, and detecting whether its end is missing."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress

import av

from asrlm.audio.parts import ID3V1_BYTES, MP4_LARGE_BOX_HEADER, TRANSPORT_SYNC_BYTE, Part
from asrlm.audio.signatures import SYNC_WORDS
from asrlm.utils.errors import InputError

# FFmpeg receives an open file and no protocols, and none of these formats is a playlist. The
# contents of a file therefore cannot make it open another file or a URL.
_FORMATS = """aac ac3 aiff amr ape asf au avi avr caf codec2 dhav dsf dss dts dtshd dv eac3 epaf
    flac flv iff ilbc ircam live_flv loas matroska mlp mov mp3 mpc mpc8 mpeg mpegts mxf nistsphere
    nut ogg oma pvf qcp rm sds shn sox swf tak truehd tta voc w64 wav wtv wv wve xwma"""
# Telephony formats that have no header, by the suffixes of SoX and Asterisk. The sample rate is
# given where the codec does not imply one, because FFmpeg would assume 44.1 kHz.
_HEADERLESS_FORMATS: dict[str, tuple[str, int | None]] = {
    **dict.fromkeys((".al", ".alaw"), ("alaw", 8000)),
    **dict.fromkeys((".ul", ".ulaw"), ("mulaw", 8000)),
    ".g722": ("g722", None),
    ".g729": ("g729", None),
    ".gsm": ("gsm", None),
    ".sln": ("s16le", 8000),
    ".sln16": ("s16le", 16000),
}
# Without `ignore_length`, FFmpeg trusts a WAV header, which Part has checked. By default, it also
# spends longer searching the samples for a compressed stream than decoding them.
_WAV_OPTIONS = {"ignore_length": "1", "max_probe_packets": "1", "analyzeduration": "1"}
# Smaller packets take longer in Python, and larger ones take FFmpeg longer to probe.
_WAV_PACKET_BYTES = 8192

# FFmpeg derives these formats' timestamps by counting frames, which omits any that are damaged.
_FORMATS_WITHOUT_TIMESTAMPS = ("aac", "ac3", "avi", "eac3", "mp3", "wav")
_SYNC_BYTES = {"aac": 0xFF, "ac3": 0x0B, "eac3": 0x0B, "mp2": 0xFF, "mp3": 0xFF}  # By codec.
# The bits of a frame's first bytes that hold its sync word and its sample rate, by codec.
_FRAME_HEADER_BYTES = 5
_FRAME_HEADER_MASKS = {"aac": 0xFFF63C0000, "mp2": 0xFFFE0C0000, "mp3": 0xFFFE0C0000}
_DEFAULT_FRAME_HEADER_MASK = 0xFFFF000000
MPEG_FORMATS = ("mpeg", "mpegts")  # Their clocks can be reset.

# FFmpeg stops at a damaged header in these formats. The patterns match the start of a later
# fragment, tag or block, from which it can continue.
_RESYNC_PATTERNS = {
    "flv": re.compile(rb"[\x08\x09]\0.{6}\0\0\0[\x12\x17\x22\x27\x2a-\x2f\xaa-\xaf]", re.DOTALL),
    "mov": re.compile(rb"\0...moof\0\0\0\x10mfhd", re.DOTALL),
    "wv": re.compile(rb"wvpk...\0.\x04", re.DOTALL),
}
_MAX_HEADER_BYTES = 1 << 20

# In these formats, FFmpeg marks a packet as corrupt only if the file ends inside it.
_FORMATS_WITH_PACKET_SIZES = ("avi", "flv", "mov", "mpeg")
# So it does in these, unless the header has a placeholder for the size of the audio.
_STREAMED_HEADER = re.compile(rb"data(?:\xff{8}|.{12}\0{5}\x01\0\0)", re.DOTALL)
_FORMATS_WITH_AUDIO_SIZE, _STREAMED_HEADER_BYTES = ("caf", "w64"), 1024
_ASF_FILE_SIZE = re.compile(rb"\xa1\xdc\xab\x8c\x47\xa9.{34}(.{8})", re.DOTALL)
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
_MPEG_PACK_HEADER = re.compile(rb"\0\0\x01\xba")
_MATROSKA_BLOCK_HEADER_BYTES, _MAX_CLUSTER_HEADER_BYTES = 4, 64
_MATROSKA_AUDIO_ELEMENTS = (b"\xa0", b"\xa3", b"\x1f")  # BlockGroup, SimpleBlock and Cluster.

# More than this after the last packet is lost audio, unless it is an index.
_MAX_TRAILER_BYTES = 4096
_INDEX = re.compile(rb"mfra|idx1|\x1c\x53\xbb\x6b")  # Of fragmented MP4, AVI and Matroska.
_INDEX_SEARCH_BYTES = 256

_MAX_CONSECUTIVE_ERRORS = 1000
# How much shorter than its declared duration a complete file with one stream, or several, can be.
_DURATION_TOLERANCE_SECONDS, _MULTIPLEX_DURATION_TOLERANCE_SECONDS = 0.15, 1.0


class Demuxer:
    """The container of one part. `name` is the file's, for formats that have no header."""

    def __init__(self, part: Part, name: str) -> None:
        self.part = part
        self._headerless_format = _HEADERLESS_FORMATS.get(os.path.splitext(name)[1].lower())
        self._container = self._current_container = self._open_container()
        self.format_name = self._container.format.name.partition(",")[0]
        self._parser_name = self.format_name.replace("eac3", "ac3")
        self.tracks = list(self._container.streams.audio)
        self.duration_seconds = (self._container.duration or 0) / av.time_base or None
        self.start_seconds = (self._container.start_time or 0) / av.time_base
        # A streamed AVI has a placeholder for its duration.
        self._has_declared_duration = (
            self._container.duration_estimation_method == "stream" and self.format_name != "avi"
        )
        self._last_packets: dict[int, av.Packet] = {}  # By stream index.
        self._header: bytes | None = None  # The bytes before the first packet.
        self._first_position = 0  # The offset of the first packet.
        self._position = 0  # The offset in `part` of the last packet or resynchronisation.
        self._block_end = 0  # That offset plus the sizes of the packets that share it.
        self._packets_end = 0  # The highest `_block_end` so far.

    def close(self) -> None:
        """Release FFmpeg's buffers. The source stays open."""
        self._current_container.close()
        self._container.close()

    def get_sync_byte(self, stream: av.AudioStream) -> int | None:
        """Return the first byte of the stream's frames, if they have one and no timestamps."""
        if self.format_name not in _FORMATS_WITHOUT_TIMESTAMPS:
            return None
        return _SYNC_BYTES.get(stream.cctx.codec.canonical_name)

    def get_declared_byte_rate(self, stream: av.AudioStream) -> float:
        """Return the stream's mean bytes per second if its header states them, or else 0."""
        return (stream.cctx.bit_rate or 0) / 8 if self._has_declared_duration else 0

    def get_default_track(self) -> int:
        """Return the 1-based number of the audio track that a media player would select."""
        for number, stream in enumerate(self.tracks, 1):
            if stream.disposition & av.stream.Disposition.default:
                return number
        return 1

    def seek(self, seconds: float) -> None:
        """Move to `seconds` after the start or shortly before, if the format allows it."""
        with suppress(av.FFmpegError, OverflowError):
            self._container.seek(int((self.start_seconds + seconds) * av.time_base))

    def iter_packets(self, stream: av.AudioStream) -> Iterator[av.Packet | int]:
        """Yield the stream's packets, and for damaged data its size in bytes, or 0 if unknown."""
        stream_index = stream.index
        if self._parser_name in SYNC_WORDS:
            yield from self._iter_raw_frames(stream_index)
            return
        for packet in self._iter_all_packets():
            if packet is None:
                yield 0
            elif packet.stream_index == stream_index:
                if self.format_name == "mpegts" and packet.is_corrupt:
                    yield 0
                yield packet

    def is_start_lost(self) -> bool:
        """Return whether data is missing before the first packet, which must have been read.

        Its timestamp then counts from 0. Otherwise, a recording can start at any timestamp.
        """
        if self.start_seconds <= _DURATION_TOLERANCE_SECONDS:
            return False
        if self.format_name == "ogg":
            offset = 0  # Only pages of headers precede the first packet of an undamaged file.
            while (page := self.part.read_ogg_page(offset)) and page.granule_position <= 0:
                offset = page.end
            return offset < self._first_position
        if self.format_name == "matroska":
            cluster = self.part.find_first_cluster(self._first_position)
            return cluster is None or self._first_position > cluster + _MAX_CLUSTER_HEADER_BYTES
        return False

    def has_linear_timestamps(self, stream: av.AudioStream) -> bool:
        """Return whether `seek` is exact: no clock is reset, and all counted frames are alike."""
        if self.part.is_wav:  # FFmpeg would locate compressed samples by a rounded bit rate.
            return stream.cctx.name.startswith("pcm")
        sync_byte = self.get_sync_byte(stream)
        if not sync_byte and self.format_name not in MPEG_FORMATS:
            return True
        mask = _FRAME_HEADER_MASKS.get(stream.cctx.codec.canonical_name, _DEFAULT_FRAME_HEADER_MASK)
        frame_headers = set()
        previous_pts = -math.inf
        for packet in self.iter_packets(stream):
            if isinstance(packet, int):
                return False
            if sync_byte:
                frame_headers.add(int.from_bytes(memoryview(packet)[:_FRAME_HEADER_BYTES]) & mask)
            if packet.pts is not None:
                if packet.pts < previous_pts:
                    return False
                previous_pts = packet.pts
        return len(frame_headers) <= 1

    def get_missing_seconds(self, estimated_seconds: float) -> float:
        """Return how much of the declared duration was not in the packets, which were all read.

        `estimated_seconds` is the duration of damaged data that FFmpeg's timestamps omit.
        """
        if self.part.is_wav:
            missing_seconds = self.part.get_missing_wav_seconds()
        elif self.duration_seconds and self._has_declared_duration:
            end_seconds = max(map(_get_end_seconds, self._last_packets.values()), default=0)
            # Most formats count their duration from 0, and the others give too low a result.
            missing_seconds = self.duration_seconds - end_seconds - 2 * estimated_seconds
        else:
            return 0
        is_multiplex = len(self._last_packets) > 1
        tolerance = (
            _MULTIPLEX_DURATION_TOLERANCE_SECONDS if is_multiplex else _DURATION_TOLERANCE_SECONDS
        )
        return missing_seconds if missing_seconds > tolerance else 0

    def ends_inside_frame(self) -> bool:
        """Return whether incomplete audio data follows the last packet that FFmpeg returned."""
        if not self._last_packets:
            return False
        packet = max(self._last_packets.values(), key=lambda packet: packet.pos or 0)
        position = packet.pos or 0
        if self.format_name in _FORMATS_WITH_PACKET_SIZES and packet.is_corrupt:
            return True
        if self.format_name in _FORMATS_WITH_AUDIO_SIZE and packet.is_corrupt:
            return not _STREAMED_HEADER.search(self.part.read_at(0, _STREAMED_HEADER_BYTES))
        if self.format_name == "mpegts":
            offsets = [max(self.part.find_end() - size, 0) for size in _TRANSPORT_PACKET_SIZES]
            return all(self.part.read_at(offset, 1) != TRANSPORT_SYNC_BYTE for offset in offsets)
        if self.format_name == "avi":
            declared_bytes = int.from_bytes(self.part.read_at(4, 4), "little", signed=True)
            return declared_bytes > self.part.find_end()
        if self.format_name == "asf":
            size = _ASF_FILE_SIZE.search(self.part.read_at(0, min(position, _MAX_HEADER_BYTES)))
            return bool(size and int.from_bytes(size[1], "little") > self.part.find_end())
        if self._parser_name in ("ac3", "mp3"):
            return _is_incomplete_frame(packet, self._parser_name)
        if self.format_name in ("mpeg", "wav"):
            codec = packet.stream and packet.stream.cctx
            if codec and codec.name.startswith(("mp2", "mp3")):
                return _is_incomplete_frame(packet, "mp3")
        if self.format_name == "matroska" and not self.duration_seconds:
            block_end = position + _MATROSKA_BLOCK_HEADER_BYTES + packet.size
            return self.part.read_at(block_end, 1) in _MATROSKA_AUDIO_ELEMENTS
        if self.format_name == "ogg" and (page := self.part.read_ogg_page(position)):
            while (next_page := self.part.read_ogg_page(page.end)) and (
                next_page.is_continuation or not next_page.payload_bytes
            ):
                page = next_page
            return page.end != self.part.find_end()
        return False

    def count_unread_bytes(self) -> int:
        """Return the size of the data after the last packet, or 0 if it can be metadata."""
        if self._has_declared_duration or self.part.is_wav or self.format_name in MPEG_FORMATS:
            return 0
        byte_count = self.part.find_end() - self._packets_end
        is_index = _INDEX.search(self.part.read_at(self._packets_end, _INDEX_SEARCH_BYTES))
        return 0 if is_index or byte_count <= _MAX_TRAILER_BYTES else byte_count

    def _open_container(self) -> av.container.InputContainer:
        format_name = None
        options = {
            "protocol_whitelist": "none",
            "fflags": "+sortdts",  # An AVI file is then read by its index, which survives damage.
        }
        if self.part.source.is_pipe and (pcm_format := self.part.pcm_format):
            # The WAV demuxer would first wait for 64 KB, to search them for a compressed stream.
            format_name = pcm_format.name
            options |= {
                "sample_rate": str(pcm_format.rate),
                "ch_layout": f"{pcm_format.channel_count}C",
                "skip_initial_bytes": str(self.part.header_end),
                "analyzeduration": "1",
            }
        elif self.part.is_wav:
            format_name = "wav"
            options |= _WAV_OPTIONS
            if not self.part.source.is_pipe:
                options["max_size"] = str(_WAV_PACKET_BYTES)
        elif self._headerless_format:
            format_name, rate = self._headerless_format
            if rate:
                options["sample_rate"] = str(rate)
        options["format_whitelist"] = format_name or ",".join(_FORMATS.split())
        self.part.seek(0)
        try:
            return av.open(self.part, "r", format_name, container_options=options)
        except (av.FFmpegError, ValueError):
            self.part.raise_read_error()
            if self.part.read_at(4, 4) == b"ftyp":
                raise InputError("the index of the MP4 file is missing or damaged") from None
            raise InputError("not audio or video in a known format, or damaged") from None

    def _iter_all_packets(self) -> Iterator[av.Packet | None]:
        """Yield the packets of all streams, and None wherever data could not be demuxed."""
        is_damaged = False  # Since the last packet.
        error_count = 0
        while True:
            try:
                for packet in self._current_container.demux():
                    if packet.size:
                        self._record_packet(packet)
                        if is_damaged:
                            yield None
                        is_damaged, error_count = False, 0
                        yield packet
            except av.FFmpegError:
                is_damaged, error_count = True, error_count + 1
                if error_count < _MAX_CONSECUTIVE_ERRORS:
                    continue
            finally:
                self.part.raise_read_error()
            if not self._resume_after_damage():
                break
            is_damaged, error_count = True, 0
        if not self._end_at_next_file() and is_damaged:
            yield None

    def _record_packet(self, packet: av.Packet) -> None:
        if self._header is None:
            self._first_position = packet.pos or 0
            self._header = self._read_header()
        if packet.pos is not None and packet.pos != self._position:
            self._position = self._block_end = packet.pos
        self._block_end += packet.size
        self._packets_end = max(self._packets_end, self._block_end)
        self._last_packets[packet.stream_index] = packet

    def _end_at_next_file(self) -> bool:
        """End the part at a file of any format after its last packet. Return whether one exists."""
        if self.part.is_wav or not self._last_packets:
            return False
        return self.part.end_at_next_file(self._find_container_end(), self.part.find_end())

    def _find_container_end(self) -> int:
        """Return an offset after the container's own frames, which would resemble another file."""
        offset = self._position
        if self.format_name == "flac":  # FFmpeg appends any further data to the last packet.
            return offset + 1
        if self.format_name == "mov":
            offset = self.part.find_mp4_end()
        elif self.format_name == "mpegts":
            offset = max(
                self.part.skip_transport_packets(offset, size) for size in _TRANSPORT_PACKET_SIZES
            )
        elif self.format_name == "mpeg":
            while pack_offset := self.part.find_pattern(_MPEG_PACK_HEADER, offset):
                offset = pack_offset + 1
        return max(offset, self._packets_end)

    def _iter_raw_frames(self, stream_index: int) -> Iterator[av.Packet | int]:
        """Do as `iter_packets` for MP3, AAC or AC-3, and stop at a file of another format."""
        sync_word = SYNC_WORDS[self._parser_name]
        previous: av.Packet | None = None
        previous_start = previous_end = 0
        for packet in self._iter_all_packets():
            if packet is None:
                if previous and self.part.end_at_next_file(
                    previous_end, previous_end + 1, self._parser_name
                ):
                    self._last_packets[stream_index], self._packets_end = previous, previous_end
                    return
                yield 0
                continue
            if packet.stream_index != stream_index:  # Cover art.
                continue
            expected_start = start = previous_end if previous else packet.pos or 0
            if self.format_name == "aac":  # FFmpeg skips data without showing it in `pos`.
                start = self._locate_packet(packet, expected_start)
            end = start + packet.size
            # AC-3's frames are of one size, give or take a word, unless other data is appended.
            has_grown = self._parser_name == "ac3" and previous and packet.size > previous.size + 2
            is_suspect = (
                start > expected_start or has_grown or not sync_word.match(memoryview(packet))
            )
            if (
                previous
                and is_suspect
                and self.part.end_at_next_file(previous_start + 1, end, self._parser_name)
            ):
                self._packets_end = self.part.find_end()
                if self._packets_end > start:
                    previous = av.Packet(bytes(packet)[: self._packets_end - start])
                    yield previous
                self._last_packets[stream_index] = previous
                return
            if start - expected_start not in (0, ID3V1_BYTES):
                yield start - expected_start
            previous, previous_start, previous_end = packet, start, end
            self._packets_end = end
            yield packet

    def _locate_packet(self, packet: av.Packet, start: int) -> int:
        """Return the offset of a packet that FFmpeg has just read, which is `start` or later."""
        prefix = bytes(memoryview(packet)[:_FRAME_HEADER_BYTES])
        if self.part.read_at(start, len(prefix)) == prefix:
            return start
        return start + max(self.part.read_at(start, self.part.tell() - start).find(prefix), 0)

    def _read_header(self) -> bytes:
        """Return the bytes that `_resume_after_damage` puts before the remainder of the part."""
        if self.format_name not in _RESYNC_PATTERNS:
            return b""
        header = self.part.read_at(0, min(self._first_position, _MAX_HEADER_BYTES))
        fragment = _RESYNC_PATTERNS["mov"].search(header)
        return header[: fragment.start()] if fragment else header

    def _resume_after_damage(self) -> bool:
        """Continue in a new container, if there is more audio after the last packet."""
        pattern = _RESYNC_PATTERNS.get(self.format_name)
        if not pattern or self._header is None:
            return False
        while offset := self.part.find_pattern(pattern, self._position + 1):
            header = self._header
            if self.format_name == "mov":  # It has absolute offsets, so a box must span the gap.
                header += MP4_LARGE_BOX_HEADER.pack(1, b"free", max(offset - len(header), 0))
                self.part, self._position = self.part.splice_header(header, len(header)), offset
            else:
                self.part, self._position = self.part.splice_header(header, offset), len(header)
            with suppress(InputError):
                container = self._open_container()
                if self._current_container is not self._container:  # That one has the decoders.
                    self._current_container.close()
                self._current_container = container
                self._block_end = self._packets_end = self._position
                return True
        return False


def _is_incomplete_frame(packet: av.Packet, parser_name: str) -> bool:
    data = bytes(packet)
    if not SYNC_WORDS[parser_name].match(data):
        return False
    # A parser can wait for the next frame's header before it returns a frame.
    frames = av.CodecContext.create(parser_name, "r").parse(2 * data)
    return not frames or frames[0].size > len(data)


def _get_end_seconds(packet: av.Packet) -> float:
    timestamp = packet.pts if packet.pts is not None else packet.dts
    if timestamp is None:
        return math.inf  # Without a timestamp, nothing is known to be missing.
    return float((timestamp + (packet.duration or 0)) * packet.time_base)
