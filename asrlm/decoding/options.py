"""The decoder's weights and beams: their defaults and their validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, TypedDict

from asrlm.data.presets import Preset
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from asrlm.decoding.hotwords import Hotwords
    from asrlm.decoding.lexicon import VocabularySource

MAX_LM_WEIGHT = 10
MAX_WORD_BONUS = 50  # In absolute value.
DEFAULT_LATTICE_BEAM = 8.0
DEFAULT_MAX_HYPOTHESES = 200


class DecoderArguments(TypedDict, total=False):
    """The keyword arguments of Decoder."""

    blank: int | None
    frame_seconds: float | None
    lm_weight: float | None
    internal_lm_scale: float | None
    word_bonus: float | None
    beam: float | None
    token_beam: float | None
    lattice_beam: float | None
    max_hypotheses: int
    hotwords: "Hotwords"
    vocabulary: "VocabularySource | None"
    lm_unit: Literal["word", "label"] | None


class Beams(NamedTuple):
    """The pruning beams of one search, in natural logs."""

    beam: float  # How far a hypothesis may be below the best one.
    token_beam: float  # How far a label may be below the best label of its frame.


# The default beams for a lattice, unless a high LM weight widens them.
_CTC_BEAMS = Beams(beam=8, token_beam=6)
_TRANSDUCER_BEAMS = Beams(beam=6, token_beam=5)  # Each hypothesis costs a row of the joint network.


@dataclass(frozen=True, kw_only=True)
class DecoderOptions:
    """The options of a decoder, with every default resolved."""

    lm_weight: float  # Multiplies the n-gram score, and the spelling score of an OOV word.
    internal_lm_scale: float  # The fraction of lm_weight with which the internal LM is subtracted.
    word_bonus: float  # Added to the log-score for each word.
    best_path_beams: Beams  # For a search that returns only the best path.
    lattice_search_beams: Beams  # For a search that returns a lattice.
    lattice_beam: float  # How far, in natural logs, a lattice path may be below the best one.
    max_hypotheses: int  # The maximum number of hypotheses that survive a frame.

    @classmethod
    def from_arguments(
        cls,
        *,
        preset: Preset,
        has_lm: bool,
        can_estimate_internal_lm: bool = False,
        is_transducer: bool = False,
        lm_weight: float | None = None,
        internal_lm_scale: float | None = None,
        word_bonus: float | None = None,
        beam: float | None = None,
        token_beam: float | None = None,
        lattice_beam: float | None = None,
        max_hypotheses: int = DEFAULT_MAX_HYPOTHESES,
    ) -> Self:
        """Validate the arguments of `Decoder`, and replace each None by its default.

        The default weights are those of the acoustic model's `preset`. The
        default beams grow with `lm_weight`, as does the acoustic deficit that the LM can make up.
        The subtracted internal LM acts partly as a word bonus, so it is off by default beside an
        explicit `word_bonus`, such as the beta that was tuned for another decoder.
        """
        lm_weight = _resolve_default(lm_weight, preset.lm_weight)
        default_scale = preset.internal_lm_scale if word_bonus is None else 0.0
        internal_lm_scale = _resolve_default(internal_lm_scale, default_scale)
        # A transducer's most probable text omits uncertain words, even without an LM.
        default_bonus = preset.word_bonus if has_lm or is_transducer else 0.0
        word_bonus = _resolve_default(word_bonus, default_bonus)
        # The comparisons are negated so that NaN fails them.
        if not 0 <= lm_weight <= MAX_LM_WEIGHT:
            raise InputError(f"`lm_weight` must be in [0, {MAX_LM_WEIGHT}], got {lm_weight}")
        if not 0 <= internal_lm_scale <= 1:
            raise InputError(f"`internal_lm_scale` must be in [0, 1], got {internal_lm_scale}")
        if not abs(word_bonus) <= MAX_WORD_BONUS:
            raise InputError(
                f"`word_bonus` must be in [-{MAX_WORD_BONUS}, {MAX_WORD_BONUS}], got {word_bonus}"
            )
        if max_hypotheses < 1:
            raise InputError(f"`max_hypotheses` must be >= 1, got {max_hypotheses}")

        min_beams = _TRANSDUCER_BEAMS if is_transducer else _CTC_BEAMS
        default_beam = max(min_beams.beam, 4 + 7 * lm_weight)
        default_token_beam = max(min_beams.token_beam, 4 + 2.5 * lm_weight)
        lattice_search_beams = Beams(
            beam=_resolve_beam("beam", beam, default_beam),
            token_beam=_resolve_beam("token_beam", token_beam, default_token_beam),
        )
        if has_lm and beam is None and token_beam is None:
            # The best path alone needs narrower beams than a lattice does.
            best_path_beams = Beams(beam=5 + 4 * lm_weight, token_beam=4.8)
        else:
            best_path_beams = lattice_search_beams
        return cls(
            lm_weight=lm_weight,
            internal_lm_scale=internal_lm_scale if can_estimate_internal_lm else 0.0,
            word_bonus=word_bonus,
            best_path_beams=best_path_beams,
            lattice_search_beams=lattice_search_beams,
            lattice_beam=_resolve_beam("lattice_beam", lattice_beam, default=DEFAULT_LATTICE_BEAM),
            max_hypotheses=int(max_hypotheses),
        )


def _resolve_default(value: float | None, default: float) -> float:
    return float(default if value is None else value)


def _resolve_beam(name: str, value: float | None, default: float) -> float:
    beam = _resolve_default(value, default)
    if not beam >= 0:
        raise InputError(f"`{name}` must be >= 0, got {beam}")
    return beam
