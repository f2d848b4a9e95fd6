"""Training a neural LM: the entry point, the validation split, and the training loop's hooks."""

import logging
import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from asrlm.embeddings.vectors import Vectors
from asrlm.lm.base import check_corpora
from asrlm.lm.neural.batches import Window, make_epoch_windows
from asrlm.lm.neural.byte_encoding import ByteEncodedWords
from asrlm.lm.neural.defaults import resolve_architecture, resolve_hyperparameters
from asrlm.lm.neural.initialisation import (
    extend_weights,
    initialise_embeddings,
    initialise_output_bias,
    initialise_weights,
)
from asrlm.lm.neural.learner import LMLearner
from asrlm.lm.neural.model import NeuralLM
from asrlm.lm.neural.network import LMNetwork
from asrlm.lm.neural.options import NetworkOptions, OptionValues
from asrlm.lm.neural.scoring import compute_mean_loss
from asrlm.lm.neural.weights import NeuralLMWeights
from asrlm.runtime.device import select_device
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import EOS
from asrlm.training import distributed
from asrlm.training.checkpoint import Checkpoint
from asrlm.training.history import History, ValidationResult
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.training.loop import TrainingLoop
from asrlm.training.optimisation import count_parameters, translate_memory_errors
from asrlm.utils.arrays import Array
from asrlm.utils.files import PathLike
from asrlm.utils.type_checks import check_type

log = logging.getLogger(__name__)

# Called with the progress of the run, from 0 to 1, and the result of a validation.
ValidationCallback = Callable[[float, ValidationResult], None] | None

_VALIDATION_FRACTION = 0.03
_MAX_VALIDATION_WORDS = 20_000
_VALIDATION_PASSAGE_COUNT = 10
# A validation set outside these limits is not used.
_MIN_VALIDATION_WORDS = 200
_MAX_VALIDATION_FRACTION = 0.2

_NON_MONOTONIC_INTERVAL = 5  # In validations.
_MAX_PROGRESS_BEFORE_AVERAGING = 0.6  # A fraction of the run.
_MAX_DISPLAYED_LOSS = 99  # A diverged loss would otherwise overflow math.exp.


@translate_memory_errors("`hidden`, `batch` or `window`")
def train_network(
    corpus: Corpus,
    options: NetworkOptions | None = None,
    *,
    dev: Corpus | None = None,
    base: NeuralLM | None = None,
    vectors: Vectors | None = None,
    checkpoint: PathLike | None = None,
    history: History | None = None,
    progress: bool = False,
    on_validation: ValidationCallback = None,
) -> NeuralLM:
    """Train a neural LM on corpus, and return it with the weights of the best validation.

    Args:
        corpus: The training text.
        options: The architecture and hyperparameters. The defaults depend on the corpus size.
        dev: The validation text. Without it, a small part of corpus is held out.
        base: A model to fine-tune. It is copied, and is not modified.
        vectors: Pretrained word vectors that initialise the embeddings of a new model.
        checkpoint: A file that is written periodically. If it exists, training resumes from it
            and gives the same result as an uninterrupted run.
        history: An empty `History` that receives the learning curves.
        progress: Whether to show a progress bar.
        on_validation: Called with the progress, from 0 to 1, and each validation's result.
    """
    check_corpora(corpus=corpus, dev=dev)
    if base is not None:
        check_type(base, NeuralLM, "base", "use asrlm.load_lm")
    if vectors is not None:
        check_type(vectors, Vectors, "vectors", "use asrlm.read_vectors")
    distributed.init_process_group()
    explicit_options = resolve_architecture(options or NetworkOptions(), base, vectors)
    hyperparameters = choose_hyperparameters(corpus, explicit_options, fine_tuning=base is not None)

    if base:
        weights = extend_weights(base.weights, corpus, hyperparameters)
    else:
        weights = initialise_weights(corpus, hyperparameters)
    if not dev:
        corpus, dev = _split_validation_corpus(corpus)
    training_text = weights.encode_corpus(corpus)
    validation_text = weights.encode_corpus(dev)
    if not base:
        initialise_output_bias(weights.network, training_text)
    if vectors:
        initialise_embeddings(weights, vectors)
    log.info(
        "Training on %s words, at most %s epochs, %s parameters",
        f"{len(corpus.tokens):,}",
        hyperparameters.epochs,
        f"{count_parameters(weights.network):,}",
    )

    # A checkpoint stores these keys, and resumes only if all their values match.
    run_identity = {
        "text": zlib.crc32(validation_text.data, zlib.crc32(training_text.data)),
        **vars(hyperparameters),
        "starting model": zlib.crc32(weights.network.embedding.detach().numpy().data),
    }
    if len(validation_text):
        tokens_per_word = len(validation_text) / len(dev.tokens)
    else:
        tokens_per_word = len(training_text) / len(corpus.tokens)
    trainer = LMTrainer(
        weights.network.to(select_device()),
        training_text,
        validation_text,
        hyperparameters,
        tokens_per_word,
        on_validation,
    )
    network = trainer.run(
        Checkpoint(checkpoint, run_identity), history or History(), progress=progress
    )
    return NeuralLM(NeuralLMWeights(network, weights.vocabulary, weights.unigram))


def choose_hyperparameters(
    corpus: Corpus, explicit: OptionValues, *, fine_tuning: bool = False
) -> Hyperparameters:
    """Return `explicit`, from `resolve_architecture`, with the defaults for corpus and device."""
    word_count = len(corpus.tokens)
    token_count = _count_bytes(corpus) if explicit["kind"] == "char-lstm" else word_count
    has_gpu = select_device().type == "cuda"
    return resolve_hyperparameters(
        explicit, word_count, token_count, fine_tuning=fine_tuning, has_gpu=has_gpu
    )


def _count_bytes(corpus: Corpus) -> int:
    """Return the length of corpus in the classes of a character model."""
    word_lengths = ByteEncodedWords.from_words(corpus.vocabulary.words).lengths
    return int(word_lengths[corpus.tokens].sum())


def _split_validation_corpus(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """Return the training corpus and the validation corpus.

    The validation corpus is a few evenly spaced passages, because isolated sentences would be too
    similar to their neighbours in the training corpus. It is empty if the corpus is too short, or
    consists of a few long lines.
    """
    tokens = corpus.tokens
    target_length = min(_VALIDATION_FRACTION * len(tokens), _MAX_VALIDATION_WORDS)
    passage_length = target_length / _VALIDATION_PASSAGE_COUNT
    sentence_offsets = np.r_[0, np.flatnonzero(tokens == EOS) + 1]
    sentence_starts = sentence_offsets[:-1]
    passage_indices = np.arange(_VALIDATION_PASSAGE_COUNT)
    passage_starts = (passage_indices + 0.5) * len(tokens) / _VALIDATION_PASSAGE_COUNT
    is_validation = np.zeros(len(tokens), bool)
    for first_sentence in np.searchsorted(sentence_starts, passage_starts):
        start = sentence_offsets[first_sentence]
        end = sentence_offsets[np.searchsorted(sentence_starts, start + passage_length)]
        is_validation[start:end] = True
    if not _MIN_VALIDATION_WORDS <= is_validation.sum() <= _MAX_VALIDATION_FRACTION * len(tokens):
        is_validation[:] = False
    training_corpus = Corpus(corpus.vocabulary, tokens[~is_validation])
    return training_corpus, Corpus(corpus.vocabulary, tokens[is_validation])


class LMTrainer(TrainingLoop[LMNetwork]):
    """The training loop for neural LMs. Both texts are arrays of class (softmax output) ids.

    Losses are multiplied by tokens_per_word, so a character model also reports word perplexity.
    """

    data_name = "text"

    def __init__(
        self,
        network: LMNetwork,
        training_text: Array,
        validation_text: Array,
        hyperparameters: Hyperparameters,
        tokens_per_word: float,
        on_validation: ValidationCallback = None,
    ) -> None:
        uniform_loss = math.log(network.architecture.classes)
        super().__init__(LMLearner(network, hyperparameters), uniform_loss)
        self._training_text = training_text
        self._validation_text = validation_text
        self._tokens_per_word = tokens_per_word
        self._on_validation = on_validation

    def _make_epoch_batches(self, epoch: int) -> Sequence[Window]:
        return make_epoch_windows(self._training_text, self._settings, epoch)

    def _evaluate_network(self, epochs: float) -> ValidationResult | None:
        """Return the validation loss of the averaged network, or None without validation text."""
        if len(self._validation_text) == 0:
            return None
        learner = self._learner
        loss = distributed.run_on_main_process(
            lambda: compute_mean_loss(
                learner.averaged_network, self._validation_text, learner.dtype
            )
        )
        return ValidationResult(epochs, self._convert_loss(loss))

    def _convert_loss(self, loss: float) -> float:
        """Convert a loss from nats per class token to nats per word."""
        return loss * self._tokens_per_word

    def _format_result(self, result: ValidationResult) -> str:
        return f"perplexity {math.exp(min(result.loss, _MAX_DISPLAYED_LOSS)):.1f}"

    def _compute_rate_factor(self, total_steps: int) -> float:
        """Return the multiplier of the peak learning rate. SGD's rate is constant."""
        return (
            1.0 if self._settings.optimiser == "sgd" else super()._compute_rate_factor(total_steps)
        )

    def _run_validation(self) -> None:
        """Validate, and then start SGD's weight averaging if it is due.

        This is the non-monotonic trigger of Merity et al. (2018): averaging starts when the loss
        is worse than the best one before the last _NON_MONOTONIC_INTERVAL validations. At the
        latest, it starts at the first validation after a fixed fraction of the run.
        """
        super()._run_validation()
        progress = self._loop_state.progress
        if self._on_validation and self._history.validations:
            self._on_validation(progress, self._history.validations[-1])
        if self._learner.is_averaging or progress >= 1:  # AdamW averages from the first step.
            return
        losses = [result.loss for result in self._history.validations]
        earlier_losses = losses[: -_NON_MONOTONIC_INTERVAL - 1]
        has_stalled = len(earlier_losses) > 0 and losses[-1] > min(earlier_losses)
        if has_stalled or progress >= _MAX_PROGRESS_BEFORE_AVERAGING:
            log.info("Averaging the weights from this step on")
            self._learner.start_averaging()
