"""Measures how well word confidences detect errors, beside the mean frame probability."""

from collections.abc import Sequence
from itertools import chain

import click
import numpy as np
from bench import DecodingBenchmark, make_benchmark_command
from rapidfuzz.distance import Levenshtein
from reporting import MarkdownTable
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import asrlm
from asrlm.lattice.confidence import build_confidence_features
from asrlm.text.normalisation import normalise_for_scoring
from asrlm.text.verbalisation.readings import list_readings
from asrlm.utils.arrays import Array

_MIN_PROBABILITY = 1e-4  # Confidences are clipped to this far from 0 and 1 for the cross entropy.
_INVERSE_REGULARISATION = 100  # scikit-learn's C.


def list_spoken_words(word: str) -> list[str]:
    """Return the words of the usual reading of a written word, so that `24` is "twenty four"."""
    return normalise_for_scoring(" ".join(list_readings(word)[0]))


def mark_correct_words(reference: str, transcript: asrlm.Transcript) -> Array:
    """Return 1.0 for each word of transcript whose spoken words are all correct, else 0.0."""
    readings = [list_spoken_words(word.text) for word in transcript.words]
    word_indices = np.repeat(np.arange(len(readings)), list(map(len, readings)))
    reference_words = list(chain.from_iterable(map(list_spoken_words, reference.split())))
    is_correct = np.ones(len(readings))
    for edit in Levenshtein.editops(list(chain.from_iterable(readings)), reference_words):
        if edit.tag != "insert":
            is_correct[word_indices[edit.src_pos]] = 0
    return is_correct


def compute_frame_confidences(
    emissions: Array, transcript: asrlm.Transcript, frame_seconds: float
) -> list[float]:
    """Return, for each word, the mean over its frames of the most probable label's probability."""
    max_probs = np.exp(emissions.max(axis=1))
    confidences = []
    for word in transcript.words:
        start_frame = round(word.start / frame_seconds)
        end_frame = max(round(word.end / frame_seconds), start_frame + 1)
        confidences.append(max_probs[start_frame:end_frame].mean())
    return confidences


def report_stage(
    table: MarkdownTable,
    benchmark: DecodingBenchmark,
    stage: str,
    transcripts: Sequence[asrlm.Transcript],
) -> None:
    """Print each measure's normalised cross entropy (NCE) and area under the ROC curve (AUC)."""
    is_correct = np.concatenate(list(map(mark_correct_words, benchmark.references, transcripts)))
    words = [word for transcript in transcripts for word in transcript.words]
    frame_confidences = [
        compute_frame_confidences(emissions, transcript, benchmark.frame_seconds)
        for emissions, transcript in zip(benchmark.emissions, transcripts, strict=True)
    ]
    measures = {
        "confidence": np.array([word.confidence for word in words]),
        "posterior": np.array([word.posterior for word in words]),
        "mean frame probability": np.concatenate(frame_confidences),
    }
    prior_entropy = log_loss(is_correct, np.full(len(is_correct), is_correct.mean()))
    for name, values in measures.items():
        cross_entropy = log_loss(is_correct, values.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        nce = 1 - cross_entropy / prior_entropy
        auc = roc_auc_score(is_correct, values)
        table.print_row(f"{stage}: {name}", f"{nce:.3f}", f"{auc:.3f}")


def fit_calibration(
    references: Sequence[str], lattices_by_stage: Sequence[Sequence[asrlm.Lattice]]
) -> Array:
    """Return the coefficients of one logistic regression on the best-path words of all stages."""
    features, targets = [], []
    for lattices in lattices_by_stage:
        for lattice, reference in zip(lattices, references, strict=True):
            transcript = lattice.best()
            best_arcs = lattice.find_best_arcs()
            word_arcs = best_arcs[lattice.arcs.word[best_arcs] > 0]  # Word id 0 is epsilon.
            ngram_scores = lattice.compute_ngram_scores_per_word(word_arcs)
            posteriors = np.array([word.posterior for word in transcript.words])
            features.append(build_confidence_features(posteriors, ngram_scores))
            targets.append(mark_correct_words(reference, transcript))
    regression = LogisticRegression(C=_INVERSE_REGULARISATION, fit_intercept=False)
    return regression.fit(np.concatenate(features), np.concatenate(targets)).coef_[0]


@make_benchmark_command
@click.option("--fit", "should_fit", is_flag=True, help="Also fit a calibration, for presets.py.")
def main(benchmark: DecodingBenchmark, should_fit: bool) -> None:
    """Print the NCE and AUC of each confidence measure after each stage."""
    decoder, rescorer = benchmark.build_lstm_stages()
    lattices = [decoder.lattice(matrix) for matrix in benchmark.emissions]
    rescored_lattices = list(rescorer.rescore_all(lattices))
    table = MarkdownTable("Stage: measure", "NCE", "AUC")
    report_stage(table, benchmark, "decode", decoder.decode_batch(benchmark.emissions))
    report_stage(table, benchmark, "lattice", [lattice.best() for lattice in lattices])
    report_stage(table, benchmark, "LSTM", [lattice.best() for lattice in rescored_lattices])
    if should_fit:
        # These lattices stand for the "decode" stage, whose search has narrower beams.
        beam, token_beam = decoder.options.best_path_beams
        narrow_decoder = asrlm.Decoder(
            benchmark.labels, benchmark.lm, beam=beam, token_beam=token_beam
        )
        narrow_lattices = [narrow_decoder.lattice(matrix) for matrix in benchmark.emissions]
        stages = [narrow_lattices, lattices, rescored_lattices]
        print("Calibration:", *fit_calibration(benchmark.references, stages).round(3))


if __name__ == "__main__":
    main()
