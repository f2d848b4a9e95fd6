"""In decoding, an LM with a small vocabulary helps in its domain and does no harm outside it."""

from dataclasses import replace

import numpy as np
import pytest

import asrlm
from tests.helpers import LETTERS, make_ambiguous_log_probs, make_ngram, require_shared_data

COMMANDS = [
    "turn on the light",
    "turn off the light",
    "open the door",
    "close the door",
    "play some music",
    "stop the music",
    "set a timer",
    "what time is it",
    "volume up",
    "volume down",
]


@pytest.mark.parametrize("model", ["wav2vec2", "parakeet"])
def test_ten_sentence_lm_lowers_wer_on_out_of_domain_speech(model):
    emissions = np.load(require_shared_data(f"emissions/{model}.common-voice.npz"))
    lines = require_shared_data("emissions/common-voice.ref.txt").read_text().splitlines()
    references = dict(line.split(" ", 1) for line in lines)
    matrices = [emissions[utterance_id] for utterance_id in references]
    labels = asrlm.Labels.from_source(require_shared_data(f"emissions/{model}.labels.json"))

    def compute_wer(labels, lm):
        transcripts = asrlm.Decoder(labels, lm).decode_batch(matrices)
        hypotheses = [transcript.text for transcript in transcripts]
        return asrlm.wer(list(references.values()), hypotheses).wer

    lm = make_ngram(COMMANDS)
    wer_without_lm = compute_wer(labels, None)
    assert compute_wer(labels, lm) < wer_without_lm
    assert compute_wer(replace(labels, model=None), lm) < wer_without_lm


@pytest.mark.parametrize(
    ("likelier_text", "expected"),
    [("turn on the night", "turn on the light"), ("open the wimdow", "open the window")],
)
def test_decode_prefers_lm_words_then_english_words(likelier_text, expected):
    decoder = asrlm.Decoder(LETTERS, make_ngram(COMMANDS))
    text = decoder.decode(make_ambiguous_log_probs(likelier_text, expected)).text
    assert text.endswith(expected.split()[-1])


def test_non_english_lm_does_not_prefer_english_words():
    lm = make_ngram(["die katze ist nicht hier", "der hund ist in dem garten"])
    _, (english_score, reversed_score) = lm.word_index.look_up_words(["window", "wodniw"])
    assert abs(english_score - reversed_score) < 1
    log_probs = make_ambiguous_log_probs("der hand", "der hund")
    assert asrlm.Decoder(LETTERS, lm).decode(log_probs).text == "der hund"


def test_closed_vocabulary_excludes_english_words_outside_lm():
    decoder = asrlm.Decoder(LETTERS, make_ngram(COMMANDS), vocabulary="lm")
    assert decoder.decode(make_ambiguous_log_probs("the poor", "the door", 0.99)).text == "the door"
