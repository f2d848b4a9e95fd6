"""The sets of the published tables, and the conversion of their id lists to NeMo manifests."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import corpora
from corpora import Clip, Downloader, IdList, Span

from asrlm.utils.files import open_text_writer, read_lines

log = logging.getLogger("results")

ID_LIST_DIRECTORY = Path(__file__).parent / "lists"

# The number of whitespace-separated words in the references of the published figures.
EXPECTED_WORD_COUNTS = {
    "accented-dev": 1239,
    "accented-test": 1164,
    "calls-dev": 2753,
    "calls-test": 2718,
    "common-voice-dev": 1611,
    "librispeech-175": 2963,
    "librispeech-dev": 18100,
    "librispeech-test": 16855,
    "meetings-dev": 1614,
    "meetings-test": 1790,
    "pitches-test": 3717,
    "speeches-dev": 4419,
}

# For each set that is never downloaded: the option that names a local copy, and the reader.
LOCAL_READERS: dict[str, tuple[str, Callable[[Path, IdList], Iterable[Clip]]]] = {
    "common-voice-dev": ("--common-voice", corpora.read_common_voice),
    "pitches-test": ("--elitr", corpora.read_pitches),
    "speeches-dev": ("--elitr", corpora.read_speeches),
}
DOWNLOADING_READERS: dict[str, Callable[[Downloader, IdList], Iterable[Clip]]] = {
    "accented-dev": corpora.read_accented,
    "accented-test": corpora.read_accented,
    "calls-dev": corpora.read_calls,
    "calls-test": corpora.read_calls,
    "librispeech-175": partial(corpora.read_librispeech, split="dev-other"),
    "librispeech-dev": partial(corpora.read_librispeech, split="dev-other"),
    "librispeech-test": partial(corpora.read_librispeech, split="test-other"),
    "meetings-dev": corpora.read_meetings,
    "meetings-test": corpora.read_meetings,
}


class PreparedTable(NamedTuple):
    """The manifests of a table, and a sentence for each difference from the published sets."""

    manifest_paths: list[Path]
    notes: list[str]


def prepare_table(
    set_names: Iterable[str],
    manifest_directory: Path,
    downloader: Downloader,
    local_directories: Mapping[str, Path | None],
) -> PreparedTable:
    """Write a manifest for each set that is downloadable or in `local_directories`, by option."""
    table = PreparedTable([], [])
    for set_name in set_names:
        id_list = read_id_list(set_name)
        if set_name in LOCAL_READERS:
            option, read_clips = LOCAL_READERS[set_name]
            local_directory = local_directories[option]
            if local_directory is None:
                table.notes.append(
                    f"{set_name} is omitted, so the mean is not the published one. "
                    f"Pass a copy of its corpus with {option}."
                )
                continue
            clips = list(read_clips(local_directory, id_list))
        else:
            log.info("Preparing %s in %s", set_name, downloader.directory)
            clips = list(DOWNLOADING_READERS[set_name](downloader, id_list))

        word_count = sum(len(clip.text.split()) for clip in clips)
        if word_count != EXPECTED_WORD_COUNTS[set_name]:
            table.notes.append(
                f"{set_name} has {word_count} reference words, but the published set has "
                f"{EXPECTED_WORD_COUNTS[set_name]}. Check the version of its corpus."
            )
        # accuracy.py derives a column's title from a manifest's directory and stem.
        corpus_name, _, split = set_name.rpartition("-")
        manifest_path = manifest_directory / corpus_name / f"{split}.jsonl"
        write_manifest(manifest_path, clips)
        table.manifest_paths.append(manifest_path)
    return table


def read_id_list(set_name: str) -> IdList:
    """Parse lines of an id and optional OFFSET+DURATION spans in milliseconds. Ids can repeat."""
    id_list: dict[str, list[Span]] = {}
    for _, line in read_lines(ID_LIST_DIRECTORY / f"{set_name}.txt"):
        listed_id, *span_fields = line.split()
        spans = id_list.setdefault(listed_id, [])
        for field in span_fields:
            offset_ms, duration_ms = map(int, field.split("+"))
            spans.append(Span(offset_ms / 1000, duration_ms / 1000))
    return id_list


def write_manifest(path: Path, clips: Iterable[Clip]) -> None:
    """Write a NeMo manifest whose entries refer to the publishers' own audio files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_text_writer(path) as write:
        for clip in clips:
            entry = {
                "audio_filepath": str(clip.audio_path.absolute()),
                **(clip.span._asdict() if clip.span else {}),
                "text": " ".join(clip.text.split()),
            }
            write(f"{json.dumps(entry)}\n")
