"""Presets: the revision, decoding weights and calibration of the supported acoustic models."""

from dataclasses import dataclass
from typing import NamedTuple


class Calibration(NamedTuple):
    """The coefficients of a logistic regression for the probability that a word is correct.

    They are in the order of the columns of `lattice.confidence.build_confidence_features`.
    """

    posterior: float  # Multiplies the log-odds of the word's lattice posterior.
    neighbours: float  # Multiplies the mean of those log-odds over the word and its neighbours.
    ngram: float  # Multiplies the n-gram's natural-log probability per spoken word, with a floor.
    constant: float  # The intercept.


@dataclass(frozen=True)
class Preset:
    """The default settings for an acoustic model. The field defaults apply to any other model."""

    revision: str | None = None  # The commit to download. The other fields were tuned for it.
    is_english: bool = False  # Whether the bundled English LMs are used by default.
    is_english_only: bool = False  # Whether it can output no other language.
    lm_weight: float = 0.3  # Multiplies the LM's natural-log probabilities.
    internal_lm_scale: float = 0.45  # The subtracted internal LM has this fraction of lm_weight.
    word_bonus: float = 0.0  # Added for each word to a path's log score, in which higher is better.
    calibration: Calibration | None = None  # Without one, a word's confidence is its posterior.


GRANITE_MODEL = "ibm-granite/granite-speech-5.0-470m-turboctc"
PARAKEET_MODEL = "nvidia/parakeet-ctc-0.6b"
PARAKEET_TDT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
SMALL_MODEL = "facebook/wav2vec2-base-960h"
DEFAULT_MODEL = GRANITE_MODEL
MODEL_ALIASES = {
    "default": DEFAULT_MODEL,
    "granite": GRANITE_MODEL,
    "parakeet": PARAKEET_MODEL,
    "parakeet-tdt": PARAKEET_TDT_MODEL,
    "small": SMALL_MODEL,
}

_PRESETS = {
    GRANITE_MODEL: Preset(
        revision="b8e0718e5b6d70b2e079add8a07c7689c95b89f1",
        is_english=True,
        lm_weight=0.18,
        internal_lm_scale=0.6,
        word_bonus=0.15,
        calibration=Calibration(posterior=0.534, neighbours=0.125, ngram=0.032, constant=-0.654),
    ),
    PARAKEET_MODEL: Preset(
        revision="ad09ba1cc62743fbc9814de5d2016fca9096485a",
        is_english=True,
        is_english_only=True,
        lm_weight=0.24,
        internal_lm_scale=0.3,
        word_bonus=0.7,
        calibration=Calibration(posterior=0.597, neighbours=0.242, ngram=0.023, constant=-1.038),
    ),
    PARAKEET_TDT_MODEL: Preset(
        revision="541d1f99c6b0c3cd0b11a95167540bb8edefd82b",
        is_english=True,
        lm_weight=0.1,
        internal_lm_scale=0.2,
        word_bonus=0.7,
        calibration=Calibration(posterior=0.501, neighbours=0.222, ngram=0.027, constant=-1.252),
    ),
    SMALL_MODEL: Preset(
        revision="22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
        is_english=True,
        is_english_only=True,
        lm_weight=0.8,
        internal_lm_scale=0.3,
        word_bonus=0.0,
        calibration=Calibration(posterior=0.373, neighbours=0.335, ngram=0.074, constant=-1.852),
    ),
}


# A model of subwords has a stronger internal LM than one of characters, and needs less help.
_SUBWORD_DEFAULTS = Preset(lm_weight=0.18, word_bonus=0.3)


def get_preset(model: str | None, *, has_subwords: bool = False) -> Preset:
    """Return the preset for a Hugging Face model id or an alias, or else the defaults."""
    defaults = _SUBWORD_DEFAULTS if has_subwords else Preset()
    if not model:
        return defaults
    return _PRESETS.get(MODEL_ALIASES.get(model, model), defaults)
