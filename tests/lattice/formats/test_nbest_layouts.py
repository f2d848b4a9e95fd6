"""Other toolkits' layouts of N-best lists in JSON."""

import json

import pytest

from tests.helpers import rank_word_sequences

FIRST = {"text": "a cot", "score": 0.0}
SECOND = {"text": "a cat", "score": -0.3}  # As if scored by its rank.
TEXTS = ["a cot", "a cat"]
ESPNET_OUTPUT = [
    {"rec_text": "▁a▁cot<eos>", "score": 0.0, "text": "a cat"},
    {"rec_text": "▁a▁cat<eos>", "score": -0.3, "text": "a cat"},
]


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    ("document", "expected_id"),
    [
        ({"u": {"hyp_1": FIRST, "hyp_2": SECOND, "ref": "a cat"}}, "u"),
        ({"u": {"hyp_10": "a cat", "hyp_9": "a cot", "ref": {"text": "a cat"}}}, "u"),
        ({"u": {"hyps": [FIRST, SECOND], "ref": "a cat"}}, "u"),
        ([{"input": TEXTS, "output": "a cat"}], "1"),
        ([{"input": TEXTS[::-1], "score": ["-0.3", 0], "output": "a cat", "id": "u"}], "u"),
        ({"hypothesis": TEXTS, "transcription": "a cat"}, "1"),
        ([{"id": 7, "hyps": [FIRST, SECOND], "ref": "a cat"}], "7"),
        ({"utts": {"u": {"output": ESPNET_OUTPUT, "utt2spk": "s"}}}, "u"),
    ],
)
def test_layouts_give_the_same_list(read_text, document, expected_id, indent):
    (lattice,) = read_text(json.dumps(document, indent=indent))
    assert (lattice.id, lattice.reference) == (expected_id, "a cat")
    assert rank_word_sequences(lattice) == {"a cot": 0, "a cat": -0.3}


def test_invalid_entry_is_named_and_the_others_keep_their_ids(read_text):
    lattice, error = read_text(json.dumps([{"input": TEXTS, "score": [1]}, {"input": TEXTS}]))
    assert (lattice.id, error) == ("2", "x, entry 1: there are 1 scores for 2 hypotheses")
    lattice, error = read_text(json.dumps({"a": {"hyp_1": {"score": 1}}, "b": TEXTS}))
    assert lattice.id == "b"
    assert error.startswith("x, entry a: expected")
