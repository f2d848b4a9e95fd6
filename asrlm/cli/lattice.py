"""`asrlm lattice`."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from asrlm.cli import pipeline_options as options
from asrlm.cli.options import (
    Decorator,
    collect_options,
    combine_options,
    normalise_option,
    output_option,
    ref_column_option,
)
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from asrlm.lattice.lattice import Lattice
    from asrlm.output.options import OutputOptions
    from asrlm.pipeline.lattice_source import LatticeSource
    from asrlm.pipeline.results import SelectedPath


def _build_source(
    files: Sequence[str],
    selected_ids: Sequence[str] = (),
    weights: str | None = None,
    weight: Sequence[str] = (),
    temperature: float | None = None,
    **input_options: object,
) -> "LatticeSource":
    from asrlm.pipeline.config import LatticeInputOptions
    from asrlm.pipeline.lattice_source import LatticeSource

    tuned_weights = None
    if weights is not None:
        from asrlm.rescoring.weights import Weights

        tuned_weights = Weights.load(weights)
    return LatticeSource(
        files,
        LatticeInputOptions(**input_options),  # type: ignore[arg-type]
        selected_ids=selected_ids,
        tuned_weights=tuned_weights,
        weights=dict(map(_parse_named_weight, weight)),
        temperature=temperature,
    )


def _parse_named_weight(argument: str) -> tuple[str, float]:
    name, _, value = argument.partition("=")
    try:
        if name not in ("self", "temperature"):  # Other parameters of Lattice.reweighted.
            return name, float(value)
    except ValueError:
        pass
    raise InputError(
        f"--weight takes a score's name and a number, such as ngram=0.4, not {argument}"
    )


def _collect_source(*extra_options: Decorator) -> Decorator:
    """Return a decorator that adds the input options, passed as `source`, and --output."""
    source_options = collect_options(
        "source",
        _build_source,
        click.argument("files", metavar="FILE...", nargs=-1, required=True),
        options.lattice_file_options,
        options.kaldi_frame_option,
        click.option(
            "--weights",
            metavar="FILE",
            help="All weights, from `asrlm tune`. The lattices must have the tuned scores already.",
        ),
        click.option(
            "--lm-weight",
            type=float,
            help="Total weight of the LM scores already in the input, which are scaled in "
            "proportion; the acoustic weight is 1. For Kaldi's and HTK's files it is 1 / acoustic "
            "scale, and sets the temperature too. The default is the file's, or 10 for Kaldi.",
        ),
        click.option(
            "--word-bonus",
            type=float,
            help="Score added for each word. The default is the file's, or 0.",
        ),
        click.option("--weight", multiple=True, metavar="NAME=W", help="The weight of one score."),
        click.option(
            "--id", "selected_ids", multiple=True, help="Only this utterance; can be repeated."
        ),
        *extra_options,
    )
    return combine_options(source_options, output_option)


_temperature_option = click.option(
    "--temperature",
    type=float,
    help="Scores are divided by it to give posteriors. The default is the LM weight for Kaldi and "
    "SLF, and 1 for asrlm's format.",
)

_transcript_options = combine_options(
    click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "kaldi", "trn", "tsv", "csv", "json", "ctm"]),
        help="By default, the suffix of -o selects it, or else it is text for one lattice and "
        "kaldi (ID words) for several.",
    ),
    click.option("--ref", metavar="REFS", help="Print WER and density against these."),
    ref_column_option,
    normalise_option,
)

_lattice_format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["json", "slf", "kaldi", "kaldi-noncompact"]),
    help="Unless -o ends in .json, .slf, .ark or .ark.txt. With -o DIR/, each lattice gets a file.",
)


@click.group()
def lattice() -> None:
    """Work with lattices in asrlm's format, HTK SLF and Kaldi's, text or binary.

    FILE is a lattice, an archive of many, an N-best file, a Kaldi .scp list, a directory such
    as Kaldi's decode directory, or - for standard input.
    """


@lattice.command()
@_collect_source(_temperature_option)
@_transcript_options
@click.option("--mbr", is_flag=True, help="Use minimum Bayes risk decoding instead.")
def best(
    source: "LatticeSource",
    output: str | None,
    output_format: str | None,
    ref: str | None,
    text_column: str | None,
    normalise: str,
    mbr: bool,
) -> None:
    """The best path, as text or as CTM with confidences."""
    from asrlm.output.options import OutputOptions
    from asrlm.pipeline.results import SelectedPath

    def select_path(lattice: "Lattice") -> SelectedPath | None:
        return SelectedPath("MBR", lattice.mbr()) if mbr else None

    output_options = OutputOptions(
        output=output,
        output_format=output_format,
        ref=ref,
        text_column=text_column,
        normalise=normalise,
    )
    _write_paths(source, output_options, select_path)


@lattice.command()
@_collect_source()
@click.option(
    "-n", "--nbest", type=options.NBEST_SIZE, default=10, metavar="N", help="The default is 10."
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["json", "kaldi", "text"]),
    help="The default is json, an N-best file with scores; kaldi is ID-RANK words.",
)
def nbest(
    source: "LatticeSource", output: str | None, nbest: int, output_format: str | None
) -> None:
    """The N best distinct word sequences."""
    from asrlm.output.options import OutputOptions

    _write_paths(source, OutputOptions(output=output, output_format=output_format, nbest=nbest))


@lattice.command()
@_collect_source(_temperature_option)
@_transcript_options
def oracle(
    source: "LatticeSource",
    output: str | None,
    output_format: str | None,
    ref: str | None,
    text_column: str | None,
    normalise: str,
) -> None:
    """The paths with the fewest errors against the references, and their WER."""
    from asrlm.output.options import OutputOptions
    from asrlm.pipeline.results import SelectedPath

    def select_oracle(lattice: "Lattice") -> SelectedPath:
        reference = source.references[lattice.id] if source.references else lattice.reference
        if reference is None:
            raise InputError("an oracle needs a reference; give them with --ref")
        return SelectedPath("oracle", lattice.oracle(reference, normalise))

    output_options = OutputOptions(
        output=output,
        output_format=output_format,
        ref=ref,
        text_column=text_column,
        normalise=normalise,
    )
    _write_paths(source, output_options, select_oracle)


@lattice.command()
@_collect_source(_temperature_option)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["kaldi", "json"]),
    help="json, with times, if -o ends in .json; otherwise kaldi: ID [ word posterior ... ] ...",
)
def confusion(source: "LatticeSource", output: str | None, output_format: str | None) -> None:
    """Confusion networks: the competing words at each position, with their posteriors."""
    from asrlm.output.options import infer_output_format
    from asrlm.output.tables import format_confusion_network

    source.shows_times = as_json = (output_format or infer_output_format(output)) == "json"
    _write_lines(
        source, output, source.map_lattices(partial(format_confusion_network, as_json=as_json))
    )


@lattice.command()
@_collect_source()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each lattice.")
def info(source: "LatticeSource", output: str | None, as_json: bool) -> None:
    """Size, density and depth.

    Density is arcs for each word of the best path, and depth is arcs at an average point in time.
    """
    from asrlm.output.options import infer_output_format
    from asrlm.output.tables import format_statistics_table, measure_lattice
    from asrlm.output.writers import format_json_line

    rows = source.map_lattices(measure_lattice)
    if as_json or infer_output_format(output) == "json":
        _write_lines(source, output, (format_json_line(row._asdict()) for row in rows))
    else:
        _write_lines(source, output, format_statistics_table(rows))


@lattice.command()
@_collect_source()
@click.option(
    "--beam", type=click.FloatRange(0), help="Keep the paths within this of the best, as in Kaldi."
)
@click.option(
    "--posterior", type=click.FloatRange(0, 1), help="Keep the arcs with at least this posterior."
)
@_lattice_format_option
def prune(
    source: "LatticeSource",
    output: str | None,
    beam: float | None,
    posterior: float | None,
    output_format: str | None,
) -> None:
    """Remove unlikely arcs. The output has the input's format by default."""
    if beam is None and posterior is None:
        raise InputError("give a pruning threshold, with --beam or --posterior")

    def prune_lattice(lattice: "Lattice") -> "Lattice":
        return lattice.pruned(beam, posterior)

    _write_lattices(source, output, output_format, prune_lattice, keep_format=True)


@lattice.command()
@_collect_source()
@_lattice_format_option
def convert(source: "LatticeSource", output: str | None, output_format: str | None) -> None:
    """Write lattices in another format; asrlm's by default.

    For Kaldi output, the --words table is created if it does not exist.
    """
    _write_lattices(source, output, output_format)


@lattice.command()
@_collect_source()
@click.option(
    "--max-arcs",
    type=click.IntRange(1),
    metavar="N",
    help="How many arcs to show. The default grows with the best path, which is always complete.",
)
@click.option("--confusion", is_flag=True, help="Draw the confusion network instead.")
@click.option("--format", type=click.Choice(["svg"]), expose_value=False, help="The only format.")
def draw(
    source: "LatticeSource", output: str | None, max_arcs: int | None, confusion: bool
) -> None:
    """An SVG drawing that marks the best path, before and after any rescoring.

    For several lattices, -o is a directory.
    """
    if source.peek_count() != 1:
        if output is None or output == "-" or output.lower().endswith(".svg"):
            raise InputError("a drawing holds one lattice; choose it with --id, or give -o DIR")
        output += "/"

    def select_graph(lattice: "Lattice") -> "Lattice":
        return lattice.confusion_network().lattice if confusion else lattice

    _write_lattices(source, output, "svg", select_graph, max_arcs=max_arcs)


def _write_paths(
    source: "LatticeSource",
    output: "OutputOptions",
    select_path: Callable[["Lattice"], "SelectedPath | None"] = lambda _: None,
) -> None:
    """Write each lattice's selected path, or else its best path or N-best list, and exit."""
    from asrlm.output.results import write_results
    from asrlm.pipeline.results import UtteranceResult

    def build_result(lattice: "Lattice") -> UtteranceResult:
        return UtteranceResult(lattice, lattice, selection=select_path(lattice))

    output.validate(source.input_paths)
    references = source.set_references(output.read_references())
    source.shows_times = output.needs_words and not output.nbest
    write_results(
        source.map_lattices(build_result),
        output,
        utterance_count=source.peek_count(),
        references=references,
        errors=source.errors,
    )
    sys.exit(source.errors.exit_status)


def _write_lines(source: "LatticeSource", output: str | None, lines: Iterable[str]) -> None:
    """Write the lines as they are produced, and exit."""
    from asrlm.output.options import OutputOptions
    from asrlm.utils.progress import ProgressBar

    output_options = OutputOptions(output=output, output_format="text")  # Lines pass unchanged.
    output_options.validate(source.input_paths)
    with (
        output_options.open_destination(None, source.errors) as destination,
        ProgressBar("Working", None) as progress,
    ):
        for line in progress.track(lines):
            destination.write("", [line])
    sys.exit(source.errors.exit_status)


def _write_lattices(
    source: "LatticeSource",
    output: str | None,
    output_format: str | None,
    transform: Callable[["Lattice"], "Lattice"] = lambda lattice: lattice,
    *,
    keep_format: bool = False,
    max_arcs: int | None = None,
) -> None:
    """Write each transformed lattice, and exit. `keep_format` defaults to the input's format."""
    from asrlm.lattice.writing import LatticeWriter, infer_lattice_format, is_directory_output
    from asrlm.output.options import OutputOptions
    from asrlm.utils.progress import ProgressBar

    if not is_directory_output(output):
        OutputOptions(output=output).validate(source.input_paths)
    source.peek_count()  # The reader then has the first file's format and symbol table.
    reader = source.reader
    default_format = reader.writable_format if keep_format else None
    writer = LatticeWriter(
        output,
        output_format or infer_lattice_format(output) or default_format,
        words=reader.symbols or reader.words,
        frame_shift=reader.frame_shift,
        max_arcs=max_arcs,
        inputs=source.input_paths,
    )
    with ProgressBar("Working", None) as progress:
        lattices = progress.track(source.map_lattices(transform))
        writer.write_all(lattices, source.errors.map_skipping_errors)
    if reader.unread_fields and writer.format != "svg":
        fields = ", ".join(f"{name}=" for name in sorted(reader.unread_fields))
        reader.warn_once(f"The output lacks these fields of the SLF input: {fields}")
    sys.exit(source.errors.exit_status)
