"""The user's options for training a neural LM."""

from dataclasses import asdict, dataclass
from typing import Any

from asrlm.lm.neural.architecture import NEURAL_LM_KINDS
from asrlm.lm.neural.dropout_schedule import CONSTANT_SCHEDULE, DropoutSchedule
from asrlm.training.hyperparameters import validate_hyperparameters
from asrlm.utils.errors import InputError

OptionValues = dict[str, Any]  # Maps field names of NetworkOptions to values other than None.

_OPTIMISERS = ("adamw", "muon", "sgd")


@dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """The options of `train_network`.

    A field that is None gets a default that depends on the architecture, the size of the corpus
    and the time budget. Checkpoints store the field names.
    """

    # "ffnn", "rnn", "lstm" or "char-lstm". The default is "lstm", or the fine-tuned model's kind.
    kind: str | None = None
    # The maximum number of words that the network predicts. Words that occur once are always
    # excluded, so that the one class for all other words has training examples. In fine-tuning,
    # it limits only the words that are added.
    shortlist: int | None = None
    embedding: int | None = None  # The size of the embeddings.
    hidden: int | None = None  # The size of each hidden layer, except the last if `plain`.
    layers: int | None = None  # The number of hidden layers.
    order: int | None = None  # A feed-forward network conditions on the last order - 1 words.
    carry: bool | None = None  # Keep the sentences in order, and carry the state between them.
    # AWD-LSTM's layout (Merity et al. 2018): no layer norm of the embeddings, a last layer of size
    # `embedding` instead of a projection to that size, and a full instead of an adaptive softmax.
    plain: bool | None = None
    softmaxes: int | None = None  # The number of components in a mixture of softmaxes.

    # For the outputs of the last layer. The defaults of the next six fields are multiples of it.
    dropout: float | None = None
    input_dropout: float | None = None  # For the inputs of the first layer.
    layer_dropout: float | None = None  # Between layers.
    embedding_dropout: float | None = None  # Drops whole words.
    weight_drop: float | None = None  # Drops recurrent weights (DropConnect).
    activation_penalty: float | None = None  # The loss weight of the outputs' mean square (AR).
    change_penalty: float | None = None  # The same for their change per time step (TAR).
    # Multipliers of every dropout rate over the run, in Kaldi's notation: "0,1@0.5,0.2".
    dropout_schedule: str = CONSTANT_SCHEDULE
    frage: float | None = None  # The loss weight of FRAGE's adversary; 0 disables it.

    optimiser: str = "adamw"  # "adamw", "muon", or "sgd" for SGD with triggered weight averaging.
    rate: float | None = None  # The peak learning rate.
    weight_decay: float | None = None  # The optimiser's weight decay coefficient.
    clip: float | None = None  # The maximum norm of the gradient.
    batch: int | None = None  # The number of parallel streams of text, over all processes.
    window: int | None = None  # The length of truncated backpropagation through time, in tokens.
    vary_window: bool = False  # Sample each window's length, so boundaries differ between epochs.
    sort_batches: bool = False  # Batch whole sentences of similar length, instead of streams.

    epochs: int | None = None  # The maximum number of epochs.
    minutes: float | None = None  # The time budget.
    patience: int | None = None  # Validations without improvement before stopping; 0 never stops.
    seed: int = 0  # For the initial weights, the batch order and the dropout masks.

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in NEURAL_LM_KINDS:
            raise InputError(
                f"`kind` must be one of {', '.join(NEURAL_LM_KINDS)}, got {self.kind!r}"
            )
        if self.optimiser not in _OPTIMISERS:
            raise InputError(
                f"`optimiser` must be one of {', '.join(_OPTIMISERS)}, got {self.optimiser!r}"
            )
        DropoutSchedule.parse(self.dropout_schedule)
        validate_hyperparameters(self.get_explicit_values())

    def get_explicit_values(self) -> OptionValues:
        """Return the fields that are not None, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}
