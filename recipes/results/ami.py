"""The references of AMI meetings, from the corpus's XML word annotations."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

SPEAKER_LETTERS = "ABCD"
MAX_PAUSE_SECONDS = 0.5  # A longer pause between two words starts a new segment.
SENTENCE_END_MARKS = (".", "?", "!")


@dataclass
class Segment:
    """A sentence of one speaker, or a part of one between pauses. Times are in seconds."""

    start: float
    end: float
    text: str


def read_segments(archive_path: Path, meeting_id: str) -> list[Segment]:
    """Return the segments of all speakers by start time. Overlapping ones stay whole."""
    segments = []
    with ZipFile(archive_path) as archive:
        for letter in SPEAKER_LETTERS:
            root = ElementTree.fromstring(archive.read(f"words/{meeting_id}.{letter}.words.xml"))
            segments += _group_words(root.iter("w"))
    return sorted(segments, key=attrgetter("start"))


def join_segments(segments: Iterable[Segment], start: float, end: float) -> str:
    """Return the text of the segments whose midpoints are between `start` and `end`."""
    return " ".join(
        segment.text for segment in segments if start <= (segment.start + segment.end) / 2 < end
    )


def _group_words(elements: Iterable[ElementTree.Element]) -> list[Segment]:
    """Group one speaker's <w> elements, which are words and punctuation marks, into segments."""
    segments: list[Segment] = []
    for element in elements:
        text = (element.text or "").replace("_", "")  # An acronym is annotated as T_V_.
        previous = segments[-1] if segments else None
        if element.get("punc"):
            if previous:
                previous.text += text
            continue
        # A word without times continues from the previous word.
        start = float(element.get("starttime", previous.end if previous else 0))
        end = float(element.get("endtime", start))
        if (
            previous is None
            or previous.text.endswith(SENTENCE_END_MARKS)
            or start - previous.end > MAX_PAUSE_SECONDS
        ):
            segments.append(Segment(start, end, text))
        else:
            previous.text += f" {text}"
            previous.end = end
    return segments
