"""Conversion of the arguments of `wer` and `compare`, which are texts or paths, to texts."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from asrlm.evaluation.references import Texts
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.evaluation.transcripts import read_evaluation_files
from asrlm.records.formats import SUFFIX_FORMATS
from asrlm.records.record import get_suffix
from asrlm.records.tables import TABLE_SUFFIXES
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

TextsOrPath = Texts | PathLike

_TRANSCRIPT_SUFFIXES = (".txt", ".ref", ".hyp", *SUFFIX_FORMATS, *TABLE_SUFFIXES)


def load_texts(arguments: Mapping[str, TextsOrPath]) -> Sequence[Texts]:
    """Return the texts of each argument, given by the name for messages; references come first.

    A string is a path if it looks like a transcript file's name, or names an existing file and is
    more than a bare word. Bare words are paths too if all arguments are files, as "ref" and "hyp".
    """
    values = list(arguments.values())
    are_all_files = all(_is_path(value) or _is_file_name(value) for value in values)
    sources = [
        os.fspath(value)  # type: ignore[arg-type]
        if are_all_files or _is_path(value)
        else _validate_texts(name, value)
        for name, value in arguments.items()
    ]
    if not any(isinstance(source, str) for source in sources):
        return sources
    tables = [source if isinstance(source, str) else _to_table(source) for source in sources]
    references, hypotheses = read_evaluation_files(tables[0], tables[1:])
    return [references, *hypotheses]


def _is_file_name(value: object) -> bool:
    return isinstance(value, str) and os.path.isfile(value)


def _is_path(value: object) -> bool:
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    if os.path.exists(value):
        return bool(re.search(r"\w[./\\]\w|/\w|\w/", value))
    # It is read, so that a misspelt name raises an error instead of being scored as a word.
    return len(value.split()) == 1 and get_suffix(value) in _TRANSCRIPT_SUFFIXES


def _validate_texts(name: str, texts: object) -> Mapping[str, str] | list[str]:
    """Return `texts` as a mapping or a list. Raise InputError unless all of them are strings."""
    if isinstance(texts, str):
        return [texts]
    if isinstance(texts, bytes | set | frozenset) or not isinstance(texts, Iterable):
        raise InputError(
            f"`{name}` must be a string, a list of strings, a mapping by id or a path, "
            f"got {type(texts).__name__}"
        )
    collection = texts if isinstance(texts, Mapping) else list(texts)
    items = collection.items() if isinstance(collection, Mapping) else enumerate(collection)
    for key, text in items:
        is_missing_hypothesis = text is None and name != "references"
        if not isinstance(text, str) and not is_missing_hypothesis:
            raise InputError(f"`{name}` must contain strings, got {text!r:.40} at {key!r}")
    return collection


def _to_table(texts: Mapping[str, str] | list[str]) -> TranscriptTable:
    if isinstance(texts, TranscriptTable):
        return texts
    if isinstance(texts, Mapping):
        return TranscriptTable("kaldi", ((str(key), text) for key, text in texts.items()))
    numbered_texts = ((str(index), text) for index, text in enumerate(texts))
    return TranscriptTable("lines", numbered_texts, has_ids=False)
