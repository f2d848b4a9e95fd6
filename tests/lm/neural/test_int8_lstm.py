"""The int8 LSTM, against the float32 network."""

import numpy as np
import pytest
import torch

import asrlm
from asrlm.lm.neural.architecture import LMArchitecture
from asrlm.lm.neural.int8_lstm import Int8Lstm
from asrlm.lm.neural.network import LMNetwork
from asrlm.lm.neural.stepper import FloatClassStepper
from asrlm.lm.neural.weights import NeuralLMWeights
from asrlm.runtime.device import select_acoustic_precision, select_device
from asrlm.training.optimisation import build_with_seed
from tests.helpers import make_random_lattice

pytestmark = pytest.mark.skipif(
    not select_acoustic_precision(select_device()).startswith("int8"),
    reason="the device has no int8 matrix product",
)


@pytest.mark.parametrize("row_count", [3, 250], ids=["precomputed inputs", "several blocks"])
def test_scores_match_float32_in_every_softmax_cluster(row_count):
    architecture = LMArchitecture(classes=6100, embedding=256, hidden=320)
    network = build_with_seed(lambda: LMNetwork(architecture), 0).requires_grad_(False)
    network.embedding *= 10  # The scores then depend strongly on the history.
    rng = np.random.default_rng(0)
    steps = rng.integers(2, architecture.classes, size=(4, row_count))
    steps[:, :3] = 0, 2000, 6099
    read_parameter = NeuralLMWeights(network, None, None).read_parameter
    int8_lstm = Int8Lstm(architecture, read_parameter).specialise_for_classes(np.unique(steps))
    steppers = [int8_lstm, FloatClassStepper(network, network)]
    histories = [stepper.make_start_history() for stepper in steppers]
    for classes in steps:
        rows = rng.integers(len(histories[0]), size=row_count)
        pairs = list(zip(steppers, histories, strict=True))
        actual, expected = (stepper.score_classes(old, rows, classes) for stepper, old in pairs)
        assert actual == pytest.approx(expected, abs=0.15)
        inputs = np.where(classes == 2000, -1, classes)  # -1 appends nothing.
        histories = [stepper.append_classes(old, rows, inputs) for stepper, old in pairs]
        torch.testing.assert_close(*histories, atol=0.03, rtol=0)


@pytest.fixture(scope="module")
def lattices():
    rng = np.random.default_rng(0)
    words = ["the", "The", "cat", "sat", "zebra", "xqzt", *asrlm.load_lm().vocabulary.words[3:200]]
    return [make_random_lattice(rng, words, 8) for _ in range(40)]


def test_bundled_lstm_gives_identical_scores_in_any_batch(lattices):
    rescorer = asrlm.Rescorer("default", "default")
    assert rescorer.is_batch_invariant
    for lattice, batched in zip(lattices, rescorer.rescore_all(lattices), strict=True):
        np.testing.assert_array_equal(rescorer(lattice).arcs.scores, batched.arcs.scores)


def test_exact_rescoring_is_in_float32(lattices):
    rescorer = asrlm.Rescorer("default", "default", merge_words=None, beam=None)
    assert not rescorer.is_batch_invariant
    best = rescorer(lattices[0]).best()
    lm = asrlm.load_lm("default-lstm").with_backoff(asrlm.load_lm())
    assert best.scores["lstm"] == pytest.approx(lm.score(best.text), abs=1e-3)
