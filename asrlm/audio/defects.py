"""The defects of a recording that is decoded nonetheless, and the line that reports them."""

import logging
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

log = logging.getLogger(__name__)

_MAX_LISTED_SPANS = 5
_MERGE_SECONDS = 0.5  # Damaged spans that are this close are reported as one.


class Defect(NamedTuple):
    """Audio that is damaged or missing, or another fact about the decoding that users must know."""

    start: float = 0.0  # In seconds from the start of the recording.
    end: float = math.inf
    description: str = ""  # Empty for damaged audio that was replaced by silence.

    @property
    def is_damage(self) -> bool:
        """Whether it is at a position in the audio, and not about the recording as a whole."""
        return self.end < math.inf


# Receives the name of a file and its defects, of which there is at least one, after it is read.
DefectHandler = Callable[[str, list[Defect]], object]


def log_defects(name: str, defects: Iterable[Defect]) -> None:
    """Log one line for a file's defects, which can repeat. This is the default DefectHandler."""
    log.warning("%s: %s", name, describe_defects(defects))


def describe_defects(defects: Iterable[Defect]) -> str:
    """Return one line that says what was skipped or is missing, and where."""
    spans: list[list[float]] = []
    descriptions = []
    for start, end, description in sorted(set(defects)):
        if description:
            descriptions.append(description)
        elif spans and start <= spans[-1][1] + _MERGE_SECONDS:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    clauses = []
    if spans:
        positions = _shorten_list([_format_span(start, end) for start, end in spans])
        clauses.append(f"skipped damaged or missing audio {', '.join(positions)}")
    return "; ".join(clauses + _shorten_list(descriptions))


def _format_span(start: float, end: float) -> str:
    start_text, end_text = f"{start:.2f}", f"{end:.2f}"
    return f"at {start_text} s" if start_text == end_text else f"from {start_text} to {end_text} s"


def _shorten_list(items: list[str]) -> list[str]:
    """Replace the middle of a long list by its length. The last item can be a truncation."""
    if len(items) <= _MAX_LISTED_SPANS + 1:
        return items
    omitted_count = len(items) - _MAX_LISTED_SPANS
    return [*items[: _MAX_LISTED_SPANS - 1], f"{omitted_count} more times", items[-1]]
