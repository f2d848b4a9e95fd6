"""The limits that subtitles keep to."""

import math
from dataclasses import dataclass
from typing import TypedDict

from asrlm.utils.errors import InputError

MIN_GAP_SECONDS = 0.08  # Between cues: two frames at 25 per second, so that the change is visible.


class SubtitleArguments(TypedDict, total=False):
    """The fields of SubtitleOptions, as keyword arguments."""

    line_length: int
    max_lines: int
    min_duration: float
    max_duration: float
    reading_speed: float


@dataclass(frozen=True, kw_only=True)
class SubtitleOptions:
    """The limits of a cue. Lengths are in columns, of which an East Asian character takes two."""

    line_length: int = 42  # Only a single longer word exceeds it.
    max_lines: int = 2
    min_duration: float = 1.0  # In seconds. A cue is shorter only if the next one cannot wait.
    max_duration: float = 7.0  # In seconds.
    reading_speed: float = 20.0  # In columns per second. Faster speech exceeds it.

    def __post_init__(self) -> None:
        for name in ("line_length", "max_lines"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise InputError(f"`{name}` must be an integer >= 1, got {value!r}")
        for name in ("max_duration", "reading_speed"):
            value = getattr(self, name)
            if not 0 < value < math.inf:
                raise InputError(f"`{name}` must be finite and > 0, got {value}")
        if not 0 <= self.min_duration <= self.max_duration:
            raise InputError(
                f"`min_duration` must be between 0 and `max_duration` ({self.max_duration:g}), "
                f"got {self.min_duration:g}"
            )

    def compute_reading_seconds(self, width: int) -> float:
        """Return how long a cue of `width` columns should be displayed."""
        return min(max(width / self.reading_speed, self.min_duration), self.max_duration)
