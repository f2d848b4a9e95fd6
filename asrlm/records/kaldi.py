"""Kaldi's `text` format, `ID WORDS`, and its recognition among files of ordinary text."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrlm.records.record import LineSource, Record, is_majority
from asrlm.utils.files import strip_compression_suffix

LIBRISPEECH_SUFFIX = ".trans.txt"

_COMPANION_FILES = ("wav.scp", "utt2spk", "segments")
_MIN_ID_LINE_FRACTION = 0.9
_MIN_COUNTER_LINES = 3  # With this many, first fields 1, 2, 3 and so on are ids.
_MIN_DIVERSE_ID_LINES = 10  # With this many, the ids need not resemble each other.
_MIN_SENTENCE_WORDS = 3

_ID_PATTERN = re.compile(r"(?=.*[\d_])[\w./\\][\w./\\:@#%+-]{0,200}(?<![.:])")
_QUANTITY_PATTERN = re.compile(r"\d[\d.:/]*(%|st|nd|rd|th|s|[ap]m)?", re.IGNORECASE)
# Unlike "covid-19" or "mp3", no word has an underscore, a leading zero or two hyphens.
_UNMISTAKABLE_ID_PATTERN = re.compile(r"_|(?<![\d.:])0\d|-.*-|^utt|\.(wav|flac|mp3)$")


def split_table_line(line: str) -> tuple[str, str]:
    """Return the key and the value, which may be empty, of a stripped non-blank line."""
    fields = line.split(maxsplit=1)
    return fields[0], fields[1] if len(fields) > 1 else ""


def read_kaldi_text(source: LineSource) -> Iterator[Record]:
    """Yield a record for each line."""
    for line_number, line in source.iter_lines():
        utterance_id, text = split_table_line(line)
        yield Record(line_number, text, utterance_id)


def has_id_syntax(field: str) -> bool:
    """Return whether `field` has a digit or an underscore, and is not a quantity such as 1984."""
    if not _ID_PATTERN.fullmatch(field):
        return False
    is_zero_padded = field.startswith("0") and field.isdecimal() and len(field) > 1
    return is_zero_padded or not _QUANTITY_PATTERN.fullmatch(field)


def is_kaldi_text(source: LineSource) -> bool:
    """Return whether the first fields are ids beyond doubt, so that it is not ordinary text."""
    if _has_kaldi_file_name(source.path):
        return True
    rows = [split_table_line(line) for line in source.sample]
    keys = [key for key, _ in rows]
    if 2 * len(set(keys)) <= len(keys) or not is_majority(text for _, text in rows):
        return False
    if len(keys) >= _MIN_COUNTER_LINES and _is_counter(keys):
        return True
    key_line_pairs = zip(keys, source.sample, strict=True)
    if all(line.startswith(f"{key}\t") and line.count("\t") == 1 for key, line in key_line_pairs):
        # A tab also follows a term in a glossary, or "1." in a list.
        return all(re.search(r"[\d_]", key) and key[-1].isalnum() for key in keys)

    if sum(map(has_id_syntax, keys)) < _MIN_ID_LINE_FRACTION * len(keys):
        return False
    words = [word for _, text in rows for word in text.split()]
    if is_majority(map(has_id_syntax, words)):  # As in tagged text: the_DT cat_NN.
        return False
    if is_majority(map(_UNMISTAKABLE_ID_PATTERN.search, keys)):
        return True
    [(_, template_count)] = Counter(re.sub(r"\d+", "0", key) for key in keys).most_common(1)
    if template_count > max(1, len(keys) / 2):
        return True
    return len(keys) >= _MIN_DIVERSE_ID_LINES and len(words) >= _MIN_SENTENCE_WORDS * len(keys)


def _has_kaldi_file_name(path: str) -> bool:
    """Return whether `path` is a LibriSpeech transcript, or the `text` of a data directory."""
    name = strip_compression_suffix(path)
    if name == "text":
        return any(os.path.isfile(Path(path).with_name(other)) for other in _COMPANION_FILES)
    return name.endswith(LIBRISPEECH_SUFFIX)


def _is_counter(keys: Sequence[str]) -> bool:
    return any(keys == [str(first + index) for index in range(len(keys))] for first in (0, 1))
