"""The second pass alone, on stored lattices or N-best lists, possibly of another recogniser.

There is no acoustic model to select the default LMs by, so they are selected from the words of the
first lattices: the bundled English LMs are not applied to another language or to Kaldi's word ids.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby, islice
from typing import NamedTuple

from asrlm.lattice.formats.kaldi_writer import is_symbol_id
from asrlm.lattice.lattice import Lattice, check_weights
from asrlm.lm.loading import (
    RescoringLM,
    is_bundled_fingerprint,
    load_lm,
    resolve_neural_lms,
    resolve_ngram,
)
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.context import get_general_lm
from asrlm.pipeline.builder import apply_context, build_rescorer, load_config_files
from asrlm.pipeline.config import AUTO, PipelineConfig
from asrlm.pipeline.lattice_source import LatticeSource
from asrlm.pipeline.results import UtteranceResult, rescore_results
from asrlm.rescoring.default_weights import OLD_LM_SCORE
from asrlm.rescoring.rescorer import Rescorer
from asrlm.rescoring.tokenisation import count_oovs, tokenise_lattice
from asrlm.rescoring.weights import resolve_weights
from asrlm.utils.errors import InputError

log = logging.getLogger(__name__)

_MAX_SAMPLE_LATTICES = 100
_MAX_SAMPLE_ARCS = 500_000
_MIN_WORDS_FOR_LANGUAGE_CHECK = 20
_MAX_ENGLISH_OOV_RATE = 1 / 3  # Under the bundled n-gram.


@dataclass(frozen=True, kw_only=True)
class StoredScoreOptions:
    """How the scores that stored lattices already have are treated."""

    old_lm: str | None = None  # The n-gram inside another recogniser's `graph` scores, to subtract.
    old_lm_weight: float | None = None  # Its weight inside them. None: 1.
    # For an imported lattice, the total weight of the LM scores that it has. For any other, the
    # weight of the n-gram after rescoring.
    lm_weight: float | None = None
    word_bonus: float | None = None


class _LatticeKind(NamedTuple):
    """The properties of a lattice that decide which rescorer it needs."""

    is_imported: bool
    has_user_ngram: bool  # It was scored by a user's n-gram, and none was named to replace that.


class LatticeRescoringPipeline:
    """Rescores the lattices of a LatticeSource.

    After `rescore` has started, `ngram_name` and `neural_lm_names` are the models in use.
    """

    def __init__(
        self, source: LatticeSource, config: PipelineConfig, options: StoredScoreOptions
    ) -> None:
        config = load_config_files(config)
        self._tuned = resolve_weights(config.weights)
        if self._tuned:
            options = replace(options, old_lm=options.old_lm or self._tuned.old_lm)
            if config.rescore == AUTO:  # The neural LMs' scores are already in the lattices.
                config = replace(config, rescore=[])
        self.source, self._config, self.options = source, config, options
        self._has_new_lm = bool(config.rescore or config.context_paths)
        self._has_new_lm |= config.lm not in (AUTO, "none")
        self._warn_once = source.reader.warn_once
        self.ngram_name = "none"
        self.neural_lm_names: list[str] = []
        source.reader.assumed_lm_weight = options.lm_weight
        self._check_options()

    def rescore(self) -> Iterator[UtteranceResult]:
        """Yield each lattice's result in order, and finally log the OOV rate."""
        lattices = self.source.iter_lattices(require_unique_ids=True)
        if not self._has_new_lm:
            for lattice in lattices:
                final = self._tuned.apply(lattice) if self._tuned else lattice
                yield UtteranceResult(lattice, final)
            return

        sample = _take_sample(lattices)
        self._select_lms(sample)
        if not self.source.reader.words and (symbol_ids := _collect_kaldi_symbol_ids(sample)):
            rescorer = self._build_rescorer(_LatticeKind(is_imported=False, has_user_ngram=False))
            _check_lm_has_symbol_ids(rescorer.vocabulary_lm, symbol_ids)

        oov_count = word_count = 0
        for kind, group in groupby(chain(sample, lattices), self._classify_lattice):
            rescorer = self._build_rescorer(kind)
            prepared = (self._prepare_lattice(lattice, rescorer) for lattice in group)
            for result in rescore_results(prepared, rescorer, self.source.errors.report_error):
                if rescorer.vocabulary_lm:
                    tokenised = tokenise_lattice(result.first_pass)
                    oovs, words = count_oovs(tokenised, rescorer.vocabulary_lm)
                    oov_count += oovs
                    word_count += words
                yield result
        if oov_count or (word_count and sample[0].imported):
            rate = f"{oov_count / word_count:.1%} of the words ({oov_count:,} of {word_count:,})"
            log.info("%s on the first-pass best paths are unknown to the LM", rate)

    def _check_options(self) -> None:
        options, rescoring = self.options, self._config.rescoring
        weights = options.lm_weight, options.word_bonus, options.old_lm_weight
        check_weights(*weights)
        changes_scores = (
            any(weight is not None for weight in (*weights, rescoring.rescore_weight))
            or rescoring.replace
            or options.old_lm
        )
        if changes_scores and not self._has_new_lm:
            raise InputError(
                "`rescore=None` with no `lm` leaves the scores unchanged; give an LM, or reweight "
                "the stored scores with `asrlm lattice`"
            )
        if options.old_lm_weight is not None and not options.old_lm:
            raise InputError("`old_lm_weight` needs `old_lm`")

    def _select_lms(self, sample: Sequence[Lattice]) -> None:
        """Resolve "auto". On another language, English LMs would only favour short words."""
        self.neural_lm_names = self._config.rescore_names
        if self._config.rescore == AUTO:
            self.neural_lm_names = ["default"]
            if not _collect_kaldi_symbol_ids(sample) and (rate := _measure_foreign_rate(sample)):
                raise InputError(
                    f"{rate:.0%} of the words are unknown to the bundled English LMs; give your "
                    "own with `rescore` and `lm`, or override this check with `rescore='default'`"
                )
        if self._config.lm != AUTO:
            self.ngram_name = str(self._config.lm)
        elif self.options.old_lm:
            self.ngram_name = self.options.old_lm
        elif "default" in self.neural_lm_names or not _measure_foreign_rate(sample):
            self.ngram_name = "default"

    def _classify_lattice(self, lattice: Lattice) -> _LatticeKind:
        fingerprint = lattice.ngram if self._config.lm == AUTO else None
        has_user_ngram = fingerprint and not is_bundled_fingerprint(fingerprint)
        if has_user_ngram and self._config.context_paths:
            # The lattice may have been decoded with the same context.
            _, adapted_ngram, _ = self._models
            has_user_ngram = not adapted_ngram or adapted_ngram.fingerprint != fingerprint
        return _LatticeKind(lattice.imported, bool(has_user_ngram))

    @cached_property
    def _models(self) -> tuple[list[RescoringLM], BackoffLM | None, BackoffLM | None]:
        """The neural LMs, the new n-gram and the old n-gram, each loaded once."""
        old_lm = resolve_ngram(self.options.old_lm)
        neural_lms = resolve_neural_lms(self.neural_lm_names)
        ngram = old_lm if self.ngram_name == self.options.old_lm else resolve_ngram(self.ngram_name)
        return neural_lms, apply_context(self._config, ngram), old_lm

    def _build_rescorer(self, kind: _LatticeKind) -> Rescorer:
        options = self.options
        neural_lms, ngram, old_lm = self._models
        keep_ngram = kind.has_user_ngram and not old_lm
        if keep_ngram:
            self.ngram_name = "none"
            if not self._config.context_paths:
                ngram = None
            elif not get_general_lm(ngram):
                raise InputError("`context` must adapt the lattices' own n-gram; pass it as `lm`")
            self._warn_once(
                "Keeping the lattices' own n-gram scores; pass that model as `lm` for the best "
                "result"
            )
        return build_rescorer(
            self._config,
            neural_lms,
            ngram,
            old_lm=old_lm,
            old_lm_weight=1.0 if options.old_lm_weight is None else options.old_lm_weight,
            ngram_weight=None if kind.is_imported else options.lm_weight,
            word_bonus=options.word_bonus,
            keep_ngram=keep_ngram,
        )

    def _prepare_lattice(self, lattice: Lattice, rescorer: Rescorer) -> UtteranceResult:
        """Return the first-pass result, with `final` weighted as the rescorer should receive it."""
        if self.options.lm_weight is not None:
            self._warn_once(self._describe_lm_weight(lattice, rescorer))
        if lattice.imported:
            lattice = lattice.reweighted(lm_weight=self.options.lm_weight)
        weights = lattice.weights
        if rescorer.old_lm:
            if not weights.get("graph"):
                self._warn_once(
                    "Nothing is subtracted where another recogniser's LM scores are absent"
                )
            elif not lattice.imported and self.options.old_lm_weight is None:
                self._warn_once(
                    "Assuming that the old LM has weight 1 in the lists' scores (`old_lm_weight`)"
                )
        elif self._config.rescoring.replace and {"acoustic", "graph"} <= weights.keys():
            # Another recogniser's LM scores can be dropped only if its acoustic ones are separate.
            zero_weights = dict.fromkeys(weights.keys() & {"graph", OLD_LM_SCORE}, 0.0)
            return UtteranceResult(lattice, lattice.reweighted(**zero_weights))
        elif lattice.imported and "graph" in weights and OLD_LM_SCORE not in weights:
            self._warn_once(
                "Adding to the lattices' own LM scores; to replace those, pass that LM as `old_lm`"
            )
        return UtteranceResult.from_lattice(lattice)

    def _describe_lm_weight(self, lattice: Lattice, rescorer: Rescorer) -> str:
        """Return a notice that says which of its two meanings `lm_weight` has for the lattice."""
        option = f"`lm_weight={self.options.lm_weight:g}`"
        if lattice.imported:
            return (
                f"For Kaldi's and HTK's files, {option} is the weight of their own LM scores "
                "(1 / acoustic scale); `rescore_weight` weights the new LMs"
            )
        if self._config.rescoring.replace and rescorer.has_neural_lm:
            return f"{option} has no effect here: it weights the n-gram, which `replace` drops"
        if not rescorer.backoff and "ngram" not in lattice.weights:
            return f"{option} has no effect here: it weights the n-gram, and there is none"
        return (
            f"For asrlm's lattices and for N-best lists, {option} is the weight of the n-gram "
            "after rescoring"
        )


def _take_sample(lattices: Iterator[Lattice]) -> list[Lattice]:
    """Consume and return the first lattices, up to a count and a total size."""
    sample, arc_count = [], 0
    for lattice in islice(lattices, _MAX_SAMPLE_LATTICES):
        sample.append(lattice)
        arc_count += len(lattice)
        if arc_count > _MAX_SAMPLE_ARCS:
            break
    return sample


def _collect_kaldi_symbol_ids(lattices: Sequence[Lattice]) -> set[str]:
    """Return the Kaldi lattices' words if all are integer ids, and otherwise an empty set."""
    words = {word for lattice in lattices if lattice.alignments for word in lattice.words[1:]}
    return words if all(map(is_symbol_id, words)) else set()


def _check_lm_has_symbol_ids(lm: BackoffLM | None, symbol_ids: set[str]) -> None:
    """Integer word ids can be rescored only by an LM that was trained on such ids."""
    if lm and not is_bundled_fingerprint((get_general_lm(lm) or lm).fingerprint):
        known_count = sum(symbol_id in lm.vocabulary for symbol_id in symbol_ids)
        if 2 * known_count >= len(symbol_ids):
            return
    raise InputError("the lattices' words are Kaldi's ids; give its words.txt with `words`")


def _measure_foreign_rate(lattices: Sequence[Lattice]) -> float | None:
    """Return the best paths' OOV rate under the bundled n-gram, if it is too high for English."""
    lm = load_lm("default")
    counts = [count_oovs(tokenise_lattice(lattice), lm) for lattice in lattices]
    oov_count = sum(oovs for oovs, _ in counts)
    word_count = sum(words for _, words in counts)
    if word_count < _MIN_WORDS_FOR_LANGUAGE_CHECK:
        return None
    oov_rate = oov_count / word_count
    return oov_rate if oov_rate > _MAX_ENGLISH_OOV_RATE else None
