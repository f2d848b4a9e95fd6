"""Readers and writers for word vector files.

    word2vec text     a header line `WORD_COUNT DIMENSIONS`, then one line `WORD X1 X2 ...` per word
    word2vec binary   the same header, then for each word: the word, a space, its little-endian
                      float32 values and an optional newline
    GloVe             word2vec's text format without the header

The reader detects the format from the content, and reads in blocks so that it can stop early.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import chain, islice
from typing import IO

import numpy as np

from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, open_text, open_text_writer, strip_compression_suffix

MAX_DIMENSIONS = 20_000

_VALUE_DTYPE = np.dtype("<f4")
_BLOCK_BYTES = 1 << 20  # Also the maximum size of one word with its vector.
_TEXT_ROWS_PER_BLOCK = 1000
_HEADER_PATTERN = re.compile(rb"\s*(\d{1,12})[ \t]+(\d{1,12})[ \t\r]*(?:\n|\Z)")
_NON_TEXT_BYTE_PATTERN = re.compile(rb"[^\t-\r -~]")  # Neither white space nor printable ASCII.

# Consecutive words, and their vectors as concatenated _VALUE_DTYPE values.
_VectorBlock = tuple[list[str], bytes]


def read_matrix(path: PathLike, limit: int | None = None) -> tuple[list[str], Array]:
    """Return the first `limit` words, or all, and their vectors: float32 [words, dimensions]."""
    words: list[str] = []
    values = bytearray()
    is_complete = True
    with open_text(path) as text_stream:
        declared_count, blocks = _parse_vector_file(text_stream.buffer, path)  # type: ignore[attr-defined]
        for block_words, block_values in blocks:
            words += block_words
            values += block_values
            if limit and len(words) > limit:
                is_complete = False
                break
    if is_complete and declared_count is not None and declared_count != len(words):
        raise InputError(
            f"{path}: the header declares {declared_count:,} words, but the file has {len(words):,}"
        )
    if not words:
        raise InputError(f"{path}: contains no vectors")
    matrix = np.frombuffer(values, _VALUE_DTYPE).reshape(len(words), -1)
    return words[:limit], matrix[:limit]


def _parse_vector_file(
    stream: IO[bytes], path: PathLike
) -> tuple[int | None, Iterator[_VectorBlock]]:
    """Detect the format, and return the header's word count or None, and a lazy block iterator."""
    # The first block is extended to the end of a line, so that it splits no row of a text file.
    first_block = stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES)
    first_block = first_block.removeprefix(codecs.BOM_UTF8)
    header = _HEADER_PATTERN.match(first_block)
    header_size = header.end() if header else 0
    body = first_block[header_size:]
    first_row, _, _ = body.lstrip().partition(b"\n")
    fields = first_row.split()

    declared_count = int(header[1]) if header else None
    dimensions = int(header[2]) if header else len(fields) - 1
    if not fields:
        return declared_count, iter(())
    is_text = len(fields) > dimensions and not _has_non_text_bytes(b"".join(fields[1:]))
    if not 0 < dimensions <= MAX_DIMENSIONS or not (header or is_text):
        raise InputError(f"{path}: not word vectors in word2vec's or GloVe's format, as UTF-8")

    # The file is binary only if the bytes of its first vector are not text. A text file with a
    # malformed first row thus goes to the text parser, which reports its line.
    _, _, after_first_word = body.partition(b" ")
    if not is_text and _has_non_text_bytes(after_first_word[: _VALUE_DTYPE.itemsize * dimensions]):
        return declared_count, _iter_binary_blocks(body, stream, dimensions, path)
    first_line_number = 1 + first_block.count(b"\n", 0, header_size)
    lines = enumerate(chain(BytesIO(body), stream), first_line_number)
    return declared_count, _iter_text_blocks(lines, dimensions, path)


def _has_non_text_bytes(data: bytes) -> bool:
    return _NON_TEXT_BYTE_PATTERN.search(data) is not None


def _iter_text_blocks(
    lines: Iterator[tuple[int, bytes]], dimensions: int, path: PathLike
) -> Iterator[_VectorBlock]:
    """Yield the blocks of a text file from its (line number, line) pairs."""
    # Each row is (line number, [word, the rest of the line]). Blank lines are skipped.
    rows = ((line_number, fields) for line_number, line in lines if (fields := line.split(None, 1)))
    while block := list(islice(rows, _TEXT_ROWS_PER_BLOCK)):
        values = _parse_text_values([fields for _, fields in block], dimensions)
        if values is None:
            invalid_line_number = next(
                line_number
                for line_number, fields in block
                if _parse_text_values([fields], dimensions) is None
            )
            raise InputError(
                f"{path}, line {invalid_line_number}: expected a word and {dimensions} numbers"
            )
        yield [fields[0].decode() for _, fields in block], values.tobytes()


def _parse_text_values(rows: list[list[bytes]], dimensions: int) -> Array | None:
    """Return float32 [rows, dimensions] from [word, numbers] rows, or None if any is malformed."""
    try:
        values = np.loadtxt([numbers for _, numbers in rows], _VALUE_DTYPE, comments=None, ndmin=2)
    except ValueError:
        return None
    return values if values.shape == (len(rows), dimensions) else None


def _iter_binary_blocks(
    buffer: bytes, stream: IO[bytes], dimensions: int, path: PathLike
) -> Iterator[_VectorBlock]:
    """Yield the blocks of a binary file, whose rows are in `buffer` and then in `stream`."""
    vector_size = _VALUE_DTYPE.itemsize * dimensions
    row_pattern = re.compile(rb"\n?([^ ]*) (.{%d})" % vector_size, re.DOTALL)
    while True:
        words = []
        vectors = []
        offset = 0
        while row := row_pattern.match(buffer, offset):
            # word2vec truncates long words, possibly within a UTF-8 sequence.
            words.append(row[1].decode(errors="replace"))
            vectors.append(row[2])
            offset = row.end()
        yield words, b"".join(vectors)

        partial_row = buffer[offset:]
        next_block = stream.read(_BLOCK_BYTES)
        if len(partial_row) > _BLOCK_BYTES or (partial_row.strip() and not next_block):
            raise InputError(f"{path}: the file is truncated or corrupt")
        if not next_block:
            return
        buffer = partial_row + next_block


def write_matrix(path: PathLike, words: Sequence[str], matrix: Array) -> None:
    """Write word2vec's binary format if `path` ends in .bin, and otherwise its text format.

    `matrix` has shape [words, dimensions]. A compression suffix can follow the .bin.
    """
    is_binary = strip_compression_suffix(path).lower().endswith(".bin")
    dimensions = matrix.shape[1]
    row_format = " ".join(["%.6g"] * dimensions)
    with open_text_writer(path) as write:
        write(f"{len(words)} {dimensions}\n")
        for word, row in zip(words, matrix.astype(_VALUE_DTYPE, copy=False), strict=True):
            if is_binary:  # The writer encodes the surrogate escapes back into the same bytes.
                values = row.tobytes().decode("ascii", "surrogateescape")
            else:
                values = row_format % tuple(row.tolist())
            write(f"{word} {values}\n")
