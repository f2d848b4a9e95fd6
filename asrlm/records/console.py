"""What Whisper and its ports print to the console: `[00:00.000 --> 00:02.000] text`."""

import re
from collections.abc import Iterator, Sequence

from asrlm.records.record import LineSource, Record, is_majority

_TIME = r"(?:\d{1,4}:){0,2}\d{1,9}(?:[.,]\d+)?"
# whisper.cpp writes the hours, faster-whisper `[0.00s -> 2.00s]`, and WhisperX `Transcript:`.
_SEGMENT_PATTERN = re.compile(rf"(?:Transcript: )?\[ *({_TIME})s? *--?> *({_TIME})s? *\](.*)")
_LOG_LINE_PATTERN = re.compile(
    r"Detect(?:ing|ed) language|(?:whisper|ggml|output)_\w+ ?:|main:|system_info:"
    r"|.*\.py:\d+: \w*Warning:|warnings\.warn\(|Transcription results written to"
)
# whisper.cpp's label for a speaker or a change of speaker.
_SPEAKER_LABEL_PATTERN = re.compile(r"\(speaker [\d?]\)|\[SPEAKER_TURN\]")


def is_whisper_output(sample: Sequence[str]) -> bool:
    """Return whether most of the first lines of a file, except log messages, are segments."""
    lines = (line for line in sample if not _LOG_LINE_PATTERN.match(line))
    return is_majority(map(_SEGMENT_PATTERN.match, lines))


def read_whisper_output(source: LineSource) -> Iterator[Record]:
    """Yield a record without an id for each segment, in the order of the file."""
    for line_number, line in source.iter_lines():
        if segment := _SEGMENT_PATTERN.match(line):
            text = " ".join(_SPEAKER_LABEL_PATTERN.sub("", segment[3]).split())
            start, end = map(_parse_clock_time, segment.group(1, 2))
            yield Record(line_number, text, start=start, end=end)
        elif not _LOG_LINE_PATTERN.match(line):
            cause = f"expected [START --> END] TEXT, got {line!r:.60}"
            raise source.make_error(line_number, cause)


def _parse_clock_time(time: str) -> float:
    """Convert [[HOURS:]MINUTES:]SECONDS to seconds."""
    seconds = 0.0
    for field in time.replace(",", ".").split(":"):
        seconds = 60 * seconds + float(field)
    return seconds
