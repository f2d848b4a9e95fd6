"""The container format of asrlm's models: named arrays and a versioned header, with no code.

The layout is that of safetensors:

1. the size of the index in bytes, as a little-endian uint64;
2. the index, a JSON object with each array's `dtype`, `shape` and `data_offsets`, padded with
   spaces to a multiple of 8 bytes;
3. the data of the arrays.

The header is a JSON string in the index, at `__metadata__.asrlm`. It holds the `kind` of model, the
format `version`, a `checksum` or a `fingerprint`, and the fields that the model itself defines.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from asrlm.utils.arrays import Array, as_read_only
from asrlm.utils.errors import InputError, add_error_context, check_version, summarise_error
from asrlm.utils.files import JsonValue, PathLike, write_atomically

FORMAT_VERSION = 1

_INDEX_SIZE_BYTES = 8
_DATA_ALIGNMENT_BYTES = 8
_DETECTION_BYTES = 64
_KENLM_MAGIC = b"mmap lm http://kheafield.com/code"
# safetensors has no magic number, but the high half of the index size is 0 and JSON follows it.
_SAFETENSORS_SIGNATURE = b'\0\0\0\0{"'
_SAFETENSORS_SIGNATURE_OFFSET = 4

_NUMPY_DTYPES = {"U8": "|u1", "I8": "|i1", "F16": "<f2", "I32": "<i4", "F32": "<f4", "I64": "<i8"}
_SAFETENSORS_DTYPES = {numpy_dtype: name for name, numpy_dtype in _NUMPY_DTYPES.items()}
# The exceptions that code raises when a header or an array is not what it expects.
_CORRUPTION_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RuntimeError,
)


def compute_checksum(arrays: Iterable[Array]) -> str:
    """Return the CRC-32 of the concatenated data of `arrays`, as 8 hexadecimal digits."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"{checksum:08x}"


def make_corruption_error(path: PathLike, cause: str) -> InputError:
    """Return the InputError for a corrupt model file."""
    return InputError(f"{path}: the model file is damaged ({cause}); copy or build it again")


def write_model(
    path: PathLike, kind: str, header: Mapping[str, object], arrays: Mapping[str, Array]
) -> None:
    """Write a model file atomically. `header` holds the model's own JSON-serialisable fields.

    The arrays are written directly, because the safetensors library would copy them all twice.
    """
    # In order of decreasing item size, every array is aligned without padding.
    arrays = {name: arrays[name] for name in sorted(arrays, key=lambda key: -arrays[key].itemsize)}
    full_header = {"kind": kind, "version": FORMAT_VERSION, **header}
    if "fingerprint" not in header:  # A fingerprint is a checksum that the model itself verifies.
        full_header["checksum"] = compute_checksum(arrays.values())
    index: dict[str, object] = {"__metadata__": {"asrlm": json.dumps(full_header)}}
    offset = 0
    for name, array in arrays.items():
        index[name] = {
            "dtype": _SAFETENSORS_DTYPES[array.dtype.str],
            "shape": array.shape,
            "data_offsets": (offset, offset + array.nbytes),
        }
        offset += array.nbytes
    index_bytes = json.dumps(index, separators=(",", ":")).encode()
    padding_size = -len(index_bytes) % _DATA_ALIGNMENT_BYTES
    index_bytes += b" " * padding_size
    with write_atomically(path) as file:
        file.write(len(index_bytes).to_bytes(_INDEX_SIZE_BYTES, "little") + index_bytes)
        file.writelines(np.ascontiguousarray(array).data for array in arrays.values())


def detect_model_kind(path: PathLike) -> str | None:
    """Return the `kind` of an asrlm model file, "kenlm" for a KenLM binary, and otherwise None.

    Raises InputError if the file is unreadable, or is another program's safetensors file.
    """
    try:
        with open(path, "rb") as file:
            first_bytes = file.read(_DETECTION_BYTES)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if first_bytes.startswith(_KENLM_MAGIC):
        return "kenlm"
    if not first_bytes.startswith(_SAFETENSORS_SIGNATURE, _SAFETENSORS_SIGNATURE_OFFSET):
        return None
    with _convert_corruption_errors(path):
        header, _ = _map_model_file(Path(path))
        return str(header["kind"])


@contextmanager
def read_model(path: PathLike) -> Iterator[tuple[dict[str, JsonValue], dict[str, Array]]]:
    """Yield the header and the read-only, memory-mapped arrays, after verifying the checksum.

    The block should build the model from them. If it fails with an error such as KeyError or
    ValueError, the file is reported as corrupt. The arrays remain valid after the block.
    """
    with _convert_corruption_errors(path):
        header, arrays = _map_model_file(Path(path))
        if "checksum" in header and header.pop("checksum") != compute_checksum(arrays.values()):
            raise make_corruption_error(path, "its checksum is wrong")
        yield header, arrays


@contextmanager
def _convert_corruption_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise make_corruption_error(path, summarise_error(error)) from None


def _map_model_file(path: Path) -> tuple[dict[str, JsonValue], dict[str, Array]]:
    """Return the header, and the arrays as views of a memory map. The checksum is not verified."""
    file_bytes = as_read_only(np.memmap(path, np.uint8, "r"))
    truncation_error = InputError(f"{path}: the model file is truncated; copy or build it again")
    index_size = int(file_bytes[:_INDEX_SIZE_BYTES].view("<u8")[0])
    data_start = _INDEX_SIZE_BYTES + index_size
    if data_start > len(file_bytes):
        raise truncation_error
    index = json.loads(file_bytes[_INDEX_SIZE_BYTES:data_start].tobytes())
    if "asrlm" not in index.get("__metadata__", ()):
        raise InputError(f"{path}: not a model file in asrlm's format, or a damaged one")
    header = json.loads(index.pop("__metadata__")["asrlm"])
    with add_error_context(path):
        check_version(header["version"], FORMAT_VERSION)
    arrays = {}
    for name, entry in index.items():
        start, end = (data_start + offset for offset in entry["data_offsets"])
        if end > len(file_bytes):
            raise truncation_error
        dtype = _NUMPY_DTYPES[entry["dtype"]]
        arrays[name] = file_bytes[start:end].view(dtype).reshape(entry["shape"])
    return header, arrays
