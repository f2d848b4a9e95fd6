import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlm import Decoder, InputError
from tests.decoding.helpers import AB_CHARACTERS, make_text_log_probs
from tests.helpers import LETTERS, SEEDS, make_random_log_probs


@given(SEEDS, st.sampled_from([None, ["X = a b", "bb : -2"]]), st.sampled_from([None, "lm"]))
def test_stream_matches_offline_decoding_for_any_chunks(ab_bigram, seed, hotwords, vocabulary):
    rng = np.random.default_rng(seed)
    decoder = Decoder(AB_CHARACTERS, ab_bigram, hotwords=hotwords, vocabulary=vocabulary)
    log_probs = make_random_log_probs(rng, 150, len(AB_CHARACTERS), 5)
    chunks = np.split(log_probs, np.sort(rng.integers(0, 150, 20)))
    stream = decoder.stream()
    lattice_stream = decoder.stream(lattice=True)

    partials = [stream.feed(chunk) for chunk in chunks]
    actual = stream.finish()
    expected = decoder.decode(log_probs)
    assert actual.text == expected.text
    assert actual.words == expected.words
    assert actual.scores == expected.scores

    next_stable_texts = [*(partial.stable for partial in partials[1:]), actual.text]
    for partial, next_stable_text in zip(partials, next_stable_texts, strict=True):
        stable_words = partial.stable.split()
        assert partial.text.split()[: len(stable_words)] == stable_words
        assert next_stable_text.split()[: len(stable_words)] == stable_words

    for chunk in chunks:
        lattice_stream.feed(chunk)
    assert all(map(np.array_equal, lattice_stream.lattice().arcs, decoder.lattice(log_probs).arcs))


def test_feed_excludes_incomplete_word_from_stable_prefix(ngram):
    stream = Decoder(LETTERS, ngram).stream()
    assert stream.feed(make_text_log_probs("the cat s")) == ("the cat", "the cat s")
    assert stream.feed(make_text_log_probs("at ")).stable == "the cat sat"
    assert stream.finish().text == stream.finish().text == "the cat sat"
    with pytest.raises(InputError, match="finished"):
        stream.feed(make_text_log_probs("a"))


def test_feed_leaves_stream_unchanged_after_invalid_chunk():
    stream = Decoder(LETTERS).stream()
    stream.feed(make_text_log_probs("a "))
    invalid_chunk = make_text_log_probs("dog ")
    invalid_chunk[5, 3] = np.nan
    with pytest.raises(InputError, match="frame 9 .* NaN"):
        stream.feed(invalid_chunk)
    with pytest.raises(InputError, match="columns"):
        stream.feed(np.zeros((3, 30)))
    stream.feed(make_text_log_probs("cat"))
    assert stream.finish().text == "a cat"


def test_finish_without_chunks_returns_empty_text():
    assert Decoder(LETTERS).stream().finish().text == ""
