import gc
import weakref

import pytest

from asrlm.runtime.garbage_collection import pause_garbage_collection


class Cycle:
    def __init__(self):
        self.reference = self


@pytest.fixture(autouse=True)
def restore_collector():
    gc.unfreeze()
    yield
    gc.enable()


def test_cycle_from_the_pause_is_still_collected():
    with pause_garbage_collection():
        assert not gc.isenabled()
        references = [weakref.ref(Cycle()) for _ in range(100_000)]
    assert gc.isenabled()
    gc.collect()
    assert references[0]() is None


def test_cycle_from_a_short_pause_stays_in_the_youngest_generation():
    gc.collect(0)
    with pause_garbage_collection():
        reference = weakref.ref(Cycle())
    gc.collect(0)
    assert reference() is None


def test_collector_is_enabled_after_an_error():
    with pytest.raises(ValueError, match="load"), pause_garbage_collection():
        raise ValueError("load")
    assert gc.isenabled()


def test_collector_that_the_application_disabled_stays_disabled():
    gc.disable()
    with pause_garbage_collection():
        pass
    assert not gc.isenabled()
