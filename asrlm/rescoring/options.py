"""The approximations that bound the cost of lattice rescoring."""

from dataclasses import dataclass

from asrlm.utils.errors import InputError

DEFAULT_KEEP = 10  # The number of best word sequences that survive a causal LM's default pruning.


def check_non_negative(**values: float | None) -> None:
    """Raise InputError, naming the parameter, for the first value that is negative or NaN."""
    for name, value in values.items():
        if value is not None and not value >= 0:
            raise InputError(f"`{name}` must be >= 0, got {value}")


@dataclass(frozen=True)
class ExpansionOptions:
    """When word histories that reach the same lattice node are merged during expansion.

    `beam` applies to natural-log path scores divided by the lattice's temperature.
    """

    merge_words: int | None = 8  # Histories that share this many last words merge. None: never.
    beam: float | None = 3.0  # Histories this far below the node's best merge into it. None: never.
    max_histories: int = 16  # With a beam, so do the histories past this rank.

    @property
    def is_exact(self) -> bool:
        """Whether no histories merge, so that every path gets its exact sentence score."""
        return self.merge_words is None and self.beam is None
