"""`asrlm transcribe` on a pipe, which is live only if it delivers its audio slowly."""

import os
import sys
import threading
from pathlib import Path

import pytest

from tests import beeps

TEXT = "the cat sat ...on the mat"
_TIMEOUT_SECONDS = 120

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


def start_writer(*parts, wait_for_output=lambda: None):
    """Create the pipe `pipe`, and write parts to it, calling wait_for_output between them."""

    def write_parts():
        with open("pipe", "wb") as pipe:
            for index, part in enumerate(parts):
                if index:
                    wait_for_output()
                pipe.write(part)
                pipe.flush()

    os.mkfifo("pipe")
    threading.Thread(target=write_parts, daemon=True).start()


def test_first_utterance_is_printed_before_live_pipe_ends(run, beep_network, monkeypatch):
    beeps.save_beeps("a.wav", TEXT)
    data = Path("a.wav").read_bytes()
    pause_offset = 2 * round(3.5 * beeps.RATE)
    printed, outcomes = threading.Event(), []

    def print_and_notify(text, **options):
        sys.stdout.write(text)
        if text == "the cat sat" and options["flush"]:
            printed.set()

    monkeypatch.setattr("asrlm.utils.files.print", print_and_notify, raising=False)
    start_writer(
        data[:pause_offset],
        data[pause_offset:],
        wait_for_output=lambda: outcomes.append(printed.wait(_TIMEOUT_SECONDS)),
    )
    assert run(*beeps.TRANSCRIBE_BEEPS, "pipe").out == "the cat sat on the mat\n"
    assert outcomes == [True]


def test_file_piped_at_full_speed_gives_result_of_file(run, beep_network):
    beeps.save_beeps("in/pipe.wav", TEXT)
    start_writer(Path("in/pipe.wav").read_bytes())
    command = (*beeps.TRANSCRIBE_BEEPS, "--nbest", "3")
    assert run(*command, "pipe").out == run(*command, "in/pipe.wav").out
