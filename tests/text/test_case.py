"""Case conversion by language, in scoring, LM text, hotwords, alignment and decoding."""

import unicodedata

import pytest

import asrlm
from asrlm import Corpus, Decoder
from asrlm.text.case import fold_case, to_lower_case
from tests.helpers import make_ctc_alignment, make_log_probs, make_ngram

WRITTEN = "Işık İzmir için açık."
SPOKEN = "ışık izmir için açık"
TURKISH_LABELS = ["<pad>", "|", *"abcçdefgğhıijklmnoöprsştuüvyz"]


def decompose(text):
    return unicodedata.normalize("NFD", text)


def make_text_log_probs(text, labels=TURKISH_LABELS):
    return make_log_probs(make_ctc_alignment(text), labels)


@pytest.mark.parametrize("convert", [str, decompose])
@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("ILIK İL", "tr", "ılık il"),
        ("ILIK İL", "az-Latn-AZ", "ılık il"),
        ("ILIK İL", None, "ilik il"),
        ("ÎMAN", "tr", "îman"),
        ("ΟΔΌΣ Straße Żona", None, "οδός straße żona"),
    ],
)
def test_to_lower_case_follows_language(convert, text, language, expected):
    assert to_lower_case(convert(text), language) == expected


def test_fold_case_equates_sharp_s_and_sigmas():
    assert fold_case("STRASSE ΟΔΌΣ İ") == fold_case(decompose("Straße οδός i"))


@pytest.mark.parametrize("normalise", ["default", "case"])
@pytest.mark.parametrize("language", ["tr", "az", None])
def test_wer_folds_turkic_case(normalise, language):
    score = asrlm.wer(decompose(WRITTEN), f"{SPOKEN}.", normalise=normalise, language=language)
    assert score.errors == 0


def test_wer_applies_turkic_case_only_with_evidence():
    assert asrlm.wer("I like İzmir and Diyarbakır", "i like izmir and diyarbakır").errors == 0
    assert asrlm.wer("Irmak", "ırmak").errors > 0
    assert asrlm.wer("Irmak", "ırmak", language="tr").errors == 0
    assert asrlm.wer("Irmak", "ırmak", language="tr", normalise="none").errors > 0


@pytest.mark.parametrize("language", ["tr", None])
@pytest.mark.parametrize("text", [WRITTEN, decompose(WRITTEN), "IŞIK İZMİR İÇİN AÇIK"])
def test_corpus_folds_turkic_case(text, language):
    assert list(Corpus.from_lines([text], language=language).sentences()) == [SPOKEN]


@pytest.mark.parametrize(
    ("hotword", "spoken"), [("Iğdır", "ığdır"), ("İzmir", "izmir"), ("Intel", "intel")]
)
def test_hotword_matches_either_lower_case_of_i(hotword, spoken):
    transcript = Decoder(TURKISH_LABELS).decode(make_text_log_probs(spoken), hotwords=hotword)
    assert transcript.text == hotword
    assert transcript.scores["bias"] > 0


def test_align_matches_turkic_capitals():
    transcript = Decoder(TURKISH_LABELS).align(make_text_log_probs(SPOKEN), WRITTEN)
    assert transcript.score == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    ("output", "expected"),
    [("IŞIK İZ", "ışık iz"), ("i\u0307z ılık", "iz ılık"), ("GROßE TÜR", "große tür")],
)
def test_labels_are_output_in_plain_lower_case(output, expected):
    labels = list(dict.fromkeys(["<pad>", *make_ctc_alignment(output)]))
    assert Decoder(labels).decode(make_text_log_probs(output, labels)).text == expected


def test_lm_scores_capitalised_turkish_labels():
    labels = [*TURKISH_LABELS, "I", "İ", "."]
    lm = make_ngram([SPOKEN])
    transcript = Decoder(labels, lm).decode(make_text_log_probs(WRITTEN, labels))
    assert transcript.text == WRITTEN
    assert transcript.scores["ngram"] == pytest.approx(lm.score(SPOKEN))
