"""Times every command and its Python call as whole processes, on a small and a large input."""

import json
import random
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import soundfile
from bench import DecodingBenchmark, make_benchmark_command
from processes import measure_python, measure_shell_command
from reporting import MarkdownTable
from speech import SAMPLE_RATE, read_samples

import asrlm
from asrlm.data.emissions import write_emissions
from asrlm.utils.files import read_lines

_BINARY_ARCHIVE = "x.ark"  # Only Kaldi's lattice-copy can write it.


class InputSize(NamedTuple):
    """The amount of each kind of input."""

    utterance_count: int | None  # The first utterances of the test set. None is all of them.
    copy_count: int  # Of those utterances.
    recording_seconds: float  # Of one long recording, which is made of utterances.
    sentence_count: int
    hotword_count: int
    clip_count: int | None  # The clips in the audio file. None is all of them.
    run_count: int  # The fastest run counts. The first of all also fills the caches.


_SMALL = InputSize(10, 1, 360, 2500, 10_000, clip_count=1, run_count=2)
_LARGE = InputSize(None, 10, 3600, 250_000, 100_000, clip_count=None, run_count=1)

# The functions that every Python call can use to read the files that `write_inputs` writes.
_PRELUDE = """def load_lattices(name="x"): return read_lattices(f"{name}.lattice.json")
def load_references(): return read_transcripts("refs")
def load_corpus(): return Corpus.read(["text"])
def load_vectors(): return read_vectors("x.bin")
def build_decoder(**options): return Decoder("labels.json", load_lm(), **options)
def load_label_names():
    labels = Labels.from_source("labels.json")
    return ["" if index == labels.blank else name for index, name in enumerate(labels.names)]
def decode_all(decoder): return [decoder.decode(matrix) for _, matrix in iter_emissions()]
def iter_emissions(path="x.npz"):
    from asrlm.data.emissions import EmissionsFile
    file = EmissionsFile(path)
    return ((name, file[name]) for name in file.ids)
"""

# Each command's equivalent in Python. Later commands read files that earlier ones write.
_PYTHON_CALLS = {
    "transcribe x.wav": 'transcribe("x.wav")',
    "emit x.wav -o out.npz": 'Recognizer(lm=None).emit("x.wav")',
    "plot x.wav -o out.png": 'plot_audio("x.wav", "out.png")',
    "transcribe x.wav --context text": 'transcribe("x.wav", context="text")',
    "decode x.npz --rescore none": "decode_all(build_decoder())",
    "decode x.npz --rescore none --lm none": "decode_all(build_ctcdecoder(load_label_names()))",
    "decode x.npz --rescore none --hotwords names.txt": (
        'decode_all(build_decoder(hotwords="names.txt"))'
    ),
    "decode x.npz --rescore none --context text": (
        "from asrlm.lm.ngram.context import adapt_to_context; "
        'decode_all(Decoder("labels.json", adapt_to_context(["text"], "default")))'
    ),
    "decode long.npz --rescore none -o out.srt": (
        '[build_decoder().decode(matrix).srt() for _, matrix in iter_emissions("long.npz")]'
    ),
    "align long.npz long.txt": (
        '[(_, matrix)] = iter_emissions("long.npz"); '
        'build_decoder().align(matrix, open("long.txt").read()).words'
    ),
    "align x.npz refs": (
        "decoder = build_decoder(); references = load_references(); "
        "[decoder.align(matrix, references[name]).words for name, matrix in iter_emissions()]"
    ),
    "rescore x.lattice.json": (
        'rescorer = Rescorer(backoff="default"); '
        "[lattice.best() for lattice in rescorer.rescore_all(load_lattices())]"
    ),
    "tune x.lattice.json --ref refs --rescore none -o out.json": (
        "tune(list(load_lattices()), load_references())"
    ),
    "combine x.lattice.json y.lattice.json": (
        '[combine(pair).best().text for pair in zip(load_lattices(), load_lattices("y"))]'
    ),
    "combine x.ctm y.ctm x.ctm": (
        'x, y = read_transcripts("x.ctm"), read_transcripts("y.ctm"); '
        '[combine([text, y.get(name, ""), text]).best().text for name, text in x.items()]'
    ),
    "wer refs x.txt": 'str(compare_files("refs", "x.txt"))',
    "wer refs x.txt y.txt --table latex": (
        'compare_files("refs", "x.txt", "y.txt").format_table("latex")'
    ),
    "wer refs x.txt --normalise whisper": (
        'str(compare_files("refs", "x.txt", normalise="whisper"))'
    ),
    "wer refs.stm x.ctm": 'str(compare_files("refs.stm", "x.ctm"))',
    "lattice best x.lattice.json": "[lattice.best().text for lattice in load_lattices()]",
    f"lattice best {_BINARY_ARCHIVE} --words words.txt": (
        f'[item.best().text for item in read_lattices("{_BINARY_ARCHIVE}", words="words.txt")]'
    ),
    "lattice nbest x.lattice.json -n 10": "[lattice.nbest(10) for lattice in load_lattices()]",
    "lattice oracle x.lattice.json --ref refs": (
        "references = load_references(); "
        "[lattice.oracle(references[lattice.id]) for lattice in load_lattices()]"
    ),
    "lattice oracle long.lattice.json --ref long.refs": (
        'next(load_lattices("long")).oracle(open("long.txt").read())'
    ),
    "lattice confusion x.lattice.json": (
        "[lattice.confusion_network() for lattice in load_lattices()]"
    ),
    "lattice info x.lattice.json": (
        "[(lattice.density(), lattice.depth) for lattice in load_lattices()]"
    ),
    "lattice prune x.lattice.json --beam 4": (
        'write_lattices((lattice.pruned(4) for lattice in load_lattices()), "out.json")'
    ),
    "lattice convert x.lattice.json -o out.slf": 'write_lattices(load_lattices(), "out.slf")',
    "lattice draw x.lattice.json --id 0-0 -o out.svg": "next(load_lattices()).svg()",
    "lm text text": "list(load_corpus().sentences())",
    "lm train text -o x.ngram": 'train_ngram(load_corpus()).save("out.ngram")',
    "lm adapt text -o out.ngram": 'adapt_ngram(load_corpus()).save("out.ngram")',
    "lm mix default x.ngram -o out.ngram": (
        'mix_ngrams([load_lm(), load_lm("x.ngram")]).save("out.ngram")'
    ),
    "lm prune x.ngram -o out.ngram": 'prune_ngram(load_lm("x.ngram")).save("out.ngram")',
    "lm convert x.ngram -o out.arpa": 'load_lm("x.ngram").save("out.arpa")',
    "lm info x.ngram": 'load_lm("x.ngram").counts',
    "lm ppl default text": "load_lm().perplexity(load_corpus())",
    "lm score default text": 'load_lm().scores(open("text").read().splitlines())',
    "lm generate x.ngram -n 100": 'generate(load_lm("x.ngram"), count=100)',
    "embed train text --epochs 1 -o x.bin": 'train_vectors("text", epochs=1).save("out.bin")',
    "embed export default -o out.bin": 'lm_vectors().save("out.bin")',
    "embed nearest x.bin man": 'load_vectors().nearest("man")',
    "embed analogy x.bin he his she": 'load_vectors().analogy("he", "his", "she")',
    "embed accuracy x.bin": "analogy_accuracy(load_vectors())",
    "embed project x.bin man --axis he she": 'load_vectors().project("man", "he", "she")',
    "embed tsne x.bin -o out.png": 'plot_tsne(load_vectors(), "out.png")',
    "embed align x.bin x.bin": "align_vectors(load_vectors(), load_vectors())",
}


def build_program(python_call: str) -> str:
    """Return the source of a program that makes the call, with `asrlm.` before each public name.

    A name is then looked up when it is used, so only the modules that the call needs are imported.
    """
    public_name = rf"(?<![.\w])({'|'.join(dir(asrlm))})(?=[(.])"
    return "import asrlm\n" + re.sub(public_name, r"asrlm.\1", _PRELUDE + python_call)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write each line with a newline."""
    path.write_text("".join(f"{line}\n" for line in lines))


def write_system_output(directory: Path, name: str, *decode_arguments: str) -> None:
    """Run `asrlm decode`, and write its lattices as one archive, and its best paths as CTM."""
    arguments = ["decode", *decode_arguments, "--rescore", "none", "--lattices", name]
    measure_python("-m", "asrlm", *arguments, "-o", f"{name}.ctm", directory=directory)
    texts = (path.read_text() for path in sorted((directory / name).iterdir()))
    (directory / f"{name}.lattice.json").write_text("".join(texts))


def write_utterance_inputs(directory: Path, benchmark: DecodingBenchmark, size: InputSize) -> None:
    """Write the emissions and references of many utterances, and the output of two systems."""
    indices_by_id = {
        f"{copy_index}-{index}": index
        for copy_index in range(size.copy_count)
        for index in range(size.utterance_count or len(benchmark.emissions))
    }
    emissions = {name: benchmark.emissions[index] for name, index in indices_by_id.items()}
    references = {name: benchmark.references[index] for name, index in indices_by_id.items()}
    write_emissions(directory / "x.npz", benchmark.labels, emissions.items())
    (directory / "labels.json").write_text(json.dumps(benchmark.labels.to_json()))
    write_lines(directory / "refs", map(" ".join, references.items()))
    segments = (
        f"{name} 1 {name} 0 {len(emissions[name]) * benchmark.frame_seconds:.2f} {text}"
        for name, text in references.items()
    )
    write_lines(directory / "refs.stm", segments)

    for name, options in {"x": [], "y": ["--lm", "none"]}.items():
        write_system_output(directory, name, "x.npz", *options)
        hypotheses = asrlm.read_transcripts(directory / f"{name}.ctm")
        lines = (f"{key} {hypotheses.get(key, '')}" for key in references)
        write_lines(directory / f"{name}.txt", lines)
    if shutil.which("lattice-copy"):
        text_path = directory / "text.ark"
        lattices = asrlm.read_lattices(directory / "x.lattice.json")
        asrlm.write_lattices(lattices, text_path, words=directory / "words.txt")
        measure_shell_command(f"lattice-copy ark:{text_path} ark:{directory / _BINARY_ARCHIVE}")


def write_recording_inputs(directory: Path, benchmark: DecodingBenchmark, seconds: float) -> None:
    """Write the emissions, the reference and the lattice of one recording of about that length."""
    matrices, references = [], []
    for matrix, reference in cycle(zip(benchmark.emissions, benchmark.references, strict=True)):
        matrices.append(matrix.astype(np.float16))
        references.append(reference)
        seconds -= len(matrix) * benchmark.frame_seconds
        if seconds <= 0:
            break
    write_emissions(directory / "long.npz", benchmark.labels, [("long", np.concatenate(matrices))])
    write_lines(directory / "long.txt", references)
    write_lines(directory / "long.refs", [" ".join(["long", *references])])
    write_system_output(directory, "long", "long.npz")


def write_text_inputs(directory: Path, sentences: Sequence[str], size: InputSize) -> None:
    """Write a corpus, and hotwords that are random pairs of its words, as full names are."""
    write_lines(directory / "text", sentences[: size.sentence_count])
    words = sorted(filter(str.isalpha, set(" ".join(sentences).split())))
    rng = random.Random(0)
    names = (" ".join(rng.choices(words, k=2)).title() for _ in range(size.hotword_count))
    write_lines(directory / "names.txt", names)


@make_benchmark_command
@click.option("--text", required=True, metavar="FILE", help="Sentences; 250,000 are used.")
@click.option("--audio", required=True, metavar="DIR", help="Clips to concatenate.")
@click.option("--only", "pattern", default="", metavar="REGEX", help="Time the matching commands.")
def main(benchmark: DecodingBenchmark, text: str, audio: str, pattern: str) -> None:
    """Print a Markdown table of each command's wall time, CPU time and peak memory."""
    sentences = [line for _, line in islice(read_lines(text), _LARGE.sentence_count)]
    clips = [read_samples(utterance) for utterance in asrlm.find_utterances(audio)]
    with tempfile.TemporaryDirectory() as small_name, tempfile.TemporaryDirectory() as large_name:
        sizes = {Path(small_name): _SMALL, Path(large_name): _LARGE}
        for directory, size in sizes.items():
            write_utterance_inputs(directory, benchmark, size)
            write_recording_inputs(directory, benchmark, size.recording_seconds)
            write_text_inputs(directory, sentences, size)
            samples = np.concatenate(clips[: size.clip_count])
            soundfile.write(directory / "x.wav", samples, SAMPLE_RATE)

        table = MarkdownTable("Command", "Small", "From Python", "Large", "From Python")
        for command, python_call in _PYTHON_CALLS.items():
            lacks_input = _BINARY_ARCHIVE in command and not shutil.which("lattice-copy")
            if lacks_input or not re.search(pattern, command):
                continue
            variants = [["-m", "asrlm", *command.split()], ["-c", build_program(python_call)]]
            costs = [
                measure_python(*arguments, run_count=size.run_count, directory=directory)
                for directory, size in sizes.items()
                for arguments in variants
            ]
            table.print_row(f"`{command}`", *costs)


if __name__ == "__main__":
    main()
