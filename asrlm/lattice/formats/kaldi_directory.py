"""The layout of a Kaldi decode directory, such as `exp/chain/tdnn/decode_dev`.

It has an archive `lat.N.gz` for each job. Its parent is the model's directory, which has the frame
rate and the graph directories, each with a `words.txt`.
"""

import filecmp
import logging
import math
import os
import re
from pathlib import Path

from asrlm.lattice.formats.common import quote_excerpt
from asrlm.lattice.formats.kaldi_builder import DEFAULT_FRAME_SHIFT, MIN_FRAME_SHIFT
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, open_text, strip_compression_suffix

log = logging.getLogger(__name__)

_JOB_FILE = re.compile(r"lat\.(\d+)(\.txt)?", re.A | re.I)
# The files that give the frame shift, in order of precedence, and the seconds in their unit.
_FRAME_SHIFT_FILES = {"frame_shift": 1.0, "frame_subsampling_factor": DEFAULT_FRAME_SHIFT}


def get_job_number(path: PathLike) -> int | None:
    """Return N if the file's name is `lat.N` or `lat.N.txt`, which can be compressed."""
    match = _JOB_FILE.fullmatch(strip_compression_suffix(path))
    return int(match[1]) if match else None


def list_job_files(directory: PathLike) -> list[Path]:
    """Return each job's archive in numeric order, and warn if they disagree with `num_jobs`.

    Of several files for one job, the result has `lat.N.gz`, since the others are its copies.
    """
    files_by_job: dict[int, Path] = {}
    for path in sorted(Path(directory).iterdir()):
        job = get_job_number(path)
        if job is not None and (job not in files_by_job or path.name == f"lat.{job}.gz"):
            files_by_job[job] = path
    jobs = sorted(files_by_job)
    count_path = Path(directory, "num_jobs")
    if jobs and count_path.is_file():
        job_count = _read_number(count_path)
        if len(jobs) != job_count or jobs[-1] != job_count:
            log.warning(
                "%s is %g, but there are lattices of %d jobs, numbered up to %d",
                *(count_path, job_count, len(jobs), jobs[-1]),
            )
    return [files_by_job[job] for job in jobs]


def list_symbol_tables(directory: PathLike) -> list[Path]:
    """Return the directory's own `words.txt`, or else those of the graph directories beside it."""
    own_table = Path(directory, "words.txt")
    if own_table.is_file():
        return [own_table]
    return sorted(filter(Path.is_file, _get_model_directory(directory).glob("graph*/words.txt")))


def find_symbol_table(directory: PathLike) -> Path | None:
    """Return the symbol table of the directory's lattices, unless there are several that differ."""
    tables = list_symbol_tables(directory)
    if not tables:
        return None
    if not all(filecmp.cmp(tables[0], table, shallow=False) for table in tables[1:]):
        names = ", ".join(map(str, tables))
        log.warning("The symbol table of %s is ambiguous, since these differ: %s", directory, names)
        return None
    log.info("Using the symbol table %s", tables[0])
    return tables[0]


def find_frame_shift(directory: PathLike) -> float:
    """Return the seconds per transition id, as the directory or its parent states, or 0.01."""
    for parent in (Path(directory), _get_model_directory(directory)):
        for name, unit_seconds in _FRAME_SHIFT_FILES.items():
            if (path := parent / name).is_file():
                frame_shift = _read_number(path) * unit_seconds
                log.info("Using `frame_shift=%g` from %s", frame_shift, path)
                return frame_shift
    return DEFAULT_FRAME_SHIFT


def _get_model_directory(directory: PathLike) -> Path:
    """Return the directory's parent, as a relative path if `directory` is one."""
    parent = Path(directory).resolve().parent
    return parent if os.path.isabs(directory) else Path(os.path.relpath(parent))


def _read_number(path: Path) -> float:
    """Return the positive number that is a file's only content."""
    with open_text(path) as file:
        text = file.read().strip()
    try:
        if MIN_FRAME_SHIFT <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"{path}: expected one positive number, got {quote_excerpt(text)}")
