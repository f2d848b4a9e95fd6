"""Measuring the time and the peak memory of whole processes, including their start-up."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import click

KILOBYTES_PER_GIGABYTE = 1e6  # Linux reports peak memory in kilobytes.

_MAX_ERROR_CHARACTERS = 500
# A child inherits its parent's peak memory, so this small launcher starts each command.
_LAUNCHER_SOURCE = """import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(exit_status)"""


class ProcessCost(NamedTuple):
    """The wall time, the CPU time and the peak resident memory of a process."""

    seconds: float
    cpu_seconds: float
    peak_gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} CPU s, {self.peak_gigabytes:.2f} GB"


def measure_python(
    *arguments: str, run_count: int = 1, directory: Path | None = None
) -> ProcessCost:
    """Run `python ARGUMENTS` in `directory`, and return the cost of the fastest run."""
    return min(_measure_process([sys.executable, *arguments], directory) for _ in range(run_count))


def measure_shell_command(command: str, run_count: int = 1) -> ProcessCost:
    """Run a Bash command or pipeline, and return the cost of the fastest run."""
    arguments = ["bash", "-o", "pipefail", "-c", command]
    return min(_measure_process(arguments) for _ in range(run_count))


def _measure_process(arguments: Sequence[str], directory: Path | None = None) -> ProcessCost:
    """Run a program with its output discarded, and raise ClickException if it fails."""
    command = [sys.executable, "-c", _LAUNCHER_SOURCE, *arguments]
    process = subprocess.run(command, capture_output=True, errors="replace", cwd=directory)
    if process.returncode:
        error_text = process.stderr[-_MAX_ERROR_CHARACTERS:]
        raise click.ClickException(f"{shlex.join(arguments)} failed: {error_text}")
    seconds, cpu_seconds, peak_kilobytes = map(float, process.stdout.split())
    return ProcessCost(seconds, cpu_seconds, peak_kilobytes / KILOBYTES_PER_GIGABYTE)


def require_programs(toolkit: str, programs: Iterable[str]) -> None:
    """Raise ClickException for the first of a toolkit's programs that is not on PATH."""
    for program in programs:
        if not shutil.which(program):
            raise click.ClickException(f"{toolkit}'s {program} is not on PATH")
