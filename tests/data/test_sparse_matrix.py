"""The sparse encoding of log-probabilities."""

import numpy as np
import pytest
import torch

from asrlm import Decoder, InputError
from asrlm.acoustic.label_pruning import prune_labels
from asrlm.data.sparse_matrix import (
    RECORD_DTYPE,
    check_records,
    join_records,
    split_records,
    to_dense,
)

LABEL_COUNT = 50
BLANK = 7


def make_log_probs(frame_count):
    logits = np.random.default_rng(0).normal(size=(frame_count, LABEL_COUNT)) * 10
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


def make_frames(log_probs, blank=BLANK):
    return prune_labels(torch.from_numpy(log_probs), blank)


def test_encoding_keeps_likely_labels_blank_and_total_of_omitted_labels():
    log_probs = make_log_probs(40)
    decoded = to_dense(make_frames(log_probs))
    for actual, expected in zip(decoded.astype(float), log_probs.astype(float), strict=True):
        is_stored = (expected >= -16) | (np.arange(LABEL_COUNT) == BLANK)
        np.testing.assert_allclose(actual[is_stored], expected[is_stored], rtol=1e-3, atol=1e-6)
        mean_prob = np.exp(expected[~is_stored]).mean()
        np.testing.assert_allclose(actual[~is_stored], np.log(mean_prob), atol=0.02)


@pytest.mark.parametrize("frame_count", [0, 1, 6000])
def test_slices_and_concatenated_chunks_agree_with_whole_matrix(frame_count):
    log_probs = make_log_probs(frame_count)
    records = join_records(make_frames(log_probs))
    chunks = [make_frames(chunk) for chunk in np.array_split(log_probs, 3)]
    assert np.array_equal(join_records(np.concatenate(chunks)), records)
    frames = split_records(records, LABEL_COUNT)
    dense = to_dense(frames)
    assert dense.shape == log_probs.shape
    assert np.array_equal(to_dense(frames[3:2000]), dense[3:2000])
    assert np.array_equal(frames["best_label"], dense.argmax(axis=1))


@pytest.mark.parametrize("options", [{}, {"token_beam": 40}, {"vocabulary": ["w1", "w49"]}])
def test_decoder_gives_same_result_for_sparse_frames_and_dense_matrix(options):
    log_probs = make_log_probs(100)
    log_probs[::2, BLANK] = 3
    frames = make_frames(log_probs)
    names = ["<blank>" if label == BLANK else f"▁w{label}" for label in range(LABEL_COUNT)]
    decoder = Decoder(names, **options)
    actual, expected = decoder.decode(frames), decoder.decode(to_dense(frames))
    assert actual.text
    assert (actual.words, actual.score) == (expected.words, expected.score)
    assert decoder.greedy(frames) == decoder.greedy(to_dense(frames))


def test_encoding_is_finite_for_uniform_and_one_hot_frames_and_keeps_nan():
    log_probs = np.array([[-1, -1, -1], [0, -np.inf, -np.inf], [0, np.nan, -1]])
    decoded = to_dense(make_frames(log_probs, 0))
    assert np.isfinite(decoded[:2]).all()
    assert np.isnan(decoded[2, 1])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, -1], "start with label -1"),
        ([-1, 50], "outside 0 to 49"),
        ([-1, -2], "outside 0 to 49"),
    ],
)
def test_check_records_rejects_invalid_records(labels, message):
    records = np.array([(label, 0) for label in labels], RECORD_DTYPE)
    with pytest.raises(InputError, match=message):
        check_records(records, LABEL_COUNT)
