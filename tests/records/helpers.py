"""Parsing of a file's content without a file."""

from asrlm.records.columns import ColumnRequest, Purpose
from asrlm.records.formats import detect_format, read_records
from asrlm.records.record import LineSource


def parse_records(content, name="file", purpose=Purpose.REFERENCES, **columns):
    """Return the records of a file with this content and name, whose format is detected."""
    lines = content.splitlines(keepends=True)
    source = LineSource.from_lines(name, lines, lines)
    return list(read_records(source, detect_format(source), ColumnRequest(purpose, **columns)))


def parse_texts(*arguments, **options):
    return [record.text for record in parse_records(*arguments, **options)]
