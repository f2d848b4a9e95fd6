"""Round trips through every format that can be both written and read."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrlm
from tests.helpers import SEEDS, make_random_lattice, rank_word_sequences, score_all_paths
from tests.lattice.helpers import allow_shared_fixtures


def get_best_word_times(lattice):
    return np.array([(word.start, word.end) for word in lattice.best().words])


@allow_shared_fixtures
@given(SEEDS, st.sampled_from(["json", "slf", "kaldi", "kaldi-noncompact"]))
def test_write_lattices_preserves_all_paths_and_best_path_times(tmp_path, seed, output_format):
    rng = np.random.default_rng(seed)
    words = ["żółw", "'em", 'a\\"', "7", "x=1"]
    lattices = [replace(make_random_lattice(rng, words), id=f"u{index}") for index in range(3)]
    for lattice in lattices:
        lattice.arcs.times[:, 0] += 0.03  # A pause before every word.
    table_path = tmp_path / "words.txt"
    table_path.unlink(missing_ok=True)
    asrlm.write_lattices(lattices, tmp_path / "x.gz", output_format, words=table_path)

    loaded_lattices = asrlm.read_lattices(tmp_path / "x.gz", words=table_path)
    for expected, actual in zip(lattices, loaded_lattices, strict=True):
        assert actual.id == expected.id
        assert rank_word_sequences(actual) == pytest.approx(rank_word_sequences(expected))
        assert len(score_all_paths(actual)) == len(score_all_paths(expected))
        if output_format != "kaldi-noncompact":
            assert get_best_word_times(actual) == pytest.approx(get_best_word_times(expected))


@pytest.mark.parametrize("output_format", ["slf", "kaldi"])
def test_words_that_end_at_one_node_keep_their_own_times(tmp_path, output_format):
    arcs = [
        (0, 1, "cat", 0.1, 0.4, -1),
        (0, 1, "cats", 0.1, 0.5, -2),
        (0, 1, "cap", 0.2, 0.3, -3),
        (1, 2, "sat", 0.6, 0.9, 0),
    ]
    lattice = asrlm.Lattice.from_arcs(arcs, {"acoustic": 1})
    asrlm.save_lattice(lattice, tmp_path / "x", output_format, words=tmp_path / "w")
    loaded = asrlm.load_lattice(tmp_path / "x", tmp_path / "w")
    for expected, actual in zip(lattice.nbest(3), loaded.nbest(3), strict=True):
        expected_times = [pytest.approx((word.start, word.end)) for word in expected.words]
        assert [(word.start, word.end) for word in actual.words] == expected_times
