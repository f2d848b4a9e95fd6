"""Reading a corpus and joining its sentences."""

import pytest

import asrlm
from asrlm.text.vocabulary import EOS
from tests.helpers import SENTENCES, make_corpus


def test_read_normalises_byte_order_mark_line_endings_and_punctuation(tmp_path):
    path = tmp_path / "text"
    path.write_bytes(b"\xef\xbb\xbfThe cat,\tsat.\r\n\r\n<s> A well-fed  dog! </s>\r\n")
    actual = asrlm.Corpus.read([path])
    expected = make_corpus(["the cat sat\na well fed dog"])
    assert actual.vocabulary.words == expected.vocabulary.words
    assert actual.tokens.tolist() == expected.tokens.tolist()
    assert "cat," in asrlm.Corpus.read([path], tokenised=True).vocabulary


def test_join_sentences_removes_only_eos_tokens():
    corpus = make_corpus(SENTENCES * 200)
    tokens, joined_tokens = corpus.tokens, corpus.join_sentences(0.3).tokens
    assert joined_tokens[joined_tokens != EOS].tolist() == tokens[tokens != EOS].tolist()
    assert (joined_tokens == EOS).sum() == pytest.approx(700, abs=50)
