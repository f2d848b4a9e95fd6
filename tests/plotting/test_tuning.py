"""The figure of the WER against each weight."""

import numpy as np
import pytest

import asrlm
from asrlm.plotting.tuning import plot_tuning
from tests.rescoring.helpers import make_synthetic_nbest_lists


def test_plot_tuning_draws_a_panel_for_each_weight(saved_axes):
    lattices = make_synthetic_nbest_lists(np.random.default_rng(0), 50)
    tuning = asrlm.tune(lattices, sweeps=True)
    plot_tuning(tuning, "p.svg")
    x_labels = [axes.get_xlabel() for axes in saved_axes]
    assert x_labels == ["ngram weight", "lstm weight", "word bonus"]

    curve, tuned_marker, before_line = saved_axes[0].lines
    assert curve.get_ydata() == pytest.approx(100 * tuning.sweeps["ngram"].wers)
    expected_point = [tuning.weights.weights["ngram"], 100 * tuning.tuned]
    assert tuned_marker.get_xydata()[0] == pytest.approx(expected_point)
    assert before_line.get_ydata()[0] == 100 * tuning.before < saved_axes[0].get_ylim()[1]
    with pytest.raises(asrlm.InputError, match="sweeps=True"):
        plot_tuning(asrlm.tune(lattices), "p.svg")
