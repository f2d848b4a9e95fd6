"""English LMs stand aside for other languages, and English-only models report them."""

import logging

import pytest

import asrlm
from asrlm.data.presets import PARAKEET_MODEL
from asrlm.lattice.concatenation import concatenate_lattices
from asrlm.pipeline.mismatch import MismatchReporter, is_mismatched
from asrlm.text.verbalisation.language import is_foreign_utterance
from tests.beeps import RATE, synthesise_beeps
from tests.helpers import LETTERS, make_ambiguous_log_probs, make_ngram

GERMAN = make_ambiguous_log_probs("das ist nicht gut", "das ist night got", odds=0.6)
ENGLISH = make_ambiguous_log_probs("it is a cot", "it is a cat")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Guten Morgen, ich habe heute leider keine Zeit.", True),
        ("Il y a un an.", True),
        ("No, no me gusta.", True),
        ("Obrigado.", True),
        ("今日は天気がいいですね", True),
        ("We met at the café in Los Angeles.", False),
        ("Okay.", False),
        ("", False),
    ],
)
def test_is_foreign_utterance(text, expected):
    assert is_foreign_utterance(text) == expected


def test_english_lms_skip_only_the_foreign_utterance():
    decoder = asrlm.Decoder(LETTERS, "default")
    lattices = [decoder.lattice(GERMAN), decoder.lattice(ENGLISH)]
    german, english = asrlm.Rescorer("default", "default").rescore_all(lattices)
    assert german.best().text == decoder.decode(GERMAN).text == "das ist nicht gut"
    assert {name for name, score in german.best().scores.items() if score} == {"acoustic"}
    assert concatenate_lattices([german, english]).best().text == "das ist nicht gut it is a cat"


def test_lm_of_the_spoken_language_is_applied():
    lm = make_ngram(["das ist nicht got", "das ist nicht got"])
    assert asrlm.Decoder(LETTERS, lm, lm_weight=1).decode(GERMAN).text == "das ist nicht got"


def test_output_of_english_only_model_is_always_scored():
    labels = asrlm.Labels(tuple(LETTERS), 0, model=PARAKEET_MODEL)
    assert asrlm.Decoder(labels, "default").decode(GERMAN).scores["ngram"] < 0


@pytest.mark.parametrize(
    ("model", "other_text", "expected"),
    [
        (PARAKEET_MODEL, "zxqb wvxy", True),
        (PARAKEET_MODEL, "qzxv xqzw", False),
        ("granite", "zxqb wvxy", False),
    ],
)
def test_is_mismatched_needs_english_only_model_and_doubtful_words(model, other_text, expected):
    decoder = asrlm.Decoder(asrlm.Labels(tuple(LETTERS), 0, model=model))
    transcript = decoder.decode(make_ambiguous_log_probs("qzxv xqzw", other_text))
    assert is_mismatched(model, transcript) == expected


def test_mismatch_reporter_names_each_of_the_first_three_recordings_once(caplog):
    reporter = MismatchReporter()
    with caplog.at_level(logging.WARNING):
        for name in "aabcde":
            reporter.report(name)
    assert [message[:2] for message in caplog.messages] == ["a:", "b:", "c:"]


def test_recognizer_reports_mismatch_from_each_method(beep_network, monkeypatch, caplog):
    monkeypatch.setattr("asrlm.pipeline.mismatch.is_mismatched", lambda model, transcript: True)
    recognizer, samples = asrlm.Recognizer("model", lm=None), synthesise_beeps("a cat")
    with caplog.at_level(logging.WARNING):
        recognizer.transcribe(samples, RATE)
        list(recognizer.stretches(samples, RATE))
        recognizer.stream(RATE).finish()
    names = [message.partition(":")[0] for message in caplog.messages]
    assert names == ["recording 0", "recording 0", "the stream"]
