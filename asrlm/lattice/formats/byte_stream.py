"""A stream that lets a file's head be inspected, and that keeps the data before a read error."""

import io
import lzma
import sys
import zlib

_MAX_READ_SIZE = 1 << 19  # Bytes. Each call of `read1` allocates this much.


class ByteStream(io.BufferedIOBase):
    """Wraps a binary file, which need not be seekable. A read error ends the stream.

    `GzipFile.read` discards what it has decompressed when it meets a truncated file, and with it
    whole lattices. This class returns that data and stores the error, for the caller to raise.
    """

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self._lookahead = b""
        self.error: Exception | None = None  # The failure that ended the stream, if any.

    def readable(self) -> bool:
        """Return True, as `io.TextIOWrapper` requires."""
        return True

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end, without consuming them."""
        data = self.read(size)
        self._lookahead = data + self._lookahead
        return data

    def read(self, size: int | None = -1) -> bytes:
        """Return the next `size` bytes, or fewer at the end. By default, return all the rest."""
        if size is None or size < 0:
            size = sys.maxsize
        chunks = []  # Joining a single chunk does not copy it.
        if self._lookahead:
            chunks.append(self._lookahead[:size])
            self._lookahead = self._lookahead[size:]
            size -= len(chunks[0])
        try:
            while size and not self.error:
                chunk = self._file.read1(min(size, _MAX_READ_SIZE))
                if not chunk:
                    break
                chunks.append(chunk)
                size -= len(chunk)
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            self.error = error
        return b"".join(chunks)

    read1 = read
