"""KenLM binaries. Those in stored/kenlm were built from the `ngram` fixture by build_binary."""

import pickle
import shutil

import numpy as np
import pytest

import asrlm
from asrlm import Decoder, InputError
from tests.decoding.helpers import WRITTEN_LABELS, make_written_log_probs
from tests.helpers import (
    LETTERS,
    ROOT,
    SENTENCES,
    make_ambiguous_log_probs,
    make_corpus,
    make_ctc_alignment,
    make_log_probs,
)
from tests.lm.ngram.helpers import load_corrupted_copies

pytest.importorskip("kenlm", reason="needs the kenlm extra")

KENLM_DIRECTORY = ROOT / "tests" / "stored" / "kenlm"


@pytest.fixture(params=["probing.bin", "trie.bin"])
def kenlm_model(request):
    return asrlm.load_lm(KENLM_DIRECTORY / request.param)


def test_kenlm_vocabulary_and_scores_match_native_model(kenlm_model, ngram):
    assert sorted(kenlm_model.vocabulary.words) == sorted(ngram.vocabulary.words)
    corpus = make_corpus([*SENTENCES, "a zebra sat on the the cat"])
    assert kenlm_model.score_tokens(corpus) == pytest.approx(ngram.score_tokens(corpus), abs=1e-5)
    assert kenlm_model.perplexity(corpus).oovs == 1
    assert pickle.loads(pickle.dumps(kenlm_model)).score("a cat") == kenlm_model.score("a cat")


@pytest.mark.parametrize("options", [{}, {"vocabulary": "lm"}, {"hotwords": "the cot"}])
def test_kenlm_nbest_matches_native_model(kenlm_model, ngram, options):
    log_probs = make_ambiguous_log_probs("the cot sit on a zebra", "the cat sat in a cobra")

    def decode_nbest(lm):
        lattice = Decoder(LETTERS, lm, **options).lattice(log_probs)
        return {transcript.text: transcript.score for transcript in lattice.nbest(30)}

    assert decode_nbest(kenlm_model) == pytest.approx(decode_nbest(ngram), abs=1e-3)


def test_kenlm_decoding_matches_native_model_when_lm_cache_overflows(kenlm_model, ngram):
    log_probs = make_log_probs(make_ctc_alignment(" ".join(SENTENCES * 20)))
    log_probs += np.random.default_rng(0).normal(size=log_probs.shape) * 4
    actual = Decoder(LETTERS, kenlm_model, beam=14).decode(log_probs)
    expected = Decoder(LETTERS, ngram, beam=14).decode(log_probs)
    assert actual.text == expected.text


def test_kenlm_rescoring_matches_native_model(kenlm_model, ngram, lstm):
    lattice = Decoder(LETTERS).lattice(make_ambiguous_log_probs("the cot sat", "the cat sat"))
    expected = ngram.score("the cat sat")
    for rescored in (lattice.rescored(kenlm_model), asrlm.rescore(lattice, lstm, kenlm_model)):
        assert rescored.best().scores["ngram"] == pytest.approx(expected, abs=1e-4)


def test_kenlm_without_embedded_words_reads_vocabulary_file(tmp_path, ngram):
    path = shutil.copy(KENLM_DIRECTORY / "no-words.bin", tmp_path / "lm.bin")
    with pytest.raises(InputError, match="lm.vocab or unigrams.txt"):
        asrlm.load_lm(path)
    (tmp_path / "unigrams.txt").write_text("\r\n".join([*ngram.vocabulary.words[3:], "other"]))
    assert sorted(asrlm.load_lm(path).vocabulary.words) == sorted(ngram.vocabulary.words)
    log_probs = make_ambiguous_log_probs("the cot", "the cat")
    assert Decoder(LETTERS, path).decode(log_probs).text == "the cat"


@pytest.mark.parametrize("name", ["probing.bin", "trie.bin"])
@pytest.mark.parametrize("end", [50, 120, 700, -20, -1])
def test_kenlm_rejects_truncated_file(tmp_path, name, end):
    (tmp_path / "lm.bin").write_bytes((KENLM_DIRECTORY / name).read_bytes()[:end])
    with pytest.raises(InputError, match="lm.bin: .*truncated"):
        asrlm.load_lm(tmp_path / "lm.bin")


@pytest.mark.parametrize("name", ["probing.bin", "trie.bin", "compressed.bin"])
def test_kenlm_rejects_corrupt_file_or_scores_without_crashing(tmp_path, ngram, name):
    path = shutil.copyfile(KENLM_DIRECTORY / name, tmp_path / name)
    assert asrlm.load_lm(path).scores(SENTENCES) == pytest.approx(ngram.scores(SENTENCES), abs=0.1)
    score_counts = {len(lm.scores(SENTENCES)) for lm in load_corrupted_copies(path, 300)}
    assert score_counts == {len(SENTENCES)}


def test_kenlm_perplexity_from_command_line_matches_native_model(run, tmp_path, ngram):
    (tmp_path / "text").write_text("\n".join(SENTENCES))
    expected = ngram.perplexity(make_corpus(SENTENCES)).perplexity
    result = run("lm", "ppl", KENLM_DIRECTORY / "trie.bin", "text")
    assert result.out.startswith(f"perplexity {expected:.2f}")


def test_kenlm_scores_written_words_as_native_model_does(kenlm_model, ngram):
    rows = ["▁The", {"▁2": 0.6, "▁5": 0.4}, "▁well", "-", "c", "a", "t", "."]
    log_probs = make_written_log_probs(rows)
    expected = Decoder(WRITTEN_LABELS, ngram).decode(log_probs)
    actual = Decoder(WRITTEN_LABELS, kenlm_model).decode(log_probs)
    assert actual.text == expected.text == "The 2 well-cat."
    assert actual.score == pytest.approx(expected.score, abs=1e-3)


def test_kenlm_reads_words_that_end_in_unk():
    """The binary is of an ARPA file without <unk>, whose first and last words end in it."""
    lm = asrlm.load_lm(KENLM_DIRECTORY / "unk-suffix.bin")
    assert list(lm.vocabulary.words[3:]) == ["b-<unk>", "yes", "i-<unk>"]
    assert lm.score("b-<unk>") == pytest.approx(-0.3 * np.log(10))
