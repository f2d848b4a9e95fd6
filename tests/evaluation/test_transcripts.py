"""Reading of transcript files and directories, and the matching of their ids."""

import json
from pathlib import Path

import pytest

import asrlm
from asrlm.data.discovery import find_utterances
from asrlm.evaluation.transcripts import read_transcripts
from tests.evaluation.helpers import format_json_lines, score_file_contents

KALDI_REFERENCES = b"\xef\xbb\xbfa\tone two\r\n\r\nb three four five\r\nc\r\n"


def test_missing_hypothesis_counts_as_deletions_with_warning(run):
    Path("refs").write_bytes(KALDI_REFERENCES)
    Path("partial").write_text("c\na one too\n")
    result = run("wer", "refs", "partial", "--json")
    expected = {"wer": 0.8, "substitutions": 1, "deletions": 3, "insertions": 0, "words": 5}
    assert result.status == 0
    assert expected.items() <= json.loads(result.out).items()
    assert "counted as deletions: b" in result.err


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [("a x\nz y\n", "no reference for z"), ("a x\na y\n", "line 2: duplicate utterance id a")],
)
def test_unknown_or_duplicate_hypothesis_id_is_rejected(run, hypotheses, message):
    Path("refs").write_bytes(KALDI_REFERENCES)
    Path("invalid").write_text(hypotheses)
    result = run("wer", "refs", "invalid")
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err


def test_manifest_ids_match_librispeech_directory(run):
    Path("corpus/1/2").mkdir(parents=True)
    Path("corpus/1/2/1-2.trans.txt").write_text("1-2-0 HELLO THERE\n")
    Path("m.jsonl").write_text('{"audio_filepath": "x/1-2-0.flac", "text": "Hello, here."}\n')
    assert "50.00" in run("wer", "corpus", "m.jsonl").out


@pytest.mark.parametrize(
    "record",
    [
        {"audio_filepath": "a.wav", "text": "it is", "pred_text": "it was"},
        {"id": "a", "ref": "it is", "hyps": [{"text": "it was"}, {"text": "it is"}]},
    ],
)
def test_one_record_supplies_reference_and_hypothesis(run, record):
    content = format_json_lines(record)
    assert score_file_contents(run, content, content) == (1, 2)


def test_read_transcripts_derives_same_manifest_ids_as_find_utterances(tmp_path):
    segments = [("a/x.wav", 0), ("b/x.wav", 0), ("y.wav", 0), ("y.wav", 2.5), ("my z.wav", 0)]
    records = [
        {"audio_filepath": audio_path, "offset": offset, "duration": 1, "text": audio_path}
        for audio_path, offset in segments
    ]
    path = tmp_path / "m.jsonl"
    path.write_text(format_json_lines(*records))
    expected = {utterance.id: utterance.text for utterance in find_utterances(path)}
    assert read_transcripts(path) == expected

    path.write_text(format_json_lines(*records, records[0]))
    with pytest.raises(asrlm.InputError, match="line 6: duplicate utterance id x"):
        read_transcripts(path)
