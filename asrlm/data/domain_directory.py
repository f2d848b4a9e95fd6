"""The layout of a domain directory, which `weights` accepts in place of a weights file.

It holds `weights.json`, the LMs that this file names by relative paths, and optionally
`hotwords.txt`. It can therefore be moved or copied as a whole.
"""

import os
from pathlib import Path

from asrlm.utils.files import PathLike

_WEIGHTS_FILE_NAME = "weights.json"
_HOTWORDS_FILE_NAME = "hotwords.txt"


def get_weights_path(path: PathLike) -> PathLike:
    """Return the weights file of `path` if it is a directory, and otherwise `path` itself."""
    return os.path.join(path, _WEIGHTS_FILE_NAME) if os.path.isdir(path) else path


def find_hotwords_path(path: PathLike) -> Path | None:
    """Return the hotword file of `path` if it is a directory that has one, and otherwise None."""
    hotwords_path = Path(path, _HOTWORDS_FILE_NAME)
    # A broken link is returned too, so that it is reported instead of being ignored.
    return hotwords_path if os.path.lexists(hotwords_path) else None
