import shutil

import pytest

import asrlm
from tests.helpers import ROOT

STORED_MODEL = ROOT / "tests" / "stored" / "version-1" / "compact"


@pytest.mark.parametrize(
    ("file_name", "old_bytes", "new_bytes", "expected_message"),
    [
        ("config.json", b'"version": 1', b'"version": 9', "version 9 needs a newer asrlm"),
        ("config.json", b'"hidden": 16', b'"hidden": 1600000', "config.json is damaged"),
        ("config.json", b'"hop": 160', b'"hop": 0', "config.json is damaged"),
        ("config.json", b'"<blank>",', b"", "config.json is damaged"),
        ("config.json", b'"checksum": "', b'"checksum": "0', "does not match model.safetensors"),
        ("model.safetensors", b"\x3d", b"", "truncated"),
    ],
)
def test_load_rejects_damaged_directory(
    tmp_path, file_name, old_bytes, new_bytes, expected_message
):
    directory = shutil.copytree(STORED_MODEL, tmp_path / "model")
    path = directory / file_name
    path.write_bytes(path.read_bytes().replace(old_bytes, new_bytes))
    with pytest.raises(asrlm.InputError, match=expected_message):
        asrlm.AcousticModel(directory)
