import numpy as np
import pytest
import torch

from asrlm import Decoder, InputError
from asrlm.decoding.validation import remove_padding
from tests.decoding.helpers import make_text_log_probs
from tests.helpers import LETTERS, make_ctc_alignment, make_log_probs

THE_CAT = make_text_log_probs("the cat")

CONVERSIONS = {
    "logits": lambda matrix: matrix + np.arange(len(matrix))[:, None] * 7 + 20,
    "float16": lambda matrix: matrix.astype(np.float16),
    "float64": lambda matrix: matrix.astype(np.float64),
    "big_endian": lambda matrix: matrix.astype(">f4"),
    "column_major": np.asfortranarray,
    "strided": lambda matrix: np.repeat(matrix, 2, axis=1)[:, ::2],
    "tensor_with_gradient": lambda matrix: torch.tensor(matrix, requires_grad=True),
    "bfloat16_tensor": lambda matrix: torch.tensor(matrix).bfloat16(),
    "zero_probabilities": lambda matrix: np.where(matrix < -1, -np.inf, matrix),
    "batch_of_one": lambda matrix: matrix[None],
    "nested_lists": lambda matrix: matrix.tolist(),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_decode_accepts_any_representation_of_emissions(ngram, conversion):
    transcript = Decoder(LETTERS, ngram).decode(CONVERSIONS[conversion](THE_CAT))
    assert transcript.text == "the cat"
    assert transcript.scores["acoustic"] == pytest.approx(0, abs=0.01)


def replace_in_frame_4(value, columns=3):
    log_probs = THE_CAT.copy()
    log_probs[4, columns] = value
    return log_probs


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("log_probs", "message"),
    [
        (replace_in_frame_4(np.nan), "frame 4 .* NaN"),
        (replace_in_frame_4(-np.nan), "frame 4 .* NaN"),
        (replace_in_frame_4(np.inf), r"frame 4 .* \+inf"),
        (replace_in_frame_4(-np.inf, slice(None)), "frame 4 .* only -inf"),
        (np.exp(THE_CAT), "plain probabilities"),
        (THE_CAT.T, "transpose"),
        (np.stack([THE_CAT, THE_CAT]), "decode_batch"),
        (THE_CAT[0], r"\[frames, labels\]"),
    ],
)
def test_decode_rejects_invalid_emissions(log_probs, message, dtype):
    with pytest.raises(InputError, match=message):
        Decoder(LETTERS).decode(log_probs.astype(dtype))


def test_check_blank_reports_label_named_like_blank():
    with pytest.raises(InputError, match=r"label 0 \('<pad>'\)"):
        Decoder(LETTERS, blank=28).decode(THE_CAT)


def test_check_blank_reports_label_that_acts_as_blank():
    rows = [row for label in make_ctc_alignment("the quick fox") for row in (label, "<pad>")]
    with pytest.raises(InputError, match=r"label 0 \('0'\)"):
        Decoder(["0", *LETTERS[1:]], blank=28).decode(make_log_probs(rows))


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [([1.0, 0.8], [10, 8]), ([1.0, 1.0], [10, 10]), ([1, 1], [1, 1]), ([10.0, 3.0], [10, 3])],
)
@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_remove_padding_takes_floats_up_to_one_as_fractions(convert, lengths, expected):
    assert list(map(len, remove_padding(np.zeros((2, 10, 3)), convert(lengths)))) == expected


@pytest.mark.parametrize("lengths", [[2.5, 1.0], [np.nan, 1.0], 5, ["1", "2"], [[1], [2]]])
def test_remove_padding_rejects_other_lengths(lengths):
    with pytest.raises(InputError, match="`lengths"):
        remove_padding(np.zeros((2, 10, 3)), lengths)
