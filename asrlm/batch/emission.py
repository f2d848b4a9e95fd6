"""Computing the emissions of many recordings, for `emit` and `align`.

Workers store results in the run's journal, an on-disk log from which a stopped run resumes. Here
each entry is one chunk of the acoustic model's output, encoded as in the emissions file.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import starmap

from asrlm.batch.runner import BatchRun
from asrlm.batch.worker import JournalEntry, Worker, WorkerInfo, get_model_fingerprint
from asrlm.data.emissions import FORMAT_VERSION, ChunkedMatrix, encode_matrix
from asrlm.data.utterance import Utterance
from asrlm.utils.arrays import Array
from asrlm.utils.errors import ErrorCollector


def build_emission_worker(model: str, vad: bool = True, language: str | None = None) -> Worker:
    """Load an acoustic model by name or directory, and return a worker that emits with it."""
    from asrlm.acoustic.model import AcousticModel  # Imports PyTorch.

    acoustic = AcousticModel(model, vad=vad, language=language)
    acoustic.check_has_emissions()
    fingerprint = repr([get_model_fingerprint(acoustic), vad, language, FORMAT_VERSION])
    info = WorkerInfo(acoustic.labels, acoustic.network.precision, fingerprint)
    return Worker(acoustic, info, partial(starmap, _serialise_emissions))


def iter_emissions(run: BatchRun, errors: ErrorCollector) -> Iterator[tuple[str, ChunkedMatrix]]:
    """Yield each utterance's id and emissions. Bad audio is reported to errors and skipped.

    Read each matrix before taking the next, since a temporary journal then drops its entries.
    """
    return errors.map_skipping_errors(partial(_read_emissions, run), run)


def _serialise_emissions(emissions: Iterable[Array], start_frame: int) -> Iterator[JournalEntry]:
    """Yield an entry for each chunk. `start_frame` is above 0 when an utterance is resumed."""
    end_frame = start_frame
    for chunk in emissions:
        end_frame += len(chunk)
        yield JournalEntry(end_frame, encode_matrix(chunk).tobytes())


def _read_emissions(run: BatchRun, utterance: Utterance) -> tuple[str, ChunkedMatrix]:
    # The shape is written before the data, so the first pass runs the worker to the last entry.
    byte_count = sum(len(entry.data) for entry in run.iter_entries(utterance))
    chunks = (entry.data for entry in run.iter_entries(utterance))
    return utterance.id, ChunkedMatrix(run.info.labels, byte_count, chunks)
