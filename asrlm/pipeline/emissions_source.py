"""Running a pipeline on a file of stored emissions."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

from asrlm.data.emissions import EmissionsFile
from asrlm.data.labels import DEFAULT_FRAME_SECONDS, Labels
from asrlm.data.sparse_matrix import get_dense_shape
from asrlm.data.transcript import TranscriptStream
from asrlm.data.utterance import SpanOrigin
from asrlm.pipeline.builder import Pipeline
from asrlm.pipeline.long_form import get_max_segment_frames
from asrlm.pipeline.results import (
    PendingResult,
    UtteranceResult,
    complete_result,
    concatenate_results,
    rescore_results,
)
from asrlm.utils.arrays import Array
from asrlm.utils.errors import ErrorCollector, InputError, add_error_context

log = logging.getLogger(__name__)


def is_emissions_path(path: str) -> bool:
    """Return whether the file name is that of emissions, rather than of audio or lattices."""
    return path.lower().endswith((".npz", ".npy"))


class EmissionsSource:
    """A file of emissions with its labels. A bad utterance is reported to `errors` and skipped."""

    def __init__(self, path: str, labels_path: str | None = None, *, verbose: bool = False) -> None:
        """Open the file. With `verbose`, decoding logs the decoder's description."""
        self.path = path
        self.file = EmissionsFile(path)
        self.errors = ErrorCollector()
        labels = Labels.from_source(labels_path) if labels_path else self.file.labels
        if labels is None:
            raise InputError(f"{path}: the file has no labels; pass them with `labels`")
        self.labels = labels
        self._verbose = verbose
        self._described_widths: set[tuple[int, ...]] = set()
        self._failed_ids: set[str] = set()

    def warn_if_frame_length_is_unknown(self) -> None:
        """Warn, before times are written, that the labels do not state the frame length."""
        if not self.labels.frame_seconds:
            log.warning("Assuming frames of %g s; set `frame_seconds`", DEFAULT_FRAME_SECONDS)

    def decode(
        self, pipeline: Pipeline, *, with_greedy: bool = False
    ) -> Iterator[UtteranceResult | PendingResult]:
        """Yield each utterance's result in the file's order.

        A long utterance is segmented exactly as audio is. Consecutive short ones are rescored in
        shared batches. An utterance that failed in an earlier call is not tried again.
        """
        ids = [name for name in self.file.ids if name not in self._failed_ids]
        decode_utterance = partial(self._decode_utterance, pipeline, with_greedy)
        results = self.errors.map_skipping_errors(decode_utterance, ids)
        for is_long, group in groupby(results, lambda result: isinstance(result, PendingResult)):
            if is_long or pipeline.rescorer is None:
                yield from group
            else:
                yield from rescore_results(map(complete_result, group), pipeline.rescorer)

    def _decode_utterance(
        self, pipeline: Pipeline, with_greedy: bool, utterance_id: str
    ) -> UtteranceResult | PendingResult:
        """Return a short utterance's first-pass result, or a long one's rescored segments."""
        decoder = pipeline.decoder
        origin = self.file.origins.get(utterance_id)
        try:
            with add_error_context(f"{self.path}, {utterance_id}"):
                emissions = self.file.read_matrix(utterance_id)
                shape = get_dense_shape(emissions)
                width = shape[-1:]  # The blank's index can depend on it.
                if self._verbose and width not in self._described_widths:
                    log.info("%s", decoder.describe(emissions))
                    self._described_widths.add(width)
                if len(shape) >= 2 and shape[-2] > get_max_segment_frames(decoder):
                    return _decode_long_utterance(pipeline, utterance_id, origin, emissions)
                lattice = replace(decoder.lattice(emissions), id=utterance_id, origin=origin)
                greedy_text = decoder.greedy(emissions) if with_greedy else None
                return UtteranceResult.from_lattice(lattice, greedy_text)
        except InputError:
            self._failed_ids.add(utterance_id)
            raise


def _decode_long_utterance(
    pipeline: Pipeline, utterance_id: str, origin: SpanOrigin | None, matrix: Array
) -> PendingResult:
    decoder = pipeline.decoder
    # Validates the whole array, so that an error gives its shape and frame, not a segment's.
    decoder.greedy(matrix)
    matrix = matrix.reshape(matrix.shape[-2:])  # Drops a batch axis of size 1.
    segments = [
        UtteranceResult(segment.first_pass, segment.final, decoder.greedy(segment.emissions))
        for segment in pipeline.decode_segments([matrix])
    ]
    separators = [item.final.display_forms.separator for item in segments if item.greedy_text]
    separator = " " if any(separators) else ""
    transcripts = (segment.final.best() for segment in segments)
    return PendingResult(
        TranscriptStream(utterance_id, transcripts, separator, origin),
        cache(partial(concatenate_results, utterance_id, segments, separator, origin)),
    )
