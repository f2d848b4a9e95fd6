"""Decoding with closed vocabularies: the LM's words, word lists and lexicons."""

import itertools

import numpy as np
import pytest
from hypothesis import given

from asrlm import Decoder, InputError
from tests.decoding.helpers import AB_CHARACTERS, get_path_scores, make_text_log_probs
from tests.helpers import (
    BEAMS_OFF,
    LETTERS,
    SEEDS,
    compute_ctc_log_probs,
    make_ctc_alignment,
    make_log_probs,
    make_ngram,
    make_random_log_probs,
)

PHONEMES = ["<pad>", "dh", "ah", "t", "uw", "k", "ae", "s"]
LEXICON = {
    "the": "dh ah",
    "two": "t uw",
    "to": ["t uw", "t ah"],
    "cats": "k ae t s",
    "cat": "k ae t",
}


@pytest.fixture(scope="module")
def yes_no_lm():
    return make_ngram(["yes", "no", "yes no", "no no yes"])


@pytest.mark.parametrize("other_label_prob", [1e-6, 1e-12])
@pytest.mark.parametrize("vocabulary", ["lm", ["yes", "no"], {"yes": "y e s |", "no": "n o |"}])
def test_closed_vocabulary_replaces_oov_that_open_vocabulary_outputs(
    yes_no_lm, vocabulary, other_label_prob
):
    closed_decoder = Decoder(LETTERS, yes_no_lm, vocabulary=vocabulary)
    open_decoder = Decoder(LETTERS, yes_no_lm)
    for emitted, expected in [("yez", "yes"), ("no yez no", "no yes no"), ("", "")]:
        log_probs = make_log_probs(make_ctc_alignment(emitted), LETTERS, other_label_prob)
        assert closed_decoder.decode(log_probs).text == expected
        assert closed_decoder.lattice(log_probs).best().text == expected
        assert open_decoder.decode(log_probs).text == emitted


def test_closed_vocabulary_drops_incomplete_last_word(yes_no_lm):
    log_probs = np.where(make_text_log_probs("no ye") < -1, -np.inf, 0)
    assert Decoder(LETTERS, yes_no_lm, vocabulary="lm").decode(log_probs).text == "no"


@given(SEEDS)
def test_lattice_with_word_list_matches_exhaustive_search(seed):
    words = {"a", "ab", "bb"}
    log_probs = make_random_log_probs(np.random.default_rng(seed), 5, len(AB_CHARACTERS))
    expected = {
        text: score
        for text, score in compute_ctc_log_probs(log_probs, AB_CHARACTERS).items()
        if words.issuperset(text.split())
    }
    lattice = Decoder(AB_CHARACTERS, vocabulary=words, **BEAMS_OFF).lattice(log_probs)
    assert get_path_scores(lattice) == pytest.approx(expected, abs=1e-4)


@pytest.fixture(scope="module")
def number_bigram():
    return make_ngram(["one two", "won ten one", "two two"], 2)


@given(SEEDS)
def test_lattice_with_lexicon_matches_exhaustive_search(number_bigram, seed):
    labels = ["<pad>", "x", "yy"]
    lexicon = {"one": "x", "won": "x", "two": "x yy", "ten": "yy yy"}
    lm = number_bigram
    log_probs = make_random_log_probs(np.random.default_rng(seed), 4, len(labels))
    acoustic_scores = compute_ctc_log_probs(log_probs, labels)
    expected = {}
    for word_count in range(4):
        for words in itertools.product(lexicon, repeat=word_count):
            spelling = "".join(lexicon[word] for word in words).replace(" ", "")
            if spelling in acoustic_scores:
                text = " ".join(words)
                expected[text] = acoustic_scores[spelling] + 0.5 * lm.score(text)
    lattice = Decoder(labels, lm, vocabulary=lexicon, lm_weight=0.5, **BEAMS_OFF).lattice(log_probs)
    assert get_path_scores(lattice) == pytest.approx(expected, abs=1e-4)


def test_lm_and_hotwords_select_among_homophones():
    lm = make_ngram(["the two cats", "to the cat"] * 3)
    decoder = Decoder(PHONEMES, lm, vocabulary=LEXICON)
    two_cats = make_log_probs(["dh", "ah", "t", "uw", "k", "ae", "t", "s"], PHONEMES)
    to_the = make_log_probs(["t", "uw", "dh", "ah"], PHONEMES)
    for log_probs, expected in [(two_cats, "the two cats"), (to_the, "to the")]:
        assert decoder.decode(log_probs).text == expected
        assert decoder.align(log_probs, expected).words[0].end == pytest.approx(0.04)
    assert decoder.decode(to_the, hotwords="two").text == "two the"


def test_lattice_keeps_homophones_distinct_with_token_lm():
    lm = make_ngram(["dh ah t uw", "k ae t s"])
    log_probs = make_log_probs(["t", "uw"], PHONEMES)
    lattice = Decoder(PHONEMES, lm, vocabulary=LEXICON).lattice(log_probs)
    assert {path.text for path in lattice.nbest(2)} == {"two", "to"}


def test_hotwords_extend_closed_vocabulary(yes_no_lm):
    decoder = Decoder(LETTERS, yes_no_lm, vocabulary="lm")
    assert decoder.decode(make_text_log_probs("no maybe"), hotwords="Maybe").text == "no Maybe"


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\ufeffYES\r\n\r\nNO\r\n", id="word_list"),
        pytest.param("<eps> 0\nyes 1\nno 2\n#0 3\n", id="symbol_table"),
        pytest.param("yes\tY E S |\nno\tn o |\nyes(2)  y e a |\n<unk>\n", id="lexicon"),
    ],
)
def test_read_vocabulary_accepts_file_format(tmp_path, yes_no_lm, content):
    path = tmp_path / "words.txt"
    path.write_bytes(content.encode())
    transcript = Decoder(LETTERS, yes_no_lm, vocabulary=path).decode(make_text_log_probs("no yez"))
    assert transcript.text == "no yes"
    assert transcript.scores["ngram"] == pytest.approx(yes_no_lm.score("no yes"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("yes y e s |\nno n oh |\n", "line 2: 'oh' is not a label"),
        ("yes y e s |\nno\n", "line 2: 'no' has no spelling"),
        ("\n", "no words"),
        ("да\nнет\n", "can spell 0%"),
    ],
)
def test_decoder_rejects_invalid_vocabulary_file(tmp_path, content, message):
    path = tmp_path / "words.txt"
    path.write_text(content)
    with pytest.raises(InputError, match=message):
        Decoder(LETTERS, vocabulary=path)
