"""Rescoring a long lattice in chunks."""

import math

import pytest

import asrlm
from asrlm.rescoring import chunking
from asrlm.rescoring.tokenisation import tokenise_lattice
from tests.helpers import LETTERS, SENTENCES, make_ambiguous_log_probs, make_ngram


def list_timed_words(transcript):
    return [(word.text, word.start, word.end) for word in transcript.words]


def test_rescore_in_chunks_matches_rescoring_the_whole_lattice(lstm, ngram, monkeypatch):
    text = " ".join(SENTENCES * 12)
    log_probs = make_ambiguous_log_probs(text.replace("mat", "cat"), text)
    lattice = asrlm.Decoder(LETTERS, make_ngram(SENTENCES, 1)).lattice(log_probs)
    assert len(chunking._split_lattice(tokenise_lattice(lattice))) > 2
    chunked = asrlm.rescore(lattice, lstm, ngram, weight=1)
    actual = chunked.best()

    monkeypatch.setattr(chunking, "_MAX_UNSPLIT_LENGTH", math.inf)
    expected = asrlm.rescore(lattice, lstm, ngram, weight=1).best()
    assert list_timed_words(actual) == list_timed_words(expected)
    assert actual.scores == pytest.approx(expected.scores, rel=0.01)
    assert actual.scores["ngram"] == pytest.approx(ngram.score(actual.text))
    assert chunked.oracle(text).text == text
