"""The spoken words that rescoring gives to the LMs for a lattice's written words."""

import pytest

from asrlm import Decoder, rescore
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from tests.decoding.helpers import WRITTEN_LABELS, make_written_log_probs
from tests.helpers import make_ngram

SPOKEN_TEXTS = {
    "Dr. Roth paid $2.50.": "doctor roth paid two dollars fifty cents",
    "In 1964?": "in nineteen sixty four",
    "A well-known 5% fee.": "a well known five percent fee",
    "Call 205 on Elm Dr. now": "call two oh five on elm drive now",
    "It was 205 miles - by the U.S. map": "it was two hundred and five miles by the u s map",
    "They raised $5 million, & left": "they raised five million dollars and left",
}


@pytest.fixture(scope="module")
def spoken_lm():
    return make_ngram(list(SPOKEN_TEXTS.values()), 3)


def make_nbest_list(scores_by_text):
    hypotheses = [{"text": text, "score": score} for text, score in scores_by_text.items()]
    return parse_nbest_entry({"id": "list", "hyps": hypotheses})


def test_rescore_scores_the_reading_that_fits_the_context(spoken_lm):
    rescored = rescore(make_nbest_list(dict.fromkeys(SPOKEN_TEXTS, 0)), spoken_lm)
    actual = {path.text: path.scores["ngram"] for path in rescored.nbest(10)}
    expected = {written: spoken_lm.score(spoken) for written, spoken in SPOKEN_TEXTS.items()}
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sentence", "expected_words"),
    [("es kostet 25", "es kostet 25"), ("es kostet", "es kostet <unk>")],
)
def test_lm_of_another_language_scores_a_number_as_one_word(sentence, expected_words):
    lm = make_ngram([sentence], 2)
    scores = rescore(make_nbest_list({"Es kostet 25.": 0}), lm).best().scores
    assert (scores["ngram"], scores["spelling"]) == pytest.approx((lm.score(expected_words), 0))


def test_rescore_keeps_numbers_with_the_bundled_lms():
    nbest_list = make_nbest_list({"It costs $25 in 2019.": -1, "It costs in.": -20})
    assert rescore(nbest_list, backoff="default").best().text == "It costs $25 in 2019."


def test_word_bonus_counts_spoken_words(spoken_lm):
    nbest_list = make_nbest_list({"In 64.": 0, "In sixty four.": 0})
    first, second = rescore(nbest_list, spoken_lm, word_bonus=2).nbest(2)
    assert first.score == pytest.approx(second.score)


def test_rescore_with_the_first_pass_lm_keeps_the_scores(spoken_lm):
    rows = [
        "▁Dr",
        ".",
        "▁Roth",
        {"▁paid": 0.6, "▁call": 0.4},
        "▁2",
        "0",
        "5",
        "▁well",
        "-",
        "known",
    ]
    decoder = Decoder(WRITTEN_LABELS, spoken_lm, word_bonus=1)
    lattice = decoder.lattice(make_written_log_probs(rows))
    expected = {path.text: path.score for path in lattice.nbest(5)}
    actual = {path.text: path.score for path in rescore(lattice, spoken_lm).nbest(5)}
    assert actual == pytest.approx(expected, abs=1e-4)
