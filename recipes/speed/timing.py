"""Timing a function call. This imports only the standard library, for peer_process.py."""

import time
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")


class Timed(NamedTuple, Generic[_Result]):
    """The result of a call, with its wall time and the CPU time of all threads."""

    result: _Result
    seconds: float
    cpu_seconds: float


def time_call(function: Callable[[], _Result], run_count: int = 1) -> Timed[_Result]:
    """Call `function` run_count times, and return the run with the lowest CPU time."""
    runs = []
    for _ in range(run_count):
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        result = function()
        seconds = time.perf_counter() - start_time
        runs.append(Timed(result, seconds, time.process_time() - start_cpu_time))
    return min(runs, key=lambda run: run.cpu_seconds)


def time_decoding(
    decode: Callable[[_Input], str], inputs: Sequence[_Input], run_count: int = 1
) -> Timed[list[str]]:
    """Return the text that `decode` gives each input, and the best time after a warm-up."""
    decode(inputs[0])
    return time_call(lambda: list(map(decode, inputs)), run_count)
