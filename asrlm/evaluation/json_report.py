"""The evaluation report as JSON: one object for each system."""

import json
import math
from dataclasses import asdict

from asrlm.evaluation.alignment import ERROR_KINDS
from asrlm.evaluation.significance import ComparisonResults
from asrlm.evaluation.tables import ReportDetails
from asrlm.evaluation.wer import SystemScore, WordErrors


def format_json_report(comparison: ComparisonResults, details: ReportDetails) -> str:
    """Return the report on a comparison of files as JSON Lines, without a final newline."""
    records = [
        {"file": name, **serialise_system(comparison, name), **_serialise_details(score, details)}
        for name, score in comparison.scores.items()
    ]
    return "\n".join(map(json.dumps, records))


def serialise_system(comparison: ComparisonResults, name: str) -> dict[str, object]:
    """Return the rates, counts and method of the system `name`, and its tests against baselines."""
    score = comparison.scores[name]
    comparisons = [
        asdict(difference) | {"significant": difference.significant}
        for difference in comparison.differences
        if difference.system == name
    ]
    return {
        **_serialise_errors(score),
        "missing": score.missing,
        "interval": score.interval,
        "comparisons": comparisons,
        "normalisation": comparison.references.normaliser.normalise,
        "method": {title.lower(): line for title, line in comparison.methods.items()},
    }


def _serialise_errors(errors: WordErrors) -> dict[str, object]:
    """Return the rates and the counts. A NaN rate becomes None, because JSON has no NaN."""
    rates = {"wer": errors.wer, "cer": errors.cer, "ser": errors.ser}
    counts = asdict(errors)
    del counts["missing"]
    return {name: None if math.isnan(rate) else rate for name, rate in rates.items()} | counts


def _serialise_details(score: SystemScore, details: ReportDetails) -> dict[str, object]:
    record: dict[str, object] = {}
    if details.has_speakers:
        record["speakers"] = {
            speaker: _serialise_errors(errors) for speaker, errors in score.by_speaker.items()
        }
    if details.max_confusions:
        record["confusions"] = [
            {**pair._asdict(), "count": count}
            for kind in ERROR_KINDS
            for pair, count in score.confusions(details.max_confusions, kind)
        ]
    if details.has_alignments:
        record["alignments"] = {
            utterance_id: score.alignment(utterance_id)
            for utterance_id, _ in score.iter_utterances_with_errors()
        }
    return record
