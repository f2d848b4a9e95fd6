"""Matching the user's texts to utterances for forced alignment."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from asrlm.data.transcript import Transcript
from asrlm.decoding.decoder import Decoder
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.evaluation.transcripts import parse_transcripts, read_transcripts, rename_references
from asrlm.records.formats import SUFFIX_FORMATS, detect_format
from asrlm.records.kaldi import is_kaldi_text
from asrlm.records.record import LineSource, get_suffix
from asrlm.records.tables import TABLE_SUFFIXES
from asrlm.text.normalisation import select_first_alternatives
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

# A missing file with such a name is reported, instead of the name being aligned as a word.
_TEXT_FILE_SUFFIXES = (".txt", ".lab", ".text", *SUFFIX_FORMATS, *TABLE_SUFFIXES)


def read_candidate_texts(
    text: str, utterance_ids: Sequence[str], text_column: str | None = None
) -> dict[str, list[str]]:
    """Return the candidate texts of each utterance.

    `text` is the words themselves, a file of words, or whatever `read_transcripts` reads. An
    utterance has two candidates where that is ambiguous: "hello there" for hello.wav may or may
    not have an id.
    """
    if len(utterance_ids) > 1 or os.path.isdir(text):
        return _select_texts(text, read_transcripts(text, text_column=text_column), utterance_ids)

    is_file_name = "/" in text or get_suffix(text) in _TEXT_FILE_SUFFIXES
    [utterance_id] = utterance_ids
    candidates = [text]
    if os.path.exists(text) or (is_file_name and len(text.split()) == 1):
        candidates = _read_file_candidates(LineSource.read(text), utterance_id, text_column)
    if not candidates[0].split():
        raise InputError(f"{text}: there are no words to align".lstrip(": "))
    return {utterance_id: candidates}


def _read_file_candidates(
    source: LineSource, utterance_id: str, text_column: str | None
) -> list[str]:
    """Return the candidate texts of a run's only utterance."""
    file_format = detect_format(source)
    if not file_format and is_kaldi_text(source):
        file_format = "kaldi"
    elif not file_format and any(line.endswith(f" ({utterance_id})") for line in source.sample):
        file_format = "trn"
    if file_format:
        transcripts = parse_transcripts(source, file_format, text_column)
        if len(transcripts) > 1 and transcripts.has_ids:
            return _select_texts(source.path, transcripts, [utterance_id])[utterance_id]
        words = select_first_alternatives(" ".join(transcripts.values())).split()
        return [" ".join(words)]

    content = "\n".join(source.iter_raw_lines())
    line = re.search(rf"^[ \t]*{re.escape(utterance_id)}[ \t](.*)", content, re.MULTILINE)
    if not line:
        return [content]
    return [line[1], content] if utterance_id.isalpha() else [line[1]]


def _select_texts(
    path: str, transcripts: TranscriptTable, utterance_ids: Sequence[str]
) -> dict[str, list[str]]:
    texts = rename_references(transcripts, utterance_ids)
    for utterance_id in utterance_ids:
        if utterance_id not in texts:
            raise InputError(f"{path}: there is no line for {utterance_id}")
    return {name: [select_first_alternatives(texts[name])] for name in utterance_ids}


def align_best_candidate(
    decoder: Decoder, emissions: Array, candidates: Sequence[str]
) -> Transcript:
    """Return the alignment with the highest score among the candidate texts."""
    alignments = [decoder.align(emissions, candidates[0])]
    with suppress(InputError):  # A later candidate can have too many labels for the frames.
        alignments += [decoder.align(emissions, candidate) for candidate in candidates[1:]]
    return max(alignments, key=lambda alignment: alignment.score)
