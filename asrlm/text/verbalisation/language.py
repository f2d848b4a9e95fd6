"""Language identification by counting common words, to decide whether the English rules apply."""

import re
from collections.abc import Sequence

from asrlm.text.verbalisation.word_lists import (
    AMBIGUOUS_ENGLISH_WORDS,
    COMMON_ENGLISH_WORDS,
    COMMON_FOREIGN_WORDS,
)

_SAMPLE_CHARACTERS = 20_000
# Running text of at least this many words is English only if this fraction are common words.
_MIN_RUNNING_TEXT_WORDS = 40
_MIN_COMMON_WORD_FRACTION = 0.03
_AMBIGUOUS_WORD_SCORE = 0.25
_SENTENCE_SCORE_MARGIN = 2  # The evidence needed for a sentence to differ from its document.
_VOCABULARY_SAMPLE_SIZE = 500
_MIN_ENGLISH_TO_FOREIGN_RATIO = 5

_WORD_PATTERN = re.compile(r"[^\W\d_¼½¾⅓⅔⅛²³µ]+")
_LATIN_LETTER_PATTERN = re.compile("[a-zA-Z]")
_UNAMBIGUOUS_ENGLISH_WORDS = COMMON_ENGLISH_WORDS - AMBIGUOUS_ENGLISH_WORDS


def is_english(text: str, *, is_running_text: bool = True) -> bool:
    """Return whether the start of `text` is English, which is the default without evidence.

    Long running text must also contain common English words. Pass `is_running_text=False` to omit
    that test, for example for a word list.
    """
    words = _WORD_PATTERN.findall(text[:_SAMPLE_CHARACTERS])
    if is_running_text and len(words) >= _MIN_RUNNING_TEXT_WORDS:
        common_word_count = sum(word.lower() in COMMON_ENGLISH_WORDS for word in words)
        if common_word_count < _MIN_COMMON_WORD_FRACTION * len(words):
            return False
    return _score_english(words) >= 0


def is_english_sentence(sentence: str, is_english_document: bool) -> bool:
    """Return whether `sentence` is English, assuming its document's language without evidence."""
    words = _WORD_PATTERN.findall(sentence)
    if not is_english_document:
        return _score_english(words) >= _SENTENCE_SCORE_MARGIN
    # An English sentence can quote foreign words, but it then contains English words too.
    if not _UNAMBIGUOUS_ENGLISH_WORDS.isdisjoint(words):
        return True
    return _score_english(words) > -_SENTENCE_SCORE_MARGIN and not _is_mostly_non_latin(words)


def is_foreign_utterance(text: str) -> bool:
    """Return whether a transcript, however short, has more evidence against English than for it."""
    return _score_english(_WORD_PATTERN.findall(text)) < 0


def is_english_vocabulary(words: Sequence[str]) -> bool:
    """Return whether an LM with these words, the most frequent first, knows English alone."""
    sample = {word.lower() for word in words[:_VOCABULARY_SAMPLE_SIZE]}
    english_count = len(sample & _UNAMBIGUOUS_ENGLISH_WORDS)
    foreign_count = len(sample & COMMON_FOREIGN_WORDS) + sum(not word.isascii() for word in sample)
    return english_count > _MIN_ENGLISH_TO_FOREIGN_RATIO * foreign_count


def _score_english(words: list[str]) -> float:
    """Return the count of common English words minus that of foreign words, excluding names.

    An English word that other languages share counts as a fraction. Non-ASCII words are foreign.
    """
    score = 0.0
    for index, word in enumerate(words):
        lower_case_word = word.lower()
        if lower_case_word in COMMON_ENGLISH_WORDS:
            score += _AMBIGUOUS_WORD_SCORE if lower_case_word in AMBIGUOUS_ENGLISH_WORDS else 1
        elif lower_case_word in COMMON_FOREIGN_WORDS or not lower_case_word.isascii():
            is_name = index > 0 and word.istitle() and _LATIN_LETTER_PATTERN.search(lower_case_word)
            if not is_name:
                score -= 1
    return score


def _is_mostly_non_latin(words: list[str]) -> bool:
    non_latin_count = sum(not _LATIN_LETTER_PATTERN.search(word) for word in words)
    return 2 * non_latin_count > len(words)
