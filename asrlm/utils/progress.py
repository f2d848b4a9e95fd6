"""Progress reporting on standard error: a bar on a terminal, otherwise a periodic log line."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")

_LOG_INTERVAL_SECONDS = 30


class ProgressBar:
    """A context manager that displays the progress passed to `update` or counted by `track`.

    `total` is the amount of work in any unit, or None if it is unknown. `completed` is the amount
    already done, for a resumed job. With `should_show=False`, nothing is displayed.
    """

    def __init__(
        self, title: str, total: float | None, *, completed: float = 0, should_show: bool = True
    ) -> None:
        self._title = title
        self._total = total
        self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS if should_show else math.inf
        self._bar = None
        if should_show and sys.stderr.isatty():
            # Imported here because Rich is slow to import and only a terminal needs it.
            from rich.console import Console
            from rich.progress import Progress, TextColumn

            # Results are printed above the bar through this console, which must not restyle them.
            console = Console(
                stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False
            )
            self._bar = Progress(
                *Progress.get_default_columns(),
                TextColumn("{task.fields[note]}", markup=False),
                console=console,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._task_id = self._bar.add_task(
                title, total=total, completed=int(completed), note=""
            )

    def __enter__(self) -> "ProgressBar":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar:
            self._bar.stop()

    def track(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yield `items`, counting each as complete when the caller requests the next."""
        for completed_count, item in enumerate(items, 1):
            yield item
            self.update(completed_count)

    def update(self, completed: float, note: str = "") -> None:
        """Set the cumulative amount of completed work, and a `note` to display after it."""
        completed = min(completed, self._total or completed)  # The total can be an underestimate.
        if self._bar:
            self._bar.update(self._task_id, completed=completed, note=note)
        elif time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            progress = f"{completed / self._total:.0%}" if self._total else f"{completed:,.0f} done"
            print(f"{self._title} {progress} {note}".rstrip(), file=sys.stderr)
