"""The one place where a PipelineConfig becomes loaded models, a decoder and a rescorer.

The n-gram and the first-pass weights each come from the first of these sources that sets them:

1. explicit: the configuration;
2. tuned: the weights file that `tune` wrote;
3. packaged: the LM that comes with the acoustic model, with its alpha and beta;
4. preset: the bundled English LMs and the weights for a known model, or else no LM.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Unpack

from asrlm.acoustic.packaged_lm import find_packaged_lm
from asrlm.data.labels import Labels
from asrlm.data.presets import get_preset
from asrlm.data.transcript import Transcript
from asrlm.data.transducer import Transducer
from asrlm.decoding.decoder import Decoder
from asrlm.decoding.hotwords import Hotwords, freeze_hotwords
from asrlm.decoding.token_lm import is_token_level
from asrlm.decoding.transducer import TransducerDecoder
from asrlm.lattice.lattice import check_weights
from asrlm.lm.loading import RescoringLM, is_bundled_fingerprint, resolve_neural_lms, resolve_ngram
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.context import adapt_to_context, get_general_lm
from asrlm.lm.ngram.model import NgramLM
from asrlm.pipeline.config import AUTO, PipelineConfig, SearchOptions
from asrlm.pipeline.long_form import LongFormDecoder, RecordingEmissions, Segment
from asrlm.rescoring.rescorer import Rescorer, RescorerArguments
from asrlm.rescoring.weights import resolve_weights
from asrlm.runtime.garbage_collection import pause_garbage_collection
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from asrlm.acoustic.model import AcousticModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pipeline:
    """The loaded stages of recognition."""

    config: PipelineConfig  # As resolved: nothing in it is "auto".
    acoustic: "AcousticModel | None"  # None if the pipeline was built for stored emissions.
    decoder: Decoder
    neural_lms: Sequence[RescoringLM]
    rescorer: Rescorer | None

    def get_acoustic_model(self) -> "AcousticModel":
        """Return the acoustic model of a pipeline that was built for audio."""
        assert self.acoustic, "the pipeline was built for stored emissions"
        return self.acoustic

    def decode_segments(
        self, emissions: Iterable[Array], start_frame: int = 0, hotwords: Hotwords = None
    ) -> Iterator[Segment]:
        """Decode and rescore one recording's chunks of emissions, a segment at a time."""
        return self.build_long_form_decoder(hotwords).decode(emissions, start_frame)

    def decode_recordings(
        self, recordings: Iterable[RecordingEmissions], hotwords: Hotwords = None
    ) -> Iterator[Iterator[Segment]]:
        """Yield `decode_segments` of each recording, to be read in order. It is faster on clips."""
        return self.build_long_form_decoder(hotwords).decode_all(recordings)

    def build_long_form_decoder(self, hotwords: Hotwords) -> LongFormDecoder:
        """Return a decoder of segments. `hotwords`, unless None, replace the pipeline's own."""
        if hotwords is not None:  # An iterator or a file is read once, not for each segment.
            hotwords = freeze_hotwords(hotwords)
        return LongFormDecoder(self.decoder, self.rescorer, hotwords)

    def transcribe_emissions(
        self, emissions: Iterable[Array], hotwords: Hotwords = None
    ) -> Transcript:
        """Return the best transcript of one recording's chunks of emissions."""
        segments = self.decode_segments(emissions, hotwords=hotwords)
        transcripts = [segment.final.best() for segment in segments]
        return Transcript.concatenate(transcripts, self.decoder.word_separator)


@pause_garbage_collection()
def build_pipeline(
    config: PipelineConfig, labels: Labels | None = None, acoustic: "AcousticModel | None" = None
) -> Pipeline:
    """Load the models that config selects, and return the pipeline.

    With `labels`, the pipeline decodes stored emissions: no acoustic model is loaded, and
    `labels.model` replaces `config.model` in choosing the defaults. So do the labels of
    `acoustic`, a model that is already loaded.
    """
    labels = acoustic.labels if acoustic else labels
    _check_weights_are_finite(config)
    config = load_config_files(config)
    model_name = os.fspath(config.model) if labels is None else labels.model
    if config.lm == AUTO:
        config = _select_ngram(config, model_name, download_model=labels is None)

    # The LMs load first, so that an error in one does not wait for the acoustic model's download.
    ngram = resolve_ngram(config.lm)
    if config.rescore == AUTO:
        # The bundled LSTM is English, which a user's n-gram need not be.
        has_bundled_ngram = ngram is not None and is_bundled_fingerprint(ngram.fingerprint)
        config = replace(config, rescore=["default"] if has_bundled_ngram else [])
    neural_lms = resolve_neural_lms(config.rescore)
    if not neural_lms and (config.rescoring.replace or config.rescoring.rescore_weight is not None):
        raise InputError("`replace` and `rescore_weight` need a neural LM; add `rescore='default'`")

    if labels is None:
        from asrlm.acoustic.model import AcousticModel  # Imports PyTorch.

        acoustic = AcousticModel(config.model, vad=config.vad, language=config.language)
        labels = acoustic.labels
    if config.context_paths:
        if config.search.lm_unit == "label" or (ngram and is_token_level(ngram, labels)):
            raise InputError("`context` needs an LM of words, and `lm` is an LM of labels")
        ngram = apply_context(config, ngram)
    decoder = build_decoder(config.search, labels, ngram, acoustic.transducer if acoustic else None)
    rescorer = None
    if neural_lms or config.weights or get_general_lm(ngram):
        rescorer = build_rescorer(config, neural_lms, decoder.word_lm)
    return Pipeline(config, acoustic, decoder, neural_lms, rescorer)


def apply_context(config: PipelineConfig, ngram: BackoffLM | None) -> BackoffLM | None:
    """Return the n-gram adapted to config's context files, or unchanged if there are none."""
    if not config.context_paths:
        return ngram
    if ngram is not None and not isinstance(ngram, NgramLM):
        raise InputError("`context` cannot adapt a KenLM binary; pass its ARPA file as `lm`")
    return adapt_to_context(config.context_paths, ngram)


def build_decoder(
    search: SearchOptions,
    labels: Labels,
    ngram: BackoffLM | None,
    transducer: Transducer | None = None,
) -> Decoder:
    """Return a Decoder with the options of search that are set, for CTC or for `transducer`."""
    arguments = {name: value for name, value in vars(search).items() if value is not None}
    if transducer is None:
        return Decoder(labels, ngram, **arguments)
    return TransducerDecoder(transducer, labels, ngram, **arguments)


def build_rescorer(
    config: PipelineConfig,
    neural_lms: Sequence[RescoringLM],
    ngram: BackoffLM | None,
    **overrides: Unpack[RescorerArguments],
) -> Rescorer:
    """Return a Rescorer with config's rescoring options and tuned weights, and any overrides."""
    options = config.rescoring
    arguments: RescorerArguments = {
        "weight": options.rescore_weight,
        "weights": config.weights,
        "merge_words": options.merge_words,
        "beam": options.merge_beam,
        "prune": options.rescore_beam,
        "keep": options.keep,
        "mode": options.mode,
    }
    arguments.update(overrides)
    if options.replace and neural_lms:
        arguments["ngram_weight"] = 0.0
    return Rescorer(neural_lms, ngram, **arguments)


def load_config_files(config: PipelineConfig) -> PipelineConfig:
    """Return config with its hotwords and weights read, and the tuned values as its defaults.

    A second call changes nothing, so a caller can read the files before it loads any model.
    """
    if config.search.hotwords is not None:
        hotwords = freeze_hotwords(config.search.hotwords)
        config = replace(config, search=replace(config.search, hotwords=hotwords))
    tuned = resolve_weights(config.weights)
    if tuned is None:
        return config
    if config.lm == AUTO and tuned.lm:
        config = replace(config, lm=tuned.lm)
    if config.rescore == AUTO and tuned.rescore is not None:
        config = replace(config, rescore=list(tuned.rescore))
    return replace(config, weights=tuned, search=_fill_weights(config.search, tuned.first_pass))


def _check_weights_are_finite(config: PipelineConfig) -> None:
    """Raise InputError now for what the stages would reject only after the models have loaded."""
    weight = config.rescoring.rescore_weight
    rescore_weights = weight if isinstance(weight, Sequence) else [weight]
    check_weights(config.search.lm_weight, config.search.word_bonus, *rescore_weights)


def _select_ngram(
    config: PipelineConfig, model_name: str | None, *, download_model: bool
) -> PipelineConfig:
    """Return config with the model's packaged LM, or else the bundled n-gram if it is English."""
    packaged = find_packaged_lm(model_name, download_model=download_model) if model_name else None
    if packaged:
        log.info("Using the LM that is packaged with %s", model_name)
        search = _fill_weights(config.search, packaged.weights)
        return replace(config, lm=packaged.path, search=search)
    return replace(config, lm="default" if get_preset(model_name).is_english else "none")


def _fill_weights(search: SearchOptions, defaults: Mapping[str, float]) -> SearchOptions:
    """Return search with its unset first-pass weights taken from defaults."""
    return search.with_weights({**defaults, **search.get_explicit_weights()})
