"""Times each of the decoder's features on one set of emissions."""

from collections.abc import Callable
from functools import partial

import click
import numpy as np
from bench import DecodingBenchmark, make_benchmark_command
from reporting import MarkdownTable
from timing import time_call, time_decoding

import asrlm
from asrlm.utils.arrays import Array

_ROUND_COUNT = 3
_STREAMING_CHUNK_SECONDS = 0.32
_LONG_ARRAY_SECONDS = 3 * 3600


def decode_with_word_details(decoder: asrlm.Decoder, emissions: Array) -> str:
    """Return the text by way of `words`, which computes times and confidences on first access."""
    return " ".join(word.text for word in decoder.decode(emissions).words)


def decode_streaming(decoder: asrlm.Decoder, chunk_frames: int, emissions: Array) -> str:
    """Feed the emissions to a stream, chunk_frames at a time, and return its final text."""
    stream = decoder.stream()
    for start_frame in range(0, len(emissions), chunk_frames):
        stream.feed(emissions[start_frame : start_frame + chunk_frames])
    return stream.finish().text


def report_long_arrays(
    table: MarkdownTable, benchmark: DecodingBenchmark, decoder: asrlm.Decoder
) -> None:
    """Print the CPU seconds for single long arrays, which are made by repeating the test set."""
    whole_set = np.concatenate(benchmark.emissions)
    frame_count = round(_LONG_ARRAY_SECONDS / benchmark.frame_seconds)
    long_array = np.resize(whole_set, (frame_count, whole_set.shape[1]))
    whole_reference = " ".join(benchmark.references)
    runs = {
        "three hours in one array": partial(decoder.decode, long_array),
        "aligning the set as one array": partial(decoder.align, whole_set, whole_reference),
    }
    for title, run in runs.items():
        table.print_row(title, "", time_call(run).cpu_seconds)


@make_benchmark_command
@click.option("--other-lm", "other_lms", multiple=True, metavar="LM", help="Also time this n-gram.")
def main(benchmark: DecodingBenchmark, other_lms: tuple[str, ...]) -> None:
    """Print the WER and CPU seconds of each feature."""
    labels, lm = benchmark.labels, benchmark.lm
    decoder = asrlm.Decoder(labels, lm)
    chunk_frames = round(_STREAMING_CHUNK_SECONDS / benchmark.frame_seconds)
    # Arrays are not hashable, so each one's reference is looked up by the array's identity.
    references = dict(zip(map(id, benchmark.emissions), benchmark.references, strict=True))

    def build_decode_function(variant: asrlm.Decoder) -> Callable[[Array], str]:
        return lambda matrix: variant.decode(matrix).text

    features: dict[str, Callable[[Array], str]] = {
        "decode": build_decode_function(decoder),
        "with times and confidences": partial(decode_with_word_details, decoder),
        "streamed": partial(decode_streaming, decoder, chunk_frames),
        "closed to the LM's words": build_decode_function(
            asrlm.Decoder(labels, lm, vocabulary="lm")
        ),
        "aligning the references": lambda matrix: (
            decoder.align(matrix, references[id(matrix)]).text
        ),
        **{path: build_decode_function(asrlm.Decoder(labels, path)) for path in other_lms},
    }
    table = MarkdownTable("Feature", "WER %", "CPU seconds")
    for title, decode in features.items():
        texts, _, cpu_seconds = time_decoding(decode, benchmark.emissions, _ROUND_COUNT)
        table.print_row(title, benchmark.compute_wer(texts), cpu_seconds)
    report_long_arrays(table, benchmark, decoder)


if __name__ == "__main__":
    main()
