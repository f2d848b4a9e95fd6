"""The result of recognising one utterance, complete or still being decoded."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from asrlm.data.transcript import Transcript, TranscriptStream
from asrlm.data.utterance import SpanOrigin
from asrlm.lattice.combination.slots import SystemOutput
from asrlm.lattice.concatenation import concatenate_lattices
from asrlm.lattice.lattice import Lattice
from asrlm.text.scripts import join_texts
from asrlm.utils.errors import ErrorHandler

if TYPE_CHECKING:
    from asrlm.rescoring.rescorer import Rescorer


class SelectedPath(NamedTuple):
    """A transcript that is chosen by another criterion than the best score."""

    criterion: str  # "MBR" or "oracle": the name of its row in the WER table.
    transcript: Transcript


@dataclass(frozen=True)
class UtteranceResult:
    """An utterance's lattices before and after rescoring."""

    first_pass: Lattice
    final: Lattice  # The same object as first_pass if there was no rescoring.
    greedy_text: str | None = None  # Set only where a WER table will show it.
    selection: SelectedPath | None = None  # Written instead of the best path.
    system_outputs: Mapping[str, SystemOutput] | None = None  # What was combined, by system name.

    @classmethod
    def from_lattice(cls, lattice: Lattice, greedy_text: str | None = None) -> "UtteranceResult":
        """Return the result for a lattice that has not been rescored."""
        return cls(lattice, lattice, greedy_text)

    @property
    def id(self) -> str:
        """The utterance id."""
        return self.final.id

    @property
    def origin(self) -> SpanOrigin | None:
        """Its position in its recording, if it is a span or a channel of one."""
        return self.final.origin

    @property
    def is_rescored(self) -> bool:
        """Whether `final` differs from `first_pass`."""
        return self.final is not self.first_pass


@dataclass(frozen=True)
class PendingResult:
    """An utterance whose transcript can be written while its later segments are decoded."""

    transcript: TranscriptStream
    # Waits for the last segment. It can be called only if the lattices have been retained.
    wait_for_result: Callable[[], UtteranceResult]

    @property
    def id(self) -> str:
        """The utterance id."""
        return self.transcript.id

    @property
    def origin(self) -> SpanOrigin | None:
        """Its position in its recording, if it is a span or a channel of one."""
        return self.transcript.origin


def complete_result(result: UtteranceResult | PendingResult) -> UtteranceResult:
    """Return the result with its lattices, waiting for it if it is pending."""
    return result.wait_for_result() if isinstance(result, PendingResult) else result


def concatenate_results(
    utterance_id: str,
    segments: Sequence[UtteranceResult],
    separator: str,
    origin: SpanOrigin | None = None,
) -> UtteranceResult:
    """Return the result of a recording from those of its consecutive segments."""

    def join_lattices(lattices: list[Lattice]) -> Lattice:
        return replace(concatenate_lattices(lattices), id=utterance_id, origin=origin)

    first_pass = final = join_lattices([segment.first_pass for segment in segments])
    if any(segment.is_rescored for segment in segments):
        final = join_lattices([segment.final for segment in segments])
    greedy_text = join_texts((segment.greedy_text or "" for segment in segments), separator)
    return UtteranceResult(first_pass, final, greedy_text)


def rescore_results(
    results: Iterable[UtteranceResult], rescorer: "Rescorer", on_error: ErrorHandler | None = None
) -> Iterator[UtteranceResult]:
    """Yield the results in order, with their final lattices rescored in batches."""
    in_flight: deque[UtteranceResult] = deque()

    def iter_lattices() -> Iterator[Lattice]:
        for result in results:
            in_flight.append(result)
            yield result.final

    for lattice in rescorer.rescore_all(iter_lattices(), on_error):
        yield replace(in_flight.popleft(), final=lattice)
