"""Assignment of the words of CTM hypotheses to timed references, by the words' midpoints.

The references are the segments of STM, for which the rules are sclite's, or the spans of a manifest
or of Kaldi's `segments`.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrlm.data.discovery import find_utterances
from asrlm.data.manifests import is_manifest
from asrlm.data.utterance import Utterance
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.records.nist import TIME_DECIMALS, normalise_channel
from asrlm.records.record import Record
from asrlm.text.normalisation import normalise_for_scoring
from asrlm.utils.arrays import Array
from asrlm.utils.files import PathLike

# Any punctuation but that of NIST's transcripts: in words, fragments, tags and alternations.
_PUNCTUATION_PATTERN = re.compile(r"[^\w\s';%@/(){}<>\[\]-]|;(?!\w)|(?<!\S)-+(?!\S)")
# The insertion, deletion and substitution costs of each pass over overlapping spans. The first
# pass maximises the correct words, which avoids local minima of the error count.
_OVERLAP_PASS_COSTS = ((1, 1, 2), (1, 1, 1))


def apply_stm_times(
    references: TranscriptTable, systems: Sequence[TranscriptTable]
) -> tuple[TranscriptTable, list[TranscriptTable]]:
    """Return STM `references` and the `systems` that are paired with them, split by time.

    Each segment that STM does not exclude becomes an utterance. If a system is not CTM, the
    utterances remain whole channels, and CTM only loses the words of the excluded segments.
    """
    if not all(system.format == "ctm" for system in systems):
        return references, [
            _remove_excluded_words(system, references) if system.format == "ctm" else system
            for system in systems
        ]
    segments = TranscriptTable(references.format)
    segments.is_split_by_time = True
    split_systems = [_copy_unpaired(system, references) for system in systems]
    for channel_id, channel_segments in references.records.items():
        segment_ids = []
        for segment in channel_segments:
            segment_id = f"{channel_id}_{segment.start:.2f}-{segment.end:.2f}"
            if segment_id in segments:
                segment_id += f"_{segment.line_number}"
            if not segment.is_excluded:
                segments.add_utterance(segment_id, [segment])
                segment_ids.append(segment_id)
        for system, split_system in zip(systems, split_systems, strict=True):
            if channel_id in system:
                groups = _assign_to_segments(system.records[channel_id], channel_segments)
                for segment_id, words in zip(segment_ids, groups, strict=True):
                    split_system.add_utterance(segment_id, words)
    texts = (text for table in (segments, *split_systems) for text in table.values())
    if not any(map(_PUNCTUATION_PATTERN.search, texts)):
        segments.default_normalise = "case"  # They are prepared for sclite, so use its rules.
    return segments, split_systems


def split_ctm_into_spans(hypotheses: TranscriptTable, reference_path: PathLike) -> TranscriptTable:
    """Return CTM `hypotheses` with each recording split into the spans that the references list.

    A recording with no spans is unchanged.
    """
    spans_by_channel: dict[tuple[str | None, str], list[Utterance]] = defaultdict(list)
    for utterance in _read_utterances(reference_path):
        if origin := utterance.origin:
            spans_by_channel[origin.recording_id, str(origin.channel)].append(utterance)
    table = TranscriptTable(hypotheses.format)
    for utterance_id, words in hypotheses.records.items():
        if spans := spans_by_channel.get((words[0].id, normalise_channel(words[0].channel))):
            for span_id, span_words in _assign_to_spans(words, spans):
                table.add_utterance(span_id, span_words)
        else:
            table.add_utterance(utterance_id, words)
    return table


def _copy_unpaired(hypotheses: TranscriptTable, references: TranscriptTable) -> TranscriptTable:
    """Return the hypotheses that have no reference, which scoring then reports."""
    unpaired = ((name, text) for name, text in hypotheses.items() if name not in references)
    return TranscriptTable(hypotheses.format, unpaired)


def _remove_excluded_words(
    hypotheses: TranscriptTable, references: TranscriptTable
) -> TranscriptTable:
    """Return CTM `hypotheses` without the words of the segments that STM excludes."""
    table = _copy_unpaired(hypotheses, references)
    for channel_id, segments in references.records.items():
        if channel_id in hypotheses:
            groups = _assign_to_segments(hypotheses.records[channel_id], segments)
            table.add_utterance(channel_id, [word for group in groups for word in group])
    return table


def _assign_to_segments(words: Sequence[Record], segments: Sequence[Record]) -> list[list[Record]]:
    """Return the words of each STM segment of one channel, except the excluded segments."""
    # sclite stores the ends in single precision, which decides a midpoint that equals one.
    ends = np.array([segment.end for segment in segments], np.float32)
    # It also consumes the words in order, so none goes to an earlier segment than its predecessor.
    midpoints = np.maximum.accumulate(_compute_midpoints(words))
    # A word belongs to the first segment that ends after its midpoint, or else to the last.
    indices = np.searchsorted(np.maximum.accumulate(ends[:-1]), midpoints, side="right")
    groups = _group_words(words, indices.tolist(), len(segments))
    return [
        group for group, segment in zip(groups, segments, strict=True) if not segment.is_excluded
    ]


def _read_utterances(reference_path: PathLike) -> list[Utterance]:
    """Return the utterances of references that are a manifest or a Kaldi data directory's text."""
    path = Path(reference_path)
    wav_scp_path = (path.parent if path.name == "text" else path) / "wav.scp"
    list_path = os.fspath(wav_scp_path if wav_scp_path.is_file() else path)
    if wav_scp_path.is_file() or (path.is_file() and is_manifest(list_path)):
        return find_utterances(list_path, on_error=lambda _: None)
    return []


def _assign_to_spans(
    words: Sequence[Record], spans: Sequence[Utterance]
) -> Iterator[tuple[str, list[Record]]]:
    """Yield the id and the words of each span of one channel.

    A word belongs to the span that contains its midpoint, or else to the nearest.
    """
    spans = sorted(spans, key=lambda span: span.start)
    starts = np.array([span.start for span in spans])
    ends = np.array([inf if span.end is None else span.end for span in spans])
    span_indices = []
    overlaps = {}
    for word_index, midpoint in enumerate(_compute_midpoints(words)):
        distances = np.maximum(starts - midpoint, midpoint - ends)  # Negative inside a span.
        span_indices.append(int(distances.argmin()))
        if len(containing_spans := np.flatnonzero(distances < 0)) > 1:
            overlaps[word_index] = containing_spans.tolist()
    if overlaps:
        span_indices = _resolve_overlaps(words, spans, span_indices, overlaps)
    groups = _group_words(words, span_indices, len(spans))
    yield from zip((span.id for span in spans), groups, strict=True)


def _resolve_overlaps(
    words: Sequence[Record],
    spans: Sequence[Utterance],
    span_indices: Sequence[int],
    overlaps: dict[int, list[int]],
) -> list[int]:
    """Return `span_indices` with each word of an overlap in the span where it has fewest errors.

    `overlaps` has the indices of the spans that contain a word, by word index. CTM does not record
    which of them produced the word. The search is greedy, as in the greedy form of ORC-WER.
    """
    references = [normalise_for_scoring(span.text or "") for span in spans]
    tokens = [normalise_for_scoring(word.text or "") for word in words]
    members: list[set[int]] = [set() for _ in spans]  # The word indices of each span.
    for word_index, span_index in enumerate(span_indices):
        members[span_index].add(word_index)

    def compute_added_cost(span_index: int, word_index: int, costs: tuple[int, int, int]) -> int:
        cost_with_word, cost_without_word = (
            Levenshtein.distance(
                references[span_index],
                [token for index in sorted(word_indices) for token in tokens[index]],
                weights=costs,
            )
            for word_indices in (members[span_index] | {word_index}, members[span_index])
        )
        return cost_with_word - cost_without_word

    best_indices = list(span_indices)
    for costs in _OVERLAP_PASS_COSTS:
        for word_index, candidates in overlaps.items():
            members[best_indices[word_index]].remove(word_index)
            added_costs = [compute_added_cost(index, word_index, costs) for index in candidates]
            best_indices[word_index] = candidates[added_costs.index(min(added_costs))]
            members[best_indices[word_index]].add(word_index)
    return best_indices


def _compute_midpoints(words: Sequence[Record]) -> Array:
    """Return each word's midpoint in seconds. That of an alternation is the latest of its words."""

    def compute_midpoint(word: Record) -> float:
        if word.alternatives:
            return max(compute_midpoint(part) for branch in word.alternatives for part in branch)
        start, end = word.start or 0.0, word.end or 0.0
        return start + round(end - start, TIME_DECIMALS) / 2

    return np.array(list(map(compute_midpoint, words)))


def _group_words(
    words: Sequence[Record], group_indices: Sequence[int], group_count: int
) -> list[list[Record]]:
    groups: list[list[Record]] = [[] for _ in range(group_count)]
    for word, index in zip(words, group_indices, strict=True):
        groups[index].append(word)
    return groups
