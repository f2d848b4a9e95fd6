"""Acoustic models that the caller has already loaded or trained."""

from copy import deepcopy

from asrlm.acoustic.compact.network import CompactNetwork
from asrlm.acoustic.compact.weights import AcousticWeights
from asrlm.acoustic.model import AcousticModel
from asrlm.utils.errors import InputError


def wrap_loaded_model(model: object, *, vad: bool, language: str | None) -> AcousticModel:
    """Return an AcousticModel for a loaded model, which is never modified.

    `model` is an AcousticModel, the result of `train_acoustic_model`, or a tuple of a transformers
    CTC model and its processor. The last two are copied, because inference changes a network's
    mode, device and precision.
    """
    if language is not None:
        raise InputError("`language` needs a model's name; a loaded `model` keeps its own adapter")
    if isinstance(model, AcousticModel):
        return model if vad else AcousticModel(model.network, vad=False)
    if isinstance(model, AcousticWeights):
        weights = deepcopy(model)
        weights.network.eval()
        return AcousticModel(CompactNetwork(weights), vad=vad)
    if isinstance(model, tuple | list) and len(model) == 2:
        from asrlm.acoustic.huggingface import copy_huggingface_network  # Imports transformers.

        return AcousticModel(copy_huggingface_network(*model), vad=vad)
    raise InputError(
        "`model` must be a name, a directory, an AcousticModel, the result of train_acoustic_model "
        f"or a transformers (model, processor) tuple, got {type(model).__name__}"
    )
