"""The figure of a recording, from Python and from `asrlm plot`."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import asrlm
from asrlm.pipeline.builder import Pipeline
from asrlm.pipeline.config import PipelineConfig
from asrlm.plotting.recording import plot_audio
from tests.helpers import LETTERS, ROOT, SAMPLE, SAMPLE_TEXT, make_ctc_alignment, make_log_probs
from tests.rescoring.helpers import make_synthetic_nbest_lists

pytest.importorskip("matplotlib", reason="needs the plot extra")

RATE = 8000
SUBWORDS = ["<pad>", "\u2581the", "\u2581c", "at", "\u2581extraordinari", "ly"]


def list_texts(axes):
    """Return the strings on the axes, from left to right."""
    return [text.get_text() for text in sorted(axes.texts, key=lambda text: text.get_position())]


def make_fake_recognizer(alignment, labels, frame_seconds):
    """Return a recogniser that emits `alignment` from the first non-zero sample on."""

    def emit(audio, rate):
        frames = ["<pad>"] * round(len(audio) / rate / frame_seconds)
        if audio.any():
            first_frame = round(np.flatnonzero(audio)[0] / rate / frame_seconds)
            frames[first_frame : first_frame + len(alignment)] = alignment
        return make_log_probs(frames, labels)

    acoustic = SimpleNamespace(emit=emit, check_has_emissions=lambda: None)
    decoder = asrlm.Decoder(labels, None, frame_seconds=frame_seconds)
    pipeline = Pipeline(
        PipelineConfig(), acoustic=acoustic, decoder=decoder, neural_lms=[], rescorer=None
    )
    return SimpleNamespace(pipeline=pipeline)


def make_tone(start, duration):
    """Return `duration` seconds of silence, with one second of 2 kHz from `start`."""
    samples = np.zeros(duration * RATE, np.float32)
    samples[start * RATE : (start + 1) * RATE] = np.cos(np.arange(RATE) * np.pi / 2) / 2
    return samples


@pytest.mark.parametrize(
    ("alignment", "labels", "frame_seconds", "expected_annotations", "expected_words"),
    [
        (make_ctc_alignment("the cat"), LETTERS, 0.02, [*"the\u00b7cat"], ["the", "cat"]),
        (SUBWORDS[1:], SUBWORDS, 0.08, SUBWORDS[1:], ["the", "cat", "extraordinarily"]),
    ],
)
def test_plot_audio_draws_every_panel_in_recording_time(
    saved_axes, alignment, labels, frame_seconds, expected_annotations, expected_words
):
    recognizer = make_fake_recognizer(alignment, labels, frame_seconds)
    words = plot_audio(make_tone(100, 200), "p.svg", RATE, start=99, end=102, recognizer=recognizer)
    assert [word.text for word in words] == expected_words
    assert words[0].start == pytest.approx(100, abs=frame_seconds)
    waveform_axes, spectrogram_axes, posterior_axes, word_axes = saved_axes
    assert {axes.get_xlim() for axes in saved_axes} == {(99, 102)}

    times, amplitudes = waveform_axes.collections[0].get_paths()[0].vertices.T
    tone_times = times[amplitudes > 0.4]
    assert (tone_times.min(), tone_times.max()) == pytest.approx((100, 101), abs=0.01)

    image = spectrogram_axes.images[0]
    tone_band = int(spectrogram_axes.get_yticks()[2]) - 1
    has_tone = image.get_array()[tone_band] > 1
    left, right, _, _ = image.get_extent()
    tone_times = np.linspace(left, right, len(has_tone))[has_tone]
    assert (tone_times[0], tone_times[-1]) == pytest.approx((100, 101), abs=0.03)

    bars = posterior_axes.patches[0].get_data()
    assert bars.edges[np.argmax(bars.values > 0.9)] == pytest.approx(100, abs=frame_seconds)
    assert sorted(list_texts(posterior_axes)) == sorted(expected_annotations)
    assert [text for text in list_texts(word_axes) if text.isalpha()] == expected_words


def test_plot_audio_shrinks_dense_labels_and_draws_silence(saved_axes):
    recognizer = make_fake_recognizer(list("wm" * 25), LETTERS, 0.02)
    plot_audio(make_tone(0, 4), "p.png", RATE, width=3.4, recognizer=recognizer)
    assert len(list_texts(saved_axes[2])) == 50
    assert plot_audio(make_tone(0, 600), "p.svg", RATE, start=30, recognizer=recognizer) == []
    assert saved_axes[0].get_xlim() == (30, 40)


def test_plot_audio_rejects_an_excerpt_over_60_seconds(saved_axes):
    with pytest.raises(asrlm.InputError, match="must be 0.1 to 60 s apart"):
        plot_audio(make_tone(0, 100), "p.png", RATE, end=np.inf)


def test_plot_command_and_documented_example_write_figures(run, saved_axes):
    assert run("plot", SAMPLE, "--model", "small").err.endswith("Wrote synthetic.plot.png\n")
    assert [text for text in list_texts(saved_axes[3]) if text.isalpha()] == SAMPLE_TEXT.split()
    assert Path("synthetic.plot.png").read_bytes().startswith(b"\x89PNG")

    Path("samples").symlink_to(ROOT / "samples")
    page = (ROOT / "docs" / "pictures.md").read_text()
    lattices = make_synthetic_nbest_lists(np.random.default_rng(0), 20)
    namespace = {"lattices": lattices, "references": None}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    assert " ".join(word.text for word in namespace["words"]) == "the old man opened the door"
    assert Path("weights.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o p.gif", "must end in .png, .svg or .pdf"),
        ("-o absent/p.png", "does not exist"),
        ("--start 9", "has ended by 4.10 s"),
        ("--start 2 --end 1", "--end must be greater than --start"),
        ("--start nan", "--start must be >= 0"),
        ("--start 1 --end 1.01", "--start and --end must be 0.1 to 60 s apart"),
        ("--width 1", "--width must be 3 to 100 inches"),
    ],
)
def test_plot_command_validates_options_before_loading_models(run, monkeypatch, options, message):
    monkeypatch.setattr("asrlm.pipeline.builder.build_pipeline", None)
    result = run("plot", SAMPLE, *options.split())
    assert result.status == 1
    assert message in result.err
    assert list(Path().iterdir()) == []


def test_plot_command_names_the_missing_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install '.[plot]'" in run("plot", SAMPLE).err
