"""Times neural LM training, in words per second, beside a plain float32 PyTorch loop."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import click
import torch
from more_itertools import consume
from reporting import MarkdownTable
from timing import time_call
from torch import Tensor, nn
from torch.nn import functional

import asrlm
from asrlm.lm.neural.architecture import NEURAL_LM_KINDS
from asrlm.lm.neural.batches import Window, make_epoch_windows
from asrlm.lm.neural.defaults import resolve_architecture, resolve_hyperparameters
from asrlm.lm.neural.initialisation import initialise_weights
from asrlm.lm.neural.layers import ElmanLayer, FeedForwardLayer, LstmLayer
from asrlm.lm.neural.learner import LMLearner
from asrlm.lm.neural.network import LMNetwork
from asrlm.runtime.device import disable_malloc_trimming, has_fast_bfloat16
from asrlm.training.hyperparameters import Hyperparameters

_CORPUS_WORD_COUNTS = (100_000, 1_000_000, 40_000_000)  # Each selects a default network size.
_TIMED_ROUND_COUNT = 5
_TOKENS_PER_ROUND = 8000
_RATE_FACTOR = 0.1  # Both loops train at this fraction of the peak learning rate.
_CHECKED_STEP_COUNT = 4  # The time steps on which the two networks' outputs are compared.
_PYTORCH_LSTM_GATES = [0, 1, 3, 2]  # The index in asrlm's LSTM of each of nn.LSTM's gates.


class PlainTrainingLoop:
    """Trains a copy of a one-layer network with PyTorch's own layers, optimiser and clipping.

    The adaptive softmax is asrlm's, in float32. The loop does less than asrlm's trainer: it has no
    weight dropout, activation penalties or weight averaging.
    """

    def __init__(self, network: LMNetwork, hyperparameters: Hyperparameters) -> None:
        self._network = deepcopy(network)
        self._hyperparameters = hyperparameters
        self._layer = convert_to_pytorch_layer(self._network.layers.pop(0), hyperparameters)
        self._state: Tensor | list[Tensor] | None = None  # nn.LSTM's is its output and its cell.
        self._parameters = [*self._network.parameters(), *self._layer.parameters()]
        self._optimiser = torch.optim.AdamW(self._parameters, hyperparameters.rate * _RATE_FACTOR)

    def compute_features(self, inputs: Tensor, dropout_rate: float) -> Tensor:
        """Return the softmax inputs, [time, batch, embedding], for [time, batch] class ids."""
        embeddings = functional.embedding(inputs, self._network.embedding)
        embeddings = functional.layer_norm(embeddings, embeddings.shape[-1:])
        embeddings = functional.dropout(embeddings, dropout_rate)
        if self._hyperparameters.kind == "ffnn":
            context_length = self._hyperparameters.order - 1
            padded = functional.pad(embeddings, (0, 0, 0, 0, context_length - 1, 0))  # Along time.
            newest_first = reversed(range(context_length))
            context = torch.cat([padded[start : start + len(inputs)] for start in newest_first], 2)
            hidden = self._layer(context).tanh()
        else:
            hidden, state = self._layer(embeddings, self._state)
            is_lstm = isinstance(state, tuple)
            self._state = [tensor.detach() for tensor in state] if is_lstm else state.detach()
        assert self._network.projection is not None
        return self._network.projection(functional.dropout(hidden, dropout_rate))

    def train_step(self, window: Window) -> None:
        """Take one optimiser step on the window."""
        classes = self._network.to_index_tensor(window.classes)
        features = self.compute_features(classes[:-1], self._hyperparameters.dropout).flatten(0, 1)
        log_probs = self._network.compute_log_probs(
            features, torch.arange(len(features)), classes[1:].flatten()
        )
        self._optimiser.zero_grad()
        loss = -log_probs.mean()
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, self._hyperparameters.clip)
        self._optimiser.step()


def convert_to_pytorch_layer(layer: nn.Module, hyperparameters: Hyperparameters) -> nn.Module:
    """Return an nn.Linear, nn.RNN or nn.LSTM with the weights of one of asrlm's hidden layers."""
    if isinstance(layer, FeedForwardLayer):
        return layer.hidden
    assert isinstance(layer, ElmanLayer | LstmLayer)
    is_lstm = isinstance(layer, LstmLayer)
    layer_type = nn.LSTM if is_lstm else nn.RNN
    gate_order = _PYTORCH_LSTM_GATES if is_lstm else [0]
    pytorch_layer = layer_type(hyperparameters.embedding, hyperparameters.hidden)

    gate_count = len(gate_order)
    rows_by_gate = torch.arange(gate_count * hyperparameters.hidden).view(gate_count, -1)
    rows = rows_by_gate[gate_order].flatten()
    bias = layer.input_gates.bias
    # PyTorch has a second bias, for the recurrent projection.
    values = [layer.input_gates.weight, layer.recurrent_gates.weight, bias, torch.zeros_like(bias)]
    for parameter, value in zip(pytorch_layer.parameters(), values, strict=True):
        parameter.data.copy_(value[rows])
    return pytorch_layer


def measure_tokens_per_second(
    train_step: Callable[[Window], object], windows: list[Window]
) -> float:
    """Train on the windows, and return the predicted tokens per CPU second."""
    seconds = time_call(lambda: consume(map(train_step, windows))).cpu_seconds
    return sum(window.classes[1:].size for window in windows) / seconds


def report_speeds(table: MarkdownTable, corpus: asrlm.Corpus, kind: str, word_count: int) -> None:
    """Print both loops' speeds, with the default network for a text of word_count words."""
    # PyTorch's layers cannot reset their state at a sentence boundary, so both loops carry it.
    options = resolve_architecture(asrlm.NetworkOptions(kind=kind, carry=True), None)
    weights = initialise_weights(
        corpus, resolve_hyperparameters(options, word_count, word_count, fine_tuning=False)
    )
    network = weights.network
    encoded_text = weights.encode_corpus(corpus)
    tokens_per_word = len(encoded_text) / len(corpus.tokens)  # Above 1 for a character model.
    hyperparameters = resolve_hyperparameters(
        options, word_count, round(word_count * tokens_per_word), fine_tuning=False
    )
    learner = LMLearner(network, hyperparameters)
    plain_loop = PlainTrainingLoop(network, hyperparameters)
    windows = make_epoch_windows(encoded_text, hyperparameters, 0)[:-1]  # The last may be short.

    inputs = network.to_index_tensor(windows[0].classes[:_CHECKED_STEP_COUNT])
    expected = network(inputs, network.make_initial_state(hyperparameters.batch)).features
    torch.testing.assert_close(plain_loop.compute_features(inputs, 0), expected, atol=1e-4, rtol=0)

    asrlm_step = partial(learner.train_step, rate_factor=_RATE_FACTOR)
    steps_per_round = max(_TOKENS_PER_ROUND // windows[0].classes.size, 1)
    asrlm_speeds, plain_speeds = [], []
    for round_index in range(1 + _TIMED_ROUND_COUNT):
        round_windows = windows[round_index * steps_per_round : (round_index + 1) * steps_per_round]
        asrlm_speeds.append(measure_tokens_per_second(asrlm_step, round_windows))
        plain_speeds.append(measure_tokens_per_second(plain_loop.train_step, round_windows))
    # The first round is a warm-up.
    asrlm_speed = max(asrlm_speeds[1:]) / tokens_per_word
    plain_speed = max(plain_speeds[1:]) / tokens_per_word

    sizes = f"{hyperparameters.embedding}, {hyperparameters.hidden}"
    speeds = f"{asrlm_speed:,.0f}", f"{plain_speed:,.0f}", f"{asrlm_speed / plain_speed:.1f}"
    table.print_row(kind, f"{word_count:,}", sizes, *speeds)


@click.command()
@click.argument("text_paths", metavar="TEXT...", nargs=-1, required=True)
@click.option(
    "--type", "kinds", type=click.Choice(NEURAL_LM_KINDS), multiple=True, default=NEURAL_LM_KINDS
)
def main(text_paths: tuple[str, ...], kinds: tuple[str, ...]) -> None:
    """Print a Markdown table of training speeds. TEXT should have at least a million words."""
    corpus = asrlm.Corpus.read(text_paths)
    disable_malloc_trimming()  # So that both loops have the allocator settings of asrlm's trainer.
    print(f"Threads: {torch.get_num_threads()}; bfloat16: {has_fast_bfloat16(torch.device('cpu'))}")
    table = MarkdownTable(
        "Type", "Defaults for words", "Embedding, hidden", "asrlm", "Plain loop", "Ratio"
    )
    for kind in kinds:
        for word_count in _CORPUS_WORD_COUNTS:
            report_speeds(table, corpus, kind, word_count)


if __name__ == "__main__":
    main()
