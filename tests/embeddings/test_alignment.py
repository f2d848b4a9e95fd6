"""Procrustes alignment of word vectors."""

import pytest
from scipy.stats import ortho_group

from asrlm.embeddings.alignment import align_vectors
from asrlm.embeddings.vectors import Vectors
from tests.embeddings.helpers import make_random_vectors

ROTATION = ortho_group.rvs(12, random_state=0)
DICTIONARY = [(f"w{index}", f"x{index}") for index in range(300)]


def make_rotated_vectors(noise_scale):
    """Return source vectors, and their noisy rotation as target vectors in reverse order."""
    source = make_random_vectors()
    target_words = [translation for _, translation in DICTIONARY]
    target_matrix = source.matrix @ ROTATION + noise_scale * make_random_vectors(seed=1).matrix
    return source, Vectors(target_words[::-1], target_matrix[::-1])


def test_align_vectors_recovers_known_rotation():
    source, target = make_rotated_vectors(noise_scale=0.05)
    alignment = align_vectors(source, target, [*DICTIONARY[:100], ("w0", "unknown")])
    assert alignment.rotation == pytest.approx(ROTATION, abs=0.03)
    assert (alignment.pairs, alignment.tested, alignment.precision[1]) == (100, 20, 1)
    assert alignment.translate("w250")[0].word == "x250"


def test_precision_matches_brute_force_and_test_words_are_held_out():
    source, target = make_rotated_vectors(noise_scale=0.9)
    second_translations = [(f"w{index}", f"x{index - 1}") for index in range(200, 300)]
    test_pairs = DICTIONARY[200:] + second_translations
    alignment = align_vectors(source, target, DICTIONARY, test=test_pairs)
    assert (alignment.pairs, alignment.tested) == (200, 100)
    for rank, precision in alignment.precision.items():
        correct_words = {
            word
            for word, translation in test_pairs
            if translation in dict(alignment.translate(word, rank))
        }
        assert 0 < precision == len(correct_words) / 100 < 1


def test_precision_is_low_for_unrelated_vectors():
    alignment = align_vectors(make_random_vectors(200, 100), make_random_vectors(200, 100, seed=1))
    assert alignment.precision[1] < 0.1
