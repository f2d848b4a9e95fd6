"""Assignment of roles, such as the text and the id, to the columns of a table or to JSON keys.

A column gets its role from the caller, or else from its name, or else from its values. If that
leaves several candidates for the text, an error lists them, since a wrong one would change a WER
silently.
"""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from asrlm.records.kaldi import has_id_syntax
from asrlm.records.record import is_finite_number, is_majority
from asrlm.utils.errors import InputError

# A row of a table or a JSON object, by normalised column name. Without a header, the names are
# the column numbers from "1".
Row = Mapping[str, object]

# The names of each role, in order of precedence.
NEMO_AUDIO_NAMES = ("audio_filepath", "audio_filename")
_AUDIO_NAMES = (
    *NEMO_AUDIO_NAMES,
    *("wav_filename", "audio_path", "audio_file", "wav_path", "path", "file_path", "filepath"),
    *("file_name", "filename", "file", "audio", "wav"),
)
_ID_NAMES = ("id", "utt_id", "uttid", "utterance_id", "segment_id", "utterance", "utt", "key")
_SPEAKER_NAMES = ("speaker", "speaker_id", "spk_id", "spk", "client_id", "speaker_name")
_START_NAMES = ("offset", "start", "start_time", "begin_time", "begin")
_END_NAMES = ("end", "end_time", "stop")

_TEXT_SUFFIX = r"(_?(text|str|sentence|transcript|transcription|output))?"
_REFERENCE_PATTERN = re.compile(rf"(ref|references?|ground_?truth|gt|truth|gold){_TEXT_SUFFIX}")
_HYPOTHESIS_PATTERN = re.compile(
    rf"(hyps?|hypothes[ie]s|pred|predicted|predictions?|asr|decoded|recogni[sz]ed){_TEXT_SUFFIX}"
)
# A reference, unless another column is named as one; likewise for a hypothesis.
_TEXT_PATTERN = re.compile("text|txt|sentence|transcript|transcription|wrd")
# Used only if no other name matches.
_SECONDARY_TEXT_PATTERN = re.compile(
    r"(raw|original|normali[sz]ed)_(text|transcript|transcription)|text_(original|normali[sz]ed)"
    r"|target|target_text|caption|content"
)
_TEXT_PATTERNS = (_REFERENCE_PATTERN, _HYPOTHESIS_PATTERN, _TEXT_PATTERN, _SECONDARY_TEXT_PATTERN)

AUDIO_PATH_PATTERN = re.compile(
    r".*\.(wav|flac|mp3|ogg|oga|opus|m4a|aac|sph|aiff?|wma|amr|webm|mp4|mkv|mov|ark:\d+)",
    re.IGNORECASE,
)
# A run of non-spaces from a letter or digit on, or one character of an unspaced script.
_WORD_PATTERN = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|\w(?:\S*\w)?")
_MIN_SENTENCE_WORDS = 3  # A person's name can have two.
_MIN_SHARED_WORD_FRACTION = 0.3  # Of two transcripts of the same speech.
_MAX_LISTED_COLUMNS = 12


class Purpose(Enum):
    """What a file is read for, which decides between its columns of text."""

    REFERENCES = auto()
    HYPOTHESES = auto()
    SENTENCES = auto()  # For an LM. A row need not have text.
    CONTEXT = auto()  # As SENTENCES, but if the column is unclear, all that have words are used.
    AUDIO = auto()  # A list of audio files. Text is optional, and times must be valid.


class ColumnRequest(NamedTuple):
    """The caller's choice of columns, each by name or by number from 1. None is to detect it."""

    purpose: Purpose
    text: str | int | None = None
    id: str | int | None = None
    text_parameter: str = "text_column"  # The parameter that messages name for `text`.


class ColumnRoles(NamedTuple):
    """The name of the column for each role, or None."""

    texts: Sequence[str]  # Several only for a context, and none if the text is optional.
    id: str | None
    audio_paths: Sequence[str]  # A row's path is in the first of these that it has.
    speaker: str | None
    start: str | None
    end: str | None
    duration: str | None


def normalise_name(name: object) -> str:
    """Return a column's name in lower case, with an underscore between its words."""
    separated_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name))
    return "_".join(re.findall(r"[^\W_]+", separated_name.lower()))


def is_text_name(name: str) -> bool:
    """Return whether a normalised name is that of a column of text."""
    return any(pattern.fullmatch(name) for pattern in _TEXT_PATTERNS)


def is_known_name(name: str) -> bool:
    """Return whether a normalised name has any role."""
    metadata_names = (*_ID_NAMES, *_AUDIO_NAMES, *_SPEAKER_NAMES, *_START_NAMES, *_END_NAMES)
    return name in metadata_names or is_text_name(name)


class ColumnSelector:
    """Selects the columns of a table from a sample of its rows."""

    def __init__(self, rows: Sequence[Row], request: ColumnRequest) -> None:
        self._request = request
        self._names = list(dict.fromkeys(name for row in rows for name in row))
        self._has_header = not all(map(str.isdecimal, self._names))
        # The non-empty strings of each column.
        self._values: dict[str, list[str]] = {name: [] for name in self._names}
        for row in rows:
            for name, value in row.items():
                if isinstance(value, str) and value:
                    self._values[name].append(value)
        self._nested_names = {
            name for row in rows for name, value in row.items() if isinstance(value, list | dict)
        }

    def select_roles(self) -> ColumnRoles:
        """Return the roles. Raise InputError if the text or the audio is needed and unclear."""
        audio_names = self._find_audio_columns()
        id_name = self._find_id_column(audio_names)
        text_names = self._select_text_columns([id_name, *audio_names])
        if self._request.purpose is Purpose.AUDIO and not (audio_names or id_name):
            raise InputError(
                f"no column names the audio files among {_format_names(self._names)}; "
                "name one 'audio_filepath'"
            )

        start_name = self._find_named_column(_START_NAMES)
        end_name = self._find_named_column(_END_NAMES)
        paths = self._values.get("file_name", [])
        if audio_names == ["file_name"] and end_name and len(set(paths)) == len(paths):
            # In an audiofolder of clips, the times refer to the recordings that they are cut from.
            start_name = end_name = None
        # Other tools state the duration of a whole file, often in milliseconds or samples.
        has_duration = start_name or any(name in NEMO_AUDIO_NAMES for name in audio_names)
        duration_name = "duration" if has_duration and not end_name else None
        speaker_name = self._find_named_column(_SPEAKER_NAMES)
        return ColumnRoles(
            text_names, id_name, audio_names, speaker_name, start_name, end_name, duration_name
        )

    def _find_named_column(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if name in self._values), None)

    def _find_requested_column(self, column: str | int, parameter: str) -> str:
        name = normalise_name(column)
        if name in self._values:
            return name
        for number, numbered_name in enumerate(self._names, 1):
            if name == str(number):
                return numbered_name
        raise InputError(
            f"`{parameter}` must be one of {_format_names(self._names)}, got {column!r}"
        )

    def _find_audio_columns(self) -> list[str]:
        """Return the columns of audio paths: those of NeMo, or else at most one."""
        named = [name for name in _AUDIO_NAMES if name in self._values]
        if nemo_names := [name for name in named if name in NEMO_AUDIO_NAMES]:
            return nemo_names
        with_suffixes = [
            name
            for name in (*named, *self._names)
            if is_majority(map(AUDIO_PATH_PATTERN.fullmatch, self._values[name]))
        ]
        return (with_suffixes or [name for name in named if self._values[name]])[:1]

    def _find_id_column(self, audio_names: Sequence[str]) -> str | None:
        if self._request.id is not None:
            return self._find_requested_column(self._request.id, "id_column")
        for name in _ID_NAMES:
            if name in self._values and name not in audio_names and not self._has_sentences(name):
                return name
        if len(self._names) < 2 or (audio_names and (self._has_header or "1" in audio_names)):
            return None
        # The first column of values that are distinct and have no spaces. After the first column,
        # or under an unknown name, they must also have digits and not be measurements.
        for name in self._names:
            values = self._values[name]
            if not values or len(set(values)) < len(values) or self._has_spaces(name):
                continue
            if name == "1":
                return name
            has_digits = all(re.search(r"\d", value) for value in values)
            if has_digits and not is_known_name(name) and not self._is_numeric(name):
                return name
        return None

    def _select_text_columns(self, key_names: Sequence[str | None]) -> list[str]:
        request = self._request
        if request.text is not None:
            return [self._find_requested_column(request.text, request.text_parameter)]
        candidates = self._find_text_candidates(key_names)
        if len(candidates) == 1:
            is_named = is_text_name(candidates[0])
            if is_named or request.purpose is not Purpose.CONTEXT:
                return candidates
        if request.purpose is Purpose.CONTEXT:
            return [name for name in self._names if self._has_words(name)]
        if request.purpose is Purpose.AUDIO:
            return []
        noun = request.purpose.name.lower()
        if candidates:
            cause = (
                f"the {noun} could be in any of the columns {self._describe_columns(candidates)}"
            )
        else:
            cause = f"no column is named as the {noun}, among {self._describe_columns(self._names)}"
        raise InputError(f"{cause}; choose one with `{request.text_parameter}`")

    def _find_text_candidates(self, key_names: Sequence[str | None]) -> list[str]:
        """Return the columns that could be the text. If they are identical, return one."""
        names = [
            name for name in self._names if name not in key_names and name not in self._nested_names
        ]
        # "utterance" names the text in some tables and the id in others.
        unknown_names = [name for name in names if name == "utterance" or not is_known_name(name)]
        candidates = self._find_text_by_name(names, unknown_names)
        if not candidates:
            candidates = self._find_text_by_content(unknown_names)
        are_identical = len({tuple(self._values[name]) for name in candidates}) == 1
        return candidates[:1] if are_identical else candidates

    def _find_text_by_name(self, names: Sequence[str], unknown_names: Sequence[str]) -> list[str]:
        references, hypotheses, texts, secondary_texts = (
            list(filter(pattern.fullmatch, names)) for pattern in _TEXT_PATTERNS
        )
        if "text" in texts and self._find_named_column(NEMO_AUDIO_NAMES):
            texts = ["text"]  # NeMo defines its meaning.
        match self._request.purpose:
            case Purpose.REFERENCES:
                return references or texts or secondary_texts
            case Purpose.SENTENCES | Purpose.CONTEXT:
                return references + texts or secondary_texts or hypotheses
            case Purpose.AUDIO:
                return texts or references or secondary_texts
        if hypotheses:
            return hypotheses
        # The text is probably the reference if another column transcribes the same speech.
        candidates = texts or secondary_texts
        return candidates + [
            name
            for name in unknown_names
            if any(self._share_words(name, other) for other in candidates or references)
        ]

    def _find_text_by_content(self, names: Sequence[str]) -> list[str]:
        # Single words may be speakers' names, beside a column of empty hypotheses.
        empty_names = [name for name in names[:-1] if not self._values[name]]
        names = [name for name in names if self._values[name] and not self._is_numeric(name)]
        with_sentences = list(filter(self._has_sentences, names))
        if with_sentences:
            return [
                name
                for name in names
                if name in with_sentences or self._share_words(name, with_sentences[0])
            ]
        if self._has_header:
            return []
        if names or self._request.purpose is Purpose.AUDIO:
            return empty_names + names
        return self._names[1:]  # A transcript can be a number.

    def _has_sentences(self, name: str) -> bool:
        word_counts = [len(_WORD_PATTERN.findall(value)) for value in self._values[name]]
        return sum(word_counts) >= _MIN_SENTENCE_WORDS * max(len(word_counts), 1)

    def _has_words(self, name: str) -> bool:
        """Return whether a column has anything but numbers, paths and ids."""
        values = self._values[name]
        is_key = is_majority(has_id_syntax(value) for value in values)
        return name in self._nested_names or not (is_key or self._is_numeric(name))

    def _has_spaces(self, name: str) -> bool:
        return any(" " in value for value in self._values[name])

    def _is_numeric(self, name: str) -> bool:
        return all(is_finite_number(value.replace(",", ".")) for value in self._values[name])

    def _share_words(self, name: str, other_name: str) -> bool:
        """Return whether two columns share enough words to be transcripts of the same speech."""
        words, other_words = (
            set(_WORD_PATTERN.findall(" ".join(self._values[column]).lower()))
            for column in (name, other_name)
        )
        shared_count = len(words & other_words)
        return shared_count > _MIN_SHARED_WORD_FRACTION * max(len(words), len(other_words))

    def _describe_columns(self, names: Sequence[str]) -> str:
        """List columns by name or, without a header, by number and first value."""
        if self._has_header:
            return _format_names(names)
        examples = {name: "".join(self._values[name][:1]) for name in names[:_MAX_LISTED_COLUMNS]}
        return ", ".join(f"{name} ({example[:20]!r})" for name, example in examples.items())


def _format_names(names: Sequence[str]) -> str:
    listed_names = ", ".join(repr(name[:40]) for name in names[:_MAX_LISTED_COLUMNS])
    return f"{listed_names}, ..." if len(names) > _MAX_LISTED_COLUMNS else listed_names
