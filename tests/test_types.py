"""Tests that a type checker sees the real types behind asrlm's lazy exports."""

import os
import re
import subprocess
import sys

import pytest

import asrlm
from tests.helpers import ROOT

# Without site-packages, third-party imports are not followed, which makes mypy much faster.
MYPY_OPTIONS = [
    "--config-file=",
    f"--cache-dir={os.devnull}",
    "--no-site-packages",
    "--ignore-missing-imports",
    "--follow-imports=silent",
]
MISSPELLED_NAME = "asrlm.Decodr"
WORD_START = 'asrlm.transcribe("talk.wav").words[0].start'


@pytest.fixture(scope="module")
def mypy_messages(tmp_path_factory):
    """Maps each expression to mypy's message for `reveal_type(expression)`, from one run."""
    expressions = [MISSPELLED_NAME, WORD_START, *(f"asrlm.{name}" for name in asrlm.__all__)]
    lines = ["import asrlm", *(f"reveal_type({expression})" for expression in expressions)]
    directory = tmp_path_factory.mktemp("types")
    (directory / "script.py").write_text("\n".join(lines))
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *MYPY_OPTIONS, "script.py"],
        cwd=directory,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    output = re.findall(r"^script\.py:(\d+): (.*)$", result.stdout, re.MULTILINE)
    assert output, result.stdout + result.stderr
    expressions_by_line = dict(enumerate(expressions, 2))
    messages = {}
    for line_number, message in output:
        messages.setdefault(expressions_by_line[int(line_number)], message)  # Errors come first.
    return messages


def test_mypy_rejects_misspelled_name(mypy_messages):
    assert mypy_messages[MISSPELLED_NAME].startswith('error: Module has no attribute "Decodr"')


def test_mypy_reveals_decoder_constructor(mypy_messages):
    expected = r'note: Revealed type is "def \(labels: .*\) -> asrlm\.decoding\.decoder\.Decoder"'
    assert re.fullmatch(expected, mypy_messages["asrlm.Decoder"])


def test_mypy_reveals_word_start_as_float(mypy_messages):
    assert re.fullmatch(r'note: Revealed type is "(builtins\.)?float"', mypy_messages[WORD_START])


def test_mypy_resolves_every_public_name(mypy_messages):
    for name in asrlm.__all__:
        message = mypy_messages[f"asrlm.{name}"]
        assert re.match(r'note: Revealed type is "(def |Overload\()', message), (name, message)


def test_every_public_name_resolves_at_run_time():
    for name in asrlm.__all__:
        assert callable(getattr(asrlm, name)), name
