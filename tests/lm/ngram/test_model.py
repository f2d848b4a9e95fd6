"""Saving, loading and quantising an `NgramLM`. A corrupt file must never crash the process."""

import numpy as np
import pytest

import asrlm
from tests.helpers import SENTENCES, make_corpus, make_ngram, make_random_sentences
from tests.lm.ngram.helpers import WORDS, load_corrupted_copies, make_random_lm


@pytest.mark.parametrize("name", ["lm.arpa", "lm.ARPA.gz", "lm.ngram"])
def test_save_round_trips_exactly(tmp_path, name):
    expected = make_random_lm(0, [*WORDS, "żółw", "a\xa0b"], order=4, sentence_count=300)
    expected.save(tmp_path / name)
    actual = asrlm.load_lm(tmp_path / name)
    assert actual.vocabulary.words == expected.vocabulary.words
    assert all(map(np.array_equal, actual.store, expected.store))
    assert actual.fingerprint == expected.fingerprint


def test_quantised_reduces_file_size_and_approximates_scores(tmp_path):
    sentences = make_random_sentences(np.random.default_rng(0), WORDS, 2000)
    corpus = make_corpus(sentences)
    lm = make_ngram(sentences, 4)
    lm.save(tmp_path / "plain")
    lm.quantised().save(tmp_path / "quantised")
    quantised = asrlm.load_lm(tmp_path / "quantised")
    quantised.save(tmp_path / "quantised.arpa")
    assert (tmp_path / "quantised").stat().st_size < 0.7 * (tmp_path / "plain").stat().st_size
    quantised_scores = quantised.score_tokens(corpus)
    assert quantised_scores == pytest.approx(lm.score_tokens(corpus), abs=0.05)
    arpa_scores = asrlm.load_lm(tmp_path / "quantised.arpa").score_tokens(corpus)
    assert arpa_scores == pytest.approx(quantised_scores, abs=1e-4)


@pytest.mark.parametrize("is_quantised", [False, True])
def test_load_rejects_corrupt_binary_or_gives_same_scores(tmp_path, ngram, is_quantised):
    expected = ngram.quantised() if is_quantised else ngram
    expected.save(tmp_path / "lm")
    for actual in load_corrupted_copies(tmp_path / "lm", 600):
        assert actual.scores(SENTENCES).tolist() == expected.scores(SENTENCES).tolist()


@pytest.mark.parametrize("name", ["lm.arpa", "lm.arpa.gz", "lm.ngram"])
def test_load_reports_truncation_at_any_offset(tmp_path, ngram, name):
    ngram.save(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    for size in range(20, len(data) - 1, 23):
        (tmp_path / f"{size}.{name}").write_bytes(data[:size])
        with pytest.raises(asrlm.InputError, match="truncated"):
            asrlm.load_lm(tmp_path / f"{size}.{name}")


def test_load_defers_checksum_of_large_binary_until_first_use(tmp_path, ngram, monkeypatch):
    monkeypatch.setattr("asrlm.lm.ngram.store._MAX_EAGERLY_VERIFIED_BYTES", 0)
    ngram.save(tmp_path / "lm")
    data = (tmp_path / "lm").read_bytes()
    (tmp_path / "lm").write_bytes(data.replace(ngram.store.shorter.tobytes()[-8:], b"\x7f" * 8))
    lm = asrlm.load_lm(tmp_path / "lm")
    with pytest.raises(asrlm.InputError, match="lm: the model file is damaged"):
        lm.score("the cat")
