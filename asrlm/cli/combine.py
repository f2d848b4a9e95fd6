"""`asrlm combine`."""

import sys
from typing import TYPE_CHECKING

import click

from asrlm.cli import pipeline_options as options

if TYPE_CHECKING:
    from asrlm.output.options import OutputOptions
    from asrlm.pipeline.config import LatticeInputOptions


@click.command()
@click.argument("systems", metavar="A B [C...]", nargs=-1, required=True)
@click.option(
    "--system-weight",
    "weights",
    type=float,
    multiple=True,
    help="The weight of a system's votes; repeat it for each system. They are equal by default.",
)
@options.collect_lattice_input_options(
    options.lattice_file_options,
    options.kaldi_frame_option,
    click.option(
        "--lm-weight",
        type=float,
        help="The weight of the LM scores in every lattice. For Kaldi's, it is 1 / acoustic scale.",
    ),
)
@options.result_options
def combine(
    systems: tuple[str, ...],
    weights: tuple[float, ...],
    input_options: "LatticeInputOptions",
    output: "OutputOptions",
) -> None:
    """Merge several systems' outputs by minimum Bayes risk.

    Each system is a file or a directory of lattices, N-best lists, CTM or other transcripts. Ties,
    and case and punctuation, go to the earliest, so give the best one first.
    """
    from asrlm.output.results import write_results
    from asrlm.pipeline.combination import StoredCombination

    if len(systems) < 2:
        raise click.UsageError("give the outputs of at least two systems")
    combination = StoredCombination(systems, input_options, weights or None)
    output.validate(combination.input_paths)
    references = output.read_references()
    write_results(
        combination.iter_results(output.needs_times, references),
        output,
        utterance_count=combination.utterance_count,
        references=references,
        errors=combination.errors,
    )
    sys.exit(combination.errors.exit_status)
