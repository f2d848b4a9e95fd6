"""The console output of Whisper's implementations."""

import pytest

from asrlm import InputError
from tests.records.helpers import parse_records


@pytest.mark.parametrize(
    "content",
    [
        "Detecting language using up to the first 30 seconds.\nDetected language: English\n"
        "[00:00.000 --> 00:02.000]  We like\n[00:02.000 --> 01:00:01.500]  tea.\n",
        "whisper_model_load: loading model\n\n[00:00:00.000 --> 00:00:02.000]   We like\n"
        "[00:00:02.000 --> 01:00:01.500]  (speaker 1) tea. [SPEAKER_TURN]\n"
        "whisper_print_timings:    total time = 90.00 ms\n",
        "[0.00s -> 2.00s]  We like\n[2.00s -> 3601.50s]  tea.\n",
        "Transcript: [0.0 --> 2.0]  We like\nTranscript: [2.0 --> 3601.5]  tea.\n",
    ],
)
def test_times_and_log_lines_are_not_text(content):
    actual = [(record.text, record.start, record.end) for record in parse_records(content, "a.txt")]
    assert actual == [("We like", 0, 2), ("tea.", 2, 3601.5)]


def test_unknown_line_is_rejected():
    with pytest.raises(InputError, match=r"line 3: expected \[START --> END\] TEXT, got 'c'"):
        parse_records("[0.0s -> 1.0s] a\n[1.0s -> 2.0s] b\nc\n")
