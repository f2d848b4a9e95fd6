"""Tuning of score weights."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import asrlm
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.output.tables import format_tuning_report
from tests.helpers import make_random_lattice, make_random_sentences
from tests.rescoring.helpers import TRUE_WEIGHTS, make_synthetic_nbest_lists


def compute_wer(lattices, **weights):
    """Return the WER of the best paths, after applying any weights."""
    references = [lattice.reference for lattice in lattices]
    hypotheses = [lattice.reweighted(**weights).best().text for lattice in lattices]
    return asrlm.wer(references, hypotheses).wer


def test_tune_recovers_the_true_weights_and_beats_a_grid_search():
    lattices = make_synthetic_nbest_lists(np.random.default_rng(0), 400)
    tuning = asrlm.tune(lattices)
    assert tuning.weights.weights == pytest.approx(TRUE_WEIGHTS, abs=0.15)
    assert tuning.before == pytest.approx(compute_wer(lattices))
    assert tuning.tuned == pytest.approx(compute_wer(list(map(tuning.weights.apply, lattices))))
    grid_wers = [
        compute_wer(lattices, ngram=ngram_weight, lstm=lstm_weight)
        for ngram_weight, lstm_weight in itertools.product([0.3, 0.7, 1.1], [-0.2, 0.2])
    ]
    assert tuning.tuned < min(grid_wers)


def test_tune_sweeps_report_exact_wers_and_do_not_change_the_weights():
    rng = np.random.default_rng(0)
    words = ["a", "b", "c"]
    references = make_random_sentences(rng, words, 12)
    lattices = [replace(make_random_lattice(rng, words), reference=text) for text in references]
    tuning = asrlm.tune(lattices, sweeps=True)
    without_sweeps = asrlm.tune(lattices)
    assert tuning.weights.weights == without_sweeps.weights.weights
    assert tuning.tuned == without_sweeps.tuned
    assert list(tuning.sweeps) == ["graph", "word bonus"]

    tuned_lattices = list(map(tuning.weights.apply, lattices))
    for name, sweep in tuning.sweeps.items():
        keyword = name.replace(" ", "_")
        expected = [compute_wer(tuned_lattices, **{keyword: weight}) for weight in sweep.weights]
        assert sweep.wers == pytest.approx(expected)
        assert np.ptp(sweep.wers) > 0


def test_cross_validated_wer_is_at_chance_level_for_random_references():
    tunings = [
        asrlm.tune(make_synthetic_nbest_lists(np.random.default_rng(seed), 20, true_weights=None))
        for seed in range(12)
    ]
    for tuning in tunings:
        assert tuning.tuned <= tuning.before
        assert tuning.keeps_defaults or tuning.cross_validated <= tuning.before
    assert np.mean([tuning.cross_validated for tuning in tunings]) == pytest.approx(5 / 6, abs=0.05)


def test_tune_rejects_unusable_lattices():
    first, second = make_synthetic_nbest_lists(np.random.default_rng(0), 2)
    with_other_scores = parse_nbest_entry({"id": "x", "ref": "a", "hyps": []})
    for lattices, message in [
        ([first], "at least two"),
        ([first, replace(second, reference=None)], "no reference for 1"),
        ([first, with_other_scores], "x: the lattice has the scores graph"),
    ]:
        with pytest.raises(asrlm.InputError, match=message):
            asrlm.tune(lattices)


@pytest.mark.parametrize("has_varying_defaults", [False, True])
def test_tune_keeps_defaults_that_it_cannot_improve(caplog, ngram, has_varying_defaults):
    lattices = make_synthetic_nbest_lists(np.random.default_rng(0), 30)
    if has_varying_defaults:
        lattices[::2] = [lattice.reweighted(lstm=0) for lattice in lattices[::2]]
    lattices = [replace(lattice, reference=lattice.best().text, ngram="x") for lattice in lattices]
    tuning = asrlm.tune(lattices)
    assert (tuning.keeps_defaults, tuning.tuned) == (True, 0)
    assert "Keeping the default weights" in caplog.text
    rescorer = asrlm.Rescorer(None, weights=tuning.weights)
    for lattice in lattices:
        assert tuning.weights.apply(lattice).weights == lattice.weights
        assert rescorer(lattice).weights == pytest.approx(lattice.weights)


def test_tune_undoes_a_rescoring_that_no_weight_makes_useful(caplog):
    def prefer_cat(texts):
        return [10.0 * ("cat" in text) for text in texts]

    hypotheses = [{"text": "a cot", "score": -1}, {"text": "a cat", "score": -2}]
    lists = [parse_nbest_entry({"id": index, "hyps": hypotheses}) for index in range(4)]
    rescored = list(asrlm.Rescorer(prefer_cat).rescore_all(lists))
    tuning = asrlm.tune(rescored, ["a cot"] * 4)
    assert (tuning.before, tuning.tuned, tuning.keeps_first_pass) == (0.5, 0, True)
    assert asrlm.rescore(lists[0], prefer_cat, weights=tuning.weights).best().text == "a cot"
    assert "Keeping the first pass's weights" in caplog.text


def test_tuning_report_calls_only_fitted_weights_optimistic():
    tuning = asrlm.tune(make_synthetic_nbest_lists(np.random.default_rng(0), 100))
    assert "optimistic" in format_tuning_report(tuning, 5)
    assert "optimistic" not in format_tuning_report(replace(tuning, keeps_defaults=True), 5)
