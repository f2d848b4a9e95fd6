"""Special files, compressed text, atomic writes and per-utterance file names."""

import os
import unicodedata
from pathlib import PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlm.lm.bundled import BUNDLED_FILE_NAMES, get_bundled_path
from asrlm.utils.errors import InputError
from asrlm.utils.files import (
    check_writable,
    derive_utterance_id,
    is_special_file,
    make_utterance_path,
    open_text_writer,
    read_lines,
    write_atomically,
)


def test_is_special_file_accepts_only_streams_pipes_and_devices(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    for path in ["-", "/dev/stdout", "/dev/fd/1", os.devnull, tmp_path / "pipe"]:
        assert is_special_file(path), path
    for path in [tmp_path, tmp_path / "file", tmp_path / "missing"]:
        assert not is_special_file(path), path


@pytest.mark.parametrize(
    ("suffix", "magic"),
    [(".txt", b"caf"), (".gz", b"\x1f\x8b"), (".bz2", b"BZh"), (".XZ", b"\xfd")],
)
def test_open_text_writer_compresses_by_suffix_and_round_trips(tmp_path, suffix, magic):
    path = tmp_path / f"text{suffix}"
    with open_text_writer(path) as write:
        write("café\n\n two \n")
    assert path.read_bytes().startswith(magic)
    assert list(read_lines(path)) == [(1, "café"), (3, "two")]


def test_write_atomically_keeps_existing_file_on_failure(tmp_path):
    path = tmp_path / "output"
    path.write_bytes(b"old")
    with pytest.raises(InputError, match="output: disk full"), write_atomically(path) as file:
        file.write(b"new")
        raise OSError("disk full")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_write_atomically_keeps_existing_file_on_keyboard_interrupt(tmp_path):
    path = tmp_path / "output"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


AWKWARD_IDS = (
    *(
        "",
        ".",
        "..",
        "../x",
        "..%2Fx",
        "/etc/x",
        "a/b",
        "a\\b",
        "a_b",
        "a:b",
        "a?b",
        "a\0b",
        "a\nb",
    ),
    *("CON", "con", "nul.x", "COM1", "lpt²", "aux .x", "_CON", "x.", "x ", "\udcff"),
    *("Talk", "talk", "TALK", "caf\u00e9", "cafe\u0301", "straße", "STRASSE"),
    *(
        "x" * 300,
        "x" * 301,
        "я" * 125,
        "я" * 200,
        "語" * 90 + "a" + "語" * 90,
        "語" * 181,
        "🎤" * 70,
    ),
)


def check_file_names(directory, utterance_ids):
    """Write a file for each id, and check that any platform could hold them all."""
    ids_by_name = {}
    for utterance_id in utterance_ids:
        path = make_utterance_path(directory, utterance_id, ".lattice.json", ids_by_name)
        with open_text_writer(path) as write:
            write("x")
    names = [path.name for path in directory.iterdir()]
    folded_names = {unicodedata.normalize("NFC", name).casefold() for name in names}
    assert len(folded_names) == len(utterance_ids)
    for name in names:
        assert name.endswith(".lattice.json") and not name.startswith(".")
        assert not set(name) & set('<>:"/\\|?*\0\n')
        assert not PureWindowsPath(name).is_reserved()


def test_make_utterance_path_is_unique_portable_and_inside_directory(tmp_path):
    check_file_names(tmp_path, AWKWARD_IDS)


@given(st.sets(st.text(max_size=300), max_size=5))
def test_make_utterance_path_accepts_any_id(tmp_path_factory, utterance_ids):
    check_file_names(tmp_path_factory.mktemp("names"), utterance_ids)


@pytest.mark.parametrize("utterance_id", ["talk", "запись_1", "会議(2)", "हिन्दी", "50%", "x" * 251])
def test_make_utterance_path_keeps_valid_id(tmp_path, utterance_id):
    assert make_utterance_path(tmp_path, utterance_id, ".srt").name == f"{utterance_id}.srt"


def test_make_utterance_path_keeps_both_ends_of_long_id(tmp_path):
    name = make_utterance_path(tmp_path, f"неделя_1/{'я' * 200}/запись", ".srt").name
    assert name.startswith("неделя_1_я") and "я_запись~" in name


def test_make_utterance_path_separates_id_from_hashed_name(tmp_path):
    path = make_utterance_path(tmp_path, "a/b", ".srt")
    assert make_utterance_path(tmp_path, path.stem, ".srt") != path


@pytest.mark.parametrize(
    ("path", "expected"),
    [("d/моя запись.wav", "моя_запись"), ("caf\udce9.wav", "caf%E9"), (" .wav", "_")],
)
def test_derive_utterance_id_returns_one_utf8_field(path, expected):
    assert derive_utterance_id(path) == expected


@pytest.mark.parametrize("name", BUNDLED_FILE_NAMES)
def test_check_writable_rejects_bundled_lm(name):
    with pytest.raises(InputError, match="is a bundled LM"):
        check_writable(get_bundled_path(name))


def test_check_writable_rejects_overlong_name(tmp_path):
    with pytest.raises(InputError, match="name too long"):
        check_writable(tmp_path / ("я" * 256))
