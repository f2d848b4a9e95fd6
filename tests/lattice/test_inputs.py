"""Kaldi's specifiers, script files and decode directories as inputs."""

import gzip
from pathlib import Path

import pytest

import asrlm
from tests.lattice.helpers import serialise_lattices, write_windows_lines
from tests.lattice_samples import BINARY_KALDI, BINARY_ONE, BINARY_TWO, KALDI, WORDS

DECODE = "exp/decode_dev"


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_words(*paths, **options):
    """Return the text and the end time of the first word of each lattice's best path."""
    first_words = [lattice.best().words[0] for lattice in asrlm.read_lattices(*paths, **options)]
    return [(word.text, round(word.end, 3)) for word in first_words]


@pytest.fixture(autouse=True)
def kaldi_files(tmp_path, monkeypatch):
    """Write x.ark, x.txt and a decode directory of one job."""
    monkeypatch.chdir(tmp_path)
    write_file("x.ark", BINARY_KALDI)
    write_file("x.txt", KALDI)
    write_file(f"{DECODE}/lat.1.gz", gzip.compress(b"u1 " + BINARY_ONE))


@pytest.mark.parametrize("specifier", ["ark:x.ark", "ark,s,cs:x.ark", "ark,t:x.txt", "t,ark:x.txt"])
def test_archive_specifier_names_its_file(specifier):
    expected = serialise_lattices(asrlm.read_lattices("x.txt"))
    assert serialise_lattices(asrlm.read_lattices(specifier)) == expected


@pytest.mark.parametrize("argument", ["x.scp", "scp:list", "scp,p:list"])
def test_script_reads_offsets_and_whole_files_in_its_order(argument):
    write_file("two 2.lat", BINARY_TWO)
    lines = [f"two x.ark:{BINARY_KALDI.index(BINARY_TWO)}", "one\tx.ark:4", "one x.txt:4"]
    write_windows_lines(argument.split(":")[-1], [*lines, "two two 2.lat"])
    one, two = serialise_lattices(asrlm.read_lattices("x.txt"))
    assert serialise_lattices(asrlm.read_lattices(argument)) == [two, one, one, two]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("u x.ark:5", "x.ark: no lattice starts at byte 5"),
        ("u x.ark:99999", "x.ark: no lattice starts at byte 99999"),
        ("u missing:4", "missing: No such file or directory"),
        ("u", "expected `ID ARCHIVE:OFFSET` or `ID FILE`, got 'u'"),
        ("u touch created |", "'touch created |' is a command, which asrlm never runs"),
    ],
)
def test_script_reports_bad_line_and_continues(line, message):
    write_file("x.scp", f"a x.ark:4\n{line}\nb x.ark:4\n")
    errors = []
    lattices = asrlm.read_lattices("x.scp", on_error=errors.append)
    assert [lattice.id for lattice in lattices] == ["a", "b"]
    (error,) = errors
    assert str(error).startswith(f"x.scp, line 2: {message}")
    assert not Path("created").exists()


def test_empty_script_is_an_error():
    write_file("x.scp", "\n")
    with pytest.raises(asrlm.InputError, match="x.scp: there are no lattices"):
        list(asrlm.read_lattices("x.scp"))


def test_command_specifier_is_refused():
    with pytest.raises(asrlm.InputError, match="is a command, which asrlm never runs"):
        asrlm.load_lattice("ark:touch created |")
    assert not Path("created").exists()


def test_decode_directory_gives_each_job_once_in_numeric_order(caplog):
    for job in (10, 2):
        write_file(f"{DECODE}/lat.{job}.gz", gzip.compress(f"u{job} ".encode() + BINARY_ONE))
    for name in ("lat.2", "lat.2.txt", "log/lat.3", "wer_10_0.0", "trans.1", "cmvn.ark"):
        write_file(f"{DECODE}/{name}", "other")
    write_file(f"{DECODE}/num_jobs", "10\n")
    assert [lattice.id for lattice in asrlm.read_lattices(DECODE)] == ["u1", "u2", "u10"]
    assert "num_jobs is 10, but there are lattices of 3 jobs" in caplog.text


@pytest.mark.parametrize("argument", [DECODE, f"{DECODE}/lat.1.gz"])
def test_decode_directory_supplies_defaults_that_arguments_override(argument):
    assert read_words(argument) == [("1", 0.03)]
    write_file("exp/graph_small/words.txt", WORDS)
    write_file("exp/graph_large/words.txt", WORDS)
    write_file("exp/frame_subsampling_factor", "\ufeff3\r\n")
    assert read_words(argument, "x.ark") == [("cat", 0.09), ("1", 0.03), ("3", 0)]
    write_file(f"{DECODE}/words.txt", WORDS.upper())
    write_file(f"{DECODE}/frame_shift", "0.04")
    assert read_words(argument) == [("CAT", 0.12)]
    assert read_words(argument, words="exp/graph_small/words.txt", frame_shift=1) == [("cat", 3)]


def test_decode_directory_uses_no_table_if_graphs_differ(caplog):
    write_file("exp/graph_a/words.txt", WORDS)
    write_file("exp/graph_b/words.txt", WORDS.upper())
    assert read_words(DECODE) == [("1", 0.03)]
    assert "differ: exp/graph_a/words.txt, exp/graph_b/words.txt" in caplog.text


def test_decode_directory_reports_bad_subsampling_factor_once():
    write_file(f"{DECODE}/lat.2", BINARY_KALDI)
    write_file("exp/frame_subsampling_factor", "three")
    errors = []
    assert not list(asrlm.read_lattices(DECODE, on_error=errors.append))
    expected = "exp/frame_subsampling_factor: expected one positive number, got 'three'"
    assert list(map(str, errors)) == [expected]
