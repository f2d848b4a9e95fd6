"""Streaming reader for binary Kaldi archives.

Each entry is an utterance id (the key), a space, and an OpenFst vector FST: a header, and then the
states that kaldi_states.py describes. An entry does not state its size, so the archive is split at
the signature that starts every header. A corrupt length therefore affects only its own lattice.
"""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from asrlm.lattice.formats.base import FormatReadOptions, LatticeFile
from asrlm.lattice.formats.common import LatticeOrError, abbreviate_id, quote_excerpt
from asrlm.lattice.formats.kaldi_block import LatticeExtent
from asrlm.lattice.formats.kaldi_builder import MAX_LATTICE_BYTES, KaldiLatticeBuilder
from asrlm.lattice.formats.kaldi_states import (
    FIELD_SIZE,
    STATE_ERRORS,
    BinaryBlockParser,
    BinaryStates,
)
from asrlm.utils.errors import InputError
from asrlm.utils.files import STANDARD_STREAM, derive_utterance_id

_OPENFST_MAGIC = b"\xd6\xfd\xb2\x7e"
_FST_TYPE = b"\x06\0\0\0vector"  # A string is its length and then its bytes.
SIGNATURE = _OPENFST_MAGIC + _FST_TYPE

_BLOCK_SIZE = 1 << 19  # Bytes.
_IS_COMPACT_BY_ARC_TYPE = {b"compactlattice44": True, b"lattice4": False}
_ARC_TYPE_START = len(SIGNATURE) + FIELD_SIZE
# After the arc type: version, flags, properties (unused), start state, state count, arcs (unused).
_HEADER_FIELDS = struct.Struct("<ii8xqq8x")
_FST_VERSION = 2
_SYMBOL_TABLE_FLAGS = 0b11
_MAX_STATE_COUNT = 2**31 - 1
_NO_STATE = -1  # The start state of an empty FST.
_EXPECTED_ENTRY = "expected an utterance id and a vector FST; the file is truncated or corrupt"
_KEY = re.compile(rb"\s*+[^\0- ]++ ")


class BinaryEntry(NamedTuple):
    """One unparsed FST."""

    key: str
    file_name: str
    offset: int  # Of `data` in the file, after any decompression.
    data: bytes  # From the signature up to the next entry's key.

    def make_error(self, cause: object, offset: int = 0) -> InputError:
        """Return an error that is located at `offset` in `data`."""
        location = f"{self.file_name}, byte {self.offset + offset}, {abbreviate_id(self.key)}"
        return InputError(f"{location}: {cause}")


class BinaryKaldiReader:
    """Reads compact and non-compact lattices, with the scores `acoustic` and `graph`."""

    def matches_head(self, head: str) -> bool:
        """Return whether the head has either half of a signature, as a corrupt one still may."""
        head_bytes = head.encode(errors="surrogateescape")
        return _OPENFST_MAGIC in head_bytes or _FST_TYPE in head_bytes

    def read(self, source: LatticeFile, options: FormatReadOptions) -> Iterator[LatticeOrError]:
        """Yield each lattice or its error, parsing the archive one block at a time."""
        return parse_entries(_split_archive(source), options)


def split_at_signatures(
    stream: io.BufferedIOBase, file_name: str, read_size: int
) -> Iterator[tuple[bytes, bytes]]:
    """Yield the bytes before the first signature, and then those from each one to the next.

    Each piece comes in two parts, as `_split_key` returns them. The last has no second part.
    """
    buffer = b""
    start = 0  # Of the next piece in `buffer`.
    search_start = 0
    # Reads grow geometrically with a large lattice, which keeps the total time linear.
    while chunk := stream.read(max(read_size, len(buffer) - start)):
        buffer = buffer[start:] + chunk
        start = 0
        while (end := buffer.find(SIGNATURE, search_start)) >= 0:
            yield _split_key(buffer, start, end)
            start = end
            search_start = end + len(SIGNATURE)
        search_start -= start
        if len(buffer) - start > MAX_LATTICE_BYTES:
            raise InputError(
                f"{file_name}: a lattice exceeds the limit of {MAX_LATTICE_BYTES:,} bytes; "
                "prune it in Kaldi"
            )
    yield buffer[start:], b""


def _split_key(buffer: bytes, start: int, end: int) -> tuple[bytes, bytes]:
    """Split `buffer[start:end]` before the key and space that end it, or else at its end."""
    # An FST ends in a null byte: the high byte of an arc count or of a state id.
    key_start = max(buffer.rfind(b"\0", start, end) + 1, start)
    if not _KEY.fullmatch(buffer, key_start, end):
        key_start = end
    return buffer[start:key_start], buffer[key_start:end]


def _split_archive(source: LatticeFile) -> Iterator[BinaryEntry | InputError]:
    """Yield the archive's entries. An FST that starts the file has the file's stem as its key."""
    pieces = split_at_signatures(source.stream, source.name, _BLOCK_SIZE)
    try:
        prefix, key_field = next(pieces)
        offset = len(prefix) + len(key_field)
        if prefix.strip():
            yield InputError(f"{source.name}, byte 0: {_EXPECTED_ENTRY}")
        elif not key_field:
            stem = "lattice" if source.path == STANDARD_STREAM else derive_utterance_id(source.path)
            key_field = stem.encode()
        previous_data = prefix
        for data, next_key_field in pieces:
            key = key_field.strip().decode(errors="replace")
            if "\N{REPLACEMENT CHARACTER}" in key:
                yield InputError(f"{source.name}, byte {offset}: the utterance id is not UTF-8")
            elif key:
                yield BinaryEntry(key, source.name, offset, data)
            elif previous_data.rstrip().endswith(b"\0"):  # Other bytes there have been reported.
                yield InputError(f"{source.name}, byte {offset}: a lattice has no utterance id")
            offset += len(data) + len(next_key_field)
            previous_data, key_field = data, next_key_field
    except InputError as error:
        yield error


def parse_entries(
    items: Iterable[BinaryEntry | LatticeOrError], options: FormatReadOptions
) -> Iterator[LatticeOrError]:
    """Yield the lattice or the error of each entry, in order. Other items pass unchanged."""
    parser = BinaryBlockParser(options.frame_shift)
    builder = KaldiLatticeBuilder(options)
    batch: list[tuple[BinaryEntry, BinaryStates]] = []
    batch_size = 0
    for item in items:
        if isinstance(item, BinaryEntry):
            try:
                batch.append((item, _parse_header(item.data)))
            except InputError as error:
                item = item.make_error(error)
            else:
                batch_size += len(item.data)
                if batch_size < _BLOCK_SIZE:
                    continue
        yield from _parse_batch(batch, parser, builder)
        batch, batch_size = [], 0
        if not isinstance(item, BinaryEntry):
            yield item
    yield from _parse_batch(batch, parser, builder)


def _parse_header(data: bytes) -> BinaryStates:
    """Return the states of the FST in `data`, or raise InputError if it is not a lattice."""
    arc_type_length = int.from_bytes(data[len(SIGNATURE) : _ARC_TYPE_START], "little")
    fields_start = _ARC_TYPE_START + arc_type_length
    states_start = fields_start + _HEADER_FIELDS.size
    if states_start > len(data):
        raise InputError("the lattice's header is truncated or corrupt")
    arc_type = data[_ARC_TYPE_START:fields_start]
    if arc_type not in _IS_COMPACT_BY_ARC_TYPE:
        excerpt = quote_excerpt(arc_type.decode(errors="replace"))
        raise InputError(f"expected a Lattice or a CompactLattice, got the arc type {excerpt}")
    version, flags, start_state, state_count = _HEADER_FIELDS.unpack_from(data, fields_start)
    if flags & _SYMBOL_TABLE_FLAGS:
        raise InputError("the FST has embedded symbol tables, which Kaldi's lattices never have")
    if version != _FST_VERSION or not _NO_STATE <= start_state < state_count <= _MAX_STATE_COUNT:
        raise InputError("the lattice's header is corrupt")
    field_count = (len(data) - states_start) // FIELD_SIZE
    is_compact = _IS_COMPACT_BY_ARC_TYPE[arc_type]
    return BinaryStates(is_compact, start_state, state_count, field_count, states_start, data)


def _parse_batch(
    batch: list[tuple[BinaryEntry, BinaryStates]],
    parser: BinaryBlockParser,
    builder: KaldiLatticeBuilder,
) -> Iterator[LatticeOrError]:
    """Yield each entry's lattice or error, and an error for any bytes after its last state."""
    if not batch:
        return
    outcomes, block = parser.parse([states for _, states in batch])
    extents = map(LatticeExtent._make, block.extents.tolist())
    for (entry, _), outcome, extent in zip(batch, outcomes, extents, strict=True):
        if outcome.error:
            yield entry.make_error(STATE_ERRORS[outcome.error], outcome.offset)
            continue
        try:
            yield builder.build_lattice(extent, entry.key, outcome.fields, block)
        except InputError as error:
            yield entry.make_error(error)
        if entry.data[outcome.offset :].strip():
            location = f"{entry.file_name}, byte {entry.offset + outcome.offset}"
            yield InputError(f"{location}, after {abbreviate_id(entry.key)}: {_EXPECTED_ENTRY}")
