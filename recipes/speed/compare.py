"""Times asrlm's decoder beside its peers, with the same emissions and LM, on one thread."""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from bench import (
    ASRLM,
    CTC_BEAM_DECODER,
    FLASHLIGHT,
    PYCTCDECODE,
    PYCTCDECODE_BEAMS,
    DecodingBenchmark,
    TimedTexts,
    make_benchmark_command,
)
from more_itertools import chunked
from reporting import MarkdownTable
from timing import time_call, time_decoding

import asrlm

DEFAULT_BEAMS = "default"  # The `beams` of a decoder that runs with its defaults.

# (beam width, beam, token beam): pyctcdecode's default pruning at each width, then tighter pruning.
_PYCTCDECODE_SWEEP = [(width, 10, 5) for width in (2, 4, 8, 16, 32)] + [(100, 5, 3), (100, 7, 4)]
_PEER_SWEEPS = {
    CTC_BEAM_DECODER: [*_PYCTCDECODE_SWEEP, (200, 15, 7)],
    PYCTCDECODE: [*_PYCTCDECODE_SWEEP, PYCTCDECODE_BEAMS],
    # (beam width, beam, labels per frame)
    FLASHLIGHT: [(5, 10, 3), (10, 15, 5), (20, 20, 10), (50, 25, 10), (100, 25, 30)],
}
# (beam, token beam)
_ASRLM_SWEEP = [(0, 0), (2, 2), (3, 3), (4, 3), (6, 4), (8, 6), (10, 7), (12, 8), (15, 10)]

_MAX_REPEATED_SECONDS = 2.0  # A setting of the sweep that is slower than this is timed only once.
_THREAD_RUNS_PER_ROUND = 5

_Setting = tuple[str, str]  # The `decoder` and `beams` of a SweepPoint.


class SweepPoint(NamedTuple):
    """The result of one decoder with one setting of its beams. A sweep file stores it as a list."""

    decoder: str
    beams: str  # The values, separated by spaces, or DEFAULT_BEAMS.
    wer: float  # In percent.
    seconds: float  # The lowest CPU time of all rounds.


def build_runs(
    benchmark: DecodingBenchmark, decoder: asrlm.Decoder, *, should_sweep: bool
) -> dict[_Setting, Callable[[], TimedTexts]]:
    """Return a function for each setting to compare, which decodes the test set once."""

    def build_best_path_run(
        beam: float | None = None, token_beam: float | None = None
    ) -> Callable[[], TimedTexts]:
        decode = asrlm.Decoder(
            benchmark.labels, benchmark.lm, beam=beam, token_beam=token_beam
        ).decode
        return partial(time_decoding, lambda matrix: decode(matrix).text, benchmark.emissions)

    runs: dict[_Setting, Callable[[], TimedTexts]] = {
        (CTC_BEAM_DECODER, DEFAULT_BEAMS): partial(
            benchmark.run_peer, CTC_BEAM_DECODER, PYCTCDECODE_BEAMS
        ),
        (ASRLM, DEFAULT_BEAMS): build_best_path_run(),
        (f"{ASRLM}, lattice", DEFAULT_BEAMS): partial(
            time_decoding, lambda matrix: decoder.lattice(matrix).best().text, benchmark.emissions
        ),
    }
    if not should_sweep:
        return runs
    for beam, token_beam in _ASRLM_SWEEP:
        runs[ASRLM, f"{beam} {token_beam}"] = build_best_path_run(beam, token_beam)
    for peer, sweep in _PEER_SWEEPS.items():
        for beams in sweep:
            runs[peer, " ".join(map(str, beams))] = partial(benchmark.run_peer, peer, beams)
    return runs


def measure_runs(
    benchmark: DecodingBenchmark, runs: dict[_Setting, Callable[[], TimedTexts]], round_count: int
) -> dict[_Setting, SweepPoint]:
    """Return each run's WER and best time. The runs alternate, so that load affects all alike."""
    points = {}
    for setting, run in runs.items():
        texts, _, cpu_seconds = run()
        points[setting] = SweepPoint(*setting, benchmark.compute_wer(texts), cpu_seconds)
    for _ in range(round_count - 1):
        for setting, run in runs.items():
            point = points[setting]
            if point.seconds < _MAX_REPEATED_SECONDS or point.beams == DEFAULT_BEAMS:
                points[setting] = point._replace(seconds=min(point.seconds, run().cpu_seconds))
    return points


def report_lattices(benchmark: DecodingBenchmark, decoder: asrlm.Decoder) -> None:
    """Print the oracle WER and the density of the decoder's lattices."""
    lattices = [decoder.lattice(matrix) for matrix in benchmark.emissions]
    oracle_texts = [
        lattice.oracle(reference).text
        for lattice, reference in zip(lattices, benchmark.references, strict=True)
    ]
    oracle_wer = benchmark.compute_wer(oracle_texts)
    word_count = sum(len(reference.split()) for reference in benchmark.references)
    density = sum(map(len, lattices)) / word_count
    print(f"Lattices: oracle WER {oracle_wer:.2f}, {density:.1f} arcs per reference word")


def report_threads(benchmark: DecodingBenchmark, decoder: asrlm.Decoder, round_count: int) -> None:
    """Print the speed-up of `decode_batch` on two threads, for short and for longer arrays."""
    concatenated = [np.concatenate(group) for group in chunked(benchmark.emissions, 10)]
    batches = {"utterances": benchmark.emissions, "ten utterances each": concatenated}
    for title, batch in batches.items():
        best_seconds = {1: math.inf, 2: math.inf}  # By thread count.
        for _ in range(_THREAD_RUNS_PER_ROUND * round_count):
            for thread_count in best_seconds:
                run = time_call(partial(decoder.decode_batch, batch, threads=thread_count))
                best_seconds[thread_count] = min(best_seconds[thread_count], run.seconds)
        speed_up = best_seconds[1] / best_seconds[2]
        print(f"Two threads, on arrays of {title}: {speed_up:.2f} times one")


@make_benchmark_command
@click.option("--rounds", "round_count", default=7, help="Runs of each decoder; the best counts.")
@click.option("--sweep", "sweep_path", metavar="OUT.json", help="Sweep the beams; save the points.")
def main(benchmark: DecodingBenchmark, round_count: int, sweep_path: str | None) -> None:
    """Print each decoder's WER and CPU time, and its speed relative to ctc-beam-decoder."""
    decoder = asrlm.Decoder(benchmark.labels, benchmark.lm)
    runs = build_runs(benchmark, decoder, should_sweep=bool(sweep_path))
    points = measure_runs(benchmark, runs, round_count)
    baseline_seconds = points[CTC_BEAM_DECODER, DEFAULT_BEAMS].seconds
    table = MarkdownTable("Decoder: beams", "WER %", "CPU seconds", "Speed-up")
    for name, beams, wer, seconds in points.values():
        table.print_row(f"{name}: {beams}", wer, f"{seconds:.3f}", baseline_seconds / seconds)
    report_lattices(benchmark, decoder)
    report_threads(benchmark, decoder, round_count)
    if sweep_path:
        sweep = {"model": benchmark.labels.model, "points": list(points.values())}
        Path(sweep_path).write_text(json.dumps(sweep))


if __name__ == "__main__":
    main()
