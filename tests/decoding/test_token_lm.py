"""Decoding with LMs whose vocabulary is the acoustic model's labels."""

import numpy as np
import pytest
from hypothesis import given

from asrlm import Decoder
from tests.decoding.helpers import AB_CHARACTERS, get_path_scores
from tests.helpers import (
    BEAMS_OFF,
    LETTERS,
    SEEDS,
    SENTENCES,
    compute_ctc_log_probs,
    make_ambiguous_log_probs,
    make_log_probs,
    make_ngram,
    make_random_log_probs,
)


def to_character_sentence(text, ending=""):
    """Return `text` as a sentence of a character LM, such as "a | c a t"."""
    return " ".join(text.replace(" ", "|") + ending)


@pytest.mark.parametrize("ending", ["", "|"])
def test_decode_with_character_lm_outputs_whole_words(ending):
    lm = make_ngram([to_character_sentence(text, ending) for text in SENTENCES], 5)
    transcript = Decoder(LETTERS, lm).decode(make_ambiguous_log_probs("the cot sat", "the cat sat"))
    assert [word.text for word in transcript.words] == ["the", "cat", "sat"]
    assert transcript.scores.keys() == {"acoustic", "ngram"}
    min_score = lm.score(to_character_sentence("the cat sat", ending))
    assert transcript.scores["ngram"] >= min_score - 1e-4


@given(SEEDS)
def test_lattice_with_character_lm_matches_exhaustive_search(seed):
    lm = make_ngram(["a | b a", "a b | a", "b b | a a | b"])
    log_probs = make_random_log_probs(np.random.default_rng(seed), 5, len(AB_CHARACTERS))
    expected = {}
    for text, acoustic_score in compute_ctc_log_probs(log_probs, AB_CHARACTERS).items():
        lm_score = max(lm.score(to_character_sentence(text, ending)) for ending in ("", "|"))
        expected[text] = acoustic_score + 0.7 * lm_score
    lattice = Decoder(AB_CHARACTERS, lm, lm_weight=0.7, **BEAMS_OFF).lattice(log_probs)
    assert get_path_scores(lattice) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("is_nemo_encoded", [False, True])
def test_decode_scores_each_label_with_subword_lm(is_nemo_encoded):
    labels = ["▁the", "▁c", "at", "ot", "▁s", "<blank>"]

    def encode_sentence(sentence):
        if not is_nemo_encoded:
            return sentence
        return " ".join(chr(labels.index(name) + 100) for name in sentence.split())

    lm = make_ngram([encode_sentence("▁the ▁c at ▁s at"), encode_sentence("▁s ot")])
    log_probs = make_log_probs(["▁the", "▁c", {"ot": 0.55, "at": 0.45}], labels)
    transcript = Decoder(labels, lm, lm_unit="label" if is_nemo_encoded else None).decode(log_probs)
    assert transcript.text == "the cat"
    expected_score = lm.score(encode_sentence("▁the ▁c at"))
    assert transcript.scores["ngram"] == pytest.approx(expected_score, abs=1e-5)
