"""Joining the items of several recordings into one stream, and splitting that stream again.

A stage that reads the joined stream can put the items of several recordings in one batch.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, TypeVar

from asrlm.utils.errors import InputError

_Item = TypeVar("_Item")


class RecordingEnd(NamedTuple):
    """The marker that follows the last item of each recording."""

    error: InputError | None = None  # The reason why the recording ended early, if it did.


def mark_recording_end(items: Iterable[_Item]) -> Iterator[_Item | RecordingEnd]:
    """Yield one recording's items and then its end, which holds any InputError that they raise."""
    try:
        yield from items
    except InputError as error:
        yield RecordingEnd(error)
    else:
        yield RecordingEnd()


def split_recordings(stream: Iterable[_Item | RecordingEnd]) -> Iterator[Iterator[_Item]]:
    """Yield an iterator over each recording's items, which finally raises that recording's error.

    As with itertools.groupby, advancing to the next recording discards what is left of the current
    iterator.
    """
    stream = iter(stream)
    for first_item in stream:
        items = _iter_until_end(chain([first_item], stream))
        yield items
        with suppress(InputError):  # The caller has already abandoned this recording.
            for _ in items:
                pass


def _iter_until_end(stream: Iterable[_Item | RecordingEnd]) -> Iterator[_Item]:
    for item in stream:
        if isinstance(item, RecordingEnd):
            if item.error is not None:
                raise item.error
            return
        yield item


def iter_batches(
    items: Iterable[_Item], min_size: float, get_size: Callable[[_Item], int]
) -> Iterator[list[_Item]]:
    """Yield each batch as soon as its items' sizes sum to `min_size` or more, and then the rest."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += get_size(item)
        if size >= min_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
