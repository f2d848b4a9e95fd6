"""The formats of NIST's scoring toolkit.

trn   WORDS (ID)
ctm   RECORDING CHANNEL START DURATION WORD [CONFIDENCE]
stm   RECORDING CHANNEL SPEAKER START END [<LABELS>] WORDS
"""

import re
from collections.abc import Iterator, Sequence
from string import ascii_lowercase

from asrlm.records.record import LineSource, Record, is_finite_number

COMMENT_PREFIX = ";;"
TIME_DECIMALS = 9  # Rounding to these removes the floating-point error of a sum of times.
# An id can have parentheses, as in talk_(1). Sphinx appends a score.
TRN_ID_PATTERN = re.compile(r"\(\s*((?:[^()\s]|\([^()\s]*\))+)(?:\s+-?\d+)?\s*\)$")

_FIELD_COUNT = 5  # The mandatory fields of a CTM or STM line.
_CTM_TIME_FIELDS = slice(2, 4)
_STM_TIME_FIELDS = slice(3, 5)

_ALTERNATION_TAGS = ("<ALT_BEGIN>", "<ALT>", "<ALT_END>")
_NULL_WORD = "@"
_EXCLUSION_MARKER = "ignore_time_segment_in_scoring"
_SENTENCE_BOUNDARY_PATTERN = re.compile(r"</?s>", re.IGNORECASE)
_CHANNEL_PATTERN = re.compile(r"[A-Za-z]|.*\d")
_CHANNEL_NUMBERS = {letter: str(number) for number, letter in enumerate(ascii_lowercase, 1)}
_STM_LABELS_PATTERN = re.compile(r"^<[^<>\s]*>(?:\s+|$)")
_WORD_TAGS_PATTERN = re.compile(r"(?<=[^\s\\]);+\w[\w;]*")  # As in WORD;TAG1;TAG2.


def read_trn(source: LineSource) -> Iterator[Record]:
    """Yield a record for each utterance."""
    for line_number, line in source.iter_lines(COMMENT_PREFIX):
        id_match = TRN_ID_PATTERN.search(line)
        if not id_match:
            raise source.make_error(line_number, "expected a trn line: WORDS (ID)")
        text = _SENTENCE_BOUNDARY_PATTERN.sub("", line[: id_match.start()]).strip()
        yield Record(line_number, text, id_match[1])


def read_stm(source: LineSource) -> Iterator[Record]:
    """Yield a record for each segment, in the order of the file."""
    for line_number, line in source.iter_lines(COMMENT_PREFIX):
        fields = line.split(maxsplit=_FIELD_COUNT)
        if not _has_numbers(fields, _STM_TIME_FIELDS):
            raise source.make_error(
                line_number, "expected an STM line: ID CHANNEL SPEAKER START END WORDS"
            )
        recording_id, channel, speaker, start, end, *rest = fields
        text = _remove_markup(_STM_LABELS_PATTERN.sub("", "".join(rest)))
        is_excluded = _EXCLUSION_MARKER in text.lower()
        yield Record(
            line_number,
            "" if is_excluded else text,
            recording_id,
            speaker=speaker,
            channel=channel,
            start=float(start),
            end=float(end),
            is_excluded=is_excluded,
        )


def read_ctm(source: LineSource) -> Iterator[Record]:
    """Yield a record for each word or alternation, in the order of the file."""
    branches: list[list[Record]] = []  # Of the alternation that is open, if any.
    opening_line_number = 0
    for line_number, line in source.iter_lines(COMMENT_PREFIX):
        fields = line.split()
        tag = fields[_FIELD_COUNT - 1].upper() if len(fields) >= _FIELD_COUNT else ""
        if tag not in _ALTERNATION_TAGS:
            word = _parse_ctm_word(source, line_number, fields)
            if not branches:
                yield word
            elif word.text:
                branches[-1].append(word)
        elif (tag == "<ALT_BEGIN>") == bool(branches):
            position = "inside another alternation" if branches else "without <ALT_BEGIN>"
            raise source.make_error(line_number, f"{tag} occurs {position}")
        elif tag == "<ALT_END>":
            if any(branches):
                yield _merge_branches(branches)
            branches = []
        else:
            opening_line_number = opening_line_number if branches else line_number
            branches.append([])
    if branches:
        raise source.make_error(opening_line_number, "<ALT_BEGIN> has no <ALT_END>")


def is_ctm_line(line: str) -> bool:
    """Return whether `line` has the syntax of CTM."""
    fields = line.split(maxsplit=_FIELD_COUNT)
    if len(fields) < _FIELD_COUNT:
        return False
    tag = fields[_FIELD_COUNT - 1].upper()
    return tag in _ALTERNATION_TAGS or _has_times(fields, _CTM_TIME_FIELDS)


def is_stm_line(line: str) -> bool:
    """Return whether `line` has the syntax of STM."""
    fields = line.split(maxsplit=_FIELD_COUNT)
    return _has_times(fields, _STM_TIME_FIELDS) and bool(_CHANNEL_PATTERN.fullmatch(fields[1]))


def normalise_channel(channel: str | None) -> str:
    """Return the name of a channel in lower case or, for a letter, its number from "1"."""
    name = str(channel).lower()
    return _CHANNEL_NUMBERS.get(name, name)


def _parse_ctm_word(source: LineSource, line_number: int, fields: Sequence[str]) -> Record:
    if len(fields) >= _FIELD_COUNT:
        recording_id, channel, start, duration, word = fields[:_FIELD_COUNT]
        if word == _NULL_WORD and start == "*":
            return Record(line_number, "", recording_id, channel=channel)
        if _has_numbers(fields, _CTM_TIME_FIELDS):
            text = "" if word == _NULL_WORD else _remove_markup(word)
            # Recognisers write negative durations too, which extend backwards from the start.
            end = round(float(start) + float(duration), TIME_DECIMALS)
            earlier, later = sorted((float(start), end))
            return Record(
                line_number,
                text,
                recording_id,
                channel=channel,
                start=earlier,
                end=later,
                confidence=_parse_confidence(fields),
            )
    raise source.make_error(line_number, "expected a CTM line: ID CHANNEL START DURATION WORD")


def _parse_confidence(fields: Sequence[str]) -> float | None:
    """Return the optional sixth field of a CTM line, unless it is `NA` or a log-domain score."""
    field = fields[_FIELD_COUNT] if len(fields) > _FIELD_COUNT else ""
    return float(field) if is_finite_number(field) and 0 <= float(field) <= 1 else None


def _merge_branches(branches: Sequence[Sequence[Record]]) -> Record:
    """Return one record that spans all branches, whose text has sclite's trn syntax."""
    words = [word for branch in branches for word in branch]
    texts = [" ".join(word.text or "" for word in branch) or _NULL_WORD for branch in branches]
    return words[0]._replace(
        text=f"{{ {' / '.join(texts)} }}" if len(texts) > 1 else texts[0],
        start=min(word.start or 0.0 for word in words),
        end=max(word.end or 0.0 for word in words),
        alternatives=tuple(map(tuple, branches)),
    )


def _remove_markup(text: str) -> str:
    """Return `text` without sentence boundaries and sclite's word tags."""
    if ";" in text:
        text = _WORD_TAGS_PATTERN.sub("", text).replace("\\;", ";")
    return _SENTENCE_BOUNDARY_PATTERN.sub("", text).strip()


def _has_numbers(fields: Sequence[str], time_fields: slice) -> bool:
    return len(fields) >= time_fields.stop and all(map(is_finite_number, fields[time_fields]))


def _has_times(fields: Sequence[str], time_fields: slice) -> bool:
    """Return whether both fields are numbers, and one has a decimal point."""
    return _has_numbers(fields, time_fields) and "." in "".join(fields[time_fields])
