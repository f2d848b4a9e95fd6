"""Loading a language model of any type from a file, a directory, a hub name or a bundled name.

PyTorch and transformers are imported only when the model needs them.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, SupportsFloat, TypeAlias, overload

from asrlm.data.model_file import detect_model_kind
from asrlm.lm.bundled import BUNDLED_FILE_NAMES, get_bundled_path
from asrlm.lm.ngram.arpa_reader import read_arpa
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.kenlm_binary import KenLM
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.sources import load_bundled_ngram
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike
from asrlm.utils.type_checks import PATH_TYPES, check_type

if TYPE_CHECKING:
    from asrlm.lm.causal.model import CausalLM
    from asrlm.lm.neural.model import NeuralLM

LoadedLM: TypeAlias = "NgramLM | KenLM | NeuralLM | CausalLM"
# A user's model. It returns a natural log for each text, in a list, an array or a tensor.
ScoreFunction: TypeAlias = Callable[[list[str]], Iterable[SupportsFloat]]
RescoringLM: TypeAlias = "NeuralLM | CausalLM | ScoreFunction"
RescoringLMSources: TypeAlias = "RescoringLM | PathLike | Sequence[RescoringLM | PathLike] | None"

_EARLIER_BUNDLED_FINGERPRINTS = ("4712550-fd677a76",)
_HUB_NAME = re.compile(r"(?P<owner>[\w-]+)/[\w.-]+|gpt2[\w-]*|distilgpt2", re.ASCII)
_LM_FILE_NAME = re.compile(
    r".*\.(lstm|rnn|ffnn|char-lstm|ngram|lm|arpa|bin|binary|gz|xz|bz2)", re.IGNORECASE
)

_loaded_bundled_lms: dict[str, LoadedLM] = {}  # By name.


@overload
def load_lm(source: Literal["default"] = "default") -> NgramLM: ...
@overload
def load_lm(source: Literal["default-lstm"]) -> "NeuralLM": ...
@overload
def load_lm(source: PathLike) -> LoadedLM: ...
def load_lm(source: PathLike = "default") -> LoadedLM:
    """Return the language model that source names. A file's format is detected from its content.

    source is an ARPA file, a KenLM binary, a model file in asrlm's format, or the directory or hub
    name of a Hugging Face causal LM. "default" is the bundled n-gram, and "default-lstm" is the
    bundled LSTM; each of those is loaded once and shared.
    """
    check_type(source, PATH_TYPES, "source")
    if isinstance(source, str) and source in BUNDLED_FILE_NAMES:
        return _load_bundled(source)
    if _is_causal_source(source):
        from asrlm.lm.causal.model import CausalLM

        return CausalLM(source)
    file_kind = detect_model_kind(source)
    if file_kind == "lstm":  # The stored kind of every neural LM, whatever its architecture.
        from asrlm.lm.neural.model import NeuralLM

        return NeuralLM.load(source)
    if file_kind == "kenlm":
        return KenLM(source)
    if file_kind == "ngram":
        return NgramLM.load(source)
    return read_arpa(source)


def _is_causal_source(source: PathLike) -> bool:
    """Return whether source is a directory or a name on the Hugging Face hub."""
    if os.path.exists(source) or not isinstance(source, str):
        return os.path.isdir(source)
    return is_hub_name(source)


def is_hub_name(name: str) -> bool:
    """Return whether name, which is no existing path, is a model's name on the Hugging Face hub.

    A missing path under an existing directory, or with the extension of an LM file, is probably
    mistyped, so it is not taken for a hub name.
    """
    hub_name = _HUB_NAME.fullmatch(name)
    if hub_name is None:
        return False
    is_under_directory = os.path.isdir(hub_name["owner"] or "")
    return not is_under_directory and not _LM_FILE_NAME.fullmatch(name)


def _load_bundled(name: str) -> LoadedLM:
    if name not in _loaded_bundled_lms:
        lm = load_bundled_ngram() if name == "default" else load_lm(get_bundled_path(name))
        _loaded_bundled_lms[name] = lm
    return _loaded_bundled_lms[name]


def is_bundled_lm(model: object) -> bool:
    """Return whether model is one that `load_lm` has returned for a bundled name."""
    return any(model is lm for lm in _loaded_bundled_lms.values())


def is_bundled_fingerprint(fingerprint: str) -> bool:
    """Return whether fingerprint, a model's size and checksum, is that of a bundled n-gram.

    Stored lattices can have the fingerprint of an earlier release's.
    """
    return fingerprint in (*_EARLIER_BUNDLED_FINGERPRINTS, load_lm("default").fingerprint)


def resolve_ngram(source: BackoffLM | PathLike | None) -> BackoffLM | None:
    """Return the n-gram for an `lm` argument: a model, a path, "default", "none" or None."""
    if source is None or source == "none":
        return None
    model: object = source
    if isinstance(source, PATH_TYPES) and not _is_causal_source(source):
        model = load_lm(source)
    if not isinstance(model, BackoffLM):
        raise InputError(f"{source}: not an n-gram model; pass a neural LM with `rescore`")
    return model


def resolve_neural_lms(sources: RescoringLMSources) -> list[RescoringLM]:
    """Return the models for a `rescore` argument, which is one source or a sequence of them.

    A source is a model, a `ScoreFunction`, a path, a hub name, or "default" for the bundled LSTM.
    None, "none" and repeated sources are skipped.
    """
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        sources = [] if sources is None else [sources]
    models: list[RescoringLM] = []
    for index, source in enumerate(sources):
        if source is None or source == "none" or source in sources[:index]:
            continue
        model: LoadedLM | ScoreFunction
        if isinstance(source, str | os.PathLike):
            model = load_lm("default-lstm" if source == "default" else source)
        else:
            model = source
        if isinstance(model, BackoffLM):
            raise InputError(f"{source}: not a neural model; pass an n-gram with `lm`")
        models.append(model)
    return models
