"""Options for reading text files as corpora, and vocabulary limiting for LM training text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from asrlm.records.columns import ColumnRequest, Purpose
from asrlm.text.corpus import Corpus, read_text_blocks
from asrlm.text.vocabulary import SPECIAL_TOKENS, split_words
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, read_lines


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """How text is converted to a `Corpus`."""

    # Whether each line is a sentence whose words are used exactly as written. Otherwise the text
    # is split into sentences and converted to lower-case spoken form.
    tokenised: bool = False
    language: str | None = None  # A code such as "en" or "de". By default it is detected.
    text_format: str | None = None  # Such as "kaldi", or "lines" for plain text. Likewise.
    text_column: str | None = None  # Of a table or JSON: a name, or a number from 1. Likewise.

    def read_corpus(self, paths: Sequence[PathLike]) -> Corpus:
        """Return the text of the files as one corpus."""
        return Corpus.read(
            paths,
            tokenised=self.tokenised,
            language=self.language,
            text_format=self.text_format,
            text_column=self.text_column,
        )

    def read_lines(self, path: PathLike) -> Iterator[str]:
        """Yield the non-blank lines of plain text, or the sentences of a transcript format."""
        request = ColumnRequest(Purpose.SENTENCES, self.text_column)
        for block in read_text_blocks(path, request, self.text_format):
            yield from filter(None, map(str.strip, block.split("\n")))


@dataclass(frozen=True, kw_only=True)
class TrainingTextOptions(TextOptions):
    """The options of `read_training_corpora`. Words outside a limited vocabulary become <unk>."""

    vocabulary: PathLike | None = None  # A file whose lines each start with a vocabulary word.
    max_words: int | None = None  # Keep only this many of the most frequent training words.
    join: float = 0.0  # The fraction of sentence boundaries to remove, to imitate speech.

    def __post_init__(self) -> None:
        if self.vocabulary and self.max_words:
            raise InputError("pass either `vocabulary` or `max_words`, not both")


def read_training_corpora(
    paths: Sequence[PathLike], options: TrainingTextOptions, dev_path: PathLike | None = None
) -> tuple[Corpus, Corpus | None]:
    """Return the training corpus in `paths`, and the validation corpus in `dev_path` or None.

    If the options limit the vocabulary, both corpora are limited to the same words.
    """
    words: Sequence[str] | None = None
    if options.vocabulary:
        words = _read_word_list(options.vocabulary, options.tokenised)
        corpus = options.read_corpus(paths).limited_to(words)
    elif options.max_words:
        corpus = options.read_corpus(paths).capped(options.max_words)
        words = corpus.vocabulary.words
    else:
        corpus = options.read_corpus(paths)
    corpus = corpus.join_sentences(options.join)
    if not dev_path:
        return corpus, None

    dev_corpus = options.read_corpus([dev_path])
    if words is not None:
        dev_corpus = dev_corpus.limited_to(words)
    return corpus, dev_corpus.join_sentences(options.join)


def _read_word_list(path: PathLike, tokenised: bool) -> Sequence[str]:
    """Return the special tokens and the first field of each line, normalised unless `tokenised`.

    The other fields are ignored, so the file can be a lexicon or a list of word counts.
    """
    first_fields = [split_words(line)[0] for _, line in read_lines(path)]
    # Any language other than English disables the expansion of numbers and abbreviations.
    corpus = Corpus.from_sentences(first_fields, tokenised=tokenised, language="none")
    if len(corpus.vocabulary) == len(SPECIAL_TOKENS):
        raise InputError(f"{path}: there are no words")
    return corpus.vocabulary.words
