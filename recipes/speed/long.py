"""Measures long-form recognition: concatenated clips, sounds without speech, and hours of audio."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import soundfile
from more_itertools import chunked
from processes import KILOBYTES_PER_GIGABYTE
from reporting import MarkdownTable, compute_wer
from sounds import SOUND_GENERATORS, synthesise_sound
from speech import SAMPLE_RATE, list_references, read_samples

import asrlm
from asrlm.audio.reading import resample
from asrlm.data.utterance import Utterance
from asrlm.utils.arrays import Array

_GAP_RANGE_SECONDS = (0.2, 3)
_SIGNAL_TO_NOISE_DB = 10
_DRIFT_WORD_COUNT = 100  # Timing drift is measured on this many words at a recording's end.

_SOUND_SECONDS = 10
_SHORT_SOUND_SECONDS = 2
_SOUND_END_MARGIN_SECONDS = 0.1  # A word that starts this close to a sound's end is the speech's.
_MUSIC_START_SECONDS = 40
_MAX_SHORT_CLIP_SECONDS = 5

_FILE_SAMPLE_RATE = 44100  # Not the model's rate, so that the command also resamples.


class WordOnset(NamedTuple):
    """A word and its start time in seconds."""

    text: str
    start: float


def concatenate_clips(clips: Sequence[Array], gaps: Sequence[Array]) -> tuple[Array, list[int]]:
    """Return the clips concatenated, each after its gap, and the first sample of each clip."""
    parts = [part for gap_and_clip in zip(gaps, clips, strict=True) for part in gap_and_clip]
    part_ends = np.cumsum([len(part) for part in parts])
    gap_ends = part_ends[::2]
    return np.concatenate(parts), gap_ends.tolist()


def list_word_onsets(transcript: asrlm.Transcript, offset_seconds: float = 0) -> list[WordOnset]:
    """Return the transcript's words with offset_seconds added to their start times."""
    return [WordOnset(word.text, word.start + offset_seconds) for word in transcript.words]


def compute_final_drift(actual: Sequence[WordOnset], expected: Sequence[WordOnset]) -> Array:
    """Return the absolute start-time errors in seconds of the last words that match in text."""
    actual, expected = actual[-_DRIFT_WORD_COUNT:], expected[-_DRIFT_WORD_COUNT:]
    matcher = SequenceMatcher(
        a=[word.text for word in actual], b=[word.text for word in expected], autojunk=False
    )
    errors = [
        actual[actual_index + offset].start - expected[expected_index + offset].start
        for actual_index, expected_index, length in matcher.get_matching_blocks()
        for offset in range(length)
    ]
    return np.abs(errors)


def report_joining(recognizer: asrlm.Recognizer, clips: list[Array], reference: str) -> None:
    """Print the WER of the clips separately and as one recording, and the latter's timing drift."""
    table = MarkdownTable(
        "Joined with", "WER %, clips", "WER %, joined", "Drift in seconds: median", "Maximum"
    )

    def print_comparison(
        title: str, recording: Array, clip_starts: list[int], transcripts: list[asrlm.Transcript]
    ) -> None:
        """Compare the recording's transcript with the `transcripts` of its clips."""
        joined_transcript = recognizer.transcribe(recording, SAMPLE_RATE)
        expected_onsets = [
            onset
            for transcript, start in zip(transcripts, clip_starts, strict=True)
            for onset in list_word_onsets(transcript, start / SAMPLE_RATE)
        ]
        drift = compute_final_drift(list_word_onsets(joined_transcript), expected_onsets)
        clips_text = " ".join(transcript.text for transcript in transcripts)
        wers = [compute_wer([reference], [text]) for text in (clips_text, joined_transcript.text)]
        table.print_row(title, *wers, np.median(drift), drift.max())

    gap_seconds = np.random.default_rng(0).uniform(*_GAP_RANGE_SECONDS, len(clips))
    gaps = [synthesise_sound("silence", seconds) for seconds in gap_seconds]
    transcripts = list(recognizer.transcribe_all(clips, SAMPLE_RATE))
    print_comparison("no gaps", *concatenate_clips(clips, [gap[:0] for gap in gaps]), transcripts)
    recording, clip_starts = concatenate_clips(clips, gaps)
    print_comparison("silences", recording, clip_starts, transcripts)

    speech_level = np.median([clip.std() for clip in clips])
    noise_level = speech_level * 10 ** (-_SIGNAL_TO_NOISE_DB / 20)
    recording += synthesise_sound("pink noise", len(recording) / SAMPLE_RATE, level=noise_level)
    noisy_clips = [
        recording[start : start + len(clip)] for start, clip in zip(clip_starts, clips, strict=True)
    ]
    transcripts = list(recognizer.transcribe_all(noisy_clips, SAMPLE_RATE))
    print_comparison("silences and noise", recording, clip_starts, transcripts)


def report_hallucinations(
    recognizer: asrlm.Recognizer, clips: list[Array], music_paths: Sequence[str]
) -> None:
    """Print the words recognised in each sound: alone, for 2 and 10 seconds, and between clips."""
    sounds = {kind: synthesise_sound(kind, _SOUND_SECONDS, seed=2) for kind in SOUND_GENERATORS}
    for path in music_paths:
        excerpt = Utterance("", path, _MUSIC_START_SECONDS, _MUSIC_START_SECONDS + _SOUND_SECONDS)
        sounds[Path(path).stem] = read_samples(excerpt)
    short_clips = [clip for clip in clips if len(clip) < _MAX_SHORT_CLIP_SECONDS * SAMPLE_RATE]
    if not short_clips:
        raise click.ClickException(f"--sounds needs a clip of under {_MAX_SHORT_CLIP_SECONDS} s")
    table = MarkdownTable(
        "Sound", "Text alone", "Text between clips", "Words of the clips", "With the sound"
    )
    clip_pairs = chunked(cycle(short_clips), 2)
    for (name, sound), (first_clip, second_clip) in zip(sounds.items(), clip_pairs, strict=False):
        short_sound = sound[: _SHORT_SOUND_SECONDS * SAMPLE_RATE]
        sound_between_clips = np.concatenate([first_clip, sound, second_clip])
        recordings = [short_sound, sound, sound_between_clips, first_clip, second_clip]
        short_alone, long_alone, between, first_speech, second_speech = recognizer.transcribe_all(
            recordings, SAMPLE_RATE
        )

        # The times of these words are relative to the start of the sound.
        onsets = list_word_onsets(between, -len(first_clip) / SAMPLE_RATE)
        max_start = _SOUND_SECONDS - _SOUND_END_MARGIN_SECONDS
        hallucinated_words = [word.text for word in onsets if 0 < word.start < max_start]
        count_without_sound = len(first_speech.words) + len(second_speech.words)
        count_with_sound = len(onsets) - len(hallucinated_words)
        texts = f"{short_alone.text} {long_alone.text}", " ".join(hallucinated_words)
        table.print_row(name, *texts, count_without_sound, count_with_sound)


def read_peak_gigabytes(process_id: int) -> float | None:
    """Return a Linux process's peak resident memory, or None if the process has exited."""
    _, _, remainder = Path(f"/proc/{process_id}/status").read_text().partition("VmHWM:")
    return int(remainder.split()[0]) / KILOBYTES_PER_GIGABYTE if remainder else None


def report_memory(clips: list[Array], model: str, hours: float) -> None:
    """Run `asrlm transcribe` on the clips repeated for hours; print its memory, time and drift.

    The memory is read as each line of CTM appears, which needs Linux.
    """
    period = np.concatenate(clips)  # The audio that is repeated.
    period_seconds = len(period) / SAMPLE_RATE
    period_count = round(hours * 3600 * SAMPLE_RATE / len(period))
    words_by_period: list[list[WordOnset]] = [[] for _ in range(period_count)]
    peak_gigabytes_by_period = {}
    first_text_seconds = 0.0
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        with soundfile.SoundFile(file.name, "w", _FILE_SAMPLE_RATE, channels=1) as recording:
            resampled_period = resample(period, SAMPLE_RATE, _FILE_SAMPLE_RATE).clip(-1, 1)
            for _ in range(period_count):
                recording.write(resampled_period)
        arguments = ["transcribe", file.name, "--format=ctm", "--model", model]
        command = [sys.executable, "-m", "asrlm", *arguments]
        start_time = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            for ctm_line in process.stdout:
                _, _, start, _, text, _ = ctm_line.split()
                period_index = int(float(start) // period_seconds)
                onset = WordOnset(text.decode(), float(start) % period_seconds)
                words_by_period[period_index].append(onset)
                if peak_gigabytes := read_peak_gigabytes(process.pid):
                    peak_gigabytes_by_period[period_index] = peak_gigabytes
                first_text_seconds = first_text_seconds or time.monotonic() - start_time

    drift = compute_final_drift(words_by_period[-1], words_by_period[0])
    cpu_seconds = os.times().children_user + os.times().children_system
    print(
        f"{period_count * period_seconds / 3600:.2f} hours in {cpu_seconds:.0f} CPU s; "
        f"first text after {first_text_seconds:.0f} s"
    )
    peaks = [f"{peak:.2f}" for peak in peak_gigabytes_by_period.values()]
    print(f"peak GB after each {period_seconds / 60:.0f} minutes:", *peaks)
    print("words in each:", *map(len, words_by_period))
    print(f"last 100 words' starts: median error {np.median(drift):.2f} s, worst {drift.max():.2f}")


@click.command()
@click.argument("corpus", metavar="DIRECTORY|MANIFEST")
@click.argument("music_paths", metavar="[MUSIC]...", nargs=-1)
@click.option("--model", default="default", metavar="NAME", help="The acoustic model.")
@click.option("--sounds", "use_sounds", is_flag=True, help="Test for hallucinated text.")
@click.option("--hours", type=float, help="Repeat the clips, and measure peak memory.")
def main(
    corpus: str, music_paths: tuple[str, ...], model: str, use_sounds: bool, hours: float | None
) -> None:
    """Compare a corpus's clips with their concatenation, or run the test that an option selects.

    With --sounds, an excerpt of each MUSIC file is tested besides the synthetic sounds.
    """
    utterances = asrlm.find_utterances(corpus)
    clips = [read_samples(utterance) for utterance in utterances]
    if hours:
        report_memory(clips, model, hours)
    elif use_sounds or music_paths:
        report_hallucinations(asrlm.Recognizer(model), clips, music_paths)
    else:
        reference = " ".join(list_references(utterances))
        report_joining(asrlm.Recognizer(model), clips, reference)


if __name__ == "__main__":
    main()
