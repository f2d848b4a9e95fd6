"""Scoring a text file with a language model: its perplexity, or the score of each line.

Normalised text is in lower case, so it is converted for an n-gram whose words are in upper case.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from more_itertools import chunked, peekable, take

from asrlm.lm.base import LanguageModel, Perplexity, sum_by_sentence
from asrlm.lm.ngram.base import BackoffLM
from asrlm.text.corpus import Corpus
from asrlm.text.reading import TextOptions
from asrlm.text.vocabulary import Vocabulary, split_words
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, open_text_writer

_LINES_PER_BATCH = 50_000
_SCORE_DECIMALS = 4


@dataclass(frozen=True, kw_only=True)
class ScoreFormat:
    """The format of the rows that `write_line_scores` writes.

    A row has tab-separated fields: the score, the normalised text and optionally the word scores.
    In JSON, it is an object with the keys `text`, `score`, `oovs` and optionally `word_scores`.
    """

    is_json: bool = False
    has_word_scores: bool = False  # Whether to add the score of each word and of </s>.


def measure_perplexity(lm: LanguageModel, path: PathLike, text_options: TextOptions) -> Perplexity:
    """Return the perplexity of `lm` on the text file `path`."""
    corpus = text_options.read_corpus([path])
    if not text_options.tokenised:
        corpus = _match_vocabulary_case(lm, corpus)
    return lm.perplexity(corpus)


def write_line_scores(
    lm: LanguageModel,
    text_path: PathLike,
    output_path: PathLike | None,
    text_options: TextOptions,
    score_format: ScoreFormat,
) -> None:
    """Write the natural log-probability of each non-blank line of `text_path`, as one sentence.

    The rows go to standard output if `output_path` is None. Lines are read in batches, so memory
    does not grow with the size of the file.
    """
    lines = text_options.read_lines(text_path)
    batches = peekable(chunked(lines, _LINES_PER_BATCH))
    if not batches:
        raise InputError(f"{text_path}: there are no words")
    with open_text_writer(output_path) as write:
        for batch in batches:
            corpus = Corpus.from_sentences(
                batch, tokenised=text_options.tokenised, language=text_options.language
            )
            if not text_options.tokenised:
                corpus = _match_vocabulary_case(lm, corpus)
            write("".join(f"{row}\n" for row in _format_score_rows(lm, corpus, score_format)))


def _match_vocabulary_case(lm: LanguageModel, corpus: Corpus) -> Corpus:
    """Return `corpus` in the letter case of an n-gram. Other models match case themselves."""
    if not isinstance(lm, BackoffLM):
        return corpus
    return replace(corpus, vocabulary=Vocabulary(lm.vocabulary.match_case(corpus.vocabulary.words)))


def _format_score_rows(
    lm: LanguageModel, corpus: Corpus, score_format: ScoreFormat
) -> Iterator[str]:
    """Yield one row for each sentence of `corpus`."""
    token_scores = lm.score_tokens(corpus).astype(float)
    sentence_scores = sum_by_sentence(corpus, token_scores).tolist()
    oov_counts = sum_by_sentence(corpus, lm.get_oov_mask(corpus).astype(int)).tolist()
    rounded_scores: Iterator[float] | None = None
    if score_format.has_word_scores:
        rounded_scores = iter(np.round(token_scores, _SCORE_DECIMALS).tolist())

    for text, score, oov_count in zip(corpus.sentences(), sentence_scores, oov_counts, strict=True):
        word_scores = None
        if rounded_scores is not None:
            token_count = len(split_words(text)) + 1  # Including </s>.
            word_scores = take(token_count, rounded_scores)
        if score_format.is_json:
            yield _format_json_row(text, score, oov_count, word_scores)
        else:
            yield _format_text_row(text, score, word_scores)


def _format_json_row(
    text: str, score: float, oov_count: int, word_scores: list[float] | None
) -> str:
    row = {"text": text, "score": round(score, _SCORE_DECIMALS), "oovs": oov_count}
    if word_scores is not None:
        row["word_scores"] = word_scores
    return json.dumps(row, ensure_ascii=False)


def _format_text_row(text: str, score: float, word_scores: list[float] | None) -> str:
    row = f"{score:.{_SCORE_DECIMALS}f}\t{text}"
    if word_scores is None:
        return row
    return f"{row}\t{' '.join(map(str, word_scores))}"
