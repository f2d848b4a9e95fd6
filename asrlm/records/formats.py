"""The table of transcript formats, and the detection of a file's format."""

from collections.abc import Callable, Iterator

from asrlm.records import nist
from asrlm.records.columns import ColumnRequest
from asrlm.records.console import is_whisper_output, read_whisper_output
from asrlm.records.json_rows import is_json, read_json_rows
from asrlm.records.kaldi import has_id_syntax, read_kaldi_text
from asrlm.records.record import LineSource, Record, get_suffix, is_majority
from asrlm.records.rows import convert_rows
from asrlm.records.subtitles import detect_subtitle_format, read_subtitles
from asrlm.records.tables import is_nlp, is_table, read_nlp, read_table_rows
from asrlm.utils.errors import ErrorHandler, InputError, raise_error

_READERS: dict[str, Callable[[LineSource], Iterator[Record]]] = {
    "kaldi": read_kaldi_text,
    "trn": nist.read_trn,
    "ctm": nist.read_ctm,
    "stm": nist.read_stm,
    "srt": read_subtitles,
    "vtt": read_subtitles,
    "ass": read_subtitles,
    "whisper": read_whisper_output,
    "nlp": read_nlp,
}
COLUMN_FORMATS = ("json", "table")
RECORD_FORMATS = (*_READERS, *COLUMN_FORMATS)
PLAIN_FORMATS = ("lines", "whole")  # Text with no syntax: an utterance on each line, or only one.
FORMATS = (*RECORD_FORMATS, *PLAIN_FORMATS)

# The records of these formats are parts of recordings: of one, or of those that their ids name.
SINGLE_RECORDING_FORMATS = ("srt", "vtt", "ass", "whisper", "nlp")
MULTIPLE_RECORDING_FORMATS = ("ctm", "stm")

SUFFIX_FORMATS = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".manifest": "json",
    ".ssa": "ass",
    **{f".{name}": name for name in ("trn", "ctm", "stm", "srt", "vtt", "ass", "nlp")},
}


def check_format(file_format: str | None, parameter: str) -> None:
    """Raise InputError unless `file_format`, the value of `parameter`, is None or in FORMATS."""
    if file_format is not None and file_format not in FORMATS:
        raise InputError(f"`{parameter}` must be one of {', '.join(FORMATS)}, got {file_format!r}")


def detect_format(source: LineSource) -> str | None:
    """Return the format that the suffix or the syntax shows, or None for Kaldi or plain text."""
    if suffix_format := SUFFIX_FORMATS.get(get_suffix(source.path)):
        return suffix_format
    if is_json(source.sample):
        return "json"
    if subtitle_format := detect_subtitle_format(source.sample):
        return subtitle_format
    if is_whisper_output(source.sample):
        return "whisper"
    if is_nlp(source.sample):
        return "nlp"
    lines = [line for line in source.sample if not line.startswith(nist.COMMENT_PREFIX)]
    # A table of segments has times too, but a tab only between its cells.
    has_cells = any("\t" in line and " " in line for line in lines)
    if has_cells and not all(map(nist.is_stm_line, lines)) and is_table(source):
        return "table"
    if is_majority(map(nist.is_ctm_line, lines)):
        return "ctm"
    if is_majority(map(nist.is_stm_line, lines)):
        return "stm"
    id_matches = map(nist.TRN_ID_PATTERN.search, lines)
    if is_majority(match and has_id_syntax(match[1]) for match in id_matches):
        return "trn"
    return "table" if is_table(source) else None


def read_records(
    source: LineSource,
    file_format: str,
    request: ColumnRequest,
    on_error: ErrorHandler = raise_error,
) -> Iterator[Record]:
    """Yield the records of `source`, whose format is one of RECORD_FORMATS.

    `request` selects the columns of a table or of JSON. The error for one of their rows that has
    an invalid value is passed to `on_error`; all other errors are raised.
    """
    if file_format not in COLUMN_FORMATS:
        return _READERS[file_format](source)
    rows = read_json_rows(source) if file_format == "json" else read_table_rows(source, request)
    return convert_rows(source, rows, request, on_error)
