"""Reader for Kaldi's script (.scp) files, which list where each lattice is stored.

A line is `ID FILE` or `ID ARCHIVE:OFFSET`. As in Kaldi, a relative path starts from the working
directory, and the offset is that of the lattice after its key. A command is never run.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from asrlm.lattice.formats.base import FormatReadOptions, LatticeFile
from asrlm.lattice.formats.byte_stream import ByteStream
from asrlm.lattice.formats.common import LatticeOrError, quote_excerpt
from asrlm.lattice.formats.kaldi_binary_reader import (
    SIGNATURE,
    BinaryEntry,
    parse_entries,
    split_at_signatures,
)
from asrlm.lattice.formats.kaldi_reader import KaldiReader
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import PathLike, is_special_file, open_binary, read_lines

_READ_SIZE = 1 << 14  # Bytes. A small lattice takes one read.
_SCRIPT_LINE = re.compile(r"(?P<key>\S+)\s+(?P<path>[^\0]+?)(?::(?P<offset>\d{1,18}))?", re.A)


def check_not_command(name: str) -> None:
    """Raise InputError if `name` is Kaldi's notation for the output of a command."""
    if name.rstrip().endswith("|"):
        raise InputError(
            f"{quote_excerpt(name)} is a command, which asrlm never runs; name the file, which "
            "can be compressed, or pipe the command's output to -"
        )


def read_script(path: PathLike, options: FormatReadOptions) -> Iterator[LatticeOrError]:
    """Yield the lattice or the error of each line. The lattices can be binary or text."""
    return parse_entries(_iter_entries(path, options), options)


def list_script_files(path: PathLike) -> list[str]:
    """Return the files that a script names, or nothing if it can be read only once."""
    files: dict[str, None] = {}
    with suppress(InputError):  # `read_script` reports it.
        for _, line in () if is_special_file(path) else read_lines(path):
            if match := _SCRIPT_LINE.fullmatch(line):
                files[match["path"]] = None
    return list(files)


def _iter_entries(
    path: PathLike, options: FormatReadOptions
) -> Iterator[BinaryEntry | LatticeOrError]:
    line_number = 0
    for line_number, line in read_lines(path):
        try:
            with add_error_context(f"{path}, line {line_number}"):
                entry = _load_entry(line, options)
        except InputError as error:
            entry = error
        yield entry
    if not line_number:
        raise InputError(f"{path}: there are no lattices")


def _load_entry(line: str, options: FormatReadOptions) -> BinaryEntry | LatticeOrError:
    """Return the unparsed binary lattice, or the parsed text lattice, that a line refers to."""
    match = _SCRIPT_LINE.fullmatch(line)
    if not match:
        raise InputError(f"expected `ID ARCHIVE:OFFSET` or `ID FILE`, got {quote_excerpt(line)}")
    key, path, offset = match["key"], match["path"], int(match["offset"] or 0)
    check_not_command(path)
    if is_special_file(path):
        raise InputError(f"{path}: expected a regular file")
    with open_binary(path) as file:
        file.seek(offset)
        first_bytes = file.read(len(SIGNATURE))
        file.seek(offset)
        if first_bytes == SIGNATURE:
            pieces = split_at_signatures(file, path, _READ_SIZE)
            next(pieces)  # It is empty.
            data, _ = next(pieces)
            return BinaryEntry(key, path, offset, data)
        if not first_bytes.startswith((b"\n", b"\r\n")):  # Kaldi's text starts with a newline.
            raise InputError(f"{path}: no lattice starts at byte {offset}")
        lines = [f"{key} ".encode() + file.readline()]
        while (text_line := file.readline()).strip():  # A blank line ends the lattice.
            lines.append(text_line)
    name = f"{path}:{offset}"
    source = LatticeFile.from_stream(name, ByteStream(io.BytesIO(b"".join(lines))))
    result = next(KaldiReader().read(source, options))
    if isinstance(result, InputError):
        raise result
    return result
