"""Measures perplexity and WER against the text's size, the neural LM's type and its shortlist."""

import json
from pathlib import Path

import click
import numpy as np
from commands import print_table, run_asrlm, train_unless_exists

import asrlm
from asrlm.text.vocabulary import EOS

# For each sample size in words, the options of `asrlm lm train` for each of its neural LMs.
TRAINING_OPTIONS = {
    100_000: [f"--type {kind}" for kind in ("ffnn", "rnn", "lstm", "char-lstm")],
    200_000: ["--type lstm"],
    1_000_000: [
        f"--type lstm --minutes 1.5 --shortlist {size}" for size in (500, 2000, 8000, 24_000)
    ],
    6_400_000: ["--type lstm --minutes 4"],
}


def write_sample(corpus: asrlm.Corpus, word_count: int, path: Path) -> None:
    """Write random sentences with word_count words in all. A larger sample contains a smaller."""
    sentence_ends = np.flatnonzero(corpus.tokens == EOS)
    sentence_starts = np.r_[0, sentence_ends[:-1] + 1]
    lengths = sentence_ends - sentence_starts
    if lengths.sum() < word_count:
        raise click.ClickException(
            f"TEXT must have at least {word_count:,} words, got {lengths.sum():,}"
        )
    shuffled_indices = np.random.default_rng(0).permutation(len(lengths))
    sentence_count = np.searchsorted(np.cumsum(lengths[shuffled_indices]), word_count) + 1
    words_by_id = np.array(corpus.vocabulary.words, object)
    with open(path, "w", encoding="utf-8") as file:
        for index in np.sort(shuffled_indices[:sentence_count]):
            word_ids = corpus.tokens[sentence_starts[index] : sentence_ends[index]]
            print(" ".join(words_by_id[word_ids]), file=file)


class LMEvaluator:
    """Measures LMs' perplexity and WER on one test set, with the acoustic model's default weights.

    A row's cells are: the model, the perplexity, the perplexity without OOV words, the perplexity
    when interpolated with the n-gram, and the WER.
    """

    def __init__(
        self, emissions_path: str, reference_path: str, labels_path: str | None, directory: Path
    ) -> None:
        self._decode_arguments = ["decode", emissions_path]
        if labels_path:
            self._decode_arguments += ["--labels", labels_path]
        self._reference_path = reference_path
        self._hypothesis_path = directory / "hypotheses.txt"
        self._text_path = directory / "references.txt"  # The references without utterance ids.
        references = asrlm.read_transcripts(reference_path)
        self._text_path.write_text("\n".join(references.values()), "utf-8")

    def evaluate_ngram(self, ngram_path: Path) -> list[str]:
        """Return the row of an n-gram alone."""
        result = self._measure_perplexity(ngram_path)
        return [
            f"4-gram alone; {result['oovs'] / result['tokens']:.1%} unknown",
            f"{result['perplexity']:.0f}",
            f"{result['without_oovs']:.0f}",
            "",
            f"{self._measure_wer(ngram_path, 'none'):.2f}",
        ]

    def evaluate_neural_lm(self, ngram_path: Path, neural_lm_path: Path) -> list[str]:
        """Return the row of a neural LM that backs off to the n-gram and rescores its lattices."""
        lm = asrlm.NeuralLM.load(neural_lm_path)
        title = f"+ {lm.kind}"
        if not lm.is_open_vocabulary:
            title += f", shortlist {len(lm.weights.shortlist) - 1:,}"  # Without </s>.
        result = self._measure_perplexity(neural_lm_path, "--lm", ngram_path)
        interpolated = self._measure_perplexity(neural_lm_path, "--lm", ngram_path, "--interpolate")
        return [
            title,
            f"{result['perplexity']:.0f}",
            f"{result['without_oovs']:.0f}",
            f"{interpolated['perplexity']:.0f}",
            f"{self._measure_wer(ngram_path, neural_lm_path):.2f}",
        ]

    def _measure_perplexity(self, model_path: Path, *options: object) -> dict[str, float]:
        return json.loads(run_asrlm("lm", "ppl", model_path, self._text_path, *options, "--json"))

    def _measure_wer(self, ngram_path: Path, neural_lm: Path | str) -> float:
        """Return the WER in percent."""
        lm_options = ["--lm", ngram_path, "--rescore", neural_lm]
        output_options = ["--format", "kaldi", "-o", self._hypothesis_path]
        run_asrlm(*self._decode_arguments, *lm_options, *output_options)
        report = run_asrlm("wer", self._reference_path, self._hypothesis_path, "--json")
        return 100 * json.loads(report)["wer"]


@click.command()
@click.argument("text", metavar="TEXT...", nargs=-1, required=True)
@click.option("--emissions", required=True, metavar="X.npz", help="The test set's emissions.")
@click.option("--ref", required=True, metavar="REFS", help="Its reference transcripts.")
@click.option("--labels", metavar="FILE", help="The labels, unless `asrlm emit` wrote X.npz.")
@click.option(
    "--work",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for samples and models. Existing models are reused.",
)
def main(text: tuple[str, ...], emissions: str, ref: str, labels: str | None, work: Path) -> None:
    """Print a Markdown table of perplexity and WER. TEXT needs at least 6.4 million words."""
    work.mkdir(parents=True, exist_ok=True)
    corpus = asrlm.Corpus.read(text)
    evaluator = LMEvaluator(emissions, ref, labels, work)
    table = []
    for word_count, option_strings in TRAINING_OPTIONS.items():
        sample_path = work / f"{word_count}.txt"
        write_sample(corpus, word_count, sample_path)
        ngram_path = train_unless_exists(work / f"{word_count}.ngram", sample_path)
        table.append([f"{word_count:,}", *evaluator.evaluate_ngram(ngram_path)])
        for options in map(str.split, option_strings):
            option_values = options[1::2]
            model_path = work / "-".join([str(word_count), *option_values])
            train_unless_exists(model_path, sample_path, *options, "--join", 0.3)
            table.append(["", *evaluator.evaluate_neural_lm(ngram_path, model_path)])
    print_table(["Words", "Model", "Perplexity", "Known words only", "Interpolated", "WER"], table)


if __name__ == "__main__":
    main()
