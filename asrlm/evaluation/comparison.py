"""Comparison of several systems on one test set: their scores and their paired differences."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Unpack

from asrlm.evaluation.arguments import TextsOrPath, load_texts
from asrlm.evaluation.html_report import render_html_report
from asrlm.evaluation.references import References, ScoringOptions, Texts
from asrlm.evaluation.significance import Difference, compute_differences
from asrlm.evaluation.table_export import format_results_table
from asrlm.evaluation.tables import ExtraColumns, format_summary
from asrlm.evaluation.wer import SystemScore
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import PathLike, open_text_writer

_MAX_SYSTEMS_FOR_ALL_PAIRS = 5


class Comparison:
    """The scores of several systems, with significance tests. `str()` gives the text report.

    Attributes:
        references: The test set.
        scores: Each system's score, by name.
        pairs: The (baseline name, system name) pairs to test. The default is all pairs or, for
            more than five systems, the first system against each of the others.
        notes: Lines that the caller adds to `methods`, by title.
    """

    def __init__(
        self,
        references: References,
        systems: Mapping[str, Texts],
        pairs: Sequence[tuple[str, str]] | None = None,
    ) -> None:
        """Score `systems`, which maps each system's name to its hypotheses."""
        if not systems:
            raise InputError("`systems` must contain at least one system, got none")
        self.references = references
        self.scores: dict[str, SystemScore] = {}
        for name, hypotheses in systems.items():
            with add_error_context(name):
                self.scores[name] = SystemScore(references, hypotheses)
        self.pairs = _select_default_pairs(list(systems)) if pairs is None else pairs
        self.notes: dict[str, str] = {}

    @cached_property
    def differences(self) -> list[Difference]:
        """Return the result of the paired bootstrap test for each of `pairs`."""
        return compute_differences(self.scores, self.pairs)

    @property
    def methods(self) -> dict[str, str]:
        """Return the lines that a reader needs in order to reproduce the figures, by title."""
        references = self.references
        test_method = "paired and two-sided, on the same resamples"
        if len(self.pairs) > 1:
            test_method += f", with Holm's correction for {len(self.pairs)} pairs"
        lines = {
            **self.notes,
            "Normalisation": str(references.normaliser),
            "Speakers": f"from {references.speaker_source}" if references.speakers else "",
            "Intervals": references.describe_resampling(),
            "Test": test_method if self.pairs else "",
        }
        return {title: line for title, line in lines.items() if line}

    def __str__(self) -> str:
        return format_summary(self)

    def count_number_mismatches(self) -> int:
        """Return the most utterances of any system in which a number's format is an error."""
        count_mismatches = self.references.normaliser.count_number_mismatches
        return max(
            count_mismatches(score.reference_texts, score.hypothesis_texts)
            for score in self.scores.values()
        )

    def format_table(self, format: str = "markdown", *, by_speaker: bool = False) -> str:
        """Return the table of error rates, with names escaped, and without a final newline.

        Each system has a row with its WER, the 95% interval, its error counts, CER, SER and, if
        there are several systems, the corrected p-value of its difference from the first.

        Args:
            format: "markdown", "csv" or "latex".
            by_speaker: Precede each system's row with one for each speaker.
        """
        return format_results_table(self, format, by_speaker)

    def write_html(
        self,
        path: PathLike,
        *,
        title: str = "Word error rates",
        noun: str = "System",
        columns: ExtraColumns | None = None,
        focus: tuple[str, str] | None = None,
    ) -> None:
        """Write the report as one self-contained HTML page.

        Args:
            path: The output file.
            title: The title of the page.
            noun: The heading of the column of system names.
            columns: Extra columns for the summary table: cells by heading, then by system name.
            focus: The (baseline name, system name) that the utterance list compares initially.
                The default is the first and the last system.
        """
        with open_text_writer(path) as write:
            write(render_html_report(self, title, noun, columns or {}, focus))


def compare(
    references: TextsOrPath, systems: Mapping[str, TextsOrPath], **options: Unpack[ScoringOptions]
) -> Comparison:
    """Score several systems against `references`, and test their WER differences.

    `systems` maps each system's name to its hypotheses. Texts are a mapping by utterance id, a
    sequence, one string or a path, and `options` are the normalisation, speaker and bootstrap
    keywords, all as for `asrlm.wer`. The test is a paired, two-sided bootstrap, with Holm's
    correction across pairs.
    """
    if not isinstance(systems, Mapping):
        raise InputError(
            f"`systems` must map each system's name to its hypotheses, got {type(systems).__name__}"
        )
    arguments = {f"systems[{name!r}]": hypotheses for name, hypotheses in systems.items()}
    reference_texts, *system_texts = load_texts({"references": references, **arguments})
    texts_by_name = dict(zip(systems, system_texts, strict=True))
    return Comparison(References(reference_texts, **options), texts_by_name)


def _select_default_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    if len(names) <= _MAX_SYSTEMS_FOR_ALL_PAIRS:
        return list(combinations(names, 2))
    return [(names[0], name) for name in names[1:]]
