"""Scheduling of cues: when each appears and disappears, given the times of its speech.

A cue appears with its first word and stays a little beyond its last, or for as long as it takes to
read. Cues never overlap, so one that is spoken while another is displayed waits, within a limit.
"""

import math
from collections.abc import Iterable, Iterator

from asrlm.data.subtitles.options import MIN_GAP_SECONDS, SubtitleOptions
from asrlm.data.subtitles.segmentation import Cue
from asrlm.data.subtitles.tokens import compute_width

_HOLD_SECONDS = 0.5  # How long a cue stays after its speech.
_MAX_CLOSED_GAP_SECONDS = 0.5  # A shorter gap would flicker, so it is reduced to the minimum.
_MIN_VISIBLE_SECONDS = 0.1  # No limit on the delay makes a cue shorter than this.
_MAX_DELAY_SECONDS = 0.3  # To give the same speaker's previous cue its `min_duration`.
_MAX_INTERRUPTION_DELAY_SECONDS = 3.0  # To give another speaker's cue its reading time.
_TIME_DECIMALS = 3


def schedule_cues(cues: Iterable[Cue], options: SubtitleOptions) -> Iterator[Cue]:
    """Yield the cues with their display times. They must be sorted by the start of their speech."""
    previous = None
    delay = 0.0  # Of the previous cue, after the start of its speech.
    for cue in cues:
        start = cue.start
        if previous:
            start = _choose_start(cue, previous, delay, options)
            yield _extend_end(previous, start, options)
        previous, delay = cue._replace(start=start), start - cue.start
    if previous:
        yield _extend_end(previous, math.inf, options)


def _choose_start(
    cue: Cue, previous: Cue, previous_delay: float, options: SubtitleOptions
) -> float:
    """Return when `cue` appears: after `previous` has been read, if that delay is tolerable."""
    required_seconds = _compute_reading_seconds(previous, options)
    if cue.speaker != previous.speaker:
        max_delay = _MAX_INTERRUPTION_DELAY_SECONDS
    elif round(previous_delay, _TIME_DECIMALS) > _MAX_DELAY_SECONDS:
        max_delay = previous_delay  # After an interruption, the cues catch up gradually.
    else:
        required_seconds, max_delay = options.min_duration, _MAX_DELAY_SECONDS
    earliest_start = previous.start + MIN_GAP_SECONDS
    delayed_start = min(earliest_start + required_seconds, cue.start + max_delay)
    return max(cue.start, delayed_start, earliest_start + _MIN_VISIBLE_SECONDS)


def _extend_end(cue: Cue, next_start: float, options: SubtitleOptions) -> Cue:
    """Return `cue` with the time at which it disappears."""
    end = max(cue.end + _HOLD_SECONDS, cue.start + _compute_reading_seconds(cue, options))
    if next_start - end < _MAX_CLOSED_GAP_SECONDS:
        end = next_start - MIN_GAP_SECONDS
    return cue._replace(end=min(end, cue.start + options.max_duration))


def _compute_reading_seconds(cue: Cue, options: SubtitleOptions) -> float:
    return options.compute_reading_seconds(compute_width(" ".join(cue.lines)))
