"""The disk cache of the kernels' machine code, which replaces Numba's own.

Numba keys a kernel by its own source file, although its machine code also contains the functions
and constants of other files, and it executes whatever a cache file holds. Here the key is the
content of the whole package, and every file has a checksum:

    ROOT/asrlm-kernels/BUILD/FUNCTION-KEY.nbc

BUILD identifies the package's source and the compiler's version, and KEY the function, its argument
types and the processor. There is no index, so concurrent processes need no lock.

This module isolates the following private Numba APIs. tests/runtime/test_kernel_cache.py uses each:

- the interface of `Dispatcher._cache`, which KernelCache implements;
- `CompileResult._reduce`, `CompileResult._rebuild` and `serialize.dumps`, for serialisation;
- `Codegen.magic_tuple`, which describes the target processor.
"""

import os
import pickle
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING

import llvmlite
import numba
import numpy as np
import xxhash
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from asrlm.runtime.cache import read_cache_file, write_cache_file
from asrlm.utils.errors import WarnOnce

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.codegen import Codegen

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_DIRECTORY_NAME = "asrlm-kernels"
_MAX_BUILD_COUNT = 8  # In one root. Each installed version has a build, of a few megabytes.

_warn_once = WarnOnce()


class KernelCache(NullCache):
    """The cache of one kernel. A missing or damaged file is a miss, and the kernel is compiled."""

    def __init__(self, function: FunctionType) -> None:
        """Raise OSError if `function` has no readable source file."""
        self._function = function
        self._build_id = _get_imported_build_id()
        # The package's digest does not cover a kernel that is defined outside the package.
        source = Path(function.__code__.co_filename).read_bytes()
        self._source_digest = xxhash.xxh3_64_hexdigest(source)

    def load_overload(self, signature: object, context: "BaseContext") -> CompileResult | None:
        """Return the kernel as compiled for the argument types `signature`, or None.

        Unlike Numba's method, this does not import the compiler and SciPy, which takes longer than
        most commands do. Code that does not allocate needs neither.
        """
        for path in self._iter_paths(signature, context.codegen()):
            if (payload := read_cache_file(path)) is None:
                continue
            stored_signature, fields = pickle.loads(payload)
            if stored_signature == signature:  # Distinct types can have the same name.
                with suppress(OSError):
                    os.utime(path.parent)  # Marks the build as recently used.
                return CompileResult._rebuild(context, *fields)
        return None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        """Store `result` in the first root that is writable, or else log a warning."""
        if result.library.has_dynamic_globals:  # It contains addresses of this process.
            return
        if _compute_build_id() != self._build_id:  # It may mix modules of two versions.
            return
        payload = serialize.dumps((signature, result._reduce()))
        for path in self._iter_paths(signature, result.codegen):
            if write_cache_file(path, payload):
                with suppress(OSError):  # Another process may be evicting the same builds.
                    _evict_oldest_builds(path.parent)
                return
        _warn_once(
            "Cannot cache the compiled code, so it will be compiled again; "
            "set NUMBA_CACHE_DIR to a writable directory with free space"
        )

    def _iter_paths(self, signature: object, codegen: "Codegen") -> Iterator[Path]:
        """Yield the path of the kernel's file in each root, in order of preference."""
        function = self._function
        location = (function.__module__, function.__code__.co_firstlineno, self._source_digest)
        key = _compute_digest(location, signature, codegen.magic_tuple())
        for root in _iter_roots():
            yield root / _DIRECTORY_NAME / self._build_id / f"{function.__name__}-{key}.nbc"


def compute_package_digest() -> str:
    """Return a hash of the relative path and the content of every module in the package."""
    hasher = xxhash.xxh3_128()
    for directory, subdirectories, file_names in os.walk(_PACKAGE_DIRECTORY):
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        relative_directory = Path(directory).relative_to(_PACKAGE_DIRECTORY).as_posix()
        for file_name in sorted(file_names):
            if file_name.endswith(".py"):
                # What cannot be read, such as an editor's lock file, cannot be imported either.
                with suppress(OSError), open(os.path.join(directory, file_name), "rb") as file:
                    hasher.update(xxhash.xxh3_128_digest(file.read()))
                    hasher.update(os.fsencode(f"{relative_directory}/{file_name}\0"))
    return hasher.hexdigest()


def _compute_build_id() -> str:
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    return _compute_digest(compute_package_digest(), versions)


@cache
def _get_imported_build_id() -> str:
    """Return the build id as of the first kernel's import. An upgrade can change the files."""
    return _compute_build_id()


def _compute_digest(*values: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(values).encode())


def _iter_roots() -> Iterator[Path]:
    """Yield NUMBA_CACHE_DIR if it is set, or else a directory of the package, then the user's."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR)
        return
    yield _PACKAGE_DIRECTORY / "__pycache__"
    from platformdirs import user_cache_path  # Not needed after a hit in the package's directory.

    # Without a home directory, the result is RuntimeError or a path that starts with "~".
    with suppress(RuntimeError):
        if (user_directory := user_cache_path()).is_absolute():
            yield user_directory


def _evict_oldest_builds(current_directory: Path) -> None:
    """Delete all but the most recently used builds beside current_directory, which is kept."""
    other_directories = set(current_directory.parent.iterdir()) - {current_directory}
    newest_first = sorted(other_directories, key=os.path.getmtime, reverse=True)
    for directory in newest_first[_MAX_BUILD_COUNT - 1 :]:
        shutil.rmtree(directory, ignore_errors=True)
