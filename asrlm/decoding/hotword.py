"""A hotword for contextual biasing, and its syntax as one line of text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from asrlm.utils.errors import InputError

MAX_HOTWORD_WEIGHT = 50  # In absolute value.
MAX_HOTWORDS = 100_000
MAX_HOTWORD_CHARACTERS = 1000  # Of the text, and of each spoken form.

# Spreadsheets can write a decimal comma, and U+2212 for the minus sign.
_NUMBER = r"[-+\u2212]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]\d+)?"
_NUMBER_PATTERN = re.compile(_NUMBER)
# A weight follows a tab or a colon, except a colon between digits, as in 3:30.
_WEIGHT_PATTERN = re.compile(rf"(?:\t|(?<!\d):|\s:|:\s)\s*({_NUMBER})\s*(?=$|\t|=)")
_FIELD_SEPARATOR_PATTERN = re.compile(r"[=|\t]")


@dataclass(frozen=True)
class Hotword:
    """A word or phrase that the decoder favours, or avoids if its weight is negative.

    Attributes:
        text: The word or phrase, as it is to be output.
        weight: The natural-log score that is added to a path for each match. With None, it is
            derived from the length of the text and the number of hotwords. The decoder can add to a
            positive weight, to offset the LM's cost of rare words.
        spoken: Other forms in which the acoustic model may emit it, such as "a t and t" for "AT&T".
            A single string is one form. The forms are stored as a tuple.
    """

    text: str
    weight: float | None = None
    spoken: Sequence[str] = ()

    def __post_init__(self) -> None:
        spoken = (self.spoken,) if isinstance(self.spoken, str) else tuple(self.spoken)
        object.__setattr__(self, "spoken", spoken)
        if not isinstance(self.text, str) or not self.text.strip():
            raise InputError(f"the text of a hotword must be a non-empty string, got {self.text!r}")
        if not all(isinstance(form, str) for form in spoken):
            raise InputError(f"the spoken forms of {self.text!r} must be strings, got {spoken!r}")
        for text in (self.text, *spoken):
            if len(text) > MAX_HOTWORD_CHARACTERS:
                raise InputError(
                    f"a hotword must have at most {MAX_HOTWORD_CHARACTERS:,} characters, got "
                    f"{len(text):,} in {text!r:.30}...; pass a long text as `context`"
                )
        weight = self.weight
        if not (weight is None or (isinstance(weight, Real) and abs(weight) <= MAX_HOTWORD_WEIGHT)):
            raise InputError(
                f"the weight of {self.text!r} must be a number in "
                f"[-{MAX_HOTWORD_WEIGHT}, {MAX_HOTWORD_WEIGHT}], got {weight!r}"
            )

    @classmethod
    def parse(cls, line: str) -> "Hotword":
        """Parse `TEXT [= SPOKEN | SPOKEN...] [: WEIGHT]`. A tab can replace `=`, `|` or `:`."""
        weight = None
        if match := _WEIGHT_PATTERN.search(line):
            weight = parse_weight(match[1])
            line = line[: match.start()] + line[match.end() :]
        fields = [" ".join(field.split()) for field in _FIELD_SEPARATOR_PATTERN.split(line.strip())]
        return cls(fields[0], weight, tuple(form for form in fields[1:] if form))


@dataclass(frozen=True)
class ContextTerm(Hotword):
    """A hotword that was found in a context text. The user did not list it, so it is weak."""

    weight: float | None = 1.0


def is_weight(text: str) -> bool:
    """Return whether `text` is a number that `parse_weight` accepts."""
    return bool(_NUMBER_PATTERN.fullmatch(text))


def parse_weight(text: str) -> float:
    """Return the value of a weight, which can have a decimal comma."""
    if not is_weight(text):
        raise InputError(f"a weight must be a number, got {text!r:.40}")
    return float(text.replace(",", ".").replace("\u2212", "-"))
