"""Emissions files, which store an acoustic model's output as one [frames, labels] matrix each.

A file is an .npz archive with one matrix for each utterance id, or an .npy file with one matrix.
The archives that asrlm writes also have a header with the format version and the labels.
Since version 2, a matrix with many labels is stored as the records of sparse_matrix.py.
"""

import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from asrlm.data.labels import Labels
from asrlm.data.sparse_matrix import (
    RECORD_DTYPE,
    check_records,
    is_sparse,
    join_records,
    split_records,
    to_dense,
)
from asrlm.data.utterance import SpanOrigin
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, add_error_context, check_version, summarise_error
from asrlm.utils.files import PathLike, write_atomically

FORMAT_VERSION = 2

_HEADER_KEY = "__asrlm__"  # The archive member that holds the header: JSON in a 0-d string array.
_MAX_DENSE_LABELS = 2048  # Dense, an hour of 80 ms frames then takes 184 MB.
_CORRUPT_FILE_MESSAGE = "not an .npz or .npy file of numbers, or a truncated or damaged one"
_SURPLUS_DATA_MESSAGE = "the array has more data than its header states, so the file is damaged"


def is_stored_sparse(labels: Labels) -> bool:
    """Return whether the emissions of a model with these labels are sparse."""
    return len(labels.names) > _MAX_DENSE_LABELS


def encode_matrix(matrix: Array) -> Array:
    """Return the array that stores `matrix`: the records of sparse frames, or else itself."""
    return join_records(matrix) if is_sparse(matrix) else matrix


class ChunkedMatrix(NamedTuple):
    """An encoded float16 matrix as a stream, so that it can be saved without being in memory."""

    labels: Labels
    byte_count: int  # The total size of the chunks.
    chunks: Iterable[bytes]  # The bytes of results of `encode_matrix`. It may be single-use.

    def save(self, file: IO[bytes]) -> None:
        """Write the encoded matrix to `file` in the .npy format, one chunk at a time."""
        row_dtype = self._get_row_dtype()
        header = {
            "descr": np.lib.format.dtype_to_descr(row_dtype.base),
            "fortran_order": False,
            "shape": (self.byte_count // row_dtype.itemsize, *row_dtype.shape),
        }
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(self.chunks)

    def to_array(self) -> Array:
        """Return the whole matrix as a writable array, or as sparse frames."""
        array = np.frombuffer(bytearray().join(self.chunks), self._get_row_dtype())
        return _decode_matrix(array, self.labels)

    def _get_row_dtype(self) -> np.dtype:
        """Return the type of one row of the encoded matrix: a record, or a dense frame."""
        if is_stored_sparse(self.labels):
            return RECORD_DTYPE
        return np.dtype((np.float16, (len(self.labels.names),)))


def write_emissions(
    path: PathLike,
    labels: Labels,
    utterances: Iterable[tuple[str, Array | ChunkedMatrix]],
    origins: Mapping[str, SpanOrigin] | None = None,
) -> None:
    """Write (utterance id, matrix) pairs and the header to an .npz file, atomically.

    `origins` has, by id, the position of each utterance that is part of a recording.
    """
    compression = zipfile.ZIP_DEFLATED if is_stored_sparse(labels) else zipfile.ZIP_STORED
    with write_atomically(path) as file, zipfile.ZipFile(file, "w", compression) as archive:
        for utterance_id, matrix in utterances:
            with archive.open(f"{utterance_id}.npy", "w", force_zip64=True) as member:
                if isinstance(matrix, ChunkedMatrix):
                    matrix.save(member)
                else:
                    np.save(member, encode_matrix(matrix))
        header = {"version": FORMAT_VERSION, **labels.to_json()}
        if origins:
            header["origins"] = origins
        with archive.open(f"{_HEADER_KEY}.npy", "w") as member:
            np.save(member, np.array(json.dumps(header)))


class EmissionsFile:
    """An emissions file whose matrices are read on demand, by id. Nothing is unpickled."""

    ids: list[str]  # The utterance ids in file order. An .npy file has one, the file's stem.
    labels: Labels | None  # None if the file has no header.
    origins: dict[str, SpanOrigin]  # By id, for the utterances that are part of a recording.

    def __init__(self, path: PathLike) -> None:
        self.labels = None
        self.origins = {}
        with add_error_context(path), _convert_read_errors():
            self._contents = np.load(path, mmap_mode="r")
            if isinstance(self._contents, np.memmap):
                if self._contents.offset + self._contents.nbytes < os.path.getsize(path):
                    raise InputError(_SURPLUS_DATA_MESSAGE)
                self.ids = [Path(path).stem]
                return
            if _HEADER_KEY in self._contents:
                header = json.loads(str(self._read_array(_HEADER_KEY)))
                if not isinstance(header, dict) or "version" not in header:
                    raise InputError(f'the header {_HEADER_KEY} has no "version"')
                check_version(header["version"], FORMAT_VERSION)
                origins = header.pop("origins", {})
                if not isinstance(origins, dict):
                    raise InputError('the header\'s "origins" must be an object')
                self.origins = {key: SpanOrigin.from_json(item) for key, item in origins.items()}
                self.labels = Labels.from_source(header)
            self.ids = [key for key in self._contents if key != _HEADER_KEY]
            if not self.ids:
                raise InputError("there are no utterances")

    @cached_property
    def _id_set(self) -> frozenset[str]:
        return frozenset(self.ids)

    def __getitem__(self, utterance_id: str) -> Array:
        """Return the dense [frames, labels] matrix of one utterance."""
        return to_dense(self.read_matrix(utterance_id))

    def read_matrix(self, utterance_id: str) -> Array:
        """Return one utterance's matrix, as sparse frames if it is stored as records."""
        if utterance_id not in self._id_set:
            raise KeyError(utterance_id)
        with _convert_read_errors():
            return _decode_matrix(self._read_array(utterance_id), self.labels)

    def _read_array(self, key: str) -> Array:
        if isinstance(self._contents, np.memmap):
            return self._contents
        with self._contents.zip.open(f"{key}.npy") as member:
            array = np.lib.format.read_array(member)
            if member.read(1):  # zipfile verifies the checksum only at the member's end.
                raise InputError(_SURPLUS_DATA_MESSAGE)
        return array


def _decode_matrix(array: Array, labels: Labels | None) -> Array:
    """Return the matrix for a stored array. Only a file with a header can have sparse records."""
    if array.dtype == RECORD_DTYPE and labels is not None:
        check_records(array, len(labels.names))
        return split_records(array, len(labels.names))
    return array


@contextmanager
def _convert_read_errors() -> Iterator[None]:
    """Raise as InputError the exceptions that NumPy raises for a missing or corrupt file."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        if error.filename is None:  # A seek to a corrupt offset, or corrupt compressed data.
            raise InputError(_CORRUPT_FILE_MESSAGE) from None
        raise InputError(error.strerror or summarise_error(error)) from None
    except MemoryError:
        raise InputError("the array's header is damaged, or the array exceeds the memory") from None
    except Exception:  # A corrupt header can make NumPy or zipfile raise nearly any exception.
        raise InputError(_CORRUPT_FILE_MESSAGE) from None
