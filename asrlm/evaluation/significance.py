"""Paired significance tests of the WER differences between systems on one test set.

All systems are scored on the same bootstrap resamples, so subtracting their resampled rates gives
the bootstrap distribution of the difference.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from asrlm.evaluation.bootstrap import (
    SIGNIFICANCE_LEVEL,
    Interval,
    apply_holm_correction,
    compute_interval,
    compute_p_value,
)
from asrlm.evaluation.formatting import format_interval, format_p_value, format_percent
from asrlm.evaluation.references import References
from asrlm.evaluation.wer import SystemScore


@dataclass(frozen=True)
class Difference:
    """The result of testing one system against a baseline.

    The field names and `significant` are keys of the JSON report.
    """

    baseline: str  # The name of the baseline system.
    system: str  # The name of the system under test.
    change: float  # The system's WER minus the baseline's, as a fraction.
    interval: Interval | None  # 95%, for `change`; None if there are too few units to resample.
    p_value: float  # Two-sided, with Holm's correction for the number of pairs.
    p_uncorrected: float  # Before that correction.
    fixed: int  # Utterances in which the system has fewer errors than the baseline.
    broken: int  # Utterances in which it has more.

    @property
    def significant(self) -> bool:
        """Return whether the corrected p-value is below 0.05."""
        return self.p_value < SIGNIFICANCE_LEVEL

    @property
    def ranked_names(self) -> tuple[str, str]:
        """Return the names of the two systems, the one with the lower WER first."""
        return (self.system, self.baseline) if self.change < 0 else (self.baseline, self.system)

    @property
    def verdict(self) -> str:
        """Return the conclusion of the test as one sentence."""
        better, worse = self.ranked_names
        if self.significant:
            return f"{better} is better than {worse}, by more than chance would explain."
        if self.p_uncorrected < SIGNIFICANCE_LEVEL:
            return f"{better} looks better than {worse}, but with several pairs it could be chance."
        names = f"{self.baseline} and {self.system}"
        if not self.fixed and not self.broken:
            return f"{names} make as many errors as each other in every utterance."
        if self.interval is None:
            return f"There is too little speech to tell whether {names} differ."
        return f"The difference between {names} could be chance."

    def format_statistics(self) -> str:
        """Return the WER change, its interval, the p-value and the utterance counts as one line."""
        line = f"WER {format_percent(self.change, '+')} points with {self.system}"
        if self.interval is not None:
            line += f" (95% interval {format_interval(self.interval, '+')})"
        line += f", {format_p_value(self.p_value)}"
        if self.p_uncorrected < SIGNIFICANCE_LEVEL <= self.p_value:
            line += f" ({format_p_value(self.p_uncorrected)} by itself)"
        return f"{line}; utterances: {self.fixed:,} better, {self.broken:,} worse"

    def __str__(self) -> str:
        return f"{self.verdict}\n  {self.format_statistics()}"


class ComparisonResults(Protocol):
    """The part of `Comparison` that the report formatters read."""

    references: References
    scores: dict[str, SystemScore]  # By system name.

    @property
    def differences(self) -> list[Difference]:
        """Return the test result for each pair of systems."""

    @property
    def methods(self) -> dict[str, str]:
        """Return the lines that describe the scoring method, by title."""


def compute_differences(
    scores: Mapping[str, SystemScore], pairs: Sequence[tuple[str, str]]
) -> list[Difference]:
    """Return the test result for each (baseline name, system name) in `pairs`."""
    resampled_changes = [
        scores[system].resampled_wers - scores[baseline].resampled_wers
        for baseline, system in pairs
    ]
    uncorrected_p_values = [compute_p_value(changes) for changes in resampled_changes]
    p_values = apply_holm_correction(uncorrected_p_values)

    differences = []
    for index, (baseline, system) in enumerate(pairs):
        error_changes = scores[system].utterance_errors - scores[baseline].utterance_errors
        difference = Difference(
            baseline=baseline,
            system=system,
            change=scores[system].wer - scores[baseline].wer,
            interval=compute_interval(resampled_changes[index]),
            p_value=p_values[index],
            p_uncorrected=uncorrected_p_values[index],
            fixed=int((error_changes < 0).sum()),
            broken=int((error_changes > 0).sum()),
        )
        differences.append(difference)
    return differences
