"""The options that the recognition commands share, and their conversion to option dataclasses."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from asrlm.cli.options import (
    POSITIVE_INT,
    Decorator,
    collect_options,
    combine_options,
    normalise_option,
    output_option,
    ref_column_option,
)
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from asrlm.data.subtitles.options import SubtitleArguments
    from asrlm.output.options import OutputOptions
    from asrlm.pipeline.config import PipelineConfig, RecognizerArguments

NBEST_SIZE = click.IntRange(1, 100_000)
# The keys of output.writers.TRANSCRIPT_WRITERS, which --help should not have to import.
TRANSCRIPT_FORMATS = ("text", "kaldi", "trn", "tsv", "csv", "json", "ctm", "srt", "vtt")

_MODEL_HELP = (
    "A Hugging Face CTC or Parakeet transducer model, its directory, or a preset: 'granite' "
    "(the default, 950 MB), 'parakeet' (2.4 GB), 'parakeet-tdt' (2.5 GB) or 'small' (380 MB)."
)
model_option = click.option("--model", default="default", metavar="NAME", help=_MODEL_HELP)
models_option = click.option(
    "--model",
    "models",
    default=["default"],
    multiple=True,
    metavar="NAME",
    help=f"{_MODEL_HELP} Repeat it to combine several models' results.",
)

language_option = click.option(
    "--language",
    metavar="CODE",
    help="The adapter of a multilingual model such as MMS: an ISO 639-3 code, such as fra.",
)

vad_option = click.option(
    "--vad/--no-vad",
    default=True,
    help="Recognise only detected speech (the default), or all the audio, as singing may need.",
)

track_option = click.option(
    "--track",
    type=POSITIVE_INT,
    metavar="N",
    help="The audio track to read, from 1. The default is a player's, unless that one is silent.",
)

audio_options = combine_options(
    click.argument("audio", metavar="AUDIO...", nargs=-1, required=True),
    click.option("--channels", is_flag=True, help="Process each channel alone, as ID-1, ID-2, ..."),
    track_option,
    click.option(
        "--ray", metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, 'auto' or 'local'."
    ),
)

labels_option = click.option(
    "--labels",
    metavar="FILE",
    help="The model's vocab.json[:LANGUAGE], tokens.txt or similar, unless `emit` wrote X.npz.",
)

emissions_options = combine_options(
    click.option(
        "--blank", type=int, metavar="INDEX", help="The blank's index, if no label is named as one."
    ),
    click.option(
        "--frame-shift",
        "frame_seconds",
        type=float,
        metavar="SECONDS",
        help="The frame length, if the labels do not state it.",
    ),
)

lm_options = combine_options(
    click.option(
        "--lm",
        default="auto",
        metavar="LM",
        help="The n-gram: a file, 'default' (bundled) or 'none'. By default, the acoustic model's "
        "own, or the bundled one for the presets.",
    ),
    click.option(
        "--rescore",
        multiple=True,
        metavar="LM",
        help="A neural LM: a file, a Hugging Face causal LM, 'default' (the bundled LSTM, used by "
        "default with the bundled n-gram) or 'none'. Repeat it to combine several.",
    ),
    click.option(
        "--context",
        multiple=True,
        metavar="FILE",
        help="Any text about the recording, such as an agenda, slides or earlier transcripts. It "
        "adapts the LMs and favours the text's names and terms. Repeat it for several files.",
    ),
    click.option(
        "--rescore-beam", type=float, help="Pruning beam for the paths a causal LM scores."
    ),
    click.option(
        "--merge-words",
        type=int,
        metavar="N",
        help="Merge LM histories that share their last N words (default: 8).",
    ),
    click.option(
        "--merge-beam",
        type=float,
        help="Merge LM histories that score this far below their node's best (default: 3).",
    ),
)

rescoring_weight_options = combine_options(
    click.option(
        "--weights",
        metavar="FILE|DIR",
        help="All weights, and the models, from `asrlm tune`; or a directory with that "
        "weights.json and an optional hotwords.txt.",
    ),
    click.option(
        "--rescore-weight",
        type=float,
        multiple=True,
        help="Weight of all neural LMs; repeat it to give one for each.",
    ),
    click.option(
        "--replace", is_flag=True, help="Replace the first-pass LM scores instead of interpolating."
    ),
)

word_bonus_option = click.option(
    "--word-bonus", type=float, help="Score added for each word; raise it for fewer deletions."
)

first_pass_weight_options = combine_options(
    click.option(
        "--lm-weight",
        type=float,
        help="Weight of the n-gram in the first-pass search; the acoustic weight is 1. The default "
        "weights of rescoring follow it.",
    ),
    word_bonus_option,
)

internal_lm_option = click.option(
    "--internal-lm-scale",
    type=float,
    help="Subtract the acoustic model's internal LM with this fraction of --lm-weight. "
    "With --word-bonus, the default is 0.",
)

search_options = combine_options(
    click.option(
        "--hotwords",
        type=lambda name: Path(name) if name else None,  # A str can be a hotword itself.
        metavar="FILE",
        help="Words and phrases to favour, one on each line: TEXT [= SPOKEN FORM] [: WEIGHT].",
    ),
    click.option(
        "--vocabulary",
        metavar="FILE|lm",
        help="Output only these words: a word list, a flashlight lexicon, or 'lm' for the LM's.",
    ),
    click.option(
        "--lm-unit",
        type=click.Choice(["word", "label"]),
        help="The n-gram's token type; detected by default.",
    ),
    click.option("--beam", type=float, help="Hypothesis pruning beam, in natural logs."),
    click.option("--token-beam", type=float, help="Pruning beam for each frame's labels."),
    click.option("--lattice-beam", type=float, help="Pruning beam for the lattice's paths."),
)

subtitle_options = combine_options(
    click.option(
        "--line-length", type=int, metavar="N", help="Characters in a subtitle line (default: 42)."
    ),
    click.option("--max-lines", type=int, metavar="N", help="Lines in a subtitle (default: 2)."),
    click.option(
        "--min-duration", type=float, metavar="SECONDS", help="The shortest subtitle (default: 1)."
    ),
    click.option(
        "--max-duration", type=float, metavar="SECONDS", help="The longest subtitle (default: 7)."
    ),
    click.option(
        "--reading-speed",
        type=float,
        metavar="N",
        help="Characters per second for which subtitles are timed (default: 20).",
    ),
)

turn_options = combine_options(
    click.option(
        "--turns",
        is_flag=True,
        help="Write one transcript of all channels, as speakers' turns in time order.",
    ),
    click.option(
        "--channel-names",
        metavar="A,B",
        help="The speakers' names for --turns (default: Channel 1, Channel 2, ...).",
    ),
)

verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show the detected labels and the resolved options."
)

old_lm_option = click.option(
    "--old-lm", metavar="LM", help="The n-gram inside another recogniser's scores, to subtract."
)

lattice_file_options = combine_options(
    click.option("--words", metavar="words.txt", help="Kaldi's symbol table."),
    click.option("--lm-costs", metavar="FILE", help="LM costs from Kaldi's nbest-to-linear."),
    click.option("--acoustic-costs", metavar="FILE", help="Acoustic costs from the same."),
    click.option(
        "--list-size", type=POSITIVE_INT, metavar="N", help="Lines for each list in NeMo's TSV."
    ),
)

kaldi_frame_option = click.option(
    "--frame-shift",
    type=float,
    metavar="SECONDS",
    help="Duration of a Kaldi transition id (default: the decode directory's, or 0.01; "
    "chain models need 0.03).",
)


def collect_pipeline_config(*options: Decorator) -> Decorator:
    """Return a decorator that adds the options and passes them as `config`, a PipelineConfig."""
    return collect_options("config", _build_pipeline_config, *options)


def collect_lattice_input_options(*options: Decorator) -> Decorator:
    """Return a decorator that passes the options as `input_options`, a LatticeInputOptions."""
    return collect_options("input_options", "asrlm.pipeline.config:LatticeInputOptions", *options)


def prepare_config(config: "PipelineConfig", output: "OutputOptions") -> "PipelineConfig":
    """Return config with its small files read, after checking that output replaces none of them.

    Pruning for a causal LM is widened, never narrowed, to leave as many paths as --nbest asks for.
    """
    from asrlm.pipeline.builder import load_config_files

    output.validate(config.list_input_paths())
    config = load_config_files(config)
    output.validate(config.list_input_paths())  # A weights file names more models.
    keep = max(config.rescoring.keep, output.nbest or 0)
    return replace(config, rescoring=replace(config.rescoring, keep=keep))


def check_weights_are_not_overridden(config: "PipelineConfig", *weights: float | None) -> None:
    """Raise InputError if --weights comes with a single weight, of config's or of `weights`."""
    search, rescoring = config.search, config.rescoring
    single_weights = *search.get_explicit_weights().values(), rescoring.rescore_weight, *weights
    if config.weights and (rescoring.replace or any(w is not None for w in single_weights)):
        raise InputError("--weights sets every weight; edit the file, or leave it out")


def _build_pipeline_config(**arguments: Unpack["RecognizerArguments"]) -> "PipelineConfig":
    """Convert the repeatable options, which arrive as tuples, to their Python forms."""
    from asrlm.pipeline.config import AUTO, PipelineConfig

    names = arguments.get("rescore")
    if isinstance(names, tuple):
        arguments["rescore"] = AUTO if names == (AUTO,) else [n for n in names if n != "none"]
    weights = arguments.get("rescore_weight")
    if isinstance(weights, tuple) and len(weights) == 1:
        arguments["rescore_weight"] = weights[0]
    config = PipelineConfig.from_arguments(**arguments)
    check_weights_are_not_overridden(config)
    return config


def _build_output_options(
    output: str | None = None,
    output_format: str | None = None,
    nbest: int | None = None,
    lattices: str | None = None,
    ref: str | None = None,
    text_column: str | None = None,
    normalise: str = "default",
    html: str | None = None,
    turns: bool = False,
    channel_names: str | None = None,
    **subtitle_arguments: Unpack["SubtitleArguments"],
) -> "OutputOptions":
    from asrlm.data.subtitles.options import SubtitleOptions
    from asrlm.output.options import OutputOptions

    return OutputOptions(
        output=output,
        output_format=output_format,
        nbest=nbest,
        lattices=lattices,
        ref=ref,
        text_column=text_column,
        normalise=normalise,
        html=html,
        subtitles=SubtitleOptions(**subtitle_arguments),
        turns=turns,
        channel_names=tuple(channel_names.split(",")) if channel_names else (),
    )


def collect_output_options(*options: Decorator) -> Decorator:
    """Return a decorator that adds the options and passes them as `output`, an OutputOptions."""
    return collect_options("output", _build_output_options, *options)


_result_options = combine_options(
    click.option(
        "--format",
        "output_format",
        type=click.Choice(TRANSCRIPT_FORMATS),
        help="By default, the suffix of -o selects it, or else it is text for one utterance and "
        "kaldi (ID words) for several. Subtitles for several go in a directory, named with -o.",
    ),
    click.option(
        "--nbest", type=NBEST_SIZE, metavar="N", help="Write N-best lists, as JSON Lines."
    ),
    click.option("--lattices", metavar="DIR", help="Save the final lattices in this directory."),
    click.option("--ref", metavar="REFS", help="Print WER after each stage against these."),
    ref_column_option,
    normalise_option,
    click.option("--html", metavar="FILE", help="With --ref, write a web page of the errors."),
    subtitle_options,
    output_option,
)
result_options = collect_output_options(_result_options)
channel_result_options = collect_output_options(turn_options, _result_options)
