"""What a recognition command writes and where, and the validation of that before any work."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from asrlm.data.subtitles.options import SubtitleOptions
from asrlm.data.utterance import SpanOrigin
from asrlm.evaluation.references import check_hypothesis_ids
from asrlm.evaluation.transcripts import list_transcript_files, read_transcripts, rename_references
from asrlm.lattice.formats.serialisation import LATTICE_SUFFIX
from asrlm.output.destination import Destination
from asrlm.output.protection import check_output_directory, check_output_file
from asrlm.output.writers import TRANSCRIPT_WRITERS, CtmWriter, TranscriptWriter, build_writer
from asrlm.text.scoring import load_scoring_rules
from asrlm.utils.errors import ErrorCollector, InputError, add_error_context
from asrlm.utils.files import STANDARD_STREAM, strip_compression_suffix

_TIMED_FORMATS = ("ctm", "srt", "vtt")
_FORMATS_BY_SUFFIX = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".trn": "trn",
    ".tsv": "tsv",
    ".csv": "csv",
    ".ctm": "ctm",
    ".srt": "srt",
    ".vtt": "vtt",
}


def infer_output_format(path: str | None) -> str | None:
    """Return the format that the file name's suffix selects, ignoring compression, or None."""
    return _FORMATS_BY_SUFFIX.get(Path(strip_compression_suffix(path or "")).suffix.lower())


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The outputs of a run. In its methods, `utterance_count` None is an unknown number above 1."""

    output: str | None = None  # A file, a directory for subtitles, or None for standard output.
    output_format: str | None = None  # A key of TRANSCRIPT_WRITERS. By default, `output`'s suffix.
    nbest: int | None = None  # Write N-best lists of this size instead of transcripts.
    lattices: str | None = None  # A directory for the final lattices.
    ref: str | None = None  # References, for a table of WER after each stage.
    text_column: str | None = None  # The column of `ref`, or of the text to align, in a table.
    normalise: str = "default"  # The text normalisation for that table, as for `wer`.
    html: str | None = None  # A file for that table and the errors, as a web page.
    subtitles: SubtitleOptions = SubtitleOptions()
    turns: bool = False  # Write one transcript for all channels of a recording.
    channel_names: tuple[str, ...] = ()  # The speakers of those turns, from channel 1.
    is_verbatim: bool = False  # Keep punctuation in CTM, since the words are the user's own text.

    def __post_init__(self) -> None:
        if self.output_format is None:
            object.__setattr__(self, "output_format", infer_output_format(self.output))

    @property
    def needs_lattices(self) -> bool:
        """Whether the output depends on the lattices, and not only on their best paths."""
        return bool(self.nbest or self.lattices or self.ref)

    @property
    def needs_words(self) -> bool:
        """Whether the output depends on the words' times and confidences."""
        if self.turns:
            return True
        return self.output_format is not None and TRANSCRIPT_WRITERS[self.output_format].needs_words

    @property
    def needs_times(self) -> bool:
        """Whether the output is meaningless without the words' times."""
        return self.output_format in _TIMED_FORMATS

    @property
    def is_stdout(self) -> bool:
        """Whether the transcripts go to standard output."""
        return self.output in (None, STANDARD_STREAM)

    def derive_output_id(self, utterance_id: str, origin: SpanOrigin | None) -> str:
        """Return the id that an utterance is written under: with `turns`, ID for ID-CHANNEL."""
        if not self.turns:
            return utterance_id
        output_id, _, suffix = utterance_id.rpartition("-")
        if origin is None or not suffix.isdecimal() or int(suffix) != origin.channel:
            raise InputError(
                f"{utterance_id}: is not one channel of a recording; `turns` needs emissions that "
                "`asrlm emit` wrote for each channel alone"
            )
        return output_id

    def count_outputs(self, utterance_ids: Iterable[str], origins: Mapping[str, SpanOrigin]) -> int:
        """Return the `utterance_count` of the other methods: with `turns`, that of recordings."""
        return len({self.derive_output_id(name, origins.get(name)) for name in utterance_ids})

    def resolve_format(self, utterance_count: int | None) -> str:
        """Return the chosen format, or else the default for this kind and amount of output."""
        if self.output_format:
            return self.output_format
        if self.nbest:
            return "json"
        return "text" if utterance_count == 1 else "kaldi"

    def build_writer(self, utterance_count: int | None) -> TranscriptWriter:
        """Return the writer of the resolved format."""
        return build_writer(self.resolve_format(utterance_count), self.subtitles, self.is_verbatim)

    def resolve_directory(self, utterance_count: int | None) -> str | None:
        """Return `output` if it is to be a directory with a file for each utterance."""
        if self._is_explicit_directory():
            return self.output
        if not _is_file_per_utterance(self.output_format) or utterance_count == 1:
            return None
        output = self.output
        if not output or self.is_stdout or infer_output_format(output) or os.path.exists(output):
            raise InputError(
                "several utterances need a subtitle file each; give a directory as `output`"
            )
        return output

    def open_destination(self, utterance_count: int | None, errors: ErrorCollector) -> Destination:
        """Return the destination of the transcripts or N-best lists."""
        if directory := self.resolve_directory(utterance_count):
            return Destination(directory, errors, f".{self.output_format}")
        writer = self.build_writer(utterance_count)
        # The lines of one utterance are in order already, so they can be streamed.
        should_sort = isinstance(writer, CtmWriter) and utterance_count != 1
        return Destination(self.output, errors, header=writer.header, should_sort=should_sort)

    def validate(self, input_paths: Iterable[str | None]) -> None:
        """Raise InputError for options that would fail after the work, or overwrite an input."""
        if self.nbest and self.needs_times:
            raise InputError(
                f"`nbest` lists have no times, which `output_format={self.output_format!r}` needs"
            )
        if self.nbest and self.turns:
            raise InputError("`nbest` lists are for one channel, and `turns` merges the channels")
        if self.channel_names and not self.turns:
            raise InputError("`channel_names` label the turns of a conversation; add `turns`")
        if self.subtitles != SubtitleOptions() and not _is_file_per_utterance(self.output_format):
            raise InputError("the subtitle options need `output_format='srt'` or vtt")
        load_scoring_rules(self.normalise)  # Its package may be missing.
        inputs = [path for path in input_paths if path]
        protected = [*inputs, *(list_transcript_files(self.ref) if self.ref else ())]
        if self._is_explicit_directory():
            check_output_directory(str(self.output), f".{self.output_format}", protected, "output")
        elif not self.is_stdout:
            check_output_file(str(self.output), protected)
        if self.html:
            if not self.ref:
                raise InputError("`html` shows the errors against references; give them with `ref`")
            if os.path.realpath(self.html) == os.path.realpath(self.output or ""):
                raise InputError(f"{self.html}: is also the output; choose another name for `html`")
            check_output_file(self.html, protected)
        if self.lattices:
            check_output_directory(self.lattices, LATTICE_SUFFIX, protected, "lattices")

    def read_references(
        self, utterance_ids: Iterable[str] = (), is_readable: Callable[[str], bool] = lambda _: True
    ) -> dict[str, str] | None:
        """Return the references by id, or None without `ref`.

        Each of `utterance_ids` must have one, unless `is_readable` says that it will be skipped.
        """
        if not self.ref:
            return None
        references = read_transcripts(self.ref, text_column=self.text_column)
        if utterance_ids := list(utterance_ids):
            references = rename_references(references, utterance_ids)
        required_ids = [name for name in utterance_ids if name in references or is_readable(name)]
        with add_error_context(self.ref):
            check_hypothesis_ids(references, required_ids)
        return references

    def _is_explicit_directory(self) -> bool:
        if not self.output or not _is_file_per_utterance(self.output_format):
            return False
        return os.path.isdir(self.output) or self.output.endswith(("/", os.sep))


def _is_file_per_utterance(output_format: str | None) -> bool:
    writer = TRANSCRIPT_WRITERS.get(output_format or "")
    return writer is not None and writer.is_file_per_utterance
