"""Reading ARPA files: dialects, missing entries, errors and corruption."""

import gzip
import math

import numpy as np
import pytest

import asrlm
from tests.helpers import LETTERS, SENTENCES, make_ambiguous_log_probs, require_shared_data
from tests.lm.ngram.helpers import load_corrupted_copies, score_from_empty_context

ARPA_TEXT = """\\data\\
ngram 1=6
ngram 2=2
ngram 3=2

\\1-grams:
-2\t<unk>
-99\t<s>\t-0.5
-1\t</s>
-0.5\ta\t-0.25
-0.75\tb\t-0.125
-1.5\tc

\\2-grams:
-0.25\t<s> a\t-0.1
-0.5\tb a

\\3-grams:
-0.01\ta b c
-0.02\t<s> a c

\\end\\
"""


def load_arpa_text(tmp_path, text):
    (tmp_path / "lm.arpa").write_bytes(text.encode())
    return asrlm.load_lm(tmp_path / "lm.arpa")


def score_log10(lm, sentence):
    return (lm.word_scores(sentence) / math.log(10)).tolist()


def score_log10_without_bos(lm, text):
    return (score_from_empty_context(lm, text.split()) / math.log(10)).tolist()


def test_read_arpa_keeps_ngrams_whose_prefix_or_suffix_is_missing(tmp_path):
    lm = load_arpa_text(tmp_path, ARPA_TEXT)
    assert score_log10(lm, "a b c") == pytest.approx([-0.25, -0.1 - 0.25 - 0.75, -0.01, -1])
    assert score_log10(lm, "a c") == pytest.approx([-0.25, -0.02, -1])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\t", "   "),
        ("\n", " \n\n  "),
        ("\\data\\", "\ufeffMade by a tool that writes \\data\\ in its notes\n\\data\\"),
        ("ngram 1=6", "ngram  1=   6.0"),
        ("\n\n\\end\\\n", "\n\\end\\"),
        ("\\end\\", "\\4-grams:\n\n\\end\\"),
        ("-99", "-inf"),
        ("-0.125", "-1.25E-1"),
        ("<unk>", "<UNK>"),
        ("-1\t</s>", "-1\t</s>\n-1\t</s>"),
    ],
)
def test_read_arpa_gives_same_scores_for_each_dialect(tmp_path, old, new):
    expected = load_arpa_text(tmp_path, ARPA_TEXT)
    actual = load_arpa_text(tmp_path, ARPA_TEXT.replace(old, new))
    for sentence in ("a b c", "b a x", "a c"):
        assert actual.score(sentence) == expected.score(sentence)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\end\\", "", "truncated"),
        ("-0.5\tb a", "-0.5\tb", "line 16: expected"),
        ("-0.5\tb a", "-0,5\tb a", "line 16: expected"),
        ("-0.5\tb a", "-0.5\tb z", "line 16: a word is missing from the 1-grams"),
        ("\\data\\", "", "nor an ARPA file"),
        ("\\2-grams:", "", "line 15: expected"),
        ("\\2-grams:", "\\4-grams:", "no .2-grams: section"),
    ],
)
def test_read_arpa_error_names_file_and_cause(tmp_path, old, new, message):
    with pytest.raises(asrlm.InputError, match=rf"lm\.arpa.*{message}"):
        load_arpa_text(tmp_path, ARPA_TEXT.replace(old, new))


def test_read_arpa_adds_missing_special_tokens_and_warns(tmp_path, caplog):
    lm = load_arpa_text(tmp_path, "\\data\\\nngram 1=2\n\\1-grams:\n-0.1 a\n-1 b\n\\end\\\n")
    assert score_log10(lm, "a z") == pytest.approx([-0.1, -1, 0])
    assert all(f"no {token}" in caplog.text for token in ("<unk>", "<s>", "</s>"))


def test_read_arpa_without_special_tokens_gives_model_that_decodes(tmp_path):
    lm = load_arpa_text(tmp_path, "\\data\\\nngram 1=2\n\\1-grams:\n-0.1 cat\n-1 the\n\\end\\\n")
    log_probs = make_ambiguous_log_probs("the cot", "the cat")
    assert asrlm.Decoder(LETTERS, lm).decode(log_probs).text == "the cat"


def test_read_arpa_matches_reference_scores_of_other_toolkits(tmp_path):
    paths = require_shared_data("formats/arpa").glob("*/*")
    models = {path.name: asrlm.load_lm(path) for path in paths if "LICENSE" not in path.name}

    actual = score_log10(models["test.arpa"], "looking on a little the biarritz not_found more .")
    expected = [-0.484652, -0.348837, -0.0155266, -0.00306122, -4.04005]
    expected += [-1.9889, -2.29666, -21.20632, -0.51363, -0.0191651]
    assert actual == pytest.approx(expected, abs=1e-4)
    actual = score_log10_without_bos(models["test.arpa"], "also would consider higher looking")
    assert actual == pytest.approx([-1.687872, -2, -3, -4, -5])

    assert models["input.arpa"].score("b b b a") == pytest.approx(-59.2649, abs=1e-3)
    assert models["input.arpa"].score("a b") == pytest.approx(-4.36082, abs=1e-4)

    for name in ("100.lm.gz", "100.lm.bz2"):
        assert score_log10_without_bos(models[name], "sphinxtrain") == pytest.approx([-2.7884])
        actual = score_log10_without_bos(models[name], "david huggins daines")
        assert actual[1:] == pytest.approx([-0.0361, -0.4105])

    for name, lm in models.items():
        lm.save(tmp_path / "copy.arpa")
        sentence = " ".join(lm.vocabulary.words[3:])
        actual = asrlm.load_lm(tmp_path / "copy.arpa").word_scores(sentence)
        assert actual == pytest.approx(lm.word_scores(sentence), abs=1e-4), name


def test_read_arpa_handles_unsorted_ngrams_across_blocks(tmp_path, ngram, monkeypatch):
    monkeypatch.setattr("asrlm.lm.ngram.arpa_reader._BLOCK_CHARACTERS", 50)
    monkeypatch.setattr("asrlm.lm.ngram.arpa_writer._BLOCK_ROWS", 7)
    ngram.save(tmp_path / "lm.arpa.gz")
    sections = gzip.decompress((tmp_path / "lm.arpa.gz").read_bytes()).decode().split("\n\n")
    for order in (1, 2, 3):
        heading, *lines = sections[order].split("\n")
        sections[order] = "\n".join([heading, *np.random.default_rng(order).permutation(lines)])
    lines = "\n\n".join(sections).split("\n")
    actual = load_arpa_text(tmp_path, "\n".join(lines)).scores(SENTENCES)
    assert np.array_equal(actual, ngram.scores(SENTENCES))

    lines[59] = "nonsense"
    with pytest.raises(asrlm.InputError, match="line 60: expected"):
        load_arpa_text(tmp_path, "\n".join(lines))


def test_read_arpa_rejects_corrupt_file_or_returns_usable_model(tmp_path, ngram):
    ngram.save(tmp_path / "lm.arpa")
    loaded_models = list(load_corrupted_copies(tmp_path / "lm.arpa", 400))
    assert 0 < len(loaded_models) < 200
    for lm in loaded_models:
        for model in (lm, lm.quantised(), asrlm.prune_ngram(lm), asrlm.mix_ngrams([lm, ngram])):
            assert np.isfinite(model.scores(SENTENCES)).all()


@pytest.mark.parametrize(
    ("bigram_lines", "expected_log10"), [("-0.2 <s> yes\n-0.1 yes </s>\n", -0.3), ("", -1.5)]
)
def test_read_accepts_filtered_lines_with_a_notice(tmp_path, caplog, bigram_lines, expected_log10):
    header = "\\data\\\nngram  1=   4\nngram  2=   3\n"
    unigrams = "\\1-grams:\n-99 <s> -0.3\n-0.5 yes -0.3\n-0.4 </s>\n"
    lm = load_arpa_text(tmp_path, f"{header}{unigrams}\\2-grams:\n{bigram_lines}\\end\\\n")
    assert lm.score("yes") == pytest.approx(expected_log10 * math.log(10))
    assert "has 3 of the 4 1-grams" in caplog.text
