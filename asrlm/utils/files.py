"""File I/O: compressed UTF-8 text, JSON, atomic writes and path checks.

It also converts between paths and utterance ids, fingerprints files by their metadata to detect
changes, and silences standard error. A failure to read a file or to write a regular file is raised
as InputError, with the path at the start of the message.
"""

import bz2
import gzip
import hashlib
import json
import lzma
import os
import re
import shutil
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from io import BufferedIOBase, TextIOWrapper
from pathlib import Path
from typing import IO, Any, cast

from asrlm.utils.errors import InputError

PathLike = str | os.PathLike[str]
JsonValue = Any  # Parsed JSON whose structure has not been validated.

STANDARD_STREAM = "-"  # The path that means standard input or standard output.

_OPENERS_BY_SUFFIX: dict[str, Callable[..., BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_GZIP_LEVEL = 3
_STDIN_FD = 0
# When redirected, these look like regular files, so they are matched by name.
_DESCRIPTOR_PREFIXES = ("/dev/std", "/dev/fd/", "/proc/self/fd/")

# The `models` directory is inside the installed package, and next to it in a source checkout.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_BUNDLED_MODEL_DIRECTORIES = (_PACKAGE_DIRECTORY / "models", _PACKAGE_DIRECTORY.parent / "models")
_BUNDLED_MODEL_PATTERN = "english.*"

_MAX_NAME_BYTES = 255  # In UTF-8, the limit of ext4. Those of APFS and NTFS are no lower.
_HASH_DIGITS = 8
_HASHED_STEM = re.compile(rf"~[0-9a-f]{{{_HASH_DIGITS}}}$", re.IGNORECASE)
# Control characters, and the surrogates that stand for bytes of a name that is not UTF-8.
_UNPRINTABLE_CHARACTER = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# What Windows forbids in a file name, and a leading dot, which would hide the file.
_RESERVED_CHARACTER = re.compile(rf'[<>:"/\\|?*]|^\.|{_UNPRINTABLE_CHARACTER.pattern}')
_WINDOWS_DEVICE_NAME = re.compile(
    r"(CON|CONIN\$|CONOUT\$|PRN|AUX|NUL|(COM|LPT)[0-9¹²³]) *(\.|$)", re.IGNORECASE
)


@contextmanager
def open_text(path: PathLike, errors: str = "strict") -> Iterator[IO[str]]:
    """Open a UTF-8 text file as `open_binary` does, and skip a byte order mark.

    `errors` is as for `open`. A decoding failure in the block is raised as InputError.
    """
    try:
        with (
            open_binary(path) as binary_file,
            TextIOWrapper(cast(IO[bytes], binary_file), "utf-8-sig", errors) as file,
        ):
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


@contextmanager
def open_binary(path: PathLike) -> Iterator[BufferedIOBase]:
    """Open a file for reading, or standard input if `path` is `-`.

    A .gz, .bz2 or .xz file is decompressed. A read failure in the block is raised as InputError.
    """
    open_file = _OPENERS_BY_SUFFIX.get(Path(path).suffix.lower(), open)
    try:
        # The descriptor is duplicated so that closing the file leaves standard input open.
        source = os.dup(_STDIN_FD) if path == STANDARD_STREAM else path
        with open_file(source, "rb") as file:
            yield file
    except EOFError:
        raise InputError(f"{path}: the file is truncated") from None
    except (OSError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: {cause}") from None


def read_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Yield (1-based line number, stripped line) for each non-blank line of a text file."""
    with open_text(path) as file:
        for line_number, line in enumerate(file, 1):
            if stripped_line := line.strip():
                yield line_number, stripped_line


def read_json(path: PathLike) -> JsonValue:
    """Return the parsed contents of a JSON file."""
    with open_text(path) as file:
        return parse_json(file.read(), path, 1)


def parse_json(text: str, path: PathLike, first_line_number: int) -> JsonValue:
    """Parse JSON `text`. Errors are located as if it starts on `first_line_number` of `path`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line_number = first_line_number + error.lineno - 1
        raise InputError(f"{path}, line {line_number}: not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError):
        cause = "the JSON has a number with too many digits, or is nested too deeply"
        raise InputError(f"{path}, line {first_line_number}: {cause}") from None


def strip_compression_suffix(path: PathLike) -> str:
    """Return the last component of `path`, without a final .gz, .bz2 or .xz."""
    path = Path(path)
    return path.stem if path.suffix.lower() in _OPENERS_BY_SUFFIX else path.name


def derive_utterance_id(path: PathLike) -> str:
    """Return the id for a file: its stem, as converted by `make_id`."""
    return make_id(Path(path).stem)


def make_id(name: str) -> str:
    """Return `name` as one field of a line of UTF-8 text.

    Whitespace becomes underscores. Control characters and undecodable bytes are percent-encoded.
    """
    field = "_".join(name.split()) or "_" * len(name)
    return _UNPRINTABLE_CHARACTER.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", field)


def make_utterance_path(
    directory: PathLike, utterance_id: str, suffix: str, ids_by_name: dict[str, str] | None = None
) -> Path:
    """Return the path of an utterance's file in `directory`, valid on Linux, macOS and Windows.

    Args:
        directory: The output directory. No id names a file outside it.
        utterance_id: The file's stem, if possible; see `list_utterance_file_names`.
        suffix: The end of the file's name.
        ids_by_name: The names in use in `directory`, initially empty and updated by each call. It
            separates ids that differ only in case or Unicode form, which some file systems equate.
    """
    names = list_utterance_file_names(utterance_id, suffix)
    name = names[0]
    if ids_by_name is not None:
        folded_name = unicodedata.normalize("NFD", name).upper().casefold()
        if ids_by_name.setdefault(folded_name, utterance_id) != utterance_id:
            name = names[-1]
    return Path(directory, name)


def list_utterance_file_names(utterance_id: str, suffix: str) -> list[str]:
    """Return the names that an utterance's file can have, in order of preference.

    The first is the id itself, if that is a valid name on every platform. The last has underscores
    for reserved characters, is shortened if necessary, and is made unique by a hash of the id.
    """
    stem = _RESERVED_CHARACTER.sub("_", utterance_id)
    if not stem or _WINDOWS_DEVICE_NAME.match(stem):
        stem = f"_{stem}"
    hashed_name = _make_hashed_name(stem, utterance_id, suffix)
    is_valid = stem == utterance_id and len(f"{stem}{suffix}".encode()) <= _MAX_NAME_BYTES
    if is_valid and not _HASHED_STEM.search(stem):
        return [f"{stem}{suffix}", hashed_name]
    return [hashed_name]


def append_suffix(name: str, suffix: str) -> str:
    """Return the file name `name` + `suffix`, with `name` shortened if the result is too long."""
    if len(os.fsencode(f"{name}{suffix}")) <= _MAX_NAME_BYTES:
        return f"{name}{suffix}"
    return _make_hashed_name(name, name, suffix)


def _make_hashed_name(stem: str, key: str, suffix: str) -> str:
    """Return `stem`~HASH`suffix`, with a hash of `key`. A long stem loses its middle."""
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    ending = f"~{digest[:_HASH_DIGITS]}{suffix}"
    max_stem_bytes = _MAX_NAME_BYTES - len(ending.encode())
    stem_bytes = stem.encode(errors="surrogateescape")
    if len(stem_bytes) > max_stem_bytes:
        half = (max_stem_bytes - 1) // 2
        stem = (stem_bytes[:half] + b"~" + stem_bytes[-half:]).decode(errors="ignore")
    return f"{stem}{ending}"


def is_special_file(path: PathLike) -> bool:
    """Return whether `path` is a standard stream, a pipe or a device.

    Such a path can be read only once, cannot be replaced by renaming, and has no directory in
    which to store a checkpoint or a journal (the log from which a batch run resumes).
    """
    name = os.fspath(path)
    if name == STANDARD_STREAM or name.startswith(_DESCRIPTOR_PREFIXES):
        return True
    return os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))


def check_writable(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> None:
    """Raise InputError if the file `path` cannot be written, or is in `inputs` or a bundled LM.

    Call this before a long computation, so that it does not fail only when saving its result.
    """
    output_path = Path(path)
    try:
        with suppress(FileNotFoundError):
            output_path.stat()
    except OSError as error:  # Such as a name that is too long for the file system.
        raise InputError(f"{path}: {error.strerror}") from None
    if output_path.is_dir():
        raise InputError(f"{path}: is a directory; expected a file name")
    if output_path.is_file():
        if any(is_same_file(output_path, input_path) for input_path in inputs):
            raise InputError(f"{path}: is also an input; choose another name for the output")
        if any(is_same_file(output_path, model_path) for model_path in _iter_bundled_models()):
            raise InputError(f"{path}: is a bundled LM; choose another name for the output")
    if not output_path.parent.is_dir():
        raise InputError(f"{path}: the directory {output_path.parent} does not exist")
    if not os.access(output_path if output_path.exists() else output_path.parent, os.W_OK):
        raise InputError(f"{path}: no permission to write")


def is_same_file(path: PathLike, input_path: PathLike) -> bool:
    """Return whether both paths exist and lead to one file. `input_path` can be standard input."""
    with suppress(OSError, ValueError):
        input_status = os.stat(_STDIN_FD if input_path == STANDARD_STREAM else input_path)
        return os.path.samestat(os.stat(path), input_status)
    return False


def _iter_bundled_models() -> Iterator[Path]:
    for directory in _BUNDLED_MODEL_DIRECTORIES:
        yield from directory.glob(_BUNDLED_MODEL_PATTERN)


@contextmanager
def write_atomically(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a temporary binary file that replaces `path` if the block succeeds.

    A failure leaves an existing file unchanged. A symbolic link is followed, and the permissions
    of an existing file are kept. A pipe or a device is written directly; `-` is an ordinary name.
    """
    check_writable(path)
    if path != STANDARD_STREAM and is_special_file(path):
        with open(path, "ab") as file:
            yield file
        return
    output_path = Path(path).resolve()
    temporary_name = append_suffix(f".{output_path.name}", f".{os.getpid()}.partial")
    temporary_path = output_path.with_name(temporary_name)
    try:
        with open(temporary_path, "wb") as file:
            if output_path.exists():
                shutil.copymode(output_path, temporary_path)
            yield file
        temporary_path.replace(output_path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_text_writer(path: PathLike | None) -> Iterator[Callable[[str], object]]:
    """Yield a function that writes text to `path`, or to standard output if it is None or `-`.

    A file is written atomically as UTF-8, and compressed if its suffix is .gz, .bz2 or .xz.
    """
    if path is None or path == STANDARD_STREAM:
        yield lambda text: print(text, end="", flush=True)
        return
    suffix = Path(path).suffix.lower()
    with write_atomically(path) as raw_file, _open_compressor(raw_file, suffix) as file:
        yield lambda text: file.write(text.encode(errors="surrogateescape"))


def _open_compressor(
    file: IO[bytes], suffix: str
) -> AbstractContextManager[IO[bytes] | BufferedIOBase]:
    """Wrap `file` in the compressor for `suffix`, if there is one."""
    if suffix == ".gz":
        # Without a file name or a timestamp in the header, the output is reproducible.
        return gzip.GzipFile("", "wb", compresslevel=_GZIP_LEVEL, fileobj=file, mtime=0)
    if suffix == ".bz2":
        return bz2.open(file, "wb")
    if suffix == ".xz":
        return lzma.open(file, "wb")
    return nullcontext(file)


def get_file_fingerprint(path: PathLike) -> tuple[object, ...]:
    """Return (real path, size, mtime, ctime) of a file, or () if it cannot be accessed.

    Times are in nanoseconds. The ctime changes even if a program restores the mtime.
    """
    try:
        status = os.stat(path)
        return os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    except OSError:
        return ()


def get_file_fingerprints(path: PathLike | None) -> list[object]:
    """Return a list that changes if the file `path`, or a file directly inside it, changes.

    A name that is not a local path, such as a Hugging Face model id, is identified by the name
    alone. None gives an empty list.
    """
    if path is None:
        return []
    if os.path.isdir(path):
        children = sorted(Path(path).iterdir())
        return [get_file_fingerprint(child) for child in children if child.is_file()]
    return [os.fspath(path), get_file_fingerprint(path)]
