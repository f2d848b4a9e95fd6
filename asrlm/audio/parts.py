"""Splitting a source into parts: the files that were concatenated to make it, without their tags.

FFmpeg's demuxers stop at the end of a first file, or keep its codec parameters for the next, and
they take a tag in the middle for damaged audio. Each part is therefore demuxed separately. Its end
is found while it is read, so that a pipe is never read ahead.
"""

import os
import re
import struct
from typing import NamedTuple

from asrlm.audio.signatures import (
    APE_TAG,
    ID3V2_TAG,
    MAX_SIGNATURE_BYTES,
    STREAM_PROBE_BYTES,
    TRANSPORT_STREAM,
    find_file_start,
    get_id3v2_size,
    make_transport_signatures,
    select_end_signatures,
)
from asrlm.audio.sources import ByteSource, SplicedSource

_HEADER_BYTES = 64  # Enough to identify a container.
ID3V1_BYTES, _APE_HEADER_BYTES = 128, 32
_LOOKAHEAD_BYTES = max(ID3V1_BYTES + _HEADER_BYTES, MAX_SIGNATURE_BYTES)
_TRANSPORT_HEADER_BYTES = 1 << 20  # They are searched for the first program tables.
_SCAN_BYTES = 1 << 16
_MAX_FILE_BYTES = 1 << 43  # Stands for an unknown end. File systems refuse to seek much further.

_WAV_FILE = re.compile(rb"(?:RIFF|RF64|BW64)....WAVE", re.DOTALL)
# What can follow a WAV file's samples: a chunk of under 16 MB, a tag or another file.
_WAV_TRAILER = re.compile(rb"\0?(?:[A-Za-z_][\w ]{3}...\0|RIFF|ID3|TAG|APETAGEX)|\0?\Z", re.DOTALL)
_MAX_WAV_HEADER_CHUNKS = 1000
_WAV_FORMAT_CHUNK = struct.Struct("<8xHHIIHH8xH")
_WAV_PCM_TAG, _WAV_EXTENSIBLE_TAG = 1, 0xFFFE
_PCM_FORMATS_BY_BITS = {8: "u8", 16: "s16le", 24: "s24le", 32: "s32le"}
# A size of at least this value in a header is a placeholder, written by a program that cannot seek.
_MIN_PLACEHOLDER_SIZE = 0x7FFF0000

# FFmpeg rejects these placeholders, in AIFF and in Wave64, but accepts a size that is too large.
_PLACEHOLDER_REPLACEMENTS = (
    (rb"\AFORM....(AIF.*?SSND)\0\0\0[\0\x08]", b"FORM\x7f\xff\xff\xf0\\1\x7f\xff\0\0"),
    (rb"\A(riff.*?data.{12})\xff{7}\x7f", b"\\g<1>\0\0\0\0\0\x01\0\0"),
)
_MAX_STREAMED_HEADER_BYTES = 1024

_MATROSKA_SEGMENT_ID, _MATROSKA_CLUSTER_ID = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"

# These containers can have their index after the audio, unless the file is a fragmented MP4.
_INDEXED_FILE = re.compile(
    rb"....(?:ftyp|mdat|moov|free|wide)|RIFF....AVI |caff|MAC |TTA1", re.DOTALL
)
_MP4_FRAGMENTS_BOX, _MP4_FRAGMENTS_SEARCH_BYTES = b"mvex", 4096

MP4_LARGE_BOX_HEADER = struct.Struct(">I4sQ")  # The last field is present if the first is 1.
TRANSPORT_SYNC_BYTE, _TRANSPORT_TIMECODE_BYTES = b"G", 4  # Only M2TS files have the timecode.
_OGG_PAGE_HEADER = struct.Struct("<4sxBq12xB")


class OggPage(NamedTuple):
    """The header of an Ogg page."""

    is_continuation: bool  # Whether it starts with the remainder of a packet.
    is_first: bool  # Whether it starts a logical stream.
    granule_position: int  # Above 0 if a packet of audio ends in the page.
    payload_bytes: int
    end: int  # The offset of the next page.


class _WavData(NamedTuple):
    """The data chunk of a WAV file, according to its header."""

    end: int  # The offset in the part.
    bytes_per_second: int


class PcmFormat(NamedTuple):
    """The integer samples of a WAV file, for FFmpeg's demuxers of raw samples."""

    name: str  # That of the demuxer.
    rate: int  # In Hz.
    channel_count: int


class Part:
    """A file object for PyAV, which ends where the next file or tag in the source starts.

    PyAV would discard an exception (such as Ctrl-C) from a read. It is therefore stored, appears to
    FFmpeg as the end of the file, and is raised by `raise_read_error`.
    """

    def __init__(self, source: ByteSource, offset: int = 0) -> None:
        self.source = source
        self.start = _skip_tags(source, offset)
        self._end = _MAX_FILE_BYTES  # An offset in the part, as are the next two.
        self._position = 0
        self._scanned_end = 0  # No other file starts before this.
        self._next_part_offset: int | None = None
        self._read_error: BaseException | None = None

        header = self.read_at(0, _HEADER_BYTES)
        if header.startswith((b"FORM", b"riff")):
            self._replace_placeholder_sizes()
        self.is_wav = bool(_WAV_FILE.match(header))
        self._signatures = select_end_signatures(header)
        if not self._signatures and TRANSPORT_STREAM.match(header):
            tables = source.read_at(self.start, _TRANSPORT_HEADER_BYTES, _MAX_STREAMED_HEADER_BYTES)
            self._signatures = make_transport_signatures(tables)
        self.header_end = 0  # A signature at 0 or before this offset is the part's own.
        while (page := self.read_ogg_page(self.header_end)) and page.is_first:
            self.header_end = page.end
        self.pcm_format: PcmFormat | None = None
        self._wav_data = self._read_wav_header() if self.is_wav else None
        self._is_seekable = not source.is_pipe or self._needs_index(header)

    def seekable(self) -> bool:
        """Return whether FFmpeg may seek. In a pipe, it may only if the container requires it."""
        return self._is_seekable

    def tell(self) -> int:
        """Return the position of the next `read`."""
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Set the position of the next `read`, and return it."""
        if whence == os.SEEK_END:
            offset += min(self._end, self.source.get_size() - self.start)
        elif whence == os.SEEK_CUR:
            offset += self._position
        self._position = max(offset, 0)
        return self._position

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, or none at the end of the part or after an exception."""
        try:
            data = b"" if self._read_error else self._scan_bytes(self._position, size)
        except BaseException as error:
            self._read_error, data = error, b""
        self._position += len(data)
        return data

    def raise_read_error(self) -> None:
        """Raise the exception that `read` stored, if there is one."""
        if self._read_error:
            raise self._read_error

    def read_at(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end of the part if that is known."""
        size = min(size, self._end - offset)
        return self.source.read_at(self.start + offset, size) if size > 0 else b""

    def read_ogg_page(self, offset: int) -> OggPage | None:
        """Return the header of the Ogg page at `offset`, or None if no page starts there."""
        header = self.read_at(offset, _OGG_PAGE_HEADER.size)
        if len(header) < _OGG_PAGE_HEADER.size or not header.startswith(b"OggS"):
            return None
        _, flags, granule_position, segment_count = _OGG_PAGE_HEADER.unpack(header)
        payload_bytes = sum(self.read_at(offset + len(header), segment_count))
        end = offset + len(header) + segment_count + payload_bytes
        return OggPage(bool(flags & 1), bool(flags & 2), granule_position, payload_bytes, end)

    def find_first_cluster(self, end: int) -> int | None:
        """Return the offset of Matroska's first cluster, or None if none is intact before `end`."""
        offset = 0
        while offset < end and (header := self.read_at(offset, _HEADER_BYTES)):
            if header.startswith(_MATROSKA_CLUSTER_ID):
                return offset
            # An element's id and size each state their length by their number of leading zeros.
            id_bytes = 9 - header[0].bit_length()
            size_bytes = 9 - int.from_bytes(header[id_bytes : id_bytes + 1]).bit_length()
            if id_bytes > len(_MATROSKA_CLUSTER_ID) or size_bytes > 8:
                break
            offset += id_bytes + size_bytes
            if not header.startswith(_MATROSKA_SEGMENT_ID):  # That one contains the clusters.
                size = int.from_bytes(header[id_bytes : id_bytes + size_bytes])
                offset += size - (1 << 7 * size_bytes)
        return None

    def find_mp4_end(self) -> int:
        """Return the offset after the last of the consecutive boxes that the part starts with."""
        offset = 0
        while True:
            header = self.read_at(offset, MP4_LARGE_BOX_HEADER.size)
            size, box_type, large_size = MP4_LARGE_BOX_HEADER.unpack(
                header.ljust(MP4_LARGE_BOX_HEADER.size, b"\0")
            )
            if not box_type.isalpha():
                return offset
            offset += (large_size if size == 1 else size) or _MAX_FILE_BYTES  # 0 is to the end.

    def skip_transport_packets(self, offset: int, packet_size: int) -> int:
        """Return the offset after the consecutive packets of a transport stream from `offset`."""
        prefix = self.read_at(offset, _TRANSPORT_TIMECODE_BYTES + 1)
        sync_index = max(prefix.find(TRANSPORT_SYNC_BYTE), 0)
        while self.read_at(offset + sync_index, 1) == TRANSPORT_SYNC_BYTE:
            offset += packet_size
        return offset

    def release_read_bytes(self) -> None:
        """Allow a pipe to discard the bytes that FFmpeg cannot read again."""
        if not self._is_seekable:
            self.source.release_before(self.start + self._position)

    def find_end(self) -> int:
        """Scan the remainder of the part, and return its size."""
        if self._wav_data:  # Where the header is right, there is no need to scan the samples.
            self._check_wav_data_end()
        while self._scanned_end < self._end and self._scan_bytes(self._scanned_end, _SCAN_BYTES):
            pass
        return self._end

    def find_next_part(self) -> "Part | None":
        """Return the part that follows this one, or None if it is the last."""
        if self.source.is_archive_entry:
            return None
        end = self.find_end()
        if self.is_wav and self._next_part_offset is None:  # Other chunks can follow the samples.
            self._wav_data, self._end, self._scanned_end = None, _MAX_FILE_BYTES, end
            self.end_at_next_file(end, self.find_end())
        if self._next_part_offset is None:
            return None
        part = Part(self.source, self.start + self._next_part_offset)
        return part if part.read_at(0, 1) else None

    def end_at_next_file(self, start: int, end: int, excluded_stream: str = "") -> bool:
        """End the part at the first file from offset `start` to `end`. Return whether one exists.

        The range must be of bytes that are not this part's audio, which can resemble any format.
        """
        for offset in range(start, end, _SCAN_BYTES):
            size = min(_SCAN_BYTES, end - offset)
            data = self.read_at(offset, size + STREAM_PROBE_BYTES)
            if (file_offset := find_file_start(data, size, excluded_stream)) is not None:
                self._next_part_offset = offset + file_offset
                self._limit_end(self._next_part_offset)
                return True
        return False

    def find_pattern(self, pattern: re.Pattern[bytes], start: int) -> int | None:
        """Return the offset of the first match of a short pattern from `start` on, if any."""
        while data := self._scan_bytes(start, _SCAN_BYTES):
            if match := pattern.search(self.read_at(start, len(data) + _HEADER_BYTES)):
                return start + match.start()
            start += len(data)
        return None

    def splice_header(self, header: bytes, offset: int) -> "Part":
        """Return a part that consists of `header` and of this one's bytes from `offset` on."""
        return Part(SplicedSource(header, self.source, self.start + offset))

    def get_missing_wav_seconds(self) -> float:
        """Return the duration of the samples that a WAV header declares beyond the part's end."""
        if not self._wav_data:
            return 0
        return max(self._wav_data.end - self.find_end(), 0) / self._wav_data.bytes_per_second

    def _scan_bytes(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes from `offset`, and record the part's end if it is in them."""
        if offset >= self._end:
            return b""
        min_size = _LOOKAHEAD_BYTES + 1
        data = self.source.read_at(self.start + offset, size + _LOOKAHEAD_BYTES, min_size)
        if self._wav_data and offset <= self._wav_data.end <= offset + len(data):
            self._check_wav_data_end()
        for pattern, pattern_offset in self._signatures:
            search_start = max(self.header_end, 1) + pattern_offset - offset
            if match := pattern.search(data, max(search_start, 0)):
                file_offset = offset + match.start() - pattern_offset
                if file_offset <= (self._next_part_offset or _MAX_FILE_BYTES):
                    self._next_part_offset = file_offset
                    self._limit_end(file_offset)
        if len(data) < min_size:
            self._limit_end(min(offset + len(data), self.source.get_size() - self.start))
        else:
            data = data[:-_LOOKAHEAD_BYTES]
        data = data[: max(min(size, self._end - offset), 0)]
        if offset <= self._scanned_end:
            self._scanned_end = max(self._scanned_end, offset + len(data))
        return data

    def _limit_end(self, end: int) -> None:
        """End the part at `end` at the latest, or before an ID3v1 tag that ends there."""
        if ID3V1_BYTES < end <= self._end and self.read_at(end - ID3V1_BYTES, 3) == b"TAG":
            end -= ID3V1_BYTES
        self._end = min(self._end, end)

    def _check_wav_data_end(self) -> None:
        """End the part where the WAV header says, unless more samples follow."""
        assert self._wav_data
        end = self._wav_data.end
        if end < self._end and self.read_at(end - 1, 1):
            is_end = _WAV_TRAILER.match(self.read_at(end, _HEADER_BYTES))
            if is_end or self.source.is_archive_entry or self.end_at_next_file(end, end + 1):
                self._end = self._scanned_end = end

    def _read_wav_header(self) -> _WavData | None:
        """Return the data chunk's declared extent, or None if the header has a placeholder."""
        offset, bytes_per_second, rf64_size = len(b"RIFF....WAVE"), 0, 0
        for _ in range(_MAX_WAV_HEADER_CHUNKS):
            chunk = self.read_at(offset, _WAV_FORMAT_CHUNK.size).ljust(
                _WAV_FORMAT_CHUNK.size, b"\0"
            )
            chunk_id, size = struct.unpack_from("<4sI", chunk)
            offset += 8
            if chunk_id == b"fmt ":
                tag, channel_count, rate, bytes_per_second, frame_bytes, bits, subformat_tag = (
                    _WAV_FORMAT_CHUNK.unpack(chunk)
                )
                is_pcm = (subformat_tag if tag == _WAV_EXTENSIBLE_TAG else tag) == _WAV_PCM_TAG
                is_packed = 8 * frame_bytes == bits * channel_count
                if is_pcm and is_packed and bits in _PCM_FORMATS_BY_BITS:
                    self.pcm_format = PcmFormat(_PCM_FORMATS_BY_BITS[bits], rate, channel_count)
            elif chunk_id == b"ds64":
                [rf64_size] = struct.unpack_from("<q", chunk, 16)
            elif chunk_id == b"data":
                self.header_end = offset
                size = rf64_size or (size if size < _MIN_PLACEHOLDER_SIZE else 0)
                is_declared = 0 < size < _MAX_FILE_BYTES and bytes_per_second
                return _WavData(offset + size, bytes_per_second) if is_declared else None
            offset += size + size % 2
        return None

    def _replace_placeholder_sizes(self) -> None:
        """Give a streamed AIFF or Wave64 file sizes that FFmpeg accepts."""
        header = self.read_at(0, _MAX_STREAMED_HEADER_BYTES)
        for pattern, replacement in _PLACEHOLDER_REPLACEMENTS:
            header = re.sub(pattern, replacement, header, count=1, flags=re.DOTALL)
        self.source, self.start = SplicedSource(header, self.source, self.start + len(header)), 0

    def _needs_index(self, header: bytes) -> bool:
        if not _INDEXED_FILE.match(header):
            return False
        return _MP4_FRAGMENTS_BOX not in self.read_at(0, _MP4_FRAGMENTS_SEARCH_BYTES)


def _skip_tags(source: ByteSource, offset: int) -> int:
    """Return the offset after the ID3 and APE tags that start at `offset`."""
    while True:
        header = source.read_at(offset, _APE_HEADER_BYTES).ljust(_APE_HEADER_BYTES, b"\0")
        if ID3V2_TAG.match(header):
            offset += get_id3v2_size(header)
        elif APE_TAG.match(header):
            size, _, flags = struct.unpack_from("<3I", header, 12)
            is_header = flags & (1 << 29)  # Otherwise it is the footer, which ends the tag.
            offset += _APE_HEADER_BYTES + (size if is_header else 0)
        elif header.startswith(b"TAG"):
            offset += ID3V1_BYTES
        else:
            return offset
