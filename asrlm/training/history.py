"""The learning curves of a training run."""

from dataclasses import dataclass, field
from typing import NamedTuple


class ValidationResult(NamedTuple):
    """The performance of the running average of the weights on the validation set."""

    epochs: float  # The amount of training so far.
    loss: float  # In nats per word for a language model, and per label for an acoustic model.
    error_rate: float | None = None  # The greedy WER or CER of an acoustic model, as a fraction.


@dataclass
class History:
    """The learning curves, which a training function fills in. Checkpoints preserve them."""

    # Pairs of the epochs so far and the mean training loss since the previous pair.
    training: list[tuple[float, float]] = field(default_factory=list)
    # The first validation precedes any training. The list is empty without a validation set.
    validations: list[ValidationResult] = field(default_factory=list)
    error_name: str | None = None  # "WER" or "CER", or None for a language model.

    @property
    def best(self) -> ValidationResult:
        """The validation whose weights are kept: the lowest error rate, then the lowest loss."""
        return min(self.validations, key=lambda result: (result.error_rate or 0, result.loss))

    @property
    def has_improved(self) -> bool:
        """Whether any validation is better than that of the initial weights."""
        return bool(self.validations) and self.best is not self.validations[0]
