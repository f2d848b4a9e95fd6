"""Reading binary Kaldi archives that the tests build themselves."""

import gzip
import math
import struct
import zlib

import pytest

import asrlm
from asrlm.lattice.concatenation import concatenate_lattices
from tests.lattice.helpers import serialise_lattices
from tests.lattice_samples import BINARY_KALDI, BINARY_ONE, BINARY_TWO, KALDI, pack_lattice

_STATES_OFFSET = 74  # The size of a compact lattice's header.


def pack_arc(word=1, weight=(0, 0), target=1):
    return pack_lattice([(None, [(word, word, weight, target)]), ((0, 0), [])])


def overwrite_field(offset, value):
    return BINARY_ONE[:offset] + struct.pack("<i", value) + BINARY_ONE[offset + 4 :]


@pytest.mark.parametrize("block_size", [1, 7, 200, 10_000])
def test_read_equals_text_form(read_text, monkeypatch, block_size):
    monkeypatch.setattr("asrlm.lattice.formats.kaldi_binary_reader._BLOCK_SIZE", block_size)
    expected = serialise_lattices(read_text(KALDI * 3, frame_shift=0.03))
    assert serialise_lattices(read_text(BINARY_KALDI * 3, frame_shift=0.03)) == expected


def test_read_noncompact_lattice_with_late_start_state_equals_text_form(read_text):
    states = [
        ((1, 0), []),
        (None, [(0, 4, (0, 0), 2), (9, 2, (math.inf, math.inf), 0)]),
        (None, [(2147483647, 3, (0, 1), 0)]),
        (None, [(10, 1, (1, 2), 1)]),
    ]
    actual = read_text("żółw ".encode() + pack_lattice(states, "lattice4", start=3))
    expected = read_text("żółw\n3 1 10 1 1,2\n0 1,0\n1 2 0 4\n2 0 2147483647 3 0,1\n")
    assert serialise_lattices(actual) == serialise_lattices(expected)


def test_transition_ids_survive_concatenation_with_text_lattice(read_text):
    binary, text = read_text(BINARY_KALDI)[0], read_text(KALDI)[0]
    actual = concatenate_lattices([binary, text, binary]).alignments.to_pairs()
    assert actual == 3 * text.alignments.to_pairs()


def test_read_names_lattice_without_key_for_its_file(read_text):
    assert [lattice.id for lattice in read_text(BINARY_ONE)] == ["x"]


def test_read_reports_every_truncation_once_and_keeps_earlier_lattices(read_text):
    expected = serialise_lattices(read_text(BINARY_KALDI))
    entry = b"three " + BINARY_ONE
    for size in range(1, len(entry)):
        *lattices, error = read_text(BINARY_KALDI + entry[:size])
        assert serialise_lattices(lattices) == expected
        assert error.startswith("x, byte ") and "truncated" in error


@pytest.mark.parametrize("archive", [BINARY_KALDI, KALDI.encode()], ids=["binary", "text"])
@pytest.mark.parametrize("extra_size", [0, 25])
def test_read_keeps_lattices_before_end_of_truncated_gzip(tmp_path, archive, extra_size):
    compressor = zlib.compressobj(wbits=31)
    data = compressor.compress(archive * 5 + archive[:extra_size])
    (tmp_path / "x.gz").write_bytes(data + compressor.flush(zlib.Z_SYNC_FLUSH))
    errors = []
    assert len(list(asrlm.read_lattices(tmp_path / "x.gz", on_error=errors.append))) == 10
    assert list(map(str, errors)) == [f"{tmp_path}/x.gz: the file is truncated"]


def test_read_continues_over_concatenated_gzip_members(tmp_path):
    (tmp_path / "x.gz").write_bytes(gzip.compress(BINARY_KALDI) * 2)
    assert [lattice.id for lattice in asrlm.read_lattices(tmp_path / "x.gz")] == ["one", "two"] * 2


@pytest.mark.parametrize(
    ("lattice", "message"),
    [
        (pack_arc(word=9), "bad: the word id 9 is not in w"),
        (pack_arc(word=-1), "bad: a word id or a transition id is corrupt"),
        (pack_arc(weight=(0, 0, 1, -1)), "bad: a word id or a transition id is corrupt"),
        (pack_arc(weight=(math.nan, 0)), "bad: a cost is NaN"),
        (pack_arc(weight=(0, -math.inf)), "bad: a cost is NaN"),
        (pack_arc(target=2), "bad: an arc leads to a state that does not exist"),
        (pack_arc(target=0), "bad: the lattice has a cycle"),
        (pack_lattice([], start=-1), "bad: the lattice is empty"),
        (pack_lattice([], "standard", start=-1), "got the arc type 'standard'"),
        (overwrite_field(0, 1), "after two: expected an utterance id and a vector FST"),
        (overwrite_field(14, 2**31 - 1), "bad: the lattice's header is truncated or corrupt"),
        (overwrite_field(38, 3), "bad: the FST has embedded symbol tables"),
        (overwrite_field(_STATES_OFFSET + 8, 2**31 - 1), "bad: the lattice is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_reports_corrupt_lattice_and_continues(read_text, lattice, message):
    *lattices, error = read_text(BINARY_KALDI + b"bad " + lattice + b"three " + BINARY_TWO)
    assert [lattice.id for lattice in lattices] == ["one", "two", "three"]
    assert error.startswith("x, byte ") and message in error


@pytest.mark.parametrize("value", [-(2**31), -1, 2**31 - 1])
def test_read_survives_extreme_value_in_every_field(read_text, value):
    for offset in range(34, len(BINARY_ONE) - 4, 4):
        results = read_text(b"one " + overwrite_field(offset, value) + b"two " + BINARY_TWO)
        assert len(results) == 2
        assert "two" in [getattr(result, "id", None) for result in results]


@pytest.mark.parametrize(
    ("key", "message"),
    [(b"", "a lattice has no utterance id"), (b"\xff ", "the utterance id is not UTF-8")],
)
def test_read_reports_lattice_with_bad_key(read_text, key, message):
    *lattices, error = read_text(BINARY_KALDI + key + BINARY_ONE)
    assert len(lattices) == 2
    assert error == f"x, byte {len(BINARY_KALDI + key)}: {message}"


def test_read_refuses_oversized_lattice_after_earlier_ones(read_text, monkeypatch):
    monkeypatch.setattr("asrlm.lattice.formats.kaldi_binary_reader.MAX_LATTICE_BYTES", 500)
    first, error = read_text(BINARY_KALDI + bytes(500))
    assert (first.id, "exceeds the limit of 500 bytes" in error) == ("one", True)
