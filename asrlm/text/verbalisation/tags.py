"""Removal of transcribers' tags, such as `[noise]`, `<unintelligible>` and `(Applause.)`.

A tag describes the recording, and nobody says it. Brackets also enclose ordinary text, so each kind
needs its own evidence: one token in square, angle or curly brackets is a tag by its form, and
anything else only by its words.
"""

import re

from asrlm.text.verbalisation.word_lists import SENTENCE_STARTERS

_UNKNOWN_WORD_PATTERN = re.compile(r"<unk>", re.IGNORECASE)
# A corpus with a fixed vocabulary has far more <unk> for each tag, and a transcript fewer.
_MAX_UNKNOWN_WORDS_PER_TAG = 10
_LM_TOKENS = ("<unk>", "<s>", "</s>", "<space>")

_BRACKETED_PATTERN = re.compile(
    r"\[[^\[\]\n]{1,60}\]|<[^<>\n]{1,60}>|\{[^{}\n]{1,60}\}|\([^()\n]{1,60}\)"
)
_TAG_NAME_PATTERN = re.compile(r"/?[^\W\d][\w'-]*[./]?")
_PROPER_NAME_PATTERN = re.compile(r" [A-Z][a-z]+ .*[A-Z][a-z]")  # "[the Royal College of Music]".
_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_MAX_TAG_WORDS = 6

# Words that name a sound or a gap in a transcript.
_EVENT_PATTERN = re.compile(
    r"applau(?:se|d|ds|ding)|laugh(?:s|ing|ter)?|(?:chuckl|giggl|sneez|whistl|mumbl)(?:e|es|ing)"
    r"|(?:cough|sigh|cheer|gasp|groan|sniff|beep|click|shout|whisper|murmur|boo)(?:s|ing)?"
    r"|(?:clap|sob)(?:s|ping|bing)?|breath(?:s|es|ing)?|(?:in|ex)hales|cr(?:ies|ying)|sing(?:s|ing)"
    r"|ring(?:s|ing)|inaudible|unintelligible|indiscernible|indistinct|unclear|garbled|crosstalk"
    r"|overlapping|overspeaking|interruption|noises?|music|silence|pauses?|static|chatter|throat"
    r"|phonetic|sic|foreign|mic|microphone"
)
# Words that only qualify an event, as in "(Laughter and loud applause.)".
_QUALIFIER_PATTERN = re.compile(
    r"and|a|the|in|of|from|off|his|her|audience|crowd|all|both|background|loud|long|short|brief"
    r"|sustained|scattered|standing|soft|softly|upbeat|nervous|deep|heavy|clears|clearing|phone"
    r"|plays|playing|starts|stops|ends|continues|speak(?:s|ing)|speech|words?|language|question"
)


def remove_tags(text: str) -> str:
    """Return `text` with a space in place of each tag. Its line breaks are unchanged.

    `<unk>` is removed only from a text that is evidently a transcript, by its other tags. In Penn
    Treebank or WikiText it stands for a word, whose neighbours must not become adjacent.
    """
    tag_count = 0

    def replace_tag(match: re.Match[str]) -> str:
        nonlocal tag_count
        if not _is_tag(match):
            is_word_part = (
                match[0][0] == "[" and match[0][1:-1].isalpha() and _is_inside_word(match)
            )
            return match[0][1:-1] if is_word_part else match[0]
        tag_count += 1
        return " "

    if not any(bracket in text for bracket in "[<{("):
        return text
    text = _BRACKETED_PATTERN.sub(replace_tag, text)
    if tag_count:
        without_unknown_words, unknown_count = _UNKNOWN_WORD_PATTERN.subn(" ", text)
        if unknown_count <= _MAX_UNKNOWN_WORDS_PER_TAG * tag_count:
            return without_unknown_words
    return text


def _is_tag(match: re.Match[str]) -> bool:
    """Classify a match of _BRACKETED_PATTERN."""
    bracketed = match[0].lower()
    if bracketed in _LM_TOKENS:
        return False
    bracket, content = bracketed[0], bracketed[1:-1]
    words = _WORD_PATTERN.findall(content.replace("cross-talk", "crosstalk"))
    other_words = [word for word in words if not _EVENT_PATTERN.fullmatch(word)]
    names_event = len(other_words) < len(words) <= _MAX_TAG_WORDS
    if bracket == "(":
        return names_event and all(map(_QUALIFIER_PATTERN.fullmatch, other_words))
    if names_event:
        return not _PROPER_NAME_PATTERN.search(match[0])
    if bracket == "[" and (_is_inside_word(match) or content in SENTENCE_STARTERS):
        return False  # An editor's insertion, as in "[the] bill", is part of the sentence.
    return _TAG_NAME_PATTERN.fullmatch(content) is not None


def _is_inside_word(match: re.Match[str]) -> bool:
    """Return whether a letter adjoins the brackets, as in "walk[ed]" or "[T]he"."""
    start, end = match.span()
    return match.string[start - 1 : start].isalpha() or match.string[end : end + 1].isalpha()
