"""Combination of a neural LM's shortlist with a back-off n-gram."""

import numpy as np
import pytest

from tests.helpers import SENTENCES, make_ngram

BACKOFF_SENTENCES = {
    "built-in unigram": None,
    "same text": SENTENCES,
    "other words": ["the zebra sat", "a zebra saw the gnu", "the bird sat"],
    "only shortlist words": ["the cat sat", "a dog sat"],
    "upper case": [sentence.upper() for sentence in SENTENCES],
}


@pytest.mark.parametrize("mode", ["class", "schwenk"])
@pytest.mark.parametrize("sentences", BACKOFF_SENTENCES.values(), ids=BACKOFF_SENTENCES)
@pytest.mark.parametrize("history", ["", "the", "a zebra saw", "the cat saw a rare"])
def test_combined_probabilities_sum_to_one(lstm, mode, sentences, history):
    backoff = make_ngram(sentences) if sentences else None
    lm = lstm.with_backoff(backoff, mode)
    backoff_words = {word.lower() for word in lm.shortlist.backoff.vocabulary.words}
    words = (backoff_words | set(lstm.weights.shortlist)) - {"<s>"}
    index = len(history.split())
    scores = [lm.word_scores(f"{history} {word}")[index] for word in words]
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-4)


def test_schwenk_mode_gives_oos_words_their_ngram_scores(lstm, ngram):
    actual = lstm.with_backoff(ngram, "schwenk").word_scores("a rare bird")
    expected = ngram.word_scores("a rare bird")
    assert actual[1:3] == pytest.approx(expected[1:3])
