"""The beam search against exhaustive search, and the accuracy of its approximations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from asrlm import Decoder
from tests.decoding.helpers import AB_LABEL_SETS, make_text_log_probs
from tests.helpers import (
    BEAMS_OFF,
    LETTERS,
    SEEDS,
    compute_ctc_log_probs,
    make_ctc_alignment,
    make_log_probs,
    make_random_log_probs,
)


@given(SEEDS, AB_LABEL_SETS, st.integers(0, 5), st.booleans())
def test_lattice_with_infinite_beams_matches_exhaustive_search(
    ab_bigram, seed, labels, frame_count, has_lm
):
    log_probs = make_random_log_probs(np.random.default_rng(seed), frame_count, len(labels))
    lm = ab_bigram if has_lm else None
    decoder = Decoder(labels, lm, lm_weight=0.7, word_bonus=0.4, **BEAMS_OFF)
    expected_acoustic = compute_ctc_log_probs(log_probs, labels)
    expected_totals = {}
    for text, acoustic_score in expected_acoustic.items():
        lm_score = 0
        if has_lm:
            _, spelling_scores = lm.word_index.look_up_words(text.split())
            lm_score = lm.score(text) + spelling_scores.sum()
        expected_totals[text] = acoustic_score + 0.7 * lm_score + 0.4 * len(text.split())

    paths = decoder.lattice(log_probs).nbest(10**5)

    actual_acoustic = {path.text: path.scores["acoustic"] for path in paths}
    assert actual_acoustic == pytest.approx(expected_acoustic, abs=1e-4)
    assert {path.text: path.score for path in paths} == pytest.approx(expected_totals, abs=1e-4)
    expected_text = max(expected_totals, key=expected_totals.get)
    assert decoder.decode(log_probs).text == paths[0].text == expected_text


@given(SEEDS, AB_LABEL_SETS)
def test_decode_with_default_beams_finds_best_text_of_short_input(seed, labels):
    log_probs = make_random_log_probs(np.random.default_rng(seed), 5, len(labels))
    exact_scores = compute_ctc_log_probs(log_probs, labels)
    text = Decoder(labels).decode(log_probs).text
    assert exact_scores[text] > max(exact_scores.values()) - 0.02


@given(SEEDS, AB_LABEL_SETS, st.sampled_from([0, 1, 4, 12]), st.integers(1, 40))
def test_decode_matches_best_path_of_well_formed_lattice_at_any_beam(
    ab_bigram, seed, labels, beam, max_hypotheses
):
    log_probs = make_random_log_probs(np.random.default_rng(seed), 80, len(labels), 4)
    log_probs = log_probs.round()  # Creates ties.
    lm = ab_bigram if seed % 2 else None
    decoder = Decoder(labels, lm, beam=beam, max_hypotheses=max_hypotheses)
    lattice = decoder.lattice(log_probs)
    arcs = lattice.arcs
    assert decoder.decode(log_probs).text == lattice.best().text
    assert (arcs.source < arcs.target).all()
    assert lattice.posteriors[arcs.source == 0].sum() == pytest.approx(1)
    assert (lattice.posteriors > 0).all()
    source_word_pairs = set(zip(arcs.source.tolist(), arcs.word.tolist(), strict=True))
    assert len(source_word_pairs) == len(lattice), "the lattice is deterministic"


def test_recombined_histories_keep_their_ctc_probability(ngram):
    rows = make_ctc_alignment("the cat sat on the mat the dog sat on the log")
    for frame, competitor in [(8, "m"), (16, "c"), (38, "c"), (54, "l"), (62, "m"), (84, "d")]:
        rows[frame] = {rows[frame]: 0.5, competitor: 0.3, "<pad>": 0.2}
        rows[frame + 1] = {"<pad>": 0.7, competitor: 0.3}
    log_probs = make_log_probs(rows)
    lattice = Decoder(LETTERS, ngram, beam=25, lattice_beam=12).lattice(log_probs)
    paths = lattice.nbest(300)
    assert len(paths) == 300 > 3 * len(lattice) / 2, "paths share arcs"
    for path in paths:
        target = [LETTERS.index(letter) for letter in path.text.replace(" ", "|")]
        loss = torch.nn.functional.ctc_loss(
            torch.tensor(log_probs)[:, None],
            torch.tensor([target]),
            [len(rows)],
            [len(target)],
            reduction="sum",
        )
        assert path.scores["acoustic"] == pytest.approx(-loss.item(), abs=0.02)
        assert path.scores["ngram"] == pytest.approx(ngram.score(path.text))


def test_decode_does_not_underflow_on_long_input(ngram):
    text = " ".join(["the cat sat on the mat"] * 2000)
    assert Decoder(LETTERS, ngram).decode(make_text_log_probs(text)).text == text


def test_max_hypotheses_bounds_lattice_of_uniform_emissions(ngram):
    lattice = Decoder(LETTERS, ngram, max_hypotheses=50).lattice(np.ones((300, len(LETTERS))))
    assert len(lattice) < 50 * 300
