"""`--device` and `--threads`, for the commands that run neural networks."""

import click

from asrlm.cli.options import POSITIVE_INT
from asrlm.utils.errors import InputError

_OPTIONS = (
    click.Option(
        ["--device"],
        metavar="cpu|cuda|cuda:N|mps",
        help="Where neural networks run (default: cuda if it is available, or else cpu).",
    ),
    click.Option(
        ["--threads"], type=POSITIVE_INT, metavar="N", help="CPU cores to use (default: all)."
    ),
)


def add_resource_options(command: click.Command) -> None:
    """Add the options to `command`, and make them apply to all that it does."""
    callback = command.callback
    assert callback, "a group has no callback to wrap"

    def call_with_resources(device: str | None, threads: int | None, **arguments: object) -> None:
        from asrlm.runtime.resources import Resources

        if arguments.get("ray") and (device or threads):
            raise InputError("`device` and `threads` do not apply to the workers of `ray`")
        with Resources(device, threads).activate():
            callback(**arguments)

    command.params.extend(_OPTIONS)
    command.callback = call_with_resources
