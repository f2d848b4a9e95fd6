"""Streaming reader for Kaldi text archives. kaldi_lines.py describes the syntax."""

import re
from collections.abc import Iterator

from asrlm.lattice.formats.base import FormatReadOptions, LatticeFile
from asrlm.lattice.formats.common import LatticeOrError, abbreviate_id, check_utf8, quote_excerpt
from asrlm.lattice.formats.kaldi_block import LatticeExtent
from asrlm.lattice.formats.kaldi_builder import MAX_LATTICE_BYTES, KaldiLatticeBuilder
from asrlm.lattice.formats.kaldi_lines import NO_LINE, TextEntry, parse_text_block
from asrlm.utils.errors import InputError

_BLOCK_SIZE = 1 << 20  # Characters.
# An arc or a final state, with or without a weight. A line of CTM has more fields.
_BODY_LINE = re.compile(r"\d+(\s+\d+(\s+\d+)?\s+\S+)?(\s+\S+,\S+)?")
_MIN_BODY_LINE_FRACTION = 0.25  # The other lines are keys, or malformed.
_ARC_START = re.compile(r"\d+\s+\d+\s+\S")


class KaldiReader:
    """Reads compact and non-compact lattices, with the scores `acoustic` and `graph`."""

    def matches_head(self, head: str) -> bool:
        """Return whether many lines are arcs or final states, as a few of a transcript can be."""
        lines = list(filter(None, map(str.strip, head.split("\n"))))
        body_line_count = sum(bool(_BODY_LINE.fullmatch(line)) for line in lines)
        return body_line_count >= max(_MIN_BODY_LINE_FRACTION * len(lines), 1)

    def read(self, source: LatticeFile, options: FormatReadOptions) -> Iterator[LatticeOrError]:
        """Yield each lattice or its error, parsing the archive one block at a time."""
        builder = KaldiLatticeBuilder(options)
        text = b""  # The input that has been read but not consumed.
        first_line_number = 1  # Of `text` in the file.
        file = source.open_text()
        chunk = file.read(_BLOCK_SIZE) + file.readline()
        while chunk:
            text += chunk.encode(errors="surrogateescape")
            # A lattice that is larger than a block is parsed again with each new chunk. Chunks grow
            # geometrically with it, which keeps the total time linear.
            carried_size = len(text) - len(chunk)
            chunk = file.read(max(_BLOCK_SIZE, 3 * carried_size)) + file.readline()
            has_final_newline = text.endswith(b"\n")
            if not has_final_newline:
                text += b"\n"
            # After a read error, only its blank line shows that the last lattice is complete.
            is_last = not chunk and (not source.stream.error or text.endswith(b"\n\n"))
            entries, block, byte_count, line_count = parse_text_block(
                text, options.frame_shift, is_last
            )
            extents = map(LatticeExtent._make, block.extents.tolist())
            for entry, extent in zip(entries, extents, strict=True):
                key_line = text[entry.key_start : entry.body_start]
                key = " ".join(key_line.decode(errors="surrogateescape").split())
                body = text[entry.body_start : entry.body_end]
                is_terminated = has_final_newline or entry.body_end < len(text)
                try:
                    _check_entry(entry, extent, key, body, is_terminated)
                    yield builder.build_lattice(extent, key, body, block)
                except InputError as error:
                    line_number = first_line_number + entry.key_line
                    if entry.bad_line != NO_LINE:
                        line_number += 1 + entry.bad_line
                    location = f"{source.name}, line {line_number}, {abbreviate_id(key)}"
                    yield InputError(f"{location}: {error}")
            text = text[byte_count:]
            first_line_number += line_count
            if len(text) > MAX_LATTICE_BYTES:
                raise InputError(
                    f"{source.name}, line {first_line_number}: a lattice exceeds the limit of "
                    f"{MAX_LATTICE_BYTES:,} bytes; prune it in Kaldi"
                )


def _check_entry(
    entry: TextEntry, extent: LatticeExtent, key: str, body: bytes, is_terminated: bool
) -> None:
    """Raise InputError for a malformed lattice. `is_terminated` is whether it ends in a newline."""
    if entry.bad_line != NO_LINE:
        line = body.split(b"\n")[entry.bad_line].decode(errors="replace")
        raise InputError(
            "expected `SOURCE TARGET WORD GRAPH,ACOUSTIC,IDS` or a final state, "
            f"got {quote_excerpt(line)}"
        )
    if _ARC_START.match(key):
        raise InputError("expected an utterance id before the first arc")
    # A missing final newline is accepted unless arcs were left unconnected too.
    if 0 < extent.arc_count < entry.row_count and not is_terminated:
        raise InputError("the file is truncated in the middle of a line")
    check_utf8([key])
