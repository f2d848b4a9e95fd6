"""Adapting a general n-gram to a context: any text about a recording, related to it or not.

The text's own n-gram is merged into the general one by Bayesian interpolation, so it takes over in
the phrases that it knows and leaves the rest nearly unchanged. Three stages use the result. The
search scores words with it and treats the text's terms as weak hotwords. Rescoring adds the
`context` score, the log ratio of the two models, which adapts the neural LMs too.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from asrlm.lm.ngram.adapt import train_domain_model
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.mix import interpolate_ngrams, load_renormalised
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.sources import NgramSource, load_bundled_ngram, load_native_ngram
from asrlm.lm.ngram.terms import find_terms
from asrlm.records.columns import ColumnRequest, Purpose
from asrlm.runtime.cache import get_cache_directory
from asrlm.text.corpus import Corpus, read_text_blocks
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

MAX_CONTEXT_CHARACTERS = 100_000_000

_PRIOR_WEIGHT = 0.2  # Of the text's n-gram.
_JOINED_SENTENCE_FRACTION = 0.3  # An utterance can hold several sentences.
_MAX_CACHED_MODELS = 8  # Each is about as large as the general model.
_CACHE_VERSION = 1  # Part of the cache key. Increase it when the adaptation changes.


class ContextLM(NgramLM):
    """An n-gram that is adapted to a context.

    Attributes:
        general: The model before adaptation, or None if it is trained on the context alone.
        terms: The context's names and terms, as they are to be output.
    """

    def __init__(self, adapted: NgramLM, general: NgramLM | None, terms: Sequence[str]) -> None:
        super().__init__(adapted.vocabulary, adapted.store, adapted.order)
        self.fingerprint = adapted.fingerprint
        self.general = general
        self.terms = terms
        self._adapted = adapted
        if general is not None:  # A few sentences in another language do not teach it that one.
            self.is_english = general.is_english

    def __reduce__(self) -> tuple[object, ...]:  # type: ignore[override]
        return ContextLM, (self._adapted, self.general, self.terms)


def get_general_lm(lm: BackoffLM | None) -> NgramLM | None:
    """Return the model that lm was adapted from, if it is a ContextLM."""
    return lm.general if isinstance(lm, ContextLM) else None


def adapt_to_context(paths: Sequence[PathLike], general: NgramSource | None) -> ContextLM:
    """Return `general` adapted to the text files, from the cache if it has been adapted before."""
    texts = [_read_context(path) for path in paths]
    if general is None:
        adapted = train_domain_model(_build_corpus(paths, texts))
        return ContextLM(adapted, None, find_terms("\n".join(texts), load_bundled_ngram()))

    general = load_native_ngram(general)
    key = repr((_CACHE_VERSION, general.fingerprint, texts))
    cache_path = get_cache_directory() / "contexts" / hashlib.sha256(key.encode()).hexdigest()
    try:
        adapted = NgramLM.load(cache_path)
    except (InputError, OSError):  # It is missing or damaged.
        domain_model = train_domain_model(_build_corpus(paths, texts), general.order)
        models = [load_renormalised(general), domain_model]
        weights = np.array([1 - _PRIOR_WEIGHT, _PRIOR_WEIGHT])
        adapted = interpolate_ngrams(models, weights, is_bayesian=True).quantised()
        with suppress(InputError, OSError):  # An unwritable cache is bypassed.
            cache_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            adapted.save(cache_path)
    with suppress(OSError):
        _evict_oldest_models(cache_path)
    return ContextLM(adapted, general, find_terms("\n".join(texts), general))


def _read_context(path: PathLike) -> str:
    blocks = []
    character_count = 0
    for block in read_text_blocks(path, ColumnRequest(Purpose.CONTEXT)):
        blocks.append(block)
        character_count += len(block)
        if character_count > MAX_CONTEXT_CHARACTERS:
            raise InputError(
                f"{path}: a context must have at most {MAX_CONTEXT_CHARACTERS:,} characters; use "
                "`asrlm lm adapt` for a larger text"
            )
    return "".join(blocks)


def _build_corpus(paths: Sequence[PathLike], texts: Sequence[str]) -> Corpus:
    corpus = Corpus.from_lines("\n\n".join(texts))
    if not len(corpus.tokens):
        raise InputError(f"{', '.join(map(str, paths))}: there are no words")
    return corpus.join_sentences(_JOINED_SENTENCE_FRACTION)


def _evict_oldest_models(current_path: Path) -> None:
    """Mark a cached model as used, and delete all but the most recently used ones."""
    os.utime(current_path)
    paths = sorted(current_path.parent.glob("[0-9a-f]*"), key=os.path.getmtime, reverse=True)
    for path in paths[_MAX_CACHED_MODELS:]:
        path.unlink()
