"""Expansion of input paths (audio files, directories and manifests) into utterances."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from asrlm.data.kaldi_tables import split_table_line
from asrlm.data.manifests import find_kaldi_tables, is_manifest, read_kaldi_data, read_manifest
from asrlm.data.media import is_media_file
from asrlm.data.utterance import Utterance, assign_unique_ids
from asrlm.utils.errors import ErrorHandler, InputError, raise_error
from asrlm.utils.files import (
    STANDARD_STREAM,
    PathLike,
    derive_utterance_id,
    open_text,
    read_lines,
    strip_compression_suffix,
)

log = logging.getLogger(__name__)

_LIBRISPEECH_TRANSCRIPT_SUFFIX = ".trans.txt"

# Files that are expected among recordings, and so are skipped without a notice: transcripts and
# asrlm's outputs, text with the stem of a recording, and files that describe the directory.
_COMPANION_EXTENSIONS = """ass csv ctm json jsonl lab npz resume resume-wal rttm slf srt stm
    textgrid trans.txt trn tsv vtt"""
_COMPANION_SUFFIXES = tuple(f".{extension}" for extension in _COMPANION_EXTENSIONS.split())
_SIDECAR_SUFFIXES = (".txt", ".phn", ".wrd")
_COMPANION_STEMS = ("desktop", "licence", "license", "readme", "thumbs")
_MAX_ID_CHARACTERS = 1000


def find_utterances(
    paths: PathLike | Iterable[PathLike], on_error: ErrorHandler = raise_error
) -> list[Utterance]:
    """Return the utterances in `paths`, in order and with unique ids, without reading their audio.

    A path is an audio file, a directory of audio files, a NeMo manifest, a wav.scp file or a Kaldi
    data directory. An invalid path or line raises InputError by default. If `on_error` is given,
    it is called with the error instead, and the entry is skipped.
    """
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    utterances: list[Utterance] = []
    for path in map(os.fsdecode, paths):
        try:
            utterances += _expand_path(path, on_error)
        except InputError as error:
            on_error(error)
    return assign_unique_ids(utterances)


def list_metadata_files(path: str) -> list[str]:
    """Return the files other than audio that `find_utterances` reads for `path`, or `[path]`."""
    if wav_scp_path := _find_wav_scp(path):
        return [wav_scp_path, *find_kaldi_tables(wav_scp_path).values()]
    transcript_paths = [
        file for file in _walk_files(path) if file.endswith(_LIBRISPEECH_TRANSCRIPT_SUFFIX)
    ]
    return transcript_paths or [path]


def _expand_path(path: str, on_error: ErrorHandler) -> list[Utterance]:
    """Return the utterances for one input path, according to its type."""
    line_errors: list[InputError] = []
    if wav_scp_path := _find_wav_scp(path):
        utterances = read_kaldi_data(wav_scp_path, line_errors.append)
    elif os.path.isdir(path):
        utterances = _scan_directory(path)
    elif is_manifest(path):
        utterances = read_manifest(path, line_errors.append)
    else:
        utterance_id = "stdin" if path == STANDARD_STREAM else derive_utterance_id(path)
        utterances = [Utterance(utterance_id, path)]
    if not utterances and not line_errors:
        raise InputError(f"{path}: there are no audio files in it")
    for error in line_errors:
        on_error(error)
    return utterances


def _find_wav_scp(path: str) -> str | None:
    """Return the wav.scp in the directory `path`, or `path` if it is an .scp file, or None."""
    wav_scp_path = os.path.join(path, "wav.scp")
    if os.path.isfile(wav_scp_path):
        return wav_scp_path
    return path if strip_compression_suffix(path).lower().endswith(".scp") else None


def _scan_directory(directory: str) -> list[Utterance]:
    """Return an utterance for each media file, with its LibriSpeech transcript if there is one."""
    # Paths stay relative until ids are assigned, so that ids do not depend on `directory`.
    relative_paths = [os.path.relpath(path, directory) for path in _walk_files(directory)]
    texts_by_id = {}
    for path in relative_paths:
        if path.endswith(_LIBRISPEECH_TRANSCRIPT_SUFFIX):
            for _, line in read_lines(Path(directory, path)):
                utterance_id, transcript = split_table_line(line)
                texts_by_id[utterance_id] = " ".join(transcript.split())
    utterances = []
    for path in _select_media_files(directory, relative_paths):
        utterance_id = derive_utterance_id(path)
        text = texts_by_id.get(utterance_id)
        # LibriSpeech's ids are SPEAKER-CHAPTER-NUMBER.
        speaker = None if text is None else utterance_id.partition("-")[0]
        utterances.append(Utterance(utterance_id, path, text=text, speaker=speaker))
    return [
        replace(utterance, path=os.path.join(directory, utterance.path))
        for utterance in assign_unique_ids(utterances)
    ]


def _select_media_files(directory: str, relative_paths: Iterable[str]) -> list[str]:
    """Return the paths of the audio and video files, and log the count of unexpected others."""
    media_paths: list[str] = []
    other_paths: list[str] = []
    for path in relative_paths:
        if strip_compression_suffix(path).lower().endswith(_COMPANION_SUFFIXES):
            continue
        is_media = is_media_file(os.path.join(directory, path))
        (media_paths if is_media else other_paths).append(path)
    # Both talk.txt and talk.mp3.txt are the text of talk.mp3.
    sidecar_stems = {*media_paths, *(os.path.splitext(path)[0] for path in media_paths)}
    utterance_ids = set(map(derive_utterance_id, media_paths))

    def is_companion(path: str) -> bool:
        stem, suffix = os.path.splitext(path.lower())
        if os.path.basename(stem) in _COMPANION_STEMS:
            return True
        if suffix in _SIDECAR_SUFFIXES and os.path.splitext(path)[0] in sidecar_stems:
            return True
        return _read_first_field(os.path.join(directory, path)) in utterance_ids  # Kaldi text.

    skipped_paths = [path for path in other_paths if not is_companion(path)]
    if media_paths and len(skipped_paths) == 1:
        log.warning("%s: skipped 1 file that is not audio, %s", directory, skipped_paths[0])
    elif media_paths and skipped_paths:
        log.warning(
            "%s: skipped %d files that are not audio, such as %s",
            directory,
            len(skipped_paths),
            skipped_paths[0],
        )
    return media_paths


def _read_first_field(path: str) -> str | None:
    """Return the first field of a regular text file, or None if there is none."""
    if os.path.isfile(path):
        with suppress(InputError), open_text(path) as file:
            return next(iter(file.read(_MAX_ID_CHARACTERS).split()), None)
    return None


def _walk_files(root: str) -> Iterator[str]:
    """Yield the non-hidden files under `root` in sorted order. Links are followed, except loops."""
    visited_directories = set()
    walk = os.walk(root, onerror=_raise_for_directory, followlinks=True)
    for directory, subdirectories, file_names in walk:
        real_directory = os.path.realpath(directory)
        if real_directory in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(real_directory)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in sorted(file_names):
            if not name.startswith("."):
                yield os.path.join(directory, name)


def _raise_for_directory(error: OSError) -> None:
    """Raise InputError for an unreadable directory. A root that is not a directory is empty."""
    if os.path.isdir(error.filename):
        raise InputError(f"{error.filename}: {error.strerror}")
