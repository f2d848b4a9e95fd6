"""Measures recall and false alarms on rare names that are given as hotwords, beside pyctcdecode."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import click
import numpy as np
from bench import (
    PYCTCDECODE,
    PYCTCDECODE_BEAMS,
    DecodingBenchmark,
    TimedTexts,
    make_benchmark_command,
)
from reporting import MarkdownTable
from timing import time_call, time_decoding

from asrlm.lm.ngram.base import BackoffLM
from asrlm.text.normalisation import normalise_for_scoring
from asrlm.text.vocabulary import UNK

_MAX_RARE_LOG_PROB = -14.0  # A unigram natural log-probability: about one word in a million.
_MIN_NAME_LENGTH = 4  # In characters.
_FREQUENT_WORD_COUNT = 10_000  # The LM's most probable words, which are never distractors.
_DISTRACTOR_COUNT = 2000


class Detections(NamedTuple):
    """The counts of some keywords in a set of transcripts."""

    occurrence_count: int  # In the references.
    hit_count: int
    false_alarm_count: int


def collect_reference_words(references: Sequence[str]) -> set[str]:
    """Return the normalised words that occur in the references."""
    return {word for text in references for word in normalise_for_scoring(text)}


def find_rare_words(references: Sequence[str], lm: BackoffLM) -> list[str]:
    """Return the reference words that are OOV or rare in the LM.

    Most are names, which cannot be selected directly because the references have no capitals.
    """
    words = sorted(collect_reference_words(references))
    word_ids = lm.vocabulary.get_ids(words)
    rare_mask = (word_ids == UNK) | (lm.word_index.unigrams[word_ids] < _MAX_RARE_LOG_PROB)
    return [
        word
        for word, is_rare in zip(words, rare_mask, strict=True)
        if is_rare and len(word) >= _MIN_NAME_LENGTH
    ]


def sample_distractors(benchmark: DecodingBenchmark) -> list[str]:
    """Return random infrequent words of the LM that do not occur in the references."""
    reference_words = collect_reference_words(benchmark.references)
    infrequent_words = benchmark.lm.word_index.keys[_FREQUENT_WORD_COUNT:]
    candidates = [word for word in infrequent_words if word not in reference_words]
    return np.random.default_rng(0).choice(candidates, _DISTRACTOR_COUNT, replace=False).tolist()


def count_detections(
    keywords: Sequence[str], references: Sequence[str], hypotheses: Sequence[str]
) -> Detections:
    """Return how often the keywords occur, are found and are wrongly output, by utterance."""
    keyword_set = set(keywords)

    def count_keywords(text: str) -> Counter[str]:
        return Counter(word for word in normalise_for_scoring(text) if word in keyword_set)

    hit_count = false_alarm_count = occurrence_count = 0
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        expected, actual = count_keywords(reference), count_keywords(hypothesis)
        hit_count += (expected & actual).total()
        false_alarm_count += (actual - expected).total()
        occurrence_count += expected.total()
    return Detections(occurrence_count, hit_count, false_alarm_count)


def time_asrlm(benchmark: DecodingBenchmark, hotwords: list[str]) -> tuple[TimedTexts, TimedTexts]:
    """Return the results of decoding with `hotwords`: the first pass, and after LSTM rescoring."""
    decoder, rescorer = benchmark.build_lstm_stages(hotwords)

    def rescore_lattices() -> list[str]:
        lattices = rescorer.rescore_all(map(decoder.lattice, benchmark.emissions))
        return [lattice.best().text for lattice in lattices]

    first_pass = time_decoding(lambda matrix: decoder.decode(matrix).text, benchmark.emissions)
    return first_pass, time_call(rescore_lattices)


@make_benchmark_command
@click.option(
    "--peer-weight",
    "peer_weights",
    default=[10.0],
    multiple=True,
    help="pyctcdecode's hotword_weight. Repeat it for several.",
)
def main(benchmark: DecodingBenchmark, peer_weights: tuple[float, ...]) -> None:
    """Print each decoder's recall and false alarms, with and without hotwords."""
    names = find_rare_words(benchmark.references, benchmark.lm)
    distractors = sample_distractors(benchmark)
    table = MarkdownTable(f"{len(names)} names", "Recall %", "False alarms", "WER %", "CPU seconds")

    def print_detections(title: str, keywords: list[str], run: TimedTexts) -> None:
        occurrence_count, hit_count, false_alarm_count = count_detections(
            keywords, benchmark.references, run.result
        )
        recall = f"{100 * hit_count / occurrence_count:.1f}" if occurrence_count else ""
        wer = benchmark.compute_wer(run.result)
        table.print_row(title, recall, false_alarm_count, wer, run.cpu_seconds)

    # Each condition has the keywords that are counted, and the hotwords.
    conditions = {
        "no hotwords": (names, []),
        "the names": (names, names),
        f"{_DISTRACTOR_COUNT:,} unspoken words": (distractors, distractors),
    }
    for title, (keywords, hotwords) in conditions.items():
        first_pass, rescored = time_asrlm(benchmark, hotwords)
        print_detections(f"asrlm, {title}", keywords, first_pass)
        print_detections("  then the LSTM", keywords, rescored)

    run_peer = partial(benchmark.run_peer, PYCTCDECODE, PYCTCDECODE_BEAMS)
    print_detections("pyctcdecode, no hotwords", names, run_peer())
    for weight in peer_weights:
        run = run_peer(decode_options={"hotwords": names, "hotword_weight": weight})
        print_detections(f"pyctcdecode, the names, weight {weight:g}", names, run)


if __name__ == "__main__":
    main()
