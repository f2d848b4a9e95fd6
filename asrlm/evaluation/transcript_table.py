"""The texts of one file or directory by utterance id, and their assembly from records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from asrlm.data.manifests import derive_record_ids
from asrlm.records.columns import ColumnRequest
from asrlm.records.formats import (
    MULTIPLE_RECORDING_FORMATS,
    SINGLE_RECORDING_FORMATS,
    read_records,
)
from asrlm.records.kaldi import split_table_line
from asrlm.records.record import LineSource, Record
from asrlm.utils.files import derive_utterance_id, strip_compression_suffix

_Utterance = tuple[str, Sequence[Record]]  # Its id, and its records in time order.


class TranscriptTable(dict[str, str]):
    """A dictionary from utterance id to text, with what else is known about its files.

    Attributes:
        format: The format in which the texts were read.
        has_ids: False if the ids are only line or row numbers, so that texts are paired by order.
        is_recording: Whether it is one recording, such as a subtitle file, whose id is only the
            stem of the file's name.
        is_split_by_time: Whether the utterances are the segments of STM, instead of its channels.
        default_normalise: The mode of `normalise` for these references if the caller names none.
        records: The records of each text, in time order: one utterance, or the words of CTM, the
            segments of STM or the cues of subtitles. Kaldi text and plain text have none.
        speakers: The speakers by utterance id; empty unless the files name one for every id.
    """

    def __init__(
        self, format: str, texts: Iterable[tuple[str, str]] = (), has_ids: bool = True
    ) -> None:
        super().__init__(texts)
        self.format = format
        self.has_ids = has_ids
        self.is_recording = False
        self.is_split_by_time = False
        self.default_normalise = "default"
        self.records: dict[str, Sequence[Record]] = {}
        self.speakers: dict[str, str] = {}

    def add_utterance(self, utterance_id: str, records: Sequence[Record]) -> None:
        """Set an utterance's text to that of `records`, and its speaker if they have only one."""
        self.records[utterance_id] = records
        self[utterance_id] = " ".join([record.text for record in records if record.text])
        speaker = records[0].speaker if records else None
        if speaker is not None and all(record.speaker == speaker for record in records):
            self.speakers[utterance_id] = speaker

    def add_file(self, source: LineSource, request: ColumnRequest) -> None:
        """Add the utterances of a file in the table's format. A repeated id is an error."""
        if self.format == "kaldi":  # Building records would double the time of reading it.
            for line_number, line in source.iter_lines():
                utterance_id, text = split_table_line(line)
                if utterance_id in self:
                    raise source.make_error(line_number, f"duplicate utterance id {utterance_id}")
                self[utterance_id] = text
            return
        for utterance_id, records in self._group_records(source, request):
            if utterance_id in self:
                line_number = records[0].line_number if records else 1
                raise source.make_error(line_number, f"duplicate utterance id {utterance_id}")
            self.add_utterance(utterance_id, records)

    def _group_records(self, source: LineSource, request: ColumnRequest) -> Iterable[_Utterance]:
        if self.format == "whole":
            records = [Record(line_number, line) for line_number, line in source.iter_lines()]
        else:
            records = list(read_records(source, self.format, request))
        if self.format in MULTIPLE_RECORDING_FORMATS:
            return _group_by_channel(records)
        if self.format == "trn":
            return ((str(record.id), [record]) for record in records)
        if any(record.id or record.audio_path for record in records):
            ids = derive_record_ids(source, records, self.format)
            return zip(ids, ((record,) for record in records), strict=True)

        has_times = records and all(record.start is not None for record in records)
        if has_times or self.format in ("whole", *SINGLE_RECORDING_FORMATS):
            self.is_recording = not self
            return [(derive_utterance_id(strip_compression_suffix(source.path)), records)]
        self.has_ids = self.has_ids and not records
        return ((str(number), [record]) for number, record in enumerate(records, len(self) + 1))


def _group_by_channel(records: Iterable[Record]) -> Iterator[_Utterance]:
    """Yield one utterance per recording or, if it has several channels, one per `ID-CHANNEL`."""
    records_by_channel: dict[tuple[str | None, str | None], list[Record]] = defaultdict(list)
    for record in records:
        records_by_channel[record.id, record.channel].append(record)
    channel_counts = Counter(recording_id for recording_id, _ in records_by_channel)
    for (recording_id, channel), channel_records in records_by_channel.items():
        suffix = "" if channel_counts[recording_id] == 1 else f"-{channel}"
        channel_records.sort(key=lambda record: record.start or 0.0)
        yield f"{recording_id}{suffix}", channel_records
