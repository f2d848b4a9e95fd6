"""Fitting mixture weights by expectation maximisation."""

import numpy as np
from hypothesis import given

from asrlm.lm.mixture import fit_mixture_weights
from tests.helpers import SEEDS


@given(SEEDS)
def test_fit_mixture_weights_is_at_least_as_likely_as_random_weights(seed):
    rng = np.random.default_rng(seed)
    probs = rng.random((3, 50)) ** 3
    fitted_weights = fit_mixture_weights(np.log(probs))
    random_weights = rng.dirichlet(np.ones(3), 300)
    best_random_log_likelihood = np.log(random_weights @ probs).sum(axis=1).max()
    assert np.log(fitted_weights @ probs).sum() >= best_random_log_likelihood - 1e-3
