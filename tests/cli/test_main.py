"""The entry point in a new process: the libraries that it imports, and its standard streams."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from asrlm.cli.main import asrlm as root_command
from asrlm.lattice.formats.registry import LATTICE_FORMATS
from asrlm.lm.neural.architecture import NEURAL_LM_KINDS
from asrlm.output.writers import TRANSCRIPT_WRITERS
from tests.cli.helpers import DECODE, list_imported_packages
from tests.helpers import LETTERS, make_ctc_alignment, make_log_probs
from tests.lattice_samples import SLF

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


def make_command_without(packages):
    """Return a command that runs `asrlm` in a process where importing any of packages fails."""
    script = f"import sys; sys.modules.update({dict.fromkeys(packages)}); import asrlm.__main__"
    return [sys.executable, "-c", script]


@pytest.mark.parametrize("command", ["", "transcribe", "lattice best", "lm train", "am train"])
def test_help_imports_neither_numpy_numba_nor_torch(tmp_path, command):
    packages = list_imported_packages(tmp_path, *command.split(), "--help")
    assert packages & {"numpy", "numba", "torch"} == set()


def test_decode_needs_no_heavy_library_and_no_utf8_locale(run):
    labels = [*LETTERS, "ż"]
    np.savez("x.npz", a=make_log_probs(make_ctc_alignment("ża cat"), labels))
    Path("labels.json").write_text(json.dumps(labels))
    Path("refs").write_text("a a cat")
    command = make_command_without(["torch", "librosa", "transformers"])
    command += [*DECODE, "--lm", "default", "--rescore", "none", "--ref", "refs"]
    assert subprocess.check_output(command, env=os.environ | ASCII_LOCALE).decode() == "ża cat\n"


def test_piped_lattice_commands_need_no_torch(lattice_files):
    command = make_command_without(["torch", "transformers"])
    text = SLF
    for arguments in ("lattice prune - --beam 9", "rescore - --lm lm.arpa --rescore none"):
        text = subprocess.check_output(command + arguments.split(), input=text, text=True)
    assert text == "cat sat\n"


def get_choices(command_path, parameter_name):
    command = root_command
    for name in command_path.split():
        command = command.commands[name]
    return next(
        set(option.type.choices) for option in command.params if option.name == parameter_name
    )


def test_choices_match_the_library_tables():
    writable_formats = {name for name, entry in LATTICE_FORMATS.items() if entry.writer}
    assert get_choices("decode", "output_format") == set(TRANSCRIPT_WRITERS)
    assert get_choices("lattice convert", "output_format") == writable_formats - {"svg"}
    assert get_choices("lm train", "kind") == {"kn", "ml", *NEURAL_LM_KINDS}
