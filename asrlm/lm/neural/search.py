"""Hyperparameter search for a neural LM (Melis et al. 2018): the entry point."""

from typing import TYPE_CHECKING

from asrlm.lm.base import check_corpora
from asrlm.lm.neural.defaults import resolve_architecture
from asrlm.lm.neural.options import NetworkOptions
from asrlm.text.corpus import Corpus
from asrlm.utils.errors import InputError, require_extra
from asrlm.utils.files import PathLike

if TYPE_CHECKING:
    from asrlm.lm.neural.search_trials import SearchResult


def search_network(
    corpus: Corpus,
    options: NetworkOptions,
    *,
    dev: Corpus,
    parameters: int | None = None,
    checkpoint: PathLike | None = None,
) -> "SearchResult":
    """Train neural LMs for `options.minutes` in total, and return the best one on `dev`.

    Args:
        corpus: The training text.
        options: The time budget, and the hyperparameters that stay fixed.
        dev: The validation text.
        parameters: If given, each trial's `hidden` is set to reach this number of parameters.
        checkpoint: A file that is written after each trial. If it exists, the search resumes.
    """
    check_corpora(corpus=corpus, dev=dev)
    check_search_options(options, parameters)
    with require_extra("search"):
        from asrlm.lm.neural.search_trials import HyperparameterSearch  # Imports Optuna.
    return HyperparameterSearch(corpus, dev, options, parameters, checkpoint).run()


def check_search_options(options: NetworkOptions, parameters: int | None) -> None:
    """Raise InputError for the arguments that `search_network` rejects whatever the text."""
    resolve_architecture(options, None)
    if options.minutes is None:
        raise InputError("a search needs a time budget; set `minutes`")
    if parameters is not None and options.hidden is not None:
        raise InputError("`parameters` determines `hidden`, so only one of them can be set")
    if parameters is not None and options.plain and options.layers in (None, 1):
        raise InputError("`parameters` sets `hidden`, which `plain=True` with one layer lacks")
