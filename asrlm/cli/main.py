"""The entry point of the `asrlm` command.

Each command imports the library when it runs, so that `--help` loads neither NumPy nor Numba.
"""

import atexit
import gc
import io
import logging
import signal
import sys
from collections.abc import Sequence

import click

from asrlm import __version__
from asrlm.cli import am, combine, embed, lattice, lm, plot, recognition, rescore, wer
from asrlm.cli.messages import StderrHandler
from asrlm.cli.resource_options import add_resource_options
from asrlm.utils.errors import InputError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="asrlm")
def asrlm() -> None:
    """Speech recognition with word lattices and language-model rescoring."""


for command in (
    recognition.transcribe,
    recognition.emit,
    recognition.decode,
    recognition.align,
    rescore.rescore,
    rescore.tune,
    combine.combine,
    wer.wer,
    lm.lm,
    lattice.lattice,
    am.am,
    embed.embed,
    plot.plot,
):
    asrlm.add_command(command)

# The commands that can run a neural network.
for command in (
    recognition.transcribe,
    recognition.emit,
    recognition.decode,
    recognition.align,
    rescore.rescore,
    rescore.tune,
    lm.train,
    lm.search,
    lm.ppl,
    lm.score,
    lm.generate,
    am.train,
    plot.plot,
):
    add_resource_options(command)


def _find_command(arguments: Sequence[str]) -> click.Command:
    """Return the command or subcommand that the leading arguments name."""
    command: click.Command = asrlm
    for argument in arguments:
        if not isinstance(command, click.Group) or argument not in command.commands:
            break
        command = command.commands[argument]
    return command


def main(arguments: list[str] | None = None) -> None:
    """Run a command, from sys.argv by default, and exit.

    The status is 1 for bad input, and 2 for a usage error.
    """
    # Garbage collection over the libraries' objects, on import and at exit, would take 0.1 s.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("asrlm")
    # The handler shows the library's parameter names as this command's flags.
    handler = StderrHandler(_find_command(sys.argv[1:] if arguments is None else arguments))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")
    # Exiting by an exception, with the shell's status for the signal, removes partial files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        asrlm(arguments, prog_name="asrlm")
    except (InputError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)
