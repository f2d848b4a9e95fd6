"""The figure of a recording's waveform, spectrogram, frame posteriors and words over time."""

from typing import TYPE_CHECKING, Unpack

import numpy as np

from asrlm.audio.mel_filters import convert_hz_to_mel
from asrlm.audio.reading import resample
from asrlm.data.transcript import Word
from asrlm.pipeline.config import RecognizerArguments
from asrlm.pipeline.recognizer import Recognizer
from asrlm.plotting.excerpt import Excerpt, ExcerptRecognition
from asrlm.plotting.figure import (
    BLACK,
    BLUE,
    GREY,
    PAGE_WIDTH,
    TICK_STEPS,
    check_figure_path,
    create_figure,
    format_label,
)
from asrlm.plotting.label_layout import freeze_layout, spread_labels_in_row
from asrlm.plotting.posteriors import draw_posteriors
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

_HEIGHT_INCHES = 3.9
_PANEL_HEIGHT_RATIOS = (0.75, 1.15, 1.15, 0.6)  # Waveform, spectrogram, posteriors and words.
_MIN_WIDTH_INCHES = 3
_MAX_WIDTH_INCHES = 100
_DEFAULT_INCHES_PER_SECOND = 1.3
_MIN_INCHES_PER_SECOND = 0.7
_TIME_TICKS_PER_INCH = 1.3
_WAVEFORM_BINS_PER_INCH = 300
_FREQUENCY_TICKS_KHZ = (0.5, 1, 2, 4, 7)

# The minimum gap between neighbouring texts, in ems.
_CHARACTER_GAP = 0.05
_SUBWORD_GAP = 0.3
_WORD_GAP = 0.45


def plot_audio(
    audio: PathLike | Array,
    path: PathLike,
    rate: int | None = None,
    *,
    start: float = 0.0,
    end: float | None = None,
    width: float | None = None,
    track: int | None = None,
    recognizer: Recognizer | None = None,
    **options: Unpack[RecognizerArguments],
) -> list[Word]:
    """Recognise an excerpt of audio, save its figure to path, and return the words that it shows.

    `audio` is a file, or samples at `rate` Hz. `start` and `end` are in seconds; the default `end`
    is the recording's if that is within 20 s, and otherwise 10 s after `start`. `width` is in
    inches. `track` is a 1-based audio track. Without a `recognizer`, one is built from `options`.
    """
    if recognizer and options:
        raise InputError(f"`recognizer` cannot be combined with options such as `{min(options)}`")
    check_figure_path(path)
    excerpt = Excerpt.from_audio(audio, rate, start, end, track)
    width = resolve_figure_width(excerpt, width)
    recognizer = recognizer or Recognizer(**options)
    recognition = excerpt.recognise(recognizer.pipeline)
    draw_recording(excerpt, recognition, path, width)
    return recognition.words


def resolve_figure_width(excerpt: Excerpt, width: float | None) -> float:
    """Return the width in inches: `width` if the excerpt is legible at it, or a default if None."""
    seconds = excerpt.end - excerpt.start
    if width is None:
        return max(PAGE_WIDTH, _DEFAULT_INCHES_PER_SECOND * seconds)
    min_width = max(round(_MIN_INCHES_PER_SECOND * seconds, 1), _MIN_WIDTH_INCHES)
    if not min_width <= width <= _MAX_WIDTH_INCHES:
        raise InputError(
            f"`width` must be {min_width:g} to {_MAX_WIDTH_INCHES} inches for {seconds:.1f} s, "
            f"got {width:g}"
        )
    return width


def draw_recording(
    excerpt: Excerpt, recognition: ExcerptRecognition, path: PathLike, width: float
) -> None:
    """Save the four-panel figure, `width` inches wide, to path."""
    with create_figure(path, width, _HEIGHT_INCHES) as figure:
        panels = figure.subplots(4, sharex=True, height_ratios=_PANEL_HEIGHT_RATIOS)
        waveform_axes, spectrogram_axes, posterior_axes, word_axes = panels
        _draw_waveform(waveform_axes, excerpt, round(_WAVEFORM_BINS_PER_INCH * width))
        _draw_spectrogram(spectrogram_axes, excerpt, width)
        annotation_rows = draw_posteriors(posterior_axes, excerpt, recognition)
        word_texts, confidence_texts = _draw_words(word_axes, excerpt, recognition.words)
        word_axes.set(xlim=(excerpt.start, excerpt.end), xlabel="Time (s)")
        tick_count = round(_TIME_TICKS_PER_INCH * width)
        word_axes.locator_params(axis="x", nbins=tick_count, steps=TICK_STEPS)
        figure.align_ylabels()

        freeze_layout(figure)
        is_character_model = recognition.labels.scheme.name == "characters"
        annotation_gap = _CHARACTER_GAP if is_character_model else _SUBWORD_GAP
        for row in annotation_rows:
            spread_labels_in_row(posterior_axes, row, annotation_gap)
        spread_labels_in_row(word_axes, word_texts, _WORD_GAP)
        spread_labels_in_row(word_axes, confidence_texts, _WORD_GAP)


def _draw_waveform(axes: "Axes", excerpt: Excerpt, bin_count: int) -> None:
    """Draw the envelope: the minimum and maximum sample in each of bin_count bins."""
    samples = excerpt.visible_samples
    bin_starts = np.unique(np.linspace(0, len(samples), bin_count, endpoint=False).astype(int))
    minima = np.minimum.reduceat(samples, bin_starts)
    maxima = np.maximum.reduceat(samples, bin_starts)
    times = excerpt.start + bin_starts / excerpt.rate
    axes.fill_between(times, minima, maxima, color=BLACK, linewidth=0.25)
    y_limit = 1.05 * max(float(abs(samples).max()), 0.01)
    axes.set(ylabel="Amplitude", ylim=(-y_limit, y_limit))
    axes.locator_params(axis="y", nbins=3, symmetric=True)


def _draw_spectrogram(axes: "Axes", excerpt: Excerpt, figure_width: float) -> None:
    """Draw normalised log-mel features. Band n, counted from 1, is centred at n mel steps."""
    from asrlm.audio.features import LogMel  # Imports PyTorch.

    log_mel = LogMel()
    features = log_mel(resample(excerpt.samples, excerpt.rate, log_mel.rate))  # [frames, bands]
    edge_frames = np.array([0, len(features)]) - 0.5
    left, right = excerpt.offset + edge_frames * log_mel.hop / log_mel.rate
    extent = (left, right, 0.5, log_mel.bands + 0.5)
    image = axes.imshow(
        features.T, cmap="Greys", vmin=-0.5, vmax=2, origin="lower", aspect="auto", extent=extent
    )
    mel_step = convert_hz_to_mel(log_mel.rate / 2) / (log_mel.bands + 1)
    ticks = [convert_hz_to_mel(1000 * khz) / mel_step for khz in _FREQUENCY_TICKS_KHZ]
    axes.set_yticks(ticks, [str(khz) for khz in _FREQUENCY_TICKS_KHZ])
    axes.set_ylabel("Frequency\n(kHz)")
    # Dividing by the figure's width gives the colour bar about the same size in every figure.
    colour_bar_axes = axes.inset_axes((1 + 0.06 / figure_width, 0, 0.07 / figure_width, 1))
    axes.figure.colorbar(image, colour_bar_axes, ticks=[0, 1, 2], label="Log-mel (z-score)")


def _draw_words(
    axes: "Axes", excerpt: Excerpt, words: list[Word]
) -> tuple[list["Text"], list["Text"]]:
    """Draw a bar for each word, and return the texts of the words and of their confidences."""
    spans = [(word.start, word.end - word.start) for word in words]
    axes.broken_barh(spans, (0.4, 0.14), facecolor=BLUE, edgecolor="white", linewidth=0.6)
    axes.set(ylim=(0, 1), ylabel="Word,\nconfidence", yticks=[])
    axes.spines["left"].set_visible(False)
    centres = [(max(word.start, excerpt.start) + min(word.end, excerpt.end)) / 2 for word in words]
    style = {"ha": "center", "in_layout": False}
    word_texts = [
        axes.text(x, 0.66, format_label(word.text), style)
        for x, word in zip(centres, words, strict=True)
    ]
    confidence_texts = [
        axes.text(x, 0.13, f"{word.confidence:.2f}", style, size=6, color=GREY)
        for x, word in zip(centres, words, strict=True)
    ]
    return word_texts, confidence_texts
