"""Reading of Kaldi's `KEY value` tables."""

import pytest

from asrlm import InputError
from asrlm.data.kaldi_tables import read_kaldi_table


def test_read_kaldi_table_keeps_line_numbers_inner_spaces_and_empty_values(tmp_path):
    (tmp_path / "text").write_text(" b\tone  two \n\na\n")
    actual = list(read_kaldi_table(tmp_path / "text").items())
    assert actual == [("b", (1, "b", "one  two")), ("a", (3, "a", ""))]


def test_read_kaldi_table_rejects_repeated_key(tmp_path):
    (tmp_path / "text").write_text("a one\na one\n")
    with pytest.raises(InputError, match="text, line 2: the id a occurs twice"):
        read_kaldi_table(tmp_path / "text")
