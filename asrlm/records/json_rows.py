"""The rows of JSON Lines, and of JSON documents that hold a list or a mapping of utterances."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

from asrlm.records.columns import Row, is_known_name, normalise_name
from asrlm.records.record import LineSource
from asrlm.records.rows import NumberedRow
from asrlm.utils.files import JsonValue, parse_json

_JSON_START_PATTERN = re.compile(r'(\[\s*)?\{\s*"[^"]*"\s*:')
_SIGNATURE_LINES = 3  # An indented list has its first key on this line.
_SEGMENT_KEYS = ("segments", "chunks", "transcription")  # Of Whisper's implementations.

_normalise_key = lru_cache(maxsize=1024)(normalise_name)


def is_json(sample: Sequence[str]) -> bool:
    """Return whether the first lines of a file begin a JSON object or a list of objects."""
    return bool(_JSON_START_PATTERN.match(" ".join(sample[:_SIGNATURE_LINES])))


def read_json_rows(source: LineSource) -> Iterator[NumberedRow]:
    """Yield a row for each utterance. The rows of a document all have its first line's number."""
    lines = enumerate(source.iter_raw_lines(), 1)
    first_line_number, first_line = next((pair for pair in lines if pair[1].strip()), (0, ""))
    if not first_line:
        return
    if len(source.sample) == 1 or _is_incomplete(first_line):
        text = "\n".join([first_line, *(line for _, line in lines)])
        document = parse_json(text, source.path, first_line_number)
        entries = ((first_line_number, entry) for entry in _list_entries(document))
    else:
        entries = (
            (line_number, parse_json(line, source.path, line_number))
            for line_number, line in chain([(first_line_number, first_line)], lines)
            if line.strip()
        )
    for line_number, entry in entries:
        if not isinstance(entry, dict):
            raise source.make_error(line_number, f"expected a JSON object, got {entry!r:.40}")
        yield line_number, _flatten_entry(entry)


def _is_incomplete(line: str) -> bool:
    """Return whether `line` is valid JSON up to its end, but its value continues after that."""
    try:
        json.loads(line)
    except (ValueError, RecursionError) as error:
        return isinstance(error, json.JSONDecodeError) and error.pos >= len(line.rstrip())
    return False


def _list_entries(document: JsonValue) -> list[JsonValue]:
    """Return the utterances of a document, each of which should be an object."""
    if isinstance(document, list):
        return [{"text": entry} if isinstance(entry, str) else entry for entry in document]
    if not isinstance(document, dict):
        return [document]
    for key in _SEGMENT_KEYS:
        segments = document.get(key)
        if isinstance(segments, list) and not any(map(_has_audio_or_id, [document, *segments])):
            texts = [segment.get("text") for segment in segments if isinstance(segment, dict)]
            return [{"text": " ".join(str(text).strip() for text in texts if text), "start": 0}]
    lists = [value for value in document.values() if isinstance(value, list) and value]
    if any(is_known_name(normalise_name(key)) for key in document):
        return [document]
    if len(lists) == 1:  # A wrapper, such as {"data": [...]}.
        return _list_entries(lists[0])
    return [
        {"id": key, **value} if isinstance(value, dict) else {"id": key, "text": value}
        for key, value in document.items()
    ]


def _has_audio_or_id(entry: JsonValue) -> bool:
    """Return whether `entry` is an utterance. The id of one of Whisper's segments is an integer."""
    keys = ("id", "audio_filepath", "audio", "path", "file_name")
    return isinstance(entry, dict) and any(isinstance(entry.get(key), str) for key in keys)


def _flatten_entry(entry: dict[str, JsonValue]) -> Row:
    """Return `entry` with normalised keys, and with strings for the nested values that are used."""
    row = {_normalise_key(key): value for key, value in entry.items()}
    match row.get("audio"):
        case {"path": str(path)}:  # Hugging Face datasets.
            row["audio"] = path
    match row.get("hyps"):
        case [{"text": str(text)}, *_] | [str(text), *_]:  # An N-best list, best first.
            row["hyps"] = text
        case []:
            row["hyps"] = ""
    return row
