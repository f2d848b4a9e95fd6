"""Conversion of recognised words to written text."""

from functools import reduce

import pytest

from asrlm.lm.causal.truecasing import Capitaliser, Truecaser


def test_truecaser_keeps_unspaced_script_unspaced(causal_lm):
    truecaser = Truecaser(causal_lm.capitaliser, ["你", "好"], "")
    assert truecaser.finish_sentence(truecaser.append_word("你", "好")) == "你好。"


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("mister timokhin saw moscow's river", "Mr. Timokhin saw Moscow's river"),
        ("i ragazzi della scuola e i timokhin", "I ragazzi della scuola e i timokhin"),
    ],
)
def test_append_word_capitalises_proper_nouns_only_in_english(sentence, expected):
    token_counts = {" moscow": 2, " timokhin": 3, " Timokhin": 3, " river": 2, " River": 2}
    capitaliser = Capitaliser(lambda texts: [[0] * token_counts.get(text, 1) for text in texts])
    words = sentence.split()
    assert reduce(Truecaser(capitaliser, words).append_word, words, "") == expected
