"""The options from which a pipeline is built, shared by the Python API and the command line.

This module imports no heavy library, so that the command line can use it before any work starts.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar, Unpack

from asrlm.data.domain_directory import find_hotwords_path, get_weights_path
from asrlm.decoding.options import DecoderArguments
from asrlm.rescoring.options import DEFAULT_KEEP, ExpansionOptions, check_non_negative

if TYPE_CHECKING:
    import torch

    from asrlm.acoustic.compact.weights import AcousticWeights
    from asrlm.acoustic.model import AcousticModel
    from asrlm.decoding.hotwords import Hotwords
    from asrlm.decoding.lexicon import VocabularySource
    from asrlm.lm.loading import RescoringLMSources
    from asrlm.lm.neural.shortlist import ShortlistMode
    from asrlm.lm.ngram.base import BackoffLM
    from asrlm.rescoring.weights import Weights
    from asrlm.utils.files import PathLike

# A name or a directory, a loaded model, or a transformers CTC model with its processor.
AcousticModelSource: TypeAlias = (
    "PathLike | AcousticModel | AcousticWeights | tuple[torch.nn.Module, object]"
)
ContextFiles: TypeAlias = "PathLike | Sequence[PathLike] | None"

AUTO = "auto"  # As `lm` or `rescore`: let the builder choose.
# The pause that ends an utterance of live audio. A file is split at the same pauses; shorter ones
# give the acoustic model less context, and raise WER.
DEFAULT_ENDPOINT_SECONDS = 1.4


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """First-pass options. Each is the `Decoder` argument of that name; None is its default."""

    blank: int | None = None
    frame_seconds: float | None = None
    lm_weight: float | None = None
    internal_lm_scale: float | None = None
    word_bonus: float | None = None
    beam: float | None = None
    token_beam: float | None = None
    lattice_beam: float | None = None
    max_hypotheses: int | None = None
    hotwords: Hotwords = None
    vocabulary: VocabularySource | None = None
    lm_unit: Literal["word", "label"] | None = None

    def with_weights(self, weights: Mapping[str, float]) -> SearchOptions:
        """Return the options with exactly these first-pass weights set."""
        return replace(
            self,
            lm_weight=weights.get("lm_weight"),
            internal_lm_scale=weights.get("internal_lm_scale"),
            word_bonus=weights.get("word_bonus"),
        )

    def get_explicit_weights(self) -> dict[str, float]:
        """Return the first-pass weights that are set, by name."""
        names = ("lm_weight", "internal_lm_scale", "word_bonus")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


@dataclass(frozen=True, kw_only=True)
class RescoringOptions:
    """The second pass's options, named as on the command line."""

    rescore_weight: float | Sequence[float] | None = None  # For all neural LMs, or one for each.
    replace: bool = False  # Give the first-pass n-gram weight 0 instead of interpolating with it.
    merge_words: int | None = ExpansionOptions.merge_words  # See ExpansionOptions.merge_words.
    merge_beam: float | None = ExpansionOptions.beam  # See ExpansionOptions.beam.
    rescore_beam: float | None = None  # Lattice pruning beam for a causal LM. None: by its weight.
    keep: int = DEFAULT_KEEP  # Word sequences that survive pruning if rescore_beam is None.
    mode: ShortlistMode | None = None  # How a neural LM shares probability with its backoff LM.

    def __post_init__(self) -> None:
        check_non_negative(
            merge_words=self.merge_words, merge_beam=self.merge_beam, rescore_beam=self.rescore_beam
        )


class StageArguments(DecoderArguments, total=False):
    """The fields of SearchOptions and RescoringOptions, as keyword arguments."""

    rescore_weight: float | Sequence[float] | None
    replace: bool
    merge_words: int | None
    merge_beam: float | None
    rescore_beam: float | None
    keep: int
    mode: ShortlistMode | None


class RecognizerArguments(StageArguments, total=False):
    """All arguments of `Recognizer`, as keyword arguments."""

    model: AcousticModelSource
    lm: BackoffLM | PathLike | None
    rescore: RescoringLMSources
    weights: Weights | PathLike | None
    context: ContextFiles
    vad: bool
    language: str | None
    device: str | torch.device | None
    threads: int | None


@dataclass(frozen=True, kw_only=True)
class PipelineConfig:
    """Everything that determines a pipeline's results. `build_pipeline` resolves what is unset.

    `model` is a preset's name, a Hugging Face model or a directory. `lm` (the n-gram) and `rescore`
    (neural LMs) each take a loaded model, a path, "default" (bundled), "auto" or None; `rescore`
    also takes a Hugging Face causal LM's name, or a list. `weights` come from `tune`. `context` is
    one or more files of text about the recordings.
    """

    model: PathLike = "default"
    lm: BackoffLM | PathLike | None = AUTO
    rescore: RescoringLMSources = AUTO
    weights: Weights | PathLike | None = None
    context: ContextFiles = None
    vad: bool = True  # Whether only detected speech reaches the acoustic model.
    language: str | None = None  # The adapter of a multilingual acoustic model such as MMS.
    search: SearchOptions = SearchOptions()
    rescoring: RescoringOptions = RescoringOptions()

    def __post_init__(self) -> None:
        # Once the weights are loaded, the acoustic model that they were tuned for is the default.
        if self.model == "default" and (tuned_model := getattr(self.weights, "model", None)):
            object.__setattr__(self, "model", tuned_model)

    @classmethod
    def from_arguments(cls, **arguments: Unpack[RecognizerArguments]) -> PipelineConfig:
        """Return the configuration for flat keyword arguments, each assigned to its stage."""
        if unknown := arguments.keys() - RecognizerArguments.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if isinstance(weights := arguments.get("weights"), str | os.PathLike):
            arguments["weights"] = get_weights_path(weights)
            if arguments.get("hotwords") is None:
                arguments["hotwords"] = find_hotwords_path(weights)

        def build_options(options_type: type[_Options], **stages: object) -> _Options:
            names = {field.name for field in fields(options_type)}
            values = {name: value for name, value in arguments.items() if name in names}
            return options_type(**values, **stages)  # type: ignore[arg-type]

        search, rescoring = build_options(SearchOptions), build_options(RescoringOptions)
        return build_options(PipelineConfig, search=search, rescoring=rescoring)

    @property
    def rescore_names(self) -> list[str]:
        """The neural LMs that are given by name or path; empty for "auto"."""
        if self.rescore == AUTO:
            return []
        sources = self.rescore if isinstance(self.rescore, list | tuple) else [self.rescore]
        return _list_names(sources)

    @property
    def context_paths(self) -> list[str]:
        """The files of `context`."""
        if isinstance(self.context, str | os.PathLike):
            return [os.fspath(self.context)]
        return _list_names(self.context or ())

    def list_input_paths(self) -> list[str]:
        """Return the options that may name a file or directory, other than the acoustic model."""
        hotwords = self.search.hotwords if isinstance(self.search.hotwords, os.PathLike) else None
        sources = [self.lm, self.weights, hotwords, self.search.vocabulary]
        return [*_list_names(sources), *self.rescore_names, *self.context_paths]


@dataclass(frozen=True, kw_only=True)
class LatticeInputOptions:
    """How stored lattices are read. Each is the `LatticeReader` argument of that name."""

    words: str | None = None
    frame_shift: float | None = None
    lm_costs: str | None = None
    acoustic_costs: str | None = None
    list_size: int | None = None
    lm_weight: float | None = None
    word_bonus: float | None = None


_Options = TypeVar("_Options", SearchOptions, RescoringOptions, PipelineConfig)


def _list_names(sources: Sequence[object]) -> list[str]:
    return [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
