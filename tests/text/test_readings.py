"""The readings of one written word, and their inverse."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlm.text.normalisation import make_variant_key
from asrlm.text.punctuation import ends_sentence
from asrlm.text.verbalisation.inverse import iter_written_spans
from asrlm.text.verbalisation.readings import count_spoken_words, list_readings


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("1964,", ["nineteen sixty four", "one thousand nine hundred sixty four"]),
        ("205", ["two hundred and five", "two oh five", "two zero five"]),
        ("$2.50", ["two dollars fifty cents", "two fifty"]),
        ("9.30", ["nine point three zero", "nine thirty"]),
        ("555-0142", ["five five five zero one four two", "five five five oh one four two"]),
        ("21st", ["twenty first"]),
        ("-5%", ["minus five percent"]),
        ("St.", ["saint", "street"]),
        ("U.S.", ["u s"]),
        ("AM", ["am", "a m"]),
        ('"Well-known"', ["well known"]),
        ("example.com", ["example dot com"]),
        ("...", [""]),
    ],
)
def test_list_readings_starts_with_the_usual_one(word, expected):
    texts = [" ".join(reading) for reading in list_readings(word)]
    assert texts[0] == expected[0]
    assert set(texts) >= set(expected)


def test_variant_key_keeps_the_marks_that_change_the_reading():
    assert len(set(map(make_variant_key, ["35", "3.5", ".35", "-35", "35%", "$35"]))) == 6
    assert len(set(map(make_variant_key, ["It's", "it\u2019s,", '("IT\'S").']))) == 1


def test_full_stop_after_am_ends_a_sentence():
    assert ends_sentence("am.")
    assert not ends_sentence("a.m.")


def test_forms_with_a_common_reading_have_the_same_word_count():
    assert [count_spoken_words(word) for word in ("430", "4.30", "4:30")] == [2, 2, 2]


@given(st.integers(0, 9_999_999))
def test_iter_written_spans_inverts_the_usual_reading(number):
    words = list_readings(str(number))[0]
    assert (len(words), str(number)) in iter_written_spans(words, 0)


@given(st.text("0123456789$%.,:-/²½٣ aM", max_size=12))
def test_list_readings_accepts_any_word(word):
    assert list_readings(word)
