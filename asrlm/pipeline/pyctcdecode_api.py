"""pyctcdecode's interface on top of `Decoder`, so that a script moves by changing one import.

The names, parameters and defaults are those of pyctcdecode 0.5.
"""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from asrlm.acoustic.packaged_lm import find_packaged_lm
from asrlm.data.labels import DEFAULT_FRAME_SECONDS, Labels
from asrlm.decoding.decoder import Decoder
from asrlm.decoding.hotword import Hotword
from asrlm.decoding.hotwords import Hotwords
from asrlm.decoding.validation import is_probability_matrix, to_frame_matrix
from asrlm.lattice.nbest import find_nbest_paths
from asrlm.lattice.paths import EPSILON
from asrlm.lm.loading import resolve_ngram
from asrlm.lm.ngram.base import BackoffLM
from asrlm.runtime.parallel import map_in_threads
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

if TYPE_CHECKING:
    import kenlm

log = logging.getLogger(__name__)

# pyctcdecode's defaults.
_ALPHA = 0.5
_BETA = 1.5
_BEAM_WIDTH = 100
_BEAM_PRUNE_LOGP = -10.0
_TOKEN_MIN_LOGP = -5.0
_HOTWORD_WEIGHT = 10.0
_UNK_SCORE_OFFSET = -10.0

_MIN_PROBABILITY = 1e-15
# pyctcdecode boosts every word of a hotword phrase alone, which inserts words such as "of" and "a"
# everywhere. Here a word is boosted alone only if it has this many characters.
_MIN_SEPARATE_WORD_LENGTH = 5
_FULL_WEIGHT_BYTES = 4  # A hotword with fewer UTF-8 bytes gets a proportional part of the weight.
# In pyctcdecode, `token_min_logp` bounds the effect of a high weight. Here a partial match widens
# the beams instead, so a higher weight than this would replace other words with hotwords.
_MAX_EFFECTIVE_WEIGHT = 15.0

_Result = TypeVar("_Result")
WordFrames = tuple[str, tuple[int, int]]  # A word, its first frame and the frame after its last.


class OutputBeam(NamedTuple):
    """One hypothesis of `decode_beams`."""

    text: str
    last_lm_state: None  # `Decoder.stream` carries the state from one chunk to the next instead.
    text_frames: list[WordFrames]
    logit_score: float  # The acoustic log-probability.
    lm_score: float  # The total score, with the LM, the word bonus and hotwords.


class BatchOutputBeam(NamedTuple):
    """One hypothesis of `decode_beams_batch`: an `OutputBeam` without its LM state."""

    text: str
    text_frames: list[WordFrames]
    logit_score: float
    lm_score: float


class BeamSearchDecoderCTC:
    """A decoder with pyctcdecode's methods, from `build_ctcdecoder` or from `load_from_dir`."""

    def __init__(self, labels: Labels, lm: BackoffLM | None, alpha: float, beta: float) -> None:
        self._labels = labels
        self._lm = lm
        self._alpha = alpha
        self._beta = beta
        # `Decoder` outputs upper-case labels in lower case, and this table converts them back.
        letters = "".join(labels.names) if labels.scheme.is_upper_case else ""
        self._case_table = {
            ord(letter.lower()[0]): letter for letter in letters if letter.isupper()
        }
        self._is_uncased = bool(letters) or not any(
            token.text != token.text.lower() for token in labels.build_tokens()
        )
        self._decoders: dict[tuple[int, float, float], Decoder] = {}  # By their beams.
        self._get_decoder(_BEAM_WIDTH, _BEAM_PRUNE_LOGP, _TOKEN_MIN_LOGP)  # Validates the labels.

    @classmethod
    def load_from_dir(cls, filepath: PathLike) -> Self:
        """Return the decoder that pyctcdecode or `Wav2Vec2ProcessorWithLM` saved in a directory."""
        labels = Labels.from_source(Path(filepath, "alphabet.json"))
        lm_path, weights = find_packaged_lm(filepath) or (None, {})
        alpha = weights.get("lm_weight", _ALPHA)
        beta = weights.get("word_bonus", _BETA)
        return cls(labels, resolve_ngram(lm_path), alpha, beta)

    @classmethod
    def load_from_hf_hub(cls, model_id: str) -> Self:
        """Return `load_from_dir` of a model on huggingface.co, which is downloaded if necessary."""
        from asrlm.runtime.hub import resolve_model_directory  # Imports huggingface_hub.

        return cls.load_from_dir(resolve_model_directory(model_id, with_lm=True))

    def reset_params(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        unk_score_offset: float | None = None,
        lm_score_boundary: bool | None = None,
    ) -> None:
        """Change the weights that are not None, without loading the LM again."""
        _warn_of_unused_parameters(unk_score_offset, lm_score_boundary)
        weights = self._alpha if alpha is None else alpha, self._beta if beta is None else beta
        if weights != (self._alpha, self._beta):
            self._alpha, self._beta = weights
            self._decoders = {}

    def cleanup(self) -> None:
        """Free the compiled searches. The LM is freed with the decoder."""
        self._decoders = {}

    def decode(
        self,
        logits: ArrayLike,
        beam_width: int = _BEAM_WIDTH,
        beam_prune_logp: float = _BEAM_PRUNE_LOGP,
        token_min_logp: float = _TOKEN_MIN_LOGP,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = _HOTWORD_WEIGHT,
        lm_start_state: None = None,
    ) -> str:
        """Return the best text for [frames, labels] logits, log-probabilities or probabilities.

        Each match of one of `hotwords`, or of a long word in one, adds up to `hotword_weight`.
        """
        _refuse_lm_state(lm_start_state)
        decoder = self._get_decoder(beam_width, beam_prune_logp, token_min_logp)
        words = self._build_hotwords(hotwords, hotword_weight)
        return self._find_text(decoder, words, logits)

    def decode_batch(
        self,
        pool: object,
        logits_list: Iterable[ArrayLike],
        beam_width: int = _BEAM_WIDTH,
        beam_prune_logp: float = _BEAM_PRUNE_LOGP,
        token_min_logp: float = _TOKEN_MIN_LOGP,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = _HOTWORD_WEIGHT,
    ) -> list[str]:
        """Return `decode` of each item. Any `pool` but None selects threads, which replace it."""
        decoder = self._get_decoder(beam_width, beam_prune_logp, token_min_logp)
        words = self._build_hotwords(hotwords, hotword_weight)
        return _map_batch(pool, partial(self._find_text, decoder, words), logits_list)

    def decode_beams(
        self,
        logits: ArrayLike,
        beam_width: int = _BEAM_WIDTH,
        beam_prune_logp: float = _BEAM_PRUNE_LOGP,
        token_min_logp: float = _TOKEN_MIN_LOGP,
        prune_history: bool = False,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = _HOTWORD_WEIGHT,
        lm_start_state: None = None,
    ) -> list[OutputBeam]:
        """Return up to `beam_width` distinct hypotheses, best first.

        Equal LM histories always merge, without loss, so `prune_history` has no effect.
        """
        _refuse_lm_state(lm_start_state)
        decoder = self._get_decoder(beam_width, beam_prune_logp, token_min_logp)
        words = self._build_hotwords(hotwords, hotword_weight)
        beams = self._find_beams(decoder, words, logits)
        return [OutputBeam(beam.text, None, *beam[1:]) for beam in beams]

    def decode_beams_batch(
        self,
        pool: object,
        logits_list: Iterable[ArrayLike],
        beam_width: int = _BEAM_WIDTH,
        beam_prune_logp: float = _BEAM_PRUNE_LOGP,
        token_min_logp: float = _TOKEN_MIN_LOGP,
        prune_history: bool = False,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = _HOTWORD_WEIGHT,
    ) -> list[list[BatchOutputBeam]]:
        """Return `decode_beams` of each item, without LM states. See `decode_batch` for `pool`."""
        decoder = self._get_decoder(beam_width, beam_prune_logp, token_min_logp)
        words = self._build_hotwords(hotwords, hotword_weight)
        return _map_batch(pool, partial(self._find_beams, decoder, words), logits_list)

    def _get_decoder(self, width: int, beam_prune_logp: float, token_min_logp: float) -> Decoder:
        key = width, beam_prune_logp, token_min_logp
        if key not in self._decoders:
            if not (width >= 1 and beam_prune_logp <= 0 and token_min_logp <= 0):
                raise InputError(
                    "`beam_width` must be >= 1, and `beam_prune_logp` and `token_min_logp` <= 0, "
                    f"got {width}, {beam_prune_logp} and {token_min_logp}"
                )
            self._decoders[key] = Decoder(
                self._labels,
                self._lm,
                frame_seconds=DEFAULT_FRAME_SECONDS,
                lm_weight=self._alpha,
                word_bonus=0.0 if self._lm is None else self._beta,
                beam=-beam_prune_logp,
                token_beam=-token_min_logp,
                lattice_beam=-beam_prune_logp,
                max_hypotheses=width,
            )
        return self._decoders[key]

    def _build_hotwords(self, phrases: Iterable[str] | None, weight: float) -> list[Hotword] | None:
        """Return each phrase, and each of its long words, as a hotword in the labels' case."""
        if phrases is None:
            return None
        texts = []
        for phrase in [phrases] if isinstance(phrases, str) else phrases:
            words = (phrase.lower() if self._is_uncased else phrase).split()
            texts.append(" ".join(words))
            texts += [word for word in words if len(word) >= _MIN_SEPARATE_WORD_LENGTH]
        full_weight = min(weight, _MAX_EFFECTIVE_WEIGHT)
        return [
            Hotword(text, full_weight * min(len(text.encode()) / _FULL_WEIGHT_BYTES, 1))
            for text in dict.fromkeys(texts)
            if text
        ]

    def _find_text(self, decoder: Decoder, hotwords: Hotwords, logits: ArrayLike) -> str:
        transcript = decoder.decode(_to_log_domain(logits), hotwords=hotwords)
        return transcript.text.translate(self._case_table)

    def _find_beams(
        self, decoder: Decoder, hotwords: Hotwords, logits: ArrayLike
    ) -> list[BatchOutputBeam]:
        """Return the paths within the beam. `Lattice.nbest` would also compute confidences."""
        lattice = decoder.lattice(_to_log_domain(logits), hotwords=hotwords)
        arcs = lattice.arcs
        path_arcs, offsets = find_nbest_paths(
            arcs.source,
            arcs.target,
            arcs.word,
            lattice.weighted_scores,
            decoder.options.max_hypotheses,
        )
        acoustic_scores = np.add.reduceat(lattice.get_scores("acoustic")[path_arcs], offsets)
        total_scores = np.add.reduceat(lattice.weighted_scores[path_arcs], offsets)
        words = [word.translate(self._case_table) for word in lattice.words]
        frames = np.rint(arcs.times / DEFAULT_FRAME_SECONDS).astype(int).tolist()
        arc_words = [
            None if word == EPSILON else (words[word], (start, end))
            for word, (start, end) in zip(arcs.word.tolist(), frames, strict=True)
        ]
        beams = []
        for rank, (start, end) in enumerate(pairwise([*offsets.tolist(), len(path_arcs)])):
            text_frames = [
                item for arc in path_arcs[start:end].tolist() if (item := arc_words[arc])
            ]
            text = lattice.display_forms.format_text([word for word, _ in text_frames])
            scores = float(acoustic_scores[rank]), float(total_scores[rank])
            beams.append(BatchOutputBeam(text.translate(self._case_table), text_frames, *scores))
        min_score = beams[0].lm_score - decoder.options.lattice_beam
        return [beam for beam in beams if beam.lm_score >= min_score]


def build_ctcdecoder(
    labels: Sequence[str] | Mapping[str, int],
    kenlm_model_path: "BackoffLM | PathLike | kenlm.Model | None" = None,
    unigrams: Iterable[str] | None = None,
    alpha: float = _ALPHA,
    beta: float = _BETA,
    unk_score_offset: float = _UNK_SCORE_OFFSET,
    lm_score_boundary: bool = True,
) -> BeamSearchDecoderCTC:
    """Return a decoder with pyctcdecode's methods, which a transformers pipeline also accepts.

    Args:
        labels: The acoustic model's labels, in column order.
        kenlm_model_path: An n-gram: ARPA, a KenLM binary, asrlm's format or "default". A
            `kenlm.Model`, which pyctcdecode's tutorials pass, is loaded again from its file.
        unigrams: Not needed, since the words are read from the LM.
        alpha: The weight of the LM's natural-log score.
        beta: The score that is added for each word, if there is an LM.
        unk_score_offset: Has no effect. A character trigram scores an unknown word.
        lm_score_boundary: Has no effect. Sentence boundaries are always scored.
    """
    _warn_of_unused_parameters(unk_score_offset, lm_score_boundary)
    if isinstance(kenlm_path := getattr(kenlm_model_path, "path", None), bytes):
        kenlm_model_path = os.fsdecode(kenlm_path)
    source = labels if isinstance(labels, Mapping) else list(labels)
    return BeamSearchDecoderCTC(
        Labels.from_source(source), resolve_ngram(kenlm_model_path), alpha, beta
    )


def _warn_of_unused_parameters(offset: float | None, score_boundary: bool | None) -> None:
    if offset not in (None, _UNK_SCORE_OFFSET):
        log.warning("`unk_score_offset` has no effect: a character trigram scores unknown words")
    if score_boundary is False:
        log.warning("`lm_score_boundary` has no effect: sentence boundaries are always scored")


def _refuse_lm_state(lm_start_state: object) -> None:
    if lm_start_state is not None:
        raise InputError("`lm_start_state` must be None; use `Decoder.stream` to decode in chunks")


def _to_log_domain(logits: ArrayLike) -> Array:
    matrix = to_frame_matrix(logits)
    if is_probability_matrix(matrix):
        return np.log(np.maximum(matrix, _MIN_PROBABILITY, dtype=np.float32))
    return matrix


def _map_batch(
    pool: object, function: Callable[[ArrayLike], _Result], batch: Iterable[ArrayLike]
) -> list[_Result]:
    """Apply `function` in this thread if `pool` is None, and otherwise in several threads."""
    return list(map(function, batch) if pool is None else map_in_threads(function, batch))
