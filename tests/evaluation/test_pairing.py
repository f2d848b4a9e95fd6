"""Scoring of files whose formats or ids differ."""

import json
from pathlib import Path

import pytest

import asrlm
from asrlm.evaluation.transcripts import rename_references
from tests.evaluation.helpers import score_file_contents

SRT = "1\n00:00:00,100 --> 00:00:01,000\nWe like\n\n2\n00:00:01,000 --> 00:00:02,000\ngreen tea.\n"
CTM = "clip1 A 0.1 0.2 we\nclip1 A 0.3 0.2 like\nclip1 A 0.5 0.2 green\nclip1 A 0.7 0.2 tea\n"
TWO_CHANNELS = "f A 0.1 0.2 a\nf B 0.1 0.2 b\n"


@pytest.mark.parametrize(
    "content",
    [
        SRT,
        CTM,
        "clip1 1 ann 0.5 1.2 green tea\nclip1 1 ann 0.0 0.5 <o,f0,female> we like\n",
        "token|speaker|ts|endTs\nwe|1||\nlike|1||\ngreen|1||\ntea|1||\n",
        '{"file_name": "clip1.wav", "transcription": "We like green tea."}',
        '{"text": " We like green tea.", "segments": [{"id": 0, "text": " We like green tea."}]}',
        "start\tend\ttext\n0\t900\tWe like\n900\t2000\tgreen tea\n",
        "wav_filename,wav_filesize,transcript\nclip1.wav,64044,we like green tea\n",
        "clips/clip1.wav we like green tea\n",
        "We like\ngreen tea.\n",
        "[00:00.000 --> 00:01.000]  We like\n[00:01.000 --> 00:02.000]  green tea.\n",
        "```text\nclip1 \x1b[32mwe like\x1b[0m green tea\n```\n",
    ],
)
@pytest.mark.parametrize("other", [SRT, CTM], ids=["srt", "ctm"])
def test_one_recording_matches_in_any_two_formats(run, content, other):
    assert score_file_contents(run, content, other) == (0, 4)
    assert score_file_contents(run, other, content) == (0, 4)


@pytest.mark.parametrize(
    ("references", "hypotheses", "expected"),
    [
        ("f A s 0.0 2 a\nf B t 0.0 2\n", "f A 0.1 0.2 a\n", (0, 1)),
        ("f A s 0.0 2 a\nf B t 0.0 2\n", "f 1 0.1 0.2 a\nf 2 0.1 0.2 b\n", (1, 1)),
        (TWO_CHANNELS, "f B 0.1 0.2 b\n", (1, 2)),
        ("f B 0.1 0.2 b\n", TWO_CHANNELS, (0, 1)),
        ("f B 0.1 0.2 b\n", "f B 0.1 0.2 b\ng A 0.1 0.2 a\n", "no reference for g"),
        ("f A 0.2 -0.05 a\nf A 0.15 0.2 b\n", "f a b\n", (0, 2)),
        ("f-1 a\nf-2 b\n", TWO_CHANNELS, (0, 2)),
        ("f A s 0.0 2 a\n", TWO_CHANNELS, "no reference for f-B"),
        (
            "f A s 0.0 1 a\nf A s 1.0 2 ignore_time_segment_in_scoring\n",
            "f A 0.1 0.2 a\nf A 1.1 0.2 b\n",
            (0, 1),
        ),
        ('{"id": "u1", "audio_filepath": "x.wav", "text": "a"}', "u1 a\n", (0, 1)),
        ("id,path,text\nu1,x1.wav,a\n", "x1 a\n", (0, 1)),
        ("u1 a\n", "u1 a\nU1 b\n", "no reference for U1"),
        (SRT, "talk we like green tea\n", "'talk' could be an utterance id or a word"),
    ],
)
def test_ids_and_channels_are_matched(run, references, hypotheses, expected):
    actual = score_file_contents(run, references, hypotheses)
    assert expected in actual if isinstance(expected, str) else actual == expected


@pytest.mark.parametrize(
    "header", ["file,text,prediction", "id,Reference,Transcription", "n,ground_truth,hyp"]
)
def test_one_table_supplies_references_and_hypotheses(run, header):
    table = f"{header}\n1,the cat sat,the dog sat\n2,she went home,he want home\n"
    assert score_file_contents(run, table, table) == (3, 6)


def test_channel_absent_from_ctm_references_is_reported(run):
    Path("ref.ctm").write_text("f B 0.1 0.2 b\n")
    Path("hyp.ctm").write_text(TWO_CHANNELS)
    message = run("wer", "ref.ctm", "hyp.ctm").err
    assert "hyp.ctm: the references lack the channels f-A, so their words (1)" in message


def test_code_fences_do_not_shift_plain_lines(run):
    assert score_file_contents(run, "```\nthe cat\nit sat\n```\n", "the cat\nit sat\n\n") == (0, 4)


def test_column_options_resolve_ambiguity(run):
    table = "name,text,small,large\nx,a b,a c,a b\n"
    message = score_file_contents(run, table, table, "--format", "table")
    assert "'text', 'small', 'large'; choose one with --hyp-column" in message
    options = "--format table --ref-column large --hyp-column 3 --id-column name"
    assert score_file_contents(run, table, table, *options.split()) == (1, 2)


def test_directory_has_one_file_for_each_recording(run):
    for path, content in {"refs/a.txt": "we like\ntea", "hyps/a.en.srt": SRT}.items():
        Path(path).parent.mkdir()
        Path(path).write_text(content)
    assert json.loads(run("wer", "refs", "hyps", "--json").out)["wer"] == 1 / 3


def test_rename_references_gives_subtitles_the_id_of_the_audio(tmp_path):
    (tmp_path / "ref.srt").write_text(SRT)
    references = asrlm.read_transcripts(tmp_path / "ref.srt")
    assert rename_references(references, ["talk"]) == {"talk": "We like green tea."}
