"""Loading the inputs of mixing, pruning and adaptation."""

import pytest

import asrlm
from asrlm.lm.ngram.sources import load_native_ngram
from asrlm.lm.ngram.word_index import load_bundled_word_index
from tests.helpers import ROOT


@pytest.mark.parametrize("name", ["lm.arpa", "lm.ngram"])
def test_load_native_ngram_reads_arpa_and_binary_files(tmp_path, ngram, name):
    ngram.save(tmp_path / name)
    assert load_native_ngram(tmp_path / name).fingerprint == ngram.fingerprint


def test_load_native_ngram_opens_bundled_model_once():
    lm = load_native_ngram("default")
    assert load_native_ngram("default") is lm
    assert lm.word_index is load_bundled_word_index()
    assert lm.fingerprint == asrlm.load_lm("default").fingerprint


@pytest.mark.parametrize("source", ["default-lstm", ROOT / "tests/stored/kenlm/trie.bin"])
def test_load_native_ngram_rejects_other_model_kinds(source):
    with pytest.raises(asrlm.InputError, match="expected an ARPA file"):
        load_native_ngram(source)
