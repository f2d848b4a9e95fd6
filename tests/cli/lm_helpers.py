"""Input files and assertions that the tests of the `asrlm lm` commands share."""

import json
from pathlib import Path

from tests.cli.helpers import check_rejected
from tests.helpers import SENTENCES


def write_input_files(ngram):
    """Write a training text, an in-domain text and an n-gram to the working directory."""
    Path("text").write_text("\n".join(SENTENCES))
    Path("domain").write_text("Dr. Roth saw 2 zebras. The zebras sat.\n")
    ngram.save("lm.arpa")


def get_description(run, model):
    """Return the parsed output of `asrlm lm info --json`."""
    return json.loads(run("lm", "info", model, "--json").out)


def assert_command_fails(run, command, expected_message):
    """Assert that `asrlm lm COMMAND` prints only a one-line error, and changes no file."""
    check_rejected(run, f"lm {command}", expected_message)
