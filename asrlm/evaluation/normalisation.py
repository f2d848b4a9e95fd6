"""Text normalisation that is applied to references and hypotheses before they are aligned."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from asrlm.text.case import is_turkic, to_lower_case
from asrlm.text.scoring import load_scoring_rules
from asrlm.text.scripts import UNSPACED_CHARACTER

_DIGIT_PATTERN = re.compile(r"\d")
_NUMBER_WORD_PATTERN = re.compile(
    r"\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|hundred|thousand"
    r"|(?:twen|thir|four|for|fif|six|seven|eigh|nine)(?:teen|ty))\b"
)
_TAG_PATTERN = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}/]*\}")


@dataclass(frozen=True)
class TextNormaliser:
    """The rules for comparing words. The field names are keyword arguments of `wer`.

    `str()` gives the description that the reports print.
    """

    normalise: str = "default"  # "default", "case", "none" or "whisper".
    optional_words: bool = False  # A word in parentheses, like `(uh)`, is optional in either text.
    drop_tags: bool = False  # Remove tags like `[noise]`, `<unk>` and `{cough}`.
    split_characters: bool = False  # Treat each character of an unspaced script as a word.
    language: str | None = None  # A code such as "tr", which selects the case mapping.

    def __post_init__(self) -> None:
        load_scoring_rules(self.normalise)  # Validates the mode.

    def __str__(self) -> str:
        descriptions = [load_scoring_rules(self.normalise).description]
        if self._has_turkic_case:
            descriptions.append("I is the capital of the dotless ı")
        if self.optional_words:
            descriptions.append("words in parentheses are optional")
        if self.drop_tags:
            descriptions.append("tags in brackets are dropped")
        if self.split_characters:
            descriptions.append("each character of an unspaced script is a word")
        return "; ".join(descriptions)

    @cached_property
    def _has_turkic_case(self) -> bool:
        return is_turkic(self.language) and self.normalise != "none"

    def apply(self, text: str) -> str:
        """Return the normalised words of `text`, separated by single spaces."""
        if self.drop_tags:
            text = _TAG_PATTERN.sub(" ", text)
        if self._has_turkic_case:
            text = to_lower_case(text, self.language)
        text = load_scoring_rules(self.normalise).normalise_text(text)
        if self.split_characters:
            return " ".join(re.sub(UNSPACED_CHARACTER, r" \g<0> ", text).split())
        return text

    def count_number_mismatches(self, references: Iterable[str], hypotheses: Iterable[str]) -> int:
        """Count the pairs of normalised texts with digits in one and number words in the other.

        Only the default mode is meant to ignore formatting and still counts these as errors, so the
        result is 0 for the others.
        """
        if self.normalise != "default":
            return 0
        mismatch_count = 0
        for pair in zip(references, hypotheses, strict=True):
            without_digits = [text for text in pair if not _DIGIT_PATTERN.search(text)]
            if len(without_digits) == 1 and _NUMBER_WORD_PATTERN.search(without_digits[0]):
                mismatch_count += 1
        return mismatch_count


def extract_cer_characters(text: str) -> str:
    """Return the characters of a normalised text that count for CER.

    Spaces count, except those next to a character of an unspaced script.
    """
    if text.isascii():
        return text
    return re.sub(f"(?<={UNSPACED_CHARACTER}) | (?={UNSPACED_CHARACTER})", "", text)


def is_unspaced(text: str) -> bool:
    """Return whether more than a third of `text` is in scripts without spaces between words."""
    return not text.isascii() and 3 * len(re.findall(UNSPACED_CHARACTER, text)) > len(text)
