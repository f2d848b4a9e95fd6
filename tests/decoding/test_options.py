import math

import pytest

from asrlm import Decoder, InputError
from asrlm.data.presets import Preset
from asrlm.decoding.options import DecoderOptions
from tests.helpers import LETTERS


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("beam", -1),
        ("token_beam", -1.0),
        ("lattice_beam", math.nan),
        ("max_hypotheses", 0),
        ("lm_weight", math.nan),
        ("word_bonus", 1e9),
        ("lm_unit", "letter"),
        ("frame_seconds", 0),
    ],
)
def test_decoder_error_names_invalid_option_and_value(name, value):
    with pytest.raises(InputError, match=rf"\b{name}\b.*{value}"):
        Decoder(LETTERS, **{name: value})


def test_from_arguments_narrows_best_path_beams_by_default():
    options = DecoderOptions.from_arguments(preset=Preset(), has_lm=True, lm_weight=1)
    assert options.best_path_beams == (9, 4.8)
    assert options.lattice_search_beams == (11, 6.5)


@pytest.mark.parametrize(
    "arguments", [{"has_lm": False}, {"has_lm": True, "beam": 9}, {"has_lm": True, "token_beam": 5}]
)
def test_from_arguments_uses_equal_beams_without_lm_or_with_explicit_beam(arguments):
    options = DecoderOptions.from_arguments(preset=Preset(), **arguments)
    assert options.best_path_beams == options.lattice_search_beams
