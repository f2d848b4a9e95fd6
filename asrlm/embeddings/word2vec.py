"""Training of word2vec embeddings (CBOW or skip-gram, with negative sampling) with gensim.

The text is read as a Corpus, so the vocabulary matches that of an LM trained on the same text.
"""

import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from asrlm.embeddings.formats import MAX_DIMENSIONS
from asrlm.embeddings.vectors import Vectors
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import EOS, SPECIAL_TOKENS
from asrlm.utils.errors import InputError, require_extra
from asrlm.utils.files import PathLike
from asrlm.utils.progress import ProgressBar

if TYPE_CHECKING:
    from gensim.models import Word2Vec

log = logging.getLogger(__name__)

_LEARNING_RATES = {"cbow": 0.05, "skip-gram": 0.025}  # Those of the original word2vec program.

# The default number of epochs processes _TARGET_TRAINING_WORDS, within these bounds.
_TARGET_TRAINING_WORDS = 20_000_000
_MIN_DEFAULT_EPOCHS = 5
_MAX_DEFAULT_EPOCHS = 50

# A word is subsampled if its frequency exceeds both this fraction of the corpus and this count.
_SUBSAMPLING_FRACTION = 1e-4
_MIN_SUBSAMPLING_COUNT = 1000

_MAX_SENTENCE_WORDS = 1000  # Longer ones are split, as gensim ignores words after the 10,000th.
_SENTENCES_PER_PROGRESS_UPDATE = 10_000


def train_vectors(
    text: Corpus | Iterable[PathLike] | PathLike,
    kind: Literal["cbow", "skip-gram"] = "cbow",
    *,
    dimensions: int = 128,
    window: int = 5,
    min_count: int = 5,
    negatives: int = 5,
    epochs: int | None = None,
    seed: int = 0,
    threads: int = 1,
    progress: bool = False,
) -> Vectors:
    """Train word2vec and return the word vectors. This needs the `embed` extra.

    Args:
        text: A Corpus, or one or more text files.
        kind: The model architecture.
        dimensions: The length of each vector.
        window: The maximum number of context words on each side.
        min_count: Words that occur less often get no vector.
        negatives: The number of negative samples for each word.
        epochs: The default is as many as make 20 million words, but from 5 to 50.
        seed: The seed for initialisation, sampling and shuffling.
        threads: The number of worker threads. With more than one, results are not reproducible.
        progress: Show a progress bar on standard error.
    """
    if kind not in _LEARNING_RATES:
        raise InputError(f"`kind` must be cbow or skip-gram, got {kind!r}")
    for name, size in {"dimensions": dimensions, "window": window, "negatives": negatives}.items():
        if not 1 <= size <= MAX_DIMENSIONS:
            raise InputError(f"`{name}` must be from 1 to {MAX_DIMENSIONS:,}, got {size}")
    for name, count in {"min_count": min_count, "epochs": epochs, "threads": threads}.items():
        if count is not None and count < 1:
            raise InputError(f"`{name}` must be >= 1, got {count}")

    word2vec_class = import_word2vec()
    corpus = text if isinstance(text, Corpus) else Corpus.read(text)
    word_counts = _count_frequent_words(corpus, min_count)
    total_words = int((corpus.tokens != EOS).sum())
    if epochs is None:
        target_epochs = _TARGET_TRAINING_WORDS // total_words
        epochs = min(max(target_epochs, _MIN_DEFAULT_EPOCHS), _MAX_DEFAULT_EPOCHS)
    log.info("%s: %d epochs of %s words", kind, epochs, f"{total_words:,}")

    model = word2vec_class(
        sg=kind == "skip-gram",
        vector_size=dimensions,
        window=window,
        min_count=min_count,
        negative=negatives,
        alpha=_LEARNING_RATES[kind],
        # gensim interprets a value of 1 or more as a count.
        sample=max(_SUBSAMPLING_FRACTION * total_words, _MIN_SUBSAMPLING_COUNT),
        seed=seed,
        workers=threads,
    )
    model.build_vocab_from_freq(word_counts)
    with ProgressBar("Training", epochs, should_show=progress) as progress_bar:
        sentences = _ShuffledSentences(corpus, seed, progress_bar)
        model.train(sentences, total_words=total_words, epochs=epochs)
    words = list(word_counts)
    return Vectors(words, model.wv[words])


def import_word2vec() -> "type[Word2Vec]":
    """Return gensim's Word2Vec class, or raise InputError if the `embed` extra is not installed.

    Call this before reading a corpus, so that a missing extra is reported without delay.
    """
    with require_extra("embed"):
        from gensim.models import Word2Vec

    return Word2Vec


def _count_frequent_words(corpus: Corpus, min_count: int) -> dict[str, int]:
    """Return the counts of the words that occur at least `min_count` times, in vocabulary order."""
    word_counts = {
        word: count
        for word, count in zip(corpus.vocabulary.words, corpus.count_words().tolist(), strict=True)
        if count >= min_count and word not in SPECIAL_TOKENS
    }
    if len(word_counts) < 2:
        raise InputError(
            f"fewer than two words occur at least {min_count} times; "
            "use more text or a lower `min_count`"
        )
    return word_counts


class _ShuffledSentences:
    """The sentences of a corpus as word lists, in a new random order on each iteration.

    gensim iterates once per epoch. Without shuffling, the last file would dominate the vectors.
    """

    def __init__(self, corpus: Corpus, seed: int, progress_bar: ProgressBar) -> None:
        self._tokens = corpus.tokens
        self._words = np.array(corpus.vocabulary.words, object)
        ends = np.flatnonzero(corpus.tokens == EOS)
        starts = np.concatenate([[0], ends[:-1] + 1])
        self._spans = np.column_stack([starts, ends])  # Token offsets, excluding the EOS.
        self._rng = np.random.default_rng(seed)
        self._progress_bar = progress_bar
        self._completed_epochs = 0.0

    def __iter__(self) -> Iterator[list[str]]:
        order = self._rng.permutation(len(self._spans))
        batch_count = len(order) // _SENTENCES_PER_PROGRESS_UPDATE + 1
        for batch in np.array_split(order, batch_count):
            for start, end in self._spans[batch].tolist():
                for offset in range(start, end, _MAX_SENTENCE_WORDS):
                    tokens = self._tokens[offset : min(offset + _MAX_SENTENCE_WORDS, end)]
                    yield self._words.take(tokens).tolist()
            self._completed_epochs += len(batch) / len(order)
            self._progress_bar.update(self._completed_epochs)
