"""Build the bundled English n-gram and LSTM. See README.md."""

import logging
from bisect import bisect
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import click
import numpy as np
from sources import SOURCES, resegment_text, write_spoken_text
from spelling import generate_sequences

import asrlm
from asrlm.lm.mixture import fit_mixture_weights
from asrlm.lm.ngram.mix import interpolate_ngrams, score_with_merged_vocabulary
from asrlm.lm.ngram.model import NgramLM

log = logging.getLogger("asrlm")

_ORDER = 4
# A component drops the n-grams that occur once above the first size, and twice above the second.
_PRUNING_TOKEN_COUNTS = (1_000_000, 10_000_000)
_SEQUENCE_NAME = "sequences"
_SEQUENCE_WEIGHT = 0.01
_NGRAM_MEGABYTES = 29.2
_SEQUENCE_SAMPLE_SIZES = (0, 50)  # As `Source.sample_sizes`.
_BOOK_JOIN_FRACTION = 0.3
_FINE_TUNING_OPTIONS = (
    asrlm.NetworkOptions(shortlist=7000, epochs=1, batch=128, rate=1e-3, patience=0),
    asrlm.NetworkOptions(shortlist=10, epochs=1, batch=64, rate=2e-4, patience=0),
)


def read_sources(names: Sequence[str], work_directory: Path) -> asrlm.Corpus:
    """Return the whole resegmented text of the sources."""
    rng = np.random.default_rng(0)
    texts = [resegment_text((work_directory / f"{name}.txt").read_bytes(), rng) for name in names]
    return asrlm.Corpus.from_lines(b"".join(texts).decode(), tokenised=True)


def sample_sources(work_directory: Path, stage: int) -> asrlm.Corpus:
    """Return random segments of each source, as many as one of the LSTM's fine-tunings takes."""
    rng = np.random.default_rng(stage)
    sample_sizes = {name: source.sample_sizes[stage] for name, source in SOURCES.items()}
    sample_sizes[_SEQUENCE_NAME] = _SEQUENCE_SAMPLE_SIZES[stage]
    segments: list[str] = []
    for name, thousands in sample_sizes.items():
        text = resegment_text((work_directory / f"{name}.txt").read_bytes(), rng).decode()
        lines = text.splitlines()
        fraction = 1000 * thousands / (text.count(" ") + len(lines))
        segments += compress(lines, rng.random(len(lines)) < fraction)
    return asrlm.Corpus.from_lines(segments, tokenised=True)


def build_lstm(work_directory: Path, dev_corpus: asrlm.Corpus) -> asrlm.NeuralLM:
    """Train an LSTM on the books, and fine-tune it on a large and then a small weighted sample."""
    books = asrlm.Corpus.read(work_directory / "books.txt", tokenised=True)
    checkpoint = work_directory / "books.checkpoint"
    lstm = asrlm.train_network(books.join_sentences(_BOOK_JOIN_FRACTION), checkpoint=checkpoint)
    for stage, options in enumerate(_FINE_TUNING_OPTIONS):
        corpus = sample_sources(work_directory, stage)
        checkpoint = work_directory / f"stage-{stage}.checkpoint"
        lstm = asrlm.train_network(
            corpus, options, dev=dev_corpus, base=lstm, checkpoint=checkpoint
        )
    return lstm


def build_ngram(work_directory: Path, dev_corpora: Sequence[asrlm.Corpus]) -> NgramLM:
    """Return the pruned interpolation of an n-gram for each component.

    The weights are the mean of those fitted on each dev set, so that a set's size does not count.
    """
    models = {}
    for component in dict.fromkeys(source.component for source in SOURCES.values()):
        names = [name for name, source in SOURCES.items() if source.component == component]
        corpus = read_sources(names, work_directory)
        threshold = bisect(_PRUNING_TOKEN_COUNTS, len(corpus.tokens))
        models[component] = asrlm.train_ngram(corpus, _ORDER, [threshold])
    components = list(models.values())
    dev_scores = [score_with_merged_vocabulary(components, corpus) for corpus in dev_corpora]
    weights = np.mean([fit_mixture_weights(scores) for scores in dev_scores], axis=0)
    log.info("Weights: %s", dict(zip(models, weights.round(3).tolist(), strict=True)))

    sequence_corpus = asrlm.Corpus.read(work_directory / f"{_SEQUENCE_NAME}.txt", tokenised=True)
    components.append(asrlm.train_ngram(sequence_corpus, _ORDER - 1, quiet=True))
    weights = np.append((1 - _SEQUENCE_WEIGHT) * weights, _SEQUENCE_WEIGHT)
    mixture = interpolate_ngrams(components, weights, is_bayesian=True)
    return asrlm.prune_ngram(mixture, megabytes=_NGRAM_MEGABYTES, quantise=True)


@click.command()
@click.argument("text_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work_directory", type=click.Path(file_okay=False, path_type=Path))
@click.argument("dev_paths", nargs=-1, required=True, type=click.Path(exists=True))
@click.option("--skip-lstm", is_flag=True, help="Build only the n-gram, which takes two minutes.")
def build_models(
    text_directory: Path, work_directory: Path, dev_paths: tuple[str, ...], skip_lstm: bool
) -> None:
    """Write english.ngram and english.lstm to WORK_DIRECTORY. Each of DEV_PATHS is a dev text."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    work_directory.mkdir(parents=True, exist_ok=True)
    for name, source in SOURCES.items():
        if not (work_directory / f"{name}.txt").exists():
            write_spoken_text(source, text_directory, work_directory / f"{name}.txt")
    news_words = asrlm.Corpus.read(work_directory / "wikinews.txt", tokenised=True).vocabulary.words
    sequences = generate_sequences(news_words, np.random.default_rng(0))
    (work_directory / f"{_SEQUENCE_NAME}.txt").write_text(sequences)

    dev_corpora = [asrlm.Corpus.read(path) for path in dev_paths]
    build_ngram(work_directory, dev_corpora).save(work_directory / "english.ngram")
    if not skip_lstm:
        lstm = build_lstm(work_directory, asrlm.Corpus.read(dev_paths))
        lstm.save(work_directory / "english.lstm", quantise=True)


if __name__ == "__main__":
    build_models()
