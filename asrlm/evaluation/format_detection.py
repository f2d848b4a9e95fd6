"""Distinguishing Kaldi text (`ID words`) from plain lines among the files of an evaluation.

Other formats have a syntax that identifies them, but here the first field of a line can be an
utterance id or a word. Heuristics classify each file alone, and then across all files. A wrong
guess would silently change the WER, so an inconclusive case raises an error that asks for the
format.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from rapidfuzz.distance import Levenshtein

from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.records.nist import COMMENT_PREFIX, TRN_ID_PATTERN
from asrlm.records.record import LineSource, is_majority
from asrlm.text.normalisation import normalise_for_scoring
from asrlm.utils.errors import InputError

# Detection reads only a sample of each file.
_MAX_SAMPLE_LINES = 1000
_MAX_SAMPLE_FIELDS = 1000  # Of each line.
_MAX_SAMPLE_CHARACTERS = 1000  # Of each line, where two files are compared word by word.
_MAX_SHAPE_SAMPLE_LINES = 100  # For the statistics of word shapes.

_MIN_DISTINCT_IDS = 30  # This many sentences would not all begin with different words.
_MIN_LONG_LINE_WORDS = 1000  # In lines this long, one word more or less does not affect the WER.
_MIN_LINES_OF_BARE_IDS = 10  # This many numbers or letters, each alone on a line, are ids.
_LINES_PER_SENTENCE_START = 5  # Plain lines if more than 1 line in 5 begins like a sentence.
_LINES_PER_REPEATED_ID = 20  # Plain lines if more than 1 first field in 20 is a repeat.

_ID_PATTERN = re.compile(r".*[\d_].*|[a-z]", re.IGNORECASE)
_QUANTITY_PATTERN = re.compile(r"[-$£€]?\d[\d.,:]*(%|st|nd|rd|th|s|[ap]m)?", re.IGNORECASE)
_SENTENCE_PATTERN = re.compile(r"[A-Z][a-z]* [a-z].*[.?!]")
# A common first word of an English sentence, a contraction, or a word with punctuation.
_SENTENCE_START_PATTERN = re.compile(
    "an|and|are|as|at|but|can|did|do|for|he|hello|her|his|how|i|if|in|is|it|my|oh|on|please|she|so"
    "|thank|that|the|then|there|these|they|this|to|was|we|what|when|where|who|why|you|your"
    r"|\w+['\u2019]\w+|.*[^\d_][,.?!\u3002]|.*\uff0c.*",
    re.IGNORECASE,
)


def has_trn_syntax(file: LineSource) -> bool:
    """Return whether most lines end in parentheses, and the file is not Kaldi text.

    This accepts ids that `detect_format` could not distinguish from words, as in "well (laughs)".
    """
    lines = [line for line in file.sample if not line.startswith(COMMENT_PREFIX)]
    return is_majority(map(TRN_ID_PATTERN.search, lines)) and _classify_file(file) != "kaldi"


def infer_kaldi_or_lines(
    files: Sequence[LineSource], tables: Sequence[TranscriptTable], references: LineSource | None
) -> list[str]:
    """Return "kaldi" or "lines" for each of `files`, or raise InputError if that is ambiguous.

    `tables` are the other files of the same evaluation, whose format is known. `references` is
    used only to choose the advice in an error message.
    """
    formats = [_classify_file(file) for file in files]
    if all(file_format == "kaldi" for file_format in formats):
        return ["kaldi"] * len(files)
    first_fields = [_list_first_fields(file) for file in files]
    known_ids: set[str] = set()
    plain_texts: list[Iterable[str]] = []
    for table in tables:
        is_listed = any(not table.keys().isdisjoint(fields) for fields in first_fields)
        if table.has_ids and (is_listed or not table.is_recording):
            known_ids.update(table)
        else:
            plain_texts.append(table.values())
    for file, file_format, fields in zip(files, formats, first_fields, strict=True):
        if file_format == "kaldi":
            known_ids.update(fields)
        elif file_format == "lines":
            plain_texts.append(list(file.iter_raw_lines()))

    if known_ids:  # Some file has ids, so the others have them too unless they look like prose.
        for index, fields in enumerate(first_fields):
            if not fields or is_majority(field in known_ids for field in fields):
                formats[index] = "kaldi"
            elif formats[index] is None and known_ids.isdisjoint(fields):
                raise _make_ambiguity_error(files[index], references)
        return [file_format or "kaldi" for file_format in formats]

    if plain_texts:
        for file, file_format in zip(files, formats, strict=True):
            if file_format is None and _has_extra_first_field(file, plain_texts[0]):
                raise _make_ambiguity_error(file, references)
        return ["lines"] * len(files)

    if common_format := _infer_common_format(files[0], first_fields):
        return [common_format] * len(files)
    raise _make_ambiguity_error(files[0], references)


def _list_first_fields(file: LineSource) -> list[str]:
    return [line.split(maxsplit=1)[0] for _, line in file.iter_lines()]


def _classify_file(file: LineSource) -> str | None:
    """Return "kaldi" or "lines" from the evidence in `file` alone, or None if there is none."""
    lines = [line for _, line in islice(file.iter_lines(), _MAX_SAMPLE_LINES)]
    rows = [line.split(maxsplit=_MAX_SAMPLE_FIELDS)[:_MAX_SAMPLE_FIELDS] for line in lines]
    if _has_id_like_first_fields(rows) or _has_tab_after_first_field(lines, rows):
        return "kaldi"
    if _has_word_like_first_fields(lines, rows):
        return "lines"
    return None


def _has_tab_after_first_field(lines: list[str], rows: list[list[str]]) -> bool:
    """Return whether a tab follows the first field of most lines, and no line has two tabs."""
    if any(line.count("\t") > 1 for line in lines):
        return False
    return is_majority(
        [line.startswith(f"{row[0]}\t") for line, row in zip(lines, rows, strict=True)]
    )


def _has_id_like_first_fields(rows: list[list[str]]) -> bool:
    """Return whether the first fields have the syntax of ids, and the other fields do not.

    An id has a digit or an underscore, or is a single letter.
    """
    word_shape_counts = Counter(
        _compute_word_shape(word) for row in rows[:_MAX_SHAPE_SAMPLE_LINES] for word in row[1:]
    )
    word_count = word_shape_counts.total()

    def is_id_like(field: str) -> bool:
        if not _ID_PATTERN.fullmatch(field):
            return False
        # It is a word if most other fields have its shape, as in a transcript of digits.
        return 2 * word_shape_counts[_compute_word_shape(field)] <= word_count

    first_fields = [row[0] for row in rows]
    id_like_flags = [is_id_like(field) for field in first_fields]
    # A sentence can begin with a single letter or a quantity too, so those need more evidence.
    is_ambiguous = is_majority(
        [len(field) == 1 or bool(_QUANTITY_PATTERN.fullmatch(field)) for field in first_fields]
    )
    if not is_ambiguous:
        return is_majority(id_like_flags)
    are_english_words = all(field.lower() in ("a", "i") for field in first_fields)
    has_enough_lines = len(rows) >= (2 if word_count else _MIN_LINES_OF_BARE_IDS)
    return all(id_like_flags) and has_enough_lines and not are_english_words


def _compute_word_shape(word: str) -> str:
    """Return `word` in lower case, with each run of digits as "0" and a single letter as "a"."""
    return re.sub(r"^[a-z]$", "a", re.sub(r"\d+", "0", word.lower()))


def _has_word_like_first_fields(lines: list[str], rows: list[list[str]]) -> bool:
    """Return whether the first fields begin sentences, repeat, or are all that the lines hold."""
    # In "hello hello", the first field can be an id that is named after its text.
    sentence_start_count = sum(
        1 for row in rows if _SENTENCE_START_PATTERN.fullmatch(row[0]) and row[1:2] != row[:1]
    )
    repeat_count = len(rows) - len({row[0] for row in rows})
    return (
        _LINES_PER_SENTENCE_START * sentence_start_count > len(rows)
        or repeat_count > max(1, len(rows) // _LINES_PER_REPEATED_ID)
        or is_majority([bool(_SENTENCE_PATTERN.fullmatch(line)) for line in lines])
        or is_majority([len(row) == 1 for row in rows])
    )


def _infer_common_format(first_file: LineSource, first_fields: list[list[str]]) -> str | None:
    """Return the format of files of which none is conclusive alone, if comparing them shows it.

    Files of plain lines have the same number of lines in the same order. First fields that are a
    subset or a permutation of those of the first file are therefore ids.
    """
    candidate_ids = first_fields[0]
    if not candidate_ids:  # The file has only blank lines, which are empty hypotheses.
        return "lines"
    candidate_set = set(candidate_ids)
    are_identical = all(fields == candidate_ids for fields in first_fields)
    are_unique = len(candidate_set) == len(candidate_ids)
    if are_unique and all(candidate_set.issuperset(fields) for fields in first_fields):
        is_reordered = any(
            fields != candidate_ids and len(set(fields)) == len(fields) for fields in first_fields
        )
        if is_reordered or (are_identical and len(candidate_ids) >= _MIN_DISTINCT_IDS):
            return "kaldi"

    # With very long lines a wrong guess is harmless, so it replaces the error.
    words = " ".join(first_file.iter_raw_lines()).split()
    if len(words) >= _MIN_LONG_LINE_WORDS * len(candidate_ids):
        return "kaldi" if are_identical and words.count(candidate_ids[0]) == 1 else "lines"
    return None


def _has_extra_first_field(file: LineSource, plain_lines: Iterable[str]) -> bool:
    """Return whether most lines of `file` are closer to `plain_lines` without their first field."""
    line_pairs = islice(zip(file.iter_raw_lines(), plain_lines, strict=False), _MAX_SAMPLE_LINES)
    is_closer = []
    for line, plain_line in line_pairs:
        if line and plain_line:
            words = normalise_for_scoring(line[:_MAX_SAMPLE_CHARACTERS])
            plain_words = normalise_for_scoring(plain_line[:_MAX_SAMPLE_CHARACTERS])
            distance = Levenshtein.distance(words, plain_words)
            is_closer.append(Levenshtein.distance(words[1:], plain_words) < distance)
    return is_majority(is_closer)


def _make_ambiguity_error(file: LineSource, references: LineSource | None) -> InputError:
    line_number, line = next(file.iter_lines())
    message = (
        f"the first field {line.split()[0][:40]!r} could be an utterance id or a word; give the "
        "input format: `format='kaldi'` for 'ID words', or `format='lines'` for plain lines"
    )
    if file is references:
        message += "; `ref_format` applies to the references only"
    return file.make_error(line_number, message)
