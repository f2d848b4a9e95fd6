"""Format detection, and the behaviour that all readers share."""

import gzip
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrlm
from asrlm.lattice.reading import LatticeReader
from tests.helpers import rank_word_sequences, require_shared_data
from tests.lattice.helpers import allow_shared_fixtures, summarise_lattices
from tests.lattice_samples import KALDI, SLF, WORDS


@pytest.mark.parametrize("text", [SLF + SLF.replace("one", "two"), KALDI], ids=["slf", "kaldi"])
@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("\n\n", "\n").rstrip(),
        lambda text: text.replace("\t", "  ").replace("\n", " \n "),
        lambda text: text.replace(" ", "\t"),
        lambda text: re.sub(r"\w+=", lambda key: key[0].swapcase(), text),
    ],
)
def test_read_lattices_ignores_whitespace_bom_and_key_case(read_text, text, reformat):
    actual = summarise_lattices(read_text(reformat(text), reformat(WORDS)))
    assert actual == summarise_lattices(read_text(text))


def test_read_lattices_explains_compressed_and_truncated_input(read_text):
    assert "end its name in .gz" in read_text(gzip.compress(KALDI.encode()))[0]
    assert "not UTF-8" in read_text(KALDI.encode("utf-16"))[0]
    assert "truncated" in read_text("u\n0 1 1\n1\n0 2 2 1,2")[0]


@allow_shared_fixtures
@given(st.sampled_from([SLF, KALDI, "json"]), st.data())
def test_read_lattices_yields_only_lattices_or_errors_for_corrupt_input(
    read_text, tmp_path, text, data
):
    if text == "json":
        asrlm.save_lattice(read_text(KALDI)[0], tmp_path / "j")
        text = (tmp_path / "j").read_text()
    tokens = re.split(r"(\W)", text)
    replacements = st.sampled_from(
        ["", "\n", "0", "1", "-1", "9" * 30, "1e400", "=", ",", "[", '"']
    )
    for _ in range(3):
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = data.draw(replacements)
    for result in read_text("".join(tokens)):
        if isinstance(result, str):
            assert result.startswith("x")
        else:
            assert result.nbest(3)


def test_load_lattice_rejects_file_with_several_lattices(tmp_path):
    (tmp_path / "x").write_text(KALDI)
    with pytest.raises(asrlm.InputError, match="several lattices; use asrlm.read_lattices"):
        asrlm.load_lattice(tmp_path / "x")


def test_load_lattice_gives_equal_scores_for_real_slf_and_kaldi_files():
    slf = asrlm.load_lattice(require_shared_data("formats/slf/theanolm/lattice.slf"), word_bonus=0)
    directory = require_shared_data("formats/kaldi/theanolm")
    kaldi = asrlm.load_lattice(directory / "lattice.lat", directory / "words.txt", lm_weight=12.3)
    for lattice in (slf, kaldi):
        assert (lattice.id, lattice.node_count, len(lattice)) == ("utterance 123", 24, 39)
    assert rank_word_sequences(kaldi) == pytest.approx(rank_word_sequences(slf))


def test_read_lattices_loads_all_real_lattices_for_rescoring(lstm, ngram):
    slf_paths = require_shared_data("formats/slf").glob("*/*")
    kaldi_paths = require_shared_data("formats/kaldi").rglob("*.*")
    auxiliary_names = ("words.txt", "chars.txt", "symbs.txt", "LICENSE.upstream")
    paths = [path for path in slf_paths if path.suffix in (".slf", ".gz")]
    paths += [path for path in kaldi_paths if path.name not in auxiliary_names]
    lattices = list(asrlm.read_lattices(*paths))
    assert len(lattices) == len(paths) == 17
    for rescorer in (asrlm.Rescorer(lstm, ngram, weight=0), asrlm.Rescorer(None, ngram, weight=0)):
        for original, rescored in zip(lattices, rescorer.rescore_all(lattices), strict=True):
            if "graph" in original.weights:
                assert rescored.best().score == pytest.approx(original.best().score)


def test_load_lattice_raises_input_error_if_on_error_skips_everything(tmp_path):
    (tmp_path / "x").write_text("not a lattice\n")
    errors = []
    with pytest.raises(asrlm.InputError, match="x: there are no valid lattices"):
        asrlm.load_lattice(tmp_path / "x", on_error=errors.append)
    assert len(errors) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [(SLF, "slf"), ("a b\t-1.0\na c\t-2.0\n", None), ("u-1 a b\nu-2 a c\n", None)],
    ids=["slf", "nemo-nbest", "kaldi-nbest"],
)
def test_writable_format_is_none_for_read_only_formats(tmp_path, text, expected):
    (tmp_path / "x").write_text(text)
    reader = LatticeReader(list_size=2)
    assert reader.writable_format is None
    (lattice,) = reader.read([tmp_path / "x"])
    assert reader.writable_format == expected
    asrlm.save_lattice(lattice, tmp_path / "copy", reader.writable_format)
