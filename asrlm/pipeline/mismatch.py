"""Noticing speech that an English-only acoustic model does not fit, such as another language.

Such a model still outputs English words, but it is unsure of nearly all of them.
"""

import logging
from statistics import fmean

from asrlm.data.presets import get_preset
from asrlm.data.transcript import Transcript

log = logging.getLogger(__name__)

_MAX_MISMATCH_CONFIDENCE = 0.55  # The mean over a segment's words.
_MIN_WORD_COUNT = 2
_MAX_WARNINGS = 3


def is_mismatched(model: str | None, transcript: Transcript) -> bool:
    """Return whether the model knows only English, and most words are probably wrong."""
    if not get_preset(model).is_english_only or len(transcript.words) < _MIN_WORD_COUNT:
        return False
    return fmean(word.confidence for word in transcript.words) < _MAX_MISMATCH_CONFIDENCE


class MismatchReporter:
    """Warns once about each of the first few recordings that are mismatched."""

    def __init__(self) -> None:
        self._reported_names: set[str] = set()

    def check(self, model: str | None, transcript: Transcript, name: str) -> None:
        """Report the recording `name` if `transcript`, the whole or a part of it, is mismatched."""
        if is_mismatched(model, transcript):
            self.report(name)

    def report(self, name: str) -> None:
        """Warn that the speech of the recording `name` does not fit the model."""
        if name in self._reported_names or len(self._reported_names) == _MAX_WARNINGS:
            return
        self._reported_names.add(name)
        is_last = len(self._reported_names) == _MAX_WARNINGS
        log.warning(
            "%s: the speech does not fit this English-only model, so most words may be wrong; "
            "for another language or difficult speech, use `model='granite'`%s",
            name,
            " (further recordings are not reported)" if is_last else "",
        )
