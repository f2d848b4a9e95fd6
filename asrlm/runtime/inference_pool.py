"""A thread pool for CPU inference in which each worker runs PyTorch single-threaded.

Running one input on each core has less overhead than PyTorch's intra-op parallelism, which splits
every operation across the cores. It also makes floating-point rounding independent of the load.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import pairwise
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

from asrlm.runtime.parallel import limit_cores, map_in_threads

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# More workers would wait for the GIL. The remaining cores are shared through `use_idle_cores`.
_MAX_WORKERS = 16

_thread_count_lock = threading.Lock()  # Guards PyTorch's thread count.
_worker_state = threading.local()  # In a worker, `core_count` is the size of its pool in cores.
_busy_thread_ids: set[int] = set()


def map_on_inference_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[_Result]:
    """Yield `function(item)` for each item in order, using `torch.get_num_threads()` cores."""
    with _thread_count_lock:
        core_count = torch.get_num_threads()

    def run_task(item: _Item) -> _Result:
        if not hasattr(_worker_state, "core_count"):
            _initialise_worker(core_count)
        _busy_thread_ids.add(threading.get_ident())
        try:
            return function(item)
        finally:
            _busy_thread_ids.discard(threading.get_ident())

    return map_in_threads(run_task, items, min(core_count, _MAX_WORKERS))


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Return a context in which PyTorch, BLAS and the thread pools use `thread_count` cores."""
    with (
        limit_cores(thread_count) as core_count,
        _get_thread_controller("blas").limit(limits=core_count),
    ):
        with _thread_count_lock:
            previous_count = torch.get_num_threads()
            torch.set_num_threads(core_count)
        try:
            yield
        finally:
            with _thread_count_lock:
                torch.set_num_threads(previous_count)


def use_idle_cores() -> AbstractContextManager[object]:
    """Return a context in which this worker's OpenMP operations also use the pool's idle cores.

    The cores are divided equally among the busy workers. Use this only for exact (integer)
    operations, because floating-point results would depend on the load.
    """
    if (core_count := _count_usable_cores()) > 1:
        return _get_thread_controller("openmp").limit(limits=core_count)
    return nullcontext()


def split_across_idle_cores(
    function: Callable[[int, int], None], item_count: int, max_threads: int
) -> None:
    """Call `function(start, stop)` for consecutive ranges of the items, one on each usable core.

    This is `use_idle_cores` for a kernel that releases the GIL.
    """
    thread_count = max(min(_count_usable_cores(), max_threads), 1)
    bounds = [item_count * index // thread_count for index in range(thread_count + 1)]
    first_range, *other_ranges = pairwise(bounds)
    futures = [_get_kernel_executor(os.getpid()).submit(function, *span) for span in other_ranges]
    function(*first_range)
    for future in futures:
        future.result()


def _count_usable_cores() -> int:
    """Return this worker's share of its pool's cores, which is 1 outside a pool."""
    return getattr(_worker_state, "core_count", 1) // max(len(_busy_thread_ids), 1)


@cache
def _get_kernel_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the executor of this process. A forked process inherits none of its threads."""
    return ThreadPoolExecutor(os.cpu_count())


def _initialise_worker(core_count: int) -> None:
    """Make PyTorch single-threaded in the calling thread only."""
    with _thread_count_lock:
        default_thread_count = torch.get_num_threads()
        _worker_state.core_count = core_count
        # This also sets the default for threads that start later, so a temporary thread then
        # restores the default without affecting this one.
        torch.set_num_threads(1)
        restoring_thread = threading.Thread(
            target=torch.set_num_threads, args=(default_thread_count,)
        )
        restoring_thread.start()
        restoring_thread.join()


@cache
def _get_thread_controller(user_api: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=user_api)
