"""The table of acoustic network implementations, and loading a model by name or directory.

To support another architecture, write a module with a class that implements AcousticNetwork and a
NetworkLoader function that builds it, and add a row to NETWORK_LOADERS.
"""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from asrlm.acoustic.network import AcousticNetwork, ModelConfig
from asrlm.data.presets import DEFAULT_MODEL, get_preset
from asrlm.runtime.hub import resolve_model_directory
from asrlm.utils.errors import InputError
from asrlm.utils.files import read_json

# Called with the model's name, directory and config. It returns None for a variant that it does
# not implement, which is then offered to the later rows of the table.
NetworkLoader = Callable[[str, Path, ModelConfig], AcousticNetwork | None]

# Each row is the `model_type` in config.json (None matches all) and "module:function" of its
# NetworkLoader. Rows are tried in order, and a module is imported only when its row matches.
NETWORK_LOADERS: tuple[tuple[str | None, str], ...] = (
    ("asrlm-compact", "asrlm.acoustic.compact.network:load_compact_network"),
    ("granite_speech5_ctc", "asrlm.acoustic.granite.network:GraniteNetwork.load"),
    ("parakeet_ctc", "asrlm.acoustic.parakeet.network:ParakeetNetwork.load"),
    ("parakeet_rnnt", "asrlm.acoustic.parakeet.network:ParakeetTransducerNetwork.load"),
    ("parakeet_tdt", "asrlm.acoustic.parakeet.network:ParakeetTransducerNetwork.load"),
    (None, "asrlm.acoustic.huggingface:load_huggingface_network"),
)


def load_acoustic_network(name: str) -> AcousticNetwork:
    """Return the network of a model directory, or download one from huggingface.co."""
    directory = resolve_acoustic_directory(name)
    config_path = directory / "config.json"
    if not config_path.is_file():
        raise InputError(f"{name}: not a model directory, since it has no config.json")
    config = read_json(config_path)
    if not isinstance(config, dict):
        config = {}
    for model_type, loader_name in NETWORK_LOADERS:
        if model_type is None or model_type == config.get("model_type"):
            load_network: NetworkLoader = resolve_name(loader_name)
            network = load_network(name, directory, config)
            if network is not None:
                return network
    raise InputError(f"{name}: unsupported model_type {config.get('model_type')!r}")


def load_adapter_network(name: str, language: str) -> AcousticNetwork:
    """Return the network of a multilingual model such as MMS, with the adapter of `language`."""
    from asrlm.acoustic.huggingface import load_huggingface_network  # Imports transformers.

    return load_huggingface_network(name, resolve_acoustic_directory(name), {}, language)


def resolve_acoustic_directory(name: str) -> Path:
    """Return the directory of a model id or directory. A preset is at its pinned revision.

    If the default model fails to download, the error advises the smaller one.
    """
    try:
        return resolve_model_directory(name, revision=get_preset(name).revision)
    except InputError as error:
        if name != DEFAULT_MODEL:
            raise
        raise InputError(f"{error}; try again, or use `model='small'` (380 MB)") from None
