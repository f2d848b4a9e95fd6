"""Lists of audio as utterances: manifests, tables and Kaldi data directories."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TypeVar

from asrlm.data.kaldi_tables import KaldiTableRow, read_kaldi_table
from asrlm.data.utterance import Utterance, assign_unique_ids
from asrlm.records.columns import AUDIO_PATH_PATTERN, ColumnRequest, Purpose
from asrlm.records.formats import SUFFIX_FORMATS, read_records
from asrlm.records.json_rows import is_json
from asrlm.records.record import LineSource, Record, get_suffix, parse_seconds
from asrlm.records.tables import TABLE_SUFFIXES
from asrlm.text.normalisation import to_field
from asrlm.utils.errors import ErrorHandler, InputError, add_error_context, raise_error
from asrlm.utils.files import STANDARD_STREAM, derive_utterance_id, open_text

_Line = TypeVar("_Line")

_JSON_SUFFIXES = tuple(suffix for suffix, name in SUFFIX_FORMATS.items() if name == "json")
_MANIFEST_SUFFIXES = (*_JSON_SUFFIXES, *TABLE_SUFFIXES, ".lst", ".list")
_MAX_FIRST_LINE_CHARACTERS = 10_000

_WORKING_DIRECTORY = ""  # As a prefix for `os.path.join`, it leaves a path unchanged.
_AUDIO_SUBDIRECTORIES = ("clips", "wavs", "wav", "audio")  # Of Common Voice, LJSpeech and others.
_IMPLIED_AUDIO_SUFFIXES = ("", ".wav", ".flac", ".mp3")  # LJSpeech's names omit theirs.
_ARCHIVE_OFFSET_PATTERN = re.compile(r":\d+$")  # Kaldi's wav.ark:OFFSET.
_OPTIONAL_KALDI_TABLES = ("segments", "text", "utt2spk")


def is_manifest(path: str) -> bool:
    """Return whether `path` is a list of audio: by its suffix or, for .txt, by its first line."""
    if get_suffix(path) != ".txt" or not os.path.isfile(path):
        return get_suffix(path) in _MANIFEST_SUFFIXES
    with open_text(path, errors="replace") as file:
        cells = re.split(r"[\t|]", file.readline(_MAX_FIRST_LINE_CHARACTERS).strip())
    return any(map(AUDIO_PATH_PATTERN.fullmatch, cells))


def read_manifest(path: str, on_error: ErrorHandler = raise_error) -> list[Utterance]:
    """Return the utterances of a JSON or tabular list, passing invalid entries to `on_error`.

    An audio path is relative to the list, or else to the working directory, or else to a
    subdirectory such as `clips`. Ids are derived from the paths as written, so they do not depend
    on any of those. In a list with no paths, each id is the name of an audio file.
    """
    source = LineSource.read(path)
    file_format = (
        "json" if get_suffix(path) in _JSON_SUFFIXES or is_json(source.sample) else "table"
    )
    records = list(read_records(source, file_format, ColumnRequest(Purpose.AUDIO), on_error))
    directory = os.path.dirname(path)
    if records and records[0].audio_path == source.sample[0] and os.path.isdir(source.sample[0]):
        directory = source.sample[0]  # The first line of fairseq's lists.
        records = records[1:]
    has_paths = any(record.audio_path for record in records)
    has_own_ids = _has_own_ids(records, file_format)

    def convert_record(record: Record) -> Utterance:
        audio_path = record.audio_path if has_paths else record.id
        if not audio_path or "\0" in audio_path:
            raise InputError(f"expected the path of an audio file, got {audio_path!r:.40}")
        utterance = _to_utterance(record, audio_path)
        return replace(utterance, id=to_field(str(record.id))) if has_own_ids else utterance

    numbered_records = ((record.line_number, record) for record in records)
    utterances = assign_unique_ids(_parse_lines(path, numbered_records, convert_record, on_error))
    subdirectories = (os.path.join(directory, name) for name in _AUDIO_SUBDIRECTORIES)
    directories = [directory, _WORKING_DIRECTORY, *filter(os.path.isdir, subdirectories)]
    utterances = [
        replace(utterance, path=_resolve_audio_path(utterance.path, directories))
        for utterance in utterances
    ]
    if records and not has_paths and not any(os.path.isfile(item.path) for item in utterances):
        raise InputError(
            f"{path}: no column has audio paths, and no audio file is named after an id such as "
            f"{records[0].id!r:.40}; name the column of paths 'audio_filepath'"
        )
    return utterances


def derive_record_ids(source: LineSource, records: Sequence[Record], file_format: str) -> list[str]:
    """Return the utterance id of each record, which is the one that `read_manifest` gives it."""
    if _has_own_ids(records, file_format):
        for record in records:
            if not record.id:
                raise source.make_error(record.line_number, "expected an id or an audio path")
        return [to_field(str(record.id)) for record in records]

    utterances: dict[Utterance, None] = {}  # An ordered set.
    for record in records:
        if not record.audio_path:
            raise source.make_error(record.line_number, "expected the path of an audio file")
        utterance = _to_utterance(record._replace(text=None, speaker=None), record.audio_path)
        if utterance in utterances:
            raise source.make_error(record.line_number, f"duplicate utterance id {utterance.id}")
        utterances[utterance] = None
    with add_error_context(source.path):
        return [utterance.id for utterance in assign_unique_ids(utterances)]


def _has_own_ids(records: Sequence[Record], file_format: str) -> bool:
    """Return whether the records' ids are used, instead of the stems of their audio paths.

    Paths take precedence in JSON, as in NeMo, and in a table whose ids are incomplete or repeated.
    """
    path_count = sum(bool(record.audio_path) for record in records)
    if path_count < len(records):
        return not path_count or all(record.id for record in records)
    ids = {record.id for record in records if record.id}
    return file_format != "json" and len(ids) == len(records)


def _to_utterance(record: Record, audio_path: str) -> Utterance:
    utterance_id = derive_utterance_id(audio_path)
    start = record.start or 0.0
    return Utterance(utterance_id, audio_path, start, record.end, record.text, record.speaker)


def read_kaldi_data(wav_scp_path: str, on_error: ErrorHandler = raise_error) -> list[Utterance]:
    """Return the utterances of a wav.scp, using any `segments`, `text` and `utt2spk` beside it.

    An audio path is relative to the working directory, or else to the wav.scp. Invalid lines of
    wav.scp and `segments` are passed to `on_error`. Commands in wav.scp are never run.
    """
    search_directories = (_WORKING_DIRECTORY, os.path.dirname(wav_scp_path))
    recording_rows = _read_numbered_rows(wav_scp_path)
    recording_ids = {row.key for _, row in recording_rows}

    def parse_recording(row: KaldiTableRow) -> Utterance:
        if not row.value:
            raise InputError("expected an id and a file")
        if row.value.endswith("|") or row.value.startswith("|"):
            raise InputError(f"{row.key} is a command, which is never run; name the audio file")
        return Utterance(row.key, _resolve_audio_path(row.value, search_directories))

    utterances = list(_parse_lines(wav_scp_path, recording_rows, parse_recording, on_error))
    audio_paths = {recording.id: recording.path for recording in utterances}

    def parse_segment(row: KaldiTableRow) -> Utterance | None:
        fields = row.value.split()
        if len(fields) not in (3, 4):
            raise InputError("expected an id, a recording, a start and an end")
        recording_id = fields[0]
        if recording_id not in recording_ids:
            raise InputError(f"{wav_scp_path} has no recording {recording_id}")
        start, end = _parse_segment_times(row.key, start_field=fields[1], end_field=fields[2])
        channel = _parse_channel(fields[3]) if len(fields) == 4 else None
        if recording_id not in audio_paths:  # Its line in wav.scp has already been reported.
            return None
        path = audio_paths[recording_id]
        return Utterance(row.key, path, start, end, channel=channel, recording_id=recording_id)

    table_paths = find_kaldi_tables(wav_scp_path)
    if segments_path := table_paths.get("segments"):
        segment_rows = _read_numbered_rows(segments_path)
        utterances = list(_parse_lines(segments_path, segment_rows, parse_segment, on_error))
    texts = _read_optional_mapping(table_paths.get("text"))
    speakers = _read_optional_mapping(table_paths.get("utt2spk"))
    return [
        replace(utterance, text=texts.get(utterance.id), speaker=speakers.get(utterance.id))
        for utterance in utterances
    ]


def find_kaldi_tables(wav_scp_path: str) -> dict[str, str]:
    """Return, by name, the paths of the `segments`, `text` and `utt2spk` files that exist."""
    directory = os.path.dirname(wav_scp_path)
    paths = {name: os.path.join(directory, name) for name in _OPTIONAL_KALDI_TABLES}
    return {name: path for name, path in paths.items() if os.path.isfile(path)}


def _parse_segment_times(
    segment_id: str, start_field: str, end_field: str
) -> tuple[float, float | None]:
    """Return (start, end) in seconds. An end of -1, the end of the recording, becomes None."""
    start = parse_seconds(start_field, "the start")
    if end_field.rstrip("0").rstrip(".") == "-1":  # Also -1.0, -1.00 and so on.
        return start, None
    end = parse_seconds(end_field, "the end")
    if end <= start:
        raise InputError(f"{segment_id} ends at {end_field}, which is not after its start")
    return start, end


def _parse_channel(field: str) -> int:
    """Convert Kaldi's 0-based channel to the 1-based channel of an Utterance."""
    if not field.isdecimal():
        raise InputError(f"the channel must be an integer >= 0, got {field}")
    return int(field) + 1


def _read_numbered_rows(path: str) -> list[tuple[int, KaldiTableRow]]:
    return [(row.line_number, row) for row in read_kaldi_table(path).values()]


def _read_optional_mapping(path: str | None) -> dict[str, str]:
    return {} if path is None else {key: row.value for key, row in read_kaldi_table(path).items()}


def _parse_lines(
    path: str,
    numbered_lines: Iterable[tuple[int, _Line]],
    parse_line: Callable[[_Line], Utterance | None],
    on_error: ErrorHandler,
) -> Iterator[Utterance]:
    """Yield each line's utterance, if any. Errors go to `on_error` with the path and the line."""
    for line_number, line in numbered_lines:
        try:
            with add_error_context(f"{path}, line {line_number}"):
                utterance = parse_line(line)
        except InputError as error:
            on_error(error)
            continue
        if utterance is not None:
            yield utterance


def _resolve_audio_path(path: str, directories: Sequence[str]) -> str:
    """Return `path` in the first of `directories` where it exists, or else in the first of all.

    It may lack its suffix, or be FILE:OFFSET, a position in a Kaldi archive.
    """
    if "\0" in path:
        raise InputError("the audio path contains a null character")
    # In a list of files, `-` is a file name instead of standard input.
    path = os.path.join(".", path) if path == STANDARD_STREAM else os.path.expanduser(path)
    offset = "".join(_ARCHIVE_OFFSET_PATTERN.findall(path))
    for suffix, directory in product(_IMPLIED_AUDIO_SUFFIXES, directories):
        candidate = os.path.join(directory, path + suffix)
        is_file = os.path.exists(candidate) and not os.path.isdir(candidate)
        if is_file or (offset and os.path.isfile(candidate.removesuffix(offset))):
            return candidate
    return os.path.join(directories[0], path)
