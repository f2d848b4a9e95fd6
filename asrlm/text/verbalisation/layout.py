"""Removal of page layout from plain text: hard line wrapping, hyphenation, headings and bullets.

A line break can end a sentence (a heading, a list item, one sentence per line) or fall inside one
(wrapped prose). The two are distinguished by punctuation, case and the estimated wrap width.
"""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

# Sentence-final punctuation, and any closing quotes or brackets, at the end of a line.
_FINAL_PUNCTUATION_PATTERN = re.compile(r"[.!?…。！？।؟][\s\"'”’»)\]_*]*$")
# A probable sentence boundary anywhere in a text.
_SENTENCE_END_PATTERN = re.compile(
    r"[.!?][\"'”’)]*(?:$| +\W?(?:[A-Z][a-z]|[^\0-~]))|[。।]", re.MULTILINE
)
_FINAL_TITLE_OR_INITIAL_PATTERN = re.compile(r"\b(?:Mrs?|Ms|Dr|St|Prof|[A-HJ-Z])\.$")
# The prefix of a WikiText or Markdown heading, a bullet, a block quote or a numbered item.
_MARKUP_PREFIX_PATTERN = re.compile(r"(?:(?:= ?)+ |#{1,6} |[-*•+>] +|\d{1,2}[.)] +(?=[A-Z]))")
_WORD_PATTERN = re.compile(r"\w+")

_LINE_JOINT = "\0"  # Marks a removed line break until hyphenation has been undone.
_LINE_END_CHARACTERS = 8  # The length of the suffix that is searched for final punctuation.
_MAX_PROSE_LINES_PER_SENTENCE = 8
_MAX_READ_AHEAD_LINES = 50

_WRAP_WIDTHS = range(30, 140)  # The plausible widths, in characters.
_WRAP_WIDTH_PERCENTILE = 95  # Of the line lengths.
# A line is full if it would exceed this fraction of the wrap width with the next word added.
_FULL_LINE_FRACTION = 0.75
# A line is broken if it has no final punctuation and the next line starts in lower case. Text is
# wrapped if this fraction of its broken lines is full, and those are over a fifth of all its lines.
_MIN_FULL_BROKEN_LINE_FRACTION = 0.8
_MAX_LINES_PER_FULL_LINE = 5


def read_to_sentence_end(lines: Iterator[str]) -> str:
    """Consume and return `lines` up to the first that ends a sentence, or at most 50 lines."""
    consumed_lines = []
    for line in islice(lines, _MAX_READ_AHEAD_LINES):
        consumed_lines.append(line)
        if _has_final_punctuation(line.rstrip()):
            break
    return "".join(consumed_lines)


def strip_markup(line: str) -> str:
    """Return a stripped line without the markup of a heading or a list item."""
    prefix = _MARKUP_PREFIX_PATTERN.match(line)
    return line[prefix.end() :].rstrip("= ") if prefix else line


def unwrap_paragraphs(text: str) -> list[str]:
    """Return one string for each paragraph, heading or list item of `text`, without markup.

    Text with few full stops is assumed to have one sentence per line, and its lines are kept.
    """
    lines = [" ".join(line.split()) for line in text.split("\n")]
    non_blank_lines = [line for line in lines if line]
    is_double_spaced = not any(map(all, pairwise(lines)))  # No two adjacent lines have text.
    if is_double_spaced:  # Blank lines then do not separate paragraphs.
        lines = non_blank_lines
    sentence_count = len(_SENTENCE_END_PATTERN.findall("\n".join(lines)))
    if sentence_count * _MAX_PROSE_LINES_PER_SENTENCE < len(non_blank_lines):
        return [strip_markup(line) for line in non_blank_lines]

    wrap_width = _estimate_wrap_width(lines)
    paragraphs: list[list[str]] = []
    previous_line = ""
    is_after_blank_line = False
    for line in lines:
        if not line:
            is_after_blank_line = True
            continue
        width = 0 if is_after_blank_line else wrap_width
        if previous_line and _should_join_lines(previous_line, line, paragraphs[-1], width):
            paragraphs[-1].append(line)
        else:
            paragraphs.append([strip_markup(line)])
        previous_line = line
        is_after_blank_line = False
    joined_text = "\n".join(_LINE_JOINT.join(paragraph) for paragraph in paragraphs)
    return _remove_hyphenation(joined_text).replace(_LINE_JOINT, " ").split("\n")


def _has_final_punctuation(line: str) -> bool:
    """Return whether `line` ends a sentence. The full stop of a title or an initial does not."""
    line_end = line[-_LINE_END_CHARACTERS:]
    if not _FINAL_PUNCTUATION_PATTERN.search(line_end):
        return False
    return not _FINAL_TITLE_OR_INITIAL_PATTERN.search(line_end)


def _is_line_full(line: str, next_line: str, wrap_width: int) -> bool:
    next_word = next_line.partition(" ")[0]
    return len(line) + 1 + len(next_word) > _FULL_LINE_FRACTION * wrap_width


def _estimate_wrap_width(lines: list[str]) -> int:
    """Return the width at which `lines` were hard-wrapped, or 0 if they were not.

    Wrapped text has many lines that break in mid-sentence, nearly all at about the same width.
    """
    lengths = sorted(len(line) for line in lines if line)
    width = lengths[len(lengths) * _WRAP_WIDTH_PERCENTILE // 100] if lengths else 0
    broken_pairs = [
        (line, next_line)
        for line, next_line in pairwise(lines)
        if line and next_line[:1].islower() and not _has_final_punctuation(line)
    ]
    full_count = sum(_is_line_full(line, next_line, width) for line, next_line in broken_pairs)
    is_wrapped = (
        width in _WRAP_WIDTHS
        and full_count >= _MIN_FULL_BROKEN_LINE_FRACTION * len(broken_pairs)
        and full_count * _MAX_LINES_PER_FULL_LINE > len(lengths)
    )
    return width if is_wrapped else 0


def _should_join_lines(line: str, next_line: str, paragraph: list[str], wrap_width: int) -> bool:
    """Return whether `next_line` continues the sentence in `line`, the last line of `paragraph`.

    `wrap_width` is 0 if the break between them cannot be due to hard wrapping.
    """
    if _MARKUP_PREFIX_PATTERN.match(next_line) or line.startswith(("=", "# ", "##")):
        return False
    if _FINAL_TITLE_OR_INITIAL_PATTERN.search(line[-_LINE_END_CHARACTERS:]):
        last_word = line.rpartition(" ")[2]
        if len(last_word) > len("A."):  # A title, which a name must follow.
            return True
    if _has_final_punctuation(line):
        # A sentence can continue after a quotation: `"Stop!"`, then `he said`.
        return next_line[0].islower() and line[-1] in "\"'”’" and wrap_width > 0
    if wrap_width and _is_line_full(line, next_line, wrap_width):
        return True
    # A lower-case line may be a normalised sentence, so join it only to a short capitalised one.
    is_capitalised = paragraph[0].lstrip("\"'“‘(")[:1].isupper()
    return (
        next_line[0].islower()
        and is_capitalised
        and len(paragraph) < _MAX_PROSE_LINES_PER_SENTENCE
        and " " in line
        and len(line) < _WRAP_WIDTHS.stop
    )


def _remove_hyphenation(text: str) -> str:
    """Rejoin the words that are hyphenated at a _LINE_JOINT.

    The hyphen is kept in a compound: a word whose halves occur elsewhere in `text`, but which does
    not itself occur without the hyphen.
    """
    if f"-{_LINE_JOINT}" not in text:
        return text
    remaining_text = re.sub(rf"\b\w+-{_LINE_JOINT}\w+", "", text)
    known_words = set(_WORD_PATTERN.findall(remaining_text.lower()))

    def join_halves(match: re.Match[str]) -> str:
        prefix = match[1].lower()
        suffix = match[2].lower()
        is_compound = (
            prefix + suffix not in known_words and prefix in known_words and suffix in known_words
        )
        return f"{match[1]}-{match[2]}" if is_compound else match[1] + match[2]

    return re.sub(rf"\b(\w+)-{_LINE_JOINT}([a-z]+)", join_halves, text)
