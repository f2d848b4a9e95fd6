"""Finds each peer decoder's best weights on a dev set by grid search, for the table in bench.py."""

from collections.abc import Sequence
from itertools import product

from bench import (
    CTC_BEAM_DECODER,
    FLASHLIGHT,
    PYCTCDECODE_BEAMS,
    DecodingBenchmark,
    make_benchmark_command,
)

_BEAMS = {CTC_BEAM_DECODER: PYCTCDECODE_BEAMS, FLASHLIGHT: (20, 20, 10)}
_WEIGHT_GRIDS: dict[str, list[Sequence[float]]] = {
    # alpha, beta and unk_score_offset
    CTC_BEAM_DECODER: [(0.15, 0.2, 0.3, 0.4, 0.5, 0.6), (-2, -1, 0), (-15, -10, -5)],
    # lm_weight and word_score
    FLASHLIGHT: [(0.2, 0.4, 0.7, 1.0, 1.4, 1.8), (-2, -1, 0, 1)],
}
_PRINTED_RESULT_COUNT = 4


@make_benchmark_command
def main(benchmark: DecodingBenchmark) -> None:
    """Print each peer's best weights with their WER."""
    for peer, grid in _WEIGHT_GRIDS.items():
        results = []
        for weights in product(*grid):
            texts = benchmark.run_peer(peer, _BEAMS[peer], weights).result
            results.append((benchmark.compute_wer(texts), weights))
        best_results = sorted(results)[:_PRINTED_RESULT_COUNT]
        print(peer, *(f"{weights}: {wer:.2f}" for wer, weights in best_results), flush=True)


if __name__ == "__main__":
    main()
