"""Recognizer.stream, with the fake network for beeps."""

import gc
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import soxr

import asrlm
from asrlm.pipeline import streaming
from tests.beeps import RATE, BeepNetwork, pop_processed_seconds, synthesise_beeps

SPEECH = synthesise_beeps("the cat sat ..on the mat ...a dog")
TEXT = "the cat sat on the mat a dog"


@pytest.fixture
def recognizer(beep_network):
    return asrlm.Recognizer("model", lm=None)


def feed_blocks(stream, samples, block_size):
    offsets = range(0, len(samples), block_size)
    return [stream.feed(samples[offset : offset + block_size]) for offset in offsets]


def assert_matches_transcribe(recognizer, transcript, samples):
    expected = recognizer.transcribe(samples, RATE)
    assert transcript.text == expected.text
    expected_starts = [word.start for word in expected.words]
    assert [word.start for word in transcript.words] == pytest.approx(expected_starts, abs=0.05)


def test_stream_gives_partial_text_and_then_final_utterances(recognizer):
    stream = recognizer.stream(RATE)
    results = feed_blocks(stream, SPEECH, 320)
    assert any(result.partial and not result.stable for result in results)
    assert all(result.text == f"{result.stable} {result.partial}".strip() for result in results)
    assert all(later.stable.startswith(earlier.stable) for earlier, later in pairwise(results))
    finals = [utterance.text for result in results for utterance in result.utterances]
    assert finals == ["the cat sat", "on the mat"]
    assert_matches_transcribe(recognizer, stream.finish(), SPEECH)
    assert stream.finish().text == TEXT


@pytest.mark.parametrize("endpoint_seconds", [0.4, 0.8, 1.5])
def test_utterance_is_final_after_endpoint_seconds(recognizer, endpoint_seconds):
    stream = recognizer.stream(RATE, endpoint_seconds=endpoint_seconds)
    results = feed_blocks(stream, synthesise_beeps("a cat.."), RATE // 100)
    [(index, utterance)] = [(i, u) for i, result in enumerate(results) for u in result.utterances]
    latency = (index + 1) / 100 - utterance.words[-1].end
    assert latency == pytest.approx(endpoint_seconds, abs=0.15)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_final_words_do_not_depend_on_block_size_type_or_partials(recognizer, rate):
    pcm = (soxr.resample(SPEECH, RATE, rate) * 32768).astype(np.int16)
    stereo = np.column_stack([pcm, pcm])
    inputs = [(pcm, len(pcm), None), (pcm / 32768, 97, 0), (pcm.tobytes(), 333, 0.5)]
    transcripts = []
    for samples, block_size, partial_seconds in [*inputs, (stereo, len(pcm) - 1, None)]:
        stream = recognizer.stream(rate, partial_seconds=partial_seconds)
        feed_blocks(stream, samples, block_size)
        transcripts.append(stream.finish())
    assert transcripts[0].text == TEXT
    assert len({transcript.words for transcript in transcripts}) == 1


@pytest.mark.parametrize("vad", [True, False])
def test_speech_without_pauses_is_spliced_between_words(beep_network, vad):
    recognizer = asrlm.Recognizer("model", lm=None, vad=vad)
    text = " ".join(["the cat sat on a mat"] * 45)
    samples = synthesise_beeps(text, filler=0.2)
    stream = recognizer.stream(RATE, partial_seconds=5)
    results = feed_blocks(stream, samples, RATE)
    assert all(text.startswith(result.text[:-3]) for result in results)
    assert len(results[-1].stable) > len(text) / 2
    assert stream.finish().text == text
    assert_matches_transcribe(recognizer, stream.finish(), samples)


def test_short_pause_ends_long_utterance(recognizer):
    phrase = synthesise_beeps("the cat sat on a mat")[RATE // 2 :]  # Its pause is 0.5 s.
    results = feed_blocks(recognizer.stream(RATE), np.tile(phrase, 10), RATE)
    durations = [u.words[-1].end - u.words[0].start for r in results for u in r.utterances]
    assert durations
    assert 7 < min(durations) <= max(durations) < 13


@pytest.mark.parametrize("text", ["." * 20, "the cat sat on a mat " * 10])
def test_memory_is_bounded_in_endless_audio(recognizer, text):
    block = synthesise_beeps(text, filler=0.2)[RATE // 2 : -RATE // 2]
    stream = recognizer.stream(RATE, partial_seconds=None)
    tracemalloc.start()
    for _ in range(4):
        stream.feed(block)
    gc.collect()
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 2.5 * block.nbytes


def test_slow_partials_are_computed_less_often(recognizer, monkeypatch):
    """The clock advances by the duration of the network's input: a real-time factor of 1."""
    clock = [0.0]
    compute_log_probs = BeepNetwork._compute_log_probs

    def compute_slowly(network, waveform):
        clock[0] += len(waveform) / RATE
        return compute_log_probs(network, waveform)

    monkeypatch.setattr(BeepNetwork, "_compute_log_probs", compute_slowly)
    monkeypatch.setattr(streaming, "perf_counter", lambda: clock[0])
    feed_blocks(recognizer.stream(RATE), synthesise_beeps("the cat sat " * 16), 320)
    # The final text takes 20 s. An update every 0.5 s would take 400 s more.
    assert 20 < pop_processed_seconds() < 40


def test_stream_without_speech_has_empty_transcript(recognizer):
    assert recognizer.stream(RATE).finish().words == ()
    stream = recognizer.stream(8000)
    assert [stream.feed(block).text for block in (b"", [], np.zeros(80_000))] == [""] * 3
    assert stream.finish().text == ""
    with pytest.raises(asrlm.InputError, match="has finished"):
        stream.feed(b"")


@pytest.mark.parametrize("block", ["a.wav", None, [np.nan], np.zeros((9, 2)), np.zeros((2, 2, 2))])
def test_invalid_block_is_refused_and_stream_continues(recognizer, block):
    stream = recognizer.stream(RATE)
    stream.feed(SPEECH[:RATE])
    with pytest.raises(asrlm.InputError, match="`samples` must"):
        stream.feed(block)
    stream.feed(SPEECH[RATE:])
    assert stream.finish().text == TEXT


@pytest.mark.parametrize(
    "options", [{"rate": 16}, {"endpoint_seconds": 0}, {"partial_seconds": -1}]
)
def test_invalid_option_is_named(recognizer, options):
    with pytest.raises(asrlm.InputError, match=f"`{min(options)}` must"):
        recognizer.stream(**{"rate": RATE} | options)


def test_finish_after_keyboard_interrupt_keeps_the_utterances(recognizer, monkeypatch):
    def interrupt(network, waveforms):
        raise KeyboardInterrupt

    stream = recognizer.stream(RATE)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BeepNetwork, "__call__", interrupt)
        stream.feed(SPEECH)
    assert stream.finish().text == TEXT
