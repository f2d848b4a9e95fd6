"""Word analogy evaluation, following Mikolov et al. (2013).

A question `a b c d` is answered correctly if d is the word whose vector has the highest cosine
with b - a + c, excluding a, b and c (the 3CosAdd method). As in word2vec's scripts, case is
ignored, only the most frequent words take part, and a question with any other word is skipped.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrlm.embeddings.vectors import ANALOGY_WEIGHTS, Vectors
from asrlm.embeddings.word_lists import split_fields
from asrlm.text.normalisation import fold_text
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, require_extra
from asrlm.utils.files import PathLike, read_lines

_DEFAULT_VOCABULARY_SIZE = 30_000  # As in word2vec's scripts.
_SYNTACTIC_PREFIX = "gram"  # Of the names of the syntactic sections in word2vec's questions.
_WORDS_PER_QUESTION = 4
_OOV_ROW = -1


class AnalogyCounts(NamedTuple):
    """The results for a set of questions. The field names are keys of the JSON output."""

    correct: int  # Questions that were answered correctly.
    asked: int  # Questions whose four words are all in the truncated vocabulary.
    questions: int  # All questions, including the skipped ones.

    @property
    def accuracy(self) -> float | None:
        """Return `correct` divided by `asked`, or None if no question was asked."""
        return self.correct / self.asked if self.asked else None


@dataclass(frozen=True)
class AnalogyAccuracy:
    """The result of `analogy_accuracy`. `str()` gives it as a table."""

    sections: Mapping[str, AnalogyCounts]  # By section name.
    vocabulary: int  # The number of words that took part.

    @property
    def total(self) -> AnalogyCounts:
        """Return the counts over all sections."""
        return _sum_counts(self.sections.values())

    @property
    def totals(self) -> dict[str, AnalogyCounts]:
        """Return the "total" counts, after "semantic" and "syntactic" if both kinds are present."""
        semantic: list[AnalogyCounts] = []
        syntactic: list[AnalogyCounts] = []
        for name, counts in self.sections.items():
            category = syntactic if name.startswith(_SYNTACTIC_PREFIX) else semantic
            category.append(counts)
        if not semantic or not syntactic:
            return {"total": self.total}
        return {
            "semantic": _sum_counts(semantic),
            "syntactic": _sum_counts(syntactic),
            "total": self.total,
        }

    def to_dict(self) -> dict[str, object]:
        """Return the results, for serialisation as JSON."""
        return {
            "sections": _serialise_counts(self.sections),
            "totals": _serialise_counts(self.totals),
            "vocabulary": self.vocabulary,
        }

    def __str__(self) -> str:
        name_width = max(map(len, [*self.sections, "syntactic"]))

        def format_row(name: str, counts: AnalogyCounts) -> str:
            percent = "-" if counts.accuracy is None else f"{100 * counts.accuracy:.1f}"
            cells = f"{percent:>12}{counts.correct:9,}{counts.asked:8,}{counts.questions:11,}"
            return f"{name:{name_width}}{cells}"

        coverage = self.total.asked / self.total.questions
        lines = [
            f"{'section':{name_width}}  accuracy %  correct   asked  questions",
            *(format_row(name, counts) for name, counts in self.sections.items()),
            "",
            *(format_row(name, counts) for name, counts in self.totals.items()),
            "",
            f"Coverage {coverage:.1%}: a question is asked if its four words are among the first "
            f"{self.vocabulary:,}.",
        ]
        return "\n".join(lines)


def analogy_accuracy(
    vectors: Vectors, questions: PathLike | None = None, vocabulary: int = _DEFAULT_VOCABULARY_SIZE
) -> AnalogyAccuracy:
    """Return the accuracy of `vectors` on analogy questions, by section. Case is ignored.

    Args:
        vectors: The word vectors, with the most frequent words first.
        questions: A file with lines `a b c d`, under headings such as `: family`. The default is
            word2vec's 19,544 questions, which come with gensim.
        vocabulary: Only this many first words are used, in questions and as candidate answers.
    """
    vectors = vectors.truncate_vocabulary(vocabulary)
    # Words that differ only in case are represented by the first of their rows.
    canonical_row_by_word: dict[str, int] = {}
    for row, word in enumerate(vectors.words):
        canonical_row_by_word.setdefault(fold_text(word), row)

    def get_canonical_rows(words: list[str]) -> list[int]:
        return [canonical_row_by_word.get(fold_text(word), _OOV_ROW) for word in words]

    canonical_rows = np.array(get_canonical_rows(vectors.words))
    sections = {}
    for name, section in _read_questions(questions or _locate_standard_questions()).items():
        question_rows = np.array([get_canonical_rows(question) for question in section])
        asked_rows = question_rows[(question_rows != _OOV_ROW).all(axis=1)]
        correct_count = sum(
            _count_correct_answers(vectors, canonical_rows, batch)
            for batch in vectors.iter_query_batches(asked_rows)
        )
        sections[name] = AnalogyCounts(correct_count, len(asked_rows), len(question_rows))
    return AnalogyAccuracy(sections, len(vectors))


def _count_correct_answers(vectors: Vectors, canonical_rows: Array, questions: Array) -> int:
    """Return the number of correct answers to `questions`: canonical rows, int [questions, 4].

    `canonical_rows` maps each row of `vectors` to the first row of its word in any case.
    """
    query_rows = questions[:, :3]
    expected_rows = questions[:, 3]
    cosines = vectors.compute_cosines(ANALOGY_WEIGHTS @ vectors.get_unit_vectors(query_rows))
    np.put_along_axis(cosines, query_rows, -np.inf, axis=1)
    answer_rows = cosines.argmax(axis=1)

    # Case variants of a, b and c are excluded too. They seldom win, so are masked only if one does.
    is_query_variant = (canonical_rows[answer_rows, None] == query_rows).any(axis=1)
    for index in np.flatnonzero(is_query_variant):
        is_excluded = np.isin(canonical_rows, query_rows[index])
        answer_rows[index] = np.where(is_excluded, -np.inf, cosines[index]).argmax()
    return int((canonical_rows[answer_rows] == expected_rows).sum())


def _sum_counts(sections: Collection[AnalogyCounts]) -> AnalogyCounts:
    return AnalogyCounts(
        correct=sum(counts.correct for counts in sections),
        asked=sum(counts.asked for counts in sections),
        questions=sum(counts.questions for counts in sections),
    )


def _serialise_counts(counts_by_name: Mapping[str, AnalogyCounts]) -> dict[str, object]:
    return {
        name: counts._asdict() | {"accuracy": counts.accuracy}
        for name, counts in counts_by_name.items()
    }


def _locate_standard_questions() -> str:
    """Return the path of gensim's copy of word2vec's questions-words.txt."""
    with require_extra("embed"):
        from gensim.test.utils import datapath

    return datapath("questions-words.txt")


def _read_questions(path: PathLike) -> dict[str, list[list[str]]]:
    """Return the four words of each question, by section name."""
    sections: dict[str, list[list[str]]] = {}
    section_name = "questions"  # For those that precede the first heading.
    for line_number, line in read_lines(path):
        if line.startswith(":"):
            section_name = " ".join(split_fields(line[1:]))
            continue
        words = split_fields(line)
        if len(words) == _WORDS_PER_QUESTION:
            sections.setdefault(section_name, []).append(words)
        elif words:
            raise InputError(
                f"{path}, line {line_number}: expected four words or a ': section' heading, "
                f"got {len(words)} fields"
            )
    if not sections:
        raise InputError(f"{path}: contains no questions")
    return sections
