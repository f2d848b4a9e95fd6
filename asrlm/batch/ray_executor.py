"""Running tasks on a Ray cluster whose nodes see the same files.

This is the only module that imports Ray, and `_disable_usage_reports` is the only use of its
private API.
"""

import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from typing import NamedTuple
from unittest import mock

from more_itertools import chunked

from asrlm.batch.runner import estimate_total_seconds
from asrlm.batch.worker import Task, TaskEvent, Worker, WorkerInfo
from asrlm.utils.errors import InputError, require_extra, summarise_error

with require_extra("ray"):
    import ray

_BATCH_SECONDS = 120  # Audio in one Ray task: enough to fill the acoustic model's batches.
_BATCHES_PER_CORE = 2  # Submitted at a time, so that no core waits for the driver.
_MAX_RETRIES = 3  # After a worker process dies. A file that kills every worker is reported.

_worker_cache: dict[str, Worker] = {}  # In each Ray process: the current job's worker, by job id.


class _RayJob(NamedTuple):
    """What a Ray process needs in order to build the run's worker."""

    id: str
    working_directory: str  # The driver's, for relative paths.
    build_worker: Callable[[], Worker]

    def get_worker(self) -> Worker:
        """Return this process's worker, loading its models on first use."""
        with suppress(OSError):  # With absolute paths, the directory need not exist on this node.
            os.chdir(self.working_directory)
        if self.id not in _worker_cache:
            _worker_cache.clear()
            _worker_cache[self.id] = self.build_worker()
        return _worker_cache[self.id]


class RayExecutor:
    """An Executor on Ray tasks, which, unlike actors, use new nodes and are retried on a crash."""

    def __init__(self, build_worker: Callable[[], Worker]) -> None:
        self._job = ray.put(_RayJob(uuid.uuid4().hex, os.getcwd(), build_worker))
        gpu_count = 1 if _has_usable_gpu() else 0
        remote = ray.remote(num_cpus=1, num_gpus=gpu_count, max_calls=0, max_retries=_MAX_RETRIES)
        self._run_batch = remote(_run_batch)
        self.info: WorkerInfo = ray.get(remote(_get_worker_info).remote(self._job))

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[TaskEvent]:
        """Yield the tasks' events in the order in which they reach the driver."""
        batches = _split_into_batches(list(tasks))
        # Each submitted batch, by the generator of its events.
        running: dict[ray.ObjectRefGenerator, list[Task]] = {}
        while True:
            free_slots = max(_BATCHES_PER_CORE * _count_cores() - len(running), 0)
            for batch in islice(batches, free_slots):
                running[self._run_batch.remote(self._job, self.info.precision, batch)] = batch
            if not running:
                return
            [events], _ = ray.wait(list(running))
            assert isinstance(events, ray.ObjectRefGenerator)
            try:
                yield ray.get(next(events))
            except StopIteration:
                del running[events]
            except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
                for task in running.pop(events):
                    yield task.key, InputError(f"{task.utterance.path}: Ray's workers died on it")


@contextmanager
def connect_to_ray(address: str, build_worker: Callable[[], Worker]) -> Iterator[RayExecutor]:
    """Connect to the cluster at address, as `ray.init` takes it. Ray's errors become InputError."""
    _reject_client_address(address)
    try:
        with _disable_usage_reports():
            ray.init(
                address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR
            )
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"`ray={address!r}`: {summarise_error(error)}") from None
    try:
        yield RayExecutor(build_worker)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        context = "" if isinstance(cause, InputError) else f"`ray={address!r}`: "
        raise InputError(context + summarise_error(cause)) from None
    finally:
        ray.shutdown()


def _reject_client_address(address: str) -> None:
    """Raise InputError if `ray.init` would use Ray Client, which cannot run generator tasks."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS", address)
    if "://" in address:
        raise InputError(
            f"{address}: Ray Client addresses are not supported; run on a node of the cluster, "
            "and pass the head node's HOST:PORT as `ray`"
        )


def _has_usable_gpu() -> bool:
    """Return whether the cluster has GPUs on which the models run.

    Ray also counts Apple's and Intel's GPUs, and those that the installed PyTorch cannot use.
    Requesting one of these would limit a node to one task at a time, on its CPU.
    """
    if "GPU" not in ray.cluster_resources():
        return False
    remote = ray.remote(num_gpus=1, max_calls=0)
    return ray.get(remote(_is_cuda_selected).remote())


def _is_cuda_selected() -> bool:
    from asrlm.runtime.device import select_device  # Imports PyTorch.

    return select_device().type == "cuda"


def _get_worker_info(job: _RayJob) -> WorkerInfo:
    return job.get_worker().info


def _run_batch(job: _RayJob, expected_precision: str, tasks: list[Task]) -> Iterator[TaskEvent]:
    worker = job.get_worker()
    if worker.info.precision != expected_precision:
        raise InputError(
            f"some of Ray's workers compute in {expected_precision} and some in "
            f"{worker.info.precision}; set ASRLM_FLOAT32=1 on every machine"
        )
    yield from worker.run_tasks(tasks)


def _count_cores() -> int:
    return max(int(ray.cluster_resources().get("CPU", 0)), 1)


def _split_into_batches(tasks: list[Task]) -> Iterator[list[Task]]:
    """Return batches of about _BATCH_SECONDS, or smaller ones if cores would otherwise be idle."""
    total_seconds = estimate_total_seconds([task.utterance for task in tasks]) or 1
    mean_seconds = total_seconds / max(len(tasks), 1)
    max_size = len(tasks) // (_BATCHES_PER_CORE * _count_cores())
    return chunked(tasks, max(min(round(_BATCH_SECONDS / mean_seconds), max_size), 1))


def _disable_usage_reports() -> AbstractContextManager[object]:
    """Keep a Ray instance that starts here from starting the server behind its usage reports.

    Even with those and the dashboard off, that server queries cloud providers' metadata addresses.
    """
    return mock.patch("ray._private.node.Node.start_api_server")
