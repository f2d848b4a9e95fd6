"""Hugging Face models: locating a model's directory, downloading it, and loading it safely."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub

from asrlm.runtime.cache import get_cache_directory, read_cache_file, write_cache_file
from asrlm.utils.errors import InputError, summarise_error

log = logging.getLogger(__name__)

LM_DIRECTORY = "language_model"  # The subdirectory of the n-gram packaged with an acoustic model.

_LM_CONFIG_FILE = f"{LM_DIRECTORY}/attrs.json"
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")  # In order of preference.
_CONFIG_PATTERNS = ("*.json", "*.model", "vocab*.txt", "merges.txt")  # Includes tokenizer files.
_TOKENIZER_PATTERNS = ("tokenizer*.json", "vocab*.json", "vocab*.txt", "*.model")
_REQUEST_TIMEOUT_SECONDS = 30


def resolve_model_directory(
    name: str, *, revision: str | None = None, is_acoustic: bool = True, with_lm: bool = False
) -> Path:
    """Return the directory of the model `name`, a local directory or a Hugging Face model id.

    The model is downloaded unless the cache has every required file, in which case the network is
    not accessed. `is_acoustic` requires the feature extractor's configuration. `with_lm` requires
    any packaged n-gram, which can be gigabytes and is therefore not downloaded by default.
    `revision` is a commit hash, which applies to every file; None selects the main branch.
    """
    if Path(name).is_dir():
        return Path(name)
    directory = _find_in_cache(name, revision)
    if directory is None or (is_acoustic and not any(directory.glob("*processor_config.json"))):
        return _download_model(name, revision, with_lm)
    if with_lm:
        return _complete_packaged_lm(name, revision, directory)
    return directory


def fetch_model_file(name: str, directory: Path, file_names: Sequence[str]) -> None:
    """Ensure that the model `name` has one of file_names, which are in order of preference.

    `directory` is from `resolve_model_directory`. A download is from the same commit.
    """
    if any((directory / file_name).exists() for file_name in file_names):
        return
    if not Path(name).is_dir():
        with _translate_download_errors(name):
            for file_name in file_names:
                with suppress(huggingface_hub.errors.RemoteEntryNotFoundError):
                    huggingface_hub.hf_hub_download(name, file_name, revision=directory.name)
                    return
    raise InputError(f"{name}: the model has no {' or '.join(file_names)}")


def is_model_local(name: str, revision: str | None = None) -> bool:
    """Return whether `name` is a directory, or a model whose weights are in the cache."""
    try:
        return Path(name).is_dir() or _find_in_cache(name, revision) is not None
    except InputError:
        return False


def _find_in_cache(name: str, revision: str | None) -> Path | None:
    """Return the model's directory in the Hugging Face cache, or None if it is not complete."""
    try:
        config_path = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        raise InputError(f"{name}: neither a directory nor a Hugging Face model id") from None
    if isinstance(config_path, str) and _has_tokenizer_and_weights(Path(config_path).parent):
        return Path(config_path).parent
    return None


def _has_tokenizer_and_weights(directory: Path) -> bool:
    """Return whether a cached model is complete. Another program may have fetched only a part."""
    if not any(any(directory.glob(pattern)) for pattern in _TOKENIZER_PATTERNS):
        return False
    for pattern in _WEIGHT_PATTERNS:
        if weight_paths := list(directory.glob(pattern)):
            # Shards are named like model-00001-of-00002.safetensors.
            _, _, shard_count = weight_paths[0].stem.partition("-of-")
            return len(weight_paths) >= int(shard_count or 1)
    return False


def _complete_packaged_lm(name: str, revision: str | None, directory: Path) -> Path:
    """Return the directory of a cached model, after downloading its packaged n-gram, if any."""
    if (lm_listing := read_cache_file(_get_lm_listing_path(directory))) is not None:
        is_complete = all((directory / file).exists() for file in json.loads(lm_listing))
        return directory if is_complete else _download_model(name, revision, with_lm=True)
    # Another program cached the model. pyctcdecode saves alphabet.json, with or without an LM.
    if (directory / _LM_CONFIG_FILE).exists() or not (directory / "alphabet.json").exists():
        return directory
    try:
        return _download_model(name, revision, with_lm=True)
    except InputError:
        if (directory / LM_DIRECTORY).exists() or _get_lm_listing_path(directory).exists():
            raise
        log.warning("%s: no packaged LM is cached, and the hub cannot be asked for one", name)
        return directory


def _get_lm_listing_path(directory: Path) -> Path:
    """Return the cache file that lists the LM files, if any, of the commit in `directory`."""
    return get_cache_directory() / "packaged-lms" / directory.name


def _download_model(name: str, revision: str | None, with_lm: bool) -> Path:
    """Download the required files of a model to the cache, and return their directory."""
    with _translate_download_errors(name):
        model_info = huggingface_hub.model_info(
            name, revision=revision, timeout=_REQUEST_TIMEOUT_SECONDS
        )
        repository_files = [sibling.rfilename for sibling in model_info.siblings or ()]
        config_files, weight_files = _select_files(repository_files)
        lm_files = [file for file in repository_files if file.startswith(f"{LM_DIRECTORY}/")]
        # The LM's configuration goes last, so that its presence shows that the LM is complete.
        lm_files.sort(key=lambda file: file == _LM_CONFIG_FILE)
        large_files = weight_files + lm_files if with_lm else weight_files
        _log_download_size(name, revision, large_files)
        with huggingface_hub.utils.disable_progress_bars():
            directory = Path(
                huggingface_hub.snapshot_download(
                    name, revision=revision, allow_patterns=config_files
                )
            )
        write_cache_file(_get_lm_listing_path(directory), json.dumps(lm_files).encode())
        for file in large_files:
            huggingface_hub.hf_hub_download(name, file, revision=revision)
        return directory


@contextmanager
def _translate_download_errors(name: str) -> Iterator[None]:
    """Convert any exception in the block to an InputError about downloading the model `name`."""
    try:
        yield
    except Exception as error:  # The hub, its HTTP client and the disk raise unrelated types.
        if isinstance(error, huggingface_hub.errors.GatedRepoError):
            cause = "it is gated: accept its terms on huggingface.co and log in with hf auth login"
        elif isinstance(error, huggingface_hub.errors.RepositoryNotFoundError):
            cause = "there is no such directory or public model; a private one needs hf auth login"
        else:
            cause = summarise_error(error)
        raise InputError(f"{name}: cannot download the model ({cause})") from None


def _select_files(repository_files: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the configuration files and the weight files."""
    top_level_paths = [Path(file) for file in repository_files if "/" not in file]
    config_files = [path.name for path in top_level_paths if any(map(path.match, _CONFIG_PATTERNS))]
    for pattern in _WEIGHT_PATTERNS:
        weight_files = [path.name for path in top_level_paths if path.match(pattern)]
        if weight_files:
            break
    if not weight_files or "config.json" not in config_files:
        raise InputError("it is not in the transformers format")
    return config_files, weight_files


def _log_download_size(name: str, revision: str | None, files: Sequence[str]) -> None:
    urls = (huggingface_hub.hf_hub_url(name, file, revision=revision) for file in files)
    size_bytes = sum(huggingface_hub.get_hf_file_metadata(url).size or 0 for url in urls)
    megabytes = f"{size_bytes / 1e6:,.0f}"
    cache_directory = huggingface_hub.constants.HF_HUB_CACHE
    log.warning("Downloading %s (%s MB), once, to %s", name, megabytes, cache_directory)


@contextmanager
def configure_safe_loading(name: str, model_type: str) -> Iterator[dict[str, bool]]:
    """Yield keyword arguments for `from_pretrained` that forbid remote code and network access.

    In the block, transformers' warnings and progress bars are disabled, and an exception becomes
    an InputError which says that the model `name` is not a usable `model_type`.
    """
    from transformers import logging as transformers_logging

    saved_verbosity = transformers_logging.get_verbosity()
    had_progress_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield {"trust_remote_code": False, "local_files_only": True}
    except Exception as error:  # A wrong or corrupt model can raise nearly any type.
        raise InputError(f"{name}: not a usable {model_type} ({summarise_error(error)})") from None
    finally:
        transformers_logging.set_verbosity(saved_verbosity)
        if had_progress_bars:
            transformers_logging.enable_progress_bar()
