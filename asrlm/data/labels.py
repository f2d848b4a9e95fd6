"""The output labels of a CTC acoustic model, and their mapping to the columns of its emissions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from asrlm.data.label_files import parse_label_mapping, read_label_file
from asrlm.data.tokens import EMPTY_TOKEN, WORDPIECE_MARKER, Token, TokenisationScheme
from asrlm.utils.errors import InputError, LabelError, add_error_context
from asrlm.utils.files import JsonValue, PathLike

DEFAULT_FRAME_SECONDS = 0.02

_MAX_FRAME_SECONDS = 10
_MAX_CACHED_SCHEMES = 4
# In order of preference, for models that have several. _ and - come last: they can be punctuation.
_BLANK_NAMES = (
    "<blank>",
    "<blk>",
    "<ctc_blank>",
    "<b>",
    "[blank]",
    "<pad>",
    "[pad]",
    "<eps>",
    "",
    "_",
    "-",
)
_SENTENCE_LABELS = frozenset(("<s>", "</s>", "<sos/eos>"))


@dataclass(frozen=True)
class Labels:
    """The names of the columns of an emissions matrix, with facts about the model behind it."""

    names: tuple[str, ...]  # In column order. The blank may be omitted.
    blank: int | None = None  # The blank's column; -1 is the last. `resolve_columns` infers None.
    frame_seconds: float | None = None  # The frame shift, if it is known.
    model: str | None = None  # The acoustic model's name, which selects default decoder weights.
    # Whether to override `scheme.is_unspaced`, for an utterance that the model writes unspaced.
    is_unspaced: bool = False

    def __post_init__(self) -> None:
        if not self.names or not all(isinstance(name, str) for name in self.names):
            raise InputError("the labels must be a non-empty list of strings")
        seconds = self.frame_seconds
        is_valid_shift = isinstance(seconds, int | float) and 0 < seconds <= _MAX_FRAME_SECONDS
        if seconds is not None and not is_valid_shift:
            raise InputError(
                f"frame_seconds must be a number > 0 and <= {_MAX_FRAME_SECONDS}, got {seconds!r}"
            )
        if self.blank is not None and not hasattr(self.blank, "__index__"):
            raise InputError(f"blank must be an integer index, got {self.blank!r}")
        if not isinstance(self.model, str | None):
            raise InputError(f"model must be a string, got {self.model!r:.40}")

    @classmethod
    def from_source(
        cls, source: "Labels | Sequence[str] | Mapping[str, JsonValue] | PathLike"
    ) -> "Labels":
        """Return labels from a list of names, a mapping of name to id, `to_json` output or a path.

        label_files.py lists the kinds of file, and of mapping.
        """
        if isinstance(source, Labels):
            return source
        if isinstance(source, str | os.PathLike):
            contents = read_label_file(source)
            with add_error_context(source):
                return cls(*contents)
        if isinstance(source, Mapping):
            return cls(*parse_label_mapping(source))
        return cls(tuple(source))

    def to_json(self) -> dict[str, object]:
        """Return the JSON object that files store, and that `from_source` accepts."""
        return {
            "model": self.model,
            "blank": self.blank,
            "frame_seconds": self.frame_seconds,
            "labels": list(self.names),
        }

    def resolve_columns(self, column_count: int) -> "Labels":
        """Return a copy with one name for each emissions column, and a non-negative `blank`.

        If there is one more column than names, it is the blank, by default the last. Otherwise an
        unspecified blank is identified by its name. Raises LabelError if the labels cannot match
        `column_count`.
        """
        names = _adapt_to_toolkit(self.names, column_count)
        blank = self.blank
        if blank is not None:
            if not -column_count <= blank < column_count:
                raise LabelError(f"blank is {blank}, but the emissions have {column_count} columns")
            blank = int(blank) % column_count
        if column_count == len(names) + 1:
            if blank is None:
                blank = len(names)
            # If the blank already has a name, the column without one is the last.
            is_blank_named = blank < len(names) and is_blank_name(names[blank])
            unnamed_column = len(names) if is_blank_named else blank
            names = (*names[:unnamed_column], "<blank>", *names[unnamed_column:])
        elif column_count != len(names):
            raise LabelError(
                f"the emissions have {column_count} columns but there are {len(names)} labels"
            )
        elif blank is None:
            blank = _find_blank_by_name(names)
        return replace(self, names=names, blank=blank)

    @property
    def scheme(self) -> TokenisationScheme:
        """The tokenisation scheme, inferred from the names other than the blank."""
        scheme = _infer_scheme(tuple(self.names), self.blank)
        return scheme._replace(is_unspaced=True) if self.is_unspaced else scheme

    def build_tokens(self) -> list[Token]:
        """Return the Token for each label, in column order."""
        scheme = self.scheme
        return [
            EMPTY_TOKEN if label == self.blank else scheme.make_token(name)
            for label, name in enumerate(self.names)
        ]


def is_blank_name(name: str) -> bool:
    """Return whether `name` is a conventional name for the CTC blank, ignoring case."""
    return name.lower() in _BLANK_NAMES


@lru_cache(_MAX_CACHED_SCHEMES)
def _infer_scheme(names: tuple[str, ...], blank: int | None) -> TokenisationScheme:
    """Return the scheme of the names other than the blank. It is slow for thousands of labels."""
    return TokenisationScheme.from_labels(
        [name for label, name in enumerate(names) if label != blank]
    )


def _adapt_to_toolkit(names: tuple[str, ...], column_count: int) -> tuple[str, ...]:
    """Return `names` without the labels that have no column, or with the one that NeMo omits."""
    surplus_count = len(names) - column_count
    if surplus_count == 1 and names[0] == "<eps>" and any(map(is_blank_name, names[1:])):
        return names[1:]  # The symbol table of a WFST, in which each id is its column plus 1.
    if surplus_count > 0 and _SENTENCE_LABELS.issuperset(names[column_count:]):
        return names[:column_count]  # A tokenizer appended them to the model's labels.
    # NeMo's vocab.txt has WordPiece's markers, and neither <unk> nor the blank.
    lacks_unknown_label = surplus_count == -2 and {"<unk>", "[UNK]"}.isdisjoint(names)
    if lacks_unknown_label and any(name.startswith(WORDPIECE_MARKER) for name in names):
        return ("<unk>", *names)
    return names


def _find_blank_by_name(names: Sequence[str]) -> int:
    lower_case_names = [name.lower() for name in names]
    for blank_name in _BLANK_NAMES:
        if blank_name in lower_case_names:
            return lower_case_names.index(blank_name)
    raise LabelError(
        "no label is named like a blank (<blank>, <pad>); pass the blank's index with `blank`"
    )
