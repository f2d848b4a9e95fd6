"""Times audio-to-text recognition, with its WER, beside other runtimes of the same weights."""

import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path

import click
import torch
import transformers
from bench import PYCTCDECODE, PYCTCDECODE_BEAMS, DecodingBenchmark, TimedTexts
from peer_runtimes import PeerModel, Runtime, read_windows
from processes import measure_python
from reporting import MarkdownTable, compute_wer
from speech import SAMPLE_RATE, list_references, read_samples
from timing import Timed, time_call

import asrlm
from asrlm.data.emissions import write_emissions
from asrlm.data.utterance import Utterance
from asrlm.runtime.hub import resolve_model_directory
from asrlm.utils.arrays import Array

_Transcriber = Callable[[Sequence[Utterance]], list[str]]

_SHORT_FILE = Path(__file__).parents[2] / "samples" / "synthetic.wav"
_SHORT_FILE_REPORT = "short-file"
_TRANSFORMERS_PIPELINE_SOURCE = """import sys, transformers
print(transformers.pipeline("automatic-speech-recognition", sys.argv[1])(sys.argv[2])["text"])"""


class AudioBenchmark:
    """A corpus and an acoustic model. Times exclude loading, and include reading the audio."""

    def __init__(self, corpus: str, stride: int, model: str) -> None:
        self.corpus = corpus
        self.utterances = asrlm.find_utterances(corpus)[::stride]
        self.model = model
        self.recognizer = asrlm.Recognizer(model)

    @cached_property
    def peer_model(self) -> PeerModel:
        """The same weights, for the peers."""
        return PeerModel(self.recognizer.acoustic.name)

    def time_transcriber(self, transcribe_all: _Transcriber) -> TimedTexts:
        """Return the corpus's texts and their times, after a warm-up on every core."""
        transcribe_all([Utterance("warm-up", str(_SHORT_FILE))] * torch.get_num_threads())
        return time_call(partial(transcribe_all, self.utterances))

    def time_each_utterance(self, transcribe: Callable[[Utterance], str]) -> TimedTexts:
        """Time one call of `transcribe` for each utterance."""
        return self.time_transcriber(lambda utterances: list(map(transcribe, utterances)))

    def time_asrlm(self, recognizer: asrlm.Recognizer) -> TimedTexts:
        """Time one call of `transcribe_all`."""
        return self.time_transcriber(
            lambda utterances: [result.text for result in recognizer.transcribe_all(utterances)]
        )

    def time_runtime(self, runtime: Runtime) -> TimedTexts:
        """Time a CTC model's greedy decoding in a peer's runtime."""
        return self.time_transcriber(partial(self.peer_model.transcribe_all, runtime))

    def time_transformers(self) -> TimedTexts:
        """Time greedy decoding in float32 transformers."""
        if self.recognizer.acoustic.transducer is None:
            return self.time_runtime(self.peer_model.load_transformers())
        with warnings.catch_warnings(action="ignore"):  # `generate` warns of its own `max_length`.
            return self.time_each_utterance(load_transformers_transducer(self.peer_model.directory))

    @torch.inference_mode()
    def time_transformers_with_pyctcdecode(self) -> TimedTexts:
        """Time float32 transformers, plus pyctcdecode with the bundled n-gram."""
        network = self.peer_model.load_float32_network()
        emissions: dict[str, Array] = {}

        def store_emissions(utterance: Utterance) -> str:
            inputs = map(self.peer_model.compute_inputs, read_windows(utterance))
            logits = torch.cat([network(torch.from_numpy(item)).logits[0] for item in inputs])
            emissions[utterance.id] = logits.log_softmax(dim=-1).numpy()
            return ""

        _, seconds, cpu_seconds = self.time_each_utterance(store_emissions)
        with tempfile.TemporaryDirectory() as directory:
            emissions_path = f"{directory}/emissions.npz"
            matrices = [(utterance.id, emissions[utterance.id]) for utterance in self.utterances]
            write_emissions(emissions_path, self.recognizer.acoustic.labels, matrices)
            benchmark = DecodingBenchmark(emissions_path, self.corpus, None, "default")
            texts, _, decoding_seconds = benchmark.run_peer(PYCTCDECODE, PYCTCDECODE_BEAMS)
        return Timed(texts, seconds + decoding_seconds, cpu_seconds + decoding_seconds)


_SYSTEMS: dict[str, Callable[[AudioBenchmark], TimedTexts]] = {
    "asrlm": lambda bench: bench.time_asrlm(bench.recognizer),
    "asrlm-per-clip": lambda bench: bench.time_each_utterance(
        lambda utterance: bench.recognizer.transcribe(utterance).text
    ),
    "asrlm-no-lms": lambda bench: bench.time_asrlm(
        asrlm.Recognizer(bench.recognizer.acoustic, lm=None, rescore=None)
    ),
    "transformers": AudioBenchmark.time_transformers,
    "onnxruntime": lambda bench: bench.time_runtime(bench.peer_model.load_onnx_runtime()),
    "openvino-static": lambda bench: bench.time_runtime(
        bench.peer_model.load_openvino_static(bench.utterances)
    ),
    "openvino-dynamic": lambda bench: bench.time_runtime(bench.peer_model.load_openvino_dynamic()),
    "pyctcdecode": AudioBenchmark.time_transformers_with_pyctcdecode,
    "faster-whisper": lambda bench: bench.time_each_utterance(load_faster_whisper()),
}
_CTC_SYSTEMS = ("onnxruntime", "openvino-static", "openvino-dynamic", "pyctcdecode")
_OPTIONAL_SYSTEMS = ("pyctcdecode", "faster-whisper")


def load_transformers_transducer(model_directory: Path) -> Callable[[Utterance], str]:
    """Return greedy decoding of a transducer in float32 transformers."""
    config = transformers.AutoConfig.from_pretrained(model_directory)
    model_class = getattr(transformers, config.architectures[0])
    model = model_class.from_pretrained(model_directory, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(model_directory)

    @torch.inference_mode()
    def transcribe_window(samples: Array) -> str:
        inputs = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        label_ids = model.generate(**inputs).sequences[0]
        return str(processor.decode(label_ids, skip_special_tokens=True, group_tokens=False))

    return lambda utterance: " ".join(map(transcribe_window, read_windows(utterance)))


def load_faster_whisper() -> Callable[[Utterance], str]:
    """Return greedy decoding with Whisper small, which is converted to int8 on the first call."""
    from ctranslate2.converters import TransformersConverter  # Only this peer needs these two.
    from faster_whisper import WhisperModel

    source_directory = resolve_model_directory("openai/whisper-small")
    converted_directory = Path(sys.prefix, "whisper-small-int8")
    if not (converted_directory / "tokenizer.json").exists():
        converter = TransformersConverter(str(source_directory), copy_files=["tokenizer.json"])
        converter.convert(str(converted_directory), quantization="int8", force=True)
    model = WhisperModel(
        str(converted_directory), compute_type="int8", cpu_threads=torch.get_num_threads()
    )

    def transcribe_utterance(utterance: Utterance) -> str:
        segments, _ = model.transcribe(read_samples(utterance), language="en", beam_size=1)
        return "".join(segment.text for segment in segments)

    return transcribe_utterance


def report_short_file(benchmark: AudioBenchmark) -> None:
    """Print the cost of transcribing one short file as a whole process."""
    audio_path = str(_SHORT_FILE)
    python_arguments = {
        "asrlm transcribe": ["-m", "asrlm", "transcribe", audio_path, "--model", benchmark.model]
    }
    if benchmark.peer_model.has_feature_extractor:
        directory = str(benchmark.peer_model.directory)
        arguments = ["-c", _TRANSFORMERS_PIPELINE_SOURCE, directory, audio_path]
        python_arguments["transformers.pipeline"] = arguments
    print("\nOne short file, as a whole process")
    for title, arguments in python_arguments.items():
        print(f"{title:28}{measure_python(*arguments, run_count=2)}")


def report_systems(benchmark: AudioBenchmark, systems: Sequence[str], round_count: int) -> None:
    """Print each system's WER and best wall time, also as a multiple of the first system's."""
    utterances = benchmark.utterances
    references = list_references(utterances)
    audio_seconds = sum(len(read_samples(utterance)) for utterance in utterances) / SAMPLE_RATE
    print(
        f"{len(utterances)} clips, {audio_seconds / 60:.1f} minutes, {torch.get_num_threads()} "
        f"threads; asrlm's precision is {benchmark.recognizer.acoustic.network.precision}"
    )
    table = MarkdownTable(
        "System", "WER %", "Seconds", "CPU seconds", "Times real time", "Relative time"
    )
    rounds = [[_SYSTEMS[system](benchmark) for system in systems] for _ in range(round_count)]
    first_seconds = None
    for system, *measurements in zip(systems, *rounds, strict=True):
        texts, seconds, cpu_seconds = min(measurements, key=attrgetter("seconds"))
        first_seconds = first_seconds or seconds
        wer = compute_wer(references, texts, "whisper")
        speed, relative_time = audio_seconds / seconds, seconds / first_seconds
        table.print_row(system, wer, seconds, cpu_seconds, speed, relative_time)


@click.command()
@click.argument("corpus", metavar="DIRECTORY|MANIFEST")
@click.option("--model", default="default", metavar="NAME", help="The acoustic model.")
@click.option("--every", "stride", default=1, metavar="N", help="Use only every Nth utterance.")
@click.option("--rounds", "round_count", default=2, metavar="N", help="Report the best of N.")
@click.option(
    "--system",
    "systems",
    multiple=True,
    type=click.Choice([*_SYSTEMS, _SHORT_FILE_REPORT]),
    help=f"Repeat it for more. The default is all but {' and '.join(_OPTIONAL_SYSTEMS)}.",
)
def main(corpus: str, model: str, stride: int, round_count: int, systems: Sequence[str]) -> None:
    """Print each system's WER and wall time on the utterances of a corpus."""
    transformers.logging.disable_progress_bar()
    benchmark = AudioBenchmark(corpus, stride, model)
    unavailable = _CTC_SYSTEMS if benchmark.recognizer.acoustic.transducer else ()
    if not systems:
        excluded = (*_OPTIONAL_SYSTEMS, *unavailable)
        systems = [system for system in (*_SYSTEMS, _SHORT_FILE_REPORT) if system not in excluded]
    for system in systems:
        if system in unavailable:
            raise click.UsageError(f"--system {system} needs a CTC model; {model} is a transducer")
    if timed_systems := [system for system in systems if system in _SYSTEMS]:
        report_systems(benchmark, timed_systems, round_count)
    if _SHORT_FILE_REPORT in systems:
        report_short_file(benchmark)


if __name__ == "__main__":
    main()
