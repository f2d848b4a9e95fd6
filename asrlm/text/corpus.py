"""A text corpus for LM training and evaluation, stored as one flat array of word ids.

Text is read in blocks. Each block is split into sentences and verbalised (numbers and abbreviations
become words), and a Numba kernel then maps its tokens to ids. Case and punctuation are normalised
afterwards, once for each distinct token, which is much faster than normalising the running text.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from asrlm.records.columns import ColumnRequest, Purpose
from asrlm.records.formats import PLAIN_FORMATS, check_format
from asrlm.records.record import LineSource
from asrlm.runtime.parallel import map_in_threads
from asrlm.text.extraction import detect_text_format, extract_sentences
from asrlm.text.verbalisation.layout import read_to_sentence_end
from asrlm.text.verbalisation.sentences import to_spoken_words, verbalise_lines, verbalise_text
from asrlm.text.vocabulary import BOS, EOS, SPECIAL_TOKENS, UNK, Vocabulary, split_words
from asrlm.text.word_table import WordTable
from asrlm.utils.arrays import Array, concatenate_ranges
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, open_text

MAX_TOKENS = 2_000_000_000  # Positions must fit in int32, counting words, </s> and <s>.

_BLOCK_CHARACTERS = 1 << 20
_DETECTION_CHARACTERS = 1 << 18
_CHUNK_TOKENS = 1 << 20
_SENTENCE_MARKERS = (SPECIAL_TOKENS[BOS], SPECIAL_TOKENS[EOS])


@dataclass(frozen=True)
class Corpus:
    """A sequence of sentences, as ids in a vocabulary.

    The constructors share two parameters. If `tokenised`, each line is a sentence whose words are
    used exactly as written; otherwise the text is split into sentences and converted to lower-case
    spoken form. `language` is a code such as `en` or `de`. Numbers and abbreviations are expanded
    in English only, which is detected from the words if `language` is None.
    """

    vocabulary: Vocabulary  # Special tokens, then descending frequency (but see `from_sentence`).
    tokens: NDArray[np.int32]  # Word ids. Each sentence ends with EOS; there is no BOS.
    # Whether a model must keep every word of the vocabulary, however rare.
    has_fixed_vocabulary: bool = False

    @classmethod
    def read(
        cls,
        paths: Iterable[PathLike] | PathLike,
        *,
        tokenised: bool = False,
        language: str | None = None,
        text_format: str | None = None,
        text_column: str | int | None = None,
    ) -> "Corpus":
        """Read one or more UTF-8 text files, which may be compressed. Empty sentences are dropped.

        A manifest, a table, subtitles or another transcript format gives its sentences alone.
        `text_format` is a format of `read_transcripts`, such as "kaldi", or "lines" for plain text;
        by default it is detected. `text_column` is the name, or number from 1, of the column or
        JSON key with the text. Raises InputError if the files contain no words.
        """
        if isinstance(paths, str) or not isinstance(paths, Iterable):
            paths = [paths]
        paths = list(paths)
        request = ColumnRequest(Purpose.SENTENCES, text_column)
        blocks = chain.from_iterable(read_text_blocks(path, request, text_format) for path in paths)
        corpus = cls._from_blocks(blocks, tokenised, language)
        if not len(corpus.tokens):
            raise InputError(f"{', '.join(map(str, paths))}: there are no words")
        return corpus

    @classmethod
    def from_lines(
        cls, lines: Iterable[str] | str, *, tokenised: bool = False, language: str | None = None
    ) -> "Corpus":
        """Return the corpus that `read` would return for a file of these lines. It may be empty."""
        if isinstance(lines, str):
            lines = lines.splitlines()
        return cls._from_blocks(_group_into_blocks(lines), tokenised, language)

    @classmethod
    def from_sentence(cls, sentence: str) -> "Corpus":
        """Return a corpus of one tokenised sentence, which may be empty.

        For speed, the vocabulary is in order of first occurrence instead of frequency.
        """
        words = split_sentence(sentence)
        vocabulary = _build_vocabulary(words)
        return cls(vocabulary, vocabulary.get_ids(words))

    @classmethod
    def from_sentences(
        cls, sentences: Sequence[str], *, tokenised: bool = True, language: str | None = None
    ) -> "Corpus":
        """Return a corpus with exactly one sentence for each string, even an empty string."""
        lines = [
            " ".join(split_words(sentence)) if "\n" in sentence else sentence
            for sentence in sentences
        ]
        if not tokenised:
            lines = verbalise_lines("\n".join(lines), language).split("\n")[: len(lines)]
        text = "\n".join(lines)
        if "</" in text:  # A literal </s> would split its sentence in two.
            text = "\n".join(" ".join(split_sentence(line)[:-1]) for line in lines)
        table = WordTable()
        id_blocks = [table.encode_lines(text.encode())] if lines else []
        words = table.words if tokenised else _normalise_in_place(table.words, id_blocks)
        return cls._from_id_blocks(words, [ids[ids != BOS] for ids in id_blocks])

    @classmethod
    def _from_blocks(cls, blocks: Iterable[str], tokenised: bool, language: str | None) -> "Corpus":
        """Build a corpus from blocks of text that end at sentence boundaries."""
        if not tokenised:
            blocks = (verbalise_text(block, language) for block in blocks)
        table = WordTable()
        id_blocks = []
        token_count = 0
        # One worker fills the table, which is not thread-safe, while this thread reads ahead.
        for ids in map_in_threads(table.encode_lines, map(str.encode, blocks), max_threads=1):
            id_blocks.append(ids)
            sentence_count = int((ids == EOS).sum())
            token_count += len(ids) + sentence_count  # Each sentence has an implicit <s>.
            if token_count > MAX_TOKENS:
                raise InputError(f"the text has more than {MAX_TOKENS:,} words")
        words = table.words if tokenised else _normalise_in_place(table.words, id_blocks)
        for index, ids in enumerate(id_blocks):
            id_blocks[index] = _remove_empty_sentences(ids[ids != BOS])  # Drops any literal <s>.
        return cls._from_id_blocks(words, id_blocks)

    @classmethod
    def _from_id_blocks(cls, words: Sequence[str], id_blocks: list[Array]) -> "Corpus":
        """Concatenate blocks of indices into `words`, and renumber them by descending frequency.

        `id_blocks` is cleared to release its memory.
        """
        tokens = np.concatenate([np.zeros(0, np.int32), *id_blocks])
        id_blocks.clear()
        counts = cls(Vocabulary(words), tokens).count_words()
        counts[: len(SPECIAL_TOKENS)] = len(tokens) + 1  # The special tokens stay first.
        old_ids = np.argsort(-counts, kind="stable")
        new_ids = np.argsort(old_ids).astype(np.int32)
        for chunk in _iter_chunks(tokens):
            chunk[:] = new_ids.take(chunk)
        return cls(Vocabulary([words[old_id] for old_id in old_ids.tolist()]), tokens)

    def count_words(self) -> NDArray[np.int64]:
        """Return the number of occurrences of each word, indexed by id."""
        counts = np.zeros(len(self.vocabulary), np.int64)
        for chunk in _iter_chunks(self.tokens, min_length=len(counts)):
            counts += np.bincount(chunk, minlength=len(counts))
        return counts

    def sentences(self) -> Iterator[str]:
        """Yield each sentence as words separated by spaces, without </s>."""
        words = np.array(self.vocabulary.words, object)
        start = 0
        for end in np.flatnonzero(self.tokens == EOS).tolist():
            yield " ".join(words[self.tokens[start:end]].tolist())
            start = end + 1

    def join_sentences(self, fraction: float) -> "Corpus":
        """Return a corpus in which a `fraction` of the sentence boundaries is removed.

        This imitates speech, in which several sentences can occur between two pauses. The
        boundaries are sampled with a fixed seed.
        """
        if not fraction:
            return self
        boundaries = np.flatnonzero(self.tokens == EOS)[:-1]
        is_removed = np.random.default_rng(0).random(len(boundaries)) < fraction
        return replace(self, tokens=np.delete(self.tokens, boundaries[is_removed]))

    def limited_to(self, words: Iterable[str]) -> "Corpus":
        """Return a corpus whose vocabulary is exactly `words`, even those that do not occur.

        All other words become <unk>.
        """
        vocabulary = _build_vocabulary(words)
        tokens = vocabulary.get_ids(self.vocabulary.words)[self.tokens]
        return replace(self._from_id_blocks(vocabulary.words, [tokens]), has_fixed_vocabulary=True)

    def capped(self, size: int) -> "Corpus":
        """Return a corpus with only the `size` most frequent words. All others become <unk>."""
        if size < 1:
            raise InputError(f"the vocabulary size must be >= 1, got {size}")
        vocabulary = Vocabulary(self.vocabulary.words[: len(SPECIAL_TOKENS) + size])
        tokens = np.where(self.tokens < len(vocabulary), self.tokens, UNK)
        return replace(self, vocabulary=vocabulary, tokens=tokens)


def split_sentence(sentence: str) -> list[str]:
    """Return the words of a tokenised sentence, without any <s> or </s>, followed by one </s>."""
    # `str.split` is faster, and is equivalent if the only whitespace is the ASCII space.
    words = sentence.split() if sentence.isprintable() else split_words(sentence)
    if "s>" in sentence:  # A fast test for either marker.
        words = [word for word in words if word not in _SENTENCE_MARKERS]
    return [*words, SPECIAL_TOKENS[EOS]]


def _build_vocabulary(words: Iterable[str]) -> Vocabulary:
    """Return a vocabulary of the special tokens and the distinct `words`, in order."""
    return Vocabulary(list(dict.fromkeys([*SPECIAL_TOKENS, *words])))


def _remove_empty_sentences(ids: Array) -> Array:
    is_eos = ids == EOS
    is_sentence_start = np.r_[True, is_eos[:-1]]
    return ids[~(is_eos & is_sentence_start)]


def _iter_chunks(tokens: Array, min_length: int = 0) -> Iterator[Array]:
    """Yield consecutive views of `tokens`.

    NumPy converts indices to int64, which for a whole corpus at once would triple its memory.
    """
    length = max(_CHUNK_TOKENS, min_length)
    return (tokens[start : start + length] for start in range(0, len(tokens), length))


def read_text_blocks(
    path: PathLike, request: ColumnRequest, text_format: str | None = None
) -> Iterator[str]:
    """Yield a file's text in blocks of about _BLOCK_CHARACTERS that end at sentence boundaries.

    Unless the file is plain text, the blocks have only its sentences. It is read in a single pass,
    so it can be a pipe.
    """
    check_format(text_format, "text_format")
    blocks = _read_raw_blocks(path)
    first_block = next(blocks, "")
    blocks = chain([first_block], blocks)
    lines = chain.from_iterable(map(StringIO, blocks))
    first_lines = StringIO(first_block[:_DETECTION_CHARACTERS])
    source = LineSource.from_lines(path, lines, first_lines)
    text_format = text_format or detect_text_format(source)
    if text_format in PLAIN_FORMATS:
        return blocks
    return _group_into_blocks(extract_sentences(source, text_format, request))


def _read_raw_blocks(path: PathLike) -> Iterator[str]:
    with open_text(path) as file:
        while block := file.read(_BLOCK_CHARACTERS):
            if "\0" in block:  # UTF-16 text and binary data can be valid UTF-8.
                raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")
            yield block + read_to_sentence_end(file)


def _group_into_blocks(lines: Iterable[str]) -> Iterator[str]:
    """Join `lines` into blocks of about _BLOCK_CHARACTERS that end at sentence boundaries."""
    terminated_lines = (line.rstrip("\r\n") + "\n" for line in lines)
    block_lines = []
    character_count = 0
    for line in terminated_lines:
        block_lines.append(line)
        character_count += len(line)
        if character_count >= _BLOCK_CHARACTERS:
            yield "".join(block_lines) + read_to_sentence_end(terminated_lines)
            block_lines = []
            character_count = 0
    yield "".join(block_lines)


def _normalise_in_place(raw_tokens: list[str], id_blocks: list[Array]) -> list[str]:
    """Normalise each distinct token, and return the resulting list of distinct words.

    A token can expand to any number of words, including none. Each array in `id_blocks`, which
    indexes `raw_tokens`, is replaced by an array that indexes the returned list.
    """
    expansions = [to_spoken_words(token) for token in raw_tokens]
    if all(words == (token,) for words, token in zip(expansions, raw_tokens, strict=True)):
        return raw_tokens
    distinct_words = list(dict.fromkeys(chain.from_iterable(expansions)))
    expansion_ids = Vocabulary(distinct_words).get_ids(chain.from_iterable(expansions))
    lengths = np.array([len(words) for words in expansions], np.int32)
    starts = np.cumsum(lengths) - lengths
    for index, ids in enumerate(id_blocks):
        id_blocks[index] = expansion_ids[concatenate_ranges(starts[ids], lengths[ids])]
    return distinct_words
