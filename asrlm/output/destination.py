"""Where results are written: standard output, one file, or a directory of per-utterance files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Self

from asrlm.data.ctm import CtmSorter
from asrlm.utils.errors import ErrorCollector
from asrlm.utils.files import STANDARD_STREAM, make_utterance_path, open_text_writer


class UtteranceDirectory:
    """A directory with a file for each utterance, which is created with the first file."""

    def __init__(self, path: str, suffix: str) -> None:
        self._path = Path(path)
        self._suffix = suffix
        self._ids_by_name: dict[str, str] = {}

    def write(self, utterance_id: str, text: str) -> None:
        """Write text to the file that is named for the utterance."""
        self._path.mkdir(parents=True, exist_ok=True)
        path = make_utterance_path(self._path, utterance_id, self._suffix, self._ids_by_name)
        with open_text_writer(path) as write:
            write(text)


class Destination:
    """A context manager that writes each utterance's text.

    Standard output gets text as it is produced. A file gets nothing of an utterance that fails
    midway, is not created until there is something to write, and appears only on a normal exit.
    """

    def __init__(
        self,
        path: str | None,
        errors: ErrorCollector,
        utterance_suffix: str | None = None,
        *,
        header: str = "",
        should_sort: bool = False,
    ) -> None:
        """Prepare the output, without touching any file.

        Args:
            path: A file, or None for standard output.
            errors: Receives the InputError of an utterance that fails.
            utterance_suffix: If given, `path` is a directory of files with this suffix.
            header: Text that precedes the first utterance.
            should_sort: Whether the text is CTM lines, which are held until the exit and sorted.
        """
        self._path = None if path == STANDARD_STREAM else path
        self._errors = errors
        self._directory = None
        if self._path and utterance_suffix:
            self._directory = UtteranceDirectory(self._path, utterance_suffix)
        self._header = header
        self._should_sort = should_sort
        self._exit_stack = ExitStack()
        self._write_to_output: Callable[[str], object] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._exit_stack.__exit__(error_type, error, traceback)

    def write(self, utterance_id: str, parts: Iterable[str]) -> bool:
        """Write the parts of an utterance's text, and return whether they ended without an error.

        An InputError that `parts` raises is reported to the error collector.
        """
        earlier_error_count = self._errors.error_count
        buffered_parts = []
        for part in self._errors.iter_until_error(parts):
            if self._path is None:
                self._append_text(part)
            else:
                buffered_parts.append(part)
        if self._errors.error_count > earlier_error_count:
            return False
        text = "".join(buffered_parts)
        if self._directory:
            self._directory.write(utterance_id, text)
        else:
            self._append_text(text)
        return True

    def _append_text(self, text: str) -> None:
        if self._write_to_output is None:
            self._write_to_output = self._exit_stack.enter_context(self._open_output())
        self._write_to_output(text)

    @contextmanager
    def _open_output(self) -> Iterator[Callable[[str], object]]:
        """Yield a function that appends text to the file or to standard output."""
        with open_text_writer(self._path) as write:
            write(self._header)
            if not self._should_sort:
                yield write
                return
            with closing(CtmSorter()) as sorter:
                yield sorter.add_lines
                for text in sorter.iter_sorted_text():
                    write(text)
