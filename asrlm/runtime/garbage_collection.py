"""Keeping Python's cyclic garbage collector out of start-up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Fewer new objects are collected as usual. Moving objects resets the collector's counters, so doing
# that for every small job would keep it from ever running.
_MIN_MOVED_OBJECTS = 100_000


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Return a context for creating many long-lived objects, as importing PyTorch does.

    The collector would traverse them several times, which takes a fifth of the time of loading a
    pipeline. They go straight to its oldest generation instead.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        new_object_count, *_ = gc.get_count()
        # Objects that the application froze must stay frozen.
        if new_object_count >= _MIN_MOVED_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        gc.enable()
