"""Extraction of the sentences alone from manifests, tables, subtitles and other transcripts."""

import logging
import re
from collections.abc import Iterable, Iterator

from more_itertools import split_when

from asrlm.records.columns import ColumnRequest
from asrlm.records.formats import (
    MULTIPLE_RECORDING_FORMATS,
    SINGLE_RECORDING_FORMATS,
    detect_format,
    read_records,
)
from asrlm.records.kaldi import is_kaldi_text
from asrlm.records.record import LineSource, Record
from asrlm.text.normalisation import select_first_alternatives

log = logging.getLogger(__name__)

_FRAGMENT_FORMATS = ("ctm", *SINGLE_RECORDING_FORMATS)  # Their records are words or cues.
_MAX_PAUSE_SECONDS = 1.0  # Within a sentence.
_MAX_SENTENCE_WORDS = 100  # Ends a sentence in a text with neither punctuation nor pauses.
_FINAL_PUNCTUATION_PATTERN = re.compile(r"[.!?。！？।؟][\"'”’»)]*$")


def detect_text_format(source: LineSource) -> str:
    """Return the format of a file that is read for its sentences: "lines" if it is plain text."""
    if file_format := detect_format(source):
        return file_format
    if not is_kaldi_text(source):
        return "lines"
    log.info("%s: the first field of each line is read as an utterance id", source.path)
    return "kaldi"


def extract_sentences(
    source: LineSource, file_format: str, request: ColumnRequest
) -> Iterator[str]:
    """Yield the text of each utterance or, if the records are words or cues, of each sentence."""
    records: Iterable[Record] = read_records(source, file_format, request)
    if file_format in MULTIPLE_RECORDING_FORMATS:
        records = sorted(records, key=lambda record: (record.id, record.channel, record.start))
    if file_format in _FRAGMENT_FORMATS:
        texts = _join_fragments(records)
    else:
        texts = (record.text for record in records if record.text)
    return map(select_first_alternatives, texts)


def _join_fragments(records: Iterable[Record]) -> Iterator[str]:
    for fragments in split_when(records, _is_sentence_boundary):
        words: list[str] = []
        for fragment in fragments:
            if len(words) >= _MAX_SENTENCE_WORDS:
                yield " ".join(words)
                words = []
            words += (fragment.text or "").split()
        yield " ".join(words)


def _is_sentence_boundary(left: Record, right: Record) -> bool:
    if (left.id, left.channel, left.speaker) != (right.id, right.channel, right.speaker):
        return True
    if _FINAL_PUNCTUATION_PATTERN.search(left.text or ""):
        return True
    if left.end is None or right.start is None:
        return False
    return right.start - left.end > _MAX_PAUSE_SECONDS
