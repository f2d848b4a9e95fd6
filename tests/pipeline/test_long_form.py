"""Chunking and segment-by-segment decoding of long recordings, with BeepNetwork."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrlm
from asrlm.audio.reading import resample
from asrlm.pipeline.long_form import LongFormDecoder
from tests import beeps
from tests.beeps import RATE
from tests.decoding.helpers import WRITTEN_LABELS
from tests.helpers import SENTENCES, make_log_probs, make_random_sentences

TEXT_WITH_PAUSES = ". ".join(SENTENCES * 9)  # Over two minutes.
EXPECTED_TEXT = TEXT_WITH_PAUSES.replace(".", "")


@pytest.fixture
def recognizer(beep_network):
    return asrlm.Recognizer("model")


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_chunks_neither_drop_nor_duplicate_words(recognizer, seed):
    sentences = make_random_sentences(np.random.default_rng(seed), ["aa", "b", "cdd"], 120)
    expected = " ".join(sentences)
    samples = beeps.synthesise_beeps(expected, filler=0.3)
    assert recognizer.transcribe(samples, RATE).text == expected
    assert beeps.pop_processed_seconds() > len(samples) / RATE + 6, "the chunks must overlap"


def test_chunks_split_at_pauses_do_not_overlap_and_keep_word_times(recognizer):
    samples = beeps.synthesise_beeps(TEXT_WITH_PAUSES)
    duration_seconds = len(samples) / RATE
    transcript = recognizer.transcribe(resample(samples, RATE, 44100), 44100)
    assert transcript.text == EXPECTED_TEXT
    assert beeps.pop_processed_seconds() <= duration_seconds + 0.01
    assert transcript.words[-1].start == pytest.approx(duration_seconds - 0.9, abs=0.05)


def test_digital_silence_at_ends_is_trimmed_without_shifting_word_times(recognizer):
    silence_seconds = 4
    speech = beeps.synthesise_beeps("a cat")
    expected = [word.start for word in recognizer.transcribe(speech, RATE).words]
    beeps.pop_processed_seconds()
    transcript = recognizer.transcribe(np.pad(speech, silence_seconds * RATE), RATE)
    assert beeps.pop_processed_seconds() < len(speech) / RATE + 0.5
    assert transcript.text == "a cat"
    assert [word.start - silence_seconds for word in transcript.words] == pytest.approx(expected)


def test_segments_are_yielded_incrementally_in_constant_memory(recognizer):
    def measure_peak_bytes(minutes):
        samples = np.resize(beeps.synthesise_beeps("a cat . " * 4), minutes * 60 * RATE)
        soundfile.write("x.wav", samples, RATE)
        tracemalloc.start()
        segments = recognizer.stretches("x.wav")
        assert next(segments).text.startswith("a cat")
        assert beeps.pop_processed_seconds() < 120
        assert sum(1 for _ in segments) >= minutes - 1
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        beeps.pop_processed_seconds()
        return peak_bytes

    assert measure_peak_bytes(9) < 1.2 * measure_peak_bytes(3)


def test_every_output_covers_whole_recording(run, recognizer, ngram, lstm):
    beeps.save_beeps("long.wav", TEXT_WITH_PAUSES)
    ngram.save("lm.arpa")
    lstm.save("lm.lstm")
    Path("refs").write_text(f"long {EXPECTED_TEXT}")
    Path("hotwords").write_text("Rare Bird")
    command = ("transcribe", "long.wav", "--model=model", "--lm=lm.arpa", "--rescore=lm.lstm")
    options = "--hotwords hotwords --lattices out --ref refs --html page.html --format json"
    result = run(*command, *options.split())

    entry = json.loads(result.out)
    start_times = [word["start"] for word in entry["words"]]
    lattice = asrlm.load_lattice("out/long.lattice.json")
    best = lattice.best()
    assert entry["text"] == best.text == EXPECTED_TEXT.replace("rare bird", "Rare Bird")
    assert start_times == [word.start for word in best.words]
    assert entry["scores"] == pytest.approx(best.scores)
    assert " ".join(lattice.before_rescoring).lower() == EXPECTED_TEXT

    error_free_stages = re.findall(r"^(\S+) +0\.00", result.err, re.MULTILINE)
    assert error_free_stages == ["greedy", "n-gram", "rescored", "oracle"]
    assert "Word error rate" in Path("page.html").read_text()

    assert json.loads(run(*command, "--nbest", 2).out)["hyps"][0]["text"] == EXPECTED_TEXT
    assert run("rescore", "out", "--rescore", "lm.lstm").out == entry["text"] + "\n"

    ctm_lines = run("align", "long.wav", "refs", "--model", "model").out.splitlines()
    last_start_time = float(ctm_lines[-1].split()[2])
    assert last_start_time == pytest.approx(start_times[-1], abs=0.01)

    run("emit", "long.wav", "--model", "model", "-o", "x.npz")
    assert np.array_equal(np.load("x.npz")["long"], recognizer.emit("long.wav"))


def test_transcribe_all_keeps_order_of_long_short_and_invalid_inputs(recognizer):
    beeps.save_beeps("a.wav", "a cat")
    beeps.save_beeps("long.wav", TEXT_WITH_PAUSES)
    inputs = ["a.wav", "missing.wav", np.zeros(0), "long.wav", beeps.synthesise_beeps("a dog")]
    errors = []
    transcripts = recognizer.transcribe_all(inputs, RATE, on_error=errors.append)
    actual = [transcript.text for transcript in transcripts]
    assert actual == ["a cat", "", "", EXPECTED_TEXT, "a dog"]
    assert [str(error) for error in errors] == ["missing.wav: No such file or directory"]
    with pytest.raises(asrlm.InputError, match="missing"):
        list(recognizer.transcribe_all(inputs, RATE))


def test_full_stop_late_in_a_pause_stays_with_its_sentence():
    sentence_rows = ["▁The", "▁fee", *["<pad>"] * 20, ".", "<pad>"]
    log_probs = make_log_probs(sentence_rows * 40, WRITTEN_LABELS)
    decoder = asrlm.Decoder(WRITTEN_LABELS, frame_seconds=0.08)
    segments = list(LongFormDecoder(decoder, None).decode([log_probs]))
    assert len(segments) > 1
    actual = " ".join(segment.final.best().text for segment in segments)
    assert actual == " ".join(["The fee."] * 40)


@pytest.fixture
def batching_recognizer(beep_network):
    recognizer = asrlm.Recognizer("model", lm="default")
    if not recognizer.rescorer.is_batch_invariant:
        pytest.skip("the bundled LSTM does not run in int8 on this device")
    return recognizer


def test_clips_are_rescored_together_with_their_own_results(batching_recognizer, monkeypatch):
    clips = [beeps.synthesise_beeps(text) for text in [*SENTENCES[:3], TEXT_WITH_PAUSES, "a cat"]]
    expected = [batching_recognizer.transcribe(clip, RATE) for clip in clips]
    rescorer, batch_sizes = batching_recognizer.rescorer, []
    rescore_all = rescorer.rescore_all

    def record_batch(lattices):
        batch_sizes.append(len(lattices))
        return rescore_all(lattices)

    monkeypatch.setattr(rescorer, "rescore_all", record_batch)
    actual = list(batching_recognizer.transcribe_all(clips, RATE))
    assert [(item.words, item.score) for item in actual] == [
        (item.words, item.score) for item in expected
    ]
    assert batch_sizes[0] > 3


def test_errors_in_a_batch_affect_only_their_own_clips(batching_recognizer, monkeypatch):
    rescore_all = batching_recognizer.rescorer.rescore_all

    def reject_dog(lattices):
        if any("dog" in lattice.words for lattice in lattices):
            raise asrlm.InputError("too large")
        return rescore_all(lattices)

    monkeypatch.setattr(batching_recognizer.rescorer, "rescore_all", reject_dog)
    clips = [*map(beeps.synthesise_beeps, ["a cat", "a dog", "the cat"])]
    errors = []
    transcripts = batching_recognizer.transcribe_all(
        [clips[0], "missing.wav", *clips[1:]], RATE, on_error=errors.append
    )
    assert [transcript.text for transcript in transcripts] == ["a cat", "", "", "the cat"]
    assert "missing.wav" in str(errors[0])
    assert [str(error) for error in errors[1:]] == ["too large"]
