"""A network's weights in int8: quantised once, cached on disk, and memory-mapped from there."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
import xxhash
from huggingface_hub import constants
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from asrlm.acoustic.conformer.block import ConformerBlock
from asrlm.acoustic.conformer.packing import Packing
from asrlm.acoustic.conformer.weights import TensorDict
from asrlm.runtime import int8
from asrlm.runtime.cache import get_cache_directory
from asrlm.utils.errors import InputError
from asrlm.utils.files import get_file_fingerprint, write_atomically

log = logging.getLogger(__name__)

_CALIBRATION_FRAMES = 50  # The frames of noise on which activation means are measured.
_CACHE_VERSION = 3  # Part of the file's name, so that two installed releases keep their own files.


def centre_feed_forward_inputs(
    modules: Iterable[tuple[str, TensorDict]], block_type: type[ConformerBlock]
) -> Iterator[tuple[str, TensorDict]]:
    """Yield the modules, with each block's feed-forward inputs centred on their means for noise.

    modules is in network order: "front" (the input), blocks of block_type, and "head" (the output).
    """
    activations = torch.empty(0)  # Noise, propagated through the modules so far.
    for module_name, tensors in modules:
        if module_name == "front":
            projection = tensors["out.matrix"]
            generator = torch.Generator().manual_seed(0)
            noise = torch.randn(_CALIBRATION_FRAMES, projection.shape[1], generator=generator)
            activations = noise.relu() @ projection.T
        elif module_name != "head":
            block = block_type(tensors)
            activations = block(activations, Packing([_CALIBRATION_FRAMES]), should_centre=True)
        yield module_name, tensors


def load_quantised_tensors(
    source_path: Path,
    modules: Iterable[tuple[str, TensorDict]],
    precision: str,
    float32_module: str,
) -> TensorDict:
    """Return the int8 tensors of the checkpoint at source_path, from the cache if it is valid.

    modules is the checkpoint's converted float32 tensors, and is consumed only on a cache miss.
    Each quantised `NAME.matrix` is accompanied by `NAME.scales`, with one scale per row. precision
    is "int8" or "int8-avx2", whose weights are scaled differently and so are cached separately.
    The module named float32_module is not quantised.
    """
    source_id = _identify_source(source_path)
    path_hash = hashlib.sha256(os.fsencode(source_path.resolve())).hexdigest()[:16]
    cache_path = get_cache_directory() / f"{path_hash}.v{_CACHE_VERSION}.{precision}.safetensors"
    if tensors := _read_cached_tensors(cache_path, source_id):
        return tensors
    tensors = _quantise_modules(modules, float32_module)
    if any(name.endswith(".scales") for name in tensors):
        log.info("Caching an int8 copy of the model in %s", cache_path.parent)
        metadata = {"source": source_id, "checksum": _compute_checksum(tensors)}
        try:
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(cache_path) as file:
                file.write(save(tensors, metadata))
        except (OSError, InputError) as error:
            log.warning("Cannot cache the int8 model, so it will be quantised again: %s", error)
    return tensors


def _identify_source(source_path: Path) -> str:
    """Return a string that changes with the checkpoint at source_path or with its config.json."""
    paths = (source_path, source_path.with_name("config.json"))
    fingerprints = [get_file_fingerprint(path) for path in paths]
    if source_path.is_relative_to(constants.HF_HUB_CACHE):
        # The hub's files are immutable. Without the ctime, a copy in a container image stays valid.
        fingerprints = [fingerprint[:-1] for fingerprint in fingerprints]
    return ascii(fingerprints)


def _read_cached_tensors(path: Path, source_id: str) -> TensorDict | None:
    """Return the cached tensors, or None if the file is missing, damaged or stale."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("source") != source_id:
                return None
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return tensors if metadata.get("checksum") == _compute_checksum(tensors) else None
    except (OSError, SafetensorError, RuntimeError, TypeError):  # TypeError: a damaged dtype.
        return None


def _compute_checksum(tensors: TensorDict) -> str:
    """Return the XXH3-64 hash of the tensors' names, types, shapes and data."""
    hasher = xxhash.xxh3_64()
    for name in sorted(tensors):
        array = tensors[name].numpy()
        hasher.update(f"{name} {array.dtype} {array.shape}".encode())
        hasher.update(array.data)
    return hasher.hexdigest()


def _quantise_modules(modules: Iterable[tuple[str, TensorDict]], float32_module: str) -> TensorDict:
    """Return the tensors of all modules, with every eligible matrix quantised."""
    result = {}
    for module_name, tensors in modules:
        for key, tensor in tensors.items():
            name = f"{module_name}.{key}"
            is_eligible = name.endswith(".matrix") and module_name != float32_module
            if is_eligible and int8.can_quantise(tensor.shape[1]):
                values, scales = int8.quantise_weights(tensor)
                result[name] = values
                result[f"{name.removesuffix('.matrix')}.scales"] = scales
            else:
                result[name] = tensor.contiguous().clone()
    return result
