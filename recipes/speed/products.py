"""Measures the AVX2 int8 product's peak, and each stage's fraction of the total time."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import ParamSpec, TypeVar
from unittest.mock import patch

import click
import torch
from more_itertools import consume
from timing import time_call

import asrlm
from asrlm.runtime import int8

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_PEAK_ROWS, _PEAK_FEATURES = 192, 1024  # The operands stay in the CPU cache.
_PEAK_ROUNDS = 200


def add_timer(
    function: Callable[_Parameters, _Result], record_seconds: Callable[[float], object]
) -> Callable[_Parameters, _Result]:
    """Return `function` with a call of `record_seconds` after each of its calls."""

    def call_function(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        result, _, cpu_seconds = time_call(partial(function, *arguments, **keywords))
        record_seconds(cpu_seconds)
        return result

    return call_function


def report_peaks() -> None:
    """Print the best throughput of the int8 kernel alone, and of PyTorch's float32 product."""
    inputs = torch.randn(_PEAK_ROWS, _PEAK_FEATURES)
    weight = torch.randn(_PEAK_FEATURES, _PEAK_FEATURES)
    layer = int8.Int8Linear(int8.quantise_weights(weight, has_few_rows=True), None)
    int8_seconds: list[float] = []
    float32_seconds: list[float] = []
    multiply_float32 = add_timer(torch.nn.functional.linear, float32_seconds.append)
    with patch.object(
        int8, "multiply_panels", add_timer(int8.multiply_panels, int8_seconds.append)
    ):
        for _ in range(_PEAK_ROUNDS):
            layer(inputs)
            multiply_float32(inputs, weight)
    for title, seconds in (("int8", int8_seconds), ("float32", float32_seconds)):
        rate = _PEAK_ROWS * weight.numel() / min(seconds)
        print(f"Peak, {title}: {rate / 1e9:.0f} billion multiply-adds a second")


@click.command()
@click.argument("corpus", metavar="DIRECTORY|MANIFEST")
@click.option("--every", "stride", default=1, metavar="N", help="Use only every Nth utterance.")
def main(corpus: str, stride: int) -> None:
    """Print the peaks, and each stage's fraction of the default pipeline's time on one core."""
    recognizer = asrlm.Recognizer(threads=1)
    if recognizer.acoustic.network.precision != "int8-avx2":
        raise click.UsageError("this benchmark needs a processor with AVX2 and without AVX-512")
    report_peaks()
    utterances = asrlm.find_utterances(corpus)[::stride]
    list(recognizer.transcribe_all(utterances[:2]))

    stages = {
        "Acoustic network": "asrlm.acoustic.conformer.network.ConformerNetwork.__call__",
        "8-bit products, of the network and the LSTM": "asrlm.runtime.int8.multiply_panels",
        "Voice detection": "asrlm.audio.vad.VoiceActivityDetector.feed",
        "Search with the n-gram": "asrlm.decoding.decoder.Decoder.lattice",
        "Rescoring with the LSTM": "asrlm.pipeline.long_form._rescore_on_one_core",
    }
    seconds_by_stage: dict[str, list[float]] = {title: [] for title in stages}
    for title, name in stages.items():
        patch(name, add_timer(resolve_name(name), seconds_by_stage[title].append)).start()
    total_seconds = time_call(lambda: consume(recognizer.transcribe_all(utterances))).cpu_seconds
    print(f"Total: {total_seconds:.1f} CPU seconds")
    for title, seconds in seconds_by_stage.items():
        print(f"{title}: {sum(seconds) / total_seconds:.1%}")


if __name__ == "__main__":
    main()
