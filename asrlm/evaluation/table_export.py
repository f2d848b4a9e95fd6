"""Tables of error rates for papers and spreadsheets: one test set in detail, or several sets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from string import ascii_lowercase

from asrlm.evaluation.bootstrap import SIGNIFICANCE_LEVEL
from asrlm.evaluation.formatting import format_p_value, format_percent
from asrlm.evaluation.significance import ComparisonResults, compute_differences
from asrlm.evaluation.table_formats import TableFormat, get_table_format
from asrlm.evaluation.wer import WordErrors
from asrlm.utils.errors import InputError

_ALL_SPEAKERS = "All"
_ERROR_HEADINGS = ("Sub", "Del", "Ins", "Words", "CER %", "SER %")
_MAX_SYSTEMS = 20  # With a few more, no p-value of the bootstrap survives Holm's correction.
_LETTER_HEADINGS = {"markdown": "Better than", "csv": "{} better than", "latex": ""}


def format_results_table(comparison: ComparisonResults, format_name: str, by_speaker: bool) -> str:
    """Return what `Comparison.format_table` describes."""
    table_format = get_table_format(format_name)
    rows = [
        list(map(table_format.escape_text, row))
        for row in _iter_rows(comparison, by_speaker, is_numeric=format_name == "csv")
    ]
    label_alignments = "ll" if by_speaker else "l"
    return table_format.render_table(rows, label_alignments.ljust(len(rows[0]), "r"), [])


def _iter_rows(
    comparison: ComparisonResults, by_speaker: bool, is_numeric: bool
) -> Iterator[list[str]]:
    """Yield the header, then each system's rows. With `is_numeric`, each value is one number."""
    first_system = next(iter(comparison.scores))
    p_values = {
        difference.system: difference.p_value
        for difference in comparison.differences
        if difference.baseline == first_system
    }
    label_headings = ["System", "Speaker"] if by_speaker else ["System"]
    interval_headings = ["95% CI low", "95% CI high"] if is_numeric else ["95% CI"]
    test_headings = ["p"] if p_values else []
    yield [*label_headings, "WER %", *interval_headings, *_ERROR_HEADINGS, *test_headings]

    def format_values(
        errors: WordErrors, interval: Sequence[float] | None = None, p_value: float | None = None
    ) -> list[str]:
        bounds = [format_percent(bound) for bound in interval or ()]
        if is_numeric:
            interval_cells = bounds or ["", ""]
            p_cell = "" if p_value is None else f"{p_value:.4f}"
        else:
            interval_cells = ["–".join(bounds)]
            p_cell = "" if p_value is None else format_p_value(p_value).lstrip("p =")
        counts = (errors.substitutions, errors.deletions, errors.insertions, errors.words)
        rates = (errors.wer, errors.cer, errors.ser)
        wer, cer, ser = ("" if math.isnan(rate) else format_percent(rate) for rate in rates)
        return [wer, *interval_cells, *map(str, counts), cer, ser, *([p_cell] if p_values else [])]

    for name, score in comparison.scores.items():
        if by_speaker:
            for speaker, errors in score.by_speaker.items():
                yield [str(name), speaker, *format_values(errors)]
        labels = [str(name), _ALL_SPEAKERS] if by_speaker else [str(name)]
        yield labels + format_values(score, score.interval, p_values.get(name))


def format_set_table(comparisons: Mapping[str, ComparisonResults], format: str = "markdown") -> str:
    """Return a table of WER with a row for each system and a column for each test set.

    Each row has a letter, and each WER is followed by the letters of the rows that it is
    significantly better than. Every pair of systems is tested, with Holm's correction within each
    set. The last column is the unweighted mean, and the lowest WER of each column is bold.

    Args:
        comparisons: The result of `compare` or `compare_files` for each set, by the set's name.
            All must have the same system names.
        format: "markdown", "csv" or "latex".
    """
    table_format = get_table_format(format)
    names = _list_common_systems(comparisons)
    letters = dict(zip(names, ascii_lowercase, strict=False))
    pairs = list(combinations(names, 2))

    headings = ["", "System"]
    columns = [list(letters.values()), [table_format.escape_text(str(name)) for name in names]]
    for set_name, comparison in comparisons.items():
        headings += [str(set_name), _LETTER_HEADINGS[format].format(set_name)]
        wers = [comparison.scores[name].wer for name in names]
        columns.append(_format_wer_column(wers, table_format))
        columns.append(_format_letter_column(comparison, pairs, letters, table_format))
    alignments = "ll" + "rl" * len(comparisons)
    if len(comparisons) > 1:
        headings.append("Mean")
        means = [fmean(item.scores[name].wer for item in comparisons.values()) for name in names]
        columns.append(_format_wer_column(means, table_format))
        alignments += "r"
    rows = [list(map(table_format.escape_text, headings)), *map(list, zip(*columns, strict=True))]
    return table_format.render_table(rows, alignments, list(_iter_notes(comparisons, len(pairs))))


def _list_common_systems(comparisons: Mapping[str, ComparisonResults]) -> list[str]:
    """Return the system names of the first set. Raise InputError unless all sets have those."""
    values = list(comparisons.values()) if isinstance(comparisons, Mapping) else []
    if not values or not all(hasattr(value, "scores") for value in values):
        raise InputError("`comparisons` must map each set's name to the result of `compare`")
    names = list(values[0].scores)
    for set_name, comparison in comparisons.items():
        if comparison.scores.keys() != set(names):
            raise InputError(
                f"{set_name}: expected the systems {names}, got {list(comparison.scores)}; "
                "give them the same `names` in every set"
            )
    if len(names) > _MAX_SYSTEMS:
        raise InputError(f"a table of sets can have {_MAX_SYSTEMS} systems, got {len(names)}")
    return names


def _format_wer_column(wers: Sequence[float], table_format: TableFormat) -> list[str]:
    best_cell = format_percent(min(wers))
    cells = map(format_percent, wers)
    return [
        cell if cell != best_cell else table_format.bold_template.format(cell) for cell in cells
    ]


def _format_letter_column(
    comparison: ComparisonResults,
    pairs: Sequence[tuple[str, str]],
    letters: Mapping[str, str],
    table_format: TableFormat,
) -> list[str]:
    """Return, for each system in `letters`, the letters of the significantly worse systems."""
    worse_letters = dict.fromkeys(letters, "")
    for difference in compute_differences(comparison.scores, pairs):
        if difference.significant:
            better, worse = difference.ranked_names
            worse_letters[better] += letters[worse]
    template = table_format.superscript_template
    return [text and template.format(text) for text in worse_letters.values()]


def _iter_notes(comparisons: Mapping[str, ComparisonResults], pair_count: int) -> Iterator[str]:
    """Yield the sentences that a caption needs: the test, and each set's size and method."""
    yield "WER in percent."
    if pair_count:
        correction = f", with Holm's correction for {pair_count} pairs" if pair_count > 1 else ""
        yield (
            f"Letters are the rows that a system is better than at the {SIGNIFICANCE_LEVEL} level, "
            f"in a paired, two-sided bootstrap test{correction}."
        )
    for set_name, comparison in comparisons.items():
        references = comparison.references
        word_count = next(iter(comparison.scores.values())).words
        yield (
            f"{set_name}: {word_count:,} words, resampled by {references.block_unit} "
            f"({references.block_count:,}); {references.normaliser}."
        )
