"""The forms in which users pass hotwords: strings, lists, mappings and files."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from asrlm.decoding.hotword import MAX_HOTWORDS, Hotword
from asrlm.decoding.hotword_files import parse_hotword_lines
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import PathLike, open_text, read_json, strip_compression_suffix

_FILE_NAME_PATTERN = re.compile(r".+\.(txt|csv|tsv|lst|json)(\.(gz|bz2|xz))?", re.IGNORECASE)

# A weight, one spoken form, several spoken forms, or None for the default weight.
_HotwordValue = float | str | Sequence[str] | None
# Lines for `Hotword.parse`, a parsed hotword, or an item of a mapping.
_HotwordEntry = str | Hotword | tuple[str, _HotwordValue]

FrozenHotwords = tuple[_HotwordEntry, ...]
# What a `hotwords` parameter accepts. A `str` is the name of a file, or the contents of one.
Hotwords = (
    str | Hotword | os.PathLike[str] | Iterable[_HotwordEntry] | Mapping[str, _HotwordValue] | None
)


def freeze_hotwords(hotwords: Hotwords) -> FrozenHotwords:
    """Return `hotwords` as a hashable tuple, which is itself a valid `hotwords` argument.

    Only a file or a string is parsed here. The tuple is cheap to build, and serves as a cache key,
    so that a list that is passed with every call is parsed and compiled once.
    """
    entries: Iterable[_HotwordEntry]
    if hotwords is None:
        entries = ()
    elif isinstance(hotwords, Hotword):
        entries = (hotwords,)
    elif isinstance(hotwords, str) and not _is_file_name(hotwords):
        entries = parse_hotword_lines(hotwords.splitlines(), "`hotwords`")
    elif isinstance(hotwords, str | os.PathLike):
        entries = _read_hotwords(hotwords)
    elif isinstance(hotwords, Mapping):
        entries = (
            (text, tuple(value) if isinstance(value, list) else value)
            for text, value in hotwords.items()
        )
    elif isinstance(hotwords, Iterable):
        entries = hotwords
    else:
        raise InputError(f"`hotwords` must be a string, list, mapping or path, got {hotwords!r}")
    frozen_entries = tuple(islice(entries, MAX_HOTWORDS + 1))
    if len(frozen_entries) > MAX_HOTWORDS:
        raise InputError(f"`hotwords` must have at most {MAX_HOTWORDS:,} entries")
    return frozen_entries


def parse_hotwords(entries: FrozenHotwords) -> list[Hotword]:
    """Return the hotwords of a result of `freeze_hotwords`. A string can hold several lines."""
    hotwords: list[Hotword] = []
    for entry in entries:
        if isinstance(entry, Hotword):
            hotwords.append(entry)
        elif isinstance(entry, str):
            hotwords += [Hotword.parse(line) for line in entry.splitlines() if line.strip()]
        elif isinstance(entry, tuple) and len(entry) == 2:
            text, value = entry
            if isinstance(value, Sequence):
                hotwords.append(Hotword(text, spoken=value))
            else:
                hotwords.append(Hotword(text, weight=value))
        else:
            raise InputError(f"each of `hotwords` must be a string or a Hotword, got {entry!r}")
    return hotwords


def _is_file_name(text: str) -> bool:
    """Return whether a string names a file. A bare word does not, even if such a file exists."""
    has_directory = bool(os.path.dirname(text))
    return bool(_FILE_NAME_PATTERN.fullmatch(text)) or (has_directory and os.path.isfile(text))


def _read_hotwords(path: PathLike) -> list[Hotword]:
    """Return the hotwords of a text file, or of a JSON file that holds a list or a mapping."""
    if not strip_compression_suffix(path).lower().endswith(".json"):
        with open_text(path) as file:
            return parse_hotword_lines(file, os.fspath(path))
    contents = read_json(path)
    with add_error_context(path):
        if not isinstance(contents, list | dict):
            raise InputError("expected a list of hotwords, or a mapping of hotword to weight")
        return parse_hotwords(freeze_hotwords(contents))
