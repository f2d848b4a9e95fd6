"""Pairing of hypotheses with references whose files identify the utterances differently."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator

from asrlm.evaluation.formatting import format_ids
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.records.columns import AUDIO_PATH_PATTERN
from asrlm.records.formats import MULTIPLE_RECORDING_FORMATS, SINGLE_RECORDING_FORMATS
from asrlm.records.nist import normalise_channel
from asrlm.utils.errors import InputError
from asrlm.utils.files import derive_utterance_id, list_utterance_file_names

log = logging.getLogger(__name__)


def pair_with_references(
    hypotheses: TranscriptTable, references: TranscriptTable, source: str
) -> TranscriptTable:
    """Return `hypotheses` under the ids of `references`. An unmatched one keeps its own id.

    CTM has no line for silence, so a channel that CTM hypotheses lack is empty if its reference is.
    A channel that CTM references lack is not scored, as in sclite; a warning names it and `source`.
    """
    has_reference_ids = hypotheses.keys() == references.keys()
    if has_reference_ids and hypotheses.has_ids and references.has_ids:
        return hypotheses
    reference_ids = match_ids(hypotheses, references)
    paired = TranscriptTable(hypotheses.format, has_ids=hypotheses.has_ids)
    for hypothesis_id, text in hypotheses.items():
        paired[reference_ids.get(hypothesis_id, hypothesis_id)] = text
    for hypothesis_id, records in hypotheses.records.items():
        paired.records[reference_ids.get(hypothesis_id, hypothesis_id)] = records
    if hypotheses.format != "ctm":
        return paired

    if references.format == "ctm":
        _remove_unreferenced_channels(paired, references, source)
    for utterance_id, text in references.items():
        if not text and utterance_id not in paired:
            paired.add_utterance(utterance_id, [])
    return paired


def _remove_unreferenced_channels(
    hypotheses: TranscriptTable, references: TranscriptTable, source: str
) -> None:
    """Remove the channels that have no reference from the recordings that have one."""
    channels = hypotheses.records
    recording_ids = {words[0].id for name, words in channels.items() if name in references}
    ids = [
        name
        for name, words in channels.items()
        if name not in references and words[0].id in recording_ids
    ]
    if not ids:
        return
    word_count = sum(len(channels.pop(name)) for name in ids)
    for name in ids:
        del hypotheses[name]
    log.warning(
        "%s: the references lack the channels %s, so their words (%d) are not scored",
        source,
        format_ids(ids),
        word_count,
    )


def match_ids(hypotheses: TranscriptTable, references: TranscriptTable) -> dict[str, str]:
    """Return the id of the reference for each hypothesis that has one.

    They are paired by order if either has no ids, and so is a subtitle file with a single
    utterance. Otherwise an id that is not a reference's is matched through `_list_aliases`, unless
    that would give a hypothesis two references or the reverse.
    """
    is_single_pair = len(hypotheses) == len(references) == 1
    has_ids = hypotheses.has_ids and references.has_ids
    if not has_ids or (is_single_pair and (hypotheses.is_recording or references.is_recording)):
        if len(hypotheses) != len(references):
            raise InputError(
                f"has {len(hypotheses):,} utterances for {len(references):,} references; "
                "they are paired by order unless both files have ids"
            )
        return dict(zip(hypotheses, references, strict=True))

    matches = {name: name for name in hypotheses if name in references}
    if len(matches) == len(hypotheses):
        return matches
    ids_by_alias: dict[str, set[str]] = {}
    for reference_id in references:
        for alias in _list_aliases(references, reference_id):
            ids_by_alias.setdefault(alias, set()).add(reference_id)
    for hypothesis_id in hypotheses.keys() - matches.keys():
        for alias in _list_aliases(hypotheses, hypothesis_id):
            if len(candidates := ids_by_alias.get(alias, set())) == 1:
                [matches[hypothesis_id]] = candidates
                break
    match_counts = Counter(matches.values())
    return {
        hypothesis_id: reference_id
        for hypothesis_id, reference_id in matches.items()
        if match_counts[reference_id] == 1 or hypothesis_id == reference_id
    }


def _list_aliases(table: TranscriptTable, utterance_id: str) -> list[str]:
    """Return the ids by which another file may know an utterance, in lower case as in sclite."""
    aliases = _iter_aliases(table, utterance_id)
    return [unicodedata.normalize("NFC", alias.lower()) for alias in aliases]


def _iter_aliases(table: TranscriptTable, utterance_id: str) -> Iterator[str]:
    yield utterance_id
    # The stem of its subtitle file; both subtitle formats have a suffix of this length.
    yield derive_utterance_id(list_utterance_file_names(utterance_id, ".srt")[-1])
    # The id can be a file's name, such as clips/talk.wav, or talk.en for talk.en.vtt.
    if AUDIO_PATH_PATTERN.fullmatch(utterance_id) or table.format in SINGLE_RECORDING_FORMATS:
        yield derive_utterance_id(utterance_id)
    for record in table.records.get(utterance_id, ())[:1]:
        if table.format in MULTIPLE_RECORDING_FORMATS:
            yield f"{record.id}-{record.channel}"
            yield f"{record.id}-{normalise_channel(record.channel)}"
            continue
        if record.audio_path:
            yield derive_utterance_id(record.audio_path)
        if record.id:
            yield record.id
