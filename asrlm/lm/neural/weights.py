"""A neural LM's network, vocabulary and unigram distribution, and their file format.

The file's header is the `LMArchitecture`. Its arrays are `words`, `unigram`, and the entries of the
network's state_dict. A quantised matrix NAME is int8, with one scale per row in `NAME.scale`.

The shortlist is the frequent words that have their own class (softmax output). All other words
share the out-of-shortlist (OOS) class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from functools import cached_property

import numpy as np
import torch

from asrlm.data.model_file import read_model, write_model
from asrlm.lm.neural.architecture import EOS_CLASS, NEURAL_LM_KINDS, OOS_CLASS, LMArchitecture
from asrlm.lm.neural.byte_encoding import BYTE_CLASS_COUNT, ByteEncodedWords
from asrlm.lm.neural.int8_lstm import Int8Lstm
from asrlm.lm.neural.network import LMNetwork
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import EOS, Vocabulary
from asrlm.utils.arrays import Array
from asrlm.utils.files import PathLike

_FILE_KIND = "lstm"  # The stored kind of every neural LM, whatever its architecture.
_MAX_INT8 = 127
_MIN_ROW_MAGNITUDE = 1e-12  # Keeps the scale of an all-zero row above zero.


class NeuralLMWeights:
    """Everything that a neural LM's file stores.

    Attributes:
        architecture: That of `network`.
        vocabulary: The special tokens, then the shortlist in the order of its classes, then rarer
            words.
        unigram: The natural log-probability of each word, by id. It scores OOS words if there is
            no n-gram.
    """

    def __init__(self, network: LMNetwork, vocabulary: Vocabulary, unigram: Array) -> None:
        self._network = network
        self.architecture = network.architecture
        self.vocabulary = vocabulary
        self.unigram = unigram

    @property
    def network(self) -> LMNetwork:
        """The network in float32."""
        return self._network

    @cached_property
    def int8_lstm(self) -> Int8Lstm:
        """The network in int8, if `Int8Lstm` supports its architecture."""
        return Int8Lstm(self.architecture, self.read_parameter)

    def read_parameter(self, key: str, rows: Array | slice) -> Array:
        """Return these rows of an entry of the network's state_dict, in float32."""
        return self._network.get_parameter(key).detach()[rows].cpu().numpy()

    @property
    def shortlist(self) -> Sequence[str]:
        """The words that have a class, starting with </s>. A character model has only </s>."""
        architecture = self.architecture
        word_count = 1 if architecture.is_character_level else architecture.classes - EOS_CLASS
        return self.vocabulary.words[EOS : EOS + word_count]

    def encode_corpus(self, corpus: Corpus) -> Array:
        """Return corpus as the network's class ids. Words are matched exactly as written."""
        architecture = self.architecture
        words = corpus.vocabulary.words
        if architecture.is_character_level:
            return ByteEncodedWords.from_words(words).encode_tokens(corpus.tokens)
        # From </s> on, the classes are in the order of the vocabulary.
        word_classes = self.vocabulary.get_ids(words) - (EOS - EOS_CLASS)
        is_oos = (word_classes < EOS_CLASS) | (word_classes >= architecture.classes)
        word_classes[is_oos] = OOS_CLASS
        return word_classes[corpus.tokens]

    def save(self, path: PathLike, *, quantise: bool = False) -> None:
        """Write the model file. If quantise, matrices are stored as int8 with a scale per row."""
        arrays = {"words": self.vocabulary.to_array(), "unigram": self.unigram}
        for key, tensor in self.network.state_dict().items():
            name = _get_array_name(key)
            values = tensor.cpu().numpy()
            if quantise and values.ndim == 2:
                row_magnitudes = np.abs(values).max(axis=1, keepdims=True)
                scale = np.maximum(row_magnitudes, _MIN_ROW_MAGNITUDE) / _MAX_INT8
                arrays[f"{name}.scale"] = scale
                values = np.rint(values / scale).astype(np.int8)
            arrays[name] = values
        write_model(path, _FILE_KIND, asdict(self.architecture), arrays)

    @classmethod
    def load(cls, path: PathLike) -> "NeuralLMWeights":
        """Read a model file, and raise InputError if it is corrupt."""
        # read_model converts the errors that this block raises to InputError.
        with read_model(path) as (header, arrays):
            names = [field.name for field in fields(LMArchitecture) if field.name in header]
            architecture = LMArchitecture(**{name: header[name] for name in names})
            _validate_architecture(architecture, arrays)
            weights = _StoredWeights(architecture, arrays)
            _validate_vocabulary(weights)
            return weights


class _StoredWeights(NeuralLMWeights):
    """Weights in a memory-mapped file. Rescoring in int8 never allocates the float32 network."""

    def __init__(self, architecture: LMArchitecture, arrays: Mapping[str, Array]) -> None:
        with torch.device("meta"):  # Parameters have shapes, but no memory.
            network = LMNetwork(architecture).requires_grad_(False)
        super().__init__(network, Vocabulary.from_array(arrays["words"]), arrays["unigram"])
        self._arrays = arrays
        for key, parameter in network.state_dict().items():
            _validate_parameter(arrays, _get_array_name(key), parameter.shape)

    @cached_property
    def network(self) -> LMNetwork:
        """The network in float32, which is read on first use."""
        state_dict = {
            key: torch.from_numpy(self.read_parameter(key, slice(None)))
            for key in self._network.state_dict()
        }
        self._network.load_state_dict(state_dict, assign=True)
        return self._network

    def read_parameter(self, key: str, rows: Array | slice) -> Array:
        """Return a float32 copy of these rows of a parameter, dequantised if it has a scale."""
        name = _get_array_name(key)
        values = self._arrays[name][rows].astype(np.float32)
        if (scale := self._arrays.get(f"{name}.scale")) is not None:
            values *= scale[rows]
        return values


def _get_array_name(state_dict_key: str) -> str:
    """Return a parameter's name in the file, where the first layer's have no prefix."""
    return state_dict_key.removeprefix("layers.0.")


def _validate_architecture(architecture: LMArchitecture, arrays: Mapping[str, Array]) -> None:
    """Raise ValueError unless the header's sizes are bounded by those of the stored arrays.

    This runs before the network is built, so that a corrupt size cannot exhaust the memory.
    """
    if architecture.network not in NEURAL_LM_KINDS:
        raise ValueError(f"unknown network type {architecture.network!r:.40}")
    dimensions = [size for array in arrays.values() if array.ndim == 2 for size in array.shape]
    # A lower bound on (order - 1) * embedding, the input size of a feed-forward network.
    context_size = architecture.order * architecture.embedding // 2 or 1
    sizes = [architecture.classes, architecture.embedding, architecture.feature_size, context_size]
    if architecture.layers > 1 or not architecture.plain:  # Otherwise `hidden` is unused.
        sizes.append(architecture.hidden)
    has_valid_depth = 0 < architecture.layers < len(arrays)
    if not has_valid_depth or not all(0 < size <= max(dimensions) for size in sizes):
        raise ValueError("the sizes in its header do not match its arrays")


def _validate_vocabulary(weights: NeuralLMWeights) -> None:
    architecture = weights.architecture
    if architecture.is_character_level:
        expected_class_count = BYTE_CLASS_COUNT
    else:
        expected_class_count = EOS_CLASS + len(weights.shortlist)
    if architecture.classes != expected_class_count:
        raise ValueError(f"expected {expected_class_count} classes, got {architecture.classes}")
    if weights.unigram.shape != (len(weights.vocabulary),) or not (weights.unigram <= 0).all():
        raise ValueError("unigram does not hold one log-probability for each word")


def _validate_parameter(arrays: Mapping[str, Array], name: str, shape: tuple[int, ...]) -> None:
    """Raise ValueError unless the named array has this shape, and dequantises to finite values."""
    values = arrays[name]
    scale = arrays.get(f"{name}.scale")
    if values.shape != shape:
        raise ValueError(f"{name} has the shape {values.shape}, expected {tuple(shape)}")
    if scale is not None and (scale.shape, values.dtype) != ((len(values), 1), np.int8):
        raise ValueError(f"{name} is not an int8 matrix with one scale for each row")
    with np.errstate(over="ignore"):
        is_finite = np.isfinite(values if scale is None else scale * _MAX_INT8)
    if not is_finite.all():
        raise ValueError(f"{name} holds values that are not finite")
