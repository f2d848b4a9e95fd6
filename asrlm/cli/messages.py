"""Log and error output, with the library's parameter names translated into command-line flags.

Library messages refer to a parameter as `name` or `name=value`, in backticks and Python syntax.
"""

import logging
import re
import sys

import click

_PARAMETER_REFERENCE = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")
_FLAG_VALUES = {"True": "", "None": "none"}


def replace_parameters_with_flags(message: str, command: click.Command) -> str:
    """Return message with each reference to one of the command's parameters written as its flag.

    An option matches by its destination name or by its flag. Other text is unchanged.
    """
    flags: dict[str | None, str] = {}
    for option in command.params:
        if isinstance(option, click.Option):
            flag = next((name for name in option.opts if name.startswith("--")), option.opts[0])
            flags.setdefault(flag.lstrip("-").replace("-", "_"), flag)
            flags[option.name] = flag

    def format_flag(reference: re.Match[str]) -> str:
        name, value = reference[1], reference[2] or ""
        if name not in flags:
            return reference[0]
        argument = _FLAG_VALUES.get(value, value.strip("\"'"))
        return f"{flags[name]} {argument}".rstrip()

    return _PARAMETER_REFERENCE.sub(format_flag, message)


class StderrHandler(logging.Handler):
    """Prints each record as one line, in terms of the flags of the command that is running."""

    def __init__(self, command: click.Command) -> None:
        super().__init__()
        self._command = command

    def emit(self, record: logging.LogRecord) -> None:
        """Print the record to sys.stderr, which a progress bar replaces while it is shown."""
        prefix = "error: " if record.levelno >= logging.ERROR else ""
        message = replace_parameters_with_flags(record.getMessage(), self._command)
        print(f"{prefix}{message}", file=sys.stderr)
