"""The locations of the language models that are distributed with the package."""

from pathlib import Path

# The file name for each reserved name that is accepted instead of a model path.
BUNDLED_FILE_NAMES = {"default": "english.ngram", "default-lstm": "english.lstm"}


def get_bundled_path(name: str) -> Path:
    """Return the path of the bundled n-gram model ("default") or LSTM ("default-lstm").

    The `models` directory is inside the package when it is installed, and next to the package in
    a source checkout.
    """
    file_name = BUNDLED_FILE_NAMES[name]
    package_directory = Path(__file__).parents[1]
    installed_path = package_directory / "models" / file_name
    if installed_path.exists():
        return installed_path
    return package_directory.parent / "models" / file_name
