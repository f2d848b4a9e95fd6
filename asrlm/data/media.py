"""Telling audio and video files from the other files in a directory."""

import codecs
import os
import re
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

# A file with one of these is not probed, so a damaged one is reported instead of being skipped.
_AUDIO_EXTENSIONS = """3g2 3ga 3gp aac ac3 aif aifc aiff al alaw amr ape au awb caf eac3 flac g722
    g729 gsm m4a m4b m4r mka mp2 mp3 mpga oga ogg opus sln sln16 sph spx ul ulaw w64 wav weba wma
    wv"""
_VIDEO_EXTENSIONS = "avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv webm wmv"
_MEDIA_SUFFIXES = tuple(
    f".{extension}" for extension in _AUDIO_EXTENSIONS.split() + _VIDEO_EXTENSIONS.split()
)

_HEAD_BYTES = 4096
# FFmpeg would find the frames of an MP3 inside an archive, and would decode an image to probe it.
_NON_MEDIA_SIGNATURES = (
    *(b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd"),
    *(b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"\x93NUMPY", b"SQLite"),
    *(codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")  # Text in UTF-8 or a code page has none.
_TAR_SIGNATURE, _TAR_SIGNATURE_OFFSET = b"ustar", 257

# No protocol is allowed, so a playlist opens no other file and no connection.
_PROBE_OPTIONS = {"protocol_whitelist": "none"}
# MP3 and some other formats have no signature. Data that only resembles them fails to decode.
_PROBE_FRAMES = 3


def is_media_file(path: str) -> bool:
    """Return whether the file has an audio or video suffix, or else holds decodable audio."""
    if path.lower().endswith(_MEDIA_SUFFIXES):
        return True
    if os.path.isfile(path):  # Opening a pipe would block.
        with suppress(OSError), open(path, "rb") as file:
            return _has_media_head(file.read(_HEAD_BYTES)) and _has_audio(file)
    return False


def _has_media_head(head: bytes) -> bool:
    """Return False if the first bytes of a file are those of text, an archive or an image."""
    if head.startswith(_NON_MEDIA_SIGNATURES):
        return False
    if head.startswith(_TAR_SIGNATURE, _TAR_SIGNATURE_OFFSET):
        return False
    return _CONTROL_BYTE.search(head) is not None


def _has_audio(file: BinaryIO) -> bool:
    """Return whether FFmpeg finds an audio track in `file`, and decodes its first frames."""
    import av  # Loads FFmpeg.

    file.seek(0)
    try:
        with av.open(file, "r", options=_PROBE_OPTIONS) as container:
            if not container.streams.audio:
                return False
            frames = container.decode(container.streams.audio[0])
            return sum(1 for _ in islice(frames, _PROBE_FRAMES)) == _PROBE_FRAMES
    except (av.FFmpegError, ValueError):
        return False
