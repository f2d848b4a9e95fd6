"""Reading containers, pipes and other inputs that need FFmpeg to read or to create."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import asrlm
from asrlm.audio.reading import iter_audio_blocks, read_audio
from tests.audio.helpers import (
    NOISE_INPUT,
    NOISE_SECONDS,
    RATE,
    VIDEO_INPUT,
    UnseekableFile,
    encode_noise,
    find_offset,
    read_with_notice,
    run_ffmpeg,
)
from tests.helpers import SAMPLE

FRAGMENTED_MP4 = "mp4 -movflags empty_moov -frag_duration 1000000"
STREAMS = ["flac", "mp3", "aac", "ogg", "opus", "webm -live 1", "ts -c:a aac", FRAGMENTED_MP4]


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "opus", "m4a", "mkv", "aac"])
def test_read_audio_segment_is_aligned_with_whole_file(tmp_path, suffix):
    rate = 48000
    path = tmp_path / f"x.{suffix}"
    run_ffmpeg(*NOISE_INPUT, "-ar", rate, path)
    samples, _ = read_audio(path)
    segment, _ = read_audio(path, start=5, end=6.5)
    assert len(segment) == 1.5 * rate
    tolerance = rate / 1000 if suffix == "mkv" else 0  # Its timestamps are in milliseconds.
    assert find_offset(samples, segment) == pytest.approx(5 * rate, abs=tolerance)


@pytest.mark.parametrize("specification", [*STREAMS, "wav", "aiff", "caf", "wma", "m4a"])
def test_concatenated_files_of_different_rates_are_read_whole(tmp_path, specification):
    parts = [encode_noise(specification + extra) for extra in ("", " -ar 48000 -ac 2")]
    last_part, notice = read_with_notice(parts[1])
    assert not notice
    path = tmp_path / "joined"
    path.write_bytes(b"".join(parts))
    for audio in (UnseekableFile(path.read_bytes()), path):
        samples, notice = read_with_notice(audio)
        assert not notice
        assert len(samples) / RATE == pytest.approx(2 * NOISE_SECONDS, abs=0.3)
        offset = find_offset(samples[20 * RATE :], last_part[10 * RATE : 11 * RATE])
        assert offset / RATE == pytest.approx(2, abs=0.25)
    segment, _ = read_with_notice(path, 15, 16)
    assert find_offset(samples[13 * RATE :], segment) == 2 * RATE


@pytest.mark.parametrize("is_zeroed", [True, False])
@pytest.mark.parametrize("specification", [*STREAMS, "m4a", "flv -c:a aac", "wav -c:a mp3"])
def test_damage_is_reported_and_later_audio_keeps_its_time(specification, is_zeroed):
    data = encode_noise(f"{specification} -cluster_time_limit 1000")
    expected, _ = read_with_notice(data)
    start, size = len(data) * 4 // 10, len(data) // 10
    filler = bytes(size) if is_zeroed else np.random.default_rng(0).bytes(size)
    damaged = data[:start] + filler + data[start + size :]
    for audio in (damaged, UnseekableFile(damaged)):
        samples, notice = read_with_notice(audio)
        assert re.match(r"skipped damaged or missing audio from [345]\.\d+ to [4-7]\.", notice)
        offset = find_offset(samples.clip(-1, 1)[7 * RATE :], expected[10 * RATE : 11 * RATE])
        assert offset / RATE == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(
    "specification",
    [
        *STREAMS,
        "wav",
        "aiff",
        "webm",
        "mp3 -write_xing 0",
        "m4a -movflags faststart",
        "ac3 -ar 32000",
    ],
)
def test_truncated_file_gives_its_audio_and_a_notice(specification):
    data = encode_noise(specification)
    samples, notice = read_with_notice(data[: len(data) * 55 // 100 + 7])
    assert 4.5 < len(samples) / RATE < 7.5
    assert f"cut off or damaged at {len(samples) / RATE:.2f} s" in notice


@pytest.mark.parametrize("suffix", ["flac", "opus", "mp3", "webm"])
def test_damage_at_the_start_is_reported(suffix):
    data = encode_noise(suffix)
    start, size = {"flac": 8400, "opus": 200, "mp3": 45, "webm": 600}[suffix], len(data) // 10
    samples, notice = read_with_notice(data[:start] + bytes(size) + data[start + size :])
    assert notice.startswith("skipped damaged or missing audio from 0.0")
    assert len(samples) / RATE == pytest.approx(NOISE_SECONDS, abs=0.2)


@pytest.mark.parametrize(
    "specifications",
    [
        ("wav", "mp3"),
        ("wav", "aac"),
        ("m4a", "flac"),
        ("m4a", "mp3 -id3v2_version 0"),
        ("ogg", "opus"),
        ("ogg", "mp3"),
        ("mp3", "wav", "flac", "ac3 -ar 32000", "ogg"),
        ("mp3", "aac", "mp3 -id3v2_version 0"),
        ("ts -c:a aac", "ts -c:a aac -mpegts_start_pid 300", "ts -c:a mp2"),
        ("ts", "ts -mpegts_service_id 5 -mpegts_start_pid 300", "mp3"),
    ],
)
def test_concatenated_files_can_have_different_formats(specifications):
    data = b"".join(encode_noise(item) for item in specifications)
    for audio in (data, UnseekableFile(data)):
        samples, notice = read_with_notice(audio)
        assert len(samples) / RATE == pytest.approx(len(specifications) * NOISE_SECONDS, abs=0.3)
        assert not notice


@pytest.mark.parametrize("specification", ["mp3 -q:a 4", "mp4 -c:a libopus"])
def test_audio_keeps_its_time_after_damage_at_a_variable_bit_rate(specification):
    data = encode_noise(f"{specification} -af volume=gt(t\\,5):eval=frame")
    expected, _ = read_with_notice(data)
    start, size = len(data) // 2, len(data) // 5
    damaged = data[:start] + np.random.default_rng(0).bytes(size) + data[start + size :]
    samples, notice = read_with_notice(damaged)
    assert notice.startswith("skipped damaged")
    offset = find_offset(samples.clip(-1, 1)[10 * RATE :], expected[11 * RATE : -RATE // 2])
    assert offset / RATE == pytest.approx(1, abs=0.1)


def test_container_data_after_the_last_packet_is_not_another_file():
    transport_stream = encode_noise("ts -c:a aac -af apad=pad_dur=1")
    tables = transport_stream[: 3 * 188]
    mp4 = encode_noise("mp4 -c:a mp3")
    frames = encode_noise("mp3")
    unused_box = (len(frames) + 8).to_bytes(4) + b"free" + frames
    for data, trailer in ((transport_stream, tables), (mp4, unused_box)):
        samples, notice = read_with_notice(data + trailer)
        assert (len(samples), notice) == (len(read_with_notice(data)[0]), "")


def test_bytes_that_were_not_decoded_are_reported():
    data = encode_noise("webm -live 1")
    _, notice = read_with_notice(data + b"\x01" * 50000)
    assert re.search(r"the next 500\d\d bytes cannot be decoded", notice)


@pytest.mark.parametrize(
    ("suffix", "muxer", "rate"),
    [
        ("ul", "mulaw", 8000),
        ("alaw", "alaw", 8000),
        ("sln16", "s16le", 16000),
        ("g722", "g722", 16000),
    ],
)
def test_headerless_file_has_the_rate_of_its_suffix(tmp_path, suffix, muxer, rate):
    path = tmp_path / f"noise.{suffix}"
    run_ffmpeg(*NOISE_INPUT, "-f", muxer, "-ar", rate, path)
    samples, actual_rate = read_audio(path)
    assert (len(samples), actual_rate) == (NOISE_SECONDS * rate, rate)


@pytest.mark.parametrize("muxer", ["aiff", "au", "avi", "caf", "flac", "matroska", "w64", "wav"])
def test_file_that_was_written_to_a_pipe_is_clean(muxer):
    data = run_ffmpeg(*NOISE_INPUT, "-f", muxer, "-")
    for audio in (data, UnseekableFile(data)):
        samples, notice = read_with_notice(audio)
        assert len(samples) / RATE == pytest.approx(NOISE_SECONDS, abs=0.1)
        assert not notice


def test_mp4_without_its_index_is_an_error():
    with pytest.raises(asrlm.InputError, match="index of the MP4 file is missing"):
        read_audio(encode_noise("m4a")[:20000])


@pytest.mark.parametrize("specification", ["mp3 -write_xing 0", "aac", "flac"])
def test_tags_between_and_after_files_are_not_damage(specification):
    data = encode_noise(specification)
    id3v1 = b"TAG" + "Café".encode("latin-1").ljust(125)
    id3v2 = b"ID3\3\0\0\0\1\0\0" + np.random.default_rng(0).bytes(1 << 14)
    samples, notice = read_with_notice(data + id3v1 + id3v2 + data + id3v1)
    assert not notice
    assert len(samples) == 2 * len(read_with_notice(data)[0])


@pytest.mark.parametrize("suffix", ["wav", "flac", "m4a", "mkv"])
def test_tags_need_not_be_utf8(suffix):
    data = encode_noise(f"{suffix} -metadata title=Caf\udce9")
    assert b"Caf\xe9" in data
    assert not read_with_notice(data)[1]


def test_jump_of_days_in_timestamps_inserts_no_silence():
    data = encode_noise("mka -c:a pcm_s16le -af asetpts=PTS+gte(T\\,6)*300000/TB")
    samples, notice = read_with_notice(data)
    assert len(samples) == NOISE_SECONDS * RATE
    assert notice.startswith("ignored a jump of 300000 s in the timestamps at 6.")


def test_read_audio_preserves_delay_of_audio_track(tmp_path):
    path = tmp_path / "x.mkv"
    run_ffmpeg(*VIDEO_INPUT, "-itsoffset", 2, "-i", SAMPLE, "-c:v", "mpeg4", "-c:a", "flac", path)
    samples, notice = read_with_notice(path)
    assert (find_offset(samples, read_audio(SAMPLE)[0]), notice) == (2 * RATE, "")


def test_read_audio_rejects_video_without_audio_track(tmp_path):
    run_ffmpeg(*VIDEO_INPUT, "-c:v", "mpeg4", tmp_path / "x.mp4")
    with pytest.raises(asrlm.InputError, match="no audio track"):
        read_audio(tmp_path / "x.mp4")


def test_silent_track_is_read_only_on_request(tmp_path):
    path = tmp_path / "x.mkv"
    silence = ("-f", "lavfi", "-t", 4, "-i", "anullsrc=r=16000")
    run_ffmpeg(*silence, "-i", SAMPLE, "-map", 0, "-map", 1, "-c:a", "flac", path)
    expected, _ = read_audio(SAMPLE)
    for audio in (path, UnseekableFile(path.read_bytes())):
        samples, notice = read_with_notice(audio)
        assert np.array_equal(samples, expected)
        assert notice == "audio track 1 is silent, so `track=2` was used"
    assert not read_audio(path, track=1)[0].any()
    assert not read_with_notice(path, track=2)[1]
    for track in (0, 3, "2"):
        with pytest.raises(asrlm.InputError, match="`track"):
            read_audio(path, track=track)


@pytest.mark.parametrize("specification", ["wav", "mp3", "flac", "opus", "webm", FRAGMENTED_MP4])
def test_pipe_is_decoded_before_it_ends(specification):
    data = encode_noise(specification)
    pipe = UnseekableFile(data)
    next(iter_audio_blocks(pipe))
    assert pipe.file.tell() < len(data) / 2


def test_read_audio_reads_whole_mp3_without_xing_header(tmp_path):
    options = "-ss 0.5 -af apad=whole_dur=20 -q:a 2 -write_xing 0"
    run_ffmpeg("-i", SAMPLE, *options.split(), tmp_path / "x.mp3")
    assert len(read_audio(tmp_path / "x.mp3")[0]) / 16000 == pytest.approx(19.5, abs=0.2)


@pytest.mark.parametrize(
    ("file_name", "playlist"),
    [
        ("x.ffconcat", "ffconcat version 1.0\nfile speech.aac\n"),
        ("x.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nspeech.aac\n#EXT-X-ENDLIST\n"),
    ],
)
def test_read_audio_does_not_follow_playlists_or_protocols(
    tmp_path, monkeypatch, file_name, playlist
):
    monkeypatch.chdir(tmp_path)
    run_ffmpeg("-i", SAMPLE, "speech.aac")
    Path(file_name).write_text(playlist)
    for path in (file_name, "concat:speech.aac", "file:speech.aac"):
        with pytest.raises(asrlm.InputError, match=r"known format|No such file"):
            read_audio(path)


@pytest.mark.parametrize("declared_length", [None, 0, 20000, 10**6, 0x7FFFF000, 0xFFFFFFFF])
def test_read_audio_reads_whole_wav_from_pipe_or_with_wrong_length(tmp_path, declared_length):
    contents = bytearray(SAMPLE.read_bytes())
    if declared_length is not None:  # These are the sizes of the RIFF and data chunks.
        contents[4:8] = contents[40:44] = declared_length.to_bytes(4, "little")
    (tmp_path / "x.wav").write_bytes(contents)
    expected, _ = read_audio(SAMPLE)
    with subprocess.Popen(["cat", tmp_path / "x.wav"], stdout=subprocess.PIPE) as writer:
        for path in (f"/dev/fd/{writer.stdout.fileno()}", tmp_path / "x.wav"):
            assert np.array_equal(read_audio(path)[0], expected)
