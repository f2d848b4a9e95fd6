"""One transcript for a recording with a speaker on each channel: their turns, in time order.

Interleaving single words would make overlapping speech unreadable. Each channel is therefore cut
into phrases, at sentence ends and pauses, and whole phrases are ordered by their start. A
back-channel, such as "mm-hmm" while the other speaker continues, does not end that speaker's turn.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Unpack

from asrlm.data.subtitles.formats import format_turn_subtitles
from asrlm.data.subtitles.options import SubtitleArguments, SubtitleOptions
from asrlm.data.subtitles.tokens import estimate_speech_end
from asrlm.data.transcript import Transcript, Word
from asrlm.text.line_breaks import is_sentence_end
from asrlm.utils.errors import InputError

_PHRASE_PAUSE_SECONDS = 0.8  # A pause this long ends a phrase, and lets another speaker take over.
_MAX_BACK_CHANNEL_SECONDS = 1.0
_TIME_DECIMALS = 3


@dataclass(frozen=True)
class Turn:
    """Consecutive speech on one channel. The field names are also the keys of the JSON output."""

    channel: int  # From 1.
    speaker: str  # The channel's name.
    start: float  # In seconds. It can precede the end of the turn before.
    end: float  # In seconds.
    text: str
    words: tuple[Word, ...]


@dataclass(frozen=True)
class Conversation:
    """The turns of all channels of a recording, sorted by their start."""

    turns: tuple[Turn, ...]
    separator: str = " "  # Between words; empty for an unspaced script.

    @classmethod
    def from_channels(
        cls,
        transcripts: Sequence[Transcript] | Mapping[int, Transcript],
        channel_names: Sequence[str] = (),
    ) -> "Conversation":
        """Merge the transcripts of simultaneous channels, in order or by channel number from 1.

        `channel_names` are the speakers, from channel 1. A channel without one is "Channel N".
        """
        if isinstance(channel_names, str):
            raise InputError(f"`channel_names` must be a list of names, got {channel_names!r}")
        if not isinstance(transcripts, Mapping):
            transcripts = dict(enumerate(transcripts, 1))
        names = {channel: " ".join(name.split()) for channel, name in enumerate(channel_names, 1)}
        separator = " " if any(item.separator for item in transcripts.values()) else ""
        phrases = [
            phrase
            for channel, transcript in transcripts.items()
            for phrase in _iter_phrases(channel, transcript.words)
        ]
        phrases.sort(key=lambda phrase: phrase.words[0].start)
        turns = tuple(
            Turn(
                channel=channel,
                speaker=names.get(channel) or f"Channel {channel}",
                start=words[0].start,
                end=round(estimate_speech_end(words[-1]), _TIME_DECIMALS),
                text=separator.join(word.text for word in words),
                words=tuple(words),
            )
            for channel, words in _join_phrases(phrases)
        )
        return cls(turns, separator)

    @property
    def text(self) -> str:
        """A line `speaker: words` for each turn."""
        return "\n".join(f"{turn.speaker}: {turn.text}" for turn in self.turns)

    def srt(self, **options: Unpack[SubtitleArguments]) -> str:
        """Return SubRip subtitles that name each speaker. `options` are `Transcript.srt`'s."""
        return self.format_subtitles("srt", SubtitleOptions(**options))

    def vtt(self, **options: Unpack[SubtitleArguments]) -> str:
        """Return WebVTT subtitles with voice tags. `options` are `Transcript.srt`'s."""
        return self.format_subtitles("vtt", SubtitleOptions(**options))

    def format_subtitles(
        self, output_format: str, options: SubtitleOptions, offset: float = 0.0
    ) -> str:
        """Return the text of an "srt" or "vtt" file, with `offset` seconds added to its times."""
        turns = [
            (turn.speaker, [word.shift_times(offset) for word in turn.words]) for turn in self.turns
        ]
        return "".join(format_turn_subtitles(turns, output_format, options, self.separator))

    def __str__(self) -> str:
        return self.text


class _Span(NamedTuple):
    """Consecutive words of one channel: a phrase, or a turn that is being built."""

    channel: int
    words: list[Word]


def _iter_phrases(channel: int, words: Sequence[Word]) -> Iterator[_Span]:
    phrase: list[Word] = []
    for word in words:
        if not word.end:
            raise InputError("the words have no times, so they cannot be ordered into turns")
        if phrase and (_is_pause(phrase[-1], word) or is_sentence_end(phrase[-1].text, word.text)):
            yield _Span(channel, phrase)
            phrase = []
        phrase.append(word)
    if phrase:
        yield _Span(channel, phrase)


def _join_phrases(phrases: Sequence[_Span]) -> list[_Span]:
    """Return the turns for phrases that are sorted by their start."""
    turns: list[_Span] = []
    # The turns that can still grow, by channel: the floor holder's, then back-channels to it.
    open_turns: dict[int, _Span] = {}
    floor_channel = None
    for phrase in phrases:
        channel = phrase.channel
        floor_turn = open_turns.get(floor_channel or 0)
        if floor_turn and channel == floor_channel:
            if len(open_turns) > 1 and _is_pause(floor_turn.words[-1], phrase.words[0]):
                open_turns = {}  # The speaker waited, so what the others said was a reply.
        elif not (floor_turn and _is_back_channel(phrase, floor_turn)):
            floor_channel = channel
            # A speaker's back-channels open their turn, unless another speaker's came between.
            is_continued = channel in open_turns and open_turns[channel] is turns[-1]
            open_turns = {channel: turns[-1]} if is_continued else {}
        if channel not in open_turns:
            open_turns[channel] = _Span(channel, [])
            turns.append(open_turns[channel])
        open_turns[channel].words.extend(phrase.words)
    return turns


def _is_pause(word: Word, next_word: Word) -> bool:
    return next_word.start - estimate_speech_end(word) >= _PHRASE_PAUSE_SECONDS


def _is_back_channel(phrase: _Span, floor_turn: _Span) -> bool:
    """Return whether `phrase` is short and starts while `floor_turn` is being spoken."""
    start, end = phrase.words[0].start, estimate_speech_end(phrase.words[-1])
    is_overlapped = start < estimate_speech_end(floor_turn.words[-1])
    return is_overlapped and end - start <= _MAX_BACK_CHANNEL_SECONDS
