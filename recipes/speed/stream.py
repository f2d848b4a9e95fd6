"""Streaming recognition: WER against `transcribe`, real-time factor and latency.

The audio is fed without waiting, and a simulated clock gives the times at which a live caller would
receive the results: a block is processed once it has been recorded and the previous one is done.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import click
import numpy as np
from reporting import MarkdownTable, compute_wer
from speech import list_references
from timing import time_call

import asrlm
from asrlm.audio.reading import AudioBlock, read_utterance
from asrlm.pipeline.config import DEFAULT_ENDPOINT_SECONDS

_BLOCK_SECONDS = 0.02
_WARM_UP_SECONDS = 15
_PARTIAL_SECONDS = 0.5


@dataclass
class Measurements:
    """The results of streaming some recordings. Times are in seconds."""

    texts: list[str] = field(default_factory=list)
    compute_seconds: float = 0.0
    # For each utterance that a pause ended: the audio that was fed after its last word, and the
    # time from the recording of that audio to the final text.
    audio_latencies: list[float] = field(default_factory=list)
    compute_latencies: list[float] = field(default_factory=list)


def measure_streams(
    recognizer: asrlm.Recognizer,
    recordings: Sequence[AudioBlock],
    endpoint_seconds: float,
    partial_seconds: float | None,
) -> Measurements:
    """Feed each recording to its own stream, and return the texts and times."""
    measurements = Measurements()
    for samples, rate in recordings:
        stream = recognizer.stream(
            rate, endpoint_seconds=endpoint_seconds, partial_seconds=partial_seconds
        )
        block_size = round(_BLOCK_SECONDS * rate)
        clock = 0.0
        for offset in range(0, len(samples), block_size):
            block = samples[offset : offset + block_size]
            result, seconds, _ = time_call(partial(stream.feed, block))
            measurements.compute_seconds += seconds
            audio_time = (offset + block_size) / rate
            clock = max(clock, audio_time) + seconds
            for utterance in result.utterances:
                measurements.audio_latencies.append(audio_time - utterance.words[-1].end)
                measurements.compute_latencies.append(clock - audio_time)
        transcript, seconds, _ = time_call(stream.finish)
        measurements.texts.append(transcript.text)
        measurements.compute_seconds += seconds
    return measurements


def format_latencies(seconds: Sequence[float]) -> str:
    """Return the median and the 90th percentile."""
    return "{:.2f} / {:.2f}".format(*np.percentile(seconds, [50, 90])) if len(seconds) else ""


@click.command()
@click.argument("corpus", metavar="DIRECTORY|MANIFEST")
@click.option("--model", default="default", metavar="NAME", help="The acoustic model.")
@click.option("--count", "max_count", type=int, metavar="N", help="Use the first N recordings.")
@click.option(
    "--endpoint",
    "endpoint_seconds",
    default=DEFAULT_ENDPOINT_SECONDS,
    metavar="SECONDS",
    help="The pause that ends an utterance.",
)
def main(corpus: str, model: str, max_count: int | None, endpoint_seconds: float) -> None:
    """Print a table with a row for `transcribe` and for each kind of stream."""
    utterances = asrlm.find_utterances(corpus)[:max_count]
    references = list_references(utterances)
    recordings = [read_utterance(utterance) for utterance in utterances]
    audio_seconds = sum(len(samples) / rate for samples, rate in recordings)
    recognizer = asrlm.Recognizer(model, device="cpu")
    samples, rate = recordings[0]
    recognizer.transcribe(samples[: _WARM_UP_SECONDS * rate], rate)

    print(f"{audio_seconds / 60:.1f} minutes. Latency is in seconds: median / 90th percentile.")
    table = MarkdownTable(
        "", "WER %", "Real-time factor", "Audio latency", "Compute latency", "Total latency"
    )

    def print_measurements(name: str, measurements: Measurements) -> None:
        wer = compute_wer(references, measurements.texts, "whisper")
        real_time_factor = measurements.compute_seconds / audio_seconds
        audio, compute = measurements.audio_latencies, measurements.compute_latencies
        latencies = map(format_latencies, [audio, compute, np.add(audio, compute).tolist()])
        table.print_row(name, wer, f"{real_time_factor:.3f}", *latencies)

    run = time_call(lambda: [result.text for result in recognizer.transcribe_all(recordings)])
    print_measurements("transcribe", Measurements(run.result, run.seconds))
    measure = partial(measure_streams, recognizer, recordings, endpoint_seconds)
    print_measurements("Final text only", measure(partial_seconds=None))
    print_measurements("With partial text", measure(partial_seconds=_PARTIAL_SECONDS))


if __name__ == "__main__":
    main()
