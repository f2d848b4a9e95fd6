r"""Reading ARPA files.

The file is split into blocks of whole lines, which a kernel parses on several threads. An n-gram
line has the form `log10-probability word... [log10-backoff-weight]`. Values are clamped to
[-99, 99] (MAX_ABS_LOG10) and converted to natural logarithms.

The reader accepts the dialects of common toolkits: text before \data\, any whitespace between
fields, unsorted or duplicate n-grams, n-grams whose context is not listed, -inf as a value, special
tokens that are missing or in upper case, and counts in the header that are out of date.
"""

import logging
import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.rows import NgramRows, build_levels
from asrlm.lm.ngram.store import LN10, MAX_ABS_LOG10, MAX_ORDER, MIN_NONZERO_LOG_PROB, ZERO_LOG_PROB
from asrlm.runtime.float_parsing import LOWER_CASE_BIT, parse_float
from asrlm.runtime.jit import inline, kernel
from asrlm.runtime.parallel import map_in_threads
from asrlm.text.vocabulary import BOS, EOS, SPECIAL_TOKENS, UNK, Vocabulary
from asrlm.text.word_table import (
    NEWLINE,
    NOT_FOUND,
    WordTable,
    find_word,
    hash_word,
    is_whitespace,
    to_padded_bytes,
)
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import PathLike, open_text

log = logging.getLogger(__name__)

_BLOCK_CHARACTERS = 1 << 20
_HEADER_SECTION = 0  # The section between \data\ and the 1-grams.

_HEADING_PATTERN = re.compile(
    rb"\\(?:(?P<keyword>data|end)\\|(?P<order>\d{1,9})-grams:)[ \t]*$", re.IGNORECASE | re.MULTILINE
)
_COUNT_PATTERN = re.compile(rb"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", re.IGNORECASE)
_SECOND_FIELD_PATTERN = re.compile(rb"^[^\S\n]*\S+[^\S\n]+(\S+)", re.MULTILINE)

_PARSED, _MALFORMED, _UNKNOWN_WORD = range(3)  # The status codes of the line parser.
_MINUS, _LETTER_I = b"-i"


class _ArpaBlock(NamedTuple):
    """Consecutive whole lines from one section of an ARPA file."""

    section: int  # The order of the n-grams, or _HEADER_SECTION.
    first_line_number: int  # Counted from 1.
    lines: bytes  # UTF-8.


def read_arpa(path: PathLike) -> NgramLM:
    """Return the model in an ARPA file, which may be compressed.

    Raises:
        InputError: If the file is malformed or truncated.
    """
    declared_counts: dict[int, int] = {}
    rows_by_order: list[NgramRows] = []
    blocks: Iterable[_ArpaBlock]
    for section, blocks in groupby(_read_blocks(path), lambda block: block.section):
        if section == _HEADER_SECTION:
            header = b"".join(block.lines for block in blocks)
            declared_counts = {int(n): int(count) for n, count in _COUNT_PATTERN.findall(header)}
            continue
        expected_order = len(rows_by_order) + 1
        if section != expected_order:
            raise InputError(f"{path}: there is no \\{expected_order}-grams: section")
        if section == 1:
            blocks = list(blocks)  # They are read twice: for the vocabulary, then for the values.
            vocabulary, word_table = _build_vocabulary(b"".join(block.lines for block in blocks))
        parse_block = partial(_parse_block, path, word_table)
        rows_by_order.append(NgramRows.from_blocks(list(map_in_threads(parse_block, blocks))))
    _check_counts(path, rows_by_order, declared_counts)
    rows_by_order[0] = _add_missing_special_tokens(path, rows_by_order[0])
    with add_error_context(path):
        return NgramLM.from_levels(vocabulary, build_levels(rows_by_order, len(vocabulary)))


def _read_blocks(path: PathLike) -> Iterator[_ArpaBlock]:
    r"""Yield the lines between \data\ and \end\, without the section headings."""
    section = None  # Until \data\ is reached.
    line_number = 1
    with open_text(path) as file:
        while text := file.read(_BLOCK_CHARACTERS):
            data = (text + file.readline()).encode()
            start = 0
            for heading in _find_headings(data):
                keyword = (heading["keyword"] or b"").lower()
                order = int(heading["order"] or _HEADER_SECTION)
                if section is not None:
                    yield _ArpaBlock(section, line_number, data[start : heading.start()])
                    if keyword == b"end":
                        return
                line_number += data.count(b"\n", start, heading.end())
                if order > MAX_ORDER:
                    raise InputError(
                        f"{path}, line {line_number}: the order must be <= {MAX_ORDER}, got {order}"
                    )
                if section is not None or keyword == b"data":
                    section = order
                start = heading.end()
            if section is not None:
                if not data.endswith(b"\n"):
                    break  # Report the truncation, not a syntax error in the partial line.
                yield _ArpaBlock(section, line_number, data[start:])
            line_number += int(np.count_nonzero(np.frombuffer(data, np.uint8)[start:] == NEWLINE))
    if section is None:
        raise InputError(f"{path}: neither an asrlm model nor an ARPA file (no \\data\\ line)")
    raise InputError(f"{path}: the file is truncated (no \\end\\ line)")


def _find_headings(data: bytes) -> Iterator[re.Match[bytes]]:
    """Yield the section headings that have only whitespace before them on their line."""
    if b"\\" not in data:  # Much faster than the pattern, and true of almost every block.
        return
    for heading in _HEADING_PATTERN.finditer(data):
        line_start = data.rfind(b"\n", 0, heading.start()) + 1
        if not data[line_start : heading.start()].strip():
            yield heading


def _check_counts(
    path: PathLike, rows_by_order: list[NgramRows], declared_counts: dict[int, int]
) -> None:
    r"""Raise InputError for a missing section, and warn of one that is shorter than declared.

    The file has its \end\ line, so it is not truncated: recipes filter out lines with grep.
    """
    nonempty_orders = [order for order, count in declared_counts.items() if count]
    for order in range(1, max([1, *nonempty_orders]) + 1):
        if order > len(rows_by_order):
            raise InputError(f"{path}: there is no \\{order}-grams: section")
        actual = len(rows_by_order[order - 1].log_prob)
        expected = declared_counts.get(order, 0)
        if actual < expected:
            log.warning(
                "%s has %d of the %d %d-grams that its header declares; assuming that the others "
                "were filtered out",
                path,
                actual,
                expected,
                order,
            )


def _build_vocabulary(unigram_lines: bytes) -> tuple[Vocabulary, WordTable]:
    """Return the vocabulary, and a hash table from each word as written to its id.

    A special token in any letter case, such as <UNK>, maps to the id of its lower-case form.
    """
    word_table = WordTable()
    # Encoding adds each new word to the table.
    word_table.encode_lines(b" ".join(_SECOND_FIELD_PATTERN.findall(unigram_lines)))
    words = [
        word.lower() if word[0] == "<" and word.lower() in SPECIAL_TOKENS else word
        for word in word_table.words
    ]
    vocabulary = Vocabulary(list(dict.fromkeys(words)))
    if len(vocabulary) < len(words):
        word_table.slots["id"] = vocabulary.get_ids(words)[word_table.slots["id"]]
    return vocabulary, word_table


def _add_missing_special_tokens(path: PathLike, unigrams: NgramRows) -> NgramRows:
    """Return `unigrams` with a row for each special token that the file lacks, and warn of each."""
    nonzero_log_probs = unigrams.log_prob[unigrams.log_prob > MIN_NONZERO_LOG_PROB]
    if not len(nonzero_log_probs):
        raise InputError(f"{path}: there are no 1-grams with a non-zero probability")
    defaults = {
        UNK: (nonzero_log_probs.min(), "OOV words get the lowest unigram probability"),
        BOS: (ZERO_LOG_PROB, "sentences start in the empty context"),
        EOS: (0.0, "the end of a sentence gets probability 1"),
    }
    missing_ids = [word_id for word_id in defaults if word_id not in unigrams.words]
    added = NgramRows.from_words(np.array([missing_ids], np.int32))
    for row, word_id in enumerate(missing_ids):
        log_prob, consequence = defaults[word_id]
        added.log_prob[row] = log_prob
        log.warning("%s has no %s; %s", path, SPECIAL_TOKENS[word_id], consequence)
    return NgramRows.from_blocks([unigrams, added])


def _parse_block(path: PathLike, word_table: WordTable, block: _ArpaBlock) -> NgramRows:
    text = to_padded_bytes(block.lines)
    order = block.section
    line_count = np.count_nonzero(text == NEWLINE)
    rows = NgramRows.from_words(np.empty((order, line_count), np.int32))
    status, row_count, offset = _parse_lines(text, word_table.slots, rows)
    if status != _PARSED:
        line_number = block.first_line_number + block.lines.count(b"\n", 0, offset)
        if status == _UNKNOWN_WORD:
            cause = "a word is missing from the 1-grams"
        else:
            cause = f"expected a log-probability, {order} word(s) and an optional backoff weight"
        raise InputError(f"{path}, line {line_number}: {cause}")
    return NgramRows(rows.words[:, :row_count], rows.log_prob[:row_count], rows.backoff[:row_count])


@kernel
def _parse_lines(text: Array, word_slots: Array, rows: NgramRows) -> tuple[int, int, int]:
    """Parse each non-blank line into one row, and stop at the first error.

    `text` must come from `to_padded_bytes`, so that every line ends with a newline. Return the
    status, the number of rows filled and the offset reached.
    """
    offset = 0
    row = 0
    while offset < len(text):
        offset = _skip_blanks(text, offset)
        if text[offset] != NEWLINE:
            status, offset = _parse_line(text, offset, word_slots, rows, row)
            if status != _PARSED:
                return status, row, offset
            row += 1
        offset += 1
    return _PARSED, row, offset


@inline
def _parse_line(
    text: Array, offset: int, word_slots: Array, rows: NgramRows, row: int
) -> tuple[int, int]:
    """Fill one row. Return the status, and the offset of the newline or of the syntax error."""
    log10_prob, offset = _parse_log10(text, offset)
    has_only_known_words = True
    for column in range(len(rows.words)):
        offset = _skip_blanks(text, offset)
        if text[offset] == NEWLINE or math.isnan(log10_prob):
            return _MALFORMED, offset
        word_hash, offset = hash_word(text, offset)
        word = find_word(word_slots, word_hash)
        rows.words[column, row] = word
        has_only_known_words &= word != NOT_FOUND
    log10_backoff = 0.0
    offset = _skip_blanks(text, offset)
    if text[offset] != NEWLINE:
        log10_backoff, offset = _parse_log10(text, offset)
        offset = _skip_blanks(text, offset)
    if text[offset] != NEWLINE or math.isnan(log10_backoff):
        return _MALFORMED, offset
    rows.log_prob[row] = _to_natural_log(log10_prob)
    rows.backoff[row] = _to_natural_log(log10_backoff)
    status = _PARSED if has_only_known_words else _UNKNOWN_WORD
    return status, offset


@inline
def _parse_log10(text: Array, offset: int) -> tuple[float, int]:
    """Return the value of the field at `offset`, or NaN if it is malformed, and the offset reached.

    A field that starts with -i or -I is read as -inf.
    """
    if text[offset] == _MINUS and text[offset + 1] | LOWER_CASE_BIT == _LETTER_I:
        _, field_end = hash_word(text, offset)  # Only skips the field.
        return -math.inf, field_end
    value, offset = parse_float(text, offset)
    return (value if is_whitespace(text[offset]) else math.nan), offset


@inline
def _to_natural_log(log10: float) -> float:
    return min(max(log10, -MAX_ABS_LOG10), MAX_ABS_LOG10) * LN10


@inline
def _skip_blanks(text: Array, offset: int) -> int:
    """Return the offset of the next byte that is a newline or is not whitespace."""
    while text[offset] != NEWLINE and is_whitespace(text[offset]):
        offset += 1
    return offset
