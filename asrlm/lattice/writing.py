"""Writing lattices in any supported format, all to one file or each to a file in a directory."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

from asrlm.lattice.formats.base import FormatWriteOptions, FormatWriter
from asrlm.lattice.formats.kaldi_builder import DEFAULT_FRAME_SHIFT
from asrlm.lattice.formats.registry import DEFAULT_FORMAT, LATTICE_FORMATS
from asrlm.lattice.formats.symbols import SymbolTable
from asrlm.lattice.lattice import Lattice
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import (
    STANDARD_STREAM,
    PathLike,
    make_utterance_path,
    open_text_writer,
    strip_compression_suffix,
)
from asrlm.utils.type_checks import check_type, iter_checked

# A lattice's file in the output directory (None if all lattices share one output), and its text.
_RenderedLattice = tuple[Path | None, str]
_MapFunction = Callable[
    [Callable[[Lattice], _RenderedLattice], Iterable[Lattice]], Iterable[_RenderedLattice]
]


def write_lattices(
    lattices: Iterable[Lattice],
    path: PathLike,
    format: str | None = None,
    *,
    words: PathLike | SymbolTable | None = None,
    frame_shift: float = DEFAULT_FRAME_SHIFT,
    max_arcs: int | None = None,
    inputs: Iterable[PathLike] = (),
) -> None:
    """Write the lattices to a file or a directory. Nothing is created if there are none.

    Args:
        lattices: The lattices, which are consumed one at a time.
        path: A file, which is compressed if it ends in .gz, .bz2 or .xz; "-" for standard output;
            or a directory, which exists or ends in a slash, and gets a file for each lattice.
        format: "json", "slf", "kaldi", "kaldi-noncompact" or "svg". By default the suffix of `path`
            selects it, and otherwise it is "json".
        words: Kaldi's symbol table. It is created if it does not exist, by default next to `path`.
        frame_shift: Seconds per Kaldi transition id.
        max_arcs: The number of arcs in an SVG drawing.
        inputs: Files that a new symbol table or a file in the output directory must not replace.
    """
    checked_lattices = iter_checked(lattices, Lattice, "lattices")
    writer = LatticeWriter(
        path, format, words=words, frame_shift=frame_shift, max_arcs=max_arcs, inputs=inputs
    )
    writer.write_all(checked_lattices)


def save_lattice(
    lattice: Lattice,
    path: PathLike,
    format: str | None = None,
    *,
    words: PathLike | SymbolTable | None = None,
    frame_shift: float = DEFAULT_FRAME_SHIFT,
    max_arcs: int | None = None,
    inputs: Iterable[PathLike] = (),
) -> None:
    """Write one lattice. The other parameters are those of `write_lattices`."""
    check_type(lattice, Lattice, "lattice", "use asrlm.write_lattices for several")
    write_lattices(
        [lattice],
        path,
        format,
        words=words,
        frame_shift=frame_shift,
        max_arcs=max_arcs,
        inputs=inputs,
    )


def infer_lattice_format(path: PathLike | None) -> str | None:
    """Return the output format that the suffix of `path` selects, ignoring compression, or None."""
    file_name = strip_compression_suffix(path or "").lower()
    for name, lattice_format in LATTICE_FORMATS.items():
        if file_name.endswith(lattice_format.output_suffixes):
            return name
    return None


def is_directory_output(path: PathLike | None) -> bool:
    """Return whether `path` is an existing directory or ends in a slash."""
    return path is not None and (os.path.isdir(path) or os.fspath(path).endswith(("/", os.sep)))


class LatticeWriter:
    """Streams lattices to one destination, which is not touched until the first is written.

    The parameters are those of `write_lattices`. `path` can also be None for standard output.
    """

    def __init__(
        self,
        path: PathLike | None,
        format: str | None = None,
        *,
        words: PathLike | SymbolTable | None = None,
        frame_shift: float = DEFAULT_FRAME_SHIFT,
        max_arcs: int | None = None,
        inputs: Iterable[PathLike] = (),
    ) -> None:
        self.path = None if path == STANDARD_STREAM else path
        self.format = format or infer_lattice_format(path) or DEFAULT_FORMAT
        writer_types = {name: row.writer for name, row in LATTICE_FORMATS.items() if row.writer}
        if self.format not in writer_types:
            names = ", ".join(writer_types)
            raise InputError(f"`format` must be one of {names}, got {self.format!r}")
        self._writer_type = writer_types[self.format]
        self._lattice_format = LATTICE_FORMATS[self.format]
        # The real path of each file that must not be replaced, and its description for the error.
        self._protected_paths = {
            os.path.realpath(name): "an input" for name in inputs if os.path.exists(name)
        }
        self._ids_by_name: dict[str, str] = {}
        self._options = FormatWriteOptions(
            path=self.path,
            is_directory=is_directory_output(self.path),
            protected_paths=self._protected_paths,
            words=words,
            frame_shift=frame_shift,
            max_arcs=max_arcs,
        )

    def write_all(self, lattices: Iterable[Lattice], map_function: _MapFunction = map) -> None:
        """Write the lattices, and then any auxiliary files of the format.

        `map_function` replaces `map` in converting lattices to text, so it can skip those that
        raise InputError.
        """
        lattices = iter(lattices)
        first_lattice = next(lattices, None)
        if first_lattice is None:
            return
        format_writer = self._writer_type(first_lattice, self._options)
        render = partial(self._render_lattice, format_writer)
        with ExitStack() as open_files:
            write_shared = None  # The shared output is opened when there is text for it.
            for file, text in map_function(render, chain([first_lattice], lattices)):
                if file:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with open_text_writer(file) as write_file:
                        write_file(text)
                    continue
                if write_shared is None:
                    write_shared = open_files.enter_context(open_text_writer(self.path))
                elif self._lattice_format.is_single_lattice:
                    raise InputError(
                        f"a file in {self.format} format holds one lattice; "
                        "write several to a directory"
                    )
                write_shared(text)
            format_writer.finish()

    def _render_lattice(self, format_writer: FormatWriter, lattice: Lattice) -> _RenderedLattice:
        with add_error_context(lattice.id or "lattice"):
            text = format_writer.format_lattice(lattice)
            return self._reserve_file(lattice), text

    def _reserve_file(self, lattice: Lattice) -> Path | None:
        """Return the lattice's file in the output directory, or None if the output is not one.

        The file becomes protected, so a second lattice with the same id raises InputError.
        """
        if not (self.path and self._options.is_directory):
            return None
        suffix = self._lattice_format.default_suffix
        file = make_utterance_path(self.path, lattice.id or "lattice", suffix, self._ids_by_name)
        real_path = os.path.realpath(file)
        if real_path in self._protected_paths:
            raise InputError(f"{file} would replace {self._protected_paths[real_path]}")
        self._protected_paths[real_path] = "another lattice with the same id"
        return file
