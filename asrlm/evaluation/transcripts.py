"""Reading of references and hypotheses from files and corpus directories.

`asrlm.records` parses the formats. Plain text has no ids: in "lines" each line is an utterance, and
in "whole" the entire file is one. It is paired with the other files of an evaluation by order.
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from asrlm.evaluation.format_detection import has_trn_syntax, infer_kaldi_or_lines
from asrlm.evaluation.pairing import match_ids, pair_with_references
from asrlm.evaluation.spans import apply_stm_times, split_ctm_into_spans
from asrlm.evaluation.speakers import read_utt2spk
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.records.columns import ColumnRequest, Purpose
from asrlm.records.console import is_whisper_output
from asrlm.records.formats import (
    MULTIPLE_RECORDING_FORMATS,
    PLAIN_FORMATS,
    SUFFIX_FORMATS,
    check_format,
    detect_format,
)
from asrlm.records.kaldi import LIBRISPEECH_SUFFIX
from asrlm.records.record import REMOVED_LINE, LineSource, get_suffix
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import PathLike

# The transcripts of a directory are the first of these files that it has, or else all files below
# it with the first of these suffixes that occurs.
_DIRECTORY_FILE_FORMATS = {"text": "kaldi", "metadata.jsonl": "json", "metadata.csv": "table"}
_DIRECTORY_SUFFIX_FORMATS = {
    LIBRISPEECH_SUFFIX: "kaldi",
    **{f".{name}": name for name in ("stm", "nlp", "srt", "vtt", "ass", "ctm")},
    ".lab": "whole",
    ".txt": "whole",
}


class _PlainFile(NamedTuple):
    """A file of Kaldi text or plain text, which cannot be parsed without the other files."""

    source: LineSource
    format: str | None  # One of PLAIN_FORMATS, or None if it may be Kaldi text.
    request: ColumnRequest


def read_transcripts(
    path: PathLike,
    format: str | None = None,
    *,
    hypotheses: bool = False,
    text_column: str | int | None = None,
    id_column: str | int | None = None,
) -> TranscriptTable:
    """Return the texts of a file or directory, by utterance id.

    Args:
        path: A transcript file, a Kaldi or LibriSpeech directory, or a directory with a metadata
            file or with a transcript file for each recording.
        format: The format of a file, as for `compare_files`. The default is to detect it, with
            "kaldi" as the fallback. With "lines" and "whole", the ids are line numbers. The id of
            subtitles or of an NLP file is the stem of its name. Rows without ids are numbered only
            if this is given.
        hypotheses: Where a record has both a reference and a hypothesis, return the hypothesis.
        text_column: The name, or number from 1, of the column or JSON key that has the text.
        id_column: The same for the utterance id.
    """
    check_format(format, "format")
    purpose = Purpose.HYPOTHESES if hypotheses else Purpose.REFERENCES
    file = _read_path(path, format, ColumnRequest(purpose, text_column, id_column))
    if isinstance(file, TranscriptTable):
        if not file.has_ids and format is None:
            line_number = next(iter(file.records.values()))[0].line_number
            raise InputError(
                f"{path}, line {line_number}: expected an utterance id or an audio path; "
                "name its column 'id' or 'audio_filepath'"
            )
        return file
    if file.format is None:
        return _build_table(path, [file.source], "kaldi", file.request)
    return _parse_positional_files([file])[0]


def parse_transcripts(
    source: LineSource, file_format: str, text_column: str | None = None
) -> TranscriptTable:
    """Return what `read_transcripts` would for a loaded file, which is not plain text."""
    request = ColumnRequest(Purpose.REFERENCES, text_column)
    return _build_table(source.path, [source], file_format, request)


def rename_references(references: TranscriptTable, ids: Collection[str]) -> TranscriptTable:
    """Return `references` under those of `ids` that match theirs, as `wer` would pair them."""
    utterances = TranscriptTable("kaldi", ((utterance_id, "") for utterance_id in ids))
    new_ids = {old_id: new_id for new_id, old_id in match_ids(utterances, references).items()}
    renamed = TranscriptTable(references.format)
    for old_id, text in references.items():
        renamed[new_ids.get(old_id, old_id)] = text
    for old_id, speaker in references.speakers.items():
        renamed.speakers[new_ids.get(old_id, old_id)] = speaker
    for old_id, records in references.records.items():
        renamed.records[new_ids.get(old_id, old_id)] = records
    return renamed


def read_evaluation_files(
    references: PathLike | TranscriptTable,
    hypotheses: Sequence[PathLike | TranscriptTable],
    *,
    format: str | None = None,
    ref_format: str | None = None,
    ref_column: str | int | None = None,
    hyp_column: str | int | None = None,
    id_column: str | int | None = None,
) -> tuple[TranscriptTable, list[TranscriptTable]]:
    """Return the references, and each system's hypotheses under the ids of the references.

    The files are read together because Kaldi text and plain lines may be distinguishable only by
    comparing them. STM is split into its segments if all hypotheses are CTM. The keywords are those
    of `compare_files`.
    """
    check_format(format, "format")
    check_format(ref_format, "ref_format")
    reference_request = ColumnRequest(Purpose.REFERENCES, ref_column, id_column, "ref_column")
    hypothesis_request = ColumnRequest(Purpose.HYPOTHESES, hyp_column, id_column, "hyp_column")

    def read_file(
        path: PathLike | TranscriptTable, request: ColumnRequest, file_format: str | None = None
    ) -> TranscriptTable | _PlainFile:
        if isinstance(path, TranscriptTable):
            return path
        default_format = None if get_suffix(path) in SUFFIX_FORMATS else format
        return _read_path(path, file_format or default_format, request)

    files = [read_file(references, reference_request, ref_format)]
    files += [read_file(path, hypothesis_request) for path in hypotheses]
    reference_table, *hypothesis_tables = _parse_plain_files(_resolve_plain_formats(files))

    paired_tables = []
    for path, table in zip(hypotheses, hypothesis_tables, strict=True):
        name = "`hypotheses`" if isinstance(path, TranscriptTable) else os.fspath(path)
        with add_error_context(name):
            if table.format == "ctm" and not isinstance(references, TranscriptTable):
                table = split_ctm_into_spans(table, references)
            paired_tables.append(pair_with_references(table, reference_table, name))
    if reference_table.format == "stm":
        return apply_stm_times(reference_table, paired_tables)
    return reference_table, paired_tables


def list_transcript_files(path: PathLike) -> list[Path]:
    """Return all files that reading `path` can open, including the utt2spk beside a `text`."""
    files = _find_directory_transcripts(path)[0] if os.path.isdir(path) else [Path(path)]
    if files and (utt2spk_path := _find_utt2spk(files[0])):
        files.append(utt2spk_path)
    return files


def _find_directory_transcripts(directory: PathLike) -> tuple[list[Path], str]:
    """Return the transcript files of a directory, which may be none, and their format."""
    for name, file_format in _DIRECTORY_FILE_FORMATS.items():
        if Path(directory, name).is_file():
            return [Path(directory, name)], file_format
    paths = sorted(
        Path(parent, name)
        for parent, _, names in os.walk(directory, followlinks=True)
        for name in names
        if not name.startswith(".")
    )
    for suffix, file_format in _DIRECTORY_SUFFIX_FORMATS.items():
        if matching_paths := [path for path in paths if path.name.lower().endswith(suffix)]:
            return matching_paths, file_format
    return [], "kaldi"


def _find_utt2spk(transcript_path: Path) -> Path | None:
    """Return the utt2spk file that accompanies a Kaldi `text` file, if there is one."""
    utt2spk_path = transcript_path.parent / "utt2spk"
    return utt2spk_path if transcript_path.name == "text" and utt2spk_path.is_file() else None


def _read_path(
    path: PathLike, file_format: str | None, request: ColumnRequest
) -> TranscriptTable | _PlainFile:
    """Parse a directory or a file, unless the file is plain text or could be."""
    if os.path.isdir(path):
        file_paths, file_format = _find_directory_transcripts(path)
        sources = list(map(LineSource.read, file_paths))
        if file_format == "whole" and any(is_whisper_output(file.sample) for file in sources):
            file_format = "whisper"
        table = _build_table(path, sources, file_format, request)
        table.is_recording = False
        return table

    source = LineSource.read(path)
    file_format = (
        file_format or detect_format(source) or ("trn" if has_trn_syntax(source) else None)
    )
    if file_format not in (None, *PLAIN_FORMATS):
        return _build_table(path, [source], str(file_format), request)
    # A blank line can be an empty hypothesis.
    if not (source.lines if request.purpose is Purpose.HYPOTHESES else source.sample):
        raise InputError(f"{path}: contains no transcripts")
    return _PlainFile(source, file_format, request)


def _build_table(
    path: PathLike, sources: Sequence[LineSource], file_format: str, request: ColumnRequest
) -> TranscriptTable:
    """Return one table of the utterances in `sources`, which were loaded from `path`."""
    table = TranscriptTable(file_format)
    for source in sources:
        table.add_file(source, request)
    is_reference = request.purpose is Purpose.REFERENCES
    is_silence = file_format == "ctm" and not is_reference
    if not table and not is_silence:
        raise InputError(f"{path}: contains no transcripts")

    if is_reference and (utt2spk_path := _find_utt2spk(Path(sources[0].path))):
        table.speakers = read_utt2spk(utt2spk_path)
    has_all_speakers = table.speakers.keys() >= table.keys()
    if not has_all_speakers:
        table.speakers = {}
    return table


def _resolve_plain_formats(
    files: Sequence[TranscriptTable | _PlainFile],
) -> list[TranscriptTable | _PlainFile]:
    """Return `files` with each of unknown format either parsed as Kaldi text or given a format."""
    tables = [file for file in files if isinstance(file, TranscriptTable)]
    undetected = [file for file in files if isinstance(file, _PlainFile) and file.format is None]
    sources = [file.source for file in undetected]
    reference_source = files[0].source if isinstance(files[0], _PlainFile) else None
    formats = iter(infer_kaldi_or_lines(sources, tables, reference_source) if sources else [])
    # The line breaks of a recording's plain transcript do not separate utterances.
    is_one_recording = any(
        table.is_recording or (table.format in MULTIPLE_RECORDING_FORMATS and len(table) == 1)
        for table in tables
    )

    def resolve_format(file: TranscriptTable | _PlainFile) -> TranscriptTable | _PlainFile:
        if isinstance(file, TranscriptTable) or file.format is not None:
            return file
        if next(formats) == "kaldi":
            return _build_table(file.source.path, [file.source], "kaldi", file.request)
        return file._replace(format="whole" if is_one_recording else "lines")

    return list(map(resolve_format, files))


def _parse_plain_files(files: Sequence[TranscriptTable | _PlainFile]) -> list[TranscriptTable]:
    """Return the table of each of `files`, the first of which is the references."""
    plain_files = [file for file in files if isinstance(file, _PlainFile)]
    reference_count = None if isinstance(files[0], _PlainFile) else len(files[0])
    tables = iter(_parse_positional_files(plain_files, reference_count) if plain_files else [])
    return [next(tables) if isinstance(file, _PlainFile) else file for file in files]


def _parse_positional_files(
    files: Sequence[_PlainFile], reference_count: int | None = None
) -> list[TranscriptTable]:
    """Return a table for each of `files`, all with the same ids: line numbers from 1.

    `reference_count` is the number of references if they are not among `files`. A blank line is
    an empty utterance, unless the line counts agree only when blank lines are removed.
    """
    file_texts = []
    for file in files:
        line_pairs = zip(file.source.lines, file.source.iter_raw_lines(), strict=True)
        lines = [text.strip() for line, text in line_pairs if line != REMOVED_LINE]
        file_texts.append([" ".join(lines)] if file.format == "whole" else lines)
    utterance_count = reference_count or max(map(_count_without_trailing_blanks, file_texts))
    if not all(_has_utterance_count(texts, utterance_count) for texts in file_texts):
        file_texts = [[text for text in texts if text] for texts in file_texts]
        utterance_count = reference_count or len(file_texts[0])
    for file, texts in zip(files, file_texts, strict=True):
        if not _has_utterance_count(texts, utterance_count):
            raise InputError(
                f"{file.source.path}: has {len(texts):,} plain lines for {utterance_count:,} "
                "references; give the input format: `format='whole'` if it is one long text, or "
                "`format='kaldi'` if it has ids"
            )

    indices: Sequence[int] = range(utterance_count)
    if not reference_count:  # A line that is blank in every file is not an utterance.
        indices = [index for index in indices if any(texts[index] for texts in file_texts)]
    return [
        TranscriptTable(
            str(file.format), ((str(index + 1), texts[index]) for index in indices), has_ids=False
        )
        for texts, file in zip(file_texts, files, strict=True)
    ]


def _count_without_trailing_blanks(texts: Sequence[str]) -> int:
    return max((count for count, text in enumerate(texts, 1) if text), default=0)


def _has_utterance_count(texts: Sequence[str], count: int) -> bool:
    """Return whether `texts` has `count` elements, followed only by blank ones."""
    return len(texts) >= count and not any(texts[count:])
