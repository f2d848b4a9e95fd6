"""The Utterance record, which identifies the audio to process, and the assignment of its id."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import quote

from asrlm.utils.errors import InputError
from asrlm.utils.files import JsonValue, derive_utterance_id, make_id

_MAX_OFFSET_SECONDS = 1e9


class SpanOrigin(NamedTuple):
    """Where in a recording an utterance starts. The field names are also keys of stored JSON."""

    recording_id: str
    channel: int = 1  # 1-based.
    offset: float = 0.0  # In seconds from the start of the recording.

    @classmethod
    def from_json(cls, value: JsonValue) -> "SpanOrigin":
        """Return the origin that is stored as a list of its fields, or raise InputError."""
        match value:
            case [str(recording_id), int(channel), int(offset) | float(offset)] if (
                recording_id.strip() and channel >= 1 and 0 <= offset <= _MAX_OFFSET_SECONDS
            ):
                return cls(recording_id, int(channel), float(offset))
        raise InputError(f"expected an origin [recording id, channel, offset], got {value!r:.60}")


@dataclass(frozen=True, slots=True)
class Utterance:
    """An audio file, or a time span of one, with its optional reference text and speaker."""

    id: str  # Identifies it in outputs and references.
    path: str  # The audio file.
    start: float = 0.0  # In seconds.
    end: float | None = None  # In seconds. None is the end of the file.
    text: str | None = None  # The reference transcript.
    speaker: str | None = None  # The speaker's id.
    channel: int | None = None  # 1-based. None mixes all channels.
    # The id of the whole file, as in CTM. If it is None, `assign_unique_ids` derives it.
    recording_id: str | None = field(default=None, compare=False)

    @property
    def origin(self) -> SpanOrigin | None:
        """Its position in its recording, or None if it is the recording itself."""
        origin = SpanOrigin(self.recording_id or self.id, self.channel or 1, self.start)
        return None if origin == SpanOrigin(self.id) else origin


def assign_unique_ids(utterances: Iterable[Utterance]) -> list[Utterance]:
    """Return `utterances` without duplicates, and with new ids for those whose ids collide.

    Duplicates have the same id, path and times, and the last one's fields are kept. Different files
    with the same id get their paths as ids. Spans of one file with the same id get their times as
    a suffix. Each file also gets a unique `recording_id`. Raises InputError if ids still collide.
    """
    utterances_by_span = {
        (utterance.id, utterance.path, utterance.start, utterance.end): utterance
        for utterance in utterances
    }
    utterances = list(utterances_by_span.values())

    paths = [utterance.path for utterance in utterances]
    ids = _replace_shared_ids([utterance.id for utterance in utterances], paths)
    recording_ids = _replace_shared_ids(_derive_recording_ids(utterances), paths)
    utterances = [
        replace(utterance, id=utterance_id, recording_id=recording_id)
        for utterance, utterance_id, recording_id in zip(
            utterances, ids, recording_ids, strict=True
        )
    ]

    span_counts = Counter(utterance.id for utterance in utterances)
    utterances = [
        _with_times_in_id(utterance) if span_counts[utterance.id] > 1 else utterance
        for utterance in utterances
    ]

    for utterance_id, count in Counter(utterance.id for utterance in utterances).most_common(1):
        if count > 1:
            raise InputError(
                f"{count} utterances would have the id {utterance_id}; process them separately"
            )
    return utterances


def _derive_recording_ids(utterances: Sequence[Utterance]) -> list[str]:
    """Return each utterance's `recording_id`, or else its file's stem if it is a span, or its id.

    A manifest also gives the duration of a whole file, so an end alone does not mark a span.
    """
    has_offsets = any(utterance.start for utterance in utterances)

    def derive_recording_id(utterance: Utterance) -> str:
        is_span = utterance.start > 0 or (has_offsets and utterance.end is not None)
        return derive_utterance_id(utterance.path) if is_span else utterance.id

    return [utterance.recording_id or derive_recording_id(utterance) for utterance in utterances]


def _replace_shared_ids(ids: list[str], paths: Sequence[str]) -> list[str]:
    """Return `ids`, with each one that several `paths` share replaced by its path."""
    # The second round separates paths such as `a b.wav` and `a_b.wav`, which the first equates.
    for make_path_id in (make_id, _make_escaped_id):
        file_counts = Counter(name for name, _ in set(zip(ids, paths, strict=True)))
        ids = [
            make_path_id(path.replace(os.sep, "/")) if file_counts[name] > 1 else name
            for name, path in zip(ids, paths, strict=True)
        ]
    return ids


def _make_escaped_id(path: str) -> str:
    """Return an id that no other path has, by percent-encoding whitespace."""
    return make_id(re.sub(r"[\s%]", lambda match: quote(match[0]), path))


def _with_times_in_id(utterance: Utterance) -> Utterance:
    """Append the start and the end in centiseconds, as Kaldi's recipes do in segment ids."""
    start = f"{utterance.start * 100:07.0f}"
    end = "end" if utterance.end is None else f"{utterance.end * 100:07.0f}"
    return replace(utterance, id=f"{utterance.id}-{start}-{end}")
