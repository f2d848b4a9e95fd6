"""Segmentation of timed words into cues, and of cues into lines.

Both are chosen together by dynamic programming, like line breaks in the Knuth-Plass algorithm. The
limits on lines and duration are constraints. The cost favours breaks at sentences, clauses and
pauses, and cues that hold whole sentences in balanced lines and can be read in the time available.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from asrlm.data.subtitles.options import MIN_GAP_SECONDS, SubtitleOptions
from asrlm.data.subtitles.tokens import TimedWord, Token, compute_width, iter_tokens
from asrlm.text.line_breaks import (
    CLAUSE_BREAK_COST,
    NEUTRAL_BREAK_COST,
    SENTENCE_BREAK_COST,
    compute_break_costs,
)

_FORCED_BREAK_PAUSE_SECONDS = 3.0  # A pause this long always ends a cue.
_MAX_BUFFERED_TOKENS = 200
_PROVISIONAL_CUE_COUNT = 3  # The last cues of a full buffer depend on the words that follow.

# The terms of the cost, in the units of `compute_break_costs`.
_CUE_COST = 0.2
_CUE_BREAK_WEIGHT = 1.5  # A bad break disturbs more between cues than between lines.
_LINE_BREAK_WEIGHT = 0.7
# A pause discounts the cost of a break linearly, up to this amount at this length.
_MAX_PAUSE_DISCOUNT = 0.6
_FULL_DISCOUNT_PAUSE_SECONDS = 0.8
_ORPHAN_COSTS = {1: 1.6, 2: 0.4}  # By the number of words that a break cuts off from their clause.
_IMBALANCE_WEIGHT = 2.0  # Times the sum of the squared deviations of the lines' relative widths.
_SMALL_CUE_COST = 0.8  # Times the squared unused fraction of one line.
_MID_LINE_SENTENCE_COST = 0.6  # For a sentence that ends inside a line.
_STRADDLING_COST = 2.0  # For each end of a cue at which part of a sentence adjoins another one.
_INNER_PAUSE_COST = 1.8  # Per second above the next constant: later words would appear too early.
_FREE_INNER_PAUSE_SECONDS = 0.5
_SHORT_CUE_COST = 12.0  # Per second below `min_duration`.
_FAST_CUE_COST = 1.0  # Per second below the reading time.


class Cue(NamedTuple):
    """One subtitle. Until it is scheduled, its times are those of its speech."""

    start: float  # In seconds.
    end: float  # In seconds.
    lines: tuple[str, ...]  # Unescaped text.
    speaker: str | None = None


class _Layout(NamedTuple):
    """A division of consecutive tokens into lines."""

    cost: float
    boundaries: tuple[int, ...]  # The index of each line's first token, and the end index.


_NO_LAYOUT = _Layout(math.inf, ())


def segment_words(
    words: Iterable[TimedWord], options: SubtitleOptions, separator: str = " ", indent: int = 0
) -> Iterator[Cue]:
    """Yield the unscheduled cues for `words`, reading at most 200 words ahead.

    `separator` joins words. `indent` columns of each cue's first line are left free for a label.
    """
    buffer: list[Token] = []
    for token in iter_tokens(words, separator, options.line_length):
        pause = token.start - buffer[-1].end if buffer else 0.0
        is_forced_break = pause >= _FORCED_BREAK_PAUSE_SECONDS
        if is_forced_break or len(buffer) >= _MAX_BUFFERED_TOKENS:
            layouts = _Segmenter(buffer, token.start, options, indent).find_best_layouts()
            if not is_forced_break:
                layouts = layouts[:-_PROVISIONAL_CUE_COUNT] or layouts[:1]
            yield from (_build_cue(buffer, layout) for layout in layouts)
            buffer = buffer[layouts[-1].boundaries[-1] :]
        buffer.append(token)
    if buffer:
        layouts = _Segmenter(buffer, math.inf, options, indent).find_best_layouts()
        yield from (_build_cue(buffer, layout) for layout in layouts)


def _build_cue(tokens: Sequence[Token], layout: _Layout) -> Cue:
    lines = tuple(
        tokens[start].text
        + "".join(token.separator + token.text for token in tokens[start + 1 : end])
        for start, end in pairwise(layout.boundaries)
    )
    return Cue(tokens[layout.boundaries[0]].start, tokens[layout.boundaries[-1] - 1].end, lines)


class _Segmenter:
    """The search over a buffer of tokens. Boundary i lies before token i."""

    def __init__(
        self, tokens: Sequence[Token], next_start: float, options: SubtitleOptions, indent: int
    ) -> None:
        """`next_start` is the time of the word after `tokens`, or infinity if there is none."""
        self._tokens = tokens
        self._options = options
        self._indent = indent
        self._start_times = [token.start for token in tokens] + [next_start]
        widths = (compute_width(token.separator + token.text) for token in tokens)
        self._columns = [0, *accumulate(widths)]

        # These lists have an element for each boundary.
        pauses = [0.0, *(right.start - left.end for left, right in pairwise(tokens)), 0.0]
        inner_costs = compute_break_costs([token.text for token in tokens])
        text_costs = [SENTENCE_BREAK_COST, *inner_costs, SENTENCE_BREAK_COST]
        self._is_sentence_end = [cost == SENTENCE_BREAK_COST for cost in text_costs]
        self._break_costs = [
            _apply_pause_discount(cost + _compute_orphan_cost(text_costs, boundary), pause)
            for boundary, (cost, pause) in enumerate(zip(text_costs, pauses, strict=True))
        ]
        # Cumulative sums over the boundaries up to and including each one.
        self._sentence_counts = list(accumulate(map(int, self._is_sentence_end)))
        self._excess_pauses = list(
            accumulate(max(pause - _FREE_INNER_PAUSE_SECONDS, 0.0) for pause in pauses)
        )
        self._wrap_cached = cache(self._wrap_lines)

    def find_best_layouts(self) -> list[_Layout]:
        """Return the layout of each cue in the segmentation with the lowest cost."""
        # For each boundary, the best last cue of the tokens before it, with the cost of them all.
        best = [_Layout(0.0, ())]
        for end in range(1, len(self._tokens) + 1):
            candidates = []
            for start in reversed(range(end)):
                cue = self.find_cue_layout(start, end)
                if cue is _NO_LAYOUT:
                    break
                candidates.append(_Layout(best[start].cost + cue.cost, cue.boundaries))
            best.append(min(candidates))
        layouts = [best[-1]]
        while start := layouts[-1].boundaries[0]:
            layouts.append(best[start])
        return layouts[::-1]

    def find_cue_layout(self, start: int, end: int) -> _Layout:
        """Return the best layout of tokens [start, end) in as few lines as possible, as one cue.

        The result is _NO_LAYOUT if they exceed a limit. A single token never does.
        """
        options = self._options
        speech_seconds = self._tokens[end - 1].end - self._start_times[start]
        if speech_seconds > options.max_duration and end - start > 1:
            return _NO_LAYOUT
        for line_count in range(1, min(options.max_lines, end - start) + 1):
            layout = self._wrap_cached(start, end, line_count)
            if layout is not _NO_LAYOUT:
                break
        else:
            return _NO_LAYOUT
        # The lines' costs have their squared widths; this leaves the deviations from the mean.
        separator_width = (line_count - 1) * len(self._tokens[end - 1].separator)
        width = self._indent + self._measure_tokens(start, end) - separator_width
        relative_width = width / options.line_length
        cost = layout.cost - _IMBALANCE_WEIGHT * relative_width**2 / line_count
        cost += _CUE_COST + _SMALL_CUE_COST * max(1 - relative_width, 0.0) ** 2
        cost += _CUE_BREAK_WEIGHT * self._break_costs[end]
        if self._count_inner_sentence_ends(start, end):
            cost += _STRADDLING_COST * sum(not self._is_sentence_end[i] for i in (start, end))
        return _Layout(cost + self._compute_timing_cost(start, end), layout.boundaries)

    def _wrap_lines(self, start: int, end: int, line_count: int) -> _Layout:
        """Return the best division of a cue's first tokens, [start, end), into lines."""
        if line_count == 1:
            cost = self._compute_line_cost(start, end, self._indent)
            return _NO_LAYOUT if math.isinf(cost) else _Layout(cost, (start, end))
        best = _NO_LAYOUT
        for last_start in reversed(range(start + line_count - 1, end)):
            line_cost = self._compute_line_cost(last_start, end, indent=0)
            if math.isinf(line_cost):
                break
            previous = self._wrap_cached(start, last_start, line_count - 1)
            cost = previous.cost + _LINE_BREAK_WEIGHT * self._break_costs[last_start] + line_cost
            if cost <= best.cost and previous is not _NO_LAYOUT:  # Ties go to a shorter top line.
                best = _Layout(cost, (*previous.boundaries, end))
        return best

    def _compute_line_cost(self, start: int, end: int, indent: int) -> float:
        """Return the cost of tokens [start, end) as a line; infinity if several do not fit."""
        relative_width = (indent + self._measure_tokens(start, end)) / self._options.line_length
        if relative_width > 1 and end - start > 1:
            return math.inf
        sentence_cost = _MID_LINE_SENTENCE_COST * self._count_inner_sentence_ends(start, end)
        return _IMBALANCE_WEIGHT * relative_width**2 + sentence_cost

    def _compute_timing_cost(self, start: int, end: int) -> float:
        """Return the cost of a cue's inner pauses, and of too little time until the next cue."""
        available_seconds = self._start_times[end] - self._start_times[start] - MIN_GAP_SECONDS
        reading_seconds = self._options.compute_reading_seconds(self._measure_tokens(start, end))
        return (
            _INNER_PAUSE_COST * (self._excess_pauses[end - 1] - self._excess_pauses[start])
            + _SHORT_CUE_COST * max(self._options.min_duration - available_seconds, 0.0)
            + _FAST_CUE_COST * max(reading_seconds - available_seconds, 0.0)
        )

    def _measure_tokens(self, start: int, end: int) -> int:
        """Return the width of tokens [start, end) on one line."""
        return self._columns[end] - self._columns[start] - len(self._tokens[start].separator)

    def _count_inner_sentence_ends(self, start: int, end: int) -> int:
        return self._sentence_counts[end - 1] - self._sentence_counts[start]


def _apply_pause_discount(break_cost: float, pause_seconds: float) -> float:
    """Return the cost of a break at a pause. A hesitation after "the" still leaves a bad break."""
    fraction = min(max(pause_seconds, 0.0) / _FULL_DISCOUNT_PAUSE_SECONDS, 1.0)
    return break_cost - fraction * _MAX_PAUSE_DISCOUNT * min(break_cost, NEUTRAL_BREAK_COST)


def _compute_orphan_cost(text_costs: Sequence[float], boundary: int) -> float:
    """Return the cost of a break that cuts off the first or the last words of a clause."""
    if text_costs[boundary] <= CLAUSE_BREAK_COST:
        # Of a break at a comma, only a lone first or last word of the sentence is an orphan.
        neighbours = text_costs[max(boundary - 1, 0) : boundary + 2 : 2]
        is_orphan = (
            text_costs[boundary] != SENTENCE_BREAK_COST and SENTENCE_BREAK_COST in neighbours
        )
        return _ORPHAN_COSTS[1] if is_orphan else 0.0
    for distance, cost in _ORPHAN_COSTS.items():
        nearby_costs = text_costs[max(boundary - distance, 0) : boundary + distance + 1]
        if min(nearby_costs) <= CLAUSE_BREAK_COST:
            return cost
    return 0.0
