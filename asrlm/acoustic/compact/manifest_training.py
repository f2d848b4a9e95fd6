"""A resumable training run from manifests of transcribed audio to a model directory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from asrlm.acoustic.compact.options import AcousticOptions
from asrlm.acoustic.compact.training import train_acoustic_model
from asrlm.acoustic.compact.weights import check_model_directory
from asrlm.data.discovery import find_utterances
from asrlm.data.utterance import Utterance
from asrlm.training import distributed
from asrlm.training.history import History
from asrlm.utils.errors import ErrorCollector, ErrorHandler, InputError
from asrlm.utils.files import PathLike

_CHECKPOINT_FILE = "checkpoint"


@contextmanager
def create_model_directory(path: PathLike) -> Iterator[None]:
    """Check and create the directory of a model. If the block fails, remove a new, empty one."""
    check_model_directory(path)
    directory = Path(path)
    is_new = not directory.exists()
    directory.mkdir(exist_ok=True)
    try:
        yield
    except BaseException:
        if is_new:
            with suppress(OSError):  # A directory that holds a checkpoint is kept.
                directory.rmdir()
        raise


def train_from_manifests(
    manifests: Sequence[str],
    output_directory: PathLike,
    options: AcousticOptions,
    *,
    dev_manifest: str | None = None,
    history: History | None = None,
    track: int | None = None,
) -> int:
    """Train a model with progress bars, and save it in output_directory, which must exist.

    The directory holds a checkpoint until the model is saved, from which the same call resumes.
    Invalid manifest entries and unreadable audio are logged and skipped; the result is their number
    over all processes. Only the main process writes files.
    """
    errors = ErrorCollector()
    checkpoint = Path(output_directory, _CHECKPOINT_FILE)
    utterances = [
        utterance
        for path in manifests
        for utterance in _read_transcribed(path, errors.report_error)
    ]
    weights = train_acoustic_model(
        utterances,
        options,
        dev=_read_transcribed(dev_manifest, errors.report_error) if dev_manifest else None,
        checkpoint=checkpoint,
        history=history,
        progress=True,
        on_error=errors.report_error,
        track=track,
    )
    (error_count,) = distributed.all_reduce_sum(errors.error_count)
    if distributed.is_main_process():
        weights.save(output_directory)
        checkpoint.unlink(missing_ok=True)
    return int(error_count)


def _read_transcribed(path: str, on_error: ErrorHandler) -> list[Utterance]:
    """Return the utterances of a manifest, and report its invalid entries on the main process.

    A manifest that is unusable as a whole raises InputError, since training without it would waste
    the run.
    """
    errors: list[InputError] = []
    utterances = find_utterances(path, errors.append)
    if not utterances:
        raise errors[0]
    if not Path(path).exists():  # find_utterances takes any other path for an audio file.
        raise InputError(f"{path}: No such file or directory")
    if all(utterance.text is None for utterance in utterances):
        raise InputError(f'{path}: there are no transcripts; pass a manifest with "text" fields')
    # Every process reads the same manifests, but each error must be counted once.
    if distributed.is_main_process():
        for error in errors:
            on_error(error)
    return utterances
