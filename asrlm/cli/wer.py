"""The `asrlm wer` command."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from asrlm.cli.messages import replace_parameters_with_flags
from asrlm.cli.options import POSITIVE_INT, TRANSCRIPT_FORMAT, collect_options, normalise_option
from asrlm.utils.errors import add_error_context

if TYPE_CHECKING:
    from asrlm.evaluation.comparison import Comparison
    from asrlm.evaluation.references import ScoringOptions
    from asrlm.evaluation.tables import ReportDetails

_SET_PLACEHOLDER = "{set}"
_SET_COMPONENT_PATTERN = re.compile(r"\{set\}[/\\._-]?")  # Default system names omit it.


def _compile_pattern(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise click.BadParameter(f"{text!r} is not a valid regular expression: {error}") from None


def _build_report_details(
    by_speaker: bool, alignments: bool, confusions: int = 0
) -> "ReportDetails":
    from asrlm.evaluation.tables import ReportDetails

    return ReportDetails(
        has_speakers=by_speaker, max_confusions=confusions, has_alignments=alignments
    )


def _build_scoring_options(
    normalise: str,
    optional_words: bool,
    drop_tags: bool,
    split_characters: bool,
    resample: str,
    language: str | None = None,
    speakers: str | None = None,
    speaker_pattern: re.Pattern[str] | None = None,
) -> "ScoringOptions":
    if speakers and speaker_pattern:
        raise click.UsageError("--speakers and --speaker-pattern are mutually exclusive")
    # The library's default depends on the files.
    source = click.get_current_context().get_parameter_source("normalise")
    return {
        "normalise": None if source is ParameterSource.DEFAULT else normalise,
        "optional_words": optional_words,
        "drop_tags": drop_tags,
        "split_characters": split_characters,
        "language": language,
        "speakers": speaker_pattern or speakers,
        "resample": resample,
    }


_detail_options = collect_options(
    "details",
    _build_report_details,
    click.option("--by-speaker", is_flag=True, help="Print the error rates of each speaker."),
    click.option(
        "--confusions",
        type=POSITIVE_INT,
        metavar="N",
        help="Print the N most frequent substitutions, deletions and insertions.",
    ),
    click.option(
        "--alignments", is_flag=True, help="Print the alignment of each utterance with errors."
    ),
)

_scoring_options = collect_options(
    "scoring_options",
    _build_scoring_options,
    normalise_option,
    click.option(
        "--optional-words",
        is_flag=True,
        help="Allow a word in parentheses, such as (uh), to be absent from the other text.",
    ),
    click.option("--drop-tags", is_flag=True, help="Remove tags such as [noise] and <unk>."),
    click.option(
        "--split-characters",
        is_flag=True,
        help="Score each character of Chinese, Japanese or Thai as a word.",
    ),
    click.option(
        "--language",
        metavar="CODE",
        help="With tr or az, I is the capital of the dotless i. Detected by default.",
    ),
    click.option(
        "--speakers", metavar="utt2spk", help="Read the speaker of each utterance from this file."
    ),
    click.option(
        "--speaker-pattern",
        metavar="REGEX",
        callback=_compile_pattern,
        help="Extract the speaker from each utterance id. The default is the prefix before - or _.",
    ),
    click.option(
        "--resample",
        type=click.Choice(["auto", "speaker", "utterance"]),
        default="auto",
        help="Bootstrap unit for intervals and tests. auto uses speakers if there are at least 8.",
    ),
)


@click.command()
@click.argument("references", metavar="REFS")
@click.argument("hypotheses", metavar="HYPS...", nargs=-1, required=True)
@click.option("--json", "is_json", is_flag=True, help="Print one JSON object for each HYPS.")
@click.option(
    "--table",
    type=click.Choice(["markdown", "csv", "latex"], case_sensitive=False),
    help="Print only the table of error rates, in this format. --by-speaker adds rows.",
)
@click.option(
    "--name",
    "names",
    multiple=True,
    help="The name of a system in the output, instead of its path; repeat it for each HYPS.",
)
@click.option(
    "--set",
    "set_names",
    multiple=True,
    metavar="NAME",
    help="A test set, whose name replaces {set} in each path; repeat it for each set. The output "
    "is one table of systems by sets, with marks for significance.",
)
@click.option("--html", metavar="FILE", help="Also write a self-contained HTML report.")
@_detail_options
@_scoring_options
@click.option(
    "--format",
    type=TRANSCRIPT_FORMAT,
    help="Format of the input files, not of the output (see --table and --json). It applies to "
    "those whose suffix implies none; the default is to detect it. kaldi is 'ID words', lines has "
    "no ids, and whole is one long text.",
)
@click.option(
    "--ref-format", type=TRANSCRIPT_FORMAT, help="Input format of REFS only, whatever its suffix."
)
@click.option(
    "--ref-column",
    metavar="NAME|N",
    help="The column or JSON key of REFS that has the text, by name or by number from 1.",
)
@click.option("--hyp-column", metavar="NAME|N", help="The same for each HYPS.")
@click.option("--id-column", metavar="NAME|N", help="The same for the utterance ids, in all files.")
def wer(
    references: str,
    hypotheses: tuple[str, ...],
    is_json: bool,
    table: str | None,
    names: tuple[str, ...],
    set_names: tuple[str, ...],
    html: str | None,
    details: "ReportDetails",
    scoring_options: "ScoringOptions",
    format: str | None,
    ref_format: str | None,
    ref_column: str | None,
    hyp_column: str | None,
    id_column: str | None,
) -> None:
    """Compute error rates, confidence intervals and significance tests.

    REFS and each HYPS is a file of Kaldi text (ID words), plain lines, trn, CTM, STM, subtitles,
    NLP, JSON, CSV or TSV, or a corpus directory. A table with both references and hypotheses can
    be given as REFS and as HYPS. CTM is scored against STM by time, as in sclite, and by
    default with --normalise case if neither has sentence punctuation.
    """
    from asrlm.evaluation.file_comparison import compare_files
    from asrlm.evaluation.json_report import format_json_report
    from asrlm.evaluation.tables import SPLIT_CHARACTERS_HINT, ReportDetails, format_text_report

    if table and (is_json or details.max_confusions or details.has_alignments):
        raise click.UsageError("--table cannot be used with --json, --confusions or --alignments")
    compare_paths = partial(
        compare_files,
        format=format,
        ref_format=ref_format,
        ref_column=ref_column,
        hyp_column=hyp_column,
        id_column=id_column,
        **scoring_options,
    )
    if set_names:
        if is_json or html or details != ReportDetails():
            raise click.UsageError("--set prints only a table; score one set for other output")
        _print_set_table(compare_paths, [references, *hypotheses], set_names, names, table)
        return
    if html:
        _check_html_path(html, [references, *hypotheses], scoring_options)
    comparison = compare_paths(references, *hypotheses, names=names or None)
    with add_error_context(references):
        if is_json:
            report = format_json_report(comparison, details)
        elif table:
            report = comparison.format_table(table, by_speaker=details.has_speakers)
        else:
            # Only the hint is translated: file names and words can contain backticks too.
            split_hint = replace_parameters_with_flags(SPLIT_CHARACTERS_HINT, wer)
            report = format_text_report(comparison, details, split_hint)
    if html:
        comparison.write_html(html, noun="File")
    _print_report(report)


def _print_set_table(
    compare_paths: Callable[..., "Comparison"],
    templates: Sequence[str],
    set_names: Sequence[str],
    system_names: Sequence[str],
    table_format: str | None,
) -> None:
    """Print the table of systems by sets. `templates` are the paths of REFS and of each HYPS."""
    from asrlm.evaluation.table_export import format_set_table

    for template in templates:
        if _SET_PLACEHOLDER not in template:
            raise click.UsageError(f"with --set, each path must contain {{set}}, got {template}")
    names = system_names or [_SET_COMPONENT_PATTERN.sub("", path) for path in templates[1:]]
    comparisons = {}
    for set_name in set_names:
        paths = [template.replace(_SET_PLACEHOLDER, set_name) for template in templates]
        comparisons[set_name] = compare_paths(*paths, names=names)
    _print_report(format_set_table(comparisons, table_format or "markdown"))


def _print_report(report: str) -> None:
    from asrlm.utils.files import open_text_writer

    with open_text_writer(None) as write:
        write(f"{report}\n")


def _check_html_path(
    html_path: str, transcript_paths: Sequence[str], scoring_options: "ScoringOptions"
) -> None:
    """Raise InputError if `html_path` is not writable or is one of the input files."""
    from asrlm.evaluation.transcripts import list_transcript_files
    from asrlm.utils.files import check_writable

    inputs = [str(file) for path in transcript_paths for file in list_transcript_files(path)]
    speakers = scoring_options["speakers"]
    if isinstance(speakers, str):
        inputs.append(speakers)
    check_writable(html_path, inputs=inputs)
