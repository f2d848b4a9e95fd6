"""Decoding with each tokenisation scheme, and the matching of labels to an LM's words."""

import math

import numpy as np
import pytest

import asrlm
from asrlm import Decoder, InputError
from tests.decoding.helpers import make_text_log_probs
from tests.helpers import LETTERS, SENTENCES, make_ambiguous_log_probs, make_log_probs, make_ngram

CHINESE_LABELS = ["<blank>", *"你好世是界再见"]
AMBIGUOUS_CHINESE = make_log_probs(
    ["你", "好", "<blank>", {"是": 0.55, "世": 0.45}, "界"], CHINESE_LABELS
)
ARPABET = "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N P R S T UH UW ZH"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["Ġthe", "Ġcat"], "the cat"),
        (["he@@", "llo", "a", "wor@@", "<pad>", "ld"], "hello a world"),
        (["he", "llo</w>", "a</w>", "wor", "ld</w>"], "hello a world"),
        (["_he", "llo", "_a"], "hello a"),
        (["k", "ae", "t"], "k ae t"),
        (["K", "AE1", "T"], "K AE1 T"),
        (["ż", "ó", "ł", "w", " ", "a"], "żółw a"),
        (["你", "好"], "你好"),
        (["c", "a", "t"], "cat"),
    ],
)
def test_all_decoder_methods_support_tokenisation_scheme(rows, expected):
    labels = list(dict.fromkeys(["<pad>", *rows]))
    decoder = Decoder(labels)
    log_probs = make_log_probs(rows, labels)
    assert decoder.decode(log_probs).text == expected
    assert decoder.greedy(log_probs) == expected
    assert decoder.lattice(log_probs).best().text == expected
    alignment = decoder.align(log_probs, expected)
    assert alignment.text == expected
    assert alignment.score == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("frame_seconds", [0.02, 0.08])
@pytest.mark.parametrize(
    "rows",
    [
        ["▁he", "<pad>", "llo", "▁", "a"],
        ["he", "<pad>", "##llo", "<pad>", "a"],
        ["Ġhe", "<pad>", "llo", "Ġ", "a"],
        ["▁he", "<0x6C>", "lo", "▁", "a"],
    ],
)
def test_decode_joins_subwords_into_timed_words(rows, frame_seconds):
    labels = list(dict.fromkeys([*rows, "<pad>"]))
    decoder = Decoder(labels, frame_seconds=frame_seconds)
    log_probs = make_log_probs(rows, labels)
    transcript = decoder.decode(log_probs)
    assert transcript.text == decoder.greedy(log_probs) == "hello a"
    times = [time for word in transcript.words for time in (word.start, word.end)]
    assert times == pytest.approx(np.array([0, 3, 4, 5]) * frame_seconds)


@pytest.mark.parametrize("rows", [["▁caf", "<0xC3>", "<0xA9>"], ["Ġcaf", "Ã", "©"], ["Ġcaf", "Ã©"]])
def test_decode_joins_byte_tokens_into_characters(rows):
    labels = ["<pad>", *rows]
    assert Decoder(labels).decode(make_log_probs(rows, labels)).text == "café"


@pytest.mark.parametrize(
    ("names", "expected"),
    [(ARPABET.split(), "K AE T"), ([*"KTBDFGLM", "AE", "CS", "GY", "LY"], "kaet")],
)
def test_decode_distinguishes_phonemes_from_digraphs_despite_separator(names, expected):
    labels = ["<pad>", "|", *names]
    assert Decoder(labels).decode(make_log_probs(["K", "AE", "T", "|"], labels)).text == expected


def test_decode_omits_marker_labels(ngram):
    labels = [*LETTERS, "<s>", "</s>", "<unk>", "[UNK]"]
    rows = ["<s>", "a", "|", "<unk>", "|", "c", "[UNK]", "a", "t", "</s>"]
    assert Decoder(labels, ngram).decode(make_log_probs(rows, labels)).text == "a cat"


def test_decode_applies_lm_with_continuation_suffixes(ngram):
    labels = ["<pad>", "th@@", "e", "c@@", "at", "ot", "sat"]
    log_probs = make_log_probs(["th@@", "e", "c@@", {"ot": 0.6, "at": 0.4}, "sat"], labels)
    transcript = Decoder(labels, ngram).decode(log_probs)
    assert transcript.text == "the cat sat"
    assert transcript.scores["ngram"] == pytest.approx(ngram.score("the cat sat"))
    assert [word.start for word in transcript.words] == pytest.approx([0, 0.04, 0.08])


@pytest.mark.parametrize(
    ("convert_label", "convert_sentence"), [(str.upper, str.lower), (str.lower, str.upper)]
)
def test_decode_matches_lm_case_insensitively(ngram, convert_label, convert_sentence):
    log_probs = make_ambiguous_log_probs("the cot sat", "the cat sat")
    labels = [convert_label(name) for name in LETTERS]
    lm = make_ngram(map(convert_sentence, SENTENCES))
    actual = Decoder(labels, lm).decode(log_probs)
    expected = Decoder(LETTERS, ngram).decode(log_probs)
    assert (actual.text, actual.score) == (expected.text, expected.score)


def test_decode_keeps_case_and_punctuation_of_mixed_case_labels(ngram):
    labels = [*LETTERS, "T", ",", "."]
    transcript = Decoder(labels, ngram).decode(make_text_log_probs("The cat, sat .", labels))
    assert transcript.text == "The cat, sat."
    assert transcript.scores["ngram"] == pytest.approx(ngram.score("the cat sat"))


def test_decode_matches_decomposed_labels_to_composed_lm_words():
    lm = make_ngram(["un caf\u00e9"])
    labels = ["<pad>", " ", *"cafun", "e\u0301"]
    transcript = Decoder(labels, lm).decode(make_log_probs([*"un caf", "e\u0301"], labels))
    assert transcript.scores["ngram"] == pytest.approx(lm.score("un caf\u00e9"))
    assert transcript.scores["spelling"] == 0


def test_lattice_of_unspaced_script_with_character_lm_has_one_word_per_character(tmp_path):
    lm = make_ngram(["你 好 世 界", "再 见 世 界", "是"])
    assert Decoder(CHINESE_LABELS).decode(AMBIGUOUS_CHINESE).text == "你好是界"
    lattice = Decoder(CHINESE_LABELS, lm).lattice(AMBIGUOUS_CHINESE)
    asrlm.save_lattice(lattice, tmp_path / "a.lattice.json")
    for transcript in (lattice.best(), asrlm.load_lattice(tmp_path / "a.lattice.json").best()):
        assert transcript.text == "你好世界"
        assert [word.text for word in transcript.words] == list("你好世界")
        assert [word.start for word in transcript.words] == pytest.approx([0, 0.02, 0.06, 0.08])
        assert transcript.scores["ngram"] == pytest.approx(lm.score("你 好 世 界"))


def test_decode_segments_unspaced_script_with_word_lm():
    lm = make_ngram(["你好 世界", "再见 世界"])
    transcript = Decoder(CHINESE_LABELS, lm).decode(AMBIGUOUS_CHINESE)
    assert transcript.text == "你好世界"
    assert [word.text for word in transcript.words] == ["你好", "世界"]
    assert transcript.scores["acoustic"] == pytest.approx(math.log(0.45), abs=0.01)


def test_decoder_rejects_lm_in_another_script():
    with pytest.raises(InputError, match="can spell 0% of"):
        Decoder(LETTERS, make_ngram(["кошка сидит на ковре"]))


def test_decoder_requires_lexicon_for_phonemes_with_word_lm(ngram):
    with pytest.raises(InputError, match="lexicon"):
        Decoder(["<pad>", "k", "ae", "t"], ngram)
