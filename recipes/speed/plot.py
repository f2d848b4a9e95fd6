"""Plots WER against decoding time, from the files that `compare.py --sweep` saves."""

import json
from itertools import accumulate
from pathlib import Path

import click
import matplotlib.pyplot as plt
from bench import ASRLM, CTC_BEAM_DECODER, FLASHLIGHT, PYCTCDECODE
from compare import DEFAULT_BEAMS, SweepPoint
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter

_COLOURS_AND_MARKERS = {
    ASRLM: ("#d55e00", "o"),
    CTC_BEAM_DECODER: ("#0072b2", "s"),
    PYCTCDECODE: ("#009e73", "^"),
    FLASHLIGHT: ("#666666", "D"),
}
_PANEL_WIDTH_INCHES = 5
_PANEL_HEIGHT_INCHES = 3.9
_RING_SIZE = 11  # In points: the ring around a decoder's result with its default beams.
_MAX_WER_RATIO = 1.1  # The WER axis ends at most this far above asrlm's highest WER.


def draw_sweep(axes: Axes, title: str, points: list[SweepPoint]) -> None:
    """Draw each decoder's points, and a line for the lowest WER it reaches within each time."""
    for decoder, (colour, marker) in _COLOURS_AND_MARKERS.items():
        curve = sorted((point.seconds, point.wer) for point in points if point.decoder == decoder)
        seconds, wers = zip(*curve, strict=True)
        line_width = 2.2 if decoder == ASRLM else 1.3
        axes.plot(seconds, list(accumulate(wers, min)), color=colour, linewidth=line_width)
        axes.plot(seconds, wers, marker, color=colour, markersize=4, label=decoder)
    for point in points:
        if point.beams == DEFAULT_BEAMS and point.decoder in _COLOURS_AND_MARKERS:
            colour, _ = _COLOURS_AND_MARKERS[point.decoder]
            axes.plot(
                point.seconds, point.wer, "o", markersize=_RING_SIZE, color=colour, fillstyle="none"
            )

    all_wers = [point.wer for point in points]
    max_wer = _MAX_WER_RATIO * max(point.wer for point in points if point.decoder == ASRLM)
    axes.set_ylim(0.98 * min(all_wers), min(max_wer, 1.02 * max(all_wers)))  # With 2% margins.
    axes.set(xscale="log", title=title, xlabel="CPU seconds, one thread", ylabel="WER %")
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


@click.command()
@click.argument("sweep_paths", metavar="SWEEP.json...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="FIGURE", help="The image file to write.")
def main(sweep_paths: tuple[str, ...], output: str) -> None:
    """Write a figure with one panel for each sweep."""
    panel_count = len(sweep_paths)
    figure_size = (_PANEL_WIDTH_INCHES * panel_count, _PANEL_HEIGHT_INCHES)
    figure, (panels,) = plt.subplots(
        1, panel_count, figsize=figure_size, layout="constrained", squeeze=False
    )
    for axes, path in zip(panels, sweep_paths, strict=True):
        sweep = json.loads(Path(path).read_text())
        draw_sweep(axes, sweep["model"], [SweepPoint(*point) for point in sweep["points"]])
    # An empty series puts the ring in the legend.
    panels[0].plot(
        [], [], "o", markersize=_RING_SIZE, color="black", fillstyle="none", label="defaults"
    )
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    figure.savefig(output, dpi=130)


if __name__ == "__main__":
    main()
