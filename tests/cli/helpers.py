"""Arguments and checks that the tests of commands share."""

import subprocess
import sys

from tests.helpers import read_file_tree

DECODE = ("decode", "x.npz", "--labels", "labels.json")  # For the fixture `decoding_files`.
KALDI_ARCHIVE = ("x.txt", "--words", "words.txt")  # For the fixture `lattice_files`.


def check_rejected(run, command, expected_message, allow_warnings=False):
    """Assert that command fails with one error line, and changes nothing in the working directory.

    With `allow_warnings`, other lines may precede the error.
    """
    expected_files = read_file_tree()
    result = run(*command.split())
    assert (result.status, result.out, result.err.count("error: ")) == (1, "", 1)
    if not allow_warnings:
        assert result.err.count("\n") == 1
    assert expected_message in result.err.splitlines()[-1]
    assert read_file_tree() == expected_files


def parse_wer_table(table):
    """Return the WER column of a stage table, as text, by stage."""
    _, *stage_lines, _ = table.splitlines()  # Between the header and the lattice density.
    rows = [line.rsplit(maxsplit=5) for line in stage_lines]
    return {stage: wer for stage, wer, *_ in rows}


def list_imported_packages(directory, *arguments):
    """Run `asrlm` in a new process in directory, and return the top-level packages it imports."""
    command = [sys.executable, "-X", "importtime", "-m", "asrlm", *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    # Each line is "import time: SELF | CUMULATIVE | MODULE".
    lines = [line for line in process.stderr.splitlines() if line.startswith("import time:")]
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "asrlm" in packages
    return packages
