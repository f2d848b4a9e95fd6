"""Default hyperparameters, chosen from the architecture, the corpus size and the time budget.

`resolve_architecture` needs no corpus, so conflicting options are rejected before any text is read.
`resolve_hyperparameters` then fills in the rest. Compute is measured in multiply-accumulates
(MACs): the number of weights that a token is multiplied by, times the number of tokens.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

from asrlm.lm.neural.options import NetworkOptions, OptionValues
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from asrlm.embeddings.vectors import Vectors
    from asrlm.lm.neural.model import NeuralLM

_OPTIONS_FIXED_BY_BASE = ("embedding", "hidden", "layers", "order", "plain", "softmaxes")

_DEFAULT_SHORTLIST_SIZE = 24_000
_DEFAULT_FEED_FORWARD_ORDER = 5
_DEFAULT_WINDOW_LENGTH = 32

_MAX_BATCH_SIZE = 256  # Enough rows for matrix products to run near their peak throughput.
_MIN_EFFICIENT_BATCH_SIZE = 32  # Matrix products with fewer rows are slow.
_BATCH_SIZE_MULTIPLE = 8

_MAX_EPOCHS = 20
_MAX_FINE_TUNING_EPOCHS = 4
_REFERENCE_EPOCHS = 12  # The default for a corpus of _REFERENCE_WORD_COUNT words.
_REFERENCE_WORD_COUNT = 1e5

_CPU_MACS_PER_MINUTE = 3e12  # The approximate training throughput of one core in bfloat16.
_GPU_SPEEDUP = 50  # Relative to that core. An H100 with a large batch reaches 300.
_MIN_TOKENS_PER_WEIGHT = 3  # If the budget allows fewer, a smaller network reaches a lower loss.

_EPOCHS_WITHOUT_DROPOUT = 2
_DROPOUT_PER_EPOCH = 0.04  # For each further epoch.
_WEIGHT_DECAY_EPOCHS = {"adamw": 2, "muon": 3}  # The time constant of the layers' weight decay.
_MUON_RATE_SCALE = 2.5  # Relative to AdamW's.
_FINE_TUNING_RATE_SCALE = 1 / 8

# AdamW's learning rates suit up to this many hidden units and streams. A wider network needs a
# lower rate, or an LSTM's gates saturate at zero; a larger batch allows a higher one.
_REFERENCE_HIDDEN_SIZE = 256
_REFERENCE_BATCH_SIZE = 64


class _SizeTier(NamedTuple):
    """The default network size for a range of corpus sizes."""

    max_words: float  # The tier is for corpora of fewer words than this.
    embedding: int  # The size of the embeddings.
    hidden: int  # The size of each hidden layer.
    max_dropout: float  # The cap on the default `dropout`, which grows with the number of epochs.


_WORD_TIERS = (
    _SizeTier(max_words=3e5, embedding=128, hidden=256, max_dropout=0.5),
    _SizeTier(max_words=3e6, embedding=256, hidden=512, max_dropout=0.5),
    _SizeTier(max_words=2e7, embedding=256, hidden=768, max_dropout=0.2),
    _SizeTier(max_words=math.inf, embedding=256, hidden=1024, max_dropout=0.1),
)
_CHARACTER_TIERS = (
    _SizeTier(max_words=3e5, embedding=64, hidden=256, max_dropout=0.08),
    _SizeTier(max_words=2e7, embedding=64, hidden=512, max_dropout=0.04),
    _SizeTier(max_words=math.inf, embedding=64, hidden=768, max_dropout=0),
)


class _KindDefaults(NamedTuple):
    """The constants that differ between architectures."""

    adamw_rate: float  # The peak learning rate, at the reference hidden and batch sizes.
    sgd_rate: float
    gate_count: int  # Of each hidden unit.
    unsupported_options: tuple[str, ...]
    tiers: tuple[_SizeTier, ...] = _WORD_TIERS
    softmax_size: int = 4000  # The approximate number of classes that are computed per token.
    epoch_exponent: float = 0.3  # The epoch count is proportional to word_count ** -epoch_exponent.


_KIND_DEFAULTS = {
    "ffnn": _KindDefaults(
        adamw_rate=0.005, sgd_rate=2, gate_count=1, unsupported_options=("weight_drop",)
    ),
    "rnn": _KindDefaults(
        adamw_rate=0.004, sgd_rate=2, gate_count=1, unsupported_options=("order",)
    ),
    "lstm": _KindDefaults(
        adamw_rate=0.006, sgd_rate=5, gate_count=4, unsupported_options=("order",)
    ),
    "char-lstm": _KindDefaults(
        adamw_rate=0.014,
        sgd_rate=5,
        gate_count=4,
        unsupported_options=("order", "shortlist", "frage"),
        tiers=_CHARACTER_TIERS,
        softmax_size=256,
        epoch_exponent=0.42,
    ),
}


def resolve_architecture(
    options: NetworkOptions, base: "NeuralLM | None", vectors: "Vectors | None" = None
) -> OptionValues:
    """Return the explicit options, `kind`, and the values that base or vectors determine.

    base is a model to fine-tune, and vectors are pretrained embeddings; with those, the result
    also has `vectors=True`. Raise InputError if the options conflict with them or with each other.
    """
    values = options.get_explicit_values()
    if vectors:
        if base or options.kind == "char-lstm":
            raise InputError(
                "`vectors` can only initialise a new word-level model, "
                "not a fine-tuned model or `kind='char-lstm'`"
            )
        vector_size = vectors.matrix.shape[1]
        embedding_size = values.setdefault("embedding", vector_size)
        if embedding_size != vector_size:
            raise InputError(
                f"`embedding` must be {vector_size}, the size of `vectors`, got {embedding_size}"
            )
        values["vectors"] = True
    if base:
        values = _merge_base_architecture(values, base)
    values.setdefault("kind", "lstm")
    _validate_combination(values)
    return values


def _merge_base_architecture(values: OptionValues, base: "NeuralLM") -> OptionValues:
    """Return values with the architecture of base, in which only `carry` may be overridden."""
    architecture = base.weights.architecture
    fixed_values = {"kind": base.kind}
    fixed_values |= {name: getattr(architecture, name) for name in _OPTIONS_FIXED_BY_BASE}
    for name, fixed_value in fixed_values.items():
        if values.get(name, fixed_value) != fixed_value:
            raise InputError(
                f"`{name}` must be {fixed_value}, as in the fine-tuned model, got {values[name]}"
            )
    return {"carry": architecture.carry} | values | fixed_values


def _validate_combination(values: OptionValues) -> None:
    kind = values["kind"]
    for name in _KIND_DEFAULTS[kind].unsupported_options:
        if values.get(name):
            raise InputError(f"`{name}` does not apply to `kind={kind!r}`")
    if values.get("carry") and values["sort_batches"]:
        raise InputError(
            "`sort_batches=True` reorders the sentences, so it cannot be used with `carry=True`"
        )


def resolve_hyperparameters(
    explicit: OptionValues,
    word_count: int,
    token_count: int,
    *,
    fine_tuning: bool,
    has_gpu: bool = False,
) -> Hyperparameters:
    """Return explicit, a result of `resolve_architecture`, with a default for every other option.

    word_count is the length of the corpus in words, including each </s>. token_count is the same
    for a word model, and the length in bytes for a character model. fine_tuning is whether training
    starts from an existing model.
    """
    kind = explicit["kind"]
    speedup = _GPU_SPEEDUP if has_gpu else 1
    mac_budget = explicit.get("minutes", math.inf) * _CPU_MACS_PER_MINUTE * speedup
    tier = _select_size_tier(explicit, word_count, mac_budget)
    max_epochs = explicit.get("epochs", _choose_epoch_count(kind, word_count, fine_tuning))
    affordable_epochs = mac_budget / _estimate_macs_per_token(explicit, tier) / token_count
    expected_epochs = min(max_epochs, affordable_epochs)
    dropout_epochs = max(expected_epochs - _EPOCHS_WITHOUT_DROPOUT, 0)
    default_dropout = min(_DROPOUT_PER_EPOCH * dropout_epochs, tier.max_dropout)
    defaults = {
        "shortlist": _DEFAULT_SHORTLIST_SIZE,
        "embedding": tier.embedding,
        "hidden": tier.hidden,
        "layers": 1,
        "order": _DEFAULT_FEED_FORWARD_ORDER if kind == "ffnn" else 0,
        "carry": False,
        "plain": False,
        "softmaxes": 1,
        "frage": 0,
        "vectors": False,
        **_choose_regularisation(kind, explicit.get("dropout", default_dropout)),
        "batch": _choose_batch_size(token_count * min(expected_epochs, 1)),
        "window": _DEFAULT_WINDOW_LENGTH,
        "epochs": max_epochs,
        "minutes": math.inf,
    }
    values = defaults | explicit
    optimiser_defaults = _choose_optimiser_defaults(values, token_count, fine_tuning)
    return Hyperparameters(**(optimiser_defaults | values))


def _choose_optimiser_defaults(
    values: OptionValues, token_count: int, is_fine_tuning: bool
) -> dict[str, float]:
    kind_defaults = _KIND_DEFAULTS[values["kind"]]
    rate_scale = _FINE_TUNING_RATE_SCALE if is_fine_tuning else 1
    if values["optimiser"] == "sgd":
        rate = rate_scale * kind_defaults.sgd_rate
        return {"rate": rate, "weight_decay": 1.2e-6, "clip": 0.25, "patience": 5}
    width_scale = min(_REFERENCE_HIDDEN_SIZE / values["hidden"], 1)
    batch_scale = math.sqrt(max(values["batch"] / _REFERENCE_BATCH_SIZE, 1))
    rate_scale *= width_scale * batch_scale
    if values["optimiser"] == "muon":
        rate_scale *= _MUON_RATE_SCALE
    rate = values.get("rate", rate_scale * kind_defaults.adamw_rate)
    # Each step shrinks the weights by rate * weight_decay, the inverse of the time constant.
    tokens_per_step = values["batch"] * values["window"]
    decay_tokens = _WEIGHT_DECAY_EPOCHS[values["optimiser"]] * token_count
    weight_decay = min(tokens_per_step / (decay_tokens * rate), 1)
    if is_fine_tuning:
        weight_decay = 0
    return {"rate": rate, "weight_decay": weight_decay, "clip": 1, "patience": 3}


def _choose_epoch_count(kind: str, word_count: int, is_fine_tuning: bool) -> int:
    """Return 12 for 100,000 words, falling to 2 for 40 million, or to 1 for a character model."""
    exponent = _KIND_DEFAULTS[kind].epoch_exponent
    epoch_count = round(_REFERENCE_EPOCHS * (_REFERENCE_WORD_COUNT / word_count) ** exponent)
    max_epochs = _MAX_FINE_TUNING_EPOCHS if is_fine_tuning else _MAX_EPOCHS
    return max(min(epoch_count, max_epochs), 1)


def _choose_batch_size(token_count: float) -> int:
    """Return a size that grows with sqrt(token_count), and faster until it is efficient."""
    small_corpus_size = min(math.sqrt(token_count) / 10, _MIN_EFFICIENT_BATCH_SIZE)
    large_corpus_size = math.sqrt(token_count) / 16
    size = max(large_corpus_size, small_corpus_size)
    if size <= _BATCH_SIZE_MULTIPLE:
        return max(round(size), 1)
    return min(_BATCH_SIZE_MULTIPLE * round(size / _BATCH_SIZE_MULTIPLE), _MAX_BATCH_SIZE)


def _select_size_tier(explicit: OptionValues, word_count: int, mac_budget: float) -> _SizeTier:
    """Return the tier for word_count, with the sizes of a smaller one if mac_budget requires it."""
    tiers = _KIND_DEFAULTS[explicit["kind"]].tiers
    corpus_tier = next(tier for tier in tiers if word_count < tier.max_words)
    selected_tier = tiers[0]
    for tier in tiers[: tiers.index(corpus_tier) + 1]:
        macs_per_token = _estimate_macs_per_token(explicit, tier)
        affordable_tokens = mac_budget / macs_per_token
        # macs_per_token is also the number of weights.
        if affordable_tokens >= _MIN_TOKENS_PER_WEIGHT * macs_per_token:
            selected_tier = tier
    return selected_tier._replace(max_dropout=corpus_tier.max_dropout)


def _estimate_macs_per_token(explicit: OptionValues, tier: _SizeTier) -> float:
    """Return the number of weights in one hidden layer, the projection and the softmax."""
    kind_defaults = _KIND_DEFAULTS[explicit["kind"]]
    embedding_size = explicit.get("embedding", tier.embedding)
    hidden_size = explicit.get("hidden", tier.hidden)
    layer_weights = kind_defaults.gate_count * hidden_size * (embedding_size + hidden_size)
    output_weights = embedding_size * (hidden_size + kind_defaults.softmax_size)
    return layer_weights + explicit.get("softmaxes", 1) * output_weights


def _choose_regularisation(kind: str, dropout: float) -> dict[str, float]:
    """Return the dropout rates and activation penalties, as multiples of the output dropout."""
    return {
        "dropout": dropout,
        "input_dropout": dropout,
        "layer_dropout": dropout / 2,
        "embedding_dropout": dropout / 5 if kind != "char-lstm" else 0,
        "weight_drop": dropout / 2 if kind != "ffnn" else 0.0,
        "activation_penalty": dropout if kind == "lstm" else 0,
        "change_penalty": dropout if kind == "lstm" else 0,
    }
