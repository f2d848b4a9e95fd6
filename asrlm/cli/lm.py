"""The `asrlm lm` group, and its commands that accept both n-gram and neural language models."""

import json
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Literal, get_args

import click

from asrlm.cli import neural, ngram
from asrlm.cli.ngram import NumberList, model_argument, model_output_options
from asrlm.cli.options import (
    FRACTION,
    NON_NEGATIVE_INT,
    POSITIVE_INT,
    collect_options,
    collect_text_options,
    corpus_options,
    output_option,
    text_arguments,
)
from asrlm.lm.neural.architecture import NEURAL_LM_KINDS
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from asrlm.lm.inference import EvaluationOptions
    from asrlm.lm.neural.options import NetworkOptions
    from asrlm.text.reading import TextOptions, TrainingTextOptions

_ModelKind = Literal["kn", "ml", "ffnn", "rnn", "lstm", "char-lstm"]

_DEFAULT_NGRAM_ORDER = 4
_SENTENCES_PER_WRITE = 50_000

# The parameters of `train` that apply to an n-gram. All the others are for neural LMs.
_NGRAM_PARAMETERS = frozenset(
    {"texts", "output", "quantise", "kind", "order", "prune"}
    | {"tokenised", "language", "text_format", "text_column", "vocabulary", "max_words", "join"}
)


_json_option = click.option("--json", "is_json", is_flag=True, help="Print the result as JSON.")

_training_text_options = collect_options(
    "text_options",
    "asrlm.text.reading:TrainingTextOptions",
    corpus_options,
    click.option(
        "--vocabulary",
        metavar="FILE",
        help="Use exactly the words in this file as the vocabulary; others become <unk>.",
    ),
    click.option(
        "--max-words",
        type=POSITIVE_INT,
        metavar="N",
        help="Limit the vocabulary to the N most frequent words.",
    ),
    click.option(
        "--join",
        type=FRACTION,
        metavar="FRACTION",
        help="Remove this fraction of the sentence boundaries, to imitate speech.",
    ),
)


@click.group(commands=[ngram.convert, ngram.prune, ngram.mix, ngram.adapt])
def lm() -> None:
    """Train, evaluate, adapt and convert language models."""


@lm.command()
@text_arguments
@model_output_options
@click.option(
    "--type",
    "kind",
    type=click.Choice(get_args(_ModelKind)),
    default="kn",
    help="A Kneser-Ney n-gram (kn, the default), a maximum-likelihood n-gram (ml), or a neural LM.",
)
@_training_text_options
@click.option(
    "--order",
    type=int,
    metavar="N",
    help=f"kn, ml, ffnn: the n-gram order. The default for kn and ml is {_DEFAULT_NGRAM_ORDER}.",
)
@click.option(
    "--prune",
    type=NumberList(int, "1,1,2,2"),
    help="kn, ml: a count threshold for each order. N-grams at or below it are removed.",
)
@neural.training_file_options
@neural.hyperparameter_options
def train(
    texts: tuple[str, ...],
    output: str,
    quantise: bool,
    kind: _ModelKind,
    text_options: "TrainingTextOptions",
    order: int | None,
    prune: list[int] | None,
    base: str | None,
    vectors: str | None,
    dev: str | None,
    plot: str | None,
    network_options: "NetworkOptions",
) -> None:
    """Train an n-gram or a neural language model on text.

    TEXT is raw text or has one sentence on each line, and can be compressed (.gz, .bz2 or .xz).
    The options from --from onwards apply only to a neural LM. Its training saves LM.checkpoint
    every minute, from which the same command resumes.
    """
    if kind in ("kn", "ml"):
        _reject_neural_options(kind)
        order = _DEFAULT_NGRAM_ORDER if order is None else order
        _train_ngram(texts, output, text_options, kind, order, prune or [], quantise=quantise)
        return
    if prune is not None:
        raise InputError(f"`prune` does not apply to `kind={kind!r}`")

    from asrlm.lm.neural_training import LMTrainingFiles, train_from_files
    from asrlm.plotting.curves import check_curves_path, plot_curves
    from asrlm.training.distributed import is_main_process
    from asrlm.training.history import History

    if plot:
        check_curves_path(plot, output, filter(None, [*texts, dev, vectors, base]))
    files = LMTrainingFiles(texts=texts, dev=dev, base=base, vectors=vectors)
    network_options = replace(network_options, kind=kind, order=order)
    history = History()
    train_from_files(
        files, output, network_options, text_options, quantise=quantise, history=history
    )
    if plot and is_main_process():
        plot_curves(history, plot)


def _reject_neural_options(kind: str) -> None:
    """Raise InputError if the running `train` command has an option that is only for neural LMs."""
    for name, value in click.get_current_context().params.items():
        if value is not None and name not in _NGRAM_PARAMETERS:
            raise InputError(f"`{name}` does not apply to `kind={kind!r}`")


def _train_ngram(
    texts: tuple[str, ...],
    output: str,
    text_options: "TrainingTextOptions",
    smoothing: Literal["kn", "ml"],
    order: int,
    prune: list[int],
    *,
    quantise: bool,
) -> None:
    """Train and save an n-gram. The arguments are validated before the text is read."""
    from asrlm.lm.ngram.estimate import resolve_prune_thresholds, train_ngram
    from asrlm.lm.saving import check_lm_output, save_ngram
    from asrlm.text.reading import read_training_corpora

    check_lm_output(output, [*texts, text_options.vocabulary], is_arpa_compatible=not quantise)
    thresholds = resolve_prune_thresholds(order, prune)
    corpus, _ = read_training_corpora(texts, text_options)
    ngram_lm = train_ngram(corpus, order, thresholds, smoothing=smoothing)
    del corpus  # Release its memory before quantising and saving.
    save_ngram(ngram_lm, output, quantise=quantise)


@lm.command()
@text_arguments
@model_output_options
@click.option("--dev", required=True, metavar="TEXT", help="Validation text that ranks the trials.")
@click.option(
    "--type",
    "kind",
    type=click.Choice(NEURAL_LM_KINDS),
    default="lstm",
    help="The architecture. The default is lstm.",
)
@click.option("--order", type=int, metavar="N", help="ffnn: the n-gram order.")
@click.option(
    "--parameters",
    type=POSITIVE_INT,
    metavar="N",
    help="Give every trial this many parameters, by setting --hidden.",
)
@click.option(
    "--plot",
    metavar="FILE",
    help="Draw which settings mattered: .png, .svg or .pdf.",
)
@_training_text_options
@neural.hyperparameter_options
def search(
    texts: tuple[str, ...],
    output: str,
    quantise: bool,
    dev: str,
    kind: str,
    order: int | None,
    parameters: int | None,
    plot: str | None,
    text_options: "TrainingTextOptions",
    network_options: "NetworkOptions",
) -> None:
    """Search for a neural LM's hyperparameters for --minutes, and save the best model.

    The first trial has the defaults of lm train, and any hyperparameter that is given stays fixed.
    The best trial's values are printed as options of lm train. The same command resumes from
    LM.checkpoint.
    """
    from asrlm.lm.neural_training import search_from_files
    from asrlm.plotting.curves import check_curves_path
    from asrlm.plotting.search import plot_search

    if plot:
        check_curves_path(plot, output, [*texts, dev])
    network_options = replace(network_options, kind=kind, order=order)
    result = search_from_files(
        texts, dev, output, network_options, text_options, parameters=parameters, quantise=quantise
    )
    values = {name: getattr(result.options, name) for name in result.trials[0].values}
    click.echo(" ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in values.items()))
    if plot:
        plot_search(result, plot)


@lm.command()
@model_argument
@click.argument("text_path", metavar="TEXT")
@neural.evaluation_options
@collect_text_options
@_json_option
def ppl(
    model: str,
    text_path: str,
    evaluation_options: "EvaluationOptions",
    text_options: "TextOptions",
    is_json: bool,
) -> None:
    """Print the perplexity of a language model on text.

    Sentence ends and out-of-vocabulary words count as tokens. LM is a file, 'default' (the bundled
    n-gram) or 'default-lstm'.
    """
    from asrlm.lm.inference import load_for_evaluation
    from asrlm.lm.text_scoring import measure_perplexity

    language_model = load_for_evaluation(model, evaluation_options, text_options)
    perplexity = measure_perplexity(language_model, text_path, text_options)
    print(json.dumps(asdict(perplexity)) if is_json else perplexity)


@lm.command()
@model_argument
@click.argument("text_path", metavar="[TEXT]", default="-")
@neural.evaluation_options
@collect_text_options
@click.option("--words", "has_word_scores", is_flag=True, help="Also print each word's score.")
@_json_option
@output_option
def score(
    model: str,
    text_path: str,
    evaluation_options: "EvaluationOptions",
    text_options: "TextOptions",
    has_word_scores: bool,
    is_json: bool,
    output: str | None,
) -> None:
    """Print the natural log-probability of each line of text.

    Without TEXT, the lines are read from standard input.
    """
    from asrlm.lm.inference import load_for_evaluation
    from asrlm.lm.text_scoring import ScoreFormat, write_line_scores
    from asrlm.utils.files import check_writable

    if output:
        input_paths = [model, text_path, evaluation_options.backoff, evaluation_options.dev]
        check_writable(output, inputs=filter(None, input_paths))
    score_format = ScoreFormat(is_json=is_json, has_word_scores=has_word_scores)
    language_model = load_for_evaluation(model, evaluation_options, text_options)
    write_line_scores(language_model, text_path, output, text_options, score_format)


@lm.command()
@model_argument
@click.option("--prompt", default="", metavar="WORDS", help="Start each sentence with these words.")
@click.option(
    "-n", "--count", type=POSITIVE_INT, default=1, metavar="N", help="Number of sentences."
)
@click.option(
    "--seed", type=NON_NEGATIVE_INT, metavar="N", help="Random seed, for reproducible output."
)
@click.option(
    "--temperature",
    type=float,
    default=1.0,
    metavar="T",
    help="Below 1 sharpens the distribution and above 1 flattens it; 0 always selects the most "
    "probable word.",
)
@click.option(
    "--max-words",
    type=POSITIVE_INT,
    default=100,
    show_default=True,
    metavar="N",
    help="Maximum number of words after the prompt.",
)
@neural.backoff_option
@output_option
def generate(
    model: str,
    prompt: str,
    count: int,
    seed: int | None,
    temperature: float,
    max_words: int,
    backoff: str | None,
    output: str | None,
) -> None:
    """Sample sentences from an n-gram or a neural LM, one on each line."""
    from asrlm.lm import sampling
    from asrlm.lm.inference import load_for_sampling
    from asrlm.utils.files import check_writable, open_text_writer

    if output:
        check_writable(output, inputs=filter(None, [model, backoff]))
    sentences = sampling.generate(
        load_for_sampling(model, backoff),
        count,
        prompt=prompt,
        seed=seed,
        temperature=temperature,
        max_words=max_words,
    )
    with open_text_writer(output) as write:
        write("".join(f"{sentence}\n" for sentence in sentences))


@lm.command()
@model_argument
@_json_option
def info(model: str, is_json: bool) -> None:
    """Print the type and size of a language model."""
    from asrlm.lm.description import describe_lm

    description = describe_lm(model)
    if is_json:
        print(json.dumps(description))
        return
    for name, value in description.items():
        print(f"{name}: {value}")


@lm.command()
@text_arguments
@collect_text_options
@output_option
def text(texts: tuple[str, ...], text_options: "TextOptions", output: str | None) -> None:
    """Normalise text as for training: spoken form, one sentence on each line."""
    from more_itertools import chunked

    from asrlm.utils.files import check_writable, open_text_writer

    if output:
        check_writable(output, inputs=texts)
    corpus = text_options.read_corpus(texts)
    with open_text_writer(output) as write:
        for sentences in chunked(corpus.sentences(), _SENTENCES_PER_WRITE):
            write("\n".join(sentences) + "\n")
