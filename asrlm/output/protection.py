"""Checks, made before any work, that an output replaces neither an input nor part of a model."""

import os
from collections.abc import Iterable
from pathlib import Path

from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, check_writable, is_same_file

_MODEL_CONFIG_NAME = "config.json"  # It marks a directory as a model in the transformers layout.
_LM_DIRECTORY = "language_model"
# The files of such a model. Its directory can hold others, such as earlier transcripts.
_MODEL_FILE_PATTERNS = (
    *("*config.json", "*.safetensors", "*.bin", "*.index.json", "*.pt", "*.model"),
    *("vocab.*", "merges.txt", "tokenizer.json", "*tokens*.json", "alphabet.json"),
)


def check_output_file(path: PathLike, input_paths: Iterable[PathLike]) -> None:
    """Raise InputError if `path` cannot be written, is an input, or belongs to any model."""
    check_writable(path, inputs=input_paths)
    # In the Hugging Face cache, a model's file is a link to a blob; elsewhere it can be a target.
    if any(map(_is_model_file, (Path(os.path.abspath(path)), Path(path).resolve()))):
        raise InputError(f"{path}: is part of a model; choose another name for the output")


def check_output_directory(
    directory: str, suffix: str, input_paths: Iterable[PathLike], parameter: str
) -> None:
    """Raise InputError if files with `suffix` cannot go in `directory`, or could replace an input.

    `parameter` is the option that names the directory, for the message.
    """
    if Path(directory).is_file():
        raise InputError(f"{directory}: is a file; `{parameter}` takes a directory")
    for path in input_paths:
        if not os.fspath(path).lower().endswith(suffix):
            continue
        if any(is_same_file(file.parent, directory) for file in (Path(path), Path(path).resolve())):
            raise InputError(
                f"{directory}: holds the inputs; choose another directory for `{parameter}`"
            )


def _is_model_file(path: Path) -> bool:
    """Return whether the absolute `path` is an existing file of a model or of its packaged LM."""
    if not path.is_file():
        return False
    if path.parent.name == _LM_DIRECTORY:
        return (path.parent.parent / _MODEL_CONFIG_NAME).is_file()
    has_config = path.with_name(_MODEL_CONFIG_NAME).is_file()
    return has_config and any(map(path.match, _MODEL_FILE_PATTERNS))
