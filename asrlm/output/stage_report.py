"""The WER after each stage of recognition: greedy, first pass, rescored and lattice oracle."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

from asrlm.data.transcript import Transcript
from asrlm.evaluation.alternatives import select_alternatives
from asrlm.evaluation.comparison import Comparison
from asrlm.evaluation.references import References
from asrlm.evaluation.spans import apply_stm_times
from asrlm.evaluation.tables import format_cer_hint, format_error_table
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.evaluation.wer import warn_missing_hypotheses, warn_number_mismatches
from asrlm.lattice.lattice import Lattice
from asrlm.output.formatting_gain import describe_formatting_gain
from asrlm.pipeline.results import UtteranceResult
from asrlm.records.record import Record
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

log = logging.getLogger(__name__)

_GREEDY, _ORACLE = "greedy", "oracle"


class StageReport:
    """Collects each stage's hypothesis as results arrive, so that no lattice is retained."""

    def __init__(self, references: Mapping[str, str] | None, normalise: str = "default") -> None:
        """Without `references`, the lattices' own are used, provided that every lattice has one."""
        self._normalise = normalise
        self._uses_lattice_references = references is None
        self.has_all_references = references is not None
        self._references = dict(references or {})
        self._table = references if isinstance(references, TranscriptTable) else None
        # By stage. The words' times are kept, as for CTM, while all can be scored against STM.
        self._hypotheses: dict[str, TranscriptTable] = defaultdict(lambda: TranscriptTable("ctm"))
        self._is_scored_by_time = self._table is not None and self._table.format == "stm"
        self._utterance_count = 0
        self._arc_count = 0
        self._comparison: Comparison | None = None

    def add_result(self, result: UtteranceResult) -> None:
        """Record the utterance's hypotheses, unless a missing reference rules out the report."""
        lattice = result.first_pass
        self._utterance_count += 1
        if self._uses_lattice_references:
            if lattice.reference is not None:
                self._references[lattice.id] = lattice.reference
            self.has_all_references = len(self._references) == self._utterance_count
        if not self.has_all_references:
            return
        hypotheses = _collect_hypotheses(result)
        if _ORACLE not in hypotheses:
            *_, last_hypothesis = hypotheses.values()
            reference = self._references[lattice.id]
            hypotheses[_ORACLE] = find_oracle(lattice, reference, last_hypothesis, self._normalise)
        for stage, hypothesis in hypotheses.items():
            self._hypotheses[stage][lattice.id] = str(hypothesis)
            if self._is_scored_by_time and stage != _GREEDY:
                words = _list_timed_words(hypothesis)
                self._hypotheses[stage].records[lattice.id] = words
                self._is_scored_by_time = bool(words) or not str(hypothesis)
        self._arc_count += len(lattice)
        self._comparison = None

    def format_table(self) -> str:
        """Return a table of each stage's errors, followed by the lattice density."""
        comparison = self._compare_stages()
        warn_missing_hypotheses(comparison.scores[_ORACLE], "the output")
        warn_number_mismatches(comparison.count_number_mismatches())
        lines = [format_error_table("stage", comparison.scores), self._format_density()]
        if comparison.references.needs_cer:
            lines.append(format_cer_hint(comparison.scores))
        for before, after in comparison.pairs:
            if after == "rescored" and self._normalise == "default":
                stages = self._hypotheses[before], self._hypotheses[after]
                lines += filter(None, [describe_formatting_gain(self._references, *stages)])
        return "\n".join(lines)

    def write_html(self, path: PathLike) -> None:
        """Write the report as a web page that opens on the changes made by the last stage."""
        comparison = self._compare_stages()
        comparison.notes["Oracle"] = f"the best path of the first pass; {self._format_density()}"
        first_stage = next(iter(comparison.scores))
        focus = comparison.pairs[-1] if comparison.pairs else (_ORACLE, first_stage)
        comparison.write_html(path, title="Word error rate by stage", noun="Stage", focus=focus)

    def _format_density(self) -> str:
        word_count = self._compare_stages().scores[_ORACLE].words
        return f"{self._arc_count / word_count:.1f} lattice arcs per reference word"

    def _compare_stages(self) -> Comparison:
        """Return the comparison that tests each stage against the one before it."""
        if self._comparison is not None:
            return self._comparison
        texts, hypotheses = self._table or self._references, dict(self._hypotheses)
        if self._table and self._is_scored_by_time:
            hypotheses.pop(_GREEDY, None)  # It has no times.
            texts, tables = apply_stm_times(self._table, list(hypotheses.values()))
            hypotheses = dict(zip(hypotheses, tables, strict=True))
        pairs = list(pairwise(stage for stage in hypotheses if stage != _ORACLE))
        references = References(texts, normalise=self._normalise)
        self._comparison = Comparison(references, hypotheses, pairs)
        return self._comparison


def find_oracle(
    lattice: Lattice, reference: str, hypothesis: Transcript | str, normalise: str = "default"
) -> Transcript | str:
    """Return the lattice path with the fewest errors against reference.

    Alternatives in the reference are resolved in favour of `hypothesis`, the recogniser's output,
    which is also returned, with a warning, if the lattice is over the oracle's size limit.
    """
    try:
        reference = select_alternatives(reference, str(hypothesis), normalise)
        return lattice.oracle(reference, normalise)
    except InputError as error:
        log.warning("%s: %s; counting its last stage as its oracle", lattice.id, error)
        return hypothesis


def _list_timed_words(hypothesis: Transcript | str) -> list[Record]:
    """Return the words as records of CTM, or an empty list if they have no times."""
    words = hypothesis.words if isinstance(hypothesis, Transcript) else ()
    if not any(word.end for word in words):
        return []
    return [
        Record(line_number, word.text, start=word.start, end=word.end)
        for line_number, word in enumerate(words, 1)
    ]


def _collect_hypotheses(result: UtteranceResult) -> dict[str, Transcript | str]:
    """Return the hypothesis after each stage that the result went through, in order."""
    if result.system_outputs:
        outputs = {**result.system_outputs, "combined": result.final}
        return {
            name: output.best() if isinstance(output, Lattice) else output
            for name, output in outputs.items()
        }
    hypotheses: dict[str, Transcript | str] = {}
    if result.greedy_text is not None:
        hypotheses[_GREEDY] = result.greedy_text
        first_pass_name = "n-gram" if result.first_pass.ngram else "no LM"
    else:
        first_pass_name = "first pass" if result.is_rescored else "best path"
    hypotheses[first_pass_name] = result.first_pass.best()
    if result.is_rescored:
        hypotheses["rescored"] = result.final.best()
    if result.selection:
        hypotheses[result.selection.criterion] = result.selection.transcript
    return hypotheses
