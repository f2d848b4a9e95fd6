"""`asrlm plot`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from asrlm.cli import pipeline_options as options

if TYPE_CHECKING:
    from asrlm.pipeline.config import PipelineConfig

log = logging.getLogger(__name__)


@click.command()
@click.argument("audio", metavar="AUDIO")
@click.option(
    "-o", "--output", metavar="FILE", help="A .png, .svg or .pdf. The default is NAME.plot.png."
)
@click.option("--start", type=float, default=0.0, metavar="SECONDS", help="Start of the excerpt.")
@click.option(
    "--end",
    type=float,
    metavar="SECONDS",
    help="End of the excerpt, up to 60 s after its start. The default is the recording's end if "
    "that is within 20 s, and otherwise 10 s after the start.",
)
@click.option(
    "--width", type=float, metavar="INCHES", help="The default is 7, or more for over 5 seconds."
)
@options.track_option
@options.collect_pipeline_config(
    options.model_option,
    options.language_option,
    options.lm_options,
    options.first_pass_weight_options,
    options.internal_lm_option,
    options.rescoring_weight_options,
    options.search_options,
)
@options.verbose_option
def plot(
    audio: str,
    output: str | None,
    start: float,
    end: float | None,
    width: float | None,
    track: int | None,
    config: "PipelineConfig",
    verbose: bool,
) -> None:
    """Draw a recording's waveform, spectrogram, frame posteriors and words."""
    from asrlm.output.options import OutputOptions
    from asrlm.pipeline.builder import build_pipeline
    from asrlm.plotting.excerpt import Excerpt
    from asrlm.plotting.figure import check_figure_path
    from asrlm.plotting.recording import draw_recording, resolve_figure_width

    # Every argument is validated before the models load.
    output = output or f"{Path(audio).stem}.plot.png"
    check_figure_path(output, inputs=[audio])
    config = options.prepare_config(config, OutputOptions(output=output))
    excerpt = Excerpt.from_audio(audio, None, start, end, track)
    width = resolve_figure_width(excerpt, width)

    pipeline = build_pipeline(config)
    recognition = excerpt.recognise(pipeline)
    if verbose:
        log.info("%s", pipeline.decoder.describe(recognition.log_probs))
    draw_recording(excerpt, recognition, output, width)
    log.info("Wrote %s", output)
