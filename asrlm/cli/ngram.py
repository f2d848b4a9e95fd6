"""The `asrlm lm` commands that derive an n-gram from others: convert, prune, mix and adapt."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from asrlm.cli.options import POSITIVE_INT, collect_text_options, combine_options, text_arguments
from asrlm.utils.errors import add_error_context

if TYPE_CHECKING:
    from asrlm.text.reading import TextOptions


class NumberList(click.ParamType):
    """An option value that is a list of numbers, separated by commas or spaces."""

    name = "numbers"

    def __init__(self, parse_number: Callable[[str], float], example: str) -> None:
        self._parse_number = parse_number
        self._example = example

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        """Return the example, which the help shows as the option's value."""
        return self._example

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[float]:
        """Return the numbers in `value`, or raise a usage error."""
        try:
            return [self._parse_number(field) for field in value.replace(",", " ").split()]
        except ValueError:
            self.fail(f"expected numbers such as {self._example}, got {value!r}", param, ctx)


model_argument = click.argument("model", metavar="LM")

model_output_options = combine_options(
    click.option(
        "-o",
        "--output",
        required=True,
        metavar="LM",
        help="Output file, in ARPA format if it ends in .arpa or .arpa.gz.",
    ),
    click.option("--quantise", is_flag=True, help="Quantise the stored values to 8 bits."),
)

_dev_option = click.option(
    "--dev", metavar="TEXT", help="Validation text on which to fit the mixture weights."
)


@click.command()
@model_argument
@model_output_options
def convert(model: str, output: str, quantise: bool) -> None:
    """Convert an n-gram between ARPA and asrlm's binary format."""
    from asrlm.lm.ngram.sources import load_native_ngram
    from asrlm.lm.saving import check_lm_output, save_ngram

    check_lm_output(output, [model], is_arpa_compatible=not quantise)
    save_ngram(load_native_ngram(model), output, quantise=quantise)


@click.command()
@model_argument
@model_output_options
@click.option("--ngrams", type=POSITIVE_INT, metavar="N", help="Number of n-grams to keep.")
@click.option("--megabytes", type=float, metavar="MB", help="Maximum size of the binary file.")
@click.option(
    "--threshold",
    type=float,
    help="Remove each n-gram whose removal raises perplexity by less than this fraction, "
    "such as 1e-8.",
)
def prune(
    model: str,
    output: str,
    quantise: bool,
    ngrams: int | None,
    megabytes: float | None,
    threshold: float | None,
) -> None:
    """Reduce the size of an n-gram by relative-entropy pruning.

    Without --ngrams, --megabytes or --threshold, half of the n-grams above order 1 are kept.
    """
    from asrlm.lm.ngram.prune import prune_ngram
    from asrlm.lm.ngram.sources import load_native_ngram
    from asrlm.lm.saving import check_lm_output, save_ngram

    check_lm_output(output, [model], is_arpa_compatible=not quantise)
    lm = load_native_ngram(model)
    with add_error_context(model):
        pruned_lm = prune_ngram(
            lm, ngrams=ngrams, megabytes=megabytes, threshold=threshold, quantise=quantise
        )
    save_ngram(pruned_lm, output, quantise=quantise)


@click.command()
@click.argument("models", metavar="LM...", nargs=-1, required=True)
@model_output_options
@click.option(
    "--weights",
    type=NumberList(float, "0.7,0.3"),
    help="Mixture weight of each LM. By default they are equal.",
)
@_dev_option
@collect_text_options
def mix(
    models: tuple[str, ...],
    output: str,
    quantise: bool,
    weights: list[float] | None,
    dev: str | None,
    text_options: "TextOptions",
) -> None:
    """Merge n-grams into one by linear interpolation.

    Each LM is a file, or 'default' for the bundled n-gram.
    """
    from asrlm.lm.ngram.mix import mix_ngrams
    from asrlm.lm.saving import check_lm_output, save_ngram

    check_lm_output(output, [*models, dev], is_arpa_compatible=not quantise)
    dev_corpus = None if dev is None else text_options.read_corpus([dev])
    save_ngram(mix_ngrams(models, weights, dev=dev_corpus), output, quantise=quantise)


@click.command()
@text_arguments
@model_output_options
@click.option(
    "--lm",
    "base",
    default="default",
    metavar="LM",
    help="The n-gram to adapt. The default is the bundled one.",
)
@click.option(
    "--weight", type=float, help="Mixture weight of the in-domain text. By default it is fitted."
)
@_dev_option
@collect_text_options
def adapt(
    texts: tuple[str, ...],
    output: str,
    quantise: bool,
    base: str,
    weight: float | None,
    dev: str | None,
    text_options: "TextOptions",
) -> None:
    """Adapt an n-gram to in-domain text.

    An n-gram of TEXT is interpolated with it. The result is for --lm.
    """
    from asrlm.lm.ngram.adapt import adapt_ngram
    from asrlm.lm.ngram.sources import load_native_ngram
    from asrlm.lm.saving import check_lm_output, save_ngram

    check_lm_output(output, [*texts, base, dev], is_arpa_compatible=not quantise)
    base_lm = load_native_ngram(base)
    dev_corpus = None if dev is None else text_options.read_corpus([dev])
    corpus = text_options.read_corpus(texts)
    adapted_lm = adapt_ngram(corpus, base_lm, weight=weight, dev=dev_corpus)
    save_ngram(adapted_lm, output, quantise=quantise)
