"""Display forms as lattice words, against formatting every path."""

from dataclasses import replace

import numpy as np
import pytest

from asrlm.data.display_forms import DisplayForms
from asrlm.lattice.display import apply_display_forms
from tests.helpers import make_random_lattice, score_all_paths

FORMS = DisplayForms(forms={"a b": "AB", "a b a": "X Y", "b b": "Two Bees Here", "c": "C++"})


@pytest.mark.parametrize("seed", range(40))
def test_every_path_has_its_display_text_and_its_score(seed):
    lattice = make_random_lattice(np.random.default_rng(seed), ["a", "b", "b,", "c"])
    lattice = replace(lattice, display_forms=FORMS, word_bonus=0.0)
    paths = sorted(
        (FORMS.format_text(text.split()), score) for text, score in score_all_paths(lattice)
    )
    printed = apply_display_forms(lattice)
    assert sorted(score_all_paths(printed)) == [
        (text, pytest.approx(score)) for text, score in paths
    ]
