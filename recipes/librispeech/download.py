"""Downloading single files and LibriSpeech's sets, with checksums and safe extraction."""

import logging
import os
import shutil
import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pooch

from asrlm.utils.errors import InputError, summarise_error
from asrlm.utils.progress import ProgressBar

log = logging.getLogger("librispeech")
pooch.get_logger().setLevel(logging.WARNING)  # Its progress messages name temporary files.

OPENSLR_URL = "https://www.openslr.org/resources/12"
SHA256_BY_SET = {
    "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
}
ARCHIVE_ROOT = "LibriSpeech"  # The one top-level directory in each archive.

_MAX_ARCHIVE_BYTES = 1 << 30  # More than twice the size of the largest archive.
_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60


def download_set(name: str, directory: Path, base_url: str = OPENSLR_URL) -> None:
    """Download and extract a set, which appears as `directory/name` whole or not at all."""
    if name not in SHA256_BY_SET:
        raise InputError(f"{name} cannot be downloaded; the sets are {', '.join(SHA256_BY_SET)}")
    directory.mkdir(parents=True, exist_ok=True)
    url = f"{base_url.rstrip('/')}/{name}.tar.gz"
    log.info("Downloading %s to %s", url, directory / name)
    # The staging directory is on the destination's file system, so that renaming is atomic.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as staging_directory:
        archive_path = Path(staging_directory, "archive")
        download_file(url, archive_path, SHA256_BY_SET[name])
        _extract_archive(archive_path, Path(staging_directory), url)

        extracted_root = Path(staging_directory, ARCHIVE_ROOT)
        for notice in extracted_root.glob("*.TXT"):  # The licence and the lists of speakers.
            if not (directory / notice.name).exists():
                notice.rename(directory / notice.name)
        (extracted_root / name).rename(directory / name)


def download_file(url: str, path: Path, sha256: str | None = None) -> None:
    """Download `url` to `path` atomically, unless `path` exists. Any `sha256` must match."""
    try:
        pooch.retrieve(url, sha256, fname=path.name, path=path.parent, downloader=_fetch_url)
    except InputError:
        raise
    except ValueError:  # _fetch_url converts its own errors, so this one is pooch's.
        raise InputError(f"{url}: the checksum is wrong; retry, or change --mirror") from None


def _fetch_url(url: str, path: str, _pooch: object) -> None:
    """Copy an HTTP(S) or file URL to path. This is a pooch downloader with one-line errors."""
    try:
        url_parts = urlsplit(url)
        if url_parts.scheme == "file":
            shutil.copyfile(url2pathname(url_parts.path), path)
            return
        with ProgressBar("Downloading", total=1) as bar:
            downloader = pooch.HTTPDownloader(
                progressbar=_DownloadMonitor(path, bar),
                chunk_size=_CHUNK_BYTES,
                timeout=_TIMEOUT_SECONDS,
                headers={"Accept-Encoding": "identity"},  # The checksum is of the gzip file.
            )
            downloader(url, path, None)
    except (OSError, ValueError) as error:
        raise InputError(f"{url}: cannot download it ({summarise_error(error)})") from None


class _DownloadMonitor:
    """pooch's progress-bar interface. It shows the fraction downloaded, and limits the size."""

    def __init__(self, path: str, bar: ProgressBar) -> None:
        self._path = path
        self._bar = bar
        self.total = 0  # pooch sets this to the Content-Length, or to 0 if there is none.

    def update(self, _nominal_chunk_bytes: int) -> None:
        """Show the file's size as a fraction of `total`, or raise InputError if it is too large."""
        byte_count = os.path.getsize(self._path)
        if byte_count > _MAX_ARCHIVE_BYTES:
            raise InputError(f"the response exceeds {_MAX_ARCHIVE_BYTES:,} bytes")
        self._bar.update(byte_count / self.total if self.total else 0)

    def reset(self) -> None:
        """Do nothing: `update` does not accumulate."""

    def close(self) -> None:
        """Do nothing: the bar's owner closes it."""


def _extract_archive(archive_path: Path, directory: Path, url: str) -> None:
    """Extract regular files under ARCHIVE_ROOT, without owners or modes; reject other members.

    pooch.Untar is not used, because it extracts links, and unsafe paths too on Python 3.11.
    """
    with tarfile.open(archive_path, "r|gz") as archive:
        for member in archive:
            if member.isdir():
                continue
            parts = PurePosixPath(member.name.replace("\\", "/")).parts
            if not member.isfile() or parts[0] != ARCHIVE_ROOT or ".." in parts:
                raise InputError(f"{url}: {member.name} does not belong in the corpus")
            path = directory.joinpath(*parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            contents = archive.extractfile(member)
            assert contents
            with open(path, "wb") as file:
                shutil.copyfileobj(contents, file)
