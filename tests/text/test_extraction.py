"""Transcript formats as LM text and as a context."""

import pytest

import asrlm
from asrlm.records.columns import ColumnRequest, Purpose
from asrlm.text.corpus import read_text_blocks


@pytest.mark.parametrize(
    "content",
    [
        '{"audio_filepath": "u1.wav", "text": "The cat sat."}\n{"audio_filepath": "u2.wav"}\n'
        '{"audio_filepath": "u3.wav", "text": "We ran."}\n',
        "client_id\tpath\tsentence\nc\tu1.mp3\tThe cat sat.\nc\tu2.mp3\tWe ran.\n",
        "file,text,prediction\nu1.wav,the cat sat,a b\nu2.wav,we ran,c d\n",
        "u1 the cat sat\nu2 we ran\n",
        "1272-128104-0000 THE CAT SAT\n1272-128104-0001 WE RAN\n",
        "ann_a the cat sat\nbob_b we ran\nbob_c\n",
        "17\tThe cat sat.\n29\tWe ran.\n",
        "the { cat / hat } sat (s-1)\nwe { @ / uh } ran (s-2)\n",
        "f A ann 0.0 1.0 <o,f0> the cat sat\nf A ann 1.0 2.0 we ran\n",
        "f A 0.2 .1 cat\nf A 0.1 .1 the\nf A 0.3 .1 sat\nf A 5.0 .1 we\nf A 5.1 .1 ran\n",
        "token|speaker|punctuation\nThe|1|\ncat|1|\nsat|1|.\nWe|1|\nran|1|.\n",
        "WEBVTT\n\n00:00.000 --> 00:01.000\nThe <i>cat</i>\n\n00:01.000 --> 00:02.000\nsat.\n\n"
        "00:02.000 --> 00:03.000\nWe ran.\n",
    ],
)
def test_corpus_has_only_the_sentences(tmp_path, content):
    (tmp_path / "a.txt").write_text(content)
    assert list(asrlm.Corpus.read(tmp_path / "a.txt").sentences()) == ["the cat sat", "we ran"]


@pytest.mark.parametrize(
    "content",
    [
        "1914 saw a war\n1918 saw its end\n",
        "COVID-19 is a disease\n",
        "MP3 is a format\nPS5 is a console\n",
        "1. Open the door\n2. Close it\n3. Leave\n",
        "the_DT cat_NN sat_VBD\na_DT dog_NN ran_VBD\n",
        "Smith wrote it (1999)\nJones read it (2004)\n",
        "He laughed (twice)\nShe left (sadly)\n",
        "It takes an image, a file,\ntext, audio, and more,\nwhich it stores.\n",
        "the\tcat\tsat\nwe\tall\tran\n",
        "Boocock\tthe chief executive\nOkafor\tthe treasurer\n",
        "text\nfile\nid\n",
        "RTX4090\nRTX5090\n",
        "{Laughter} it was\n[1] a note\n",
        "the price was 1.5 2.5 or more\n",
    ],
)
def test_plain_text_is_unchanged(tmp_path, content):
    (tmp_path / "text").write_text(content)
    blocks = read_text_blocks(tmp_path / "text", ColumnRequest(Purpose.SENTENCES))
    assert "".join(blocks) == content


def test_text_format_overrides_detection(tmp_path):
    (tmp_path / "a").write_text("u1 a\nu2 b\n")
    corpus = asrlm.Corpus.read(tmp_path / "a", tokenised=True, text_format="lines")
    assert list(corpus.sentences()) == ["u1 a", "u2 b"]


def test_records_continue_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("asrlm.text.corpus._BLOCK_CHARACTERS", 20)
    (tmp_path / "a").write_text("".join(f"u{index} a b\n" for index in range(300)))
    assert list(asrlm.Corpus.read(tmp_path / "a").sentences()) == ["a b"] * 300


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "slot,speaker,title\n1,Boocock,Plans for growth\n2,Okafor,Costs\n"),
        ("a.json", '{"speaker": ["Boocock", {"x": "Plans for growth"}], "b": ["Okafor", "Costs"]}'),
    ],
)
def test_context_keeps_all_words_if_no_column_is_the_text(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    text = "".join(read_text_blocks(tmp_path / name, ColumnRequest(Purpose.CONTEXT)))
    assert text.splitlines() == ["Boocock", "Plans for growth", "Okafor", "Costs"]
