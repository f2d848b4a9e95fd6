"""The kernels' float parser, against Python's `float`."""

import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from asrlm.runtime.float_parsing import parse_float
from asrlm.runtime.jit import kernel


@kernel
def call_parse_float(text, offset):
    return parse_float(text, offset)


def parse_field(field):
    """Return the value of `field` in the middle of a line, or NaN unless all of it is consumed."""
    text = np.frombuffer(f"7 {field}\n".encode(), np.uint8)
    value, end = call_parse_float(text, 2)
    return value if end == len(text) - 1 else math.nan


@given(
    st.from_regex(r"[-+]?([0-9]{1,6}\.?|[0-9]{0,6}\.[0-9]{1,9})([eE][-+]?0?[0-9])?", fullmatch=True)
)
@example("-0.0")
def test_parse_float_is_exact_for_short_numbers(field):
    assert parse_field(field).hex() == float(field).hex()


@given(
    st.floats(allow_nan=False, allow_infinity=False, min_value=-1e308, max_value=1e308).map(repr)
    | st.from_regex(r"-?[0-9]{1,40}\.[0-9]{0,40}(e-?[0-9]{1,2})?", fullmatch=True)
)
@example("0." + "0" * 80 + "1" * 80)
@example("1e-" + "9" * 30)
@example("20e" + "9" * 30)
def test_parse_float_is_close_for_long_numbers_and_large_exponents(field):
    assert parse_field(field) == pytest.approx(float(field), rel=1e-15, abs=1e-289)


@given(st.text("01.+-eE", max_size=6))
@example("1e")
@example("1.2.3")
@example("-.e1")
def test_parse_float_accepts_the_same_syntax_as_float(field):
    try:
        float(field)
    except ValueError:
        assert math.isnan(parse_field(field))
    else:
        assert not math.isnan(parse_field(field))
