"""Parakeet's transducers against transformers, and in the whole pipeline."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import asrlm
from asrlm.acoustic.conformer import network as conformer_network
from asrlm.acoustic.loading import load_acoustic_network
from asrlm.acoustic.model import Recording
from asrlm.audio.features import LogMel
from asrlm.audio.reading import iter_audio_blocks
from asrlm.data.presets import PARAKEET_TDT_MODEL, get_preset
from asrlm.runtime.hub import is_model_local
from tests.helpers import SAMPLE, SAMPLE_TEXT, make_ngram
from tests.transducers import DURATIONS, LABELS, save_transducer

RATE = 16000
SPEECH = soundfile.read(SAMPLE, dtype="float32")[0]
NARROW_SEARCH = {"vad": False, "max_hypotheses": 3, "beam": 3}


@pytest.fixture(autouse=True)
def float32_precision(monkeypatch):
    """The tiny layers are never quantised, so their rounding would depend on an int8 batch."""
    monkeypatch.setenv("ASRLM_FLOAT32", "1")


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    save_transducer(directory, "tdt")
    return directory


@pytest.mark.parametrize("kind", DURATIONS)
def test_greedy_labels_and_their_frames_match_transformers(tmp_path, kind):
    # transformers does not limit a TDT's labels on one frame, so that limit must not be reached.
    reference = save_transducer(tmp_path, kind, max_symbols_per_step=20 if kind == "tdt" else 3)
    (frames,) = load_acoustic_network(str(tmp_path))([SPEECH])
    with torch.inference_mode():
        output = reference.generate(torch.from_numpy(LogMel()(SPEECH))[None], max_new_tokens=200)
    blank = LABELS.index("<blank>")
    label_ids, durations = output.sequences[0].numpy(), output.durations[0].numpy()
    label_frames = durations.cumsum() - durations
    expected = list(
        zip(label_frames[label_ids != blank], label_ids[label_ids != blank], strict=True)
    )

    is_label = frames["greedy_labels"] != blank
    actual = list(zip(is_label.nonzero()[0], frames["greedy_labels"][is_label], strict=True))
    assert actual == expected
    assert len({label for _, label in actual}) > 1


def test_batch_with_gaps_gives_the_frames_of_single_chunks(model_directory):
    network = load_acoustic_network(str(model_directory))
    waveforms = [SPEECH[:20_001], SPEECH]
    expected = np.concatenate([network([waveform])[0] for waveform in waveforms])
    network.precision = "bfloat16"  # This selects the packing. The weights stay in float32.
    actual = np.concatenate(network(waveforms))
    np.testing.assert_allclose(actual["encoding"], expected["encoding"], atol=2e-3)
    assert np.array_equal(actual["greedy_labels"], expected["greedy_labels"])


def test_int8_networks_are_close_to_float32(tmp_path, monkeypatch):
    save_transducer(tmp_path, "tdt", hidden_size=256)
    encoding = np.random.default_rng(0).normal(size=256).astype(np.float32)
    outputs = []
    for precision in ("float32", "int8"):
        monkeypatch.setattr(
            conformer_network, "select_acoustic_precision", lambda _, p=precision: p
        )
        transducer = load_acoustic_network(str(tmp_path)).transducer
        states = np.tile(transducer.blank_frame["greedy_state"], (3, 1))
        log_probs, _ = transducer.join(encoding, transducer.predict(states, np.arange(3)))
        outputs.append(log_probs)
    assert 0 < np.abs(outputs[0] - outputs[1]).max() < 0.3


def test_int8_frames_do_not_depend_on_the_other_chunks_of_a_batch(tmp_path, monkeypatch):
    save_transducer(tmp_path, "tdt", hidden_size=64)
    monkeypatch.setattr(conformer_network, "select_acoustic_precision", lambda _: "int8")
    transducer = load_acoustic_network(str(tmp_path)).transducer
    encodings = np.random.default_rng(0).normal(size=(60, 64)).astype(np.float32)
    chunks = np.split(encodings, [1, 25, 25, 31])
    for chunk, actual in zip(chunks, transducer.build_frames(chunks), strict=True):
        assert np.array_equal(actual, transducer.build_frames([chunk])[0])


def test_transcript_does_not_depend_on_the_other_recordings(model_directory):
    recognizer = asrlm.Recognizer(model_directory, **NARROW_SEARCH)
    recordings = [SPEECH, SPEECH[:9000], np.zeros(0), np.zeros(RATE), SPEECH[5000:]]
    expected = [recognizer.transcribe(samples, RATE).words for samples in recordings]
    assert [result.words for result in recognizer.transcribe_all(recordings, RATE)] == expected
    assert [bool(words) for words in expected] == [True, True, False, False, True]


def test_long_recording_resumes_at_a_segment_with_the_same_result(model_directory):
    pipeline = asrlm.Recognizer(model_directory, **NARROW_SEARCH).pipeline
    noise = np.random.default_rng(0).normal(size=70 * RATE).astype(np.float32)  # Chunks overlap.

    def decode_from(start_frame):
        recording = Recording(iter_audio_blocks(noise, RATE), start_frame)
        frames = next(pipeline.acoustic.emit_all([recording]))
        return list(pipeline.decode_segments(frames, start_frame))

    first, *rest = decode_from(0)
    expected = [segment.final.best().words for segment in rest]
    assert expected[-1][-1].end == pytest.approx(70, abs=1)
    assert [segment.final.best().words for segment in decode_from(first.end_frame)] == expected


def test_transcribe_command_writes_lattices_and_a_greedy_row(run, model_directory):
    make_ngram(["a ba", "ab a"]).save("lm.arpa")
    Path("ref.txt").write_text("synthetic a b\n")
    arguments = [SAMPLE, "--model", model_directory, "--lm", "lm.arpa", "--beam", 3]
    result = run("transcribe", *arguments, "--format", "json", "--lattices", "x.lat")
    assert result.status == 0
    (lattice,) = asrlm.read_lattices("x.lat")
    assert lattice.best().text == json.loads(result.out)["text"]
    assert "greedy" in run("transcribe", *arguments, "--ref", "ref.txt", "-o", "x.txt").out


@pytest.mark.parametrize(
    "command",
    [
        ["emit", SAMPLE, "-o", "x.npz"],
        ["align", SAMPLE, "a b"],
        ["plot", SAMPLE, "-o", "x.png"],
    ],
    ids=lambda command: command[0],
)
def test_commands_that_need_emissions_explain_in_one_line(run, model_directory, command):
    result = run(*command, "--model", model_directory)
    assert result.status != 0
    (line,) = result.err.splitlines()
    assert "no emissions to save, align or plot" in line
    assert not list(Path().iterdir())


def test_recognizer_methods_that_need_emissions_raise(model_directory):
    recognizer = asrlm.Recognizer(model_directory)
    with pytest.raises(asrlm.InputError, match="no emissions"):
        recognizer.emit(SAMPLE)
    with pytest.raises(asrlm.InputError, match="no emissions"):
        recognizer.align(SAMPLE, "a b")


@pytest.mark.skipif(
    not is_model_local(PARAKEET_TDT_MODEL, get_preset(PARAKEET_TDT_MODEL).revision),
    reason="needs the parakeet-tdt preset in the Hugging Face cache",
)
def test_preset_transcribes_sample_with_punctuation_and_ordered_times(monkeypatch):
    monkeypatch.delenv("ASRLM_FLOAT32")
    transcript = asrlm.Recognizer("parakeet-tdt").transcribe(SAMPLE)
    assert transcript.text == f"{SAMPLE_TEXT.capitalize()}."
    times = [time for word in transcript.words for time in (word.start, word.end)]
    assert times == sorted(times)
