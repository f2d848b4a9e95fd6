"""Writing ARPA files."""

import math

import numpy as np
import pytest

import asrlm
from tests.helpers import make_ngram, make_random_sentences
from tests.lm.ngram.helpers import WORDS


@pytest.mark.parametrize(("order", "prune"), [(2, ()), (3, (0, 1)), (5, (1, 1, 2))])
def test_write_arpa_gives_file_that_kenlm_scores_identically(tmp_path, order, prune):
    kenlm = pytest.importorskip("kenlm", reason="needs the kenlm extra")
    rng = np.random.default_rng(order)
    lm = make_ngram(make_random_sentences(rng, WORDS, 500), order, prune)
    lm.save(tmp_path / "lm.arpa")
    reference = kenlm.Model(str(tmp_path / "lm.arpa"))
    for sentence in ["", *make_random_sentences(rng, [*WORDS[:9], "new", *WORDS[9:]], 200, 15)]:
        expected = reference.score(sentence) * math.log(10)
        assert lm.score(sentence) == pytest.approx(expected, abs=1e-4)


def test_write_arpa_supports_orders_without_ngrams(tmp_path):
    lm = make_ngram(["a", "b"], 7)
    lm.save(tmp_path / "lm.arpa")
    assert asrlm.load_lm(tmp_path / "lm.arpa").score("a") == lm.score("a")
