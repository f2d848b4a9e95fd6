"""The cache of stage results, from which an interrupted or extended benchmark resumes.

A result's key is a digest of everything that determines it (options, input files, models and source
code), so a stale entry is never read.
"""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import msgspec

import asrlm
from asrlm.lm.bundled import BUNDLED_FILE_NAMES, get_bundled_path
from asrlm.runtime.hub import resolve_model_directory
from asrlm.utils.files import get_file_fingerprints, open_text_writer, read_json

_Result = TypeVar("_Result")

PACKAGE_DIRECTORY = Path(asrlm.__file__).parent
RECIPE_DIRECTORY = Path(__file__).parent

_DIGEST_LENGTH = 20  # In hexadecimal digits.
_PRECISION_VARIABLES = ("ASRLM_FLOAT32", "ONEDNN_MAX_CPU_ISA")  # These change neural outputs.


class StageCache:
    """A directory of files named STAGE-KEY.SUFFIX, each of which is written atomically."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self.hit_count = 0
        self.miss_count = 0

    def get_path(self, stage: str, key: str, suffix: str = ".json.gz") -> Path:
        """Return the path of an entry. The default suffix is that of `get_or_compute`'s entries."""
        return self._directory / f"{stage}-{key}{suffix}"

    def get_or_compute(
        self, stage: str, key: str, result_type: type[_Result], compute: Callable[[], _Result]
    ) -> _Result:
        """Return the stored result, calling compute and storing its result if there is none.

        The result may consist of JSON's types, named tuples and dataclasses.
        """
        path = self.get_path(stage, key)
        if path.exists():
            self.hit_count += 1
        else:
            document = json.dumps(compute(), default=asdict)
            with open_text_writer(path) as write:
                write(document)
            self.miss_count += 1
        return msgspec.convert(read_json(path), result_type)


def compute_digest(*values: object) -> str:
    """Return a short hexadecimal hash of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


@cache
def compute_code_digest(*paths: Path) -> str:
    """Return a digest of source code, PyTorch's version and the numerical precision.

    Each path is a Python file or a directory of them. The code includes the default options.
    """
    code_hash = hashlib.sha256()
    for path in paths:
        for source_path in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            code_hash.update(source_path.read_bytes())
    precision = [os.environ.get(name) for name in _PRECISION_VARIABLES]
    return compute_digest(code_hash.hexdigest(), version("torch"), precision)


def get_lm_fingerprints(name: str, *, is_neural: bool) -> list[object]:
    """Return a list that changes if the files of an LM do. name is as --lm or --rescore take it."""
    if name in BUNDLED_FILE_NAMES:
        # "default" is the n-gram or the LSTM according to the option, so both are included.
        return [get_file_fingerprints(get_bundled_path(key)) for key in BUNDLED_FILE_NAMES]
    if is_neural and not os.path.exists(name):
        return get_file_fingerprints(resolve_model_directory(name, is_acoustic=False))
    return get_file_fingerprints(name)
