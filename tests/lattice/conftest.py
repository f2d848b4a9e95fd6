"""Fixtures for the tests of lattice files."""

import pytest

import asrlm
from tests.lattice_samples import WORDS


@pytest.fixture
def read_text(tmp_path):
    """Return a function that reads `text` as the file `x`, with the symbol table `words` as `w`.

    The function returns the lattices, followed by the error messages.
    """

    def read_text(text, words=WORDS, **options):
        (tmp_path / "x").write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "w").write_bytes((words or "").encode())
        table_path = tmp_path / "w" if words else None
        errors = []
        lattices = list(
            asrlm.read_lattices(tmp_path / "x", words=table_path, on_error=errors.append, **options)
        )
        return lattices + [str(error).replace(f"{tmp_path}/", "") for error in errors]

    return read_text
