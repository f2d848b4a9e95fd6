"""What standard output and an output file receive when an utterance fails midway."""

import re
from pathlib import Path

from asrlm import InputError
from asrlm.audio.reading import iter_audio_blocks
from tests import beeps
from tests.beeps import TRANSCRIBE_BEEPS
from tests.helpers import SENTENCES


def test_partial_transcript_reaches_stdout_but_not_output_file(run, beep_network, monkeypatch):
    def iter_failing_blocks(utterance, **options):
        yield from iter_audio_blocks(utterance, **options)
        if utterance.id == "bad":
            raise InputError("bad.wav: Input/output error")

    monkeypatch.setattr("asrlm.batch.worker.iter_audio_blocks", iter_failing_blocks)
    beeps.save_beeps("bad.wav", ". ".join(SENTENCES * 9))
    beeps.save_beeps("good.wav", "a dog")
    command = (*TRANSCRIBE_BEEPS, "bad.wav", "good.wav")

    result = run(*command)
    assert re.fullmatch(r"bad the cat .*\ngood a dog\n", result.out)
    assert result.status == 1
    assert re.findall(r"^error: (\S+):", result.err, re.MULTILINE) == ["bad.wav"]

    run(*command, "-o", "out")
    assert Path("out").read_text() == "good a dog\n"
