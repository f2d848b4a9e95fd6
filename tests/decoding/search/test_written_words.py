"""The search over labels with case, punctuation and digits, against exhaustive search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlm import Decoder
from asrlm.text.normalisation import make_variant_key
from asrlm.text.verbalisation.readings import count_spoken_words
from tests.decoding.helpers import WRITTEN_LABELS, make_written_log_probs
from tests.helpers import (
    BEAMS_OFF,
    SEEDS,
    compute_ctc_log_probs,
    make_ngram,
    make_random_log_probs,
)

LABEL_SETS = st.sampled_from(
    [
        ["<pad>", "▁a", "▁A", "b", ",", '▁"'],
        ["<pad>", "|", "a", "A", ".", "2"],
        ["<pad>", "▁2", "5", "%", "▁-", ".5"],
        ["<pad>", "▁Dr", "▁a", ".", "-", "b"],
    ]
)
SENTENCES = [
    "doctor roth paid two dollars fifty cents in nineteen sixty four",
    "a well known five percent fee",
    "call two oh five one three four",
    "room twenty four a b ab",
    "one hundred point minus",
    "aa aaa aaaa abb 25 255 2555 25555",
]


@pytest.fixture(scope="module")
def spoken_lm():
    return make_ngram(SENTENCES, 3)


def get_keys(text):
    return tuple(key for key in map(make_variant_key, text.split()) if key)


def score_best_readings(lm, keys):
    """Return the LM score of the words, choosing the best reading of each from left to right."""
    spoken_words = []
    spelling_score = 0

    def score_reading(reading):
        word_scores = lm.word_scores(" ".join([*spoken_words, *get_lm_words(reading)]))
        return word_scores[:-1].sum() + reading.spelling_scores.sum()

    def get_lm_words(reading):
        return [lm.vocabulary.words[word_id] for word_id in reading.word_ids]

    for key in keys:
        best_reading = max(lm.word_index.look_up_readings(key), key=score_reading)
        spoken_words += get_lm_words(best_reading)
        spelling_score += best_reading.spelling_scores.sum()
    return lm.score(" ".join(spoken_words)) + spelling_score


@given(SEEDS, LABEL_SETS, st.integers(0, 4), st.booleans())
def test_lattice_with_infinite_beams_sums_variants(spoken_lm, seed, labels, frame_count, has_lm):
    log_probs = make_random_log_probs(np.random.default_rng(seed), frame_count, len(labels))
    lm = spoken_lm if has_lm else None
    decoder = Decoder(labels, lm, lm_weight=0.7, word_bonus=0.4, **BEAMS_OFF)
    expected_acoustic = {}
    for text, score in compute_ctc_log_probs(log_probs, labels).items():
        keys = get_keys(text)
        expected_acoustic[keys] = np.logaddexp(expected_acoustic.get(keys, -np.inf), score)
    expected_totals = {}
    for keys, score in expected_acoustic.items():
        word_count = sum(map(count_spoken_words, keys)) if has_lm else len(keys)
        lm_score = score_best_readings(lm, keys) if has_lm else 0
        expected_totals[keys] = score + 0.7 * lm_score + 0.4 * word_count

    lattice = decoder.lattice(log_probs)
    paths = lattice.nbest(10**5)

    assert len(paths) == len(expected_totals)
    actual_acoustic = {get_keys(path.text): path.scores["acoustic"] for path in paths}
    assert actual_acoustic == pytest.approx(expected_acoustic, abs=1e-4)
    actual_totals = {get_keys(path.text): path.score for path in paths}
    assert actual_totals == pytest.approx(expected_totals, abs=1e-4)
    assert decoder.decode(log_probs).text == paths[0].text
    probs = np.exp(list(expected_totals.values()))
    empty_posterior = lattice.posteriors[(lattice.arcs.source == 0) & (lattice.arcs.word == 0)]
    assert empty_posterior.sum() == pytest.approx(np.exp(expected_totals[()]) / probs.sum(), 1e-3)


@given(SEEDS, LABEL_SETS, st.sampled_from([0, 2, 8]), st.integers(1, 30))
def test_decode_stream_and_lattice_agree_at_any_beam(spoken_lm, seed, labels, beam, max_hypotheses):
    log_probs = make_random_log_probs(np.random.default_rng(seed), 60, len(labels), 4)
    lm = spoken_lm if seed % 2 else None
    vocabulary = "lm" if seed % 4 == 1 else None
    decoder = Decoder(labels, lm, beam=beam, max_hypotheses=max_hypotheses, vocabulary=vocabulary)
    text = decoder.decode(log_probs).text
    stream = decoder.stream()
    stable_texts = [stream.feed(chunk).stable for chunk in np.array_split(log_probs, 20)]
    assert stream.finish().text == decoder.lattice(log_probs).best().text == text
    assert all(map(text.startswith, stable_texts))


def test_lm_scores_spoken_words_and_output_keeps_written_form(spoken_lm):
    rows = "▁Dr . ▁Roth ▁paid ▁$ 2 . 5 0 ▁in ▁1 9 6 4 , ▁a ▁well - known ▁5 % ▁fee ."
    decoder = Decoder(WRITTEN_LABELS, spoken_lm, lm_weight=0.5, word_bonus=1)
    transcript = decoder.decode(make_written_log_probs(rows.split()))
    spoken_text = " ".join(SENTENCES[:2])
    assert transcript.text == "Dr. Roth paid $2.50 in 1964, a well-known 5% fee."
    assert transcript.scores["ngram"] == pytest.approx(spoken_lm.score(spoken_text))
    word_count = len(spoken_text.split()) - 2  # The shortest reading of $2.50 is "two fifty".
    expected_score = 0.5 * spoken_lm.score(spoken_text) + word_count
    assert transcript.score == pytest.approx(expected_score, abs=0.01)


@pytest.mark.parametrize(
    ("sentences", "expected_spoken"),
    [
        (["call two oh five"], "call two oh five"),
        (["call two hundred and five"], "call two hundred and five"),
        (["call 205", "call 25"], "call 205"),
        (["ruf die nummer an", "call"], "call <unk>"),
    ],
)
def test_number_is_scored_by_the_reading_that_the_lm_has(sentences, expected_spoken):
    lm = make_ngram(sentences, 3)
    transcript = Decoder(WRITTEN_LABELS, lm).decode(
        make_written_log_probs(["▁call", "▁2", "0", "5"])
    )
    assert transcript.text == "call 205"
    assert transcript.scores["ngram"] == pytest.approx(lm.score(expected_spoken))
    assert transcript.scores["spelling"] == 0


def test_digits_survive_the_beam_with_the_bundled_lm():
    rows = ["▁paid", {"▁2": 0.8, "▁twenty": 0.2}, {"4": 0.9, "<pad>": 0.1}, "▁in"]
    decoder = Decoder(WRITTEN_LABELS, "default", lm_weight=0.5, word_bonus=1)
    assert decoder.decode(make_written_log_probs(rows)).text == "paid 24 in"


def test_summed_variants_outweigh_a_more_probable_single_form():
    rows = [{"▁The": 0.35, "▁the": 0.25, "▁A": 0.4}, "▁fee", {".": 0.6, ",": 0.4}]
    paths = Decoder(WRITTEN_LABELS).lattice(make_written_log_probs(rows)).nbest(10)
    assert [path.text for path in paths] == ["The fee.", "A fee."]
    assert [word.posterior for word in paths[0].words] == pytest.approx([0.6, 1], abs=0.01)


def test_written_forms_survive_compaction(spoken_lm):
    rows = ["▁Dr", ".", "▁Roth", "▁paid", "▁2", "4", {".": 0.7, "<pad>": 0.3}] * 3000
    text = Decoder(WRITTEN_LABELS, spoken_lm).decode(make_written_log_probs(rows)).text
    assert text == " ".join(["Dr. Roth paid 24."] * 3000)
