"""The `asrlm embed` commands, which train, query, plot and align word vectors."""

import json
import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

import click

from asrlm.cli.options import (
    POSITIVE_INT,
    Decorator,
    collect_text_options,
    combine_options,
    text_arguments,
)
from asrlm.utils.errors import add_error_context

if TYPE_CHECKING:
    from asrlm.embeddings.vectors import Vectors, WordSimilarity
    from asrlm.text.reading import TextOptions

log = logging.getLogger(__name__)

_MAX_SEED = 2**32 - 1  # The limit of the generator that gensim and scikit-learn use.


def _make_count_option(flag: str, default: int | None, help_text: str) -> Decorator:
    return click.option(
        flag,
        type=POSITIVE_INT,
        default=default,
        metavar="N",
        show_default=default is not None,
        help=help_text,
    )


def _make_output_option(metavar: str, help_text: str, *, is_required: bool = True) -> Decorator:
    return click.option("-o", "--output", metavar=metavar, required=is_required, help=help_text)


def _decode_as_utf8(argument: str) -> str:
    """Return a command-line word decoded as UTF-8, like the words in files, in any locale."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


_vectors_argument = click.argument("vectors_path", metavar="VECTORS")
_top_option = _make_count_option(
    "--top", None, "Read only the first N words, which are the most frequent."
)
_json_option = click.option("--json", "is_json", is_flag=True, help="Print the result as JSON.")
_seed_option = click.option(
    "--seed", type=click.IntRange(0, _MAX_SEED), default=0, metavar="N", help="Random seed."
)
_query_options = combine_options(
    _make_count_option("-n", 10, "Number of words to print."), _top_option, _json_option
)
_vectors_output_option = _make_output_option(
    "VECTORS", "Output file, in word2vec's binary format if it ends in .bin, otherwise as text."
)
_word_selection_options = combine_options(
    _vectors_argument,
    click.argument("words", metavar="[WORD]...", nargs=-1, type=_decode_as_utf8),
    click.option("--words", "words_path", metavar="FILE", help="Read more words from this file."),
    _top_option,
)


@click.group()
def embed() -> None:
    """Train and inspect word vectors.

    VECTORS is a file in word2vec's text or binary format, or in GloVe's.
    """


@embed.command()
@text_arguments
@_vectors_output_option
@click.option(
    "--type",
    "kind",
    type=click.Choice(["cbow", "skip-gram"]),
    default="cbow",
    show_default=True,
    help="Model architecture.",
)
@collect_text_options
@_make_count_option("--dimensions", 128, "Embedding dimension.")
@_make_count_option("--window", 5, "Context words on each side.")
@_make_count_option("--min-count", 5, "Minimum frequency of a word in the vocabulary.")
@_make_count_option("--negatives", 5, "Negative samples for each word.")
@_make_count_option(
    "--epochs", None, "Number of epochs: by default 5, or up to 50 for small texts."
)
@_make_count_option("--threads", 1, "Worker threads; with several, results are not reproducible.")
@_seed_option
def train(
    texts: tuple[str, ...],
    output: str,
    kind: Literal["cbow", "skip-gram"],
    text_options: "TextOptions",
    dimensions: int,
    window: int,
    min_count: int,
    negatives: int,
    epochs: int | None,
    threads: int,
    seed: int,
) -> None:
    """Train word2vec on text, normalised as in `lm train`."""
    from asrlm.embeddings.word2vec import import_word2vec, train_vectors

    _check_vectors_output(output, texts)
    import_word2vec()  # Reports a missing extra before the corpus is read.
    vectors = train_vectors(
        text_options.read_corpus(texts),
        kind,
        dimensions=dimensions,
        window=window,
        min_count=min_count,
        negatives=negatives,
        epochs=epochs,
        seed=seed,
        threads=threads,
        progress=True,
    )
    _save_vectors(vectors, output)


@embed.command()
@click.argument("lm", metavar="LM")
@_vectors_output_option
def export(lm: str, output: str) -> None:
    """Save a neural LM's input embeddings. 'default' is the bundled LSTM."""
    from asrlm.lm.word_vectors import lm_vectors

    _check_vectors_output(output, [lm])
    _save_vectors(lm_vectors(lm), output)


@embed.command()
@_vectors_argument
@click.argument("words", metavar="WORD...", nargs=-1, required=True, type=_decode_as_utf8)
@click.option("--among", metavar="VECTORS", help="Search these aligned vectors instead.")
@_query_options
def nearest(
    vectors_path: str,
    words: tuple[str, ...],
    among: str | None,
    n: int,
    top: int | None,
    is_json: bool,
) -> None:
    """Print the nearest neighbours of a word, by cosine similarity.

    With several words, the query is the mean of their unit vectors.
    """
    from asrlm.embeddings.vectors import read_vectors

    vectors = read_vectors(vectors_path, top)
    target_vectors = read_vectors(among, top) if among else None
    with add_error_context(vectors_path):
        neighbours = vectors.nearest(words, n, among=target_vectors)
    _print_similarities(neighbours, is_json)


@embed.command()
@_vectors_argument
@click.argument("a", type=_decode_as_utf8)
@click.argument("b", type=_decode_as_utf8)
@click.argument("c", type=_decode_as_utf8)
@_query_options
def analogy(
    vectors_path: str, a: str, b: str, c: str, n: int, top: int | None, is_json: bool
) -> None:
    """Solve the analogy 'A is to B as C is to what?'.

    The answers are the words nearest to B - A + C. Example: man king woman.
    """
    from asrlm.embeddings.vectors import read_vectors

    vectors = read_vectors(vectors_path, top)
    with add_error_context(vectors_path):
        answers = vectors.analogy(a, b, c, n)
    _print_similarities(answers, is_json)


@embed.command()
@_vectors_argument
@click.argument("questions", required=False)
@_make_count_option("--top", 30_000, "Use only the first N words, in questions and as answers.")
@_json_option
def accuracy(vectors_path: str, questions: str | None, top: int, is_json: bool) -> None:
    """Compute the accuracy on analogy questions, by section.

    The default for QUESTIONS is word2vec's set of 19,544.
    """
    from asrlm.embeddings.analogies import analogy_accuracy
    from asrlm.embeddings.vectors import read_vectors

    result = analogy_accuracy(read_vectors(vectors_path, top), questions, top)
    print(_format_json(result.to_dict()) if is_json else result)


@embed.command()
@_word_selection_options
@_make_output_option("FIGURE", "Output file: .png, .svg or .pdf.")
@click.option(
    "--neighbours",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Also plot the N nearest neighbours of each word.",
)
@_seed_option
def tsne(
    vectors_path: str,
    words: tuple[str, ...],
    words_path: str | None,
    top: int | None,
    output: str,
    neighbours: int,
    seed: int,
) -> None:
    """Plot words with t-SNE; by default, the 150 most frequent."""
    from asrlm.plotting.figure import check_figure_path
    from asrlm.plotting.words import plot_tsne

    check_figure_path(output, inputs=filter(None, [vectors_path, words_path]))
    vectors, selected_words = _read_vectors_and_words(vectors_path, top, words, words_path)
    with add_error_context(vectors_path):
        coordinates = plot_tsne(vectors, output, selected_words, neighbours=neighbours, seed=seed)
    log.info("Wrote %s: %d words", output, len(coordinates))


@embed.command()
@_word_selection_options
@click.option(
    "--axis",
    "axis_pairs",
    type=_decode_as_utf8,
    nargs=2,
    multiple=True,
    required=True,
    metavar="FROM TO",
    help="The two words that define the axis, such as: he she. Repeat it to average several pairs.",
)
@_make_output_option("FIGURE", "Also plot the result: .png, .svg or .pdf.", is_required=False)
@_json_option
def project(
    vectors_path: str,
    words: tuple[str, ...],
    words_path: str | None,
    top: int | None,
    axis_pairs: tuple[tuple[str, str], ...],
    output: str | None,
    is_json: bool,
) -> None:
    """Print the cosine of each word with an axis.

    Without words, print the frequent words that are furthest towards each end of the axis.
    """
    from asrlm.plotting.figure import check_figure_path
    from asrlm.plotting.words import plot_projection

    if output:
        check_figure_path(output, inputs=filter(None, [vectors_path, words_path]))
    vectors, selected_words = _read_vectors_and_words(vectors_path, top, words, words_path)
    start_words = [start for start, _ in axis_pairs]
    end_words = [end for _, end in axis_pairs]
    with add_error_context(vectors_path):
        similarities = vectors.project(selected_words, start_words, end_words)
    if output:
        projected_words = [similarity.word for similarity in similarities]
        plot_projection(vectors, output, projected_words, start_words, end_words)
        log.info("Wrote %s", output)
    _print_similarities(similarities, is_json)


@embed.command()
@click.argument("source")
@click.argument("target")
@click.argument("dictionary", required=False)
@_make_output_option(
    "VECTORS", "Save SOURCE's vectors, rotated into TARGET's space.", is_required=False
)
@click.option(
    "--test",
    metavar="FILE",
    help="Measure precision on these pairs instead of a held-out fifth of DICTIONARY.",
)
@_top_option
@_seed_option
@_json_option
def align(
    source: str,
    target: str,
    dictionary: str | None,
    output: str | None,
    test: str | None,
    top: int | None,
    seed: int,
    is_json: bool,
) -> None:
    """Align two languages' vectors by orthogonal Procrustes.

    DICTIONARY has a word of SOURCE and its translation on each line. Without it, each word that is
    in both vocabularies is paired with itself. The command prints the precision on held-out words.
    """
    from asrlm.embeddings.alignment import align_vectors
    from asrlm.embeddings.vectors import read_vectors

    if output:
        _check_vectors_output(output, filter(None, [source, target, dictionary, test]))
    alignment = align_vectors(
        read_vectors(source, top), read_vectors(target, top), dictionary, test=test, seed=seed
    )
    if output:
        _save_vectors(alignment.vectors, output)
    print(_format_json(alignment.to_dict()) if is_json else alignment)


def _read_vectors_and_words(
    vectors_path: str, max_words: int | None, words: Sequence[str], words_path: str | None
) -> tuple["Vectors", list[str] | None]:
    """Return the vectors, and the words from the arguments and the file, or None for no words."""
    from asrlm.embeddings.vectors import drop_oov_words, read_vectors
    from asrlm.embeddings.word_lists import read_words

    all_words = list(words)
    if words_path:
        all_words += read_words(words_path)
    vectors = read_vectors(vectors_path, max_words)
    return vectors, drop_oov_words(vectors, all_words) or None


def _check_vectors_output(output: str, input_paths: Iterable[str]) -> None:
    """Raise InputError if `output` is a file that is not writable or is one of `input_paths`."""
    from asrlm.utils.files import STANDARD_STREAM, check_writable

    if output != STANDARD_STREAM:
        check_writable(output, inputs=input_paths)


def _save_vectors(vectors: "Vectors", output: str) -> None:
    vectors.save(output)
    log.info("Wrote %s: %s words, %d dimensions", output, f"{len(vectors):,}", vectors.dimensions)


def _print_similarities(similarities: Sequence["WordSimilarity"], is_json: bool) -> None:
    from asrlm.embeddings.vectors import format_similarities

    if is_json:
        print(_format_json([similarity._asdict() for similarity in similarities]))
    else:
        print(format_similarities(similarities))


def _format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
