"""The punctuation and case of the output where a word differs from the greedy path's."""

import pytest

from asrlm import Decoder
from tests.decoding.helpers import WRITTEN_LABELS, make_written_log_probs


def make_optional(label, prob=0.6):
    return {label: prob, "<pad>": 1 - prob}


def decode_lattice(rows):
    return Decoder(WRITTEN_LABELS).lattice(make_written_log_probs(rows))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            ["▁The", "▁fee", ".", make_optional("▁Uh"), ",", "▁the", "▁call"],
            ["The fee. Uh, the call", "The fee. The call"],
        ),
        ([make_optional("▁Uh"), ",", "▁the", "▁fee"], ["Uh, the fee", "The fee"]),
        (
            ["▁The", "▁fee", ",", make_optional("▁uh"), ".", "▁A", "▁call"],
            ["The fee, uh. A call", "The fee. A call"],
        ),
        ([make_optional("▁well", 0.4), "▁The", "▁fee"], ["The fee", "Well the fee"]),
        ([make_optional("▁Well", 0.4), "▁Roth", "▁paid"], ["Roth paid", "Well Roth paid"]),
        ([make_optional("▁Well", 0.4), "▁I", "▁paid"], ["I paid", "Well I paid"]),
        ([{"▁The": 0.6, "▁a": 0.4}, "▁fee"], ["The fee", "A fee"]),
        ([make_optional("▁uh"), "▁the", "▁fee"], ["uh the fee", "the fee"]),
        (["▁well", "-", {"a": 0.6, "▁a": 0.4}], ["well-a", "well a"]),
        (["▁well", "-", "▁a"], ["well- a"]),
    ],
)
def test_changed_word_leaves_no_stray_mark(rows, expected):
    assert [path.text for path in decode_lattice(rows).nbest(5)] == expected


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("▁The ▁fee ▁, ▁a ▁call ▁ ?", "The fee, a call?"),
        ('▁, ▁" ▁The ▁fee . "', '"The fee."'),
        ("▁fee ▁– ▁a ▁call", "fee – a call"),
        ("▁. ▁,", ""),
    ],
)
def test_punctuation_that_stands_alone_joins_a_word_and_gets_no_bonus(tokens, expected):
    log_probs = make_written_log_probs(tokens.split())
    transcript = Decoder(WRITTEN_LABELS, word_bonus=1).decode(log_probs)
    assert transcript.text == expected
    assert transcript.score == pytest.approx(len(expected.replace("–", "").split()), abs=0.01)


def test_decode_without_lm_keeps_the_case_of_the_model():
    log_probs = make_written_log_probs(["▁the", "▁fee", "▁The", "▁call", ".", "▁a", "▁fee"])
    decoder = Decoder(WRITTEN_LABELS)
    assert decoder.decode(log_probs).text == decoder.greedy(log_probs)


def test_mbr_has_the_forms_of_the_path_with_its_words():
    lattice = decode_lattice(["▁The", "▁fee", make_optional("▁uh", 0.4), ".", "▁A", "▁call"])
    assert lattice.mbr().text == "The fee. A call"
    assert lattice.confusion_network().slots[1].words == pytest.approx({"fee.": 1})
