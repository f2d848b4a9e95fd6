"""Directories, manifests and multi-channel files as the inputs of a batch run."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrlm.audio.reading import read_utterance
from asrlm.data.discovery import find_utterances
from asrlm.data.utterance import Utterance
from asrlm.evaluation.transcripts import read_transcripts
from tests import beeps
from tests.audio.helpers import run_ffmpeg
from tests.beeps import TRANSCRIBE_BEEPS

pytestmark = pytest.mark.usefixtures("beep_network")


def test_directory_yields_visible_audio_files_with_unique_ids(run):
    for name in ("in/a/x.wav", "in/b/x.WAV", "in/b/y z.flac", "in/.hidden/w.wav", "in/._x.wav"):
        beeps.save_beeps(name, "a")
    Path("in/notes.txt").write_text("not audio")
    Path("in/b/cycle").symlink_to("..")
    assert run(*TRANSCRIBE_BEEPS, "in").out == "a/x.wav a\nb/x.WAV a\ny_z a\n"
    run(*TRANSCRIBE_BEEPS, "in", "--format", "srt", "-o", "out")
    assert len(os.listdir("out")) == 3


def test_manifest_gives_same_ids_as_input_and_as_reference(run):
    beeps.save_beeps("data/talk.wav", "a cat . the dog")
    beeps.save_beeps("data/x/talk.wav", "a bird")
    entries = [
        {"audio_filepath": "talk.wav", "duration": 1.5, "text": "a cat"},
        {"audio_filepath": "talk.wav", "offset": 1.5, "text": "the dog"},
        {"audio_filepath": "x/talk.wav", "text": "a bird", "speaker": 7},
    ]
    Path("data/m.jsonl").write_text("\r\n".join(map(json.dumps, entries)), "utf-8-sig")
    result = run(*TRANSCRIBE_BEEPS, "data/m.jsonl", "--ref", "data/m.jsonl", "-o", "out")
    assert result.status == 0
    actual = read_transcripts("out")
    assert actual == read_transcripts("data/m.jsonl")
    assert len(actual) == 3


def test_kaldi_directory_skips_invalid_segments_and_never_executes_commands(run):
    beeps.save_beeps("data/one two.wav", "a cat . the dog")
    Path("data/wav.scp").write_text("r1\tone two.wav\nr2 touch executed |\n")
    segment_lines = [
        "s1 r1 0 1.5",
        "s2 r2 0 1",  # The recording is a command.
        "s3 r1 1.5 -1",
        "s4 r9 0 1",  # The recording is unknown.
        "s5 r1 2 1",  # It ends before it starts.
        "s6 r1 90 99",  # It is beyond the end of the file.
    ]
    Path("data/segments").write_text("\n".join(segment_lines))
    Path("data/utt2spk").write_text("s1 ann\n")

    result = run(*TRANSCRIBE_BEEPS, "data")
    assert (result.status, result.out) == (1, "s1 a cat\ns3 the dog\n")
    error_locations = [line.split(": ")[1] for line in result.err.splitlines()]
    assert error_locations == [
        "data/wav.scp, line 2",
        "data/segments, line 4",
        "data/segments, line 5",
        "data/one two.wav",
    ]
    assert not Path("executed").exists()

    first_utterance = find_utterances("data/wav.scp", lambda error: None)[0]
    assert first_utterance == Utterance("s1", "data/one two.wav", 0, 1.5, None, "ann")
    samples, _ = read_utterance(first_utterance)
    assert len(samples) == 1.5 * beeps.RATE
    assert "is also an input" in run(*TRANSCRIBE_BEEPS, "data", "-o", "data/segments").err


def test_turns_merge_the_channels_in_time_order(run):
    channels = [beeps.synthesise_beeps("a cat . . . ."), beeps.synthesise_beeps(". . . . a dog")]
    soundfile.write("call.wav", np.column_stack(channels[::-1]), beeps.RATE)
    soundfile.write("copy.wav", np.column_stack(channels), beeps.RATE)
    Path("refs").write_text("call-1 a dog\ncall-2 a cow\n")
    command = (*TRANSCRIBE_BEEPS, "call.wav", "--turns")
    result = run(*command, "--ref", "refs")
    assert result.out == "Channel 2: a cat\nChannel 1: a dog\n"
    assert "25.00" in result.err
    assert (
        run(*command, "--channel-names", "Ann,Bob", "--line-length", "9", "-o", "x.srt").status == 0
    )
    assert "\nBob: a\ncat\n" in Path("x.srt").read_text()
    assert run(*command, "copy.wav", "--format", "vtt", "-o", "out").status == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["call.vtt", "copy.vtt"]
    for options in (["--nbest", "2"], ["--max-lines", "1"], ["--max-lines", "0", "--format=srt"]):
        assert run(*command, *options).status == 1


def test_decode_writes_the_same_turns_as_transcribe(run):
    channels = [beeps.synthesise_beeps("a cat . . . ."), beeps.synthesise_beeps(". . . . a dog")]
    soundfile.write("call-1.wav", np.column_stack(channels[::-1]), beeps.RATE)
    options = ("--turns", "--channel-names", "Ann,Bob", "--format", "vtt")
    expected = run(*TRANSCRIBE_BEEPS, "call-1.wav", *options).out
    assert "<v Bob>a cat" in expected
    run("emit", "call-1.wav", "--model", "model", "--channels", "-o", "channels.npz")
    assert run("decode", "channels.npz", *options).out == expected

    run("emit", "call-1.wav", "--model", "model", "-o", "mixed.npz")
    assert "call-1: is not one channel of a recording" in run("decode", "mixed.npz", *options).err


def test_channels_are_transcribed_separately(run):
    channels = [beeps.synthesise_beeps("a cat ."), beeps.synthesise_beeps(". a dog")]
    soundfile.write("call.wav", np.column_stack(channels), beeps.RATE)
    command = (*TRANSCRIBE_BEEPS, "call.wav", "--channels")
    assert run(*command).out == "call-1 a cat\ncall-2 a dog\n"
    ctm_rows = [line.split() for line in run(*command, "--format=ctm").out.splitlines()]
    assert [(recording_id, channel, word) for recording_id, channel, _, _, word, _ in ctm_rows] == [
        ("call", "1", "a"),
        ("call", "1", "cat"),
        ("call", "2", "a"),
        ("call", "2", "dog"),
    ]


def test_damaged_file_has_one_notice_for_all_its_channels_and_spans(run):
    samples = beeps.synthesise_beeps("a cat . the dog . . . .")
    soundfile.write("call.wav", np.column_stack([samples, samples]), beeps.RATE)
    os.truncate("call.wav", os.path.getsize("call.wav") - 2 * beeps.RATE)
    entries = [{"audio_filepath": "call.wav", "offset": offset} for offset in (0, 1.5)]
    Path("m.jsonl").write_text("\n".join(map(json.dumps, entries)))
    result = run(*TRANSCRIBE_BEEPS, "m.jsonl", "--channels")
    assert (result.status, result.out.count("the dog")) == (0, 4)
    [notice] = result.err.splitlines()
    assert notice.startswith("call.wav: the audio is cut off")
    assert "0.50 s that its header declares" in notice


def test_damage_notice_follows_the_line_of_its_transcript(run, monkeypatch):
    beeps.save_beeps("cut.wav", "a cat . . . .")
    os.truncate("cut.wav", os.path.getsize("cut.wav") - beeps.RATE)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", sys.stdout)
        result = run(*TRANSCRIBE_BEEPS, "cut.wav")
    assert result.out.startswith("a cat\ncut.wav: the audio is cut off")


def test_track_selects_the_audio_track(run):
    beeps.save_beeps("1.wav", "a cat")
    beeps.save_beeps("2.wav", "a dog")
    run_ffmpeg("-i", "1.wav", "-i", "2.wav", "-map", 0, "-map", 1, "-c:a", "flac", "x.mka")
    assert run(*TRANSCRIBE_BEEPS, "x.mka").out == "a cat\n"
    assert run(*TRANSCRIBE_BEEPS, "x.mka", "--track", 2).out == "a dog\n"
    assert "--track 3 does not exist" in run(*TRANSCRIBE_BEEPS, "x.mka", "--track", 3).err
