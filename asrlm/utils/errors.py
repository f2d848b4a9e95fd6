"""The exceptions for invalid input, and helpers that raise, annotate, log and count them.

The helpers include checks of format versions and optional dependencies, and one-time warnings.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_ITEMS_IN_MESSAGE = 20


class InputError(ValueError):
    """Raised for invalid input. The message is one line: the location, the cause and the fix."""


class LabelError(InputError):
    """Raised when the list of CTC labels does not match the acoustic model's output columns.

    Every other utterance would fail in the same way, so a batch stops instead of skipping one.
    """


# A reader calls this with the error for an invalid entry, and skips the entry if it returns.
ErrorHandler = Callable[[InputError], object]


def raise_error(error: InputError) -> None:
    """Raise `error`. This is the default ErrorHandler, which stops at the first invalid entry."""
    raise error


@contextmanager
def add_error_context(context: object) -> Iterator[None]:
    """Prefix `context`, such as a path or an utterance id, to an InputError from the block."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{context}: {error}") from None


def summarise_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its class name if it has no message."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def summarise_list(items: Sequence[str], separator: str = ", ") -> str:
    """Return the first items of a list for a message, and the number of the others."""
    text = separator.join(items[:_MAX_ITEMS_IN_MESSAGE])
    omitted_count = len(items) - _MAX_ITEMS_IN_MESSAGE
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def check_version(version: object, max_version: int) -> None:
    """Raise InputError unless a file's format `version` is an integer <= `max_version`.

    A file from a later release is rejected, because it might otherwise be misread.
    """
    if not isinstance(version, int):
        raise InputError(f"the format version must be an integer, got {version!r:.40}")
    if version > max_version:
        raise InputError(
            f"format version {version} needs a newer asrlm; this one reads up to {max_version}"
        )


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to an InputError that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"the package {error.name} is not installed; "
            f"in asrlm's source directory, run: pip install '.[{extra}]'"
        ) from None


class WarnOnce:
    """A callable that logs each distinct warning once, however many inputs cause it."""

    def __init__(self) -> None:
        self._logged_messages: set[str] = set()

    def __call__(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            log.warning("%s", message)


class ErrorCollector:
    """Logs and counts InputErrors. Its iterators re-raise LabelError, which affects every input."""

    def __init__(self) -> None:
        self.error_count = 0  # The number of errors reported.

    def map_skipping_errors(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Iterator[_Result]:
        """Yield `function(item)` for each item; report and skip those that raise InputError."""
        for item in items:
            # `map` is lazy, so the call happens inside the error handler.
            yield from self.iter_until_error(map(function, [item]))

    def iter_until_error(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yield from `items` until it ends or raises an InputError, which is reported."""
        try:
            yield from items
        except LabelError:
            raise
        except InputError as error:
            self.report_error(error)

    def report_error(self, error: InputError) -> None:
        """Log `error` on one line and count it. This method is an ErrorHandler."""
        log.error("%s", error)
        self.error_count += 1

    @property
    def exit_status(self) -> int:
        """The process exit status: 1 if an error was reported, otherwise 0."""
        return 1 if self.error_count else 0
