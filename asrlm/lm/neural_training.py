"""Training a neural LM from text files to a model file, with a checkpoint next to the output."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from asrlm.embeddings.vectors import read_vectors
from asrlm.lm.loading import load_lm
from asrlm.lm.neural.defaults import resolve_architecture
from asrlm.lm.neural.model import NeuralLM
from asrlm.lm.neural.options import NetworkOptions
from asrlm.lm.neural.search import check_search_options, search_network
from asrlm.lm.neural.training import train_network
from asrlm.lm.saving import check_lm_output
from asrlm.text.reading import TrainingTextOptions, read_training_corpora
from asrlm.training import distributed
from asrlm.training.history import History
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, is_special_file

if TYPE_CHECKING:
    from asrlm.lm.neural.search_trials import SearchResult

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LMTrainingFiles:
    """The input files of `train_from_files`."""

    texts: Sequence[PathLike]  # The training text.
    dev: PathLike | None = None  # The validation text. Without it, some training text is held out.
    base: PathLike | None = None  # A neural LM to fine-tune, or "default" for the bundled LSTM.
    vectors: PathLike | None = None  # Word vectors that initialise the embeddings.


def train_from_files(
    files: LMTrainingFiles,
    output_path: PathLike,
    network_options: NetworkOptions,
    text_options: TrainingTextOptions,
    *,
    quantise: bool = False,
    history: History | None = None,
) -> None:
    """Train a neural LM, with a progress bar, and save it to `output_path`.

    Training resumes from `output_path` + ".checkpoint", which is written periodically and deleted
    once the model is saved. A pipe or a device has no checkpoint. The output can replace
    `files.base`, but no other input. Under torchrun, only the main process saves the model.

    Args:
        files: The input files.
        output_path: The model file.
        network_options: The architecture and hyperparameters.
        text_options: How the training and validation texts are read.
        quantise: Whether to store the weight matrices in 8 bits.
        history: An empty `History` that receives the learning curves.
    """
    input_paths = [*files.texts, text_options.vocabulary, files.dev, files.vectors]
    check_lm_output(output_path, input_paths, is_arpa_compatible=False)
    distributed.init_process_group()
    base_lm = _load_base_lm(files.base) if files.base else None
    vectors = read_vectors(files.vectors) if files.vectors else None
    # Reject conflicting options before reading the text, which can take minutes.
    resolve_architecture(network_options, base_lm, vectors)

    corpus, dev_corpus = read_training_corpora(files.texts, text_options, files.dev)
    checkpoint_path = _get_checkpoint_path(output_path)
    lm = train_network(
        corpus,
        network_options,
        dev=dev_corpus,
        base=base_lm,
        vectors=vectors,
        checkpoint=checkpoint_path,
        history=history,
        progress=True,
    )
    if distributed.is_main_process():
        _save_model(lm, output_path, quantise)


def search_from_files(
    texts: Sequence[PathLike],
    dev: PathLike,
    output_path: PathLike,
    network_options: NetworkOptions,
    text_options: TrainingTextOptions,
    *,
    parameters: int | None = None,
    quantise: bool = False,
) -> "SearchResult":
    """Run `search_network`, and save its best model. It resumes as `train_from_files` does."""
    check_lm_output(output_path, [*texts, text_options.vocabulary, dev], is_arpa_compatible=False)
    check_search_options(network_options, parameters)
    corpus, dev_corpus = read_training_corpora(texts, text_options, dev)
    assert dev_corpus is not None
    result = search_network(
        corpus,
        network_options,
        dev=dev_corpus,
        parameters=parameters,
        checkpoint=_get_checkpoint_path(output_path),
    )
    _save_model(result.lm, output_path, quantise)
    return result


def _get_checkpoint_path(output_path: PathLike) -> Path | None:
    return None if is_special_file(output_path) else Path(f"{output_path}.checkpoint")


def _save_model(lm: NeuralLM, output_path: PathLike, quantise: bool) -> None:
    """Save the model, and then delete its checkpoint."""
    lm.save(output_path, quantise=quantise)
    if checkpoint_path := _get_checkpoint_path(output_path):
        checkpoint_path.unlink(missing_ok=True)
    log.info("Wrote %s %r", output_path, lm)


def _load_base_lm(source: PathLike) -> NeuralLM:
    lm = load_lm("default-lstm" if source == "default" else source)
    if not isinstance(lm, NeuralLM):
        raise InputError(f"{source}: `base` must be one of asrlm's neural LMs, got {lm!r}")
    return lm
