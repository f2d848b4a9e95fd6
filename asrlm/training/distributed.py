"""Data-parallel training under torchrun. In a single process, the collectives are no-ops.

The process group is created on first use. Every process must call the same collectives in the same
order: all_reduce_sum, sum_gradients, gather_objects and run_on_main_process.
"""

import atexit
import logging
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import TypeVar

import torch
from torch import distributed, nn

from asrlm.runtime.device import select_device
from asrlm.utils.errors import InputError

_Value = TypeVar("_Value")


def get_world_size() -> int:
    """Return the number of training processes."""
    _connect_processes()
    return distributed.get_world_size() if distributed.is_initialized() else 1


def get_rank() -> int:
    """Return the index of this process, from 0 to the world size minus 1."""
    return distributed.get_rank() if get_world_size() > 1 else 0


def is_main_process() -> bool:
    """Return whether this is rank 0, which reports progress and writes the files."""
    return get_rank() == 0


def init_process_group() -> None:
    """Join the process group, and limit the logs of the other ranks to warnings and errors."""
    if not is_main_process():  # The first query of the rank creates the group.
        logging.getLogger("asrlm").setLevel(logging.WARNING)


@cache
def _connect_processes() -> None:
    """Create the default process group once, if torchrun's environment variables are set."""
    if "LOCAL_RANK" not in os.environ or "MASTER_ADDR" not in os.environ:
        return
    if not distributed.is_initialized():
        has_gpu = select_device().type == "cuda"
        if has_gpu:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        has_nccl = has_gpu and distributed.is_nccl_available()  # Windows has only Gloo.
        distributed.init_process_group("nccl" if has_nccl else "gloo")
        atexit.register(distributed.destroy_process_group)


def all_reduce_sum(*values: float) -> list[float]:
    """Return the sum of each value over all processes. Every process gets the same result."""
    if get_world_size() == 1:
        return list(values)
    totals = torch.tensor(values, dtype=torch.float64, device=select_device())
    distributed.all_reduce(totals)
    return totals.tolist()


def sum_gradients(parameters: Iterable[nn.Parameter]) -> None:
    """Replace each gradient by its sum over all processes. A missing gradient counts as zero."""
    if get_world_size() == 1:
        return
    gradients = {
        parameter: torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        for parameter in parameters
    }
    totals = nn.utils.parameters_to_vector(gradients.values())
    distributed.all_reduce(totals)
    sizes = [parameter.numel() for parameter in gradients]
    for parameter, total in zip(gradients, totals.split(sizes), strict=True):
        parameter.grad = total.view_as(parameter)


def gather_objects(value: _Value) -> list[_Value]:
    """Return the picklable value of every process, in order of rank."""
    values = [value] * get_world_size()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def run_on_main_process(function: Callable[[], _Value]) -> _Value:
    """Call function on rank 0, and return its result in every process.

    If it raises InputError or OSError, every process raises that exception.
    """
    if get_world_size() == 1:
        return function()
    # Other ranks receive the result in place of this placeholder.
    outcomes: list[_Value | Exception] = [RuntimeError("no result from rank 0")]
    if is_main_process():
        try:
            outcomes = [function()]
        except (InputError, OSError) as error:
            outcomes = [error]
    distributed.broadcast_object_list(outcomes)
    (outcome,) = outcomes
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
