"""The stages after the acoustic model: tuning, decoding, rescoring and the oracle."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from more_itertools import first
from shards import Shard, Timing, time_call, track_progress
from stage_cache import (
    PACKAGE_DIRECTORY,
    RECIPE_DIRECTORY,
    StageCache,
    compute_code_digest,
    compute_digest,
    get_lm_fingerprints,
)

from asrlm.data.labels import DEFAULT_FRAME_SECONDS
from asrlm.decoding.decoder import Decoder
from asrlm.lattice.formats.native import deserialise_lattice
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.lattice.formats.serialisation import build_nbest_entry, serialise_lattice
from asrlm.lattice.lattice import Lattice
from asrlm.lm.loading import resolve_neural_lms
from asrlm.output.stage_report import find_oracle
from asrlm.pipeline.builder import Pipeline, build_pipeline
from asrlm.pipeline.config import PipelineConfig
from asrlm.pipeline.tuning import rebuild_with_first_pass_weights, select_first_pass_weights
from asrlm.rescoring.rescorer import Rescorer
from asrlm.rescoring.tuning import tune
from asrlm.rescoring.weights import Weights
from asrlm.utils.arrays import Array
from asrlm.utils.errors import add_error_context


class StageOutput(NamedTuple):
    """One stage's hypotheses, and the time of that stage alone, without loading."""

    texts: dict[str, str]  # By utterance id.
    timing: Timing


class TunedSystem(NamedTuple):
    """The tuned weights of the n-gram with zero or more neural LMs."""

    weights: Weights  # They also name the LMs, and hold the first-pass weights.
    dev_wer: float  # Cross-validated, as a fraction.


class StageRunner:
    """Runs stages shard by shard, through the cache. LMs are loaded only for uncached results.

    The constructor tunes the first-pass weights on `dev_shards`, and all stages use them. In every
    method, `title` is for the progress display.
    """

    def __init__(self, stage_cache: StageCache, dev_shards: Sequence[Shard], lm_name: str) -> None:
        self.labels = dev_shards[0].labels
        self._cache = stage_cache
        self._lm_name = lm_name
        self._load_neural_lm = cache(lambda name: resolve_neural_lms(name)[0])
        self._dev_shards = dev_shards
        self._dev_references = [text for shard in dev_shards for text in shard.references.values()]
        self._dev_key = compute_digest([(shard.key, shard.references) for shard in dev_shards])

        code_digest = compute_code_digest(PACKAGE_DIRECTORY, RECIPE_DIRECTORY)
        ngram_key = compute_digest(code_digest, get_lm_fingerprints(lm_name, is_neural=False))
        self._first_pass_weights = stage_cache.get_or_compute(
            "search",
            compute_digest(ngram_key, self._dev_key),
            dict[str, float],
            self._tune_first_pass,
        )
        self._first_pass_key = compute_digest(ngram_key, self._first_pass_weights)

    def tune_system(self, title: str, neural_lm_names: list[str]) -> TunedSystem:
        """Return the weights that minimise the dev WER with these neural LMs, or with none."""
        system_key = self._compute_system_key(neural_lm_names)

        def score_shard(shard: Shard) -> list[str]:
            """Return the shard's lattices, serialised, with a score for each neural LM."""
            lattices: Iterable[Lattice] = self._decode_lattices(shard.load_emissions())
            if neural_lm_names:
                lattices = self._build_rescorer(neural_lm_names).rescore_all(lattices)
            return list(map(serialise_lattice, lattices))

        def fit_weights() -> TunedSystem:
            lattices = []
            for shard in track_progress(f"dev: tuning {title}", self._dev_shards):
                shard_key = compute_digest(system_key, shard.key)
                documents = self._cache.get_or_compute(
                    "lattices", shard_key, list[str], partial(score_shard, shard)
                )
                lattices += [deserialise_lattice(json.loads(document)) for document in documents]
            tuning = tune(lattices, self._dev_references)
            return TunedSystem(tuning.weights, tuning.cross_validated)

        tuning_key = compute_digest(system_key, self._dev_key)
        weights, dev_wer = self._cache.get_or_compute(
            "weights", tuning_key, TunedSystem, fit_weights
        )
        weights = replace(
            weights, first_pass=self._first_pass_weights, lm=self._lm_name, rescore=neural_lm_names
        )
        return TunedSystem(weights, dev_wer)

    def decode_greedy(self, title: str, shards: Sequence[Shard]) -> StageOutput:
        """Return the texts of the most probable label of each frame."""

        def decode_shard(shard: Shard) -> StageOutput:
            emissions = shard.load_emissions()
            decoder = self._pipeline.decoder
            decoder.greedy(first(emissions.values()))  # Loads the kernel, which is not timed.
            return _time_stage(
                lambda: {name: decoder.greedy(matrix) for name, matrix in emissions.items()}
            )

        return self._run_stage("greedy", title, shards, decode_shard)

    def decode_first_pass(
        self, title: str, shards: Sequence[Shard], weights: Weights
    ) -> StageOutput:
        """Return the best paths of the first-pass lattices under the n-gram system's weights."""

        def decode_shard(shard: Shard) -> StageOutput:
            emissions = shard.load_emissions()
            # One utterance loads the kernels, which is not timed.
            _find_best_texts(self._decode_lattices(dict([first(emissions.items())])))
            return _time_stage(
                lambda: _find_best_texts(map(weights.apply, self._decode_lattices(emissions)))
            )

        return self._run_stage("first-pass", title, shards, decode_shard, asdict(weights))

    def rescore_shards(
        self, title: str, shards: Sequence[Shard], weights: Weights, nbest_size: int | None = None
    ) -> StageOutput:
        """Return the best paths after rescoring with the neural LMs that `weights` name.

        Whole lattices are rescored, or with `nbest_size`, their N-best lists.
        """
        neural_lm_names = weights.rescore or []

        def rescore_shard(shard: Shard) -> StageOutput:
            rescorer = self._build_rescorer(neural_lm_names, weights)
            lattices = self._decode_lattices(shard.load_emissions())
            rescorer(lattices[0])  # The warm-up is not timed.
            inputs: Iterable[Lattice] = lattices
            if nbest_size:  # A generator, so that extracting the lists is timed too.
                entries = (build_nbest_entry(lattice, nbest_size) for lattice in lattices)
                inputs = map(parse_nbest_entry, entries)
            return _time_stage(lambda: _find_best_texts(rescorer.rescore_all(inputs)))

        options = (self._compute_system_key(neural_lm_names), asdict(weights), nbest_size)
        return self._run_stage("rescored", title, shards, rescore_shard, options)

    def find_oracle_texts(self, title: str, shards: Sequence[Shard]) -> dict[str, str]:
        """Return the path of each first-pass lattice with the fewest word errors, by id."""

        def search_shard(shard: Shard) -> StageOutput:
            lattices = self._decode_lattices(shard.load_emissions())
            return _time_stage(
                lambda: {
                    lattice.id: str(
                        find_oracle(lattice, shard.references[lattice.id], lattice.best())
                    )
                    for lattice in lattices
                }
            )

        references = [shard.references for shard in shards]
        return self._run_stage("oracle", title, shards, search_shard, references).texts

    def compute_audio_minutes(self, shards: Sequence[Shard]) -> float:
        """Return the duration of the shards, from their numbers of frames."""

        def count_frames(shard: Shard) -> int:
            return sum(map(len, shard.load_emissions().values()))

        frame_count = sum(
            self._cache.get_or_compute("frames", shard.key, int, partial(count_frames, shard))
            for shard in shards
        )
        return frame_count * (self.labels.frame_seconds or DEFAULT_FRAME_SECONDS) / 60

    def _run_stage(
        self,
        stage: str,
        title: str,
        shards: Sequence[Shard],
        process_shard: Callable[[Shard], StageOutput],
        options: object = None,
    ) -> StageOutput:
        """Return the shards' merged outputs. They depend on the first pass and on `options`."""
        stage_key = compute_digest(self._first_pass_key, options)
        texts: dict[str, str] = {}
        seconds = cpu_seconds = 0.0
        for shard in track_progress(title, shards):
            shard_key = compute_digest(stage_key, shard.key)
            output = self._cache.get_or_compute(
                stage, shard_key, StageOutput, partial(process_shard, shard)
            )
            texts |= output.texts
            seconds += output.timing.seconds
            cpu_seconds += output.timing.cpu_seconds
        return StageOutput(texts, Timing(seconds, cpu_seconds))

    def _compute_system_key(self, neural_lm_names: Sequence[str]) -> str:
        fingerprints = [
            (name, get_lm_fingerprints(name, is_neural=True)) for name in neural_lm_names
        ]
        return compute_digest(self._first_pass_key, fingerprints)

    def _tune_first_pass(self) -> dict[str, float]:
        """Return the decoder's tuned weights, or {} if they gain too little over its defaults."""
        decoder = self._untuned_pipeline.decoder
        lattices = []
        for shard in track_progress("dev: tuning the search", self._dev_shards):
            lattices += _decode_utterances(decoder, shard.load_emissions())
        return select_first_pass_weights(tune(lattices, self._dev_references))

    @cached_property
    def _untuned_pipeline(self) -> Pipeline:
        """The first pass with the acoustic model's default weights."""
        return build_pipeline(PipelineConfig(lm=self._lm_name, rescore=None), self.labels)

    @cached_property
    def _pipeline(self) -> Pipeline:
        """The first pass with its tuned weights."""
        if not self._first_pass_weights:
            return self._untuned_pipeline
        return rebuild_with_first_pass_weights(self._untuned_pipeline, self._first_pass_weights)

    def _build_rescorer(
        self, neural_lm_names: Sequence[str], weights: Weights | None = None
    ) -> Rescorer:
        """Return the rescorer of `_pipeline` with these neural LMs added. Each LM loads once."""
        config = replace(
            self._pipeline.config,
            lm=self._pipeline.decoder.lm,
            rescore=list(map(self._load_neural_lm, neural_lm_names)),
            weights=weights,
        )
        rescorer = build_pipeline(config, self.labels).rescorer
        assert rescorer
        return rescorer

    def _decode_lattices(self, emissions: Mapping[str, Array]) -> list[Lattice]:
        return _decode_utterances(self._pipeline.decoder, emissions)


def _decode_utterances(decoder: Decoder, emissions: Mapping[str, Array]) -> list[Lattice]:
    lattices = []
    for utterance_id, matrix in emissions.items():
        with add_error_context(utterance_id):
            lattices.append(replace(decoder.lattice(matrix), id=utterance_id))
    return lattices


def _find_best_texts(lattices: Iterable[Lattice]) -> dict[str, str]:
    return {lattice.id: lattice.best().text for lattice in lattices}


def _time_stage(compute_texts: Callable[[], dict[str, str]]) -> StageOutput:
    return StageOutput(*time_call(compute_texts))
