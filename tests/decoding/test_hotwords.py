"""The input formats of hotwords."""

import pytest

from asrlm import Decoder, Hotword, InputError
from tests.helpers import LETTERS, make_ambiguous_log_probs


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Apollo 11", Hotword("Apollo 11")),
        ("3:30 = three thirty", Hotword("3:30", None, ("three thirty",))),
        ("duck:-5", Hotword("duck", -5)),
        ("R2D2 :2.5", Hotword("R2D2", 2.5)),
        ("AT&T = a t and t | a t t : 5", Hotword("AT&T", 5, ("a t and t", "a t t"))),
        ("AT&T : 5 = a t t", Hotword("AT&T", 5, ("a t t",))),
        ("AT&T\t5,5\ta t t", Hotword("AT&T", 5.5, ("a t t",))),
        ("  new   york\t\t", Hotword("new york")),
    ],
)
def test_parse_splits_text_spoken_forms_and_weight(line, expected):
    assert Hotword.parse(line) == expected


def test_decode_treats_string_as_one_hotword():
    log_probs = make_ambiguous_log_probs("a backop b", "a backup c", 0.9)
    assert Decoder(LETTERS).decode(log_probs, hotwords="backup").text == "a backup b"


def test_hotword_file_can_have_bom_comments_and_blank_lines(tmp_path):
    path = tmp_path / "names.txt"
    path.write_bytes("\ufeff# Pets\r\n\r\nCat\t4\r\n".encode())
    log_probs = make_ambiguous_log_probs("cot", "cat", 0.8)
    assert Decoder(LETTERS, hotwords=path).decode(log_probs).text == "Cat"


def test_hotword_file_error_names_line(tmp_path):
    path = tmp_path / "names.txt"
    path.write_text("cat\ndog : 500\n")
    with pytest.raises(InputError, match="names.txt, line 2: the weight of 'dog'"):
        Decoder(LETTERS, hotwords=path)
