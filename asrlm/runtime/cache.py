"""Files that asrlm derives and can derive again: their directory, and verified reads and writes.

A cache file is its payload followed by an XXH3-64 checksum of the file's name and that payload.
"""

from pathlib import Path

import xxhash

from asrlm.utils.errors import InputError
from asrlm.utils.files import write_atomically

_CHECKSUM_BYTES = 8


def get_cache_directory() -> Path:
    """Return asrlm's directory among Hugging Face's cached assets. It may not exist yet."""
    from huggingface_hub import constants  # Not needed at start-up.

    return Path(constants.HF_ASSETS_CACHE, "asrlm")


def read_cache_file(path: Path) -> bytes | None:
    """Return the payload of a cache file, or None if it is missing, unreadable or damaged."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    payload, checksum = contents[:-_CHECKSUM_BYTES], contents[-_CHECKSUM_BYTES:]
    return payload if checksum == _compute_checksum(path, payload) else None


def write_cache_file(path: Path, payload: bytes) -> bool:
    """Write a cache file atomically. Return False if the disk is full or `path` is unwritable."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(payload + _compute_checksum(path, payload))
    except (OSError, InputError):
        return False
    return True


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return xxhash.xxh3_64_digest(path.name.encode() + payload)
