"""Splitting a training text into windows."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from asrlm.lm.neural.architecture import EOS_CLASS
from asrlm.lm.neural.batches import PADDING_CLASS, make_epoch_windows
from tests.lm.neural_models import make_hyperparameters, make_random_text


@pytest.mark.parametrize(
    "options", [{}, {"carry": True}, {"vary_window": True}, {"sort_batches": True}], ids=str
)
def test_epoch_windows_cover_every_input_target_pair(options):
    text = make_random_text()
    windows = make_epoch_windows(text, make_hyperparameters(batch=4, window=10, **options), 0)
    actual = Counter()
    for window in windows:
        inputs, targets = window.classes[:-1], window.classes[1:]
        is_valid = targets != PADDING_CLASS
        actual.update(zip(inputs[is_valid], targets[is_valid], strict=True))
    expected = Counter(pairwise([EOS_CLASS, *text]))
    assert actual >= expected
    assert actual.total() - expected.total() < 4
    for previous_window, window in pairwise(windows):
        if window.should_reset_state:
            assert (window.classes[0] == EOS_CLASS).all()
        else:
            assert (window.classes[0] == previous_window.classes[-1]).all()


def test_sort_batches_needs_under_one_percent_padding():
    hyperparameters = make_hyperparameters(batch=8, sort_batches=True)
    windows = make_epoch_windows(make_random_text(2000), hyperparameters, 0)
    assert all(window.should_reset_state for window in windows)
    classes = np.concatenate([window.classes.ravel() for window in windows])
    assert np.mean(classes == PADDING_CLASS) < 0.01
