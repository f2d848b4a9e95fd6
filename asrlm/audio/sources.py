"""Random access to encoded audio in a file, a pipe, a bytes object or a file object."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import STANDARD_STREAM, PathLike

EncodedAudio = PathLike | bytes | bytearray | memoryview | IO[bytes]

_ARCHIVE_ENTRY = re.compile(r"(?P<path>.+):(?P<offset>[0-9]{1,18})", re.DOTALL)
_PIPE_READ_BYTES = 1 << 16
_PIPE_HISTORY_BYTES = 1 << 22  # How far back a pipe can be read again after `release_before`.
_MAX_SPOOL_MEMORY_BYTES = 4 * _PIPE_HISTORY_BYTES  # More of a pipe is stored on disk.


class FileLocation(NamedTuple):
    """The file that a path names."""

    path: str
    offset: int | None  # The byte offset of an entry in a Kaldi archive.


def locate_file(path: PathLike) -> FileLocation:
    """Split a path of the form FILE:OFFSET, unless a file has that whole name."""
    name = os.fspath(path)
    entry = _ARCHIVE_ENTRY.fullmatch(name)
    if entry and not os.path.exists(name) and os.path.isfile(entry["path"]):
        return FileLocation(entry["path"], int(entry["offset"]))
    return FileLocation(name, None)


class ByteSource:
    """The bytes of a seekable file, with offsets counted from its position at construction."""

    is_pipe = False

    def __init__(self, file: IO[bytes], *, is_archive_entry: bool = False) -> None:
        self._file = file
        self._origin = file.tell()  # The position in `_file` of offset 0.
        self.is_archive_entry = is_archive_entry  # If so, other recordings follow this one.

    def read_at(self, offset: int, size: int, min_size: int | None = None) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end of the source.

        With `min_size`, a pipe waits only for that many bytes.
        """
        self._file.seek(self._origin + offset)
        return self._file.read(size)

    def get_size(self) -> int:
        """Return the number of bytes. A pipe is read to its end."""
        return self._file.seek(0, os.SEEK_END) - self._origin

    def release_before(self, offset: int) -> None:
        """Declare that the bytes well before `offset` will not be read again."""


class PipeSource(ByteSource):
    """The bytes of an unseekable file, which are read on demand and stored until released."""

    is_pipe = True

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__(SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES))  # noqa: SIM115
        # `read1` returns what has arrived, where `read` would wait for the whole size.
        self._read_pipe = getattr(pipe, "read1", pipe.read)
        self._received_bytes = 0
        self._has_ended = False

    def read_at(self, offset: int, size: int, min_size: int | None = None) -> bytes:
        """Wait for `min_size` bytes from `offset` (by default `size`), and return up to `size`."""
        while not self._has_ended and self._received_bytes < offset + (min_size or size):
            self._receive_bytes()
        released_bytes = min(max(-self._origin - offset, 0), size)  # They are read as zeros.
        if released_bytes == size:
            return bytes(size)
        stored = super().read_at(offset + released_bytes, size - released_bytes)
        return bytes(released_bytes) + stored

    def get_size(self) -> int:
        """Read the pipe to its end, and return the number of bytes."""
        while not self._has_ended:
            self._receive_bytes()
        return self._received_bytes

    def release_before(self, offset: int) -> None:
        """Discard the stored bytes that are well before `offset`, which bounds their number."""
        first_kept = offset - _PIPE_HISTORY_BYTES
        kept_bytes = self._received_bytes - first_kept
        if self._origin + first_kept > kept_bytes:  # Each byte is then copied about once.
            kept = super().read_at(first_kept, kept_bytes)
            self._file.seek(0)
            self._file.truncate()
            self._file.write(kept)
            self._origin = -first_kept

    def close(self) -> None:
        """Delete the stored bytes. The pipe stays open."""
        self._file.close()

    def _receive_bytes(self) -> None:
        data = self._read_pipe(_PIPE_READ_BYTES) or b""
        self._file.seek(0, os.SEEK_END)
        self._received_bytes += self._file.write(data)
        self._has_ended = not data


class SplicedSource(ByteSource):
    """The bytes of `header`, and then those of `source` from `offset` on."""

    def __init__(self, header: bytes, source: ByteSource, offset: int) -> None:
        self._header = header
        self._source = source
        self._shift = offset - len(header)
        if isinstance(source, SplicedSource):  # Nesting would slow each read down.
            self._source, self._shift = source._source, self._shift + source._shift
        self.is_pipe, self.is_archive_entry = source.is_pipe, source.is_archive_entry

    def read_at(self, offset: int, size: int, min_size: int | None = None) -> bytes:
        """Return `size` bytes from `offset`, as ByteSource does."""
        prefix = self._header[offset : offset + size]
        offset = max(offset, len(self._header)) + self._shift
        return prefix + self._source.read_at(offset, size - len(prefix), min_size)

    def get_size(self) -> int:
        """Return the number of bytes."""
        return self._source.get_size() - self._shift

    def release_before(self, offset: int) -> None:
        """Declare that the bytes well before `offset` will not be read again."""
        self._source.release_before(offset + self._shift)


def get_source_name(audio: EncodedAudio) -> str:
    """Return the name by which messages refer to `audio`."""
    if isinstance(audio, str | os.PathLike):
        return "standard input" if audio == STANDARD_STREAM else os.fspath(audio)
    name = getattr(audio, "name", None)
    return name if isinstance(name, str) else "`audio`"


@contextmanager
def open_binary_input(audio: EncodedAudio) -> Iterator[IO[bytes]]:
    """Yield a file at the start of `audio`. The path `-` is standard input.

    A file object is read from its current position, and is left open. An OSError or InputError,
    also from inside the block, becomes an InputError that names the file.
    """
    with add_error_context(get_source_name(audio)), ExitStack() as stack:
        try:
            if isinstance(audio, bytes | bytearray | memoryview):
                yield io.BytesIO(audio)
            elif isinstance(audio, str | os.PathLike):
                path, offset = locate_file(audio)
                file = stack.enter_context(
                    open(os.dup(0) if audio == STANDARD_STREAM else path, "rb")
                )
                if file.isatty():
                    raise InputError("the file is empty")
                if offset:
                    file.seek(offset)
                yield file
            elif getattr(audio, "closed", False):
                raise InputError("the file is closed")
            elif not isinstance(audio.read(0), bytes):
                raise InputError("the file is open in text mode; open it with mode 'rb'")
            else:
                yield audio
        except OSError as error:
            raise InputError(error.strerror or f"the file cannot be read ({error})") from None


@contextmanager
def open_source(audio: EncodedAudio) -> Iterator[ByteSource]:
    """Yield the bytes of non-empty `audio`. Errors are as for `open_binary_input`."""
    with open_binary_input(audio) as file, ExitStack() as stack:
        is_entry = isinstance(audio, str | os.PathLike) and locate_file(audio).offset is not None
        if hasattr(file, "seekable") and file.seekable():
            source = ByteSource(file, is_archive_entry=is_entry)
        else:
            source = stack.enter_context(closing(PipeSource(file)))
        if not source.read_at(0, 1):
            is_at_end = not source.is_pipe and file.tell() > 0
            cause = f"there is no data from byte {file.tell()} on" if is_at_end else None
            raise InputError(cause or "the file is empty")
        yield source
