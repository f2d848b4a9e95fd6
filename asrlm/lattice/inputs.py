"""Expansion of the user's paths, directories and Kaldi specifiers to the files that are read."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from asrlm.lattice.formats.kaldi_directory import (
    get_job_number,
    list_job_files,
    list_symbol_tables,
)
from asrlm.lattice.formats.kaldi_script import check_not_command, list_script_files
from asrlm.lattice.formats.nbest_toolkits import (
    find_espnet_rank_directories,
    find_kaldi_table,
    is_espnet_rank_directory,
)
from asrlm.lattice.formats.registry import LATTICE_FORMATS
from asrlm.lattice.formats.serialisation import LATTICE_SUFFIX
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, strip_compression_suffix

# The prefix of a Kaldi rspecifier, such as `ark:` or `scp,s,cs:`. Its options are ignored.
_SPECIFIER_OPTION = "(?:b|t|bg|n?(?:o|s|cs|p))"
_SPECIFIER = re.compile(rf"(?:{_SPECIFIER_OPTION},)*(ark|scp)(?:,{_SPECIFIER_OPTION})*:(.+)")


@dataclass(frozen=True)
class LatticeInput:
    """A file, standard input or an ESPnet directory, and how to read it."""

    path: str
    is_script: bool = False  # Whether it is a Kaldi .scp list.
    directory: Path | None = None  # Where to look for Kaldi's symbol table and frame shift.

    @classmethod
    def from_argument(cls, argument: "PathLike | LatticeInput") -> "LatticeInput":
        """Return the input for a path or a Kaldi rspecifier. An existing path takes precedence."""
        if isinstance(argument, LatticeInput):
            return argument
        path = os.fspath(argument)
        is_script = strip_compression_suffix(path).lower().endswith(".scp")
        if not os.path.exists(path):
            check_not_command(path)
            if specifier := _SPECIFIER.fullmatch(path):
                is_script, path = specifier[1] == "scp", specifier[2]
        return cls(path, is_script, None if get_job_number(path) is None else Path(path).parent)

    def __fspath__(self) -> str:
        return self.path


def list_lattice_files(arguments: Iterable[PathLike]) -> list[LatticeInput]:
    """Return the inputs with each directory replaced by the lattice files in it.

    An ESPnet decoding directory is read as a whole, so it is kept and listed first. A path to one
    of its `1best_recog`, `2best_recog`, ... subdirectories is replaced by its parent.
    """
    espnet_directories: dict[LatticeInput, None] = {}
    files: list[LatticeInput] = []
    for item in map(LatticeInput.from_argument, arguments):
        if is_espnet_rank_directory(item.path):
            item = LatticeInput(str(Path(item).resolve().parent))
        if not os.path.isdir(item):
            files.append(item)
        elif find_espnet_rank_directories(item.path):
            espnet_directories[item] = None
        else:
            directory = Path(item)
            paths = _list_directory(item.path)
            files += [LatticeInput(str(path), directory=directory) for path in paths]
    return [*espnet_directories, *files]


def list_indirect_files(inputs: list[LatticeInput]) -> list[str]:
    """Return the other files that reading the inputs can open: archives and symbol tables."""
    directories = dict.fromkeys(item.directory for item in inputs if item.directory)
    tables = [str(table) for directory in directories for table in list_symbol_tables(directory)]
    scripts = [item.path for item in inputs if item.is_script]
    return tables + [path for script in scripts for path in list_script_files(script)]


def _list_directory(directory: PathLike) -> list[Path]:
    """Return a Kaldi directory's N-best table or job archives, or else the lattices by name."""
    if find_kaldi_table(directory, "acoustic") and (table := find_kaldi_table(directory, "words")):
        return [table]
    if job_files := list_job_files(directory):
        return job_files
    suffixes = tuple(
        suffix
        for lattice_format in LATTICE_FORMATS.values()
        for suffix in lattice_format.input_suffixes
    )
    files = [
        path
        for path in Path(directory).iterdir()
        if path.is_file() and strip_compression_suffix(path).lower().endswith(suffixes)
    ]
    if not files:
        patterns = ", ".join(f"*{suffix}" for suffix in suffixes)
        raise InputError(f"{directory}: there are no {patterns} or lat.N files, nor N-best lists")
    return sorted(files, key=lambda path: path.name.removesuffix(LATTICE_SUFFIX))
