"""Measures perplexities on the Penn Treebank, beside the published ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
from commands import print_table, train_unless_exists

import asrlm
from asrlm.lm.base import LanguageModel
from asrlm.lm.interpolation import ComponentLM
from asrlm.lm.neural.weights import NeuralLMWeights
from asrlm.utils.arrays import Array

CACHE_SIZE = 2000  # The words of history in a cache LM.
RNN_COUNT = 3  # The RNNs, each with its own seed, in the mixture of dynamic RNNs.

# The options of `asrlm lm train` for each neural LM.
FFNN = """--type ffnn --order 5 --embedding 256 --hidden 512 --epochs 4 --batch 64 --window 32
    --rate 0.003 --weight-decay 0.35 --dropout 0.15"""
RNN = """--type rnn --carry --embedding 256 --hidden 512 --epochs 4 --batch 64 --window 32
    --rate 0.002 --weight-decay 0.55 --dropout 0.2"""
LSTM = """--type lstm --carry --embedding 288 --hidden 576 --epochs 15 --minutes 116 --patience 0
    --batch 96 --optimiser muon --rate 0.007 --weight-decay 0.15 --dropout 0.4
    --embedding-dropout 0.1 --weight-drop 0.25 --dropout-schedule 0,1@0.5,1@0.6,0.5@0.7,0.5"""
AWD_LSTM = """--type lstm --carry --plain --layers 3 --embedding 400 --hidden 1150 --epochs 500
    --patience 0 --optimiser sgd --rate 30 --clip 0.25 --weight-decay 1.2e-6 --batch 20 --window 70
    --vary-window --dropout 0.4 --input-dropout 0.4 --layer-dropout 0.25 --embedding-dropout 0.1
    --weight-drop 0.5 --activation-penalty 2 --change-penalty 1"""


class PerplexityRow(NamedTuple):
    """One row of the table, before its model is evaluated."""

    title: str
    lm: LanguageModel | None  # None if the model is not run.
    published_perplexity: str = ""  # On the test set.


class MemoisedNeuralLM(asrlm.NeuralLM):
    """A neural LM that scores each corpus only once, however many mixtures it is in.

    A corpus is identified by its `id`, so it must outlive the model.
    """

    def __init__(self, weights: NeuralLMWeights) -> None:
        super().__init__(weights)
        self._results_by_corpus: dict[int, tuple[Array, Array]] = {}

    def with_dynamic_evaluation(self, rate: float | None = None) -> "MemoisedNeuralLM":
        """Return a dynamically evaluated copy, which does not share this model's results."""
        model = super().with_dynamic_evaluation(rate)
        assert isinstance(model, MemoisedNeuralLM)
        model._results_by_corpus = {}
        return model

    def score_tokens(self, corpus: asrlm.Corpus) -> Array:
        """Return each token's log-probability."""
        scores, _ = self.score_with_hidden_states(corpus)
        return scores

    def score_with_hidden_states(self, corpus: asrlm.Corpus) -> tuple[Array, Array]:
        """Return each token's log-probability, and the hidden states that a neural cache needs."""
        if id(corpus) not in self._results_by_corpus:
            self._results_by_corpus[id(corpus)] = super().score_with_hidden_states(corpus)
        return self._results_by_corpus[id(corpus)]


def iter_rows(
    text_paths: dict[str, Path],
    model_directory: Path,
    validation_corpus: asrlm.Corpus,
    *,
    should_train_awd: bool,
) -> Iterator[PerplexityRow]:
    """Yield the table's rows, training each model when its first row is reached."""

    def train_neural_lm(name: str, options: str) -> NeuralLMWeights:
        arguments = ["--dev", text_paths["valid"], *options.split()]
        path = train_unless_exists(model_directory / name, text_paths["train"], *arguments)
        return NeuralLMWeights.load(path)

    def fit_mixture(*models: ComponentLM, cache: int = 0) -> asrlm.Interpolated:
        return asrlm.Interpolated(models, cache).fit(validation_corpus)

    ngram_path = train_unless_exists(model_directory / "5-gram", text_paths["train"], "--order", 5)
    ngram = asrlm.NgramLM.load(ngram_path)
    yield PerplexityRow("Kneser-Ney 5-gram", ngram, "141.2")
    yield PerplexityRow("5-gram + cache", fit_mixture(ngram, cache=CACHE_SIZE), "125.7")
    ffnn = asrlm.NeuralLM(train_neural_lm("ffnn", FFNN))
    yield PerplexityRow("Feed-forward 5-gram network", ffnn, "140.2")

    rnns = [
        MemoisedNeuralLM(train_neural_lm(f"rnn-{seed}", f"{RNN} --seed {seed}"))
        for seed in range(RNN_COUNT)
    ]
    dynamic_rnns = [rnn.with_dynamic_evaluation() for rnn in rnns]
    yield PerplexityRow("RNN", rnns[0], "124.7")
    yield PerplexityRow("RNN + 5-gram", fit_mixture(rnns[0], ngram), "105.7")
    yield PerplexityRow(f"{RNN_COUNT} dynamic RNNs, mixed", fit_mixture(*dynamic_rnns), "101.0")

    lstm = MemoisedNeuralLM(train_neural_lm("lstm", LSTM))
    yield PerplexityRow("LSTM", lstm, "82.7 (medium LSTM)")
    yield PerplexityRow("LSTM + 5-gram", fit_mixture(lstm, ngram))
    yield PerplexityRow("LSTM + 5-gram + cache", fit_mixture(lstm, ngram, cache=CACHE_SIZE))
    dynamic_lstm = lstm.with_dynamic_evaluation()
    yield PerplexityRow("Dynamic LSTM", dynamic_lstm)
    yield PerplexityRow("Dynamic LSTM + 5-gram", fit_mixture(dynamic_lstm, ngram))
    yield PerplexityRow(
        "Dynamic LSTM + 5-gram + cache", fit_mixture(dynamic_lstm, ngram, cache=CACHE_SIZE)
    )

    awd_lstm = asrlm.NeuralLM(train_neural_lm("awd-lstm", AWD_LSTM)) if should_train_awd else None
    yield PerplexityRow("AWD-LSTM", awd_lstm, "57.3")
    yield PerplexityRow("FRAGE, dynamic (Gong et al. 2018)", None, "46.5")


def find_text_file(directory: Path, split: str) -> Path:
    """Return the word-level file of a split, which may have a prefix or be compressed."""
    paths = [path for path in directory.glob(f"*{split}.txt*") if ".char." not in path.name]
    if not paths:
        raise click.ClickException(f"{directory}: there is no {split}.txt or ptb.{split}.txt")
    return min(paths)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--awd", "should_train_awd", is_flag=True, help="Also train the full AWD-LSTM: days on a CPU."
)
@click.option(
    "--no-test", "should_skip_test", is_flag=True, help="Do not read the test set, while tuning."
)
def main(data: Path, work: Path, should_train_awd: bool, should_skip_test: bool) -> None:
    """Print a Markdown table of perplexities.

    DATA holds train.txt, valid.txt and test.txt. Models are saved in WORK, and reused from there.
    """
    text_paths = {split: find_text_file(data, split) for split in ("train", "valid", "test")}
    work.mkdir(parents=True, exist_ok=True)
    splits = ["valid"] if should_skip_test else ["valid", "test"]
    corpora = {split: asrlm.Corpus.read([text_paths[split]], tokenised=True) for split in splits}
    table = []
    for row in iter_rows(text_paths, work, corpora["valid"], should_train_awd=should_train_awd):
        perplexities = [
            "not run" if row.lm is None else f"{row.lm.perplexity(corpus).perplexity:.1f}"
            for corpus in corpora.values()
        ]
        table.append([row.title, *perplexities, row.published_perplexity])
    print_table(["Model", *map(str.capitalize, splits), "Published, test"], table)


if __name__ == "__main__":
    main()
