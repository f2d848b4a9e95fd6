"""Recognising the start of a file, a tag or a stream of frames among concatenated files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import av

MAX_SIGNATURE_BYTES = 192  # Enough for one packet of an MPEG transport stream.
STREAM_PROBE_BYTES = 1 << 14  # Enough for `_has_leading_frames`, at any bit rate.

ID3V2_TAG = re.compile(rb"ID3[\x02-\x04]\0[\0\x10\x20\x40\x60\x80\xa0\xc0\xe0][\0-\x7f]{4}")
_ID3V2_HEADER_BYTES = 10
APE_TAG = re.compile(rb"APETAGEX(?:\xd0\x07|\xe8\x03)\0\0")

# The sync words of the streams that have no file header, by the name of their parser and format.
SYNC_WORDS = {
    "aac": re.compile(rb"\xff[\xf0\xf1\xf8\xf9]"),
    "ac3": re.compile(rb"\x0b\x77"),
    "mp3": re.compile(rb"\xff[\xe2-\xe5\xf2-\xf7\xfa-\xfe]"),
}
_SYNC_WORD_BYTES, _MIN_CONSECUTIVE_FRAMES = 2, 4

# A packet of a transport stream that starts a program association table or a program map table.
_TRANSPORT_TABLE = re.compile(
    rb"G(?:\x40\0[\x10-\x1f]\0\0|[\x40-\x5f].[\x10-\x1f]\0\x02)[\xb0-\xb3].{181}", re.DOTALL
)
TRANSPORT_STREAM = re.compile(rb"(?:.{4})?G[\0-\x7f].[\x10-\x3f]", re.DOTALL)


class Signature(NamedTuple):
    """The bytes that identify the start of a file or a tag."""

    pattern: re.Pattern[bytes]  # It starts with a literal, which makes the search fast.
    offset: int = 0  # Of the pattern, from the start of the file.


def _make_signature(pattern: bytes, offset: int = 0) -> Signature:
    return Signature(re.compile(pattern, re.DOTALL), offset)


_TAG_SIGNATURES = (Signature(ID3V2_TAG), Signature(APE_TAG))
# For each container: its signature, then any others that end it. It can contain other containers'.
_CONTAINER_SIGNATURES = (
    (_make_signature(rb"RIFF....WAVE"),),
    (_make_signature(rb"RF64....WAVE"),),
    (_make_signature(rb"FORM....AIF[FC]"),),
    (_make_signature(rb"RIFF....AVI LIST"),),
    (_make_signature(rb"riff\x2e\x91\xcf\x11"),),  # Wave64.
    (_make_signature(rb"\.snd\0\0\0.{5}\0\0\0"),),  # Sun AU.
    (_make_signature(rb"caff\0\x01\0\0desc"),),
    (_make_signature(rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"),),  # ASF.
    (_make_signature(rb"TTA1\x01\0.\0"),),
    (_make_signature(rb"Creative Voice File\x1a"),),
    (_make_signature(rb"nut/multimedia container\0"),),
    (_make_signature(rb"NIST_1A\n"),),
    (_make_signature(rb"#!AMR(?:-WB)?\n"),),
    (_make_signature(rb"fLaC[\0\x80]\0\0\x22"), *_TAG_SIGNATURES),
    (_make_signature(rb"OggS\0\x02\0{8}"),),  # The first page of a logical stream.
    (_make_signature(rb"\x1a\x45\xdf\xa3.{1,40}?\x42\x82.(?:webm|matroska)"),),
    (_make_signature(rb"ftyp(?<=\0\0\0.ftyp)(?:M4[ABV]|mp4|iso|3g[p2]|qt  |dash)", offset=4),),
    (_make_signature(rb"FLV\x01.\0\0\0\x09"),),
)
_TAGGED_STREAM_PREFIXES = (b"\xff", b"\x0b\x77", b"wvpk")  # Of MP3 or AAC, AC-3 and WavPack.
# These recur within a file, so they mark the start of one only after data of another format.
_WAVPACK_BLOCK = _make_signature(rb"wvpk...\0.\x04")
_PROGRAM_STREAM = _make_signature(rb"\0\0\x01\xba[\x21\x44].{7,9}\0\0\x01\xbb")
_TRANSPORT_STREAM_START = _make_signature(rb"G\x40[\0\x11][\x10-\x1f]\0[\0\x42][\xb0\xf0]")
_FILE_SIGNATURES = (
    *(signatures[0] for signatures in _CONTAINER_SIGNATURES),
    _WAVPACK_BLOCK,
    _PROGRAM_STREAM,
    _TRANSPORT_STREAM_START,
)


def select_end_signatures(header: bytes) -> tuple[Signature, ...]:
    """Return the signatures that end a file which starts with `header`, wherever they occur."""
    for signatures in _CONTAINER_SIGNATURES:
        if signatures[0].pattern.match(header, signatures[0].offset):
            return signatures
    if _PROGRAM_STREAM.pattern.match(header):  # FFmpeg would find its own packets in the other's.
        return (_TRANSPORT_STREAM_START,)
    return _TAG_SIGNATURES if header.lstrip(b"\0").startswith(_TAGGED_STREAM_PREFIXES) else ()


def make_transport_signatures(header: bytes) -> tuple[Signature, ...]:
    """Return signatures of tables that lack a program or stream which those in `header` list.

    FFmpeg would put the audio after such a table in a new track, or decode it with the old codec.
    """
    signatures: dict[bytes, Signature] = {}
    for packet in _TRANSPORT_TABLE.findall(header):
        packet_id, table = packet[1:3], packet[5:]
        program = re.escape(table[3:5]) if table[0] else b""
        prefix = rb"G%b[\x10-\x1f]\0%b(?=.{182})..%b" % (re.escape(packet_id), table[:1], program)
        entries = b"".join(rb"(?=.{,180}%b)" % re.escape(item) for item in _iter_entries(table))
        if prefix not in signatures:
            signatures[prefix] = _make_signature(rb"%b(?!%b)" % (prefix, entries))
    return tuple(signatures.values())


def _iter_entries(table: bytes) -> Iterator[bytes]:
    """Yield an association table's (program, PID) or a program map's (stream type, PID) pairs."""

    def read_length(offset: int) -> int:
        return int.from_bytes(table[offset : offset + 2]) & 0xFFF

    end = min(read_length(1) - 1, len(table))  # It excludes the checksum.
    is_program_map = bool(table[0])
    offset = 12 + read_length(10) if is_program_map else 8
    while offset < end:
        yield table[offset : offset + (3 if is_program_map else 4)]
        offset += 5 + read_length(offset + 3) if is_program_map else 4


def find_file_start(data: bytes, end: int, excluded_stream: str = "") -> int | None:
    """Return the first offset before `end` at which a file of any format starts, if there is one.

    `data` should extend STREAM_PROBE_BYTES beyond `end`. `excluded_stream` is a key of SYNC_WORDS.
    """
    start = end
    for pattern, offset in _FILE_SIGNATURES:
        if match := pattern.search(data, offset, start + MAX_SIGNATURE_BYTES):
            start = min(start, match.start() - offset)
    for codec_name in SYNC_WORDS.keys() - {excluded_stream}:
        for match in SYNC_WORDS[codec_name].finditer(data, 0, start + 1):
            if _has_leading_frames(data[match.start() :][:STREAM_PROBE_BYTES], codec_name):
                start = match.start()
                break
    if start == end:
        return None
    tags = ID3V2_TAG.finditer(data, 0, start)
    return next(
        (tag.start() for tag in tags if tag.start() + get_id3v2_size(tag[0]) == start), start
    )


def get_id3v2_size(header: bytes) -> int:
    """Return the size in bytes of the tag that starts with `header`."""
    # The size is a big-endian "synchsafe" integer: four bytes of seven bits each.
    size = sum(byte << 7 * (3 - index) for index, byte in enumerate(header[6:10]))
    has_footer = header[5] & 0x10
    return size + _ID3V2_HEADER_BYTES * (2 if has_footer else 1)


def _has_leading_frames(data: bytes, codec_name: str) -> bool:
    """Return whether `data` starts with consecutive frames, and not with a chance sync word."""
    with suppress(av.FFmpegError):
        frames = av.CodecContext.create(codec_name, "r").parse(data)[:_MIN_CONSECUTIVE_FRAMES]
        sync_words = [bytes(frame)[:_SYNC_WORD_BYTES] for frame in frames]
        return sync_words == [data[:_SYNC_WORD_BYTES]] * _MIN_CONSECUTIVE_FRAMES
    return False
