"""The text report's hint for scripts without word spacing."""

from pathlib import Path

import asrlm

REFERENCE = "今天天气很好我们去公园散步"
HYPOTHESIS = "今天天气很好我们去公园跑步"


def test_str_of_comparison_names_the_parameter():
    report = str(asrlm.compare([REFERENCE], {"system": [HYPOTHESIS]}))
    assert "add `split_characters=True`." in report
    assert "--" not in report


def test_wer_command_names_the_flag_and_keeps_backticks_in_user_text(run):
    file_name = "`split_characters=True`"
    Path("refs").write_text(f"u1 {REFERENCE}\n", "utf-8")
    Path(file_name).write_text(f"u1 {HYPOTHESIS} `html`\n", "utf-8")
    report = run("wer", "refs", file_name, "--normalise", "none", "--alignments").out
    assert f"for {file_name}.\nTo align and test characters, add --split-characters.\n" in report
    assert "`html`" in report
