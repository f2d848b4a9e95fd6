"""The `asrlm embed` commands."""

import json
import sys
from pathlib import Path

import pytest

from asrlm.embeddings.vectors import Vectors, read_vectors
from tests.embeddings.helpers import (
    WORD2VEC_TEXT,
    make_random_vectors,
    make_topic_sentences,
    require_gensim,
)
from tests.helpers import SENTENCES


def test_trained_vectors_can_be_aligned_queried_and_evaluated(run):
    require_gensim()
    Path("a.txt").write_text(". ".join(map(str.capitalize, make_topic_sentences())))
    assert run("embed", "train", "a.txt", "-o", "a.vec", "--dimensions", 4, "--epochs", 5).out == ""
    vectors = read_vectors("a.vec")
    assert len(vectors) == 30

    # The target language appends "o" to each word, and has its dimensions in reverse order.
    Vectors([f"{word}o" for word in vectors.words], vectors.matrix[:, ::-1]).save("b.bin")
    held_out_word, *dictionary_words = vectors.words
    rows = [f'"{word}"; {word.upper()}O\r\n;\n' for word in dictionary_words]
    Path("pairs.csv").write_text("".join(rows))
    result = run("embed", "align", "a.vec", "b.bin", "pairs.csv", "-o", "c.vec", "--json")
    assert json.loads(result.out)["pairs"] == 29
    result = run("embed", "nearest", "c.vec", held_out_word, "--among", "b.bin", "-n", 1)
    assert result.out == f" 1.000  {held_out_word}o\n"

    result = run("embed", "analogy", "a.vec", "cata", "catb", "seaa", "--json")
    assert json.loads(result.out)[0]["word"].startswith("sea")

    result = run("embed", "project", "a.vec", "seab", "zebra", "catb", "--axis", "cata", "seaa")
    assert result.out.split()[1::2] == ["catb", "seab"]
    assert "zebra" in result.err

    result = run("embed", "accuracy", "a.vec", "--json")
    expected = {"correct": 0, "asked": 0, "questions": 19_544, "accuracy": None}
    assert json.loads(result.out)["totals"]["total"] == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train t.txt -o t.txt", "is also an input"),
        ("train t.txt -o x.vec --min-count 99", "fewer than two words"),
        ("train t.txt -o x.vec --min-count 99", "a lower --min-count"),
        ("nearest v.vec zebra", "v.vec: there is no vector for 'zebra'"),
        ("nearest v.vec the --among w.vec", "2 dimensions, but the vectors to search have 12"),
        ("project v.vec --axis the THE", "ends of the axis have the same vector"),
        ("accuracy v.vec t.txt", "t.txt, line 1: expected four words"),
        ("align v.vec w.vec", "2 dimensions, but the target has 12"),
        ("align v.vec v.vec t.txt", "t.txt, line 1: expected a word and one translation"),
        ("align v.vec v.vec -o v.vec", "is also an input"),
        ("tsne v.vec -o x.jpg", "must end in .png, .svg or .pdf"),
        ("tsne v.vec -o x.png", "needs 4 words"),
        ("tsne w.vec --neighbours 9 -o x.png", "takes at most 1,000 words, got 1,500"),
    ],
)
def test_invalid_input_gives_one_error_line_and_writes_no_file(run, command, message):
    require_gensim()
    Path("v.vec").write_text(WORD2VEC_TEXT, "utf-8")
    Path("t.txt").write_text("\n".join(SENTENCES))
    make_random_vectors().save("w.vec")
    result = run("embed", *command.split())
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err
    assert sorted(path.name for path in Path().iterdir()) == ["t.txt", "v.vec", "w.vec"]


def test_train_reports_missing_extra_before_reading_text(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    assert "pip install '.[embed]'" in run("embed", "train", "absent.txt", "-o", "v.vec").err
