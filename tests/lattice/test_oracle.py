"""The oracle path, against enumeration of all paths."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from asrlm.lattice import oracle
from tests.helpers import SEEDS, enumerate_paths, make_random_lattice
from tests.lattice.helpers import count_word_errors


@pytest.fixture(autouse=True, scope="module", params=[3, 1000])
def block_arc_count(request):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(oracle, "_BLOCK_CELLS", 0)
        monkeypatch.setattr(oracle, "_MIN_BLOCK_ARCS", request.param)
        yield


@given(SEEDS, st.lists(st.sampled_from("abcd"), max_size=6))
def test_oracle_returns_path_with_fewest_errors(seed, reference_words):
    reference = " ".join(reference_words)
    # Normalisation splits "b-c" into two words.
    lattice = make_random_lattice(np.random.default_rng(seed), ["a", "b", "c", "b-c"])
    error_counts = {
        text: count_word_errors(reference, text.replace("-", " "))
        for text, _ in enumerate_paths(lattice)
    }
    actual = lattice.oracle(reference.upper()).text
    assert actual in error_counts
    assert error_counts[actual] == min(error_counts.values())


BRANCHES = st.lists(st.sampled_from(["@", "a", "b", "c", "a b", "c c a"]), min_size=1, max_size=3)


@given(SEEDS, st.lists(BRANCHES, max_size=4))
def test_oracle_uses_the_best_branch_of_each_alternation(seed, slots):
    reference = " ".join(f"{{ {' / '.join([*branches, 'd d'])} }} b" for branches in slots)
    expansions = [
        " ".join(f"{branch} b" for branch in branches).replace("@ ", "")
        for branches in product(*[[*branches, "d d"] for branches in slots])
    ]
    lattice = make_random_lattice(np.random.default_rng(seed), ["a", "b", "c", "b-c"])
    error_counts = {
        text: min(
            Levenshtein.distance(expansion.split(), text.replace("-", " ").split())
            for expansion in expansions
        )
        for text, _ in enumerate_paths(lattice)
    }
    assert error_counts[lattice.oracle(reference).text] == min(error_counts.values())
