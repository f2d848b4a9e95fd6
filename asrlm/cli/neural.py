"""The options of `asrlm lm` that apply only to neural LMs, for training and for evaluation."""

import click

from asrlm.cli.options import (
    FRACTION,
    POSITIVE_INT,
    Decorator,
    collect_options,
    combine_options,
    curves_option,
    schedule_options,
)


def _make_count_option(flag: str, help_text: str) -> Decorator:
    return click.option(flag, type=POSITIVE_INT, metavar="N", help=help_text)


def _make_dropout_option(flag: str, help_text: str) -> Decorator:
    return click.option(flag, type=FRACTION, metavar="RATE", help=help_text)


def _make_float_option(flag: str, help_text: str) -> Decorator:
    return click.option(flag, type=float, metavar="X", help=help_text)


def _make_boolean_option(flag: str, help_text: str) -> Decorator:
    """Return a flag whose value is None if it is absent, so that the library's default applies."""
    return click.option(flag, is_flag=True, default=None, help=help_text)


# Passes the arguments `base`, `vectors`, `dev` and `plot`.
training_file_options = combine_options(
    click.option(
        "--from", "base", metavar="LM", help="Fine-tune this neural LM: a file or 'default'."
    ),
    click.option(
        "--vectors",
        metavar="FILE",
        help="Initialise the embeddings from these word2vec or GloVe vectors.",
    ),
    click.option(
        "--dev",
        metavar="TEXT",
        help="Validation text for early stopping. By default, some training text is held out.",
    ),
    curves_option,
)

# Passes the argument `network_options`, whose fields `kind` and `order` are not set.
hyperparameter_options = collect_options(
    "network_options",
    "asrlm:NetworkOptions",
    schedule_options,
    _make_count_option("--shortlist", "Maximum number of words that the neural LM predicts."),
    _make_count_option("--embedding", "Size of the embeddings."),
    _make_count_option("--hidden", "Size of each hidden layer."),
    _make_count_option("--layers", "Number of hidden layers."),
    _make_boolean_option("--carry", "Carry the hidden state across sentences, for running text."),
    _make_boolean_option(
        "--plain", "Use AWD-LSTM's layout: no layer norm or projection, and a full softmax."
    ),
    _make_count_option("--softmaxes", "Number of components in a mixture of softmaxes."),
    _make_dropout_option(
        "--dropout",
        "Dropout rate of the last layer's outputs. The defaults of the next six options are "
        "multiples of it.",
    ),
    _make_dropout_option("--input-dropout", "Dropout rate of the first layer's inputs."),
    _make_dropout_option("--layer-dropout", "Dropout rate between layers."),
    _make_dropout_option("--embedding-dropout", "Dropout rate of whole word embeddings."),
    _make_dropout_option("--weight-drop", "DropConnect rate of the recurrent weights."),
    _make_float_option(
        "--activation-penalty",
        "Weight of activation regularisation (AR): the mean square of the outputs.",
    ),
    _make_float_option(
        "--change-penalty",
        "Weight of temporal activation regularisation (TAR): the mean square of the outputs' "
        "change per time step.",
    ),
    click.option(
        "--dropout-schedule",
        metavar="POINTS",
        help="Multipliers of every dropout rate over the run, in Kaldi's notation. '0,1@0.5,0.2' "
        "rises from 0 to 1 by half way, and then falls to 0.2.",
    ),
    _make_float_option(
        "--frage",
        "Weight of FRAGE's adversarial loss, which hides word frequency in the embeddings.",
    ),
    click.option(
        "--optimiser",
        type=click.Choice(["adamw", "muon", "sgd"]),
        help="AdamW (default), Muon, or SGD with triggered weight averaging.",
    ),
    _make_float_option("--clip", "Maximum gradient norm."),
    _make_count_option("--batch", "Batch size: the number of parallel streams of text."),
    _make_count_option("--window", "Length of truncated backpropagation through time, in tokens."),
    _make_boolean_option("--vary-window", "Sample the length of each window at random."),
    _make_boolean_option(
        "--sort-batches", "Batch whole sentences of similar length, instead of streams."
    ),
)

backoff_option = click.option(
    "--lm",
    "backoff",
    metavar="BACKOFF",
    help="Neural LM only: the back-off n-gram for out-of-shortlist words.",
)

# Passes the argument `evaluation_options`.
evaluation_options = collect_options(
    "evaluation_options",
    "asrlm.lm.inference:EvaluationOptions",
    backoff_option,
    click.option(
        "--mode",
        type=click.Choice(["class", "schwenk"]),
        help="Neural LM only: the formula that combines the shortlist with the back-off n-gram.",
    ),
    _make_boolean_option("--interpolate", "Neural LM only: interpolate linearly with --lm."),
    _make_count_option(
        "--cache", "Neural LM only: interpolate with a cache of the last N words, such as 2000."
    ),
    click.option(
        "--dev",
        metavar="TEXT",
        help="Validation text on which to fit the interpolation weights. By default they are "
        "fitted on the part of TEXT that is already scored.",
    ),
    _make_boolean_option(
        "--dynamic", "Neural LM only: dynamic evaluation, which trains on text after scoring it."
    ),
    # The destination is the name in the library's errors, which are then shown with this flag.
    click.option(
        "--dynamic-rate", "rate", type=float, metavar="X", help="Learning rate of --dynamic."
    ),
)
