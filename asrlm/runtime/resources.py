"""The device and the number of cores that a command or a Recognizer can use.

They apply within a context and not to the process, so two recognizers can differ, and the
application's own PyTorch settings are restored after each call.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import TYPE_CHECKING, TypeVar

from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    import torch

_Item = TypeVar("_Item")


class Resources:
    """A validated `device` and a limit of `threads` cores. None leaves either one unchanged."""

    def __init__(self, device: "str | torch.device | None", threads: int | None) -> None:
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise InputError(f"`threads` must be an integer >= 1, got {threads!r:.40}")
        self._threads = threads
        self._device = None
        if device is not None:
            from asrlm.runtime.device import resolve_device  # Imports PyTorch.

            self._device = resolve_device(device)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Return a context in which networks load on the device and the thread limit applies."""
        with ExitStack() as stack:
            if self._device is not None:
                from asrlm.runtime.device import use_device

                stack.enter_context(use_device(self._device))
            if self._threads is not None:
                from asrlm.runtime.inference_pool import limit_threads  # Imports PyTorch.

                stack.enter_context(limit_threads(int(self._threads)))
            yield

    def iterate(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yield the items of a lazy iterable. The context is active only while one is computed."""
        iterator = iter(items)
        while True:
            with self.activate():
                try:
                    item = next(iterator)
                except StopIteration:
                    return
            yield item
