"""Reading and resampling arrays, and files that libsndfile writes."""

import io

import numpy as np
import pytest
import soundfile
import torch

import asrlm
from asrlm.audio.reading import (
    iter_audio_blocks,
    iter_recordings,
    read_audio,
    resample,
    resample_blocks,
)
from tests.audio.helpers import UnseekableFile, read_with_notice
from tests.helpers import SAMPLE, require_shared_data

SUFFIXES = ["wav", "flac", "mp3", "ogg"]


def make_tone(rate, seconds):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("rate", "channel_count"), [(8000, 1), (44100, 2)])
def test_read_audio_handles_any_format_rate_and_channels(tmp_path, suffix, rate, channel_count):
    path = tmp_path / f"x.{suffix}"
    soundfile.write(path, np.stack([make_tone(rate, 15)] * channel_count, axis=1), rate)
    samples, actual_rate = read_audio(path)
    actual = resample(samples, actual_rate, 16000)
    assert len(actual) == 15 * 16000
    assert np.abs(actual - make_tone(16000, 15))[2000:-2000].max() < 0.1


@pytest.mark.parametrize(
    "subtype", ["ULAW", "ALAW", "PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"]
)
def test_read_audio_handles_every_wav_encoding(tmp_path, subtype):
    expected = make_tone(8000, 1)
    soundfile.write(tmp_path / "x.wav", np.c_[expected, expected], 8000, subtype)
    for audio in (tmp_path / "x.wav", UnseekableFile((tmp_path / "x.wav").read_bytes())):
        np.testing.assert_allclose(read_audio(audio)[0], expected, atol=0.02)


@pytest.mark.parametrize("file_format", ["WAV", "RF64", "W64", "NIST", "FLAC", "MP3", "OGG"])
def test_read_audio_matches_libsndfile(tmp_path, file_format):
    path = tmp_path / "x"
    soundfile.write(path, *soundfile.read(SAMPLE), format=file_format)
    expected, rate = soundfile.read(path)
    samples, notice = read_with_notice(path)
    assert not notice
    np.testing.assert_allclose(samples, expected, atol=1e-4)
    np.testing.assert_allclose(read_audio(path, 2, 3)[0], expected[2 * rate : 3 * rate], atol=1e-4)


def test_wav_chunks_after_the_samples_are_not_audio():
    data = SAMPLE.read_bytes() + b"LIST\x10\0\0\0" + 16 * b"x"
    samples, notice = read_with_notice(UnseekableFile(2 * data))
    assert np.array_equal(samples, np.tile(read_audio(SAMPLE)[0], 2))
    assert not notice


def test_samples_that_are_not_finite_become_silence(tmp_path):
    samples = make_tone(16000, 2)
    samples[16000:24001] = np.nan
    soundfile.write(tmp_path / "x.wav", samples, 16000, "FLOAT")
    actual, notice = read_with_notice(tmp_path / "x.wav")
    np.testing.assert_allclose(actual, np.nan_to_num(samples), atol=1e-6)
    assert notice == "skipped damaged or missing audio from 1.00 to 1.50 s"


def test_path_with_offset_reads_one_entry_of_kaldi_archive(tmp_path):
    data = SAMPLE.read_bytes()
    (tmp_path / "wav.ark").write_bytes(b"u1 " + data + b"utterance2 " + data)
    for offset in (3, len(data) + 14):
        samples, notice = read_with_notice(f"{tmp_path}/wav.ark:{offset}")
        assert np.array_equal(samples, read_audio(SAMPLE)[0])
        assert not notice
    with pytest.raises(asrlm.InputError, match="no data from byte 9999999 on"):
        read_audio(f"{tmp_path}/wav.ark:9999999")


def test_long_pipe_is_read_whole_while_its_start_is_discarded():
    expected = np.random.default_rng(0).normal(size=5_000_000).astype(np.float32)
    file = io.BytesIO()
    soundfile.write(file, expected, 16000, "FLOAT", format="WAV")
    assert np.array_equal(read_audio(UnseekableFile(file.getvalue()))[0], expected)


def test_wav_pipe_of_unknown_length_is_decoded_as_it_arrives():
    data = bytearray(SAMPLE.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    pipe = UnseekableFile(data)
    decoded_seconds = 0
    for samples, rate in iter_audio_blocks(pipe):
        decoded_seconds += len(samples) / rate
        received_seconds = pipe.file.tell() / 2 / rate
        assert received_seconds - decoded_seconds < 0.25


def test_every_form_of_audio_gives_the_same_samples():
    expected, rate = read_audio(SAMPLE)
    integers = (expected * 32768).astype(np.int16)
    tensor = torch.tensor(expected, requires_grad=True)
    data = SAMPLE.read_bytes()
    for arguments in [
        (data,),
        (bytearray(data),),
        (io.BytesIO(data),),
        (UnseekableFile(data),),
        (tensor, torch.tensor(rate)),
        (tensor.bfloat16(), float(rate)),
        (tensor[None, None], rate),
        (integers.tolist(), rate),
        (integers.astype(">i2"), rate),
        (integers.astype(np.int32) << 16, rate),
        (((integers >> 8) + 128).astype(np.uint8), rate),
        (rate, integers),
        ((rate, integers),),
        ((expected, rate),),
        ({"array": expected, "sampling_rate": rate},),
    ]:
        arrays, rates = zip(*iter_audio_blocks(*arguments), strict=True)
        np.testing.assert_allclose(np.concatenate(arrays), expected, atol=0.008)
        assert set(rates) == {rate}


def test_invalid_arguments_are_named():
    samples = np.zeros(100)
    for arguments, message in [
        ((samples,), "`rate`"),
        ((samples, 16), "`rate`"),
        ((SAMPLE, "small"), "`rate`"),
        (((samples, 8000), 16000), "`rate`"),
        ((None,), "`audio`"),
        ((["a.wav", "b.wav"],), "`audio`"),
        ((np.zeros((2, 3, 4)), 8000), "`audio`"),
        ((io.StringIO("x"),), "`audio`: .*text mode"),
        ((b"",), "`audio`: the file is empty"),
    ]:
        with pytest.raises(asrlm.InputError, match=message):
            next(iter_audio_blocks(*arguments))


def test_header_with_thousands_of_channels_is_rejected():
    header = b".snd" + np.array([24, 10**6, 3, 16000, 44801], ">u4").tobytes()
    with pytest.raises(asrlm.InputError, match="damaged"):
        read_audio(header + bytes(10**6))


def test_iter_recordings_does_not_split_one_recording():
    for audio in (SAMPLE, b"RIFF", io.BytesIO(b"a\nb"), np.zeros(9), (np.zeros(9), 8000)):
        assert len(list(iter_recordings(audio))) == 1
    assert len(list(iter_recordings(np.array(["a.wav", "b.wav"])))) == 2


def test_read_audio_does_not_report_real_files_as_truncated():
    paths = [
        *require_shared_data("audio/common-voice").glob("*.mp3"),
        *require_shared_data("audio/an4/test").glob("*.ogg"),
    ]
    for path in paths[::5]:
        samples, notice = read_with_notice(path)
        assert not notice
        assert len(samples) / 16000 == pytest.approx(soundfile.info(path).duration, abs=0.1)


def test_read_audio_does_not_cancel_channels_of_opposite_polarity(tmp_path):
    expected = make_tone(8000, 1)
    soundfile.write(tmp_path / "x.wav", np.c_[expected, -expected], 8000)
    assert read_audio(tmp_path / "x.wav")[0] == pytest.approx(expected, abs=1e-3)


def test_resample_blocks_matches_resample():
    samples = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    blocks = [(block, 44100) for block in np.array_split(samples, 7)]
    actual = np.concatenate(list(resample_blocks(blocks, 16000)))
    np.testing.assert_allclose(actual, resample(samples, 44100, 16000), atol=1e-5)
