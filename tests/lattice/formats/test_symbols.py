"""Kaldi symbol tables."""

import pytest

from tests.lattice_samples import KALDI


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cat 1\n\n2 cot\n", "w, line 3: expected a word and its id"),
        ("cat 1\ncot 1\n", "w, line 1: id 1 is also cot"),
        ("cat 1\ncat 2\n", "w, line 1: cat also has the id 2"),
        ("\n", "w: the symbol table is empty"),
    ],
)
def test_read_reports_malformed_symbol_table(read_text, words, message):
    assert read_text(KALDI, words)[0].startswith(message)
