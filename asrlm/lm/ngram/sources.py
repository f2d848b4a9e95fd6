"""Loading an `NgramLM` from an ARPA file, a binary file or the name of the bundled model."""

from functools import cache

from asrlm.data.model_file import detect_model_kind
from asrlm.lm.base import LanguageModel
from asrlm.lm.bundled import BUNDLED_FILE_NAMES
from asrlm.lm.ngram.arpa_reader import read_arpa
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.store import read_bundled_store_file
from asrlm.lm.ngram.word_index import load_bundled_word_index
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

NgramSource = NgramLM | PathLike  # A model, the path of one, or "default".

_EXPECTED_FORMATS = "expected an ARPA file or an n-gram model in asrlm's format"


@cache
def load_bundled_ngram() -> NgramLM:
    """Return the bundled English n-gram model; the same object on every call."""
    model = NgramLM.from_store_file(read_bundled_store_file())
    model.word_index = load_bundled_word_index()  # The OOV models of small LMs use it too.
    return model


def load_native_ngram(source: NgramSource) -> NgramLM:
    """Return `source` as a model whose n-grams can be enumerated, for conversion or editing.

    Raises:
        InputError: If `source` is another kind of model, such as a KenLM binary or a neural LM.
    """
    if isinstance(source, NgramLM):
        return source
    if isinstance(source, LanguageModel):
        raise InputError(f"{_EXPECTED_FORMATS}, got {source!r}")
    if source == "default":
        return load_bundled_ngram()
    if source in BUNDLED_FILE_NAMES:
        raise InputError(f"{source}: {_EXPECTED_FORMATS}, got a neural LM")
    kind = detect_model_kind(source)
    if kind is None:
        return read_arpa(source)
    if kind != "ngram":
        raise InputError(f"{source}: {_EXPECTED_FORMATS}, got a model of kind {kind!r}")
    return NgramLM.load(source)
