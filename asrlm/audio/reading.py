"""Reading audio files and arrays as mono float32 samples, whole or in blocks, and resampling."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import TypeGuard

import numpy as np
import soxr

from asrlm.audio.defects import DefectHandler, describe_defects, log_defects
from asrlm.audio.reader import AudioReader, open_audio
from asrlm.audio.samples import (
    BLOCK_SAMPLES,
    is_sample_vector,
    mix_down,
    to_channels,
    validate_rate,
)
from asrlm.audio.sources import EncodedAudio, get_source_name, open_binary_input
from asrlm.data.utterance import Utterance
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import is_special_file

AudioBlock = tuple[Array, int]  # Mono float32 samples, and their sample rate in Hz.

# Manifests round durations, so a segment that ends this close to the end of its file extends to it.
_END_TOLERANCE_SECONDS = 0.1


def read_audio(
    audio: EncodedAudio,
    start: float = 0.0,
    end: float | None = None,
    channel: int | None = None,
    *,
    track: int | None = None,
    on_defects: DefectHandler = log_defects,
) -> AudioBlock:
    """Return the mono float32 samples from start to end (in seconds), and their sample rate.

    Channels and audio tracks are numbered from 1. With `channel=None`, all are mixed down. If audio
    is damaged or missing, `on_defects` is called once.
    """
    blocks = _iter_file_blocks(audio, start, end, channel, track, on_defects)
    arrays, rates = zip(*blocks, strict=True)
    return np.concatenate(arrays), rates[0]


def read_utterance(
    utterance: Utterance, *, track: int | None = None, on_defects: DefectHandler = log_defects
) -> AudioBlock:
    """Return the mono float32 samples of an utterance, and their sample rate."""
    span = utterance.start, utterance.end, utterance.channel
    return read_audio(utterance.path, *span, track=track, on_defects=on_defects)


def iter_audio_blocks(
    audio: object,
    rate: int | None = None,
    *,
    track: int | None = None,
    on_defects: DefectHandler = log_defects,
) -> Iterator[AudioBlock]:
    """Yield the blocks of an encoded file, of an utterance, or of samples whose rate is `rate`."""
    audio, unchecked_rate = unpack_audio(audio, rate)
    if isinstance(audio, Utterance):
        span = audio.start, audio.end, audio.channel
        yield from _iter_file_blocks(audio.path, *span, track, on_defects)
    elif is_encoded_audio(audio):
        yield from _iter_file_blocks(audio, 0.0, None, None, track, on_defects)
    else:
        samples, rate = mix_down(to_channels(audio)), validate_rate(unchecked_rate)
        if track not in (None, 1):
            raise InputError(f"`track={track}` does not exist; samples are one audio track")
        for offset in range(0, len(samples), BLOCK_SAMPLES):
            yield samples[offset : offset + BLOCK_SAMPLES], rate


def iter_recordings(audio: object) -> Iterator[object]:
    """Yield the items of an iterable of recordings, or `audio` itself if it is one recording."""
    is_file = isinstance(audio, Utterance) or is_encoded_audio(audio)
    is_samples = is_sample_vector(audio) or unpack_audio(audio, None)[1] is not None
    if isinstance(audio, Iterable) and not (is_file or is_samples):
        yield from audio
    else:
        yield audio


def is_encoded_audio(audio: object) -> TypeGuard[EncodedAudio]:
    """Return whether `audio` is a path, the bytes of a file or a file object."""
    is_path_or_bytes = isinstance(audio, str | os.PathLike | bytes | bytearray | memoryview)
    return is_path_or_bytes or hasattr(audio, "read")


def unpack_audio(audio: object, rate: object) -> tuple[object, object]:
    """Return (audio, rate) from arguments that can be swapped, or combined in `audio`.

    Libraries return (samples, rate), (rate, samples), or a mapping as Hugging Face's datasets do.
    """
    own_rate = None
    if isinstance(audio, Mapping) and "array" in audio:
        audio, own_rate = audio["array"], audio.get("sampling_rate")
    elif isinstance(audio, tuple) and len(audio) == 2 and sum(map(_is_number, audio)) == 1:
        audio, own_rate = sorted(audio, key=_is_number)
    elif _is_number(audio) and rate is not None and not _is_number(rate):
        audio, rate = rate, audio
    if rate is not None:  # A file has its own rate, so a misplaced argument would be ignored.
        validate_rate(rate)
    if own_rate is None:
        return audio, rate
    if rate is not None and validate_rate(rate) != validate_rate(own_rate):
        raise InputError(f"`rate` is {rate}, but `audio` includes the sample rate {own_rate}")
    return audio, own_rate


def _is_number(value: object) -> bool:
    return isinstance(value, Real)


def split_channels(
    audio: object,
    rate: int | None = None,
    *,
    track: int | None = None,
    on_defects: DefectHandler = log_defects,
) -> list[Iterator[AudioBlock]]:
    """Return what `iter_audio_blocks` yields for each channel alone, to be read in order."""
    audio, unchecked_rate = unpack_audio(audio, rate)
    start, end = 0.0, None
    if isinstance(audio, Utterance):
        start, end, audio = audio.start, audio.end, audio.path
    if not is_encoded_audio(audio):
        channels, rate = to_channels(audio).T, validate_rate(unchecked_rate)
        return [iter_audio_blocks(channel, rate, track=track) for channel in channels]
    if not isinstance(audio, str | os.PathLike) or is_special_file(audio):
        with open_binary_input(audio) as file:  # It is decoded once for each channel.
            audio = file.read()
    with open_audio(audio, track) as reader:
        channel_count = reader.channel_count
    # Every channel has the same defects.
    handlers = [on_defects] + [lambda name, defects: None] * (channel_count - 1)
    return [
        _iter_file_blocks(audio, start, end, channel, track, handler)
        for channel, handler in enumerate(handlers, 1)
    ]


def _iter_file_blocks(
    audio: EncodedAudio,
    start: float,
    end: float | None,
    channel: int | None,
    track: int | None,
    on_defects: DefectHandler,
) -> Iterator[AudioBlock]:
    """Yield the samples that `read_audio` returns, one block at a time."""
    end = math.inf if end is None else end
    with open_audio(audio, track) as reader:
        if channel is not None and not 1 <= channel <= reader.channel_count:
            raise InputError(f"there is no channel {channel}; the file has {reader.channel_count}")
        is_empty = True
        for samples in _iter_span(reader, start, end):
            if len(samples):
                is_empty = False
                yield samples[:, channel - 1] if channel else mix_down(samples), reader.rate
        if is_empty:
            time_range = f" from {start:g} s on" if start else ""
            cause = f": {describe_defects(reader.defects)}" if reader.defects else ""
            raise InputError(f"the file has no samples{time_range}{cause}")
    if defects := [item for item in reader.defects if item.start <= end and item.end >= start]:
        on_defects(get_source_name(audio), defects)


def _iter_span(reader: AudioReader, start: float, end: float) -> Iterator[Array]:
    """Yield the samples [length, channels] from `start` to `end` seconds. Some can be empty."""
    first_sample = round(start * reader.rate)
    end_sample = np.rint(end * reader.rate)
    remainder = []  # The samples after `end`.
    for offset, block in reader.iter_blocks(start, end):
        block_start = max(first_sample - offset, 0)
        block_end = int(min(max(end_sample - offset, 0), len(block)))
        yield block[block_start:block_end]
        if offset + len(block) >= end_sample + _END_TOLERANCE_SECONDS * reader.rate:
            return
        if block_end < len(block):
            remainder.append(block[max(block_start, block_end) :])
    yield from remainder


def resample(samples: Array, rate: int, target_rate: int) -> Array:
    """Return the samples at target_rate. They are not copied if the two rates are equal."""
    return samples if rate == target_rate else soxr.resample(samples, rate, target_rate)


def resample_blocks(blocks: Iterable[AudioBlock], target_rate: int) -> Iterator[Array]:
    """Yield, in blocks, the samples that `resample` would return for the concatenated input."""
    resampler = None
    for samples, rate in blocks:
        if rate != target_rate:
            resampler = resampler or soxr.ResampleStream(rate, target_rate, num_channels=1)
            samples = resampler.resample_chunk(np.ascontiguousarray(samples, np.float32))
        yield samples
    if resampler:
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)
