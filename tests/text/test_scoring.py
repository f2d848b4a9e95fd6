"""The modes of `normalise`, in oracles, tuning and WER tables."""

import json
from dataclasses import replace

import numpy as np
import pytest

import asrlm
from asrlm.cli.options import normalise_option
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.text.scoring import SCORING_MODES, load_scoring_rules
from tests.helpers import make_random_lattice, make_random_sentences

english = pytest.importorskip("whisper_normalizer.english", reason="needs the whisper extra")

WORDS = ["twenty", "four", "24", "Twenty-four.", "um", "it's", "been", "Cats,", "cats"]


def count_errors(reference, hypothesis, normalise):
    return asrlm.wer(f"so {reference}", f"so {hypothesis}", normalise=normalise).errors


def test_command_line_offers_every_mode():
    [option] = normalise_option(lambda: None).__click_params__
    assert list(option.type.choices) == list(SCORING_MODES)


def test_cached_whisper_rules_equal_the_package_on_whole_texts():
    tokens = [
        "one",
        "two",
        "twenty",
        "hundred",
        "million",
        "first",
        "Fourth,",
        "and",
        "a",
        "half",
        "point",
        "oh",
        "double",
        "minus",
        "per",
        "cent",
        "percent",
        "dollars",
        "cents",
        "$",
        "$5",
        "5%",
        "%",
        "1",
        "1.5",
        "3,000",
        ".",
        "1st",
        "20s",
        "um",
        "uh,",
        "it's",
        "he'd",
        "been",
        "got",
        "won't",
        "'s",
        "Mr.",
        "St",
        "colour",
        "the",
        "cat,",
        "Dog.",
        "x",
        "(aside)",
        "[noise]",
        "(",
        ")",
        "naïve",
        "well-known",
        "-",
        "¢7",
        "o'clock",
    ]
    normaliser = english.EnglishTextNormalizer(compat="whisper")
    rules = load_scoring_rules("whisper")
    rng = np.random.default_rng(0)
    phrases = [*tokens, "and a half", "the", "cat", "sat"]
    for _ in range(1500):
        text = " ".join(rng.choice(phrases, rng.integers(0, 9)))
        assert rules.normalise_text(text) == " ".join(normaliser(text).split()), text


@pytest.mark.parametrize("normalise", SCORING_MODES)
def test_oracle_has_the_fewest_errors_of_all_paths(normalise):
    rng = np.random.default_rng(0)
    for reference in make_random_sentences(rng, WORDS, 12):
        lattice = make_random_lattice(rng, WORDS)
        texts = [path.text for path in lattice.nbest(10_000)]
        expected = min(count_errors(reference, text, normalise) for text in texts)
        oracle_text = lattice.oracle(reference, normalise).text
        assert count_errors(reference, oracle_text, normalise) == expected


@pytest.mark.parametrize("normalise", SCORING_MODES)
def test_tune_reports_the_figures_of_wer(normalise):
    rng = np.random.default_rng(1)
    references = [*make_random_sentences(rng, WORDS, 20), "{ dogs / cats } four"]
    lattices = [replace(make_random_lattice(rng, WORDS), reference=text) for text in references]
    tuning = asrlm.tune(lattices, normalise=normalise)
    before = asrlm.wer(references, [item.best().text for item in lattices], normalise=normalise)
    assert (tuning.before, tuning.words) == (pytest.approx(before.wer), before.words)


def test_tune_with_whisper_rules_does_not_fit_the_format_of_numbers():
    hypotheses = [
        {"text": "It cost $24.", "scores": {"acoustic": 0.0, "ngram": -2.0}},
        {"text": "it lost twenty four dollars", "scores": {"acoustic": -1.0, "ngram": 0.0}},
    ]
    entry = {"id": "a", "hyps": hypotheses, "weights": {"acoustic": 1.0, "ngram": 0.4}}
    lattices = [parse_nbest_entry(json.loads(json.dumps(entry)))] * 50
    references = ["it cost twenty four dollars"] * 50
    default_tuning = asrlm.tune(lattices, references)
    assert default_tuning.weights.apply(lattices[0]).best().text == hypotheses[1]["text"]
    whisper_tuning = asrlm.tune(lattices, references, normalise="whisper")
    assert whisper_tuning.weights.apply(lattices[0]).best().text == hypotheses[0]["text"]
    assert whisper_tuning.number_mismatch_count == 0
