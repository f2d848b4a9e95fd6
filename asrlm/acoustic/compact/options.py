"""The training options of a compact model, and their defaults for an amount of speech and time."""

import math
from dataclasses import asdict, dataclass

from asrlm.training.hyperparameters import Hyperparameters, validate_hyperparameters

_SMALL_NETWORK = {"hidden": 192, "layers": 6, "kernel": 5}
_LARGE_NETWORK = {"hidden": 256, "layers": 8, "kernel": 9}
# The large network is selected with at least this much speech and time for this many epochs.
_LARGE_NETWORK_MIN_HOURS, _LARGE_NETWORK_MIN_EPOCHS = 10, 5
_SPEECH_HOURS_PER_MINUTE = 3  # The approximate throughput of the small network on one core.
_FULL_REGULARISATION_EPOCHS = 40  # With fewer epochs, dropout and augmentation are reduced.
_MIN_DEFAULT_EPOCHS, _MAX_DEFAULT_EPOCHS = 10, 150
_MIN_DEFAULT_BATCH_SECONDS, _MAX_DEFAULT_BATCH_SECONDS = 8, 300
_MIN_STEPS_PER_EPOCH = 70  # The default batch is small enough for this, down to its minimum.


@dataclass(frozen=True, kw_only=True)
class AcousticOptions:
    """The options of `train_acoustic_model`. None selects a default that suits the data."""

    hidden: int | None = None  # The width of the encoder blocks.
    layers: int | None = None  # The number of encoder blocks.
    pieces: int = 128  # The maximum number of subword labels, in addition to the characters.
    dropout: float | None = None  # The dropout rate on the output of each residual branch.
    augment: float | None = None  # The strength of all data augmentation; 0 disables it.
    rate: float = 0.003  # The peak learning rate.
    weight_decay: float | None = None  # Decoupled, so it is multiplied by the learning rate.
    batch_seconds: float | None = None  # The speech in each step, over all processes.
    epochs: int | None = None  # The maximum number of epochs.
    minutes: float | None = None  # The wall-clock training time limit; None means no limit.
    patience: int = 0  # Stop after this many validations without improvement; 0 never stops.
    seed: int = 0  # The seed of the initial weights, batch order, dropout and augmentation.

    def __post_init__(self) -> None:
        validate_hyperparameters(self.get_set_values())

    def get_set_values(self) -> dict[str, float]:
        """Return the fields that are not None, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}


def resolve_acoustic_hyperparameters(
    options: AcousticOptions, speech_seconds: float, subsampling: int
) -> Hyperparameters:
    """Return the options with all defaults resolved, for a training set of speech_seconds.

    The defaults are power laws in the hours of speech: more data gets fewer epochs, larger batches
    and less regularisation. speech_seconds is the total over all processes, and subsampling is the
    number of feature frames per output frame.
    """
    hours = speech_seconds / 3600
    minutes = options.minutes or math.inf
    default_epochs = min(max(round(65 * hours**-0.35), _MIN_DEFAULT_EPOCHS), _MAX_DEFAULT_EPOCHS)
    max_epochs = options.epochs or default_epochs
    expected_epochs = min(max_epochs, minutes * _SPEECH_HOURS_PER_MINUTE / hours)
    regularisation = min(expected_epochs / _FULL_REGULARISATION_EPOCHS, 1)
    is_large = hours >= _LARGE_NETWORK_MIN_HOURS and expected_epochs >= _LARGE_NETWORK_MIN_EPOCHS
    batch_seconds = min(
        speech_seconds / _MIN_STEPS_PER_EPOCH, 36 * hours**0.35, _MAX_DEFAULT_BATCH_SECONDS
    )
    defaults = {
        **(_LARGE_NETWORK if is_large else _SMALL_NETWORK),
        "subsampling": subsampling,
        "dropout": 0.2 * regularisation * min(hours**-0.25, 1),
        "augment": math.sqrt(regularisation),
        "weight_decay": 0.25 * min(hours**-0.5, 1),
        "batch_seconds": max(batch_seconds, _MIN_DEFAULT_BATCH_SECONDS),
        "clip": 1.0,  # The maximum gradient norm.
        "epochs": max_epochs,
        "minutes": minutes,
    }
    return Hyperparameters(**defaults | options.get_set_values())
