"""Formatting of rates, intervals, p-values and aligned columns, for the text and HTML reports."""

import math
import unicodedata
from collections.abc import Sequence

from asrlm.evaluation.bootstrap import Interval

_MAX_LISTED_IDS = 3
_COLUMN_SEPARATOR = "   "
_ZERO_WIDTH_CATEGORIES = ("Mn", "Me", "Cf")  # Combining marks and format characters.
_DOUBLE_WIDTH_CLASSES = ("W", "F")  # East Asian wide and fullwidth characters.


def format_percent(rate: float, sign: str = "") -> str:
    """Return the fraction `rate` as a percentage with two decimals and no %, or "-" for NaN.

    With `sign="+"`, a positive rate has a plus sign.
    """
    if math.isnan(rate):
        return "-"
    sign_option = sign if rate else ""
    return f"{100 * rate:{sign_option}z.2f}"


def format_interval(interval: Interval | None, sign: str = "") -> str:
    """Return "LOW to HIGH" in percent, or "-" for None. `sign` is as in `format_percent`."""
    if interval is None:
        return "-"
    return f"{format_percent(interval.low, sign)} to {format_percent(interval.high, sign)}"


def format_p_value(p_value: float) -> str:
    """Return "p = X" to three decimals, rounded down so that 0.0499 does not appear as 0.050."""
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {int(p_value * 1000) / 1000:.3f}"


def format_ids(ids: Sequence[str]) -> str:
    """Return the first few of `ids` for a message, with an ellipsis if there are more."""
    listed_ids = ", ".join(ids[:_MAX_LISTED_IDS])
    return f"{listed_ids}, ..." if len(ids) > _MAX_LISTED_IDS else listed_ids


def format_columns(rows: Sequence[Sequence[str]], left_aligned_count: int) -> str:
    """Return `rows` as a table: `left_aligned_count` columns flush left, the rest flush right."""
    padded_rows = pad_columns(rows, left_aligned_count)
    return "\n".join(_COLUMN_SEPARATOR.join(cells).rstrip() for cells in padded_rows)


def pad_columns(rows: Sequence[Sequence[str]], left_aligned_count: int) -> list[list[str]]:
    """Return `rows` with each cell padded to the width of its column, as in `format_columns`."""
    widths = [max(map(measure_display_width, column)) for column in zip(*rows, strict=True)]
    padded_rows = []
    for row in rows:
        cells = []
        for index, cell in enumerate(row):
            padding = " " * (widths[index] - measure_display_width(cell))
            cells.append(cell + padding if index < left_aligned_count else padding + cell)
        padded_rows.append(cells)
    return padded_rows


def measure_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in _DOUBLE_WIDTH_CLASSES else 1
        for character in text
        if unicodedata.category(character) not in _ZERO_WIDTH_CATEGORIES
    )
