"""The transducer search against exhaustive search with transformers' networks."""

import math
from collections import defaultdict
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import asrlm
from asrlm.acoustic.loading import load_acoustic_network
from asrlm.decoding import transducer as transducer_decoding
from asrlm.decoding.search.state import SearchState
from asrlm.decoding.transducer import TransducerDecoder
from tests.helpers import BEAMS_OFF, SEEDS
from tests.transducers import DURATIONS, LABELS, MAX_SYMBOLS_PER_FRAME, join_labels, save_transducer

BLANK = LABELS.index("<blank>")
WRITTEN_LABELS = ["▁a", "▁A", "▁b", "▁", "a", "b", "1", ".", ",", "<unk>", "<blank>"]


def load_tiny_transducer(directory, kind, labels):
    reference = save_transducer(directory, kind, labels=labels)
    network = load_acoustic_network(str(directory))

    def build_decoder(*arguments, **options):
        return TransducerDecoder(network.transducer, network.labels, *arguments, **options)

    def make_frames(seed, frame_count):
        encodings = np.random.default_rng(seed).normal(size=(frame_count, 16))
        return network.transducer.build_frames([encodings.astype(np.float32)])[0]

    return SimpleNamespace(
        compute_text_log_probs=partial(compute_text_log_probs, reference),
        build_decoder=build_decoder,
        make_frames=make_frames,
    )


@pytest.fixture(scope="module", params=DURATIONS)
def model(request, tmp_path_factory):
    return load_tiny_transducer(tmp_path_factory.mktemp("model"), request.param, LABELS)


@pytest.fixture(scope="module", params=DURATIONS)
def written_model(request, tmp_path_factory):
    return load_tiny_transducer(tmp_path_factory.mktemp("model"), request.param, WRITTEN_LABELS)


@torch.inference_mode()
def compute_text_log_probs(reference, encodings):
    """Return the log-probability of each text, by summing over all of its alignments."""

    @cache
    def predict(label_ids):
        return reference.decoder(torch.tensor([[BLANK, *label_ids]]))[0, -1]

    @cache
    def list_transitions(frame, label_ids):
        logits = reference.joint(predict(label_ids), torch.tensor(encodings[frame]))
        label_probs = logits[: len(LABELS)].softmax(0).tolist()
        duration_probs = logits[len(LABELS) :].softmax(0).tolist() or [1.0]
        return [
            (label, duration, label_prob * duration_prob)
            for label, label_prob in enumerate(label_probs)
            for duration, duration_prob in enumerate(duration_probs)
        ]

    text_probs = defaultdict(float)

    def follow_alignments(frame, symbol_count, label_ids, prob):
        if frame >= len(encodings):
            text_probs[join_labels(label_ids)] += prob
            return
        for label, duration, transition_prob in list_transitions(frame, label_ids):
            next_ids = label_ids if label == BLANK else (*label_ids, label)
            if duration == 0 and label != BLANK and symbol_count + 1 < MAX_SYMBOLS_PER_FRAME:
                follow_alignments(frame, symbol_count + 1, next_ids, prob * transition_prob)
            else:
                follow_alignments(frame + max(duration, 1), 0, next_ids, prob * transition_prob)

    follow_alignments(0, 0, (), 1.0)
    assert sum(text_probs.values()) == pytest.approx(1, abs=1e-5)
    return {text: math.log(prob) for text, prob in text_probs.items()}


def list_scores(lattice, name):
    scores = lattice.get_scores(name)
    return {path.text: scores[arcs].sum() for path, arcs in lattice.find_nbest_with_arcs(10**5)}


@pytest.mark.parametrize("has_lm", [False, True])
@pytest.mark.parametrize("frame_count", range(4))
def test_lattice_with_infinite_beams_matches_exhaustive_search(
    model, ab_bigram, frame_count, has_lm
):
    frames = model.make_frames(int(has_lm), frame_count)
    lm = ab_bigram if has_lm else None
    decoder = model.build_decoder(lm, lm_weight=0.7, word_bonus=0.4, **BEAMS_OFF)
    expected = model.compute_text_log_probs(frames["encoding"])

    @cache
    def compute_total(text):
        lm_score = 0
        if has_lm:
            _, spelling_scores = lm.word_index.look_up_words(text.split())
            lm_score = lm.score(text) + spelling_scores.sum()
        return expected[text] + 0.7 * lm_score + 0.4 * len(text.split())

    assert list_scores(decoder.lattice(frames), "acoustic") == pytest.approx(expected, abs=1e-4)
    transcript = decoder.decode(frames)
    assert transcript.text == max(expected, key=compute_total)
    assert transcript.score == pytest.approx(compute_total(transcript.text), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_decode_with_default_beams_finds_best_text_of_short_input(model, seed):
    frames = model.make_frames(seed, 3)
    exact_scores = model.compute_text_log_probs(frames["encoding"])
    text = model.build_decoder(word_bonus=0).decode(frames).text
    assert exact_scores[text] > max(exact_scores.values()) - 0.2


def test_closed_vocabulary_gives_exactly_the_texts_of_its_words(model):
    frames = model.make_frames(0, 3)
    words = ["ab", "ba"]
    exact_scores = model.compute_text_log_probs(frames["encoding"])
    expected = {text: score for text, score in exact_scores.items() if {*text.split()} <= {*words}}
    lattice = model.build_decoder(vocabulary=words, **BEAMS_OFF).lattice(frames)
    assert list_scores(lattice, "acoustic") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_closed_vocabulary_survives_a_token_beam_of_zero(model, seed):
    decoder = model.build_decoder(vocabulary=["babbb"], token_beam=0, beam=0)
    assert set(decoder.decode(model.make_frames(seed, 20)).text.split()) <= {"babbb"}


def test_hotword_adds_its_weight_for_each_occurrence(model):
    frames = model.make_frames(1, 3)
    lattice = model.build_decoder(hotwords={"ba": 3}, **BEAMS_OFF).lattice(frames)
    biases = list_scores(lattice, "bias")
    assert biases == pytest.approx({text: 3 * text.split().count("ba") for text in biases})
    assert max(biases.values()) >= 6


@pytest.mark.parametrize("seed", range(8))
def test_search_with_one_hypothesis_is_greedy_decoding(model, seed):
    frames = model.make_frames(seed, 30)
    decoder = model.build_decoder(word_bonus=0, token_beam=0, max_hypotheses=1)
    assert decoder.decode(frames).text == decoder.greedy(frames)


@settings(max_examples=12)
@given(SEEDS, st.sampled_from([0, 1, 4, 12]), st.integers(1, 40))
def test_decode_matches_best_path_of_well_formed_lattice_at_any_beam(
    written_model, ab_bigram, seed, beam, max_hypotheses
):
    frames = written_model.make_frames(seed, 25)
    lm = ab_bigram if seed % 2 else None
    decoder = written_model.build_decoder(lm, beam=beam, max_hypotheses=max_hypotheses)
    lattice = decoder.lattice(frames)
    arcs = lattice.arcs
    assert decoder.decode(frames).text == lattice.best().text
    assert (arcs.source < arcs.target).all()
    assert lattice.posteriors[arcs.source == 0].sum() == pytest.approx(1)
    starts, ends = arcs.times[arcs.word > 0].T
    assert ((starts >= 0) & (starts < ends) & (ends <= 25 * 0.08)).all()


def test_compaction_and_freeing_of_states_do_not_change_lattice(model, ab_bigram, monkeypatch):
    frames = model.make_frames(0, 100)
    expected = model.build_decoder(ab_bigram).lattice(frames)
    monkeypatch.setattr(transducer_decoding, "_MAX_CACHED_STATES", 0)
    with mock.patch.object(SearchState.allocate.__func__, "__defaults__", (2, 8)):
        actual = model.build_decoder(ab_bigram).lattice(frames)
    assert actual.best().text == expected.best().text
    assert actual.best().score == pytest.approx(expected.best().score, abs=1e-3)
    assert len(actual) == len(expected)


def test_search_that_starts_in_mid_chunk_continues_the_greedy_state(model):
    frames = model.make_frames(3, 40)
    decoder = model.build_decoder(word_bonus=0, token_beam=0, max_hypotheses=1)
    starts_word = np.isin(frames["greedy_labels"][:, 0], [LABELS.index("▁a"), LABELS.index("▁ba")])
    split_frames = np.flatnonzero(starts_word)
    assert len(split_frames) > 2
    for frame in split_frames:
        assert decoder.decode(frames[frame:]).text == decoder.greedy(frames[frame:])


@pytest.mark.parametrize("chunk_size", [1, 7])
def test_stream_gives_the_transcript_of_the_whole_input(written_model, ab_bigram, chunk_size):
    frames = written_model.make_frames(0, 30)
    decoder = written_model.build_decoder(ab_bigram)
    stream = decoder.stream()
    results = [stream.feed(frames[start:][:chunk_size]) for start in range(0, 30, chunk_size)]
    expected = decoder.decode(frames).text
    assert stream.finish().text == expected
    assert all(expected.startswith(result.stable) for result in results)


def test_decoder_rejects_emissions_and_nan(model):
    decoder = model.build_decoder()
    with pytest.raises(asrlm.InputError, match="its encoder's frames, not emissions"):
        decoder.decode(np.zeros((5, len(LABELS))))
    frames = model.make_frames(0, 5)
    frames["encoding"] = np.nan
    with pytest.raises(asrlm.InputError, match="NaN at frame 0"):
        decoder.decode(frames)
