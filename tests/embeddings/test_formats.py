"""Reading and writing of word vector files."""

import gzip
import pickle

import numpy as np
import pytest

import asrlm
from asrlm.embeddings.vectors import Vectors, read_vectors
from tests.embeddings.helpers import WORD2VEC_TEXT, make_random_vectors, require_gensim


@pytest.mark.parametrize(
    "text",
    [
        WORD2VEC_TEXT,
        WORD2VEC_TEXT.removeprefix("3 2\n"),
        "\ufeff" + WORD2VEC_TEXT.replace("\n", " \r\n"),
        "\n" + WORD2VEC_TEXT.replace(" ", "\t").replace("\n", "\n\n").rstrip(),
    ],
    ids=["word2vec", "glove", "bom-and-crlf", "tabs-and-blank-lines"],
)
def test_read_vectors_accepts_text_variants(tmp_path, text):
    path = tmp_path / "v.gz"
    path.write_bytes(gzip.compress(text.encode()))
    vectors = read_vectors(path)
    assert vectors.words == ["the", "żółw", "new\u00a0york"]
    assert vectors.matrix == pytest.approx(np.array([[1, 0], [-0.5, 0.2], [0, 3]]))
    assert read_vectors(path, 2).words == vectors.words[:2]


@pytest.mark.parametrize("name", ["v.vec", "v.bin", "v.bin.gz"])
def test_files_round_trip_through_gensim(tmp_path, monkeypatch, name):
    keyed_vectors_class = require_gensim().KeyedVectors
    monkeypatch.setattr("asrlm.embeddings.formats._BLOCK_BYTES", 500)
    monkeypatch.setattr("asrlm.embeddings.formats._TEXT_ROWS_PER_BLOCK", 7)
    path = str(tmp_path / name)
    is_binary = "bin" in name
    expected = make_random_vectors()
    expected.words[5] = "żółw"
    expected.matrix[0, :2] = np.frombuffer(b" \n 1\n\n 2", "<f4")  # Values that contain delimiters.

    expected.save(path)
    written_by_asrlm = read_vectors(path)
    keyed_vectors = keyed_vectors_class.load_word2vec_format(path, binary=is_binary)
    read_by_gensim = Vectors(keyed_vectors.index_to_key, keyed_vectors.vectors)
    keyed_vectors.save_word2vec_format(path, binary=is_binary)
    written_by_gensim = read_vectors(path)
    for actual in (written_by_asrlm, read_by_gensim, written_by_gensim):
        assert actual.words == expected.words
        assert actual.matrix == pytest.approx(expected.matrix, rel=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no vectors"),
        (b"3 2\na 1 0\nb 0 1\n", "declares 3 words, but the file has 2"),
        (b"1 2\na 1 0\nb 0 1\n", "declares 1 words, but the file has 2"),
        (b"2 2\na 1 0\n\nb 0\n", "line 4: expected a word and 2 numbers"),
        (b"a 1 0\nb 0,5 1\n", "line 2: expected a word and 2 numbers"),
        (b"a 1 0\nb\n", "line 2: expected a word and 2 numbers"),
        (b"a 1 0\nb nan 1\n", "the vector of 'b' is not finite"),
        (b"a 1 0\n\xe9 0 1\n", "not UTF-8"),
        (b"2 2\na " + bytes(8) + b"\nb " + bytes(5), "truncated"),
        (b"2 999999999\na 1\n", "not word vectors"),
        (WORD2VEC_TEXT.encode("utf-16"), "not word vectors"),
        (pickle.dumps({"a": [1.0, 2.0]}), "not word vectors"),
    ],
)
def test_read_vectors_names_file_and_cause_for_invalid_content(tmp_path, content, message):
    (tmp_path / "v.vec").write_bytes(content)
    with pytest.raises(asrlm.InputError, match=f"v.vec.*{message}"):
        read_vectors(tmp_path / "v.vec")
