"""The sources of speaker labels, through `asrlm wer --by-speaker`."""

import json
from pathlib import Path

import pytest

from tests.evaluation.helpers import format_json_lines


@pytest.fixture
def score_by_speaker(run):
    """Return a function that gives the WER of "hyps" by speaker, or the error message."""
    Path("refs").write_text("a-1 x\na-2 x\nb-1\n")
    Path("hyps").write_text("a-1 x\na-2 y\nb-1 z\n")

    def score_by_speaker(references, *options):
        result = run("wer", references, "hyps", "--json", "--by-speaker", *options)
        if result.err:
            return result.err
        return {name: errors["wer"] for name, errors in json.loads(result.out)["speakers"].items()}

    return score_by_speaker


def test_default_speaker_is_id_prefix(score_by_speaker):
    assert score_by_speaker("refs") == {"a": 0.5, "b": None}


def test_speaker_pattern_must_match_every_id(score_by_speaker):
    assert score_by_speaker("refs", "--speaker-pattern", r"-(\d)") == {"1": 1, "2": 1}
    assert "matches no speaker in the id b-1" in score_by_speaker("refs", "--speaker-pattern", "a")


def test_utt2spk_is_read_beside_kaldi_text_or_from_option(score_by_speaker):
    Path("data").mkdir()
    Path("data/text").write_text("a-1 x\na-2 x\nb-1 z\n")
    Path("data/utt2spk").write_text("a-1 ann\na-2 bob\nb-1 ann\n")
    assert score_by_speaker("data") == score_by_speaker("data/text") == {"ann": 0, "bob": 1}
    assert score_by_speaker("refs", "--speakers", "data/utt2spk") == {"ann": 1, "bob": 1}


def test_manifest_speaker_field_is_used(score_by_speaker):
    records = [{"id": name, "text": "x", "speaker": 7} for name in ("a-1", "a-2", "b-1")]
    Path("m.jsonl").write_text(format_json_lines(*records))
    assert score_by_speaker("m.jsonl") == {"7": 2 / 3}


def test_prefix_common_to_all_ids_is_not_a_speaker(score_by_speaker):
    Path("hyps").write_text("clip_1 x\nclip_2 y\n")
    assert "no speaker labels; pass a utt2spk file with --speakers" in score_by_speaker("hyps")
