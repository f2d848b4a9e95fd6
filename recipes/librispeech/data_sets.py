"""Finding and reading dev and test sets, which are transcribed audio or stored emissions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from download import ARCHIVE_ROOT, SHA256_BY_SET, download_set

from asrlm.data.discovery import find_utterances
from asrlm.data.emissions import EmissionsFile
from asrlm.data.labels import Labels
from asrlm.data.utterance import Utterance
from asrlm.evaluation.references import check_hypothesis_ids
from asrlm.evaluation.transcripts import read_transcripts
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import strip_compression_suffix


class StoredEmissions(NamedTuple):
    """An emissions file and its labels."""

    path: Path
    labels: Labels


@dataclass(frozen=True, kw_only=True)
class DataSet:
    """A dev or test set, with either `utterances` or `stored_emissions`. Keys are utterance ids."""

    name: str
    model: str | None  # The acoustic model that computes, or computed, the emissions.
    references: dict[str, str]
    speakers: dict[str, str] = field(default_factory=dict)  # Empty unless all are known.
    utterances: dict[str, Utterance] = field(default_factory=dict)
    stored_emissions: StoredEmissions | None = None


@dataclass(frozen=True)
class DataSetFinder:
    """Resolves set names and paths, in a corpus directory or by downloading."""

    corpus_directory: str | None
    model: str  # The acoustic model. Its stored emissions in the corpus replace the audio.
    download_url: str | None = None  # The base URL for missing sets. None disables downloading.
    max_utterances: int | None = None  # For each set.

    def find_sets(self, split: Literal["dev", "test"], sources: Sequence[str]) -> list[DataSet]:
        """Return the sets that sources give by path or by name in the corpus.

        Without sources, return every available set whose name starts with `split`.
        """
        corpus_paths = self._list_corpus()
        if not sources:
            available_names = {*corpus_paths, *(SHA256_BY_SET if self.download_url else ())}
            sources = sorted(name for name in available_names if name.startswith(split))
        if not sources:
            cause = f"there is no {split} set"
            if self.corpus_directory:
                cause = f"{self.corpus_directory}: {cause} for {self.model}"
            raise InputError(f"{cause}; pass one with --{split}")

        data_sets = []
        for source in dict.fromkeys(sources):
            name, path = self._locate_set(source, corpus_paths)
            read_set = self._read_emissions_set if _is_npz(path) else self._read_audio_set
            data_sets.append(read_set(name, path))
        has_duplicate_names = len({data_set.name for data_set in data_sets}) < len(data_sets)
        if split == "test" and has_duplicate_names:  # Their reports would overwrite each other.
            raise InputError("two test sets have the same name; rename one, or run them separately")
        return data_sets

    @property
    def _corpus_root(self) -> Path:
        """The corpus directory, or its LibriSpeech subdirectory if it has one."""
        subdirectory = Path(self.corpus_directory or "", ARCHIVE_ROOT)
        return subdirectory if subdirectory.is_dir() else subdirectory.parent

    def _list_corpus(self) -> dict[str, Path]:
        """Return each set's path by name: emissions, else a manifest, else an audio directory."""
        if self.corpus_directory is None:
            return {}
        if self.download_url and not os.path.exists(self.corpus_directory):
            return {}
        if not os.path.isdir(self.corpus_directory):
            raise InputError(f"{self.corpus_directory}: no such directory; --download creates it")
        root = self._corpus_root
        paths = {path.stem: path for path in root.iterdir() if path.is_dir()}
        for path in sorted(root.glob("*.json*")):
            if ".json" in path.suffix:
                paths[path.stem] = path
        for path in sorted([*root.glob("*.*.npz"), *root.glob("emissions/*.*.npz")]):
            if _read_labels(path).model == self.model:
                paths[_derive_set_name(path)] = path
        return paths

    def _locate_set(self, source: str, corpus_paths: dict[str, Path]) -> tuple[str, Path]:
        """Return the name and the path of a set, after downloading it if necessary."""
        if source in corpus_paths:
            return source, corpus_paths[source]
        if self.download_url and (source in SHA256_BY_SET or not os.path.exists(source)):
            download_set(source, self._corpus_root, self.download_url)
            return source, self._corpus_root / source
        if not os.path.exists(source):
            raise InputError(f"{source}: neither a file, a directory nor a set of the corpus")
        return _derive_set_name(Path(os.path.abspath(source))), Path(source)

    def _read_emissions_set(self, name: str, path: Path) -> DataSet:
        utterance_ids = self._subsample_ids(EmissionsFile(path).ids)
        reference_path = path.with_name(f"{name}.ref.txt")
        texts = read_transcripts(reference_path)
        with add_error_context(reference_path):
            check_hypothesis_ids(texts, utterance_ids)
        labels = _read_labels(path)
        return DataSet(
            name=name,
            model=labels.model,
            references={utterance_id: texts[utterance_id] for utterance_id in utterance_ids},
            stored_emissions=StoredEmissions(path, labels),
        )

    def _read_audio_set(self, name: str, path: Path) -> DataSet:
        all_utterances = {utterance.id: utterance for utterance in find_utterances(path)}
        utterances, references, speakers = {}, {}, {}
        for utterance_id in self._subsample_ids(list(all_utterances)):
            utterance = all_utterances[utterance_id]
            if utterance.text is None:
                raise InputError(f"{path}: {utterance.path} has no reference text")
            if not os.path.exists(utterance.path):
                raise InputError(f"{path}: {utterance.path} does not exist")
            utterances[utterance_id] = utterance
            references[utterance_id] = utterance.text
            if utterance.speaker is not None:
                speakers[utterance_id] = utterance.speaker
        return DataSet(
            name=name,
            model=self.model,
            references=references,
            speakers=speakers if len(speakers) == len(utterances) else {},
            utterances=utterances,
        )

    def _subsample_ids(self, ids: list[str]) -> list[str]:
        """Return at most max_utterances ids, evenly spaced so that they cover many speakers."""
        count = min(self.max_utterances or len(ids), len(ids))
        return [ids[index * len(ids) // count] for index in range(count)]


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _derive_set_name(path: Path) -> str:
    """Return SET for MODEL.SET.npz, SET.jsonl, SET/manifest.jsonl, SET/wav.scp or SET/."""
    stem = path.name if path.is_dir() else Path(strip_compression_suffix(path)).stem
    if _is_npz(path):
        return stem.rpartition(".")[2]
    return path.parent.name if stem in ("manifest", "wav") else stem


def _read_labels(path: Path) -> Labels:
    """Return the labels stored in MODEL.SET.npz, or else those of MODEL.labels.json beside it."""
    model_prefix = path.stem.rpartition(".")[0] or path.stem
    labels_path = path.with_name(f"{model_prefix}.labels.json")
    return EmissionsFile(path).labels or Labels.from_source(labels_path)
