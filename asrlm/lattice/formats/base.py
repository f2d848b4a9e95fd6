"""The interfaces that a lattice file format implements, and the arguments that they receive."""

import io
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Protocol, cast

from asrlm.lattice.formats.byte_stream import ByteStream
from asrlm.lattice.formats.common import LatticeOrError
from asrlm.lattice.formats.symbols import SymbolTable
from asrlm.lattice.lattice import Lattice
from asrlm.utils.errors import WarnOnce
from asrlm.utils.files import STANDARD_STREAM, PathLike

_HEAD_SIZE = 1 << 15  # Bytes.


@dataclass(frozen=True)
class LatticeFile:
    """An open file, which can be read once, as bytes or as text.

    Bytes that are not UTF-8 are decoded as surrogates, so that only their own lattice is rejected.
    """

    path: PathLike  # STANDARD_STREAM for standard input.
    stream: ByteStream  # Positioned at the start of the file.
    head: str  # The first lines, from which the format is detected.

    @classmethod
    def from_stream(cls, path: PathLike, stream: ByteStream) -> "LatticeFile":
        """Return the file with its head, which is not consumed from `stream`."""
        head_bytes = stream.peek(_HEAD_SIZE)
        if len(head_bytes) == _HEAD_SIZE:  # A partial last line could resemble another format's.
            head_bytes = head_bytes[: head_bytes.rfind(b"\n", _HEAD_SIZE // 2) + 1] or head_bytes
        return cls(path, stream, _decode_text(io.BytesIO(head_bytes)).read())

    @property
    def name(self) -> str:
        """The name of the file in messages."""
        return "standard input" if self.path == STANDARD_STREAM else os.fspath(self.path)

    def open_text(self) -> IO[str]:
        """Return the whole file as text, without a byte order mark and with "\\n" as newline."""
        return _decode_text(self.stream)


def _decode_text(stream: io.BufferedIOBase) -> IO[str]:
    return io.TextIOWrapper(cast(IO[bytes], stream), "utf-8-sig", errors="surrogateescape")


@dataclass(frozen=True)
class FormatReadOptions:
    """The information that some formats lack and the user supplies."""

    load_symbols: Callable[[], SymbolTable | None]  # Returns the user's symbol table, if any.
    lm_weight: float | None  # The LM weight to assume for a file that states none.
    frame_shift: float  # Seconds per Kaldi transition id.
    cost_files: Mapping[str, PathLike | None]  # Kaldi N-best costs: "acoustic" and "graph".
    list_size: int | None  # Hypotheses per utterance in a NeMo file.
    ids: Sequence[str]  # The utterance ids of a NeMo file, in order; can be empty.
    warn_once: WarnOnce  # Reports each assumption once, however many lattices it concerns.
    unread_fields: set[str]  # Receives the names of the SLF fields that a Lattice does not keep.


@dataclass(frozen=True)
class FormatWriteOptions:
    """The destination, for formats that write auxiliary files, and format-specific settings."""

    path: PathLike | None  # None for standard output.
    is_directory: bool  # Whether each lattice gets a file inside `path`.
    protected_paths: Container[str]  # The real paths of files that must not be replaced.
    words: PathLike | SymbolTable | None  # The Kaldi symbol table to use or create.
    frame_shift: float  # Seconds per Kaldi transition id.
    max_arcs: int | None  # The number of arcs in a drawing; None for the default.


class FormatReader(Protocol):
    """Recognises and parses the files of one format. It keeps no state between files."""

    def matches_head(self, head: str) -> bool:
        """Return whether a file that starts with `head` is in this format."""

    def read(self, source: LatticeFile, options: FormatReadOptions) -> Iterator[LatticeOrError]:
        """Yield each lattice, or an error in place of a malformed one.

        Raise InputError only if the rest of the file cannot be read.
        """


class FormatWriter(Protocol):
    """Converts the lattices of one output to text. Subclass it to inherit the defaults."""

    def __init__(self, first_lattice: Lattice, options: FormatWriteOptions) -> None:
        """Prepare an output that starts with `first_lattice`. No file may be written yet."""

    def format_lattice(self, lattice: Lattice) -> str:
        """Return the text of one lattice, or raise InputError if the format cannot represent it."""

    def finish(self) -> None:
        """Write any auxiliary files, after the last lattice. The default does nothing."""


@dataclass(frozen=True)
class LatticeFormat:
    """A file format: its reader, its writer, and its file names."""

    reader: FormatReader | None = None  # None if the format cannot be read.
    writer: type[FormatWriter] | None = None  # None if the format cannot be written.
    input_suffixes: tuple[str, ...] = ()  # Files with these are read from an input directory.
    output_suffixes: tuple[str, ...] = ()  # An output path with one of these selects the format.
    default_suffix: str = ""  # Names the files that are written to an output directory.
    is_single_lattice: bool = False  # Whether a file can hold only one lattice.
