"""System combination for whole runs: of stored outputs, and of several acoustic models' results."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from asrlm.data.transcript import Transcript
from asrlm.lattice.combination.combiner import combine, normalise_weights
from asrlm.pipeline.config import LatticeInputOptions
from asrlm.pipeline.results import PendingResult, UtteranceResult
from asrlm.pipeline.system_outputs import StoredOutput, open_systems
from asrlm.utils.errors import ErrorCollector, InputError, add_error_context

log = logging.getLogger(__name__)


class StoredCombination:
    """Combines, utterance by utterance, the outputs that several systems have written."""

    def __init__(
        self,
        paths: Sequence[str],
        options: LatticeInputOptions,
        weights: Sequence[float] | None = None,
    ) -> None:
        """Each of `paths` is one system's file or directory."""
        self.errors = ErrorCollector()
        self._weights = normalise_weights(weights, len(paths))
        self._systems = open_systems(paths, options, self.errors)
        self._names = _make_unique([os.path.normpath(path) for path in paths])
        # A system's only output is paired with the others whatever its id, which may be a stem.
        self.utterance_count = 1 if all(item.is_single for item in self._systems) else None

    @property
    def input_paths(self) -> list[str]:
        """Every file that is read, which no output may replace."""
        return [path for system in self._systems for path in system.input_paths]

    def iter_results(
        self, needs_times: bool, reference_ids: Container[str] | None
    ) -> Iterator[UtteranceResult]:
        """Yield a result for each utterance that any system has, in the first system's order.

        An utterance is an error if it lacks the times that are needed, or one of `reference_ids`.
        """
        missing_counts: Counter[str] = Counter()

        def combine_outputs(outputs: Sequence[StoredOutput | None]) -> UtteranceResult:
            first = next(filter(None, outputs))
            if reference_ids is not None and first.id not in reference_ids:
                raise InputError(f"there is no reference for {first.id}")
            present = {}
            for name, system, output in zip(self._names, self._systems, outputs, strict=True):
                if output is not None:
                    present[name] = output.content
                elif system.omits_silence:
                    present[name] = ""
                else:
                    missing_counts[name] += 1
            weights = [self._weights[self._names.index(name)] for name in present]
            with add_error_context(first.id):
                lattice = combine(present.values(), weights)
                if needs_times and not lattice.arcs.times.any() and lattice.best().text:
                    raise InputError("no system has word times, which `output_format` needs")
            origin = next((output.origin for output in outputs if output and output.origin), None)
            lattice = replace(lattice, id=first.id, origin=origin)
            system_outputs = {name: present.get(name, "") for name in self._names}
            return UtteranceResult(lattice, lattice, system_outputs=system_outputs)

        yield from self.errors.map_skipping_errors(combine_outputs, self._iter_matched_outputs())
        for name, count in missing_counts.items():
            log.warning("%s lacks %d of the utterances; the others decided those", name, count)

    def _iter_matched_outputs(self) -> Iterator[list[StoredOutput | None]]:
        """Yield every system's output, or None, for each utterance id."""
        systems = self._systems
        if self.utterance_count == 1:
            yield [next(system.iter_remaining()) for system in systems]
            return
        matched_names = set()
        for index, leader in enumerate(systems):
            for output in leader.iter_remaining():
                followers = [system.pop_output(output.id) for system in systems[index + 1 :]]
                outputs = [*[None] * index, output, *followers]
                if any(followers):
                    matched_names |= {n for n, o in zip(self._names, outputs, strict=True) if o}
                yield outputs
        for name, system in zip(self._names, systems, strict=True):
            if name not in matched_names and system.first_id is not None:
                raise InputError(
                    f"{name}: none of its ids, such as {system.first_id}, is in another system"
                )


def combine_pending_results(
    results_by_model: Mapping[str, Iterable[PendingResult]],
) -> Iterator[PendingResult]:
    """Yield the combination of each utterance's results, which must retain their lattices."""
    for results in zip(*results_by_model.values(), strict=True):
        wait_for_result = cache(partial(_wait_and_combine, list(results_by_model), results))
        stream = replace(results[0].transcript, segments=_iter_best(wait_for_result))
        yield PendingResult(stream, wait_for_result)


def _wait_and_combine(names: Sequence[str], results: Sequence[PendingResult]) -> UtteranceResult:
    lattices = [result.wait_for_result().final for result in results]
    system_outputs = dict(zip(names, lattices, strict=True))
    combined = combine(lattices)
    return UtteranceResult(combined, combined, system_outputs=system_outputs)


def _iter_best(wait_for_result: Callable[[], UtteranceResult]) -> Iterator[Transcript]:
    """Yield the transcript lazily, so that its reader receives any InputError."""
    yield wait_for_result().final.best()


def _make_unique(names: Sequence[str]) -> list[str]:
    """Return `names`, with a number after each that repeats an earlier one."""
    return [
        f"{name} ({count + 1})" if (count := names[:index].count(name)) else name
        for index, name in enumerate(names)
    ]
