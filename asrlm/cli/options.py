"""Helpers for declaring options, and the options that the training commands share."""

from collections.abc import Callable
from functools import wraps

import click

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

POSITIVE_INT = click.IntRange(min=1)
NON_NEGATIVE_INT = click.IntRange(min=0)
FRACTION = click.FloatRange(0, 1, max_open=True)
TRANSCRIPT_FORMAT = click.Choice(
    [
        "kaldi",
        "lines",
        "whole",
        "trn",
        "ctm",
        "stm",
        "srt",
        "vtt",
        "ass",
        "whisper",
        "nlp",
        "json",
        "table",
    ]
)


def combine_options(*options: Decorator) -> Decorator:
    """Return one decorator that adds all of the options, in the order given."""

    def add_to_command(command: Callback) -> Callback:
        for option in reversed(options):
            command = option(command)
        return command

    return add_to_command


def collect_options(
    parameter: str, build: Callable[..., object] | str, *options: Decorator
) -> Decorator:
    """Return a decorator that adds the options and passes them to the command as one argument.

    The argument is named `parameter`, and is `build(**values)` of the options that are set: those
    that are None or an empty tuple are omitted, so that the defaults of `build` apply. `build` can
    be a "module:Class" string, which is imported only when the command runs.
    """
    add_options = combine_options(*options)

    def add_to_command(command: Callback) -> Callback:
        @wraps(command)
        def call_command(**arguments: object) -> None:
            from pkgutil import resolve_name  # Slow to import, and not needed for --help.

            group_options = click.command()(add_options(lambda: None)).params
            values = {option.name: arguments.pop(option.name) for option in group_options}
            set_values = {name: value for name, value in values.items() if value not in (None, ())}
            build_argument = resolve_name(build) if isinstance(build, str) else build
            command(**arguments, **{parameter: build_argument(**set_values)})

        return add_options(call_command)

    return add_to_command


output_option = click.option(
    "-o", "--output", metavar="FILE", help="Write to this file instead of standard output."
)

normalise_option = click.option(
    "--normalise",
    "--normalize",
    type=click.Choice(["default", "case", "none", "whisper"]),
    default="default",
    help="Text normalisation for WER: ignore case and punctuation (default), only case, or "
    "nothing; or apply Whisper's English normaliser, which also equates 24 and twenty-four.",
)

# The destination is the parameter that the library's messages name.
ref_column_option = click.option(
    "--ref-column",
    "text_column",
    metavar="NAME|N",
    help="The column or JSON key of REFS that has the text, by name or by number from 1.",
)

schedule_options = combine_options(
    click.option(
        "--minutes",
        type=float,
        metavar="X",
        help="Time budget for training; the learning-rate schedule is fitted to it.",
    ),
    click.option("--epochs", type=POSITIVE_INT, metavar="N", help="Maximum number of epochs."),
    click.option(
        "--patience",
        type=NON_NEGATIVE_INT,
        metavar="N",
        help="Stop after N validations without improvement.",
    ),
    click.option("--rate", type=float, metavar="X", help="The peak learning rate."),
    click.option(
        "--weight-decay",
        type=float,
        metavar="X",
        help="Decoupled weight decay; it is multiplied by the learning rate.",
    ),
    click.option("--seed", type=NON_NEGATIVE_INT, metavar="N", help="Random seed."),
)

curves_option = click.option(
    "--plot", metavar="FILE", help="Draw the learning curves: .png, .svg or .pdf."
)

text_arguments = click.argument("texts", metavar="TEXT...", nargs=-1, required=True)


text_column_option = click.option(
    "--text-column",
    metavar="NAME|N",
    help="The column or JSON key that has the text, by name or by number from 1.",
)

corpus_options = combine_options(
    click.option(
        "--tokenised",
        is_flag=True,
        help="The text is tokenised, with one sentence on each line: do not normalise it.",
    ),
    click.option(
        "--language",
        metavar="CODE",
        help="Such as en or de; detected by default. Numbers are verbalised only in English.",
    ),
    click.option(
        "--text-format",
        type=TRANSCRIPT_FORMAT,
        metavar="FORMAT",
        help="Input format of the text, as for wer: lines is plain text, and kaldi is 'ID words'. "
        "The default is to detect it.",
    ),
    text_column_option,
)

collect_text_options = collect_options(
    "text_options", "asrlm.text.reading:TextOptions", corpus_options
)
