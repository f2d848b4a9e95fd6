"""Times the n-gram tools beside KenLM's: estimation, reading ARPA, opening and bulk scoring.

KenLM's `lmplz`, `build_binary` and `kenlm_benchmark` must be on PATH. The text must be normalised,
with one sentence on each line, because KenLM does not normalise it. The functions use files in the
working directory, and each needs the files that the previous ones wrote.
"""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import click
import numpy as np
from processes import measure_shell_command, require_programs
from timing import time_call

import asrlm
from asrlm.lm.ngram.rows import expand_word_ids
from asrlm.text.vocabulary import BOS
from asrlm.utils.files import open_text

_KENLM_PROGRAMS = ("lmplz", "build_binary", "kenlm_benchmark")
_ASRLM_LM = f'"{sys.executable}" -m asrlm lm'
_ASRLM_BINARIES = ("plain.ngram", "quantised.ngram")
_ROUND_COUNT = 3
_MAX_SCORED_LINES = 150_000


def copy_lines(paths: Sequence[str], output_path: str, max_lines: int | None = None) -> None:
    """Concatenate up to max_lines lines of each file, decompressed, in output_path."""
    with open(output_path, "w", encoding="utf-8") as output_file:
        for path in paths:
            with open_text(path) as file:
                output_file.writelines(islice(file, max_lines))


def load_ngram(path: str) -> asrlm.NgramLM:
    """Return the n-gram in an ARPA file or in asrlm's format."""
    lm = asrlm.load_lm(path)
    assert isinstance(lm, asrlm.NgramLM)
    return lm


def report_estimation(order: int, prune: str, sort_memory: str) -> None:
    """Estimate asrlm.arpa and kenlm.arpa from the file `text`, and print the costs."""
    options = f"--order {order} --prune {prune}"
    asrlm_cost = measure_shell_command(
        f"{_ASRLM_LM} train text {options} -o asrlm.arpa", _ROUND_COUNT
    )
    kenlm_options = f"{options.replace(',', ' ')} -S {sort_memory} -T ."
    kenlm_cost = measure_shell_command(f"lmplz {kenlm_options} <text >kenlm.arpa")
    print(f"estimation to ARPA: {asrlm_cost}; lmplz {kenlm_cost}")


def report_conversion() -> None:
    """Convert kenlm.arpa to each binary format, and print the costs and the file sizes."""
    asrlm_cost = measure_shell_command(
        f"{_ASRLM_LM} convert kenlm.arpa -o plain.ngram", _ROUND_COUNT
    )
    kenlm_cost = measure_shell_command("build_binary kenlm.arpa probing.bin", _ROUND_COUNT)
    print(f"ARPA to binary: {asrlm_cost}; build_binary {kenlm_cost}")
    measure_shell_command(f"{_ASRLM_LM} convert plain.ngram --quantise -o quantised.ngram")
    for path in ("probing.bin", *_ASRLM_BINARIES):
        print(f"size of {path}: {os.path.getsize(path) / 1e6:.1f} MB")


def report_agreement() -> None:
    """Print the largest difference between the estimates, in any probability or back-off weight."""
    asrlm_lm, kenlm_lm = load_ngram("asrlm.arpa"), load_ngram("plain.ngram")

    def build_sorted_table(lm: asrlm.NgramLM) -> np.ndarray:
        """Return [n-grams, 2] log-probabilities and back-offs, sorted by asrlm_lm's word ids."""
        common_ids = asrlm_lm.vocabulary.get_ids(lm.vocabulary.words)
        levels = lm.unpack_levels()
        tables = []
        for level, word_ids in zip(levels, expand_word_ids(levels), strict=True):
            # <s> is never predicted, so its probability is arbitrary; lmplz writes 1.
            log_probs = np.where(word_ids[-1] == BOS, 0, level.log_prob)
            row_order = np.lexsort(common_ids[word_ids])
            tables.append(np.column_stack([log_probs, level.backoff])[row_order])
        return np.concatenate(tables)

    max_difference = np.abs(build_sorted_table(asrlm_lm) - build_sorted_table(kenlm_lm)).max()
    print(f"n-grams: {asrlm_lm.counts}; lmplz {kenlm_lm.counts}")
    print(f"largest difference in a natural log: {max_difference:.1e}")


def report_scoring(text_name: str) -> None:
    """Print each model's speed on the file text_name. All get word ids, and use one thread."""
    measure_shell_command(f"kenlm_benchmark -v -m probing.bin <{text_name} >ids")
    kenlm_rates = []
    for _ in range(_ROUND_COUNT):
        measure_shell_command("kenlm_benchmark -q -t 1 -m probing.bin <ids >report")
        kenlm_rates += re.findall(r"Queries per second.*?CPU: (\S+)", Path("report").read_text())
    corpus = asrlm.Corpus.read(text_name, tokenised=True)
    print(f"million tokens a CPU second, on {len(corpus.tokens):,} of {text_name} text:")
    print(f"  probing.bin {max(map(float, kenlm_rates)) / 1e6:.1f}")
    for path in _ASRLM_BINARIES:
        lm = load_ngram(path)
        token_ids = lm.vocabulary.get_ids(corpus.vocabulary.words)[corpus.tokens]
        seconds = time_call(partial(lm.score_token_ids, token_ids), _ROUND_COUNT).cpu_seconds
        print(f"  {path} {len(token_ids) / seconds / 1e6:.1f}")


@click.command()
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@click.option("--test", metavar="TEXT", help="Held-out text to score; it need not be normalised.")
@click.option("--order", default=4, help="The n-gram order.")
@click.option("--prune", default="1,1,2,2", help="The pruning threshold for each order's counts.")
@click.option("--memory", default="2G", help="The memory that lmplz may use for sorting.")
def main(texts: tuple[str, ...], test: str | None, order: int, prune: str, memory: str) -> None:
    """Print the cost of each operation in both toolkits, and whether their estimates agree."""
    require_programs("KenLM", _KENLM_PROGRAMS)
    training_paths = [os.path.abspath(path) for path in texts]
    test_path = os.path.abspath(test) if test else None
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        copy_lines(training_paths, "text")
        report_estimation(order, prune, memory)
        report_conversion()
        report_agreement()
        for path in _ASRLM_BINARIES:
            seconds = time_call(partial(load_ngram, path), _ROUND_COUNT).cpu_seconds
            print(f"opening {path}: {1000 * seconds:.0f} ms")
        copy_lines(["text"], "training", _MAX_SCORED_LINES)
        report_scoring("training")
        if test_path:
            measure_shell_command(f'{_ASRLM_LM} text "{test_path}" -o unseen')
            report_scoring("unseen")


if __name__ == "__main__":
    main()
