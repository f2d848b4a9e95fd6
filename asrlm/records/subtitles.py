"""SubRip, WebVTT and SubStation Alpha subtitles, parsed by pysubs2 and reduced to their words."""

import html
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from asrlm.records.record import LineSource, Record, is_majority
from asrlm.utils.errors import InputError, summarise_error

_VTT_SIGNATURE = "WEBVTT"
_ASS_SIGNATURE = "[Script Info]"
_MAX_LINES_TO_FIRST_CUE = 5
_MAX_TRANSITION_SECONDS = 0.05  # YouTube repeats each line in a cue of 10 ms.

_TIMING = r"[ \t]*\d+:\d[\d:.,]*[ \t]*-+ ?>"
_TIMING_PATTERN = re.compile(_TIMING)
_METADATA_BLOCK_PATTERN = re.compile(
    rf"(?<=\n\n)(?:NOTE|STYLE|REGION)(?:[ \t].*)?(?:\n(?!{_TIMING}).+)*$", re.MULTILINE
)
# The position before a timing line, with the cue's number or identifier if it has one.
_CUE_START_PATTERN = re.compile(
    rf"^(?:[ \t]*\d+\n|(?<=\n\n)(?:\d+\n+|(?!{_TIMING}).+\n))?({_TIMING})", re.MULTILINE
)
_WORD_TIMESTAMP_PATTERN = re.compile(r"<\d+:[\d:.,]+>")
_VOICE_PATTERN = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
# Other text in angle brackets or braces, such as <unk>, is a transcriber's tag and is kept.
_STYLING_PATTERN = re.compile(
    r"<rt\b[^<>]*>[^<]*|</?(?:[bcisuv]|em|font|lang|rt|ruby|span|strong)(?:[\s.][^<>]*)?>"
    r"|\{(?:\\|\w:)[^{}]*\}",
    re.IGNORECASE,
)
_LINE_BREAK_PATTERN = re.compile(r"\\[Nn]|<br ?/?>")
_ENTITY_PATTERN = re.compile(r"&#?\w{1,30};")
# A change of speaker, a music note, a direction mark, or the word joiner that escapes markup.
_UNSPOKEN_PATTERN = re.compile(r"^\s*[-–—](?!\d)|>>+|[♪♫\u200e\u200f\u2060]")
_SPEAKER_LABEL_PATTERN = re.compile(r"([^\s:]+(?: [^\s:]+){0,3}): (.*)")


class _Cue(NamedTuple):
    line_number: int
    start: float  # In seconds.
    end: float  # In seconds.
    speaker: str | None
    lines: list[str]  # Without markup; none is blank.


def detect_subtitle_format(sample: Sequence[str]) -> str | None:
    """Return "vtt", "ass" or "srt" if the first lines of a file have that syntax."""
    if sample and sample[0].startswith(_VTT_SIGNATURE):
        return "vtt"
    if sample and sample[0] == _ASS_SIGNATURE:
        return "ass"
    timing_lines = filter(_TIMING_PATTERN.match, sample[:_MAX_LINES_TO_FIRST_CUE])
    if not (timing_line := next(timing_lines, None)):
        return None
    has_hours = timing_line.partition(">")[0].count(":") > 1
    return "srt" if has_hours else "vtt"


def read_subtitles(source: LineSource) -> Iterator[Record]:
    """Yield a record without an id for each cue that has text, in time order."""
    cues = sorted(_parse_cues(source), key=lambda cue: cue.start)
    cues = [cue for cue in _remove_rolling_lines(cues) if cue.lines]
    texts = [" ".join(cue.lines) for cue in cues]
    labels = list(map(_SPEAKER_LABEL_PATTERN.fullmatch, texts))
    # One cue that starts with "Name: " may be spoken so. If all do, those are speaker labels.
    has_labels = len(cues) > 1 and all(labels)
    for cue, text, label in zip(cues, texts, labels, strict=True):
        speaker, text = label.groups() if label and has_labels else (cue.speaker, text)
        yield Record(cue.line_number, text, speaker=speaker, start=cue.start, end=cue.end)


def _parse_cues(source: LineSource) -> Iterator[_Cue]:
    import pysubs2

    subtitle_format = detect_subtitle_format(source.sample)
    text = "\n".join(line.rstrip() for line in source.iter_raw_lines())
    if subtitle_format is None:
        if source.sample:
            raise source.make_error(1, "expected subtitles, with timing lines START --> END")
        return
    if subtitle_format == "ass":
        lines = enumerate(text.split("\n"), 1)
        line_numbers = [number for number, line in lines if line.startswith("Dialogue:")]
    else:
        text = _WORD_TIMESTAMP_PATTERN.sub("", text)
        if subtitle_format == "vtt":
            text = _METADATA_BLOCK_PATTERN.sub(lambda block: "\n" * block[0].count("\n"), text)
        parser = pysubs2.formats.get_format_class(subtitle_format)
        line_numbers = _find_timing_lines(source, text, parser.TIMESTAMP)  # type: ignore[attr-defined]
        # pysubs2 takes an identifier for text of the previous cue, but drops a number that ends
        # a cue's lines. Ending each cue with a number protects its text from both.
        text = _CUE_START_PATTERN.sub(r"\n0\n\1", text) + "\n\n0\n"

    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and margins.
            subtitles = pysubs2.SSAFile.from_string(text, subtitle_format, keep_html_tags=True)
        events = [event for event in subtitles if not event.is_comment]
        numbered_events = list(zip(line_numbers, events, strict=True))
    except (pysubs2.Pysubs2Error, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{source.path}: invalid subtitles ({summarise_error(error)})") from None
    for line_number, event in numbered_events:
        voice = _VOICE_PATTERN.search(event.text)
        speaker = _unescape_entities(voice[1]) if voice else event.name or None
        cue_lines = _extract_lines(event.text)
        yield _Cue(line_number, event.start / 1000, event.end / 1000, speaker, cue_lines)


def _find_timing_lines(source: LineSource, text: str, timestamp: re.Pattern[str]) -> list[int]:
    """Return the numbers of the timing lines. pysubs2 would take an invalid one for text."""
    line_numbers = []
    for line_number, line in enumerate(text.split("\n"), 1):
        is_timing_line = bool(_TIMING_PATTERN.match(line))
        if is_timing_line != (len(timestamp.findall(line)) == 2):
            raise source.make_error(line_number, f"expected START --> END, got {line!r:.60}")
        if is_timing_line:
            line_numbers.append(line_number)
    return line_numbers


def _extract_lines(cue_text: str) -> list[str]:
    """Return the non-blank lines of a cue, without markup."""
    text = _STYLING_PATTERN.sub("", cue_text).replace("\\h", " ")
    lines = map(_unescape_entities, _LINE_BREAK_PATTERN.split(text))
    word_lists = (_UNSPOKEN_PATTERN.sub("", line).split() for line in lines)
    return [" ".join(words) for words in word_lists if words]


def _unescape_entities(text: str) -> str:
    # `html.unescape` alone would also convert names with no semicolon, as in "R&notes".
    return _ENTITY_PATTERN.sub(lambda entity: html.unescape(entity[0]), text)


def _remove_rolling_lines(cues: list[_Cue]) -> list[_Cue]:
    """Remove the lines that roll-up captions, such as YouTube's, repeat from the previous cue.

    In other subtitles, a repeated line was spoken twice and is kept.
    """
    pairs = [(previous, cue) for previous, cue in pairwise(cues) if previous.lines and cue.lines]
    overlaps = {cue.line_number: _count_overlap(previous, cue) for previous, cue in pairs}
    has_scrolling_cue = any(
        len(cue.lines) > overlaps[cue.line_number] or cue.end - cue.start < _MAX_TRANSITION_SECONDS
        for _, cue in pairs
        if overlaps[cue.line_number]
    )
    if not (has_scrolling_cue and is_majority(overlaps.values())):
        return cues
    return [cue._replace(lines=cue.lines[overlaps.get(cue.line_number, 0) :]) for cue in cues]


def _count_overlap(previous: _Cue, cue: _Cue) -> int:
    """Return the largest number of lines that both end `previous` and begin `cue`."""
    counts = range(min(len(previous.lines), len(cue.lines)), 0, -1)
    return next((count for count in counts if previous.lines[-count:] == cue.lines[:count]), 0)
