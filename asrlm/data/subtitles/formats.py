"""SubRip and WebVTT files, from the words of one speaker or the turns of several."""

import re
from collections.abc import Iterable, Iterator

from asrlm.data.subtitles.options import SubtitleOptions
from asrlm.data.subtitles.segmentation import Cue, segment_words
from asrlm.data.subtitles.timing import schedule_cues
from asrlm.data.subtitles.tokens import TimedWord, compute_width

# The start of a tag (`<i>`, `{\an8}`, `{y:i}`) or of the timing arrow `-->`.
_SRT_MARKUP_PATTERN = re.compile(r"<|\{(?=\\|\w:)|--(?=>)")
_WORD_JOINER = "\u2060"
_VTT_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def format_subtitles(
    words: Iterable[TimedWord], output_format: str, options: SubtitleOptions, separator: str = " "
) -> Iterator[str]:
    """Yield the text of an "srt" or "vtt" file, one cue at a time. `separator` joins words."""
    return _format_cues(segment_words(words, options, separator), output_format, options)


def format_turn_subtitles(
    turns: Iterable[tuple[str, Iterable[TimedWord]]],
    output_format: str,
    options: SubtitleOptions,
    separator: str = " ",
) -> Iterator[str]:
    """Yield the same for (speaker, words) pairs. Each cue has one speaker, and names them."""
    cues = []
    for speaker, words in turns:
        indent = compute_width(_format_srt_label(speaker)) if output_format == "srt" else 0
        turn_cues = segment_words(words, options, separator, indent)
        cues += [cue._replace(speaker=speaker) for cue in turn_cues]
    cues.sort(key=lambda cue: cue.start)
    return _format_cues(cues, output_format, options)


def _format_cues(
    cues: Iterable[Cue], output_format: str, options: SubtitleOptions
) -> Iterator[str]:
    if output_format == "vtt":
        yield "WEBVTT\n\n"
    for cue_number, cue in enumerate(schedule_cues(cues, options), 1):
        text = "\n".join(cue.lines)
        timing = f"{_format_timestamp(cue.start)} --> {_format_timestamp(cue.end)}"
        if output_format == "vtt":
            voice_tag = f"<v {cue.speaker.translate(_VTT_ESCAPES)}>" if cue.speaker else ""
            yield f"{timing}\n{voice_tag}{text.translate(_VTT_ESCAPES)}\n\n"
        else:
            label = _format_srt_label(cue.speaker) if cue.speaker else ""
            # SRT has no escapes, so an invisible character breaks up anything that is markup.
            escaped_text = _SRT_MARKUP_PATTERN.sub(rf"\g<0>{_WORD_JOINER}", label + text)
            yield f"{cue_number}\n{timing.replace('.', ',')}\n{escaped_text}\n\n"


def _format_srt_label(speaker: str) -> str:
    return f"{speaker}: "


def _format_timestamp(time_seconds: float) -> str:
    """Format a time as HH:MM:SS.mmm."""
    total_seconds, milliseconds = divmod(round(time_seconds * 1000), 1000)
    total_minutes, seconds = divmod(total_seconds, 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}.{milliseconds:03}"
