"""Finding the utterances of a corpus directory."""

import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import av
import numpy as np
import pytest

from asrlm.data.discovery import find_utterances
from tests.beeps import RATE, TRANSCRIBE_BEEPS, save_beeps, synthesise_beeps


def test_find_utterances_reads_librispeech_text_and_speaker(tmp_path):
    chapter_directory = tmp_path / "dev" / "19" / "198"
    save_beeps(chapter_directory / "19-198-0001.flac", "a")
    (chapter_directory / "19-198.trans.txt").write_text("19-198-0001 A CAT\n")
    (utterance,) = find_utterances(str(tmp_path / "dev"))
    assert (utterance.id, utterance.text, utterance.speaker) == ("19-198-0001", "A CAT", "19")


def save_encoded_beeps(path, container_format, codec):
    frame = av.AudioFrame.from_ndarray(synthesise_beeps("a cat")[None], "flt", "mono")
    frame.sample_rate = RATE
    with av.open(str(path), "w", format=container_format) as container:
        stream = container.add_stream(codec, rate=48000)
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize(
    ("name", "container_format", "codec"),
    [
        ("a.ts", "mpegts", "mp2"),
        ("a.dat", "mp3", "mp3"),
        ("a", "adts", "aac"),
        ("a.qta", "mov", "aac"),
        ("a.bwf", "wav", "pcm_s16le"),
        ("a.part", "webm", "libopus"),
        ("a.txt", "flac", "flac"),
    ],
)
def test_directory_scan_finds_audio_by_content(tmp_path, name, container_format, codec):
    save_encoded_beeps(tmp_path / name, container_format, codec)
    assert [utterance.id for utterance in find_utterances(tmp_path)] == ["a"]


def test_directory_scan_counts_other_files_in_one_notice(run, beep_network):
    save_beeps("clips/a.wav", "a dog")
    save_encoded_beeps("a.mp3", "mp3", "mp3")
    with zipfile.ZipFile("clips/archive", "w") as archive, tarfile.open("clips/b.tar", "w") as tar:
        archive.write("a.mp3")
        tar.add("a.mp3")
    Path("clips/code.ts").write_text("export const a = 1;\n")
    Path("clips/list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.wav\n")
    Path("clips/image.pgm").write_bytes(b"P5 2 2 255\n\0\1\2\3")
    Path("clips/random.bin").write_bytes(np.random.default_rng(0).bytes(100_000))
    Path("clips/empty").touch()
    os.mkfifo("clips/pipe")
    result = run(*TRANSCRIBE_BEEPS, "clips")
    assert result == (0, "a dog\n", "clips: skipped 8 files that are not audio, such as archive\n")


def test_directory_scan_skips_transcripts_and_outputs_silently(run, beep_network):
    save_beeps("clips/a.wav", "a dog")
    for name in ("a.txt", "a.wav.txt", "a.TextGrid", "x.ctm.gz", "README", "Thumbs.db"):
        Path("clips", name).write_text("x\n")
    for options in ("--format kaldi -o clips/hyp.txt", "--format srt -o clips", "--lattices clips"):
        assert run(*TRANSCRIBE_BEEPS, "clips", *options.split()).err == ""


def test_colliding_stems_get_readable_ids_and_file_names(run, beep_network):
    directory = Path("clips", "Лекции по истории Средних веков")
    save_beeps(directory / "Неделя 1" / "запись.wav", "a dog")
    shutil.copytree(directory / "Неделя 1", directory / "第2週")
    expected_ids = [
        f"Лекции_по_истории_Средних_веков/{week}/запись.wav" for week in ("Неделя_1", "第2週")
    ]
    Path("refs").write_text("".join(f"{name} a dog\n" for name in expected_ids))

    assert (
        run(*TRANSCRIBE_BEEPS, "clips", "--format=srt", "-o", "out", "--lattices=out").status == 0
    )
    stems = sorted(path.name.partition("~")[0] for path in Path("out").glob("*.srt"))
    assert stems == [name.replace("/", "_") for name in expected_ids]
    assert run("lattice", "best", "out").out == Path("refs").read_text()
