"""Conversion of the rows of a table, or of JSON objects, to records."""

from collections.abc import Iterator
from itertools import chain, islice

from asrlm.records.columns import ColumnRequest, ColumnRoles, ColumnSelector, Purpose, Row
from asrlm.records.record import SAMPLE_SIZE, LineSource, Record, parse_seconds
from asrlm.utils.errors import ErrorHandler, InputError, add_error_context

NumberedRow = tuple[int, Row]  # With its line number.


def convert_rows(
    source: LineSource, rows: Iterator[NumberedRow], request: ColumnRequest, on_error: ErrorHandler
) -> Iterator[Record]:
    """Yield a record for each row. The error for an invalid row is passed to `on_error`."""
    first_rows = list(islice(rows, SAMPLE_SIZE))
    if not first_rows:
        return
    with add_error_context(source.path):
        roles = ColumnSelector([row for _, row in first_rows], request).select_roles()
    for line_number, row in chain(first_rows, rows):
        try:
            record = _convert_row(line_number, row, roles, request.purpose)
        except InputError as error:
            on_error(source.make_error(line_number, error))
        else:
            yield record


def _convert_row(line_number: int, row: Row, roles: ColumnRoles, purpose: Purpose) -> Record:
    try:
        start, end = _parse_times(row, roles)
    except InputError:
        if purpose is Purpose.AUDIO:
            raise
        start = end = None  # The text is valid whatever the notation of the times.
    text = _get_text(row, roles, purpose)
    return Record(
        line_number,
        text and text.encode(errors="replace").decode(),  # JSON can hold half a surrogate pair.
        _get_field(row, roles.id),
        _get_audio_path(row, roles),
        _get_field(row, roles.speaker),
        _get_field(row, "channel"),
        start,
        end,
    )


def _get_text(row: Row, roles: ColumnRoles, purpose: Purpose) -> str | None:
    if purpose is Purpose.CONTEXT:
        return "\n".join(text for name in roles.texts for text in _iter_strings(row.get(name)))
    if not roles.texts:
        return None
    [name] = roles.texts
    text = row.get(name)
    if isinstance(text, str):
        return text
    if text is None and purpose in (Purpose.AUDIO, Purpose.SENTENCES):
        return None
    if text is None and purpose is Purpose.HYPOTHESES and name in row:
        return ""  # pandas writes null for an empty string that it has read from CSV.
    raise InputError(f'expected a string for "{name}", got {text!r:.40}')


def _iter_strings(value: object) -> Iterator[str]:
    """Yield the strings in a JSON value, at any depth, except keys."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            pending += reversed(value.values() if isinstance(value, dict) else value)


def _get_field(row: Row, name: str | None) -> str | None:
    """Return a cell as a string, or None if it is absent or empty."""
    value = row.get(name) if name else None
    return None if value in (None, "") else str(value)


def _get_audio_path(row: Row, roles: ColumnRoles) -> str | None:
    for name in roles.audio_paths:
        path = row.get(name)
        if path and isinstance(path, str):
            return path if "/" in path else path.replace("\\", "/")  # As written on Windows.
    return None


def _parse_times(row: Row, roles: ColumnRoles) -> tuple[float | None, float | None]:
    """Return (start, end) in seconds. As in NeMo, a duration of 0 extends to the file's end."""
    start = _parse_time(row, roles.start)
    if duration := _parse_time(row, roles.duration):
        return start, (start or 0.0) + duration
    end = _parse_time(row, roles.end)
    if end is not None and end <= (start or 0.0):
        raise InputError(f'"{roles.end}" must be after the start, got {end}')
    return start, end


def _parse_time(row: Row, name: str | None) -> float | None:
    value = row.get(name) if name else None
    if value in (None, ""):
        return None
    # A spreadsheet can write a decimal comma.
    return parse_seconds(value.replace(",", ".") if isinstance(value, str) else value, f'"{name}"')
