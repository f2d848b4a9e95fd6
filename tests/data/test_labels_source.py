"""The path types that `Labels.from_source` accepts."""

import os

from asrlm import Labels


def test_from_source_reads_path_like_that_is_not_a_path(tmp_path):
    (tmp_path / "tokens.txt").write_text("<blank>\na\n")
    (directory_entry,) = os.scandir(tmp_path)
    assert Labels.from_source(directory_entry).names == ("<blank>", "a")
