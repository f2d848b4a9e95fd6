"""A summary of the type and size of a language model."""

import os
from typing import TypedDict

from asrlm.lm.loading import load_lm
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.store import is_quantised
from asrlm.utils.files import PathLike


class LMDescription(TypedDict, total=False):
    """The properties of a model. The keys are printed, and those that do not apply are absent."""

    model: str  # The type and size, in one line.

    # For every n-gram model:
    order: int
    words: int  # The size of the vocabulary, including the special tokens.
    fingerprint: str  # The identifier that lattices store with the model's scores.

    # For an n-gram model other than a KenLM binary:
    ngrams: list[int]  # The number of n-grams of each order.
    quantised: bool
    memory_bytes: int

    file_bytes: int  # For a model that was loaded from the path of a file.


def describe_lm(source: PathLike) -> LMDescription:
    """Load the model that `source` names, as `load_lm` does, and return its properties."""
    lm = load_lm(source)
    description = LMDescription(model=repr(lm).strip("<>"))
    if isinstance(lm, BackoffLM):
        description["order"] = lm.order
        description["words"] = len(lm.vocabulary)
        description["fingerprint"] = lm.fingerprint
    if isinstance(lm, NgramLM):
        description["ngrams"] = lm.counts
        description["quantised"] = is_quantised(lm.store)
        description["memory_bytes"] = lm.size
    if os.path.isfile(source):
        description["file_bytes"] = os.path.getsize(source)
    return description
