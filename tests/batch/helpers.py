"""Inputs and a subprocess runner for the tests of batch runs."""

import os
import subprocess
import sys

from tests import beeps
from tests.helpers import ROOT, SENTENCES

_SUBPROCESS_TIMEOUT_SECONDS = 600


def write_mixed_length_audio():
    """Write short files to the directory "in", with one of several minutes among them."""
    long_text = ". ".join(SENTENCES * 15)
    for index, text in enumerate([*SENTENCES[:3], long_text, *SENTENCES]):
        beeps.save_beeps(f"in/{index}.wav", text)


def run_in_subprocess(*arguments, setup_code=""):
    """Execute setup_code and then `asrlm`, with BeepNetwork, and return the CompletedProcess."""
    imports = "from tests import beeps; from asrlm.cli.main import main"
    script = f"{imports}\n{setup_code}\nbeeps.call_with_beep_network(main)"
    return subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        timeout=_SUBPROCESS_TIMEOUT_SECONDS,
    )
