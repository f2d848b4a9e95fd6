"""Reading lattices and N-best lists from files and directories, with format detection."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from asrlm.lattice.formats.base import FormatReader, FormatReadOptions, LatticeFile
from asrlm.lattice.formats.byte_stream import ByteStream
from asrlm.lattice.formats.common import LatticeOrError
from asrlm.lattice.formats.kaldi_builder import DEFAULT_FRAME_SHIFT, MIN_FRAME_SHIFT
from asrlm.lattice.formats.kaldi_directory import find_frame_shift, find_symbol_table
from asrlm.lattice.formats.kaldi_script import read_script
from asrlm.lattice.formats.nbest_toolkits import read_espnet_directory
from asrlm.lattice.formats.registry import BINARY_KALDI_FORMAT, LATTICE_FORMATS
from asrlm.lattice.formats.symbols import SymbolTable
from asrlm.lattice.inputs import LatticeInput, list_lattice_files
from asrlm.lattice.lattice import Lattice, check_weights
from asrlm.utils.errors import InputError, WarnOnce, add_error_context
from asrlm.utils.files import PathLike, open_binary
from asrlm.utils.type_checks import PATH_TYPES, to_list

_GZIP_MAGIC = "\x1f\udc8b"  # As it appears in text decoded with errors="surrogateescape".


def read_lattices(
    *paths: PathLike | Iterable[PathLike],
    on_error: Callable[[InputError], object] | None = None,
    words: PathLike | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    frame_shift: float | None = None,
    lm_costs: PathLike | None = None,
    acoustic_costs: PathLike | None = None,
    list_size: int | None = None,
    ids: Sequence[str] = (),
) -> Iterator[Lattice]:
    """Yield every lattice or N-best list in the files and directories, in any supported format.

    Args:
        paths: Files, which can be compressed, directories, "-" for standard input, or their lists.
            Kaldi's binary archives, .scp lists, decode directories and `ark:` prefixes work too.
        on_error: Called with the InputError of a malformed lattice or file, which is then skipped.
            By default the error is raised.
        words: Kaldi's symbol table, `words.txt`. By default, that of a decode directory.
        lm_weight: Overrides the LM weight in the files.
        word_bonus: Overrides the word bonus in the files: the log score added for each word.
        frame_shift: Seconds per Kaldi transition id. By default, a decode directory's, or 0.01.
        lm_costs: The LM costs for the words that Kaldi's `nbest-to-linear` wrote.
        acoustic_costs: The acoustic costs for those words. By default both files are searched for
            in the directory of the words.
        list_size: The number of lines for each utterance in a NeMo N-best file (`text<TAB>score`).
        ids: The utterance ids of that file, in order.
    """
    path_list: list[PathLike] = []
    for argument in paths:
        items = [argument] if isinstance(argument, PATH_TYPES) else argument
        path_list += to_list(items, PATH_TYPES, "paths")
    reader = LatticeReader(
        words, lm_weight, word_bonus, frame_shift, lm_costs, acoustic_costs, list_size, ids
    )
    for result in reader.read(list_lattice_files(path_list)):
        if isinstance(result, Lattice):
            yield result
        elif on_error:
            on_error(result)
        else:
            raise result


def load_lattice(
    path: PathLike,
    words: PathLike | None = None,
    *,
    on_error: Callable[[InputError], object] | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    frame_shift: float | None = None,
    lm_costs: PathLike | None = None,
    acoustic_costs: PathLike | None = None,
    list_size: int | None = None,
    ids: Sequence[str] = (),
) -> Lattice:
    """Return the only lattice in a file, or raise InputError if there are none or several.

    The other parameters are those of `read_lattices`.
    """
    lattices = read_lattices(
        path,
        on_error=on_error,
        words=words,
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        frame_shift=frame_shift,
        lm_costs=lm_costs,
        acoustic_costs=acoustic_costs,
        list_size=list_size,
        ids=ids,
    )
    lattice = next(lattices, None)
    if lattice is None:
        raise InputError(f"{path}: there are no valid lattices")
    if next(lattices, None) is not None:
        raise InputError(f"{path}: there are several lattices; use asrlm.read_lattices")
    return lattice


class LatticeReader:
    """Streams lattices from files, detecting the format of each from its content.

    The parameters are those of `read_lattices`. `assumed_lm_weight` and `ids` can be set later,
    and apply from the next file on.
    """

    def __init__(
        self,
        words: PathLike | None = None,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        frame_shift: float | None = None,
        lm_costs: PathLike | None = None,
        acoustic_costs: PathLike | None = None,
        list_size: int | None = None,
        ids: Sequence[str] = (),
    ) -> None:
        check_weights(lm_weight, word_bonus)
        if frame_shift is not None and not MIN_FRAME_SHIFT <= frame_shift < math.inf:
            raise InputError(
                f"`frame_shift` must be finite and >= {MIN_FRAME_SHIFT} seconds, got {frame_shift}"
            )
        self.words = words
        self.lm_weight = lm_weight
        self.word_bonus = word_bonus
        self._explicit_frame_shift = frame_shift
        self.cost_files = {"acoustic": acoustic_costs, "graph": lm_costs}  # By score name.
        self.list_size = list_size
        self.ids: Sequence[str] = to_list(ids, str, "ids")
        # For files that state no LM weight. Unlike `lm_weight`, it does not override a stated one.
        self.assumed_lm_weight = lm_weight
        self.warn_once = WarnOnce()
        self.unread_fields: set[str] = set()  # The SLF fields so far that a Lattice does not keep.
        # These describe the most recently opened file.
        self.format = ""  # A key of LATTICE_FORMATS; "kaldi" for the binary form too.
        self.frame_shift = frame_shift or DEFAULT_FRAME_SHIFT
        self.symbols: SymbolTable | None = None  # None until a file needs the table.
        # Many files share a directory and a table.
        self._find_frame_shift = cache(find_frame_shift)
        self._find_symbol_table = cache(find_symbol_table)
        self._read_symbol_table = cache(SymbolTable.read)

    @property
    def writable_format(self) -> str | None:
        """`format`, or None if it has no writer or no file has been opened."""
        has_writer = self.format in LATTICE_FORMATS and LATTICE_FORMATS[self.format].writer
        return self.format if has_writer else None

    def read(self, paths: Iterable[PathLike]) -> Iterator[LatticeOrError]:
        """Yield each lattice, or an error in place of a malformed lattice or unreadable file.

        `paths` is a result of `list_lattice_files`, in which any directory is ESPnet's.
        """
        previous_message = ""
        for path in paths:
            try:
                yield from map(self._override_weights, self._read_input(path))
            except InputError as error:
                if str(error) != previous_message:  # A bad symbol table fails for every file.
                    yield error
                previous_message = str(error)

    def _read_input(self, path: PathLike) -> Iterator[LatticeOrError]:
        item = LatticeInput.from_argument(path)
        if os.path.isdir(item):
            return read_espnet_directory(item.path)
        if item.is_script:
            self.format = "kaldi"
            return read_script(item.path, self._build_options(item.directory))
        return self._read_file(item)

    def _read_file(self, item: LatticeInput) -> Iterator[LatticeOrError]:
        """Pass the file to its format's reader. A read error is raised after what precedes it."""
        with open_binary(item.path) as file:
            stream = ByteStream(file)
            source = LatticeFile.from_stream(item.path, stream)
            try:
                with add_error_context(source.name):
                    name, format_reader = _detect_format(source.head)
                self.format = "kaldi" if name == BINARY_KALDI_FORMAT else name
                results = format_reader.read(source, self._build_options(item.directory))
                for result in results:
                    # Once the stream has failed, that failure is the cause to report.
                    if not (stream.error and isinstance(result, InputError)):
                        yield result
            except InputError:
                if not stream.error:
                    raise
            if stream.error:
                raise stream.error

    def _build_options(self, directory: Path | None) -> FormatReadOptions:
        """Return the options for a file in `self.format`, with the defaults of its `directory`."""
        self.frame_shift = self._explicit_frame_shift or DEFAULT_FRAME_SHIFT
        if directory and self.format == "kaldi" and not self._explicit_frame_shift:
            self.frame_shift = self._find_frame_shift(directory)

        def load_symbols() -> SymbolTable | None:
            path = self.words or (directory and self._find_symbol_table(directory))
            self.symbols = self._read_symbol_table(os.fspath(path)) if path else None
            return self.symbols

        return FormatReadOptions(
            load_symbols=load_symbols,
            lm_weight=self.assumed_lm_weight,
            frame_shift=self.frame_shift,
            cost_files=self.cost_files,
            list_size=self.list_size,
            ids=self.ids,
            warn_once=self.warn_once,
            unread_fields=self.unread_fields,
        )

    def _override_weights(self, result: LatticeOrError) -> LatticeOrError:
        if isinstance(result, InputError) or (self.lm_weight is None and self.word_bonus is None):
            return result
        has_lm_weight = result.imported and self.lm_weight == result.temperature == result.lm_weight
        if has_lm_weight and self.word_bonus is None:  # Its format's reader has assumed it.
            return result
        has_lm_score = result.imported or result.lm_score_names
        if self.lm_weight is not None and not has_lm_score:
            self.warn_once("`lm_weight` has no effect on lattices that have no LM scores")
        return result.reweighted(lm_weight=self.lm_weight, word_bonus=self.word_bonus)


def _detect_format(head: str) -> tuple[str, FormatReader]:
    """Return the name and the reader of the first format that recognises `head`."""
    if head.startswith(_GZIP_MAGIC):
        raise InputError("compressed data; end its name in .gz, or pipe it through gunzip")
    for name, lattice_format in LATTICE_FORMATS.items():
        can_match = name == BINARY_KALDI_FORMAT or "\0" not in head
        if can_match and lattice_format.reader and lattice_format.reader.matches_head(head):
            return name, lattice_format.reader
    if "\0" in head:
        raise InputError("not UTF-8 text, nor a binary Kaldi archive; save text as UTF-8")
    if not head.strip():
        raise InputError("there are no lattices")
    raise InputError(
        "not a lattice file (asrlm JSON, HTK SLF or Kaldi) nor an N-best file; a transcript or CTM "
        "has no competing hypotheses, so it can only be scored or combined"
    )
