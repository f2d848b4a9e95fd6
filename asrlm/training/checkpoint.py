"""The checkpoint file from which training resumes. It holds tensors and plain data, never code."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from asrlm.training import distributed
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, write_atomically

StateDict = dict[str, Any]  # Nested tensors and plain data. Its keys are stored in checkpoints.

_FORMAT_VERSION = 2


class Checkpoint:
    """The checkpoint of one training run. With `path=None`, nothing is saved.

    `identity` holds the hyperparameters and data checksums that must match for a run to resume.
    Only the main process accesses the file, so nodes do not need a shared file system.
    """

    def __init__(self, path: PathLike | None, identity: Mapping[str, object]) -> None:
        self.path = path
        self._identity = {
            "format version": _FORMAT_VERSION,
            **identity,
            "process count": distributed.get_world_size(),
        }

    def exists(self) -> bool:
        """Return whether the file exists. Every process must call this."""
        return distributed.run_on_main_process(
            lambda: bool(self.path and os.path.exists(self.path))
        )

    def write(self, state: StateDict) -> None:
        """Replace the file atomically. Every process must call this."""
        distributed.run_on_main_process(lambda: self._write_file(state))

    @contextmanager
    def open_state(self) -> Iterator[StateDict]:
        """Yield the saved state, after checking its identity. Every process must call this.

        An exception inside the block is reported as a damaged file.
        """
        contents = distributed.run_on_main_process(self._read_file)
        try:
            if zipfile.ZipFile(io.BytesIO(contents)).testzip():  # torch.load ignores the CRCs.
                raise InputError(
                    f"{self.path}: the checkpoint is damaged; delete it to start again"
                )
            state = torch.load(io.BytesIO(contents), map_location="cpu", weights_only=True)
            self._check_identity(state["identity"])
            yield state
        except InputError:
            raise
        except Exception:  # Unpickling a damaged file can raise almost any exception.
            raise InputError(f"{self.path}: not a checkpoint; delete it to start again") from None

    def delete(self) -> None:
        """Delete the file, if there is one."""
        if self.path and distributed.is_main_process():
            Path(self.path).unlink(missing_ok=True)

    def _read_file(self) -> bytes:
        try:
            return Path(str(self.path)).read_bytes()
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"{self.path}: cannot read the checkpoint ({cause})") from None

    def _write_file(self, state: StateDict) -> None:
        buffer = io.BytesIO()  # Writing to the file, torch.save would hide a full disk's OSError.
        torch.save({"identity": self._identity, **state}, buffer)
        with write_atomically(str(self.path)) as file:
            file.write(buffer.getbuffer())

    def _check_identity(self, saved_identity: Mapping[str, object]) -> None:
        for name, value in self._identity.items():
            if saved_identity.get(name) != value:
                raise InputError(
                    f"{self.path}: this checkpoint has a different {name.replace('_', ' ')}; "
                    "repeat the earlier command to resume, or delete it to start again"
                )
