"""Loading a language model for evaluation or for sampling.

A word-level neural LM predicts only a shortlist of frequent words, and can be combined with a
back-off n-gram for the others. For evaluation, a neural LM can also use a cache of recent words and
dynamic evaluation. PyTorch is not imported for an n-gram.
"""

import logging
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, TypeGuard

from asrlm.lm.base import LanguageModel
from asrlm.lm.interpolation import ComponentLM, Interpolated
from asrlm.lm.loading import load_lm, resolve_ngram
from asrlm.lm.ngram.base import BackoffLM
from asrlm.text.reading import TextOptions
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

if TYPE_CHECKING:
    from asrlm.lm.neural.model import NeuralLM
    from asrlm.lm.neural.shortlist import ShortlistMode

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """How a `NeuralLM` is combined with other models. Other LMs accept only the defaults."""

    backoff: PathLike | None = None  # The n-gram that scores out-of-shortlist words.
    mode: "ShortlistMode | None" = None  # The formula that combines the shortlist with `backoff`.
    interpolate: bool = False  # Whether to interpolate linearly with `backoff` as well.
    cache: int = 0  # Interpolate with a cache model of this many words; 0 disables it.
    # Text on which to fit the interpolation weights. Without it they are estimated online.
    dev: PathLike | None = None
    dynamic: bool = False  # Whether to train on the text after scoring it (dynamic evaluation).
    rate: float | None = None  # The learning rate of dynamic evaluation. It implies `dynamic`.


def load_for_evaluation(
    source: PathLike, options: EvaluationOptions, text_options: TextOptions
) -> LanguageModel:
    """Return the model that `source` names, combined as `options` specify.

    `source` is as for `load_lm`. `text_options` are for reading `options.dev`.
    """
    lm = load_lm(source)
    if _is_neural_lm(lm):
        return _combine_models(lm, options, text_options)
    for field in fields(options):
        if getattr(options, field.name) != field.default:
            raise InputError(f"{source}: `{field.name}` applies only to asrlm's neural LMs")
    return lm


def load_for_sampling(source: PathLike, backoff: PathLike | None) -> "BackoffLM | NeuralLM":
    """Return the model that `source` names, for `generate`.

    `backoff` is the n-gram from which a neural LM samples out-of-shortlist words.
    """
    lm = load_lm(source)
    if _is_neural_lm(lm):
        return lm.with_backoff(resolve_ngram(backoff)) if backoff else lm
    if not isinstance(lm, BackoffLM):
        raise InputError(f"{source}: sampling needs an n-gram or one of asrlm's neural LMs")
    if backoff:
        raise InputError(f"{source}: `backoff` applies only to asrlm's neural LMs")
    return lm


def _is_neural_lm(lm: LanguageModel) -> "TypeGuard[NeuralLM]":
    """Return whether `lm` is a `NeuralLM`, without importing PyTorch for an n-gram."""
    if isinstance(lm, BackoffLM):
        return False
    from asrlm.lm.neural.model import NeuralLM

    return isinstance(lm, NeuralLM)


def _combine_models(
    lm: "NeuralLM", options: EvaluationOptions, text_options: TextOptions
) -> LanguageModel:
    """Return `lm` with its back-off n-gram, in a mixture if the options specify one."""
    ngram = resolve_ngram(options.backoff)
    is_mixture = options.interpolate or options.cache > 0
    if options.interpolate and ngram is None:
        raise InputError("`interpolate` needs an n-gram; pass one with `backoff`")
    if options.dev and not is_mixture:
        raise InputError("`dev` fits the weights of `interpolate` or `cache`; pass one of them")

    lm = lm.with_backoff(ngram, options.mode)
    if options.dynamic or options.rate is not None:
        lm = lm.with_dynamic_evaluation(options.rate)
    if not is_mixture:
        return lm

    models_by_name: dict[str, ComponentLM] = {"neural LM": lm}
    if options.interpolate and ngram is not None:
        models_by_name["n-gram"] = ngram
    mixture = Interpolated(list(models_by_name.values()), options.cache)
    if options.dev:
        mixture.fit(text_options.read_corpus([options.dev]))
        names = [*models_by_name, "cache"] if options.cache else list(models_by_name)
        named_weights = zip(names, mixture.mixture_weights, strict=True)
        log.info("Weights: %s", ", ".join(f"{name} {weight:.3f}" for name, weight in named_weights))
    return mixture
