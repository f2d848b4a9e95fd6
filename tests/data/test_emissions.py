"""Validation of the header of an emissions file."""

import io
import json
import zipfile

import numpy as np
import pytest

from asrlm import InputError
from asrlm.data.emissions import EmissionsFile


@pytest.mark.parametrize("header", [{"labels": ["<blank>", "a"]}, ["version"], None])
def test_emissions_file_rejects_header_without_version(tmp_path, header):
    path = tmp_path / "emissions.npz"
    np.savez(path, utterance=np.zeros((3, 2)), __asrlm__=np.array(json.dumps(header)))
    with pytest.raises(InputError, match=r'emissions\.npz: the header __asrlm__ has no "version"'):
        EmissionsFile(path)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize("frame_count", [2, 4, 10**13])
def test_array_whose_header_has_the_wrong_shape_is_refused(tmp_path, suffix, frame_count):
    member = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (frame_count, 2)}
    np.lib.format.write_array_header_1_0(member, header)
    member.write(np.zeros((3, 2), "<f4").tobytes())
    path = tmp_path / f"u{suffix}"
    if suffix == ".npy":
        path.write_bytes(member.getvalue())
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("u.npy", member.getvalue())
    with pytest.raises(InputError, match="damaged"):
        EmissionsFile(path)["u"]
