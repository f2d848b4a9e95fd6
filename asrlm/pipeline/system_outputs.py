"""One system's stored lattices, N-best lists or transcripts, as input to system combination."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from more_itertools import spy

from asrlm.data.transcript import Transcript, TranscriptDetails, Word
from asrlm.data.utterance import SpanOrigin
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.evaluation.transcripts import list_transcript_files, read_transcripts
from asrlm.lattice.combination.slots import SystemOutput
from asrlm.lattice.inputs import list_lattice_files
from asrlm.lattice.lattice import Lattice
from asrlm.lattice.reading import LatticeReader
from asrlm.pipeline.config import LatticeInputOptions
from asrlm.records.nist import normalise_channel
from asrlm.records.record import Record
from asrlm.text.normalisation import to_field
from asrlm.utils.errors import ErrorCollector, InputError

# A file that is detected as one of these is not a transcript, even if its lattice is malformed.
_UNAMBIGUOUS_LATTICE_FORMATS = ("slf", "kaldi")
_WORD_LEVEL_FORMAT = "ctm"


class StoredOutput(NamedTuple):
    """What a system recognised in one utterance."""

    id: str
    content: SystemOutput
    origin: SpanOrigin | None = None


class StoredSystem:
    """A system's outputs, which are read only as far as the id that is asked for.

    If all systems have the same order, memory therefore does not grow with an archive's size.
    """

    def __init__(
        self, outputs: Iterable[StoredOutput], input_paths: Sequence[str], omits_silence: bool
    ) -> None:
        self.input_paths = input_paths
        self.omits_silence = omits_silence  # Whether an absent utterance had no words, as in CTM.
        head, self._unread = spy(outputs, 2)
        self.is_single = len(head) == 1
        self.first_id = head[0].id if head else None
        self._passed: dict[str, StoredOutput] = {}  # Those that were read in search of another.

    def pop_output(self, utterance_id: str) -> StoredOutput | None:
        """Remove and return the output with this id, or None if there is none."""
        key = to_field(utterance_id)
        while key not in self._passed and (output := next(self._unread, None)):
            self._passed[to_field(output.id)] = output
        return self._passed.pop(key, None)

    def iter_remaining(self) -> Iterator[StoredOutput]:
        """Yield the outputs that have not been removed."""
        yield from self._passed.values()
        yield from self._unread


def open_systems(
    paths: Sequence[str], options: LatticeInputOptions, errors: ErrorCollector
) -> list[StoredSystem]:
    """Return a system for each file or directory. A malformed lattice is reported to `errors`."""
    sources = [_open_path(path, options, errors) for path in paths]
    # A channel that is silent for one system is absent from its CTM, so all are consulted.
    channels: dict[str | None, set[str]] = defaultdict(set)
    for source in sources:
        if isinstance(source, TranscriptTable) and source.format == _WORD_LEVEL_FORMAT:
            for records in source.records.values():
                channels[records[0].id].add(normalise_channel(records[0].channel))
    multichannel_ids = {key for key, names in channels.items() if len(names) > 1}

    systems = []
    for path, source in zip(paths, sources, strict=True):
        if isinstance(source, TranscriptTable):
            input_paths = list(map(os.fspath, list_transcript_files(path)))
            outputs = _iter_transcripts(source, multichannel_ids)
            systems.append(StoredSystem(outputs, input_paths, source.format == _WORD_LEVEL_FORMAT))
        else:
            systems.append(source)
    return systems


def _open_path(
    path: str, options: LatticeInputOptions, errors: ErrorCollector
) -> StoredSystem | TranscriptTable:
    """Return the path's lattices or, if it does not start with one, its transcripts."""
    reader = LatticeReader(**asdict(options))
    try:
        files = list_lattice_files([path])
    except InputError:  # A directory can also hold a transcript for each recording.
        return read_transcripts(path, hypotheses=True)
    head, items = spy(reader.read(files), 2)
    has_lattices = any(isinstance(item, Lattice) for item in head)
    if not has_lattices and reader.format not in _UNAMBIGUOUS_LATTICE_FORMATS:
        return read_transcripts(path, hypotheses=True)
    seen_ids = set()

    def convert_item(item: Lattice | InputError) -> StoredOutput:
        if isinstance(item, InputError):
            raise item
        if item.id in seen_ids:
            raise InputError(f"{path}: the id {item.id} occurs more than once")
        seen_ids.add(item.id)
        return StoredOutput(item.id, item, item.origin)

    input_paths = [os.fspath(file) for file in (*files, options.words) if file]
    return StoredSystem(errors.map_skipping_errors(convert_item, items), input_paths, False)


def _iter_transcripts(
    table: TranscriptTable, multichannel_ids: Collection[str | None]
) -> Iterator[StoredOutput]:
    if table.format != _WORD_LEVEL_FORMAT:
        yield from (StoredOutput(utterance_id, text) for utterance_id, text in table.items())
        return
    for records in table.records.values():
        recording_id, channel = str(records[0].id), records[0].channel
        suffix = f"-{normalise_channel(channel)}" if recording_id in multichannel_ids else ""
        origin = SpanOrigin(recording_id, channel or 1)
        yield StoredOutput(recording_id + suffix, _build_transcript(records), origin)


def _build_transcript(records: Sequence[Record]) -> Transcript:
    """Return the words of CTM records. Of an alternation, the first branch is taken."""
    words = []
    for record in records:
        for word in record.alternatives[0] if record.alternatives else [record]:
            confidence = 1.0 if word.confidence is None else word.confidence
            if word.text:
                start, end = word.start or 0.0, word.end or 0.0
                words.append(Word(word.text, start, end, confidence, confidence))
    details = TranscriptDetails(tuple(words), 0.0, {})
    return Transcript(" ".join(word.text for word in words), lambda: details)
