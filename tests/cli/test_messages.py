"""The library names Python parameters in its messages, and the command line names flags."""

import ast
import re
from pathlib import Path

import pytest

import asrlm
from asrlm.cli.main import asrlm as root_command
from asrlm.cli.messages import replace_parameters_with_flags
from tests.helpers import ROOT

# Kaldi's own flag, in a command line that is printed for Kaldi.
FOREIGN_FLAGS = {"--acoustic-scale"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("use `lm='default'` or `rescore=None`", "use --lm default or --rescore none"),
        ("`replace=True` needs `rescore_weight`", "--replace needs --rescore-weight"),
        ("set `frame_seconds`, or `output_format='ctm'`", "set --frame-shift, or --format ctm"),
        ("`asrlm tune` writes `first_pass`", "`asrlm tune` writes `first_pass`"),
    ],
)
def test_parameters_become_the_commands_flags(message, expected):
    assert replace_parameters_with_flags(message, root_command.commands["decode"]) == expected


def test_one_error_names_the_parameter_in_python_and_the_flag_in_a_command(run, lstm):
    lstm.save("lm.lstm")
    Path("n.jsonl").write_text('{"id": "a", "hyps": [{"text": "a"}]}')
    with pytest.raises(asrlm.InputError, match="`rescore") as raised:
        asrlm.Decoder(["<pad>", "a"], "lm.lstm")
    assert "--" not in str(raised.value)
    assert "--rescore" in run("rescore", "n.jsonl", "--lm", "lm.lstm").err


def test_no_string_outside_the_command_line_names_a_flag():
    flags = {
        f"{path.relative_to(ROOT)}:{node.lineno}: {flag}"
        for path in ROOT.glob("asrlm/**/*.py")
        if path.parent.name != "cli"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]+", node.value)
        if flag not in FOREIGN_FLAGS
    }
    assert flags == set()
