"""The `asrlm am` commands, which train acoustic models."""

import logging
import sys

import click

import asrlm
from asrlm.cli.options import (
    FRACTION,
    POSITIVE_INT,
    collect_options,
    curves_option,
    schedule_options,
)
from asrlm.cli.pipeline_options import track_option

log = logging.getLogger(__name__)

_training_options = collect_options(
    "options",
    "asrlm:AcousticOptions",
    schedule_options,
    click.option("--hidden", type=POSITIVE_INT, metavar="N", help="Width of the encoder blocks."),
    click.option("--layers", type=POSITIVE_INT, metavar="N", help="Number of encoder blocks."),
    click.option(
        "--pieces",
        type=int,
        metavar="N",
        help="Maximum number of BPE subword labels, in addition to the characters.",
    ),
    click.option(
        "--dropout", type=FRACTION, metavar="RATE", help="Dropout rate in the encoder blocks."
    ),
    click.option(
        "--augment",
        type=float,
        metavar="X",
        help="Strength of data augmentation, from 0 (none) to about 1.",
    ),
    click.option(
        "--batch-seconds",
        type=float,
        metavar="X",
        help="Seconds of speech in each batch, over all processes.",
    ),
)


@click.group()
def am() -> None:
    """Train a compact acoustic model from scratch."""


@am.command()
@click.argument("manifests", metavar="MANIFEST...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="DIR", help="Output model directory.")
@click.option(
    "--dev", metavar="MANIFEST", help="Validation set. By default, some speakers are held out."
)
@track_option
@curves_option
@_training_options
def train(
    manifests: tuple[str, ...],
    output: str,
    dev: str | None,
    track: int | None,
    plot: str | None,
    options: "asrlm.AcousticOptions",
) -> None:
    """Train a compact CTC model on transcribed audio, in any language.

    MANIFEST is a NeMo JSON Lines manifest, a Kaldi data directory or a LibriSpeech directory. Pass
    DIR to other commands as --model. During training it holds a checkpoint, from which the same
    command resumes. Invalid entries are skipped, and make the exit status 1.
    """
    from asrlm.acoustic.compact.manifest_training import (
        create_model_directory,
        train_from_manifests,
    )
    from asrlm.data.presets import MODEL_ALIASES
    from asrlm.plotting.curves import check_curves_path, plot_curves
    from asrlm.training.distributed import init_process_group, is_main_process
    from asrlm.training.history import History

    init_process_group()
    history = History()
    with create_model_directory(output):
        if plot:  # Checked here, because the plot can be inside the new directory.
            input_paths = [*manifests, dev] if dev else manifests
            check_curves_path(plot, output, input_paths)
        error_count = train_from_manifests(
            manifests, output, options, dev_manifest=dev, history=history, track=track
        )
    if not is_main_process():
        return  # A non-zero status would make torchrun kill the main process as it saves the model.
    model_argument = f"./{output}" if output in MODEL_ALIASES else output
    log.info("Wrote the model; use it with --model %s", model_argument)
    if plot:
        plot_curves(history, plot)
    sys.exit(1 if error_count else 0)
