"""An ordered, lazy parallel map on threads, for functions that release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from more_itertools import chunked

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_DEFAULT_MAX_THREADS = 4  # Small, because each thread holds a batch in memory.
_PENDING_ITEMS_PER_THREAD = 2

# None if every available core can be used.
_core_limit: ContextVar[int | None] = ContextVar("core_limit", default=None)


def map_in_threads(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    max_threads: int = _DEFAULT_MAX_THREADS,
) -> Iterator[_Result]:
    """Yield `function(item)` for each item in order, computed on at most one thread per core.

    Unlike `Executor.map`, this reads only a few items ahead of the results that the caller has
    consumed, so memory use is bounded. Closing the iterator cancels the calls not yet started.
    """
    core_limit = _core_limit.get()
    thread_count = min(max_threads, core_limit or _count_available_cores())
    if core_limit:
        return _map_in_rounds(function, items, thread_count)
    return _map_with_read_ahead(function, items, thread_count)


@contextmanager
def limit_cores(core_count: int) -> Iterator[int]:
    """Return a context in which `map_in_threads` and its caller together use `core_count` cores.

    Its value is `core_count`, or the number of available cores if that is lower.
    """
    available_count = _count_available_cores()
    token = _core_limit.set(core_count if core_count < available_count else None)
    try:
        yield min(core_count, available_count)
    finally:
        _core_limit.reset(token)


def _map_in_rounds(
    function: Callable[[_Item], _Result], items: Iterable[_Item], thread_count: int
) -> Iterator[_Result]:
    """Run the threads only while the caller waits, which would otherwise take one more core."""
    pool = ThreadPoolExecutor(thread_count)
    try:
        for batch in chunked(items, _PENDING_ITEMS_PER_THREAD * thread_count):
            futures = [pool.submit(copy_context().run, function, item) for item in batch]
            wait(futures)
            yield from map(Future.result, futures)
    finally:
        pool.shutdown(cancel_futures=True)


def _map_with_read_ahead(
    function: Callable[[_Item], _Result], items: Iterable[_Item], thread_count: int
) -> Iterator[_Result]:
    pending: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > _PENDING_ITEMS_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _count_available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
